"""The reference for loops, recurrences and slices against NumPy and SciPy, and their generators."""

import numpy as np
import pytest
from scipy import linalg, special

from support.control import ControlRun
from support.elementwise import SPECIAL, STEPWISE
from support.reader import parse
from support.reference import Program, evaluate
from support.rehearsals import FAMILIES, case_of
from support.tree import Along, Apply, Loop, Reduce, Size, assignments, walk
from support.values import UnspecifiedError, Value

A = np.array([[4.0, -1, 0, 2], [-1, 4, 3, 0], [0, 3, 8, 0], [2, 0, 0, 2]])
b, g = np.array([1.0, -3, 2, 2]), np.array([2, -1, 0, 2])
LOWER, UPPER = np.tril(A), np.triu(A)


def run(text):
    inputs = {"A": Value(A, A != 0, A == 0), "b": Value(b), "g": Value(g), "n": Value(np.int8(3))}
    statements = parse(text)
    program = Program(statements, dict.fromkeys("ijk", 4))
    results = evaluate(program, inputs, {name: name == "A" for name in inputs}, ControlRun)
    return results[assignments(statements)[-1].target.name]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("for i: x[i] = (b[i] - sum(j, A[i,j] * x[j] where j < i)) / A[i,i]", linalg.solve(LOWER, b)),
        (
            "x[i] = b[i]\nfor reversed(i): x[i] = (b[i] - sum(j, A[i,j] * x[j] where j != i)) / A[i,i]",
            linalg.solve(UPPER, b - np.tril(A, -1) @ b),
        ),
        ("for i: S[i,j] = A[i,j] + (S[i - 1,j] where i > 0)", A.cumsum(0)),
        ("for j, i: S[i,j] = A[i,j] + S[j,i]", A + np.triu(A.T, 1)),
        ("while n < 6:\n  n += 1\n  b[i] = A[i,j] * b[j]", A @ A @ A @ b),
        ("while n < 3:\n  g[i] = g[i] / 2", g * 1.0),
        ("s = 0\nwhile s < 3:\n  m = 0\n  s += 1\n  while m < s:\n    m += 1\n    b[i] *= 2", 64 * b),
        ("b[g[i]] := i where g[i] >= 0", np.array([2.0, -3, 3, 2])),
        ("g[i] := b[i] * 0.5 where b[i] > 0", np.array([0, -1, 1, 1])),
        ("b[g[i]] -= A[i,i] where g[i] >= 0", np.array([-7.0, -3, -4, 2])),
        ("y[i] = b[i] // 2 + b[i] % 2 / size(i)", b // 2 + b % 2 / 4),
        ("y[i] = mean(j, A[i,j] where j < i)", np.array([np.nan, -1, 1.5, 2 / 3])),
        ("y[j] = var(i, A[i,j])", A.var(0)),
        ("P[i,j] = softmax(j, A[i,j] where A[i,j])", special.softmax(np.where(A, A, -np.inf), 1)),
        ("y[i] = topk(i, 1, b[i])", np.array([0.0, 0, 2, 0])),
        ("T[i,j] = topk(j, 1, -A[i,j] where j != 1)", np.array([[0.0] * 4, [1, 0, 0, 0], [0] * 4, [0] * 4])),
    ],
)
def test_the_reference_gives_numpys_result(text, wanted):
    expected = run(text)
    assert np.max(expected.slack) < 1e-10
    np.testing.assert_allclose(expected.data, wanted, 1e-12, strict=True)


def test_an_unguarded_read_out_of_bounds_has_no_right_value():
    assert np.isinf(run("y[i] = b[i - 1] + b[i]").slack).tolist() == [True, False, False, False]


def test_an_endless_loop_is_turned_away():
    with pytest.raises(UnspecifiedError, match="may not end"):
        run("while n > 0:\n  b[i] = -b[i]")


@pytest.mark.parametrize("kind", FAMILIES)
def test_a_seed_fixes_its_script(kind):
    for seed in range(3):
        first, second = case_of(kind, seed), case_of(kind, seed)
        assert (str(first), first.details()) == (str(second), second.details())


@pytest.mark.long
def test_scripts_cover_the_notation():
    cases = [case_of(kind, seed) for kind in FAMILIES for seed in range(900 if kind == "forms" else 150)]
    nodes = list(walk([case.program.statements for case in cases]))
    operations = {node.operation for node in nodes if isinstance(node, Apply | Reduce | Along)}
    assert operations >= {
        *SPECIAL,
        *STEPWISE,
        "//",
        "%",
        "clip",
        "leaky_relu",
        "mean",
        "var",
        "softmax",
        "topk",
    }
    assert any(isinstance(node, Size) for node in nodes)
    loops = [node for node in nodes if isinstance(node, Loop)]
    assert any(isinstance(inner, Loop) for loop in loops for inner in loop.body)
    assert {statement.update for statement in assignments(loops)} == {
        "",
        "+",
        "-",
        "*",
        "/",
        "max",
        "min",
        ":",
    }
    assert {len(statement.order) for statement in assignments(nodes)} == {0, 1, 2}
    assert any(statement.order for statement in assignments(loops))
    assert np.mean([result.data.any() for case in cases for result in case.expected.values()]) > 0.85
