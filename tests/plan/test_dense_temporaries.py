"""A dense matrix that is spelled out is computed only where it is read, in whatever order that is."""

import numpy as np
import pytest
import scipy.sparse as sp

from support.examples import dense, first, large, used_by
from support.meter import Budget, measure

N = 1500
A, X, x = large(N, N, 3 * N), dense(N, 2) / 3, dense(N)
E, near = A.tocoo(), np.random.default_rng(1).integers(0, N, N)
T = sp.coo_array((E.data, (E.row, E.col, E.col % 7)), (N, N, 7))
D = sp.diags_array([x, x[3:]], offsets=(0, 3))
OPERANDS = {"A": A, "C": A.tocsc(), "D": D, "T": T, "X": X, "x": x, "near": near}
P = np.tanh(X @ X[::-1].T)

READERS = {
    "y[i] = sum(j, k, A[i,j] * A[j,k] * P[i,k])": lambda: (A @ A * P).sum(1),
    "y = sum(i, j, C[i,j] * P[i,j] ** 2)": lambda: (A * P**2).sum(),
    "y = sum(i, j, D[i,j] * P[i,j])": lambda: (D * P).sum(),
    "y = sum(i, j, k, T[i,j,k] * P[j,i])": lambda: (A * P.T).sum(),
    "y[j] = P[3,j]": lambda: P[3],
    "y[j] = sum(i, k, A[j,i] * C[j,k] * exp(P[i,k] + x[j]))": lambda: (A @ np.exp(P) * A).sum(1) * np.exp(x),
    "y[i] = max(j, k, P[i,k] where stored(A[i,j]) & (k == near[j]))": lambda: np.where(
        A.toarray() != 0, P[:, near], -np.inf
    ).max(1),
}


@pytest.mark.parametrize(("reader", "expected"), first(2, list(READERS.items())))
def test_the_scores_are_not_formed(reader, expected):
    program = f"P[i,j] = tanh(sum(f, X[i,f] * Z[j,f])); {reader}"
    operands = used_by(program, OPERANDS) | {"Z": X[::-1]}
    np.testing.assert_allclose(
        measure(program, operands, Budget(200 * N, 2 * 10**6)).result, expected(), atol=1e-9
    )
