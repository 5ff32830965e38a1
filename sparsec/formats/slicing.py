"""Sliced ELL: rows of about one length, stored side by side so that each takes a lane of a vector."""

from dataclasses import dataclass

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage
from sparsec.ir.formats import Format, Indices, Slot

_WINDOW = 2048  # rows that are sorted together, at least; sorting more would scatter the results
_PADDING = 1.1  # slots for each entry, past which the window grows


@dataclass(frozen=True, slots=True)
class Steps:
    """Two tensors with one pattern: entry `k` of place `p` is `values[p,k]`, in the column `columns[p,k]`."""

    values: str
    columns: str


@dataclass(frozen=True, slots=True)
class Slicing:
    """The tensors that stand for the matrix `source`, whose rows lie along `dimension`.

    Place `p` holds the row `rows[p]`. `whole` has the steps of a slice in which each of its rows has an
    entry, and `ragged` the few that follow. There, the slots past a row's end hold column 0, and the NaN
    that has every bit set.
    """

    source: str
    dimension: int
    height: int
    row_type: str
    column_type: str
    whole: Steps
    ragged: Steps
    rows: str

    @property
    def entry_format(self) -> Format:
        outer, inner = self.row_format.slots
        return Format((outer, Slot(formats.COMPRESSED, 1), inner))

    @property
    def row_format(self) -> Format:
        return Format(tuple(Slot(formats.DENSE, 0, part, self.height) for part in ("//", "%")))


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


def slice_rows(entries: Entries, slicing: Slicing, index_type: str) -> dict[str, Storage]:
    """`entries` are distinct. Each row keeps them in the order in which they come."""
    height, dimension = slicing.height, slicing.dimension
    shape = entries.shape[dimension], entries.shape[1 - dimension]
    row, column = entries.coordinates[dimension], entries.coordinates[1 - dimension]
    order = None if (row[:-1] <= row[1:]).all() else np.argsort(row, kind="stable")
    lengths = np.bincount(row, minlength=shape[0])
    rows = _places(lengths, height)
    shortest, longest = (_by_slice(extreme, lengths[rows], height) for extreme in (np.minimum, np.maximum))
    # By slice and lane: where the row's entries start and end, once they are in order.
    ends, sizes = (
        np.pad(of_row[rows], (0, -len(rows) % height)).astype(index_type).reshape(-1, height)
        for of_row in (np.cumsum(lengths), lengths)
    )

    def stored(steps: Steps, first: Indices, last: Indices) -> dict[str, Storage]:
        """The steps of each slice from `first` up to `last`."""
        widths = last - first
        pos = np.concatenate([[0], np.cumsum(widths)]).astype(index_type)
        crd = (np.arange(pos[-1]) - np.repeat(pos[:-1] - first, widths)).astype(index_type)
        is_padding = (crd[:, None] >= np.repeat(sizes, widths, axis=0)).reshape(-1)
        sources = (np.repeat(ends - sizes, widths, axis=0) + crd[:, None]).reshape(-1)
        sources[is_padding] = 0
        sources = sources if order is None else order[sources]
        values, columns = entries.values[sources], column.astype(slicing.column_type)[sources]
        values[np.isnan(values)] = np.nan  # so that none is taken for padding
        values.view(f"i{values.itemsize}")[is_padding], columns[is_padding] = -1, 0
        level = {"pos": pos, "crd": crd}
        return {
            steps.values: Storage(slicing.entry_format, shape, ({}, level, {}), values, index_type),
            steps.columns: Storage(formats.dense(1), columns.shape, ({},), columns),
        }

    padded = np.pad(rows, (0, -len(rows) % height)).astype(slicing.row_type)
    return {
        **stored(slicing.whole, np.zeros_like(shortest), shortest),
        **stored(slicing.ragged, shortest, longest),
        slicing.rows: Storage(slicing.row_format, shape[:1], ({}, {}), padded),
    }
