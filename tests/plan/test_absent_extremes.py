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
# Small integers, so that distances are exact and often tie. Some rows are empty.
OPERANDS["X"] = X = sp.random_array(
    (N, N), density=3 / N, format="csr", rng=RNG, data_sampler=lambda size: RNG.integers(1, 4, size)
)


def distances(metric, X=X):
    """Between the rows of X, with none from a row to itself."""
    rows = (X - sp.csr_array(np.ones((N, 1))) @ X[[i]] for i in range(N))
    return np.where(OTHERS, [metric(row).sum(1) for row in rows], np.inf)


def square(matrix):
    return matrix * matrix


def top(values, count):
    best = np.argsort(-values, axis=1, kind="stable")[:, :count]
    kept = np.zeros_like(values)
    np.put_along_axis(kept, best, np.take_along_axis(values, best, 1), 1)
    return np.where(kept == -np.inf, 0, kept)


CASES = {
    "y[i] = argmin(k, sum(j, (X[i,j] - X[k,j]) ** 2) where k != i)": lambda: distances(square).argmin(1),
    "y = sum(i, j, (A[i,j] - x[i] * s[j]) ** 2 where i != j)": lambda: ((D - np.outer(x, s)) ** 2)[
        OTHERS
    ].sum(),
    "y[i] = argmax(j, A[i,j] + x[j])": lambda: (D + x).argmax(1),
    "y[i] = argmax(j, A[i,j] + g[i] * s[j])": lambda: (D + np.outer(g, s)).argmax(1),
    "y = max(i, j, A[i,j] - x[i] * s[j])": lambda: (D - np.outer(x, s)).max(),
    "R[i,j] = topk(j, 4, x[j] where A[i,j] == 0)": lambda: top(np.where(D == 0, x, -np.inf), 4),
    "R[i,j] = topk(j, 4, s[i] - A[i,j])": lambda: top(s[:, None] - D, 4),
    "R[i,k] = topk(k, 3, -sum(j, abs(X[i,j] - X[k,j])) where k != i)": lambda: top(-distances(abs), 3),
    "T[i,k] = sqrt(sum(j, (X[i,j] - X[k,j]) ** 2)); y[i] = min(k, T[i,k] where k != i)": lambda: np.sqrt(
        distances(square).min(1)
    ),
    "y[i] = min(k, sum(j, (X[i,j] != 0) != (X[k,j] != 0)) where k != i)": lambda: distances(
        lambda row: row != 0, (X != 0) * 1
    ).min(1),
    "y[e] = argmin(k, sum(j, (X[g[e],j] - X[k,j]) ** 2))": lambda: np.where(OTHERS, distances(square), 0)[
        g
    ].argmin(1),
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
    np.testing.assert_allclose(cost.result.toarray() if sp.issparse(cost.result) else cost.result, expected())


CORNERS = {
    "max(j, z[j] where A[i,j] == 0)": [0, np.nan, -np.inf],
    "argmax(j, u[j] where (A[i,j] == 0) & (j > 0))": [2, 1, -1],
    "argmax(j, A[i,j] + j * 1e-20 + (w[i] + 1))": [1, 0, 0],
    "argmax(j, j * 1e-20 + (w[i] + 1) where A[i,j] == 0)": [0, 1, -1],
    "argmin(j, (j - 1.0) * (w[i] + inf) + A[i,j])": [1, 1, 1],
    "max(j, int8(A[i,j]) + int8(60 * j) + int8(w[i] + 60))": [121, 120, 121],
    "max(j, A[i,j] + u[j - 1] where j > 0)": [1, 0, 1],
    "max(j, A[i,j] + (j - 1.0) / w[i])": [np.nan] * 3,
}


@pytest.mark.parametrize(("reduction", "expected"), first(1, list(CORNERS.items())))
def test_corners_of_the_order(reduction, expected):
    A = sp.csr_array(np.tile([[0, 1, 0], [1, 0, 0], [1, 1, 1]], (50, 1)))
    operands = {
        "A": A,
        "z": np.array([-0.0, np.nan, -np.inf]),
        "u": np.zeros(3, np.uint64),
        "w": np.zeros(150),
    }
    block = f"y_{reduction[3:6]}1" if reduction.startswith("arg") else "y"
    schedule = f"shortlist({block})"
    result = sparsec.evaluate(f"y[i] = {reduction}", used_by(reduction, operands), schedule=schedule)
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


@pytest.mark.long
@pytest.mark.parametrize("outlier", [1e30, np.inf])
def test_a_distance_is_not_spoiled_by_what_two_rows_share(outlier):
    Z = sp.csr_array(sp.eye_array(N) + sp.coo_array(([outlier] * 2, ([0, 1], [5, 5])), (N, N)))
    program = "D[i,k] = sum(j, abs(Z[i,j] - Z[k,j]) if Z[i,j] != Z[k,j] else 0)"
    assert sparsec.evaluate(program, Z=Z, formats={"D": "dense"}, schedule="expand(D)")[0, :2].tolist() == [
        0,
        2,
    ]


@pytest.mark.long
def test_a_sum_over_two_empty_rows_stays_absent():
    program = "D[i,k] = sum(j, minimum(X[i,j], X[k,j])) / sum(j, maximum(X[i,j], X[k,j]))"
    result = measure(program, {"X": X}, Budget(points=5 * N * N)).result.toarray()
    sizes, apart = X.sum(1), np.where(OTHERS, distances(abs), 0)
    both = np.add.outer(sizes, sizes)
    np.testing.assert_allclose(result, (both - apart) / np.maximum(both + apart, 1))
