"""The chunks of a result, in types that Dask can join."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.sparse as sp
from dask.array.dispatch import concatenate_lookup

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, pack
from sparsec.frozen import frozen
from sparsec.ir.formats import Format
from sparsec.runtime.tensor import Tensor, as_scipy

_COO: Any = sp.coo_array  # which is generic only in its stubs


class CooChunk(_COO):  # type: ignore[misc]
    """A `coo_array` that Dask joins along any axis. It joins SciPy's own only if they are matrices.

    Wherever one is unpickled, this module is imported, and so the way to join them is registered.
    """

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return CooChunk(part) if sp.issparse(part) else part


def _concatenate(parts: Sequence[Any], axis: int = 0) -> CooChunk:
    parts = [part.tocoo() for part in parts]
    *starts, total = accumulate((part.shape[axis] for part in parts), initial=0)
    shape = tuple(total if dimension == axis else size for dimension, size in enumerate(parts[0].shape))
    coordinates = [np.concatenate([p.coords[d] for p in parts], dtype=np.int64) for d in range(len(shape))]
    coordinates[axis] += np.repeat(starts, [len(part.data) for part in parts])
    entries = Entries(shape, coordinates, np.concatenate([part.data for part in parts]))
    return CooChunk(as_scipy(pack(entries, formats.coo(len(shape)))))


concatenate_lookup.register(CooChunk, _concatenate)  # type: ignore[no-untyped-call]


@frozen(slots=True)
class Kind:
    """The type of a result's chunks."""

    format: Format
    is_matrix: bool

    def meta(self, dtype: str) -> Any:
        shape = (0,) * self.format.order
        return np.empty(shape, dtype) if self.format.is_dense else self([_COO(shape, dtype=dtype)])

    def __call__(self, outputs: Sequence[Any]) -> Any:
        """The first of a kernel's outputs as a chunk.

        It can be sparse where a dense one was declared, if the same is true of an operand.
        """
        result = outputs[0]
        if isinstance(result, np.ndarray | np.generic):
            return result
        if isinstance(result, Tensor):
            result = result.to_scipy()
        if result.ndim != 2:
            return CooChunk(result)
        name = {formats.CSC: "csc", formats.coo(2): "coo"}.get(self.format, "csr")
        return getattr(sp, f"{name}_{'matrix' if self.is_matrix else 'array'}")(result)
