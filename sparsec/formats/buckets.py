"""A matrix as a sum of parts: ELL for the rows of each range of lengths, and compressed rows for the rest."""

import numpy as np

from sparsec.formats import format as formats
from sparsec.formats.storage import Storage, listed_rows
from sparsec.formats.sweeps import IN_NUMPY, Sweeps
from sparsec.frozen import frozen
from sparsec.ir.formats import Format, Indices, Slot

REST = "rest"
BUCKET_FORMAT = Format((Slot(formats.COMPRESSED, 0), Slot(formats.DENSE, 1)))


def components_of(width: int) -> tuple[str, str]:
    """The names of a bucket's values, and of their columns."""
    return f"ell{width}", f"ell{width}_columns"


@frozen(slots=True)
class Buckets:
    """A composite format for a matrix whose rows lie along `dimension`.

    A row that has entries is in the first bucket whose width holds them, or else in `REST`. The slots past
    its end hold the column -1.
    """

    dimension: int
    widths: tuple[int, ...]  # ascending
    index_type: str

    def staging(self, held: Format) -> Format:
        return formats.compressed((self.dimension, 1 - self.dimension), dense_rows=True)

    def pack(self, storage: Storage, sweeps: Sweeps = IN_NUMPY) -> dict[str, Storage]:
        pos, crd, height = storage.levels[1]["pos"], storage.levels[1]["crd"], storage.extents[0]
        lengths, components = np.diff(pos), {}
        for narrower, width in zip((0, *self.widths), self.widths, strict=False):
            rows = np.flatnonzero((narrower < lengths) & (lengths <= width))
            is_entry = (np.arange(width) < lengths[rows, None]).ravel()
            sources = np.where(is_entry, (pos[rows, None] + np.arange(width)).ravel(), 0)
            columns = np.where(is_entry, crd[sources].astype(self.index_type), -1)
            own, beside = components_of(width)
            levels: tuple[dict[str, Indices], ...] = self._listing(rows), {}
            components[own] = Storage(
                BUCKET_FORMAT, (height, width), levels, storage.values[sources], self.index_type
            )
            components[beside] = Storage(formats.dense(1), columns.shape, ({},), columns)
        rest = np.flatnonzero(lengths > self.widths[-1])
        return components | {REST: listed_rows(storage, rest, rest)}

    def _listing(self, rows: Indices) -> dict[str, Indices]:
        return {"pos": np.array([0, len(rows)], self.index_type), "crd": rows.astype(self.index_type)}
