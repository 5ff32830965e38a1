"""A mesh and a graph of one size get different code, and either code is right for both."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, assert_same_entries, dense

N = 8000
MESH = sp.diags_array([1.0, 2.0, 3.0, 1.0], offsets=[-90, 0, 1, 90], shape=(N, N), format="csr")
GRAPH = MESH[:, np.random.default_rng(0).permutation(N)][
    np.random.default_rng(1).permutation(N)
].sorted_indices()
ROWS = np.arange(4 * N) // 4
OFFSETS = np.random.default_rng(2).integers(50, size=4 * N)
BAND = sp.csr_array((np.ones(4 * N), (ROWS, (ROWS + OFFSETS) % N)))
X = dense(N, 32)
SPMM, SUM = "Y[i,k] = A[i,j] * X[j,k]", "C[i,j] = A[i,j] + B[i,j] + D[i,j]"


def test_only_scattered_rows_are_prefetched():
    kernel = sparsec.compile(SPMM, A=MESH, X=X)
    assert "prefetch" not in str(kernel.schedule)
    assert "prefetch" not in str(kernel.bind(A=MESH).schedule)
    assert "prefetch" not in str(sparsec.compile(SPMM, A=BAND, X=X).schedule)
    assert "prefetch" in str(sparsec.compile(SPMM, A=GRAPH, X=X).schedule)
    for A in (MESH, GRAPH):
        assert_equal(kernel(A=A, X=X), A @ X)


def test_only_stencils_are_merged_with_branches_where_there_are_three():
    other = MESH.T.tocsr()
    kernel = sparsec.compile(SUM, A=MESH, B=other, D=MESH)
    assert "sc_foreseen" in kernel.source
    assert "sc_foreseen" not in sparsec.compile(SUM, A=GRAPH, B=other, D=MESH).source
    assert "sc_foreseen" not in sparsec.compile(SUM, A=BAND, B=other, D=MESH).source
    for A in (MESH, GRAPH):
        assert_same_entries(kernel(A=A, B=other, D=MESH), A + other + MESH)


def test_a_replayed_or_pickled_kernel_has_the_same_c():
    kernel = sparsec.compile(SUM, A=MESH, B=MESH)
    assert sparsec.compile(SUM, A=MESH, B=MESH, schedule=str(kernel.schedule)).source == kernel.source
    assert pickle.loads(pickle.dumps(kernel)).source == kernel.source


def test_the_sample_may_be_corrupt():
    A = MESH.copy()
    A.indices[:2] = np.iinfo(np.int32).min, np.iinfo(np.int32).max
    with pytest.raises(sparsec.OperandError, match=r"A.*indices\[0\]"):
        sparsec.evaluate(SPMM, A=A, X=X)
