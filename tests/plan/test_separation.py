"""A sum of exponentials, roots or logarithms that join a row's number with a column's costs no pairs."""

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.special

import sparsec
from support.examples import first, large, used_by
from support.meter import Budget, measure

N = 2000
A, (x, z) = large(N, N, 4 * N), np.random.default_rng(0).normal(size=(2, N))
z[:2] = -np.inf, -1e9
r, c = np.exp(x), np.arange(1, N + 1) / N
OPERANDS, D, E = {"A": A, "x": x, "z": z, "r": r, "c": c}, A.toarray(), np.outer(r, c)

CASES = {
    "y = sum(i, j, exp(x[i] + z[j]))": lambda: np.exp(x[:, None] + z).sum(),
    "E[i,j] = r[i] * c[j]; y[i] = (A[i,j] - E[i,j]) / sqrt(E[i,j]) * x[j]": lambda: (D - E) / E**0.5 @ x,
    "y[i] = sum(j, x[j] * log((A[i,j] + c[j]) / r[i]))": lambda: np.log((D + c) / r[:, None]) @ x,
    "y[j] = sum(i, abs(x[i] / (r[j] * c[i])))": lambda: abs(x / c).sum() / r,
    "y[i] = sum(j, (r[i] * c[j]) ** 2.5)": lambda: r**2.5 * (c**2.5).sum(),
    "y[i] = sum(j, (x[i] * x[j]) ** 2)": lambda: x**2 * (x @ x),
    "y[i] = sum(j, exp((A[i,j] + z[j] - x[i]) / 2))": lambda: np.exp((D + z - x[:, None]) / 2).sum(1),
    "y[i] = softmax(j, A[i,j] + z[j]) * x[j]": lambda: scipy.special.softmax(D + z, 1) @ x,
    "y[i] = sum(j, exp(x[j] - x[i]) where j <= i)": lambda: np.tril(np.exp(x - x[:, None])).sum(1),
}


@pytest.mark.parametrize(("program", "expected"), first(2, list(CASES.items())))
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


@pytest.mark.parametrize(("name", "function"), first(1, [("sqrt", np.sqrt), ("log", np.log)]))
def test_two_negative_sides_are_multiplied_first(name, function):
    result = sparsec.evaluate(f"y[i] = sum(j, {name}(r[i] * c[j]))", r=-r, c=-c)
    np.testing.assert_allclose(result, function(E).sum(1))


ONE, EYE, SHIFT = np.ones(N), sp.eye_array(N, format="csr"), np.arange(N) - 1
TIMES = np.float32(1e4 + 100 * np.random.default_rng(0).random(N))
RATIOS = np.log(TIMES[:, None] / np.float64(TIMES))


@pytest.mark.parametrize(
    ("value", "operands", "expected"),
    first(
        2,
        [
            ("(x[i] * z[j]) ** p", {"x": 1e9 * ONE, "z": 1e-9 * ONE, "p": 40.0}, N),
            ("sqrt(1 - A[i,j] / sqrt(x[i] * x[j])) * z[j]", {"A": 3 * EYE, "x": 3 * ONE, "z": ONE}, N - 1),
            ("(x[i] / x[j]) ** p", {"x": np.float32(1e4 * ONE), "p": 10}, N),
            ("(x[i] * z[j]) ** -2", {"x": np.float32(1e-20 * ONE), "z": np.float32(1e20 * ONE)}, N),
            ("exp(x[i]) / exp(x[j])", {"x": np.float32(-83 * ONE)}, N),
            ("log(x[i] / z[j])", {"x": ONE, "z": np.r_[-0.0, ONE[1:]]}, np.nan),
            ("(x[i] * z[j]) ** 5", {"x": -2 * ONE, "z": ONE}, -32 * N),
            ("A[i,j] * (sqrt(x[i] * x[j]) == 2) + z[j]", {"A": EYE, "x": 2 * ONE, "z": 0 * ONE}, 1),
            ("(A[i,j] * floor(sqrt(x[i] * x[j])) - z[j]) ** 2", {"A": EYE, "x": 3 * ONE, "z": 0 * ONE}, 9),
            ("sqrt(x[i] * x[j - 1]) * x[j] where j > 0", {"x": ONE}, N - 1),
            ("exp(x[g[i]] - x[j]) where g[i] >= 0", {"x": ONE, "g": SHIFT}, N * (SHIFT >= 0)),
            (
                "(A[i,j] - log(t[i] / t[j])) ** 2",
                {"A": (EYE / 128).astype(np.float32), "t": TIMES},
                (RATIOS**2).sum(1) + 128.0**-2,
            ),
        ],
    ),
)
def test_what_its_sides_would_spoil_stays_whole(value, operands, expected):
    np.testing.assert_allclose(sparsec.evaluate(f"y[i] = sum(j, {value})", operands), expected, rtol=1e-3)
