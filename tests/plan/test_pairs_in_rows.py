"""An entry that is compared with its whole row, as for its rank, meets only the entries of that."""

import numpy as np
import pytest

from support.examples import densify, first, large, used_by
from support.meter import Budget, measure

ROWS, N = 12, 1000
A, B = large(ROWS, N, 4 * ROWS), large(ROWS, N, 4 * ROWS, seed=1)
a, b = A.toarray(), B.toarray()
OWN, OTHER = a[:, :, None], a[:, None, :]

CASES = {
    "S[i,j] = sum(k, A[i,k] >= A[i,j]) where A[i,j]": lambda: (OTHER >= OWN).sum(2) * (a != 0),
    "y[i] = sum(j, k, A[i,j] > A[i,k] where B[i,j])": lambda: ((OWN > OTHER).sum(2) * (b != 0)).sum(1),
    "R[i,j] = sum(k, A[i,k] >= A[i,j]); y[i] = sum(j, B[i,j] / log2(1 + R[i,j]))": lambda: (
        b / np.log2(1 + (OTHER >= OWN).sum(2))
    ).sum(1),
    "y[i] = max(j, k, A[i,j] - A[i,k] where B[i,j])": lambda: np.max(
        (OWN - OTHER).max(2), 1, where=b != 0, initial=-np.inf
    ),
    "y[i] = sum(j, k, maximum(0, 1 + A[i,k] - A[i,j]) where (B[i,j] != 0) & (B[i,k] == 0))": lambda: (
        (np.maximum(0, 1 + OTHER - OWN) * (b == 0)[:, None, :]).sum(2) * (b != 0)
    ).sum(1),
    "R[i,j] = min(k, A[i,k] - A[i,j]); y[i] = sum(j, B[i,j] * R[i,j]) + sum(j, A[i,j] * R[i,j])": lambda: (
        (OTHER - OWN).min(2) * (b + a)
    ).sum(1),
}


@pytest.mark.parametrize(("program", "expected"), first(3, list(CASES.items())))
def test_the_absent_points_are_counted(program, expected):
    cost = measure(program, used_by(program, {"A": A, "B": B}), Budget(points=ROWS * N // 2, bytes=10**6))
    np.testing.assert_allclose(densify(cost.result), expected(), atol=1e-12)
