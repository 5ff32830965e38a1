"""Sliced ELL: rows of about one length, stored side by side so that each takes a lane of a vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage
from sparsec.ir.formats import Format, Indices, Slot

_WINDOW = 2048  # rows that are sorted together, at least; sorting more would scatter the results
_PADDING = 1.1  # slots for each entry, past which the window grows

ROWS, WHOLE, RAGGED = "rows", "sliced", "ragged"
COLUMNS = {WHOLE: "sliced_columns", RAGGED: "ragged_columns"}


@dataclass(frozen=True, slots=True)
class SlicedEll:
    """A composite format for a matrix whose rows lie along `dimension`, in slices of `height` rows.

    Place `p` holds the row `ROWS[p]`, and its entry `k` is `WHOLE[p,k]`, in the column `COLUMNS[p,k]`.
    `WHOLE` has the steps of a slice in which each of its rows has an entry, and `RAGGED` the few that
    follow. There, the slots past a row's end hold column 0, and the NaN that has every bit set.
    """

    dimension: int
    height: int
    row_type: str
    column_type: str

    @property
    def entry_format(self) -> Format:
        outer, inner = self.row_format.slots
        return Format((outer, Slot(formats.COMPRESSED, 1), inner))

    @property
    def row_format(self) -> Format:
        return Format(tuple(Slot(formats.DENSE, 0, part, self.height) for part in ("//", "%")))

    def pack(self, entries: Entries, index_type: str) -> dict[str, Storage]:
        """Each row keeps its entries in the order in which they come."""
        height, dimension = self.height, self.dimension
        shape = entries.shape[dimension], entries.shape[1 - dimension]
        row, column = entries.coordinates[dimension], entries.coordinates[1 - dimension]
        order = None if (row[:-1] <= row[1:]).all() else np.argsort(row, kind="stable")
        lengths = np.bincount(row, minlength=shape[0])
        rows = _places(lengths, height)
        shortest, longest = (_by_slice(pick, lengths[rows], height) for pick in (np.minimum, np.maximum))
        # By slice and lane: where the row's entries start and end, once they are in order.
        filled = (np.pad(of_row[rows], (0, -len(rows) % height)) for of_row in (np.cumsum(lengths), lengths))
        ends, sizes = (array.astype(index_type).reshape(-1, height) for array in filled)
        padded = np.pad(rows, (0, -len(rows) % height)).astype(self.row_type)
        components = {ROWS: Storage(self.row_format, shape[:1], ({}, {}), padded)}
        for name, first, last in ((WHOLE, np.zeros_like(shortest), shortest), (RAGGED, shortest, longest)):
            widths = last - first
            pos = np.concatenate([[0], np.cumsum(widths)]).astype(index_type)
            crd = (np.arange(pos[-1]) - np.repeat(pos[:-1] - first, widths)).astype(index_type)
            is_padding = (crd[:, None] >= np.repeat(sizes, widths, axis=0)).reshape(-1)
            sources = (np.repeat(ends - sizes, widths, axis=0) + crd[:, None]).reshape(-1)
            sources[is_padding] = 0
            sources = sources if order is None else order[sources]
            values, columns = entries.values[sources], column.astype(self.column_type)[sources]
            values[np.isnan(values)] = np.nan  # so that none is taken for padding
            values.view(f"i{values.itemsize}")[is_padding], columns[is_padding] = -1, 0
            levels: tuple[dict[str, Any], ...] = {}, {"pos": pos, "crd": crd}, {}
            components[name] = Storage(self.entry_format, shape, levels, values, index_type)
            components[COLUMNS[name]] = Storage(formats.dense(1), columns.shape, ({},), columns)
        return components


def _places(lengths: Indices, height: int) -> Indices:
    """The row in each place."""
    window = _WINDOW
    while True:
        rows = np.lexsort((-lengths, np.arange(len(lengths)) // window))
        slots = _by_slice(np.maximum, lengths[rows], height).sum() * height
        if window >= len(rows) or slots <= _PADDING * lengths.sum():
            return rows
        window *= 4


def _by_slice(extreme: np.ufunc, lengths: Indices, height: int) -> Indices:
    return extreme.reduceat(lengths, np.arange(0, len(lengths), height)) if len(lengths) else lengths
