"""The factors of a scattered product are summed by group before they are multiplied."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, densify, large, used_by
from support.meter import Budget, measure

N, GROUPS = 3000, 20
g = np.arange(N) % GROUPS
A = large(N, N, 150_000)
H = sp.csr_array((np.ones(N), g, np.arange(N + 1)))
X, W = dense(N, 64), dense(64, 64)


@pytest.mark.parametrize(
    ("program", "expected", "most"),
    [
        ("C[g[i],g[k]] = A[i,j] * A[j,k]", H.T @ A @ (A @ H), 3 * 10**6),
        ("C[i,g[k]] = A[i,j] * A[j,k]", A @ (A @ H), 3 * 10**6),
        ("C[g[i],o] = X[i,f] * W[f,o]", H.T @ X @ W, 10**5),
    ],
    ids=range(3),
)
def test_the_cost_follows_the_groups(program, expected, most):
    operands, budget = used_by(program, {"A": A, "g": g, "X": X, "W": W}), Budget(points=most, bytes=10**7)
    assert_equal(measure(program, operands, budget, shapes={"C": expected.shape}).result, expected)


@pytest.mark.parametrize(
    ("program", "steps"),
    [
        ("C[g[i],k] = A[i,j] * B[j,k]", "aggregate(C)"),
        ("C[g[i],g[k]] = A[i,j] / x[j] * B[j,k]", "aggregate(C, 1); aggregate(C, 0)"),
        ("C[g[i],j] = A[i,j] * x[j] where x[i] > 1", "aggregate(C)"),
        ("C[(g[i] + g[j]) // 2] = A[i,j] * B[j,k] * x[k]", "aggregate(C)"),
        ("C[i,k] = B[i,k]; C[g[i],k] += A[i,j] * B[j,k]", "aggregate(C_scatter)"),
    ],
)
def test_it_gives_the_result_of_the_plain_nest(program, steps):
    given = {"A": csr(9, 9), "B": csr(9, 9, seed=1), "x": 2.0 ** (np.arange(9) % 3), "g": np.arange(9) // 2}
    operands = used_by(program, given) | {"shapes": {"C": (9,) if "// 2" in program else (9, 9)}}
    plain, grouped = (sparsec.evaluate(program, schedule=text, **operands) for text in ("", steps))
    assert type(grouped) is type(plain)
    assert_equal(grouped, plain)


def test_a_group_without_members_meets_no_infinite_factor():
    operands = {"x": np.ones(3), "w": np.array([np.inf, 1]), "g": np.array([0, 0, 2])}
    found = sparsec.evaluate(
        "C[g[i],k] = x[i] * w[k]", operands, schedule="aggregate(C)", shapes={"C": (3, 2)}
    )
    assert_equal(densify(found), np.array([[np.inf, 2], [0, 0], [np.inf, 1]]))


def test_nor_does_it_once_threads_share_the_scatter():
    operands = {"X": np.ones((1000, 32)), "W": np.full((32, 32), np.inf), "g": np.arange(1000) % 10}
    kernel = sparsec.compile("C[g[i],o] = X[i,f] * W[f,o]", shapes={"C": (12, 32)}, **operands)
    assert "rfactor(C_grouped" in str(kernel.schedule)
    assert kernel(**operands)[:, 0].tolist() == [np.inf] * 10 + [0, 0]


def test_a_subscript_out_of_range_is_still_reported():
    with pytest.raises(sparsec.Error, match="20"):
        sparsec.evaluate("C[g[i],k] = A[i,j] * A[j,k]", A=A, g=g + 1, shapes={"C": (GROUPS, N)})


@pytest.mark.parametrize(
    "program",
    ["C[i,k] = A[i,j] * A[j,k]", "C[g[i],i] = A[i,j] * A[j,k]", "C[g[i],k] = A[i,j] * A[j,k] where k > 1"],
)
def test_other_blocks_are_refused(program):
    with pytest.raises(sparsec.ScheduleError, match="cannot be summed by group"):
        sparsec.evaluate(
            program, used_by(program, {"A": A, "g": g}), schedule="aggregate(C)", shapes={"C": (N, N)}
        )
