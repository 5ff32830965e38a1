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
    order = np.argsort(entries.coordinates[dimension], kind="stable")
    row, column = (entries.coordinates[d][order] for d in (dimension, 1 - dimension))
    value = np.where(np.isnan(entries.values), np.nan, entries.values)[order]
    lengths = np.bincount(row, minlength=shape[0])
    rows = _places(lengths, height)
    shortest, longest = (_by_slice(extreme, lengths[rows], height) for extreme in (np.minimum, np.maximum))
    slices, lanes = np.divmod(np.argsort(rows)[row], height)
    ranks = np.arange(len(row)) - (np.cumsum(lengths) - lengths)[row]

    def stored(steps: Steps, first: Indices, last: Indices) -> dict[str, Storage]:
        """The steps of each slice from `first` up to `last`."""
        pos = np.concatenate([[0], np.cumsum(last - first)])
        crd = np.arange(pos[-1]) - np.repeat(pos[:-1] - first, last - first)
        own = (first[slices] <= ranks) & (ranks < last[slices])
        slots = (((pos[:-1] - first)[slices] + ranks) * height + lanes)[own]
        values, columns = (
            np.empty(len(crd) * height, value.dtype),
            np.zeros(len(crd) * height, slicing.column_type),
        )
        values.view(np.uint8)[:] = 0xFF
        values[slots], columns[slots] = value[own], column[own]
        level = {"pos": pos.astype(index_type), "crd": crd.astype(index_type)}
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
