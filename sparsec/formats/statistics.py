"""What the scheduler wants to know of a bound matrix, beyond the sample that every operand gets."""

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.blocks import full_blocks
from sparsec.formats.locality import localities
from sparsec.formats.storage import Storage, unpack
from sparsec.formats.sweeps import Sweeps, in_segments
from sparsec.frozen import frozen
from sparsec.ir.formats import Indices
from sparsec.ir.target import PAST_CACHES
from sparsec.ir.variant import Locality

_DIAGONAL_ROOM = 1.4  # places for each entry, up to which dense diagonals take less memory than rows do
_SAMPLE = 256  # entries
_STREAMS = 32  # that a processor fetches ahead; each diagonal takes one
_ROW_FOR_EACH = 8  # entries of a row, for each thread
_MIRRORED = 0.9  # of the entries; boundary conditions and rounding may spoil the others


@frozen
class Statistics:
    longest: tuple[int, ...]  # the most entries in a row and in a column
    full: tuple[int, ...]  # the dimensions in which no coordinate lacks an entry
    diagonals: int  # that have entries, if those are few and mostly filled; else 0
    blocks: tuple[int, ...]  # the sides of the full blocks that it is made of, if it is
    is_symmetric: bool  # by a sample, and if it would gain from being stored so
    localities: tuple[Locality, ...]


def statistics(matrix: Storage, sweeps: Sweeps, threads: int) -> Statistics:
    """Of checked storage. It takes no more memory than the entries do, however large the extents."""
    shape, diagonals, blocks, is_symmetric = matrix.shape, 0, tuple[int, ...](), False
    sampled = localities(matrix)
    is_huge, held = _is_huge(max(shape), matrix.values.size), matrix.format
    if not is_huge and held.fills_diagonals and not held.is_blocked:
        counts, diagonals = _counts_of_diagonals(matrix), matrix.levels[1]["width"]
    elif not is_huge and held == formats.bsr(*(slot.block for slot in held.slots[:2])):
        counts = _counts_of_blocks(matrix)
    elif is_huge or held.is_blocked:
        counts = list(map(_counts, unpack(matrix).coordinates, shape))
    else:
        most = _most_diagonals(matrix := in_segments(matrix))
        by_level = np.diff(matrix.levels[1]["pos"]), sweeps.minor_counts(matrix)
        counts = [by_level[level] for level in matrix.format.dimensions]
        # Each entry of a segment lies on a diagonal of its own. That or a sample rules out most matrices.
        may_be_few = 0 < by_level[0].max(initial=0) <= most and _sampled_diagonals(matrix) <= most
        if may_be_few and (count := len(sweeps.used_diagonals(matrix))) <= most:
            diagonals = count
        blocks = full_blocks(matrix)
        is_local = bool(sampled) and sampled[-1] != "scattered"  # so that sums are scattered in the cache
        is_symmetric = is_local and _would_gain_by_halves(matrix, threads) and _seems_symmetric(matrix)
    longest = tuple(int(along.max(initial=0)) for along in counts)
    full = tuple(d for d, along in enumerate(counts) if np.count_nonzero(along) == shape[d])
    return Statistics(longest, full, diagonals, blocks, is_symmetric, sampled)


def _counts_of_diagonals(matrix: Storage) -> list[Indices]:
    """Of the entries in each row and in each column. A diagonal has one in a stretch of either."""
    shifts, (outer, inner) = matrix.levels[1]["shift"].astype(np.int64), matrix.extents

    def covered(extent: int, starts: Indices, length: int) -> Indices:
        ends = (np.bincount(np.clip(at, 0, extent), minlength=extent + 1) for at in (starts, starts + length))
        return np.cumsum(np.subtract(*ends)[:-1])

    by_level = covered(outer, -shifts, inner), covered(inner, shifts, outer)
    return [by_level[level] for level in matrix.format.dimensions]


def _counts_of_blocks(matrix: Storage) -> list[Indices]:
    """The same for rows of dense blocks, with the padding at their edges."""
    level, (_, across, height, width) = matrix.levels[1], matrix.extents
    rows = np.repeat(np.diff(level["pos"]).astype(np.int64) * width, height)
    columns = np.repeat(np.bincount(level["crd"], minlength=across) * height, width)
    return [rows[: matrix.shape[0]], columns[: matrix.shape[1]]]


def _sampled_diagonals(matrix: Storage) -> int:
    _, majors, minors = _sample(matrix)
    return len(np.unique(minors - majors))


def _sample(matrix: Storage) -> tuple[Indices, Indices, Indices]:
    """The positions of some entries, their segments and their coordinates."""
    pos, crd = matrix.levels[1]["pos"], matrix.levels[1]["crd"]
    positions = np.arange(0, len(crd), 1 + len(crd) // _SAMPLE, dtype=pos.dtype)
    return positions, pos.searchsorted(positions, "right") - 1, crd[positions]


def _would_gain_by_halves(matrix: Storage, threads: int) -> bool:
    """Whether memory takes its time, and each thread's sums would be few."""
    (rows, columns), values = matrix.shape, matrix.values
    is_large = values.nbytes >= PAST_CACHES and values.size >= _ROW_FOR_EACH * threads * rows
    return rows == columns and is_large


def _seems_symmetric(matrix: Storage) -> bool:
    pos, crd, values = matrix.levels[1]["pos"], matrix.levels[1]["crd"], matrix.values

    def has_image(position: int, major: int, minor: int) -> bool:
        image = pos[minor] + crd[pos[minor] : pos[minor + 1]].searchsorted(major)
        return bool(image < pos[minor + 1] and crd[image] == major and values[image] == values[position])

    return bool(np.mean([*map(has_image, *_sample(matrix))]) >= _MIRRORED)


def _most_diagonals(matrix: Storage) -> int:
    most = int(_DIAGONAL_ROOM * matrix.values.size / max(1, *matrix.shape))
    return min(most, _STREAMS) if matrix.values.itemsize >= 8 else most  # past those, slices are faster


def _is_huge(extent: int, entries: int) -> bool:
    return extent > 4 * entries


def _counts(coordinates: Indices, extent: int) -> Indices:
    """How often each coordinate occurs."""
    is_huge = _is_huge(extent, len(coordinates))
    return np.unique(coordinates, return_counts=True)[1] if is_huge else np.bincount(coordinates)
