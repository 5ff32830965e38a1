"""Indices that are joined on equal keys cost a table of those, however the test is spelled."""

import numpy as np
import pytest
import scipy.special

import sparsec
from support.examples import dense, densify, first
from support.meter import Budget, measure

N = 3000
RNG = np.random.default_rng(8)
g, h, x = RNG.integers(-2, 2, N), RNG.integers(0, 500, N).astype(np.int32), dense(N)
z, t, p = np.where(g < 0, h / 8, np.nan), RNG.integers(0, N, (N, 2)), RNG.permutation(N)
z[:2] = 0.0, -0.0
OPERANDS = {"g": g, "h": h, "x": x, "z": z, "t": t, "p": p, "far": g * 2**61}
FEW, MANY, PAIRS = g[:, None] == g, h[:, None] == h, t[:, :, None, None] == t
SAME, BLOCKS = FEW & MANY, np.equal.outer(np.arange(N) // 4, np.arange(N) // 4)

CASES = {
    "y[e] = (g[f] == g[e]) * (h[f] == h[e]) * x[f]": lambda: SAME @ x,
    "P[e,f] = softmax(f, x[e] * x[f] where e // 4 == f // 4); y[e] = P[e,f] * x[f]": lambda: (
        scipy.special.softmax(np.where(BLOCKS, np.outer(x, x), -np.inf), axis=1) @ x
    ),
    "y[e] = sum(f, x[f] where far[e] == far[f])": lambda: FEW @ x,
    "y[e] = any(f, (h[e] == h[f] + 1) & (g[f] > 0) & (x[f] > 2))": lambda: np.isin(
        h, h[(g > 0) & (x > 2)] + 1
    ),
    "y[e] = sum(f, x[f] where (g[f] == g[e]) & (h[f] == h[e]) & (f < e))": lambda: np.tril(SAME, -1) @ x,
    "y[e] = max(f, x[f] where (g[f] == g[e]) & (h[f] == h[e]))": lambda: np.where(SAME, x, -9).max(axis=1),
    "y[e] = sum(f, x[f] where g[e] != g[f])": lambda: ~FEW @ x,
    "y[e] = sum(f, (x[e] - x[f]) ** 2 where g[e] == g[f])": lambda: (np.subtract.outer(x, x) ** 2 * FEW).sum(
        1
    ),
    "M[e,f] = g[e] == g[f]; y[e] = M[e,f] * x[f] / sum(l, M[e,l])": lambda: FEW @ x / FEW.sum(1),
    "y[e] = sum(f, x[f] where z[e] == z[f])": lambda: (z[:, None] == z) @ x,
    "y[e] = sum(f, x[f] where (h[e] == h[f]) | (t[e,0] == t[f,1]))": lambda: (MANY | PAIRS[:, 0, :, 1]) @ x,
    "y[e,f] = sum(a, b, t[e,a] == t[f,b])": lambda: PAIRS.sum((1, 3)),
    "y[e] = argmax(f, h[e] == h[f] + 1)": lambda: (h[:, None] == h + 1).argmax(1),
    "y[e] = argmax(f, p[f] == e) + p[e]": lambda: p.argsort() + p,
}


@pytest.mark.parametrize(("program", "expected"), first(3, list(CASES.items())))
def test_no_pairs_are_tested(program, expected):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program}
    formats = {"y": "sparse"} if "y[e,f]" in program else {}
    cost = measure(
        program, operands, Budget(points=200 * N, bytes=5 * 10**6), formats=formats, sizes={"e": N}
    )
    np.testing.assert_allclose(densify(cost.result), expected(), atol=1e-9)


def test_a_join_beside_a_dense_test_is_refused():
    with pytest.raises(sparsec.ScheduleError, match="whose keys differ"):
        sparsec.compile(
            "y[e] = sum(f, x[f] where (g[e] == g[f]) | (x[f] > 0))", g=g, x=x, schedule="group(y)"
        )
