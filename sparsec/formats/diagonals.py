"""A matrix as a list of dense diagonals, which is how SciPy's DIA lies in memory."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage
from sparsec.formats.sweeps import IN_NUMPY, Sweeps, in_segments
from sparsec.frozen import frozen
from sparsec.ir.formats import Format, Indices

DIAGONALS = "diagonals"
FORMAT = Format.of([formats.COMPRESSED, formats.DENSE])


@frozen(slots=True)
class Diagonals:
    """A composite format of one component, which has the entry `[i,j]` at `[j - i + rows - 1, j]`.

    Places that lie outside the matrix hold anything. With `marks_gaps`, those inside that have no entry
    hold the NaN that has every bit set.
    """

    marks_gaps: bool

    def staging(self, held: Format) -> Format:
        return held

    def pack(self, storage: Storage, sweeps: Sweeps = IN_NUMPY) -> dict[str, Storage]:
        if storage.format == formats.DIA and not self.marks_gaps:
            return {DIAGONALS: _transposed(storage, sweeps)}
        matrix, (rows, columns) = in_segments(storage), storage.shape
        numbers, starts = sweeps.used_diagonals(matrix), np.zeros(max(0, rows + columns - 1), np.int64)
        starts[numbers] = np.arange(len(numbers)) * columns
        values = sweeps.empty(len(numbers) * columns, matrix.values.dtype)
        values.view(np.int8).fill(-1 if self.marks_gaps else 0)
        sweeps.spread(matrix, starts, values, self.marks_gaps)
        return {DIAGONALS: listed(numbers, values.reshape(len(numbers), columns), storage.shape)}


def _transposed(matrix: Storage, sweeps: Sweeps) -> Storage:
    """Of DIA, which has the same values column by column."""
    (rows, columns), shifts = matrix.shape, matrix.levels[1]["shift"]
    values = sweeps.empty(matrix.values.size, matrix.values.dtype).reshape(len(shifts), columns)
    values[::-1] = matrix.values.reshape(columns, len(shifts)).T
    return listed(rows - 1 - shifts[::-1].astype(np.int64), values, matrix.shape)


def listed(numbers: Indices, values: NDArray[Any], shape: tuple[int, ...]) -> Storage:
    """The component for a matrix of `shape`, whose diagonals `numbers` have the rows of `values`."""
    first = {"pos": np.array([0, len(numbers)], np.int64), "crd": numbers.astype(np.int64)}
    return Storage(FORMAT, (sum(shape) - 1, shape[1]), (first, {}), values, "int64")
