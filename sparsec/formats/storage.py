"""The arrays of a tensor in some format, and packing entries into and out of them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats.format import COMPRESSED, coo, csf
from sparsec.frozen import frozen
from sparsec.ir.formats import Format, Indices, Packing, positions_of, running_total

# Past this count or extent, index arrays are int64.
NARROW_LIMIT = 2**31 - 1


@frozen(slots=True)
class Entries:
    """Stored entries in any order. Duplicates mean their sum."""

    shape: tuple[int, ...]
    coordinates: Sequence[Indices]
    values: NDArray[Any]


@frozen(slots=True)
class Storage:
    format: Format
    shape: tuple[int, ...]
    levels: tuple[dict[str, Any], ...]  # each level's arrays and numbers
    values: NDArray[Any]  # contiguous
    index_type: str = "int32"
    checked: bool = True  # the indices are known to be in range, sorted and free of duplicates

    @property
    def extents(self) -> list[int]:
        return [slot.extent(self.shape[slot.dimension]) for slot in self.format.slots]


def index_type_for(count: int, shape: Sequence[int], least: str = "int32") -> str:
    return "int64" if max([count, *shape]) > NARROW_LIMIT else least


def bits_of(floats: NDArray[Any]) -> Indices:
    """A view of them as integers."""
    return floats.view(f"i{floats.itemsize}")


def without_marks(values: NDArray[Any]) -> NDArray[Any]:
    """Floats among which no NaN has every bit set, since that one marks a place without an entry."""
    is_marked = bits_of(values) == -1
    return np.where(is_marked, np.nan, values) if is_marked.any() else values


def sort_order(keys: list[Indices], extents: list[int]) -> Indices | None:
    """A stable one, or None if the keys are in order already."""
    if math.prod(extents) >= 2**63:
        return np.lexsort(keys[::-1])
    combined = np.zeros(len(keys[0]), np.int64)
    for key, extent in zip(keys, extents, strict=True):
        combined *= extent
        combined += key
    if (combined[:-1] <= combined[1:]).all():
        return None
    bits = len(combined).bit_length()
    if math.prod(extents) << bits >= 2**63:
        return np.argsort(combined, kind="stable")
    # NumPy sorts numbers several times as fast as it finds their order, so each carries its place along.
    combined <<= bits
    combined |= np.arange(len(combined))
    combined.sort()
    combined &= 2**bits - 1
    return combined


def _distinct(
    keys: list[Indices], extents: list[int], values: NDArray[Any]
) -> tuple[list[Indices], NDArray[Any]]:
    """The keys in order and each once, with the sums of their values."""
    if (order := sort_order(keys, extents)) is not None:
        keys, values = [key[order] for key in keys], values[order]
    is_new = np.ones(len(values), bool)
    is_new[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    if is_new.all():
        return keys, values
    with np.errstate(all="ignore"):
        sums = np.add.reduceat(values, np.flatnonzero(is_new), dtype=values.dtype)
    return [key[is_new] for key in keys], sums


def pack(entries: Entries, layout: Format, index_type: str = "int32") -> Storage:
    """Sort the entries, add up duplicates and build each level. Nothing is shared with `entries`."""
    extents = [slot.extent(entries.shape[slot.dimension]) for slot in layout.slots]
    keys = [slot.coordinate(entries.coordinates[slot.dimension].astype(np.int64)) for slot in layout.slots]
    keys, values = _distinct(keys, extents, entries.values)
    positions, count, levels = np.zeros(len(values), np.int64), 1, []
    for number, slot in enumerate(layout.slots):
        tied = keys[number + 1 :][: layout.tied(number)]
        packed = slot.level.pack(Packing(positions, count, keys[number], extents[number], tied))
        positions, count = packed.positions, packed.count
        levels.append(packed.fields)
    index_type = index_type_for(count, entries.shape, index_type)
    for slot, fields in zip(layout.slots, levels, strict=True):
        fields.update({name: np.ascontiguousarray(fields[name], index_type) for name in slot.level.arrays})
    stored = np.zeros(count, values.dtype)
    stored[positions] = values
    return Storage(layout, entries.shape, tuple(levels), stored, index_type)


def in_order(storage: Storage) -> Storage:
    """A canonical copy in the same format. The indices must be in range."""
    layout = storage.format
    sparse = [number for number, slot in enumerate(layout.slots) if not slot.level.is_dense]
    if len(sparse) == 1 and layout.slots[sparse[0]].level == COMPRESSED:
        levels, values = _segments_in_order(storage, sparse[0])
    elif layout == coo(layout.order, layout.dimensions):
        count = int(storage.levels[0]["pos"][1])
        keys = [fields["crd"][:count] for fields in storage.levels]
        (first, *others), values = _distinct(keys, storage.extents, storage.values[:count])
        levels = [{"pos": np.array([0, len(first)]), "crd": first}, *({"crd": key} for key in others)]
    else:
        return pack(unpack(storage), layout, storage.index_type)
    index_type = index_type_for(values.size, storage.shape, storage.index_type)
    copies = tuple({name: array.astype(index_type) for name, array in fields.items()} for fields in levels)
    return Storage(layout, storage.shape, copies, values.flatten(), index_type)


def _segments_in_order(storage: Storage, level: int) -> tuple[list[dict[str, Indices]], NDArray[Any]]:
    """`level` is the only sparse one, so whatever lies beneath each of its entries moves as a whole."""
    extents = storage.extents
    count, extent, beneath = math.prod(extents[:level]), extents[level], math.prod(extents[level + 1 :])
    pos = storage.levels[level]["pos"]
    found = storage.levels[level]["crd"][: pos[-1]]
    blocks = storage.values.reshape(-1)[: len(found) * beneath].reshape(len(found), beneath)
    rises = np.ones(len(found) + 1, bool)
    np.less(found[:-1], found[1:], out=rises[1:-1])
    rises[pos] = True  # a segment may begin anywhere
    if not rises.all():
        parents, _ = COMPRESSED.unpack(storage.levels[level], count, extent)
        (parents, found), blocks = _distinct([parents, found], [count, extent], blocks)
        pos = running_total(parents, count)
    fields = {"pos": pos, "crd": found}
    return [fields if own == level else {} for own in range(len(extents))], blocks


def unpack(storage: Storage) -> Entries:
    """New arrays of the stored entries in storage order, without the padding that lies outside the shape."""
    coordinates: dict[int, Indices] = {}
    count = 1
    for slot, fields, extent in zip(storage.format.slots, storage.levels, storage.extents, strict=True):
        parents, found = slot.level.unpack(fields, count, extent)
        coordinates = {dimension: above.take(parents) for dimension, above in coordinates.items()}
        own, count = found.astype(np.int64), len(parents)
        if slot.part == "//":
            own *= slot.block
        if (other := coordinates.get(slot.dimension)) is not None:
            own = np.where((own < 0) | (other < 0), -1, own + other)
        coordinates[slot.dimension] = own
    listed, values = [coordinates[d] for d in range(len(storage.shape))], storage.values.reshape(-1)[:count]
    if all(slot.level.is_packed and not slot.part for slot in storage.format.slots):
        return Entries(storage.shape, listed, values.copy())
    used = np.all(
        [(along >= 0) & (along < size) for along, size in zip(listed, storage.shape, strict=True)], 0
    )
    return Entries(storage.shape, [along[used] for along in listed], values[used])


def listed_rows(matrix: Storage, rows: Indices, numbers: Indices) -> Storage:
    """Some `rows` of a matrix in CSR, or columns of one in CSC, as the rows with these `numbers` in DCSR."""
    level, kind = matrix.levels[1], matrix.index_type
    starts = level["pos"][rows]
    lengths = level["pos"][rows + 1] - starts
    pos = positions_of(lengths, kind)
    sources = np.repeat(starts - pos[:-1], lengths) + np.arange(pos[-1])
    listing = {"pos": np.array([0, len(rows)], kind), "crd": numbers.astype(kind)}
    levels = listing, {"pos": pos, "crd": level["crd"][sources]}
    return Storage(csf(2), tuple(matrix.extents), levels, matrix.values[sources], kind)
