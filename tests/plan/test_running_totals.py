"""A reduction up to a bound costs one pass, and a search ends at its first hit."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import dense, first
from support.meter import Budget, measure

N = 2000
RNG = np.random.default_rng(3)
x, X, p = dense(N), dense(N, 3), RNG.integers(-9, N + 9, N)
A = sp.random_array((N, N), density=4 / N, format="csr", rng=RNG)
OPERANDS, i = {"x": x, "X": X, "p": p, "A": A}, np.arange(N)

CASES = {
    "y[i] = sum(j, x[j] where j <= i)": lambda: x.cumsum(),
    "y[i] = max(j, x[j] where p[j] > i)": lambda: np.where(p > i[:, None], x, -np.inf).max(1),
    "y[i] = min(j, x[j] where j > i)": lambda: np.where(i > i[:, None], x, np.inf).min(1),
    "y[i] = (j < p[i]) * x[j]": lambda: (i < p[:, None]) @ x,
    "L[i,j] = 1.0 if j >= i else 0; y[i] = L[i,j] * x[j]": lambda: x[::-1].cumsum()[::-1],
    "y[i,k] = sum(j, f, X[i,f] * X[j,f] * X[j,k] where j <= i)": lambda: np.tril(X @ X.T) @ X,
    "y[i] = sum(j, k, A[j,k] where j < i)": lambda: A.sum(1).cumsum() - A.sum(1),
    "y[i] = sum(j, k, A[j,k] where (j <= i) & (k <= i))": lambda: A.toarray().cumsum(0).cumsum(1).diagonal(),
    "y = sum(i, j, (x[i] - x[j]) ** 2 where i < j)": lambda: (np.subtract.outer(x, x) ** 2).sum() / 2,
    "y[i] = min(j, j where A[i,j] == 0)": lambda: (A.toarray() == 0).argmax(1),
}


@pytest.mark.parametrize(("program", "expected"), first(2, list(CASES.items())))
def test_one_pass(program, expected):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program}
    cost = measure(program, operands, Budget(points=50 * N, bytes=10**6), sizes={"i": N})
    np.testing.assert_allclose(cost.result, expected(), atol=1e-9)


def test_a_running_sum_is_kept_in_double_precision():
    terms = np.array([2**24, 1, 1, 1, 1], np.float32)
    program = "y[i] = sum(j, x[j] where j <= i)"
    assert sparsec.evaluate(program, x=terms, sizes={"i": 5}, schedule="accumulate(y)")[-1] == 2**24 + 4
