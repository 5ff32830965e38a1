"""The passes over all entries with which a matrix is surveyed and repacked."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage, bits_of, pack, unpack, without_marks
from sparsec.ir.formats import Indices, positions_of, running_total

ALONE, BELOW, ABOVE = range(3)  # an entry that has no mirror image, and the sides of the diagonal for a pair


def in_segments(matrix: Storage) -> Storage:
    """A checked matrix as CSR or CSC, whichever has its order. It may share its arrays."""
    held, dimensions = matrix.format, matrix.format.dimensions
    if held == (layout := formats.compressed(dimensions, dense_rows=True)):
        return matrix
    if held.is_blocked:
        return pack(unpack(matrix), layout, matrix.index_type)
    if held == formats.coo(2, dimensions):
        major, minor, values = matrix.levels[0]["crd"], matrix.levels[1]["crd"], matrix.values
    else:
        entries = unpack(matrix)
        (major, minor), values = (entries.coordinates[d] for d in dimensions), entries.values
    level = {"pos": running_total(major, matrix.shape[dimensions[0]]), "crd": minor}
    level = {name: array.astype(matrix.index_type, copy=False) for name, array in level.items()}
    return Storage(layout, matrix.shape, ({}, level), values, matrix.index_type)


class Sweeps:
    """In NumPy, which needs no C compiler. Each `matrix` is checked, and in CSR or CSC."""

    def empty(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        return np.empty(count, dtype)

    def finds_canonical(self, matrix: Storage) -> bool:
        """Whether a quick pass shows an unchecked matrix to have nothing to sort, add up, trim or report."""
        return False

    def minor_counts(self, matrix: Storage) -> Indices:
        """How many entries have each coordinate of the second level."""
        return np.bincount(matrix.levels[1]["crd"], minlength=matrix.extents[1])

    def used_diagonals(self, matrix: Storage) -> Indices:
        """The numbers of those that have entries. The entry `[i,j]` lies on `j - i + rows - 1`."""
        return np.flatnonzero(np.bincount(_diagonals(matrix)[0]))

    def spread(self, matrix: Storage, starts: Indices, out: NDArray[Any], marks: bool) -> None:
        """Put each value at the start of its diagonal plus its column. With `marks`, none passes for one."""
        numbers, columns = _diagonals(matrix)
        out[starts[numbers] + columns] = without_marks(matrix.values) if marks else matrix.values

    def interleave(
        self,
        matrix: Storage,
        rows: Indices,
        steps: dict[str, Indices],
        values: NDArray[Any],
        columns: Indices,
    ) -> None:
        """Fill `values` and `columns`, step by step, with the entries of segments that lie side by side.

        `rows` has a line of segments for each slice, with -1 for none. The level `steps` lists which of
        their entries each slice takes. A segment that lacks one gives a mark and the coordinate 0.
        """
        pos, widths = matrix.levels[1]["pos"], np.diff(steps["pos"])
        sources = np.repeat(pos[rows].astype(np.intp), widths, axis=0) + steps["crd"][:, None]
        is_padding = (sources >= np.repeat(pos[rows + 1], widths, axis=0)).ravel()
        values[:] = without_marks(matrix.values).take(sources.ravel(), mode="clip")
        columns[:] = matrix.levels[1]["crd"].take(sources.ravel(), mode="clip")
        bits_of(values)[is_padding], columns[is_padding] = -1, 0

    def mirror_images(self, matrix: Storage) -> tuple[NDArray[np.int8], Indices]:
        """For each float, the side on which it lies if its mirror image has the same bits.

        With it comes the number of those that lie `BELOW` in each segment.
        """
        (major, minor), segments = _by_level(matrix), matrix.extents[0]
        keys, bits = major * (segments + 1) + np.minimum(minor, segments), bits_of(matrix.values)
        below = np.flatnonzero(minor < major)
        images = np.searchsorted(keys, wanted := minor[below] * np.int64(segments + 1) + major[below])
        is_paired = (keys[images] == wanted) & (bits[images] == bits[below])
        sides = np.full(len(keys), ALONE, np.int8)
        sides[below[is_paired]], sides[images[is_paired]] = BELOW, ABOVE
        return sides, np.bincount(major[below[is_paired]], minlength=segments)

    def selected(self, matrix: Storage, sides: NDArray[np.int8], side: int, lengths: Indices) -> Storage:
        """The entries on that `side`, of which the segments have these `lengths`."""
        is_kept, pos = sides == side, positions_of(lengths, matrix.index_type)
        level = {"pos": pos, "crd": matrix.levels[1]["crd"][is_kept]}
        return replace(matrix, levels=({}, level), values=matrix.values[is_kept])


IN_NUMPY = Sweeps()


def _diagonals(matrix: Storage) -> tuple[Indices, Indices]:
    """The diagonal and the column of each entry."""
    by_level = _by_level(matrix)
    rows, columns = (by_level[number] for number in matrix.format.dimensions)
    return columns - rows + (matrix.shape[0] - 1), columns


def _by_level(matrix: Storage) -> tuple[Indices, Indices]:
    """The segment and the coordinate of each entry."""
    level = matrix.levels[1]
    return np.repeat(np.arange(matrix.extents[0]), np.diff(level["pos"])), level["crd"]
