"""What the scheduler wants to know of a bound matrix, beyond the sample that every operand gets."""

from dataclasses import dataclass

import numpy as np

from sparsec.formats.blocks import full_blocks
from sparsec.formats.storage import Storage, unpack
from sparsec.formats.sweeps import Sweeps, in_segments
from sparsec.ir.formats import Indices

_DIAGONAL_ROOM = 1.4  # places for each entry, up to which dense diagonals take less memory than rows do


@dataclass(frozen=True, slots=True)
class Statistics:
    longest: tuple[int, ...]  # the most entries in a row and in a column
    full: tuple[int, ...]  # the dimensions in which no coordinate lacks an entry
    diagonals: int  # that have entries, if those fill most of them; else 0
    blocks: tuple[int, ...]  # the sides of the full blocks that it is made of, if it is


def statistics(matrix: Storage, sweeps: Sweeps) -> Statistics:
    """Of checked storage. It takes no more memory than the entries do, however large the extents."""
    shape, diagonals, blocks = matrix.shape, 0, tuple[int, ...]()
    if matrix.format.is_blocked or _is_huge(max(shape), matrix.values.size):
        counts = list(map(_counts, unpack(matrix).coordinates, shape))
    else:
        matrix = in_segments(matrix)
        by_level = np.diff(matrix.levels[1]["pos"]), sweeps.minor_counts(matrix)
        counts = [by_level[level] for level in matrix.format.dimensions]
        diagonals = _few_diagonals(matrix, int(by_level[0].max(initial=0)), sweeps)
        blocks = full_blocks(matrix)
    longest = tuple(int(along.max(initial=0)) for along in counts)
    full = tuple(d for d, along in enumerate(counts) if np.count_nonzero(along) == shape[d])
    return Statistics(longest, full, diagonals, blocks)


def _few_diagonals(matrix: Storage, longest: int, sweeps: Sweeps) -> int:
    """Each entry of the `longest` segment lies on a diagonal of its own, which rules out most matrices."""
    most = int(_DIAGONAL_ROOM * matrix.values.size / max(1, *matrix.shape))
    count = len(sweeps.used_diagonals(matrix)) if 0 < longest <= most else 0
    return count if count <= most else 0


def _is_huge(extent: int, entries: int) -> bool:
    return extent > 4 * entries


def _counts(coordinates: Indices, extent: int) -> Indices:
    """How often each coordinate occurs."""
    is_huge = _is_huge(extent, len(coordinates))
    return np.unique(coordinates, return_counts=True)[1] if is_huge else np.bincount(coordinates)
