"""A sum that is gathered from is computed for its keys or for its readers, whichever are fewer."""

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, dense, large, used_by
from support.meter import Budget, measure

N, EDGES, WIDTH = 600, 24_000, 32
RNG = np.random.default_rng(3)
A, X, W = large(N, N, 20 * N), dense(N, WIDTH), dense(WIDTH, WIDTH)
s, d, b = RNG.integers(0, N, EDGES), RNG.integers(0, N, EDGES), RNG.integers(0, N, 10)
OPERANDS = {"A": A, "X": X, "W": W, "s": s, "d": d, "b": b, "w": W[0]}
SCORES = "z[e] = X[s[e],f] * w[f]"


@pytest.mark.parametrize(
    ("program", "expected", "points"),
    [
        ("z[e] = X[s[e],f] * w[f] + X[d[e],f] * w[f]", (X @ W[0])[s] + (X @ W[0])[d], 8 * EDGES),
        ("Y[e,k] = X[s[e],f] * W[f,k]", (X @ W)[s], 2 * EDGES * WIDTH),
        ("Y[e,k] = A[s[e],j] * X[j,k]", (A @ X)[s], 2 * EDGES * WIDTH),
        ("Z[i,k] = X[i,f] * W[f,k]; Y[e,k] = Z[b[e],k]", X[b] @ W, N * WIDTH),
        ("Z[i,k] = A[i,j] * X[j,k]; Y[e,k] = relu(Z[b[e],k])", np.maximum(A[b] @ X, 0), 2 * N * WIDTH),
    ],
)
def test_the_cost_follows_the_smaller_side(program, expected, points):
    measure(program, used_by(program, OPERANDS), Budget(points=points, bytes=10**8))
    kernel = sparsec.compile(program, used_by(program, OPERANDS))
    assert_equal(kernel(used_by(program, OPERANDS)), expected)
    assert (
        sparsec.compile(program, used_by(program, OPERANDS), schedule=str(kernel.schedule)).source
        == kernel.source
    )


def test_a_table_leaves_the_checks_and_conditions_with_its_reader():
    keys = np.where(s % 7, s, -1)
    with pytest.raises(sparsec.OperandError, match="-1"):
        sparsec.evaluate(SCORES, X=X, w=W[0], s=keys)
    kernel = sparsec.compile("z[e] = sum(f, X[s[e],f] * w[f] where s[e] >= 0)", X=X, w=W[0], s=keys)
    assert "precompute(z_table[s[e]]" in str(kernel.schedule)
    assert_equal(kernel(X=X, w=W[0], s=keys), np.where(keys >= 0, (X @ W[0])[keys], 0))


@pytest.mark.parametrize(
    ("program", "step", "message"),
    [
        (SCORES, "T[d[e]] = X[s[e],f] * w[f]", "does not use d"),
        (SCORES, "T[s[e], s[e]] = X[s[e],f] * w[f]", "distinct indices"),
        ("z[e] = X[s[e],f] * w[f] * d[e]", "T[s[e]] = X[s[e],f] * w[f] * d[e]", "may use e only in"),
    ],
)
def test_a_table_needs_a_key_that_decides_its_value(program, step, message):
    with pytest.raises(sparsec.ScheduleError, match=message):
        sparsec.compile(program, used_by(program, OPERANDS), schedule=f"precompute({step})")


ROWS, GROUPS = 3000, 12
B, label, x = large(ROWS, ROWS, 5 * ROWS), RNG.integers(0, GROUPS, ROWS), dense(ROWS)
C, K, B_DENSE = dense(GROUPS, ROWS), dense(GROUPS, GROUPS), B.toarray()
LABELLED = {"B": B, "label": label, "x": x, "C": C, "K": K}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("y[i] = K[label[i],label[j]] * x[j]", (K @ np.bincount(label, x))[label]),
        ("y[i] = sum(j, (B[i,j] - C[label[i],j]) ** 2)", ((B_DENSE - C[label]) ** 2).sum(1)),
        ("y[i] = sum(j, abs(B[i,j] - C[label[i],j]))", abs(B_DENSE - C[label]).sum(1)),
        ("y = sum(i, j, (B[i,j] - K[label[i],label[j]]) ** 2)", ((B_DENSE - K[label][:, label]) ** 2).sum()),
    ],
)
@pytest.mark.slow
def test_rows_that_labels_pick_are_summed_once_for_each_label(program, expected):
    operands = used_by(program, LABELLED)
    assert_equal(measure(program, operands, Budget(points=20 * GROUPS * ROWS)).result, expected)
    kernel = sparsec.compile(program, operands)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source
    with pytest.raises(sparsec.OperandError, match="label"):
        kernel(operands | {"label": label + 1})


MEMBERS = np.arange(GROUPS)[:, None] == label


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("R[label[i],j] = B[i,j] - C[label[i],j]", MEMBERS @ (B_DENSE - C[label])),
        ("R[label[i],label[j]] = x[i] * x[j]", np.outer(MEMBERS @ x, MEMBERS @ x)),
    ],
)
def test_a_scatter_of_all_points_is_summed_by_labels(program, expected):
    operands, budget = used_by(program, LABELLED), Budget(points=20 * GROUPS * ROWS)
    assert_equal(measure(program, operands, budget, shapes={"R": expected.shape}).result, expected)


@pytest.mark.parametrize("value", ["B[i,j] - C[label[i],j]", "exp(B[i,j]) / C[label[i],j]"])
def test_a_label_without_members_gets_no_term(value):
    program, centres = f"R[label[i],j] = {value}", np.vstack([C, np.full(ROWS, np.nan)])
    result = sparsec.evaluate(program, B=B, C=centres, label=label, shapes={"R": centres.shape})
    assert_equal(result[-1], np.zeros(ROWS))
