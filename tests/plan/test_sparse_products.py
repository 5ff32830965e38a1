"""A sparse product is computed once, and only where it is read, however a hub would fill it."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, section, used_by
from support.meter import Budget, measure

N = 3000
HUB = sp.csr_array((np.ones(N), (np.arange(N), np.full(N, 7))), (N, N))
A = large(N, N, 8 * N) + HUB + HUB.T
s, d = np.random.default_rng(0).integers(0, N, (2, N))
OPERANDS = {"A": A, "s": s, "d": d, "x": dense(N)}
DENSE = A.toarray()
SQUARE, LOWER = (A @ A).toarray(), sp.tril(A, -1, format="csr")


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        3,
        [
            ("t = P[i,k] * A[i,k]", (SQUARE * DENSE).sum()),
            ("t[i] = sum(k, P[i,k] ** 2 where stored(A[i,k]))", (SQUARE**2 * (DENSE != 0)).sum(1)),
            ("t[e] = P[s[e],d[e]]", SQUARE[s, d]),
            ("U[i,l] = P[i,k] * A[k,l]; t[i] = U[i,i]", (SQUARE * DENSE.T).sum(1)),
            ("U[i,k] = P[i,k] * A[k,i]; t[i] = U[i,k]", (SQUARE * DENSE.T).sum(1)),
            ("t[i] = sum(k, A[i,k] where P[i,k] >= 2)", (DENSE * (SQUARE >= 2)).sum(1)),
            ("t[k] = max(i, abs(P[i,k]) * (A[i,k] != 0))", (abs(SQUARE) * (DENSE != 0)).max(0)),
        ],
    ),
)
def test_it_costs_its_mask(readers, expected):
    program = "P[i,k] = A[i,j] * A[j,k]; " + readers
    budget = Budget(points=N * N // 4, bytes=1000 * N)
    assert_equal(measure(program, used_by(program, OPERANDS), budget).result, expected)


def test_a_filter_is_not_applied_for_each_path():
    kernel = sparsec.compile("t = sum(i, j, k, A[i,j] * A[j,k] * A[i,k] where (k < j) & (j < i))", A=A)
    assert "A[j,k] where k < j)" in str(kernel.schedule)
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(A=A), (LOWER @ LOWER * LOWER).sum())


@pytest.mark.parametrize("reader", ["R[i,k] = P[i,k] / x[k]", "R[k,i] = abs(P[i,k])"])
def test_counting_the_entries_of_a_result_does_not_repeat_it(reader):
    operands = {"A": large(N, N, 40 * N), "x": dense(N)}
    once = measure("R[i,k] = A[i,j] * A[j,k]", {"A": operands["A"]})
    program = "P[i,k] = A[i,j] * A[j,k]; " + reader
    terms = 40 * 40 * N
    assert measure(program, used_by(program, operands)).points < once.points + 2 * terms


def test_dense_rows_beneath_a_mask_call_for_no_compact_copy():
    program = (
        "E[i,j] = exp(x[j] * A[i,j]) where A[i,j]; z[i] = E[i,j]; Y[i,f] = E[i,j] * V[j,f] / z[i]"
    )
    assert "convert" not in str(sparsec.compile(program, A=A, x=dense(N), V=dense(N, 32)).schedule)
