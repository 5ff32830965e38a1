"""The hot path's view of an operand: a key that decides everything but its data, and its arrays."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.runtime.operands import Value
from sparsec.runtime.tensor import Tensor

Probe = tuple[Hashable, tuple[Any, ...]]
_READY = 0x101  # NumPy's flags for C-contiguous and aligned


def of_value(value: Value) -> Probe:
    held = value.storage
    fields = [field for level in held.levels for field in level.values()]
    arrays = (*(field for field in fields if isinstance(field, np.ndarray)), held.values)
    sizes = tuple(field if isinstance(field, int) else len(field) for field in fields)
    flags = (held.checked, value.heritable, value.is_matrix, value.prepared, value.raw)
    return (held.format, held.shape, value.dtype, held.index_type, sizes, flags), arrays


def _array(array: Any) -> Probe | None:
    dtype = array.dtype
    return (
        ((dtype, array.shape), (array,))
        if array.flags.num & _READY == _READY and dtype in _VALUE_TYPES
        else None
    )


def _compressed(matrix: Any) -> Probe | None:
    pos, crd, data = matrix.indptr, matrix.indices, matrix.data
    if (
        not type(pos) is type(crd) is type(data) is np.ndarray
        or pos.flags.num & crd.flags.num & data.flags.num & _READY != _READY
    ):
        return None
    width, dtype = pos.dtype, data.dtype
    if width != crd.dtype or width not in _INDEX_TYPES or dtype not in _VALUE_TYPES:
        return None
    key: Any = (type(matrix), matrix._shape, dtype, width, pos.shape, crd.shape, data.shape)
    return key, (pos, crd, data)


def _tensor(tensor: Tensor) -> Probe:
    return of_value(Value(tensor._storage, tensor._storage.values.dtype.name))


def _float(number: float) -> Probe:
    return float, (np.array(number),)


_INDEX_TYPES = frozenset(map(np.dtype, ("int32", "int64")))
_VALUE_TYPES = frozenset(map(np.dtype, "?bhilqBHILQfdFD"))
# Operands of these types are passed as they are, if their probe agrees. All others are adapted first.
PROBES: dict[type, Callable[[Any], Probe | None]] = {
    np.ndarray: _array,
    float: _float,
    Tensor: _tensor,
    Value: of_value,
    **{
        getattr(sp, f"{name}_{kind}"): _compressed
        for name in ("csr", "csc", "bsr")
        for kind in ("array", "matrix")
    },
}
