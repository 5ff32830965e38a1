"""A sum of exponentials whose exponents add a row's number to a column's costs no pairs."""

import numpy as np
import pytest
import scipy.special

import sparsec
from support.examples import first, large, used_by
from support.meter import Budget, measure

N = 2000
A, (x, z) = large(N, N, 4 * N), np.random.default_rng(0).normal(size=(2, N))
z[:2] = -np.inf, -1e9
OPERANDS, D = {"A": A, "x": x, "z": z}, A.toarray()

CASES = {
    "y = sum(i, j, exp(x[i] + z[j]))": lambda: np.exp(x[:, None] + z).sum(),
    "y[i] = sum(j, exp((A[i,j] + z[j] - x[i]) / 2))": lambda: np.exp((D + z - x[:, None]) / 2).sum(1),
    "y[i] = softmax(j, A[i,j] + z[j]) * x[j]": lambda: scipy.special.softmax(D + z, 1) @ x,
    "y[i] = sum(j, exp(x[j] - x[i]) where j <= i)": lambda: np.tril(np.exp(x - x[:, None])).sum(1),
}


@pytest.mark.parametrize(("program", "expected"), first(1, list(CASES.items())))
def test_not_all_pairs_are_visited(program, expected):
    cost = measure(program, used_by(program, OPERANDS), Budget(points=150 * N, bytes=3 * 10**6))
    np.testing.assert_allclose(cost.result, expected())


def test_terms_that_overflow_alone_are_added_first():
    far = np.full(N, 1000.0)
    assert sparsec.evaluate("y = sum(i, j, exp(x[i] + z[j]))", x=far, z=-far) == N * N


@pytest.mark.long
@pytest.mark.filterwarnings("error")
def test_the_gradient_of_a_variance_is_multiplied_out():
    n = 10**5
    B, u = large(n, n, 4 * n), np.linspace(0, 1, n)
    gradient = sparsec.compile("y[i] = var(j, B[i,j] - u[j])").vjp(np.ones(n), wrt=["u"], B=B, u=u)["u"]
    columns = B.sum(0) - n * u
    np.testing.assert_allclose(gradient, -2 / n * (columns - columns.mean()), atol=1e-8)


def test_a_power_leaves_its_parts_less_room():
    far = np.full(N, 270.0)
    assert sparsec.evaluate("y = sum(i, j, exp(x[i] + z[j]) ** 3)", x=far, z=-far) == N * N
