"""The arrays of pydata/sparse, seen as SciPy's. Neither library's constructors run, so nothing is copied."""

import math
import sys
from types import SimpleNamespace
from typing import Any

import numpy as np

from sparsec.backends.exchange import SparseArrays
from sparsec.errors import OperandError
from sparsec.runtime.validation import corrupt


def is_pydata(operand: Any) -> bool:
    # Whoever holds such an array has imported the package.
    return isinstance(operand, getattr(sys.modules.get("sparse"), "SparseArray", ()))


def scipy_fields(name: str, array: Any) -> Any:
    """The attributes that a SciPy array of the same entries would have. They are not checked."""
    if array.fill_value != 0:
        raise OperandError(
            f"{name} has the fill_value {array.fill_value}, but an entry that is not stored is always zero "
            "in sparsec; subtract the fill value from it, and add that back in the program"
        )
    shape, sparse = tuple(map(int, array.shape)), sys.modules["sparse"]
    if isinstance(array, sparse.COO):
        return SparseArrays("coo", shape, array.data, coords=array.coords)
    if isinstance(array, sparse.DOK):
        keys, values = array.data.keys, array.data.values
        return SimpleNamespace(format="dok", shape=shape, dtype=array.dtype, keys=keys, values=values)
    if not isinstance(array, sparse.GCXS):
        raise OperandError(f"{name} is a {type(array).__name__}; convert it to COO, GCXS or DOK")
    if len(shape) != 2:
        coords = _unfolded(name, array) if len(shape) > 2 else [array.indices]
        return SparseArrays("coo", shape, array.data, coords=coords)
    layout = "csr" if tuple(array.compressed_axes) == (0,) else "csc"
    return SparseArrays(layout, shape, array.data, array.indptr, array.indices)


def _unfolded(name: str, array: Any) -> list[Any]:
    """The coordinates of a GCXS array: a CSR matrix whose rows run through the compressed axes."""
    rows = list(array.compressed_axes)
    columns = [axis for axis in range(array.ndim) if axis not in rows]
    coordinates: dict[int, Any] = {}
    try:
        lengths = np.diff(array.indptr.astype(np.int64))
        row = np.repeat(np.arange(math.prod(array.shape[axis] for axis in rows)), lengths)
        for axes, flat in ((rows, row), (columns, array.indices.astype(np.int64, casting="same_kind"))):
            sizes = [array.shape[axis] for axis in axes]
            found = np.unravel_index(flat, sizes) if len(flat) else [flat] * len(axes)
            coordinates.update(zip(axes, found, strict=True))
    except (TypeError, ValueError):
        raise corrupt(name, f"its indptr and indices do not fit the shape {array.shape}") from None
    return [coordinates[axis] for axis in range(array.ndim)]
