"""The sweeps over a large matrix, in C. NumPy takes several passes for each, through fresh memory."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsec.backends.c import pool, threads
from sparsec.backends.c.helpers import Argument, Helpers
from sparsec.formats.format import CSC, CSR
from sparsec.formats.storage import Storage
from sparsec.formats.sweeps import ALONE, IN_NUMPY, Sweeps
from sparsec.ir.formats import Indices, positions_of

_WORTH_BUILDING = 2**16  # entries
_WORTH_A_THREAD = 2**15  # entries

_HELPERS = Helpers.of(  # in `csrc_runtime/sweeps.h`
    is_canonical="aannna",
    minor_counts="anna",
    used_diagonals="aana",
    spread="aaannnaa",
    interleave="aaanannaaaan",
    mirror_images="aaannaaa",
    selected="aaannanaaa",
)


def sweeps_for(*matrices: Storage, has_compiler: bool) -> Sweeps:
    """The calls of a GPU need no C compiler, and small matrices would not repay the wait for one."""
    is_large = sum(matrix.values.size for matrix in matrices) >= _WORTH_BUILDING
    return CompiledSweeps() if has_compiler and is_large else IN_NUMPY


def copy_if_canonical(matrix: Storage) -> Storage | None:
    """A checked copy of a large matrix in CSR or CSC that turns out to be canonical."""
    if matrix.format not in (CSR, CSC) or matrix.values.size < _WORTH_BUILDING:
        return None
    arrays = *_level(matrix), matrix.values
    pos, crd, values = (pool.shared().copy(array, threads.resolve(None)) for array in arrays)
    copy = replace(matrix, levels=({}, {"pos": pos, "crd": crd}), values=values, checked=True)
    return copy if CompiledSweeps().finds_canonical(copy) else None


class CompiledSweeps(Sweeps):
    def empty(self, count: int, dtype: DTypeLike) -> NDArray[Any]:
        is_large = count * np.dtype(dtype).itemsize >= pool.POOLED_BYTES
        return (pool.shared().empty if is_large else np.empty)((count,), np.dtype(dtype))

    def finds_canonical(self, matrix: Storage) -> bool:
        (pos, crd), (segments, extent) = _level(matrix), matrix.extents
        answers = np.zeros(_team(matrix), bool)
        _run("is_canonical", matrix, pos, crd, segments, len(crd), extent, answers, team=len(answers))
        return bool(answers.all())

    def minor_counts(self, matrix: Storage) -> Indices:
        (_, crd), extent = _level(matrix), matrix.extents[1]
        counts = np.zeros((_team(matrix, extent), extent), matrix.index_type)
        _run("minor_counts", matrix, crd, len(crd), extent, counts, team=len(counts))
        return reduce(np.add, counts)

    def used_diagonals(self, matrix: Storage) -> Indices:
        is_used = np.zeros(sum(matrix.shape) - 1, bool)
        _run("used_diagonals", matrix, *_level(matrix), matrix.extents[0], is_used)
        return np.flatnonzero(is_used if _are_rows(matrix) else is_used[::-1])

    def spread(self, matrix: Storage, starts: Indices, out: NDArray[Any], marks: bool) -> None:
        if not marks:  # the values can then be of any type
            return super().spread(matrix, starts, out, marks)
        starts = np.ascontiguousarray(starts if _are_rows(matrix) else starts[::-1], np.int64)
        return _run("spread", matrix, *_entries(matrix), matrix.extents[0], _are_rows(matrix), starts, out)

    def interleave(
        self,
        matrix: Storage,
        rows: Indices,
        steps: dict[str, Indices],
        values: NDArray[Any],
        columns: Indices,
    ) -> None:
        slices = rows.astype(np.int64, copy=False), *rows.shape, *_level(matrix, steps)
        _run("interleave", matrix, *_entries(matrix), *slices, values, columns, columns.itemsize)

    def mirror_images(self, matrix: Storage) -> tuple[NDArray[np.int8], Indices]:
        team = _team(matrix, segments := matrix.extents[0])
        cursors, counts = (self.empty(rows * segments, matrix.index_type) for rows in (team, 1))
        sides = self.empty(matrix.values.size, np.int8)
        sides.fill(ALONE)
        _run("mirror_images", matrix, *_entries(matrix), segments, cursors, sides, counts, team=team)
        return sides, counts

    def selected(self, matrix: Storage, sides: NDArray[np.int8], side: int, lengths: Indices) -> Storage:
        pos = positions_of(lengths, matrix.index_type)
        crd, values = (self.empty(int(pos[-1]), own) for own in (pos.dtype, matrix.values.dtype))
        _run("selected", matrix, *_entries(matrix), len(lengths), sides, side, pos, crd, values)
        return replace(matrix, levels=({}, {"pos": pos, "crd": crd}), values=values)


def _are_rows(matrix: Storage) -> bool:
    """Whether its segments are rows. Seen from the columns, the diagonals come in the opposite order."""
    return matrix.format.dimensions[0] == 0


def _level(matrix: Storage, fields: dict[str, Indices] | None = None) -> Iterator[Indices]:
    """The arrays of a compressed level, by default its own, in the type that its functions read."""
    return (np.asarray((fields or matrix.levels[1])[name], matrix.index_type) for name in ("pos", "crd"))


def _entries(matrix: Storage) -> tuple[Argument, ...]:
    return *_level(matrix), matrix.values, matrix.values.itemsize


def _team(matrix: Storage, room: int = 0) -> int:
    """Each further thread has to repay its `room` of numbers too."""
    entries = matrix.values.size
    return max(1, min(threads.resolve(None), entries // _WORTH_A_THREAD, 1 + entries // (4 * room + 1)))


def _run(name: str, matrix: Storage, *arguments: Argument, team: int | None = None) -> None:
    _HELPERS.run(name, matrix.index_type, team or _team(matrix), *arguments)
