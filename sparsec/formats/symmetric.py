"""A matrix that holds each pair of equal entries across its diagonal just once."""

from dataclasses import replace

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage
from sparsec.formats.sweeps import ALONE, BELOW, IN_NUMPY, Sweeps
from sparsec.frozen import frozen
from sparsec.ir.formats import Format

PAIRS, REST = "pairs", "rest"


@frozen(slots=True)
class Symmetric:
    """A composite format for a matrix whose rows lie along `dimension`, as `PAIRS + PAIRS.T + REST` in CSR.

    `PAIRS` lies below the diagonal. `REST` has the diagonal and all that has no mirror image with the same
    bits, so any matrix fits.
    """

    dimension: int

    def staging(self, held: Format) -> Format:
        return formats.compressed((self.dimension, 1 - self.dimension), dense_rows=True)

    def pack(self, storage: Storage, sweeps: Sweeps = IN_NUMPY) -> dict[str, Storage]:
        matrix = replace(storage, format=formats.CSR, shape=tuple(storage.extents))
        sides, below = sweeps.mirror_images(matrix)
        pairs = sweeps.selected(matrix, sides, BELOW, below)
        # No pair lies outside the square that the rows and the columns have in common.
        side, left = min(matrix.shape), np.diff(matrix.levels[1]["pos"]) - below
        left[:side] -= sweeps.minor_counts(replace(pairs, shape=(side, side)))
        return {PAIRS: pairs, REST: sweeps.selected(matrix, sides, ALONE, left)}
