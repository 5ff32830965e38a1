"""Calls whose sizes keep changing share a variant, and mostly a launch too."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.dispatch import Dispatcher
from support.examples import assert_equal, assert_same_entries, dense, large

SIZES = [900, 1500, 630, 2701, 1920]


@pytest.fixture
def prepared(monkeypatch):
    """The variant of each call that was prepared from scratch."""
    variants, prepare = [], Dispatcher._prepare

    def noting(*arguments):
        variants.append((call := prepare(*arguments)).variant)
        return call

    monkeypatch.setattr(Dispatcher, "_prepare", noting)
    return variants


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array, lambda A: sparsec.tensor(A, "csc")])
def test_every_kind_of_result_follows_the_sizes(kind, prepared):
    program = "Y[i,k] = A[i,j] * X[j,k]; S[i,j] = 2 * A[i,j]; T[j,i] = A[i,j]"
    kernel = sparsec.compile(program, outputs=["Y", "S", "T"], formats={"T": "csr"})
    for n in SIZES:
        A, X = large(n, n + 7, 9 * n), dense(n + 7, 8)
        Y, S, T = kernel(A=kind(A), X=X)
        assert_equal(Y, A @ X)
        assert_same_entries(sp.csr_array(S), 2 * A)
        assert_same_entries(T, A.T)
    assert len(prepared) == 1


def test_only_sizes_that_come_again_keep_their_call():
    kernel = sparsec.compile("y[i] = 2 * x[i]")
    calls = kernel.__state__().dispatcher.calls
    for kept in (1, len(SIZES)):
        for n in SIZES:
            assert_equal(kernel(x=np.ones(n)), np.full(n, 2.0))
        assert len(calls) == kept


def test_a_python_integer_is_still_checked_in_a_shared_variant(prepared):
    kernel = sparsec.compile("y[i] = x[i] + k")
    for n in SIZES:
        assert_equal(kernel(x=np.ones(n, np.int8), k=3), np.full(n, 4, np.int8))
    assert len(set(prepared)) == 1
    with pytest.raises(sparsec.OperandError, match="does not fit in int8"):
        kernel(x=np.ones(999, np.int8), k=300)


def test_operands_that_differ_in_more_than_size_get_their_own():
    kernel, A = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]"), large(300, 300, 2000)
    for X in (dense(300, 8), dense(300, 9), dense(300, 8).astype("float32"), dense(8, 300).T):
        assert_equal(kernel(A=A[:-1], X=X), A[:-1] @ X)
        assert_equal(kernel(A=A, X=X), A @ X)
    with pytest.raises(sparsec.ShapeError, match="is 300 in dimension 1 of A"):
        kernel(A=A, X=dense(301, 8))
    corrupt = A[:-5]
    corrupt.indices[-1] = 300
    with pytest.raises(sparsec.OperandError, match="300"):
        kernel(A=corrupt, X=dense(300, 8))


def test_a_call_that_outgrows_its_lender_still_warns():
    kernel = sparsec.compile("y[i] = sum(j, sin(A[i,j] + x[i] * x[j]))")
    small, big = (sp.eye_array(n, format="csr") for n in (4000, 35_000))
    kernel(A=small, x=np.ones(4000))
    with warnings.catch_warnings(action="error"), pytest.raises(sparsec.DenseWarning):
        kernel(A=big, x=np.ones(35_000))


def test_diagonals_that_are_read_in_place_follow_the_sizes(prepared):
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]")
    for n in SIZES:
        A, x = sp.dia_array((dense(3, n), [-5, 0, 2]), (n, n)), dense(n)
        assert_equal(kernel(A=A, x=x), A @ x)
    assert len(set(prepared)) == 1


def test_a_call_that_has_grown_long_heeds_ctrl_c(prepared):
    kernel = sparsec.compile("s = sum(i, j, maximum(x[i], x[j]))")
    assert [kernel(x=np.ones(n)) for n in (4000, 9000, 15_000)] == [4000**2, 9000**2, 15_000**2]
    assert [variant.is_long for variant in prepared] == [False, True]


@pytest.mark.parametrize("sizes", [(10_000, 30_000), (30_000, 10_000)])
def test_the_format_of_a_sparse_result_does_not_follow_an_earlier_call(sizes):
    kernel = sparsec.compile("B[i,j] = A[i,j] + A[j,i]", formats={"B": "sparse"})
    found = {n: kernel(A=large(n, n, 1000).tocoo()).format for n in sizes}
    assert found == {10_000: "csr", 30_000: "coo"}


def test_a_row_that_has_grown_crowded_is_summed_in_double_precision():
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]")
    for n in (10_000, 90_000):
        row = sp.csr_array(np.full((1, n), 0.1, np.float32))
        total = kernel(A=row, x=np.ones(n, np.float32))[0]
    assert total == pytest.approx(9000, rel=1e-6)
