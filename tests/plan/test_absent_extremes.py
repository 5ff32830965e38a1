"""A maximum over a sparse matrix's absent points, or a sum over all but a few, costs the entries."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import dense, first, large, used_by
from support.meter import Budget, measure

N = 2000
RNG = np.random.default_rng(6)
x, s, g = dense(N).round(), dense(N, seed=1), RNG.integers(0, 5, N)
# Every row stores the best column, and one stores them all.
D = large(N, N, 4 * N).toarray()
D[:, x.argmax()], D[7] = -1, -2
U = sp.random_array((N, 8), density=0.25, format="csr", rng=RNG)
OPERANDS = {"A": sp.csr_array(D), "C": sp.csc_array(D), "U": U, "x": x, "s": s, "g": g, "G": dense(5, 5)}
OTHERS = ~np.eye(N, dtype=bool)

CASES = {
    "y[i] = argmax(j, A[i,j] + x[j])": lambda: (D + x).argmax(1),
    "y = sum(i, j, (A[i,j] - x[i] * s[j]) ** 2 where i != j)": lambda: ((D - np.outer(x, s)) ** 2)[
        OTHERS
    ].sum(),
    "y[i] = min(j, C[i,j] - x[j] + s[i])": lambda: (s[:, None] + D - x).min(1),
    "y[i] = max(j, x[j] where ~stored(A[i,j]) & (g[j] > 2))": lambda: np.where(
        (D == 0) & (g > 2), x, -np.inf
    ).max(1),
    "y[i] = s[i] - min(j, s[j] where j != i)": lambda: s - np.where(OTHERS, s, np.inf).min(1),
    "y[i] = max(j, A[i,j] - mean(k, A[k,j]))": lambda: (D - D.mean(0)).max(1),
    "y = sum(i, j, G[g[i],g[j]] where (A[i,j] == 0) & (i != j))": lambda: dense(5, 5)[g][:, g][
        OTHERS & (D == 0)
    ].sum(),
    "y = sum(i, j, (sum(k, U[i,k] * U[j,k]) - A[i,j]) ** 2)": lambda: ((U @ U.T - D) ** 2).sum(),
}


@pytest.mark.parametrize(("program", "expected"), first(2, list(CASES.items())))
def test_only_entries_are_visited(program, expected):
    cost = measure(program, used_by(program, OPERANDS), Budget(points=150 * N, bytes=3 * 10**6))
    np.testing.assert_allclose(cost.result, expected())


CORNERS = {
    "max(j, z[j] where A[i,j] == 0)": [0, np.nan, -np.inf],
    "argmax(j, u[j] where (A[i,j] == 0) & (j > 0))": [2, 1, -1],
    "max(j, A[i,j] + u[j - 1] where j > 0)": [1, 0, 1],
    "max(j, A[i,j] + (j - 1.0) / w[i])": [np.nan] * 3,
}


@pytest.mark.parametrize(("reduction", "expected"), first(2, list(CORNERS.items())))
def test_corners_of_the_order(reduction, expected):
    A = sp.csr_array(np.tile([[0, 1, 0], [1, 0, 0], [1, 1, 1]], (50, 1)))
    operands = {
        "A": A,
        "z": np.array([-0.0, np.nan, -np.inf]),
        "u": np.zeros(3, np.uint64),
        "w": np.zeros(150),
    }
    result = sparsec.evaluate(f"y[i] = {reduction}", used_by(reduction, operands))
    np.testing.assert_array_equal(result, expected * 50)


@pytest.mark.parametrize("shape", [(2, 10**5), (1000, 10**12)])
def test_nothing_is_sorted_for_few_rows_or_few_entries(shape):
    A, u = sp.coo_array(([1.0], ([0], [5])), shape), sp.coo_array(([3.0, -1], ([5, 9],)), shape[1:])
    cost = measure("y[i] = max(j, abs(A[i,j] - u[j]))", {"A": A, "u": u}, Budget(points=10**5, bytes=10**5))
    assert cost.result[:2].tolist() == [2, 3]


@pytest.mark.parametrize("outlier", [1e30, np.inf, np.nan])
def test_a_sum_is_not_spoiled_by_the_points_that_it_leaves_out(outlier):
    z = np.r_[outlier, np.ones(N - 1)]
    assert sparsec.evaluate("y[i] = sum(j, s[i] * z[j] where j != i)", s=np.ones(N), z=z)[0] == N - 1
