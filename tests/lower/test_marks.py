"""Sums that record their presence by the sign of zero."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

SUM = "sum(k, B[j,k] * x[k])"


def operands(dtype):
    """Rows whose sums are empty, cancel, have the one term -0.0, and give 3."""
    B = sp.csr_array(np.array([[0, 0, 0], [1, -1, 0], [0, 0, -1], [3, 0, 0]], dtype))
    return {"w": np.full(4, np.inf, dtype), "B": B, "x": np.array([1, 1, 0], dtype)}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_an_empty_sum_is_told_from_a_zero_one_without_flags(dtype, layout):
    given = operands(dtype)
    given["B"] = given["B"].asformat(layout)
    kernel = sparsec.compile(f"y[j] = w[j] * {SUM}", **given)
    assert "_present" not in kernel.source
    np.testing.assert_array_equal(kernel(**given), [0, np.nan, np.nan, np.inf])


def test_a_sum_that_is_marked_absent_reads_as_a_positive_zero():
    given = operands(np.float64) | {"w": np.zeros(4)}
    y = sparsec.evaluate(f"y[j] = w[j] * {SUM} + 1 / {SUM}", **given)
    np.testing.assert_array_equal(y, [np.inf, np.inf, np.inf, 1 / 3])


@pytest.mark.shipped_flags
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_negative_multiple_of_a_zero_that_is_present_is_present(dtype):
    A = sp.csr_array(np.array([[-1], [1], [0]], dtype))
    v = sp.coo_array((np.zeros(1, dtype), ([0],)), shape=(1,))
    B, x, w = sp.csr_array(np.array([[1, -1]], dtype)), np.ones(2, dtype), np.full(3, np.nan, dtype)
    stored = sparsec.evaluate("y[i] = w[i] * sum(j, A[i,j] * v[j])", w=w, A=A, v=v)
    cancelled = sparsec.evaluate(f"y[i] = w[i] * sum(j, A[i,j] * {SUM})", w=w, A=A, B=B, x=x)
    np.testing.assert_array_equal([stored, cancelled], [[np.nan, np.nan, 0]] * 2)


@pytest.mark.shipped_flags
@pytest.mark.parametrize("schedule", [None, "", "split(k, ko, ki, 4); rfactor(ki)"])
def test_a_term_that_underflows_is_present(schedule):
    B = sp.csr_array(np.array([[-1e-30] * 6, [1e-30] * 6, [0] * 6], np.float32))
    x, w = np.full(6, 1e-30, np.float32), np.full(3, np.nan, np.float32)
    y = sparsec.evaluate(f"y[j] = w[j] * {SUM}", w=w, B=B, x=x, schedule=schedule)
    np.testing.assert_array_equal(y, [np.nan, np.nan, 0])


@pytest.mark.shipped_flags
@pytest.mark.parametrize("seed", range(3))
def test_a_chain_that_first_ignores_marks_still_leaves_out_empty_sums(seed):
    """Small integers cancel often, many rows are empty, and some entries are infinite."""
    rng, n = np.random.default_rng(seed), 3000
    A = sp.random_array((n, n), density=1.5 / n, format="csr", random_state=rng)
    A.data = rng.choice([-1, 0, 1, np.inf], A.nnz, p=[0.4, 0.1, 0.4, 0.1])
    x = rng.choice([-1.0, 0.0, 1.0], n)
    program = "y[i] = A[i,j] * sum(k, A[j,k] * sum(l, A[k,l] * x[l]))"
    kernel = sparsec.compile(program, A=A, x=x)
    assert "heeding what is absent" in kernel.source
    expected, present = x, np.ones(n, bool)
    for _ in range(3):
        columns = np.flatnonzero(present)
        expected, present = A[:, columns] @ expected[columns], np.diff(A[:, columns].indptr) > 0
    np.testing.assert_array_equal(kernel(A=A, x=x), expected)
