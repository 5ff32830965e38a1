"""Finds the signature of an operand in a few steps: a key that covers all of it but its data."""

from collections.abc import Callable, Collection, Hashable
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.backends.exchange import Array, SparseArrays
from sparsec.formats.storage import NARROW_LIMIT, Storage
from sparsec.ir import dtypes
from sparsec.runtime.operands import Value
from sparsec.runtime.readers import diagonals_in_place
from sparsec.runtime.tensor import Tensor, storage_of

# Gives the signature of an operand and appends its arrays to the list; or None, if it must be adapted first.
Probe = Callable[[Any, list[Array]], Hashable]

_ARRAY: Any = np.ndarray  # NumPy's `__getattr__` keeps the interpreter from caching the look-up
_READY = 0x101  # C-contiguous and aligned. The flag `carray` is quicker to ask, but also means writeable.
_INDEX_TYPES = frozenset(map(np.dtype, ("int32", "int64")))
_FLOATS, _INTEGERS = (1e-30, 1e30), (1, 2**31 - 1)  # magnitudes that 32 bits can hold
_SMALL = 2**16  # elements
_VALUE_CODES = "?bhilqBHILQfdFD"
_VALUE_TYPES = frozenset(map(np.dtype, _VALUE_CODES))


def arrays_of(storage: Storage) -> list[Array]:
    """The index arrays and then the values, in the order in which a launch takes them."""
    indices = [a for level in storage.levels for a in level.values() if not isinstance(a, int)]
    return [*indices, storage.values]


def probe_value(value: Value, arrays: list[Array]) -> Hashable:
    held = value.storage
    arrays += arrays_of(held)
    sizes = tuple(a if isinstance(a, int) else len(a) for level in held.levels for a in level.values())
    return kind_of(value), held.shape, sizes


def kind_of(value: Value) -> Hashable:
    """The signature of a value, less its sizes."""
    held = value.storage
    flags = held.checked, value.heritable, value.is_matrix, value.prepared, value.raw, value.are_counts
    sign = None if held.shape else interval_of(held.values)
    return (
        held.format,
        value.dtype,
        held.index_type,
        sign,
        flags,
        value.library,
        value.diagonals,
        value.is_diagonal,
    )


def interval_of(scalar: Any) -> tuple[float, float] | None:
    """Its sign, if it is real, is on the host, and is not so small or large that a cast could lose that."""
    if not isinstance(scalar, np.ndarray) or scalar.dtype.kind not in "iuf":
        return None
    return _interval(scalar.item(), *(_FLOATS if scalar.dtype.kind == "f" else _INTEGERS))


def surely_fits(value: Value, types: Collection[str]) -> bool:
    """Whether each integer that has the signature of this one fits those types."""
    ends = interval_of(value.storage.values)
    return ends is not None and all(np.iinfo(t).min <= end <= np.iinfo(t).max for t in types for end in ends)


def _interval(number: float, least: float, most: float) -> tuple[float, float] | None:
    if least <= abs(number) <= most:
        return (least, most) if number > 0 else (-most, -least)
    return (0, 0) if number == 0 else None


def probe_other(operand: Any, arrays: list[Array]) -> Hashable:
    return None


def _probe_array(array: Any, arrays: list[Array]) -> Hashable:
    if array.flags.carray or array.flags.num & _READY == _READY:
        arrays.append(array)
        return array.shape or interval_of(array), array.dtype
    if array.flags.f_contiguous:
        arrays.append(array.T)
        return (array.shape, array.dtype, "F") if array.flags.aligned else None
    # A new signature is probed several times, which only a small copy can afford.
    return _probe_array(array.copy(), arrays) if array.ndim < 3 and array.size <= _SMALL else None


def _probe_scalar(number: Any, arrays: list[Array]) -> Hashable:
    arrays.append(array := np.array(number))
    return isinstance(number, np.generic), array.dtype, interval_of(array)


def _probe_compressed(matrix: Any, arrays: list[Array]) -> tuple[Any, ...] | None:
    pos, crd, data = own = matrix.indptr, matrix.indices, matrix.data
    if not type(pos) is type(crd) is type(data) is _ARRAY:
        return None
    is_ready = pos.flags.carray and crd.flags.carray and data.flags.carray
    if not is_ready and pos.flags.num & crd.flags.num & data.flags.num & _READY != _READY:
        return None
    arrays += own
    return type(matrix), matrix.shape, data.dtype, pos.dtype, crd.dtype, pos.shape, crd.shape, data.shape


def _probe_coordinates(matrix: Any, arrays: list[Array]) -> tuple[Any, ...] | None:
    data, coords = matrix.data, matrix.coords
    if type(coords) is not tuple or not coords:
        return None
    own = *coords, data
    for array in own:
        if type(array) is not _ARRAY or array.flags.num & _READY != _READY or array.shape != data.shape:
            return None
    if coords[0].dtype not in _INDEX_TYPES or data.size > NARROW_LIMIT:
        return None
    arrays += np.array((0, data.size), coords[0].dtype), *own
    return type(matrix), matrix.shape, data.shape, *(array.dtype for array in own)


def _probe_diagonals(matrix: Any, arrays: list[Array]) -> tuple[Any, ...] | None:
    if (held := diagonals_in_place(matrix)) is None:
        return None
    arrays += held.levels[0]["pos"], held.levels[0]["crd"], held.values
    is_main_first = len(matrix.offsets) > 0 and not matrix.offsets[0]
    return type(matrix), matrix.shape, held.values.shape, held.values.dtype, is_main_first


def _probe_parts(matrix: SparseArrays, arrays: list[Array]) -> Hashable:
    found = (_probe_coordinates if matrix.format == "coo" else _probe_compressed)(matrix, arrays)
    return found and (matrix.format, found)


def _probe_integer(number: int, arrays: list[Array]) -> Hashable:
    if not -(2**63) <= number < 2**63:
        return None
    arrays.append(np.array(number, np.int64))
    return int, _interval(number, *_INTEGERS)


def _probe_float(number: float, arrays: list[Array]) -> Hashable:
    arrays.append(np.array(number))
    return float, _interval(number, *_FLOATS)


_COMPRESSED = sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix, sp.bsr_array, sp.bsr_matrix
PROBES: dict[type, Probe] = {
    np.ndarray: _probe_array,
    float: _probe_float,
    int: _probe_integer,
    **dict.fromkeys((bool, complex, *(np.dtype(code).type for code in _VALUE_CODES)), _probe_scalar),
    Tensor: lambda tensor, arrays: probe_value(
        Value(storage_of(tensor), dtypes.name_of(tensor.dtype)), arrays
    ),
    Value: probe_value,
    SparseArrays: _probe_parts,
    **dict.fromkeys(_COMPRESSED, _probe_compressed),
    **dict.fromkeys((sp.coo_array, sp.coo_matrix), _probe_coordinates),
    **dict.fromkeys((sp.dia_array, sp.dia_matrix), _probe_diagonals),
}


def probes_diagonals(operand: Any) -> bool:
    """Whether its probe finds the arrays of a composite format, and not those of its storage."""
    return PROBES.get(type(operand)) is _probe_diagonals


def is_direct(operand: Any) -> bool:
    """Whether a kernel can take the arrays that a probe finds. It is asked once for each signature."""
    if type(operand) is Value or type(operand) is Tensor:
        return True
    arrays: list[Array] = []
    if PROBES.get(type(operand), probe_other)(operand, arrays) is None:
        return False
    widths = {array.dtype for array in arrays[:-1]}
    return len(widths) <= 1 and widths <= _INDEX_TYPES and arrays[-1].dtype in _VALUE_TYPES
