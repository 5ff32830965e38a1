"""Dask arrays to test with."""

from itertools import accumulate, pairwise, product

import numpy as np
import pytest
import scipy.sparse as sp


def _chunked(array, *chunks, kind=None):
    import dask.array as da
    from dask.base import tokenize

    kind = kind or (sp.csr_array if sp.issparse(array) else np.asarray)
    name = f"given-{tokenize(array, chunks, repr(kind))}"
    spans = [list(enumerate(pairwise(accumulate(lengths, initial=0)))) for lengths in chunks]
    graph = {
        (name, *(number for number, _ in block)): kind(array[tuple(slice(*ends) for _, ends in block)])
        for block in product(*spans)
    }
    return da.Array(graph, name, chunks, meta=kind(array[(slice(0),) * array.ndim]))


@pytest.fixture
def chunked():
    """`chunked(array, lengths along each dimension, ..., kind=the type of the chunks)`."""
    return _chunked


@pytest.fixture
def few_kernels(monkeypatch):
    """Blocks of all sizes share a kernel, as large ones do, and the C compiler does not optimise it."""
    monkeypatch.setattr("sparsec.runtime.variants._SMALL_EXTENT", 0)
    monkeypatch.setenv("SPARSEC_CFLAGS", "-O0")
