"""The planner does not try to inline what no contraction could take apart."""

import numpy as np
import pytest

import sparsec
from sparsec.schedule.auto import inlining
from support.examples import dense, large, used_by

N = 2000
OPERANDS = {"A": large(N, N, 8 * N), "X": dense(N, 32), "Z": dense(N, 32, seed=1), "w": dense(32)}
A, X, Z, w = OPERANDS.values()
ROWS, COLUMNS = A.tocoo().coords
PRODUCTS, SUMS = X[ROWS] * Z[COLUMNS], X[ROWS] + Z[COLUMNS]
SEPARABLE = "T[i,j,f] = X[i,f] * Z[j,f] where stored(A[i,j]); "


@pytest.mark.parametrize(
    ("program", "terms", "is_tried"),
    [
        ("T[i,j,f] = exp(X[i,f] + Z[j,f]) where stored(A[i,j]); y[i] = T[i,j,f] * w[f]", np.exp(SUMS), False),
        (SEPARABLE + "y[i] = T[i,j,f] * tanh(X[i,f] + Z[j,f]) * w[f]", PRODUCTS * np.tanh(SUMS), False),
        (SEPARABLE + "y[i] = T[i,j,f] * tanh(Z[j,f]) * w[f]", PRODUCTS * np.tanh(Z[COLUMNS]), True),
        (SEPARABLE + "y[i] = T[i,j,f] * w[f]", PRODUCTS, True),
    ],
)
def test_a_temporary_is_tried_unless_it_holds_or_meets_a_knot(
    program, terms, is_tried, monkeypatch, tmp_path
):
    tried, attempt = [], inlining._inlined
    monkeypatch.setenv("SPARSEC_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(inlining, "_inlined", lambda *given: tried.append(given[0].writes) or attempt(*given))
    result = sparsec.evaluate(program, used_by(program, OPERANDS))
    assert ("T" in tried) == is_tried
    np.testing.assert_allclose(result, np.bincount(ROWS, terms @ w, N), atol=1e-9)
