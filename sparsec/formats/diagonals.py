"""A matrix as a list of dense diagonals, which is how SciPy's DIA lies in memory."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage, unpack, without_marks
from sparsec.ir.formats import Format, Indices

DIAGONALS = "diagonals"
FORMAT = Format.of([formats.COMPRESSED, formats.DENSE])


@dataclass(frozen=True, slots=True)
class Diagonals:
    """A composite format of one component, which has the entry `[i,j]` at `[j - i + rows - 1, j]`.

    Places that lie outside the matrix hold anything. With `marks_gaps`, those inside that have no entry
    hold the NaN that has every bit set.
    """

    marks_gaps: bool

    def staging(self, held: Format) -> Format:
        return held

    def pack(self, storage: Storage) -> dict[str, Storage]:
        entries, (rows, columns) = unpack(storage), storage.shape
        places, column = entries.coordinates  # worked on in place, as fresh memory costs more than a pass
        np.subtract(column, places, out=places)
        places += rows - 1
        is_used = np.zeros(max(0, rows + columns - 1), bool)
        is_used[places] = True
        values, own = np.zeros((np.count_nonzero(is_used), columns), entries.values.dtype), entries.values
        if self.marks_gaps:
            values.view(f"i{values.itemsize}")[...] = -1
            own = without_marks(own)
        column += ((np.cumsum(is_used) - 1) * columns).take(places)
        values.reshape(-1)[column] = own
        return {DIAGONALS: listed(np.flatnonzero(is_used), values, entries.shape)}


def listed(numbers: Indices, values: NDArray[Any], shape: tuple[int, ...]) -> Storage:
    """The component for a matrix of `shape`, whose diagonals `numbers` have the rows of `values`."""
    first = {"pos": np.array([0, len(numbers)], np.int64), "crd": numbers.astype(np.int64)}
    return Storage(FORMAT, (sum(shape) - 1, shape[1]), (first, {}), values, "int64")
