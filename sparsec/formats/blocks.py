"""Finds the full blocks of a matrix, and stores it in those. That adds no zero to what it stores."""

from collections.abc import Callable

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage
from sparsec.ir.formats import Format, Indices, Slot

_SIDES = range(8, 1, -1)  # a larger block is cut into some of these
_SAMPLE = 64  # segments, which rule out most matrices


def blocked(dimensions: tuple[int, ...], sides: tuple[int, ...]) -> Format:
    """BSR, with `dimensions` in the roles of its rows and columns. `sides` go by dimension."""
    roles = formats.bsr(*(sides[dimension] for dimension in dimensions)).slots
    return Format(tuple(Slot(s.level, dimensions[s.dimension], s.part, s.block) for s in roles))


def full_blocks(matrix: Storage) -> tuple[int, ...]:
    """The largest sides of blocks that tile checked CSR or CSC, each being full or empty; or none."""
    pos, crd, (segments, extent) = matrix.levels[1]["pos"], matrix.levels[1]["crd"], matrix.extents
    along = _side(_comes_in_runs, pos, crd, extent)
    across = _side(_comes_in_bundles, pos // along if along > 1 else pos, crd[::along], segments)
    sides = tuple((across, along)[level] for level in matrix.format.dimensions)
    return sides if max(sides) > 1 else ()


def _side(holds: Callable[[Indices, Indices, int], bool], pos: Indices, crd: Indices, extent: int) -> int:
    for side in (side for side in _SIDES if extent % side == len(crd) % side == 0):
        sample = pos[: _SAMPLE * side + 1]
        if holds(sample, crd[: sample[-1]], side) and holds(pos, crd, side):
            return side
    return 1


def _comes_in_runs(pos: Indices, crd: Indices, side: int) -> bool:
    """Whether each segment is made of runs of `side` coordinates, which start at multiples of it."""
    if (pos % side).any():
        return False
    first, last = crd[::side], crd[side - 1 :: side]
    # NumPy divides far faster than it takes remainders.
    return np.array_equal(first // side * side, first) and np.array_equal(first + (side - 1), last)


def _comes_in_bundles(pos: Indices, crd: Indices, side: int) -> bool:
    """Whether each `side` segments have the same coordinates."""
    lengths = np.diff(pos)
    if not np.array_equal(lengths, np.repeat(lengths[::side], side)):
        return False
    models = np.repeat(np.repeat(pos[:-1:side], side) - pos[:-1], lengths) + np.arange(len(crd))
    return np.array_equal(crd[models], crd)


def in_blocks(matrix: Storage, sides: tuple[int, ...]) -> Storage:
    """Checked CSR or CSC that is made of full blocks with these `sides`, stored in them."""
    dimensions, level = matrix.format.dimensions, matrix.levels[1]
    across, along = (sides[dimension] for dimension in dimensions)
    # A run is what one segment has of a block. It moves as a whole.
    runs, starts = matrix.values.reshape(-1, along), level["pos"][:-1].reshape(-1, across) // along
    pos = level["pos"][::across] // (across * along)
    sources = np.repeat((starts - pos[:-1, None]).astype(np.intp), np.diff(pos), axis=0)
    sources += np.arange(len(sources))[:, None]
    fields = {"pos": pos, "crd": level["crd"][sources[:, 0] * along] // along}
    values = runs.take(sources.reshape(-1), axis=0).reshape(-1)
    return Storage(blocked(dimensions, sides), matrix.shape, ({}, fields, {}, {}), values, matrix.index_type)
