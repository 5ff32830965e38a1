"""A temporary that a bound operand yields in tiles of rows is read in the same tiles."""

import numpy as np
import pytest

import sparsec
from support.examples import dense, large

N = 9001  # which leaves a short last tile
GRAPHS, X, W = [large(N, N, 2 * N, seed=r) for r in range(3)], dense(N, 16), dense(3, 16, 32)
MESSAGES = sum(A @ X @ weights for A, weights in zip(GRAPHS, W, strict=True))


@pytest.mark.parametrize(
    ("reader", "expected", "is_shared"),
    [
        ("Y[i,o] = relu(T[i,o]) + X[i,g] * W[0,g,o]", np.maximum(MESSAGES, 0) + X @ W[0], True),
        ("Y[o] = sum(i, T[i,o] ** 2)", (MESSAGES**2).sum(0), False),
    ],
    ids=["by rows", "reduces"],
)
def test_a_reader_shares_the_tiles_unless_it_reduces_along_them(reader, expected, is_shared):
    program = f"T[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]; {reader}"
    kernel = sparsec.compile(program, A=GRAPHS, X=X, W=W).bind(A=GRAPHS)
    assert ("allocate T: float64[n_i, 32]" not in kernel.explain()) == is_shared
    np.testing.assert_allclose(kernel(X=X, W=W), expected, rtol=1e-9, atol=1e-9)
