"""Sliced ELL: rows of about one length, stored side by side so that each takes a lane of a vector."""

from dataclasses import dataclass

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.format import Format, Slot
from sparsec.formats.levels.base import Indices
from sparsec.formats.storage import Entries, Storage

_WINDOW = 2048  # rows that are sorted together, at least; sorting more would scatter the results
_PADDING = 1.1  # slots for each entry, past which the window grows


@dataclass(frozen=True, slots=True)
class Slicing:
    """The three tensors that stand for the matrix `source`, whose rows lie along `dimension`.

    Place `p` holds the row `rows[p]`, whose entry `k` is `values[p,k]` in the column `columns[p,k]`.
    The slots past a row's end hold column 0, and the NaN that has every bit set.
    """

    source: str
    dimension: int
    height: int
    row_type: str
    column_type: str
    values: str
    columns: str
    rows: str

    @property
    def entry_format(self) -> Format:
        outer, inner = self.row_format.slots
        return Format((outer, Slot(formats.COMPRESSED, 1), inner))

    @property
    def row_format(self) -> Format:
        return Format(tuple(Slot(formats.DENSE, 0, part, self.height) for part in ("//", "%")))


def _places(lengths: Indices, height: int) -> tuple[Indices, Indices]:
    """The row in each place, and the width of each slice."""
    window = _WINDOW
    while True:
        rows = np.lexsort((-lengths, np.arange(len(lengths)) // window))
        widths = np.maximum.reduceat(lengths[rows], np.arange(0, len(rows), height)) if len(rows) else rows
        if window >= len(rows) or widths.sum() * height <= _PADDING * lengths.sum():
            return rows, widths
        window *= 4


def slice_rows(entries: Entries, slicing: Slicing, index_type: str) -> dict[str, Storage]:
    """`entries` are distinct. Each row keeps them in the order in which they come."""
    height, dimension = slicing.height, slicing.dimension
    count, extent = entries.shape[dimension], entries.shape[1 - dimension]
    order = np.argsort(entries.coordinates[dimension], kind="stable")
    row = entries.coordinates[dimension][order]
    lengths = np.bincount(row, minlength=count)
    rows, widths = _places(lengths, height)
    pos, place = np.concatenate([[0], np.cumsum(widths)]), np.argsort(rows)[row]
    rank = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]
    slots = (pos[place // height] + rank) * height + place % height

    values = np.empty(pos[-1] * height, entries.values.dtype)
    values.view(np.uint8)[:] = 0xFF
    values[slots] = np.where(np.isnan(entries.values), np.nan, entries.values)[order]
    columns = np.full(len(values), 0, slicing.column_type)
    columns[slots] = entries.coordinates[1 - dimension][order]
    rows = np.pad(rows, (0, -count % height)).astype(slicing.row_type)
    steps = {
        "pos": pos.astype(index_type),
        "crd": (np.arange(pos[-1]) - np.repeat(pos[:-1], widths)).astype(index_type),
    }
    return {
        slicing.values: Storage(slicing.entry_format, (count, extent), ({}, steps, {}), values, index_type),
        slicing.columns: Storage(formats.dense(1), columns.shape, ({},), columns),
        slicing.rows: Storage(slicing.row_format, (count,), ({}, {}), rows),
    }
