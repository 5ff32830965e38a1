"""A tensor of order 3 as matrices, for libraries that have only those."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from inputs import canonical
from numpy.typing import NDArray


def fibers(A: sp.coo_array) -> tuple[sp.csr_array, NDArray[Any], NDArray[Any]]:
    """A row for each non-empty `A[a,b,:]`, in order, and the `a` and `b` of each row."""
    a, b, c = A.coords
    keys, row = np.unique(a.astype(np.int64) * A.shape[1] + b, return_inverse=True)
    return canonical(sp.coo_array((A.data, (row, c)), (len(keys), A.shape[2]))), *np.divmod(keys, A.shape[1])


def collector(targets: NDArray[Any], count: int) -> sp.csr_array:
    """The matrix that adds row `n` of its operand to row `targets[n]` of `count` rows."""
    ones, sources = np.ones(len(targets), np.float32), np.arange(len(targets))
    return canonical(sp.coo_array((ones, (targets, sources)), (count, len(targets))))


def runs(keys: NDArray[Any], count: int) -> list[slice]:
    """Where each of the values 0 to `count - 1` lies in the sorted `keys`."""
    bounds = np.searchsorted(keys, np.arange(count + 1)).tolist()
    return list(map(slice, bounds, bounds[1:]))
