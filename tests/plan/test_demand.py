"""A dense temporary that is read only under masks costs those, however many statements read it."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, used_by
from support.meter import Budget, measure

N = 1500
A, B, Q, x = large(N, N, 5 * N), large(N, N, 5 * N, seed=1), dense(N, 4), dense(N)
s, d = np.random.default_rng(0).integers(0, N, (2, 100))
OPERANDS = {"A": A, "B": B, "Q": Q, "x": x, "s": s, "d": d}
SCORES, S = "S[i,j] = Q[i,k] * Q[j,k]; T[i,j] = S[i,j] + x[j]; ", Q @ Q.T + x
EDGES, NEAR = A.toarray() != 0, abs(np.subtract.outer(np.arange(N), np.arange(N))) <= 3


def extreme(pick, mask, start):
    return pick(S, axis=1, where=mask, initial=start)


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        3,
        [
            (
                "m[i] = max(j, T[i,j] where stored(A[i,j])); z[i] = B[i,j] * T[i,j]; y[i] = m[i] + z[i]",
                extreme(np.max, EDGES, -np.inf) + (B * S).sum(1),
            ),
            (
                "y[i] = max(j, T[i,j] where abs(i - j) <= 3) - min(j, T[i,j] where abs(i - j) <= 3)",
                extreme(np.max, NEAR, -np.inf) - extreme(np.min, NEAR, np.inf),
            ),
            ("y[e] = T[s[e],d[e]] - T[d[e],s[e]]", S[s, d] - S[d, s]),
            (
                "C[i,j] = A[i,j] + B[i,j]; y[i] = C[i,j] * T[i,j] + C[i,j] * T[i,j] ** 2",
                ((A + B) * (S + S**2)).sum(1),
            ),
            ("y[e] = argmax(j, T[s[e],j])", S[s].argmax(1)),
            (
                "y[i] = x[i]; n = 0\nwhile n < 1:\n z[i] = A[i,j] * T[i,j] * y[j]\n"
                " y[j] = A[i,j] * T[i,j] * z[i]\n n += 1\nr[i] = y[i]",
                (A * S).T @ ((A * S) @ x),
            ),
            ("y[i] = A[i,j] * T[i,j] + A[i,j] * T[j,i]", (A * (S + S.T)).sum(1)),
            (
                "y[i] = argmax(j, T[i,j] where A[i,j])",
                np.where(EDGES.any(1), np.where(EDGES, S, -np.inf).argmax(1), -1),
            ),
        ],
        pytest.mark.slow,
    ),
)
def test_it_is_computed_where_it_is_read(readers, expected):
    program, operands = SCORES + readers, used_by(SCORES + readers, OPERANDS)
    assert_equal(measure(program, operands, Budget(points=400 * N, bytes=2000 * N)).result, expected)
    kernel = sparsec.compile(program, operands)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source


def test_its_zeros_still_meet_an_infinity():
    program = "S[i,j] = B[i,j] + 0 * x[j]; y[i] = A[i,j] * S[i,j]"
    infinite = sp.csr_array(([np.inf], ([0], [1])), (N, N))
    assert np.isnan(sparsec.evaluate(program, A=infinite, B=B, x=x, schedule="restrict(S)")[0])


@pytest.mark.parametrize(
    "readers",
    [
        "y[i] = A[i,j] * T[i,j] + T[i,j] * x[j]",
        "y[i] = A[i,j] * T[i,0]",
        "C[i,j] = A[i,j] * T[i,j] + B[i,j]; y[i] = C[i,j] * T[i,j]",
    ],
)
def test_a_read_without_an_earlier_pattern_prevents_it(readers):
    with pytest.raises(sparsec.ScheduleError, match="T is not a temporary that is read only on patterns"):
        sparsec.compile(SCORES + readers, used_by(SCORES + readers, OPERANDS), schedule="restrict(T)")


@pytest.mark.long
def test_scores_that_are_gathered_by_row_get_no_table_of_all_pairs():
    s, d = np.random.default_rng(0).integers(0, N, (2, 4 * N))
    program = "y[e] = sum(l, A[d[e],l] * tanh(sum(k, Q[s[e],k] * Q[l,k])))"
    cost = measure(program, {"A": A.tocsc(), "Q": Q, "s": s, "d": d}, Budget(points=400 * N, bytes=2000 * N))
    np.testing.assert_allclose(cost.result, (A[d] * np.tanh(Q[s] @ Q.T)).sum(1), atol=1e-9)


def test_the_start_of_a_sum_is_not_read_after_a_loop_has_overwritten_it():
    program = """
        n = 0
        y[i] = 0.0 * x[i]
        while n < 3:
            R[i,j] = sum(k, A[i,k] >= x[j])
            x[i] += 1
            y[i] = sum(j, B[i,j] * sqrt(R[i,j]))
            n = n + 1
        z[i] = y[i]
    """
    rows, mask, x = large(400, 400, 1600), large(400, 400, 1600, 1), np.linspace(-2, 0, 400)
    ranks = (rows.toarray()[:, None] >= (x + 1 + 1)[:, None]).sum(2)
    np.testing.assert_allclose(sparsec.evaluate(program, A=rows, B=mask, x=x), (mask * np.sqrt(ranks)).sum(1))
