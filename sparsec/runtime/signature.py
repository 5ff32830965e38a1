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
    return ((array.dtype, array.shape), (array,)) if array.flags.num & _READY == _READY else None


def _compressed(matrix: Any) -> Probe | None:
    pos, crd, data = arrays = matrix.indptr, matrix.indices, matrix.data
    if (
        not type(pos) is type(crd) is type(data) is np.ndarray
        or pos.flags.num & crd.flags.num & data.flags.num & _READY != _READY
    ):
        return None
    key: Any = type(matrix), matrix._shape, data.dtype, pos.dtype, crd.dtype, pos.shape, crd.shape, data.shape
    return key, arrays


def is_direct(operand: Any) -> bool:
    """Whether the arrays that a probe found have types that a kernel takes. One look serves a signature."""
    if isinstance(operand, np.ndarray):
        return operand.dtype in _VALUE_TYPES
    if PROBES[type(operand)] is not _compressed:
        return True
    width = operand.indptr.dtype
    return width == operand.indices.dtype and width in _INDEX_TYPES and operand.data.dtype in _VALUE_TYPES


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
