import sys

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime import search

SPMV = "y[i] = A[i,j] * x[j]"


def matrix(rows=60, columns=50, seed=0):
    rng = np.random.default_rng(seed)
    return sp.csr_array(rng.integers(1, 4, (rows, columns)) * (rng.random((rows, columns)) < 0.4) * 1.0)


def test_a_tuned_kernel_is_right_and_its_winner_is_remembered(monkeypatch):
    A, x = matrix(), np.arange(50.0)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    monkeypatch.setattr(search, "_beats", lambda *arguments: True)
    tuned = kernel.tune(A=A, x=x, budget=60)
    assert tuned is not kernel
    assert tuned.schedule != kernel.schedule
    np.testing.assert_array_equal(tuned(A=A, x=x), A @ x)
    monkeypatch.setattr(search, "_beats", lambda *arguments: pytest.fail("it was timed again"))
    assert kernel.tune(A=A, x=x, budget=60).schedule == tuned.schedule


def test_tuning_keeps_bound_operands():
    A, x = matrix(), np.arange(50.0)
    tuned = sparsec.compile(SPMV, A=A, x=x).bind(A=A).tune(x=x, budget=0.2)
    np.testing.assert_array_equal(tuned(x=x), A @ x)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_only_on_a_terminal(is_terminal, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert search.fastest_schedule(lambda style: "", lambda text: lambda: None, "", budget=1) == ""
    assert ("tuning" in capsys.readouterr().err) == is_terminal


def test_a_bad_budget_is_refused():
    with pytest.raises(sparsec.OperandError, match="budget"):
        sparsec.compile(SPMV).tune(A=matrix(), x=np.ones(50), budget="soon")


@pytest.mark.parametrize("convert", [sp.csr_array, sp.csc_array, sp.coo_array, lambda A: A.tobsr((2, 5))])
def test_a_bound_pattern_takes_values(convert):
    A, x = convert(matrix()), np.arange(50.0)
    kernel = sparsec.compile(SPMV, A=A, x=x).bind(A=sparsec.pattern(A))
    np.testing.assert_array_equal(kernel(A=2 * A.data, x=x), 2 * A @ x)
    np.testing.assert_array_equal(kernel(A=A, x=x), A @ x)
    with pytest.raises(sparsec.OperandError, match="values"):
        kernel(A=A.data[:-1], x=x)
    with pytest.raises(sparsec.OperandError, match="pattern"):
        kernel(A=convert(matrix(seed=1)), x=x)


def test_values_follow_the_duplicates_and_the_order_of_their_pattern():
    A = sp.coo_array((np.ones(4), ([2, 0, 2, 1], [1, 0, 1, 2])), (3, 3))
    kernel = sparsec.compile("B[i,j] = A[i,j] ** 2", A=A).bind(A=sparsec.pattern(A))
    np.testing.assert_array_equal(
        kernel(A=np.array([1.0, 2, 3, 5])).toarray(), [[4, 0, 0], [0, 0, 25], [0, 16, 0]]
    )


def test_out_refills_an_earlier_sparse_result():
    A, B = matrix(), matrix(50, 40, seed=1)
    product = sparsec.compile("C[i,k] = A[i,j] * B[j,k]", A=A, B=B).bind(
        A=sparsec.pattern(A), B=sparsec.pattern(B)
    )
    C = product(A=A.data, B=B.data)
    assert product(A=3 * A.data, B=B.data, out=C) is C
    np.testing.assert_array_equal(C.toarray(), 3 * (A @ B).toarray())
