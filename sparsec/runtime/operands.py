"""Whatever a user passes becomes storage in some format, without a copy where that is possible."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.parser import parse_format
from sparsec.formats.storage import Entries, Storage, in_order, index_type_for, pack, unpack
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.runtime.pydata import is_pydata, scipy_fields
from sparsec.runtime.tensor import Tensor, dense_view
from sparsec.runtime.validation import check_range, dok_coordinates, lil_coordinates, validate


@dataclass(frozen=True, slots=True)
class Value:
    """An operand's storage, and what its Python type means for results."""

    storage: Storage
    dtype: str
    heritable: bool = True  # a result subscripted like it may take its format
    is_matrix: bool = False  # one of SciPy's `*_matrix` types
    prepared: bool = False
    longest: tuple[int, ...] = ()  # of a prepared matrix, the most entries in a row and in a column
    full: tuple[int, ...] = ()  # and the dimensions in which no coordinate lacks an entry
    raw: bool = False
    library: str = ""  # that it came from, if it came on a GPU


class LazyOperandError(OperandError):
    """An operand is a Dask array. `einsum` and `evaluate` catch this, so other calls pay for no test."""


def is_lazy(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("dask.array"), "Array", ()))


def _refuse_masks(name: str, given: Any, depth: int = 0) -> None:
    """NumPy drops the masks of arrays that it converts, also inside lists."""
    if isinstance(given, np.ma.MaskedArray):
        raise OperandError(
            f"{name} {'holds' if depth else 'is'} a masked array; fill it first, or pass the mask as an "
            "operand and use `where`"
        )
    if isinstance(given, list | tuple) and depth < limits.ORDER and not set(map(type, given)) <= {int, float}:
        for item in given:
            _refuse_masks(name, item, depth + 1)


def _values(name: str, given: Any) -> NDArray[Any]:
    _refuse_masks(name, given)
    try:
        array: NDArray[Any] = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise OperandError(f"{name} cannot be read as an array: {error}") from None
    if array.dtype.name == "float16":
        return array.astype(np.float32)
    if array.dtype.name not in dtypes.SUPPORTED:
        kind = {"O": "object", "U": "string", "S": "string", "T": "string"}.get(
            array.dtype.kind, array.dtype.name
        )
        raise OperandError(
            f"{name} holds {kind} values; the supported types are {', '.join(dtypes.SUPPORTED)}"
        )
    if array.ndim > limits.ORDER:
        raise OperandError(f"{name} has {array.ndim} dimensions; the limit is {limits.ORDER}")
    return array if array.dtype.isnative and array.flags.aligned else array.astype(array.dtype.name)


def _dense(array: NDArray[Any]) -> Storage:
    order = list(range(array.ndim))
    if not array.flags.c_contiguous:
        by_stride = sorted(order, key=lambda dimension: -array.strides[dimension])
        order, array = (
            (by_stride, array) if array.transpose(by_stride).flags.c_contiguous else (order, array.copy())
        )
    return Storage(formats.dense(array.ndim, order), array.shape, ({},) * array.ndim, array.transpose(order))


def _indices(name: str, arrays: dict[str, Any]) -> list[NDArray[Any]]:
    """Index arrays in one of the two widths."""
    for what, array in arrays.items():
        if not isinstance(array, np.ndarray) or array.ndim != 1 or array.dtype.kind not in "iu":
            raise OperandError(f"{name} is corrupt: {what} is not a one-dimensional array of integers")
        if isinstance(array, np.ma.MaskedArray):
            raise OperandError(f"{name} is corrupt: {what} is a masked array")
        if array.dtype.kind == "u" and array.itemsize == 8:  # as int64, the largest would pass for negative
            check_range(name, what, array, 2**63)
    narrow = all(np.can_cast(array.dtype, np.int32) for array in arrays.values())
    return [np.require(array, np.int32 if narrow else np.int64, ["C", "A", "E"]) for array in arrays.values()]


def _compressed(name: str, matrix: Any) -> Storage:
    shape, data = tuple(map(int, matrix.shape)), np.ascontiguousarray(_values(name, matrix.data))
    pos, crd = _indices(name, {"indptr": matrix.indptr, "indices": matrix.indices})
    if data.ndim != (3 if matrix.format == "bsr" else 1) or len(data) != len(crd):
        raise OperandError(f"{name} is corrupt: data has shape {data.shape}, for {len(crd)} indices")
    if matrix.format == "bsr" and not all(
        0 < block <= limits.BLOCK_SIZE and size % block == 0
        for size, block in zip(shape, data.shape[1:], strict=True)
    ):
        raise OperandError(f"{name} is corrupt: blocks of {data.shape[1:]} do not tile the shape {shape}")
    layout = (
        formats.bsr(*data.shape[1:])
        if data.ndim == 3
        else formats.csf(1)
        if len(shape) == 1
        else formats.CSC
        if matrix.format == "csc"
        else formats.CSR
    )
    levels = tuple({"pos": pos, "crd": crd} if slot.level.arrays else {} for slot in layout.slots)
    storage = Storage(layout, shape, levels, data, pos.dtype.name, checked=False)
    if len(pos) != (wanted := 2 if len(shape) == 1 else storage.extents[0] + 1):
        raise OperandError(
            f"{name} is corrupt: indptr has {len(pos)} entries, and the shape {shape} needs {wanted}"
        )
    return storage


def _coordinates(name: str, shape: tuple[int, ...], coords: Any, data: Any) -> Storage:
    data = np.ascontiguousarray(_values(name, data))
    if not isinstance(coords, Iterable):
        raise OperandError(f"{name} is corrupt: coords is not a tuple of arrays")
    arrays = _indices(name, {f"coords[{number}]": array for number, array in enumerate(coords)})
    if (
        len(arrays) != len(shape)
        or not 0 < len(shape) <= limits.ORDER
        or any(array.shape != data.shape for array in arrays)
    ):
        raise OperandError(
            f"{name} is corrupt: coords of lengths {[len(a) for a in arrays]} do not fit data of "
            f"shape {data.shape} and the shape {shape}"
        )
    if len(data) >= 2**31:
        arrays = [array.astype(np.int64) for array in arrays]
    levels = (
        {"pos": np.array([0, len(data)], arrays[0].dtype), "crd": arrays[0]},
        *({"crd": array} for array in arrays[1:]),
    )
    return Storage(
        formats.coo(len(shape)), tuple(map(int, shape)), levels, data, arrays[0].dtype.name, checked=False
    )


def _diagonals(name: str, matrix: Any) -> Storage:
    data, (offsets,), (rows, columns) = (
        _values(name, matrix.data),
        _indices(name, {"offsets": matrix.offsets}),
        matrix.shape,
    )
    if data.ndim != 2 or len(data) != len(offsets):
        raise OperandError(f"{name} is corrupt: data has shape {data.shape}, for {len(offsets)} offsets")
    stretches = [
        (-offset, max(0, offset), min(columns, rows + offset, len(diagonal)), diagonal)
        for offset, diagonal in zip(offsets.tolist(), data, strict=True)
    ]
    shifts = sorted({shift for shift, start, stop, _ in stretches if start < stop})
    slots, written = {shift: slot for slot, shift in enumerate(shifts)}, set()
    if columns * max(1, len(shifts)) * data.itemsize >= 2**62:  # NumPy would raise a ValueError
        raise MemoryError(f"the diagonals of {name} would need {columns:,} positions each")
    values = np.zeros((columns, len(shifts)), data.dtype)
    for shift, start, stop, diagonal in stretches:
        if start < stop:
            own, part = values[start:stop, slots[shift]], diagonal[start:stop]
            with np.errstate(all="ignore"):
                own[:] = own + part if shift in written else part
            written.add(shift)
    index_type = index_type_for(values.size, matrix.shape)
    levels: tuple[dict[str, Any], ...] = {}, {"shift": np.array(shifts, index_type), "width": len(shifts)}
    return Storage(parse_format("dia", 2, name), (rows, columns), levels, values.reshape(-1), index_type)


def _lists(name: str, matrix: Any) -> Storage:
    """SciPy's LIL and DOK, whose own conversions trust what a user may have edited."""
    shape = tuple(map(int, matrix.shape))
    if matrix.format == "dok":
        coords, values = dok_coordinates(name, list(matrix.keys()), shape), list(matrix.values())
    else:
        coords = lil_coordinates(name, matrix.rows, matrix.data, shape)
        values = list(chain.from_iterable(matrix.data))
    if any(value is None for value in values):  # which NumPy would take for NaN
        raise OperandError(f"{name} is corrupt: one of its values is None")
    try:
        data = np.array(values, matrix.dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise OperandError(f"{name} is corrupt: its values are not all {matrix.dtype}: {error}") from None
    listed = replace(_coordinates(name, shape, coords, data), index_type="int32")
    return canonical(name, listed, formats.compressed(range(len(shape)), True))


def _stacked(name: str, matrices: Any) -> Value:
    parts = [adapt(f"{name}[{number}]", matrix) for number, matrix in enumerate(matrices)]
    if len({part.storage.shape for part in parts}) > 1 or len(parts[0].storage.shape) != 2:
        raise ShapeError(
            f"the matrices of {name} must have one shape, not "
            f"{list(dict.fromkeys(part.storage.shape for part in parts))}"
        )
    entries = [entries_of(f"{name}[{number}]", part.storage) for number, part in enumerate(parts)]
    first = np.repeat(np.arange(len(parts)), [len(e.values) for e in entries])
    coordinates = [first, *(np.concatenate([e.coordinates[d] for e in entries]) for d in (0, 1))]
    whole = Entries((len(parts), *entries[0].shape), coordinates, np.concatenate([e.values for e in entries]))
    storage = pack(whole, formats.compressed(range(3), True), max(part.storage.index_type for part in parts))
    return Value(storage, storage.values.dtype.name, heritable=False)


def _sparse(name: str, matrix: Any) -> Value:
    if matrix.format == "coo":
        storage = _coordinates(name, matrix.shape, matrix.coords, matrix.data)
    else:
        read = {"dia": _diagonals, "lil": _lists, "dok": _lists}.get(matrix.format, _compressed)
        storage = read(name, matrix)
    return Value(storage, storage.values.dtype.name, not storage.checked, isinstance(matrix, sp.spmatrix))


def adapt(name: str, operand: Any) -> Value:
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Tensor):
        return Value(operand._storage, operand.dtype.name)
    if sp.issparse(operand):
        return _sparse(name, operand)
    if isinstance(operand, bool | int | float | complex) and not isinstance(operand, np.generic):
        dtype = dtypes.of_number(operand)
        if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
            raise OperandError(
                f"{name} is {operand}, which does not fit in int64; pass a float or a NumPy scalar"
            )
        return Value(_dense(np.array(operand, dtypes.strong(dtype))), dtype)
    if isinstance(operand, list | tuple) and any(
        sp.issparse(item) or isinstance(item, Tensor) or is_pydata(item) or is_lazy(item) for item in operand
    ):
        return _stacked(name, operand)
    if is_pydata(operand):
        return _sparse(name, scipy_fields(name, operand)) if operand.ndim else adapt(name, operand.todense())
    if is_lazy(operand):
        raise LazyOperandError(
            f"{name} is a Dask array, which only einsum and evaluate take, and only as a whole operand; "
            "use one of those, or compute() it first"
        )
    if type(operand).__module__.startswith("cupy") or getattr(operand, "is_cuda", False):
        raise OperandError(f'{name} is on a GPU, where only operands for target="cuda" may be; copy it first')
    if not isinstance(operand, np.ndarray | np.generic | list | tuple | range | memoryview) and not hasattr(
        operand, "__array__"
    ):
        raise OperandError(
            f"{name} is a {type(operand).__name__}; pass a NumPy array, a SciPy sparse array, a "
            "Tensor or a scalar"
        )
    array = _values(name, operand)
    return Value(_dense(array), array.dtype.name)


def entries_of(name: str, storage: Storage) -> Entries:
    """What a tensor stores. Of a dense array, that is taken to be its nonzeros."""
    if storage.format.is_dense:
        array = dense_view(storage)
        return Entries(storage.shape, np.nonzero(array), array[array != 0])
    if not storage.checked:
        validate(name, storage)
    return unpack(storage)


def canonical(name: str, storage: Storage, layout: Format) -> Storage:
    """A private, checked copy in `layout`."""
    if storage.format.is_dense and layout.is_dense:
        values = dense_view(storage).transpose(layout.dimensions).copy(order="C")
        return Storage(layout, storage.shape, storage.levels, values)
    if layout != storage.format:
        return pack(entries_of(name, storage), layout, storage.index_type)
    if not storage.checked:
        validate(name, storage)
    return in_order(storage)


def converted(name: str, value: Value, layout: Format) -> Value:
    return replace(value, storage=canonical(name, value.storage, layout), raw=False)


def make_tensor(operand: Any, format: str | None) -> Tensor:
    storage = adapt("the tensor", operand).storage
    layout = storage.format if format is None else parse_format(format, len(storage.shape), "the tensor")
    if isinstance(operand, Tensor) and layout == storage.format:
        return operand
    return Tensor(
        canonical(
            "the tensor",
            storage,
            formats.dense(layout.order) if format is None and layout.is_dense else layout,
        )
    )


def restore_tensor(
    version: int, format: str, shape: tuple[int, ...], coordinates: list[NDArray[Any]], values: NDArray[Any]
) -> Tensor:
    """Pickles name this function, so its place and its arguments are fixed. They hold entries, not levels."""
    if version != 1:
        raise OperandError(
            f"this Tensor was pickled in version {version} of the layout; upgrade sparsec to read it"
        )
    if not shape:
        return make_tensor(values, None)
    for dimension, size in enumerate(shape):
        check_range("the pickled Tensor", f"coords[{dimension}]", coordinates[dimension], size)
    return Tensor(
        pack(Entries(shape, coordinates, values), parse_format(format, len(shape), "the pickled Tensor"))
    )


def prepared(value: Value) -> Value:
    """A checked copy as a bound operand, with what the rules for those ask about it."""
    held = value.storage
    coordinates = unpack(held).coordinates if held.format.is_sparse and len(held.shape) == 2 else []
    counts = [np.unique(along, return_counts=True)[1] for along in coordinates]
    longest = tuple(int(along.max(initial=0)) for along in counts)
    full = tuple(d for d, along in enumerate(counts) if len(along) == held.shape[d])
    return replace(value, prepared=True, longest=longest, full=full)
