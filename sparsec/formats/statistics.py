"""What the scheduler wants to know of a bound matrix, beyond the sample that every operand gets."""

from dataclasses import dataclass

import numpy as np

from sparsec.formats.storage import Storage, unpack
from sparsec.ir.formats import Indices

_DIAGONAL_ROOM = 1.4  # places for each entry, up to which dense diagonals take less memory than rows do
_SAMPLE = 8  # entries for each diagonal that there is room for


@dataclass(frozen=True, slots=True)
class Statistics:
    longest: tuple[int, ...]  # the most entries in a row and in a column
    full: tuple[int, ...]  # the dimensions in which no coordinate lacks an entry
    diagonals: int  # that have entries, if those fill most of them; else 0


def statistics(matrix: Storage) -> Statistics:
    """Of checked storage. Compressed rows are not spelled out, since their positions tell their lengths."""
    if matrix.format.has_dense_rows and not matrix.format.is_blocked:
        pos, minor = matrix.levels[1]["pos"], matrix.levels[1]["crd"]
        lengths, order = np.diff(pos), matrix.format.dimensions

        def major(step: int) -> Indices:
            if step == 1:
                return np.repeat(np.arange(len(lengths)), lengths)
            return np.searchsorted(pos, np.arange(0, len(minor), step), "right") - 1
    else:
        (rows, minor), order = unpack(matrix).coordinates, (0, 1)
        lengths = _counts(rows, matrix.shape[0])

        def major(step: int) -> Indices:
            return rows[::step]

    counts = [(lengths, _counts(minor, matrix.shape[order[1]]))[place] for place in order]
    longest = tuple(int(along.max(initial=0)) for along in counts)
    full = tuple(d for d, along in enumerate(counts) if np.count_nonzero(along) == matrix.shape[d])
    most = int(_DIAGONAL_ROOM * len(minor) / max(1, *matrix.shape))

    def diagonals(step: int) -> int:
        numbers = major(step) + max(matrix.shape)
        numbers -= minor[::step]
        count = int(np.count_nonzero(_counts(numbers, 2 * max(matrix.shape))))
        return count if count <= most else 0

    sample = most and diagonals(len(minor) // (_SAMPLE * most) + 1)  # it rules out most matrices
    return Statistics(longest, full, sample and diagonals(1))


def _counts(coordinates: Indices, extent: int) -> Indices:
    """How often each coordinate occurs, in no more memory than they take."""
    is_huge = extent > 4 * len(coordinates)
    return np.unique(coordinates, return_counts=True)[1] if is_huge else np.bincount(coordinates)
