"""Sliced ELL: rows of about one length, stored side by side so that each takes a lane of a vector."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage, sort_order, without_marks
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

    def staging(self, held: Format) -> Format:
        return formats.compressed((self.dimension, 1 - self.dimension), dense_rows=True)

    def pack(self, storage: Storage) -> dict[str, Storage]:
        height, index_type, level = self.height, storage.index_type, storage.levels[1]
        shape, lengths = tuple(storage.extents), np.diff(level["pos"])
        own, column = (
            without_marks(storage.values.reshape(-1)),
            level["crd"].astype(self.column_type, copy=False),
        )
        rows = _places(lengths, height)
        shortest, longest = (_by_slice(pick, lengths[rows], height) for pick in (np.minimum, np.maximum))
        # By slice and lane: where the row's entries start, and how many there are.
        filled = (np.pad(of_row[rows], (0, -len(rows) % height)) for of_row in (level["pos"], lengths))
        starts, sizes = (array.astype(np.intp).reshape(-1, height) for array in filled)
        padded = np.pad(rows, (0, -len(rows) % height)).astype(self.row_type)
        components = {ROWS: Storage(self.row_format, shape[:1], ({}, {}), padded)}
        for name, first, last in ((WHOLE, np.zeros_like(shortest), shortest), (RAGGED, shortest, longest)):
            widths = last - first
            pos = np.concatenate([[0], np.cumsum(widths)]).astype(index_type)
            crd = (np.arange(pos[-1]) - np.repeat(pos[:-1] - first, widths)).astype(index_type)
            sources = np.repeat(starts, widths, axis=0)
            sources += crd[:, None]
            values, columns = (array.take(sources.reshape(-1), mode="clip") for array in (own, column))
            if name == RAGGED or len(rows) % height:
                # Of whole steps, only those of the last slice can have lanes without a row.
                tail = 0 if name == RAGGED else len(widths) - 1
                steps = np.repeat(sizes[tail:], widths[tail:], axis=0)
                padding = np.flatnonzero(crd[pos[tail] :, None] >= steps) + int(pos[tail]) * height
                values.view(f"i{values.itemsize}")[padding], columns[padding] = -1, 0
            levels: tuple[dict[str, Any], ...] = {}, {"pos": pos, "crd": crd}, {}
            components[name] = Storage(self.entry_format, shape, levels, values, index_type)
            components[COLUMNS[name]] = Storage(formats.dense(1), columns.shape, ({},), columns)
        return components


def _places(lengths: Indices, height: int) -> Indices:
    """The row in each place."""
    window = _WINDOW
    while True:
        longest = int(lengths.max(initial=0))
        keys = [np.arange(len(lengths)) // window, longest - lengths]
        order = sort_order(keys, [len(lengths) // window + 1, longest + 1])
        rows = np.arange(len(lengths)) if order is None else order
        slots = _by_slice(np.maximum, lengths[rows], height).sum() * height
        if window >= len(rows) or slots <= _PADDING * lengths.sum():
            return rows
        window *= 4


def _by_slice(extreme: np.ufunc, lengths: Indices, height: int) -> Indices:
    return extreme.reduceat(lengths, np.arange(0, len(lengths), height)) if len(lengths) else lengths
