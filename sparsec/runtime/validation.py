"""The slow, thorough check of index arrays, which names the first bad position."""

from collections.abc import Collection, Mapping, Sized
from itertools import chain, filterfalse
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.artifact import Outside
from sparsec.errors import Error, OperandError
from sparsec.formats.storage import Storage
from sparsec.runtime.options import Sizes
from sparsec.runtime.tensor import dense_view


def corrupt(name: str, fault: str) -> OperandError:
    return OperandError(f"{name} is corrupt: {fault}")


def check_range(name: str, what: str, array: Any, extent: int) -> None:
    if not array.size or 0 <= array.min() <= array.max() < extent:
        return
    for bad in np.flatnonzero((array < 0) | (array >= extent))[:1]:
        raise corrupt(name, f"{what}[{bad}] is {array[bad]}, outside [0, {extent})")


def check_version(what: str, version: int) -> None:
    if version != 1:
        raise OperandError(
            f"this {what} was pickled in version {version} of the layout; upgrade sparsec to read it"
        )


def validate(name: str, storage: Storage) -> None:
    """Raise unless every position and coordinate of an unchecked operand is in range."""
    if storage.checked:
        return
    is_coordinate_list = all(not slot.level.is_dense for slot in storage.format.slots)
    count = 1
    for number, (fields, extent) in enumerate(zip(storage.levels, storage.extents, strict=True)):
        if "pos" in fields:
            count = _check_positions(name, fields["pos"], len(fields["crd"]))
        if "crd" in fields:
            what = f"coords[{number}]" if is_coordinate_list else "indices"
            check_range(name, what, fields["crd"][:count], extent)


def _check_positions(name: str, pos: Any, stored: int) -> int:
    """Raise unless `pos` rises from 0 to at most `stored`. Returns its last element."""
    if pos[0] != 0:
        raise corrupt(name, f"indptr[0] is {pos[0]}, not 0")
    for bad in np.flatnonzero(pos > stored)[:1]:
        raise corrupt(name, f"indptr[{bad}] is {pos[bad]}, past the {stored} stored entries")
    for bad in np.flatnonzero(pos[1:] < pos[:-1])[:1] + 1:
        raise corrupt(name, f"indptr[{bad}] is {pos[bad]}, less than the one before")
    return int(pos[-1])


def _is_within(coordinate: Any, extent: int) -> bool:
    return isinstance(coordinate, int | np.integer) and 0 <= int(coordinate) < extent


def _table(listed: list[Any], shape: tuple[int, ...]) -> NDArray[np.int64] | None:
    """Python's coordinates as an array with a column for each dimension, or None if any is bad."""
    try:
        table = np.array(listed).reshape(len(listed), len(shape))
    except ValueError:
        return None
    # A mixture of signed and unsigned NumPy integers arrives as floats.
    if table.dtype.kind not in "iu":
        table = np.array(listed, object).reshape(table.shape)
        if not all(isinstance(coordinate, int | np.integer) for coordinate in table.flat):
            return None
    return table.astype(np.int64) if ((table >= 0) & (table < shape)).all() else None


def lil_coordinates(name: str, rows: Any, data: Any, shape: tuple[int, ...]) -> list[NDArray[np.int64]]:
    """The checked coordinates of a LIL matrix."""
    if not all(isinstance(lists, Sized) for lists in (rows, data)):
        raise corrupt(name, "rows and data are not both arrays of lists")
    if not len(rows) == len(data) == shape[0]:
        raise corrupt(name, f"rows has {len(rows)} lists and data has {len(data)}, for {shape[0]} rows")
    for i, (row, values) in enumerate(zip(rows, data, strict=True)):
        if not (isinstance(row, Sized) and isinstance(values, Sized) and len(row) == len(values)):
            raise corrupt(name, f"rows[{i}] and data[{i}] are not lists of one length")
    if (table := _table(list(chain.from_iterable(rows)), shape[1:])) is None:
        every = ((i, k, j) for i, row in enumerate(rows) for k, j in enumerate(row))
        i, k, j = next(found for found in every if not _is_within(found[2], shape[1]))
        raise corrupt(name, f"rows[{i}][{k}] is {j!s:.40}, not an integer in [0, {shape[1]})")
    return [np.repeat(np.arange(shape[0]), np.fromiter(map(len, rows), np.intp)), table[:, 0]]


def dok_coordinates(name: str, keys: list[Any], shape: tuple[int, ...]) -> list[NDArray[np.int64]]:
    """The checked coordinates of a DOK array."""

    def is_position(key: Any) -> bool:
        parts = key if len(shape) > 1 and isinstance(key, tuple) else (key,)
        return len(parts) == len(shape) and all(map(_is_within, parts, shape))

    if (table := _table(keys, shape)) is None:
        key = next(filterfalse(is_position, keys))
        raise corrupt(name, f"the key {key!s:.60} is no position in the shape {shape}")
    return list(table.T)


def out_of_range(fault: Outside, extents: Sizes, names: Mapping[str, str], source: Storage | None) -> Error:
    """The error for a gather or scatter, with the first bad position if `source` holds the subscripts."""
    extent = extents[fault.extent] if isinstance(fault.extent, str) else fault.extent
    tensor = names.get(fault.tensor, fault.tensor)
    if fault.repeats:
        return OperandError(
            f"{fault.subscript} repeats a subscript of {tensor}, which blockize(inner_init=True) rules out"
        )
    message = f"{fault.subscript} is out of range as a subscript of {tensor}: it must lie in [0, {extent})"
    if source is not None and source.format.is_dense:
        array = dense_view(source)
        for position in np.argwhere((array < 0) | (array >= extent))[:1]:
            where = f"[{','.join(map(str, position))}]" if array.ndim else ""
            message += f", but {names[str(fault.source)]}{where} is {array[tuple(position)]}"
    return OperandError(message)


def check_fit(name: str, number: int, types: Collection[str]) -> None:
    for dtype in types:
        if not np.iinfo(dtype).min <= number <= np.iinfo(dtype).max:
            fault = "but cannot be negative" if np.iinfo(dtype).min == 0 > number else ""
            raise OperandError(f"{name} is {number}, {fault or f'which does not fit in {dtype}'}")
