"""Indices that are joined on equal keys cost a sort of those, however the test is spelled."""

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, dense, first
from support.meter import Budget, measure

N = 4000
RNG = np.random.default_rng(8)
g, h, x = RNG.integers(-2, 2, N), RNG.integers(0, 500, N).astype(np.int32), dense(N)
SAME = (g[:, None] == g) & (h[:, None] == h)


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        2,
        [
            ("y[e] = (g[f] == g[e]) * (h[f] == h[e]) * x[f]", SAME @ x),
            (
                "y[e] = any(f, (h[e] == h[f] + 1) & (g[f] > 0) & (x[f] > 2))",
                np.isin(h, h[(g > 0) & (x > 2)] + 1),
            ),
            ("y[e] = sum(f, x[f] where (g[f] == g[e]) & (h[f] == h[e]) & (f < e))", np.tril(SAME, -1) @ x),
            ("y[e] = max(f, x[f] where (g[f] == g[e]) & (h[f] == h[e]))", np.where(SAME, x, -9).max(axis=1)),
        ],
    ),
)
def test_no_pairs_are_tested(program, expected):
    operands = {"g": g, "h": h, "x": x}
    measure(program, operands, Budget(points=200 * N, bytes=10**7))
    assert_equal(sparsec.evaluate(program, operands), expected)
