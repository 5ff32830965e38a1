"""Reads the arrays of NumPy and SciPy as storage, without a copy where that is possible.

Types and shapes are checked here, and index values by the kernel. With `on_device`, the arrays are CuPy's.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from types import NoneType
from typing import Any

import numpy as np

from sparsec import limits
from sparsec.backends.exchange import Array
from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.formats.diagonals import listed
from sparsec.formats.storage import Storage, index_type_for
from sparsec.ir import dtypes
from sparsec.runtime.validation import check_range, corrupt, dok_coordinates, lil_coordinates

_INT32 = np.dtype(np.int32)
_SUPPORTED = ", ".join(dtypes.SUPPORTED)


def _refuse_masks(name: str, given: Any, depth: int = 0) -> None:
    """NumPy drops the masks of arrays that it converts, also inside lists."""
    if isinstance(given, np.ma.MaskedArray):
        raise OperandError(
            f"{name} {'holds' if depth else 'is'} a masked array; fill it first, or pass the mask as an "
            "operand and use `where`"
        )
    kinds = set(map(type, given)) if isinstance(given, list | tuple) and depth < limits.ORDER else set()
    if not depth and kinds == {list}:  # the rows of a table are looked through at once
        _refuse_masks(name, list(chain.from_iterable(given)), depth + 1)
    elif any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in kinds):
        for item in given:
            _refuse_masks(name, item, depth + 1)


def _check_order(name: str, order: int) -> None:
    if order > limits.ORDER:
        raise OperandError(f"{name} has {order} dimensions; the limit is {limits.ORDER}")


def _values(name: str, given: Any, on_device: bool = False) -> Array:
    """`given` as an array of a supported type."""
    _refuse_masks(name, given)
    try:
        array = given if on_device else np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OperandError(f"{name} cannot be read as an array: {error}") from None
    if (dtype := dtypes.name_of(array.dtype)) != "float16" and dtype not in dtypes.SUPPORTED:
        kind = {"O": "object", "U": "string", "S": "string", "T": "string"}.get(array.dtype.kind, dtype)
        raise OperandError(f"{name} holds {kind} values; the supported types are {_SUPPORTED}")

    return array.astype("float32" if dtype == "float16" else dtype, copy=False)


def _contiguous(array: Array) -> Array:
    is_ready = array.flags.c_contiguous and getattr(array.flags, "aligned", True)  # CuPy's always are aligned
    return array if is_ready else array.copy(order="C")


def _indices(name: str, arrays: dict[str, Any], on_device: bool = False) -> list[Array]:
    """The index arrays, all as int32 or all as int64. The keys name them in messages."""
    given = list(arrays.values())
    if all(type(a) is np.ndarray and a.dtype is _INT32 and a.ndim == 1 and a.flags.carray for a in given):
        return given  # as they mostly come
    for what, array in arrays.items():
        is_array = on_device or isinstance(array, np.ndarray)
        if not is_array or array.ndim != 1 or array.dtype.kind not in "iu":
            raise corrupt(name, f"{what} is not a one-dimensional array of integers")
        if isinstance(array, np.ma.MaskedArray):
            raise corrupt(name, f"{what} is a masked array")
        # As int64, the largest would pass for negative.
        if array.dtype.kind == "u" and array.dtype.itemsize == 8 and not on_device:
            check_range(name, what, array, 2**63)
    width = np.int32 if all(np.can_cast(array.dtype, np.int32) for array in arrays.values()) else np.int64
    plain = arrays.values() if on_device else map(np.asarray, arrays.values())
    return [_contiguous(array.astype(width, copy=False)) for array in plain]


def read_dense(name: str, given: Any, on_device: bool = False) -> Storage:
    """An array that is contiguous in some order of its dimensions is stored in that order."""
    array = _values(name, given, on_device)
    order = list(range(array.ndim))
    if not array.flags.c_contiguous:
        by_stride = sorted(order, key=lambda dimension: -array.strides[dimension])
        order = by_stride if array.transpose(by_stride).flags.c_contiguous else order
    values = _contiguous(array.transpose(order))
    return Storage(formats.dense(array.ndim, order), array.shape, ({},) * array.ndim, values)


def read_sparse(name: str, matrix: Any, on_device: bool = False) -> Storage:
    """`matrix` has the attributes of a SciPy sparse array. LIL and DOK give a list of coordinates."""
    shape = tuple(map(int, matrix.shape))
    match matrix.format:
        case "coo":
            return _coordinates(name, shape, matrix.coords, matrix.data, on_device)
        case "dia":
            return _diagonals(name, matrix)
        case "lil" | "dok":
            return _lists(name, shape, matrix)
    return _compressed(name, shape, matrix, on_device)


def _compressed(name: str, shape: tuple[int, ...], matrix: Any, on_device: bool) -> Storage:
    data = _contiguous(_values(name, matrix.data, on_device))
    pos, crd = _indices(name, {"indptr": matrix.indptr, "indices": matrix.indices}, on_device)
    if data.ndim != (3 if matrix.format == "bsr" else 1) or len(data) != len(crd):
        raise corrupt(name, f"data has shape {data.shape}, for {len(crd)} indices")
    if matrix.format == "bsr":
        pairs = zip(shape, data.shape[1:], strict=True)
        if not all(0 < block <= limits.BLOCK_SIZE and size % block == 0 for size, block in pairs):
            raise corrupt(name, f"blocks of {data.shape[1:]} do not tile the shape {shape}")
        layout = formats.bsr(*data.shape[1:])
    elif len(shape) == 1:
        layout = formats.csf(1)
    else:
        layout = formats.CSC if matrix.format == "csc" else formats.CSR
    levels = tuple({"pos": pos, "crd": crd} if slot.level.arrays else {} for slot in layout.slots)
    storage = Storage(layout, shape, levels, data, dtypes.name_of(pos.dtype), checked=False)
    if len(pos) != (wanted := 2 if len(shape) == 1 else storage.extents[0] + 1):
        raise corrupt(name, f"indptr has {len(pos)} entries, and the shape {shape} needs {wanted}")
    return storage


def _coordinates(name: str, shape: tuple[int, ...], coords: Any, data: Any, on_device: bool) -> Storage:
    data = _contiguous(_values(name, data, on_device))
    if not isinstance(coords, Iterable):
        raise corrupt(name, "coords is not a tuple of arrays")
    arrays = _indices(name, {f"coords[{number}]": array for number, array in enumerate(coords)}, on_device)
    _check_order(name, len(shape))
    if not 0 < len(arrays) == len(shape) or any(a.shape != data.shape for a in arrays):
        given = f"coords of lengths {[len(array) for array in arrays]}"
        raise corrupt(name, f"{given} do not fit data of shape {data.shape} and the shape {shape}")
    first, *others = arrays if len(data) < 2**31 else [array.astype(np.int64) for array in arrays]
    levels = {"pos": np.array([0, len(data)], first.dtype), "crd": first}, *({"crd": a} for a in others)
    return Storage(formats.coo(len(shape)), shape, levels, data, dtypes.name_of(first.dtype), checked=False)


def _diagonals(name: str, matrix: Any) -> Storage:
    data, (rows, columns) = _values(name, matrix.data), matrix.shape
    (offsets,) = _indices(name, {"offsets": matrix.offsets})
    if data.ndim != 2 or len(data) != len(offsets):
        raise corrupt(name, f"data has shape {data.shape}, for {len(offsets)} offsets")
    stretches = []  # the shift, the columns and the values of each diagonal that crosses the matrix
    for offset, diagonal in zip(offsets.tolist(), data, strict=True):
        if (start := max(0, offset)) < (stop := min(columns, rows + offset, len(diagonal))):
            stretches.append((-offset, slice(start, stop), diagonal[start:stop]))
    shifts = sorted({shift for shift, _, _ in stretches})
    slots, written = {shift: slot for slot, shift in enumerate(shifts)}, set()
    if columns * max(1, len(shifts)) * data.itemsize >= 2**62:  # NumPy would raise a ValueError
        raise MemoryError(f"the diagonals of {name} would need {columns:,} positions each")
    values = np.zeros((columns, len(shifts)), data.dtype)
    for shift, span, part in stretches:
        with np.errstate(all="ignore"):
            values[span, slots[shift]] = values[span, slots[shift]] + part if shift in written else part
        written.add(shift)
    index_type = index_type_for(values.size, matrix.shape)
    levels: tuple[dict[str, Any], ...] = {}, {"shift": np.array(shifts, index_type), "width": len(shifts)}
    return Storage(formats.DIA, (rows, columns), levels, values.reshape(-1), index_type)


def diagonals_in_place(matrix: Any) -> Storage | None:
    """SciPy's DIA as the component of `Diagonals`, if a kernel can read its data where it lies."""
    data, offsets = matrix.data, matrix.offsets
    if not type(data) is type(offsets) is np.ndarray or offsets.dtype.kind != "i" or offsets.ndim != 1:
        return None
    shape = matrix.shape
    if data.shape != (len(offsets), shape[1]) or not data.flags.c_contiguous or not data.flags.aligned:
        return None
    held = _numbered(tuple(offsets.tolist()), shape)
    return held and Storage(held.format, held.shape, held.levels, data, held.index_type)


@lru_cache(maxsize=64)
def _numbered(offsets: tuple[int, ...], shape: tuple[int, int]) -> Storage | None:
    """Without values. Each diagonal has to cross the matrix, and come once."""
    is_plain = len(set(offsets)) == len(offsets) and all(-shape[0] < offset < shape[1] for offset in offsets)
    return listed(np.array(offsets, np.int64) + (shape[0] - 1), np.empty(0), shape) if is_plain else None


def _lists(name: str, shape: tuple[int, ...], matrix: Any) -> Storage:
    """SciPy's LIL and DOK, whose own conversions trust what a user may have edited."""
    if matrix.format == "dok":
        coords, values = dok_coordinates(name, list(matrix.keys()), shape), list(matrix.values())
    else:
        coords = lil_coordinates(name, matrix.rows, matrix.data, shape)
        values = list(chain.from_iterable(matrix.data))
    if NoneType in set(map(type, values)):  # which NumPy would take for NaN
        raise corrupt(name, "one of its values is None")
    try:
        data = np.array(values, matrix.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise corrupt(name, f"its values are not all {matrix.dtype}: {error}") from None
    return replace(_coordinates(name, shape, coords, data, on_device=False), index_type="int32")
