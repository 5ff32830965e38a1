"""Sliced ELL: rows of about one length, stored side by side so that each takes a lane of a vector."""

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage, listed_rows
from sparsec.formats.sweeps import IN_NUMPY, Sweeps
from sparsec.frozen import frozen
from sparsec.ir.formats import Format, Indices, Slot, positions_of

# Rows are sorted in windows, at first of no more than so many, since more would scatter the results.
# A small matrix has several, since threads that shared one would write to the same cache lines.
_WINDOW, _SEVERAL = 2048, 8
_PADDING = 1.1  # slots for each entry, past which the window grows

ROWS, WHOLE, RAGGED, HUBS = "rows", "sliced", "ragged", "hubs"
COLUMNS = {WHOLE: "sliced_columns", RAGGED: "ragged_columns"}


@frozen(slots=True)
class SlicedEll:
    """A composite format for a matrix whose rows lie along `dimension`, in slices of `height` rows.

    Place `p` holds the row `ROWS[p]`, and its entry `k` is `WHOLE[p,k]`, in the column `COLUMNS[p,k]`.
    `WHOLE` has the steps of a slice in which each of its rows has an entry, and `RAGGED` the few that
    follow. There, the slots past a row's end hold column 0, and the NaN that has every bit set.
    A row of more than `longest` entries would pad its whole slice. It is empty there, and lies in `HUBS`.
    """

    dimension: int
    height: int
    row_type: str
    column_type: str
    longest: int | None = None

    @property
    def entry_format(self) -> Format:
        outer, inner = self.row_format.slots
        return Format((outer, Slot(formats.COMPRESSED, 1), inner))

    @property
    def row_format(self) -> Format:
        return Format(tuple(Slot(formats.DENSE, 0, part, self.height) for part in ("//", "%")))

    def staging(self, held: Format) -> Format:
        return formats.compressed((self.dimension, 1 - self.dimension), dense_rows=True)

    def pack(self, storage: Storage, sweeps: Sweeps = IN_NUMPY) -> dict[str, Storage]:
        height, index_type, shape = self.height, storage.index_type, tuple(storage.extents)
        lengths = np.diff(storage.levels[1]["pos"])
        is_hub = None if self.longest is None else lengths > self.longest
        rows, least, most = _places(lengths if is_hub is None else lengths * ~is_hub, height)
        listed = rows.astype(self.row_type)
        listed[shape[0] :] = 0
        components = {ROWS: Storage(self.row_format, shape[:1], ({}, {}), listed)}
        if is_hub is not None:
            places = np.flatnonzero(is_hub[rows[: shape[0]]])
            components[HUBS], rows[places] = listed_rows(storage, rows[places], places), -1
        for name, first, last in ((WHOLE, np.zeros_like(least), least), (RAGGED, least, most)):
            widths = last - first
            pos = positions_of(widths, index_type)
            crd = (np.arange(pos[-1]) - np.repeat(pos[:-1] - first, widths)).astype(index_type)
            steps = {"pos": pos, "crd": crd}
            values, columns = (
                sweeps.empty(len(crd) * height, own) for own in (storage.values.dtype, self.column_type)
            )
            sweeps.interleave(storage, rows.reshape(-1, height), steps, values, columns)
            components[name] = Storage(self.entry_format, shape, ({}, steps, {}), values, index_type)
            components[COLUMNS[name]] = Storage(formats.dense(1), columns.shape, ({},), columns)
        return components


def _places(lengths: Indices, height: int) -> tuple[Indices, Indices, Indices]:
    """The row in each place, or -1 past the last; and the least and the greatest length in each slice."""
    count, most = len(lengths), lengths.max(initial=0)
    window = height * max(1, min(_WINDOW, count // _SEVERAL) // height)
    keys = (most - lengths).astype(np.min_scalar_type(most))  # NumPy sorts narrow ones by counting
    rows = np.full(count + -count % height, -1)
    while True:
        for start in range(0, count, window):
            order = keys[start : start + window].argsort(kind="stable")
            np.add(order, start, out=rows[start : start + len(order)])
        longest = lengths.take(rows[::height])  # a slice lies within a window, so its lengths descend
        if window >= count or longest.sum() * height <= _PADDING * lengths.sum():
            lasts = np.minimum(np.arange(height - 1, len(rows), height), count - 1)
            return rows, lengths.take(rows[lasts]), longest
        window *= 4
