"""The meter counts what a call does, stops one that does too much, and leaves other calls alone."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.meter import Budget, OverBudget, measure

N = 100_000
SPMV = "y[i] = A[i,j] * x[j]"
A, x = sp.eye_array(N, format="csr") + sp.eye_array(N, k=1, format="csr"), np.ones(N)


def test_it_counts_rows_entries_and_the_result_and_shares_no_kernel():
    before = sparsec.evaluate(SPMV, A=A, x=x, schedule="")
    cost = measure(SPMV, {"A": A, "x": x}, schedule="")
    assert (cost.points, cost.bytes) == (N + A.nnz, x.nbytes)
    assert (cost.result == before).all()
    assert (sparsec.evaluate(SPMV, A=A, x=x, schedule="") == before).all()


def test_a_conversion_counts():
    cost = measure(SPMV, {"A": A.tocsc(), "x": x}, schedule="", formats={"A": "csr"})
    assert cost.points >= 2 * (N + A.nnz) and cost.bytes >= x.nbytes + A.data.nbytes


def test_dense_work_is_stopped():
    with pytest.raises(OverBudget, match="more than 1,000,000 points"):
        measure("y[i] = sum(j, sin(x[i] * x[j]))", {"x": x}, Budget(points=10**6))


def test_dense_memory_is_refused():
    with pytest.raises(OverBudget, match="80,000,000,000 bytes"):
        measure("Y[i,j] = x[i] * x[j]", {"x": x}, schedule="")


def test_a_micro_kernel_counts():
    X = np.ones((256, 256))
    assert measure("Y[i,k] = X[i,j] * X[j,k]", {"X": X}).points >= 256**3 / 64
