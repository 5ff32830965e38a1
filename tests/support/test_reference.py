"""The reference evaluator against NumPy itself, and against the documented examples of absence."""

import numpy as np
import pytest
import scipy.sparse as sp

from support.checks import MismatchError, check_result, check_unchanged, snapshot
from support.reader import parse
from support.reference import Expected, Program, evaluate
from support.values import UnspecifiedError, Value

rng = np.random.default_rng(0)
EXTENTS = {"i": 4, "j": 5, "k": 3, "e": 6, "p": 2, "w": 4, "t": 3}
A, B = rng.integers(-3, 4, (2, 4, 5)) * (rng.random((2, 4, 5)) < 0.5) * 1.0
A[0] = 0
Q, X = rng.integers(-3, 4, (4, 4)) * 1.0, rng.integers(-3, 4, (5, 3)) * 1.0
x, z = np.array([2.0, -1, 3, 1, -2]), np.array([1.0, -3, 2, 2])
src, dst = np.array([4, 0, 0, 2, 1, 4]), np.array([1, 3, 1, 0, 1, 3])
DEFAULTS = {"A": A, "B": B, "Q": Q, "X": X, "x": x, "z": z, "src": src, "dst": dst, "v": z[:2]}


def run(text, scan=None, shapes=None, **changes):
    """`A` and `B` are sparse, with their zeros absent; all else is dense."""
    arrays = DEFAULTS | changes
    kinds = {name: name in "AB" for name in arrays}
    inputs = {name: Value(a, a != 0, a == 0) if kinds[name] else Value(a) for name, a in arrays.items()}
    statements = parse(text)
    program = Program(statements, EXTENTS, shapes or {}, scan=scan)
    return evaluate(program, inputs, kinds)[statements[-1].target.name]


def assert_gives(expected, wanted):
    assert not np.isinf(expected.slack).any()
    np.testing.assert_array_equal(expected.data, wanted, strict=True)


def scattered(ufunc, start, values):
    result = start.copy()
    ufunc.at(result, dst, values)
    return result


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Y[k,i] = A[i,j] * X[j,k]", (A @ X).T),
        ("s = A[i,j] * B[i,j]", (A * B).sum()),
        ("y[i] = A[i,j] * x[j] + z[i]", A @ x + z),
        ("y[i] = B[i,j] + x[j]", B.sum(1) + x.sum()),
        ("y[i] = z[i] * -(A[i,j] + z[i])", z * -(A.sum(1) + z)),
        ("y[i] = (A[i,j] + z[i]) * x[j]", (A + z[:, None]) @ x),
        ("y[i] = (A[i,j] + 1) / 2 where z[i] > 0", (A.sum(1) + 1) / 2 * (z > 0)),
        ("y[i] = maximum(A[i,j], B[i,j])", np.maximum(A, B).sum(1)),
        ("Y[i,j] = -A[i,j] ** 2 - (B[i,j] - 1)", -(A**2) - (B - 1)),
        ("Y[i,j] = exp(A[i,j]) if B[i,j] else relu(x[j])", np.where(B, np.exp(A), np.maximum(x, 0))),
        ("Y[i,j] = ~(A[i,j] > 0) & (B[i,j] != 0)", ~(A > 0) & (B != 0)),
        ("Y[i,j] = A[i,j] where j < i", np.tril(A, -1)),
        ("Y[i,j] = stored(A[i,j])", A != 0),
        ("y[i] = max(j, -abs(A[i,j]))", (-abs(A)).max(1)),
        ("y[i] = min(j, A[i,j] + x[j] where A[i,j])", np.where(A, A + x, np.inf).min(1)),
        ("y[i] = prod(j, A[i,j] where A[i,j])", np.where(A, A, 1).prod(1)),
        ("s = sum(i, j, A[i,j] > 0)", (A > 0).sum()),
        ("y[j] = any(i, A[i,j]) & all(i, B[i,j] < 2)", A.any(0) & (B < 2).all(0)),
        ("y[i] = argmax(j, A[i,j])", A.argmax(1)),
        ("y[i] = argmin(j, A[i,j] where A[i,j])", np.where(A.any(1), np.where(A, A, 9).argmin(1), -1)),
        ("y[i] = Q[i,i] + A[i,-1]", Q.diagonal() + A[:, -1]),
        ("y[w] = x[w + p] * v[p]", np.correlate(x, z[:2])),
        ("y[k] = x[4 - 2*k]", x[::-2]),
        ("D[i,i] = z[i]", np.diag(z)),
        ("Y[e,k] = X[src[e],k]", X[src]),
        ("z[i] += A[i,j] * x[j]", z + A @ x),
        ("z[i] = Q[i,w] * z[w]", Q @ z),
        ("z[dst[e]] += x[src[e]]", scattered(np.add, z, x[src])),
        ("z[dst[e]] *= x[src[e]]", scattered(np.multiply, z, x[src])),
        ("z[dst[e]] min= x[src[e]]", scattered(np.minimum, z, x[src])),
        ("T[i,k] = A[i,j] * X[j,k]; y[k] = max(i, T[i,k])", (A @ X).max(0)),
    ],
)
def test_values_are_numpys(text, wanted):
    assert_gives(run(text), wanted)


def test_an_affine_write_makes_a_kronecker_product():
    result = run("K[5*i + j, 3*w + k] = Q[i,w] * X[j,k]", shapes={"K": (20, 12)})
    assert_gives(result, np.kron(Q, X))


def test_a_scan_has_one_more_slice_than_steps():
    result = run("S[0,i] = z[i]; T[t,i] = Q[i,w] * S[t,w]; S[t+1,i] = T[t,i]", scan="t")
    assert_gives(result, np.stack([np.linalg.matrix_power(Q, n) @ z for n in range(4)]))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float32", "complex64"])
def test_implicit_sums_keep_their_type_and_explicit_ones_widen(dtype):
    M, v = (abs(A) * 40).astype(dtype), abs(x).astype(dtype)
    assert_gives(run("y[i] = A[i,j] * x[j]", A=M, x=v), M @ v)
    assert_gives(run("y[i] = sum(j, A[i,j] * x[j])", A=M, x=v), (M * v).sum(1))


def test_literals_and_python_scalars_are_weak():
    small, single = (z * 40).astype("int8"), z.astype("float32")
    assert_gives(run("y[i] = z[i] * 3", z=small), small * 3)
    assert_gives(run("y[i] = z[i] * a", z=single, a=0.5), single * 0.5)
    assert_gives(run("y[i] = z[i] * a", z=single, a=np.float64(0.5)), single * np.float64(0.5))


def test_float16_becomes_float32():
    assert_gives(run("y[i] = sin(z[i])", z=z.astype("int8")), np.sin(z.astype("float32")))


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("Y[i,j] = A[i,j] * x[j]", sp.csr_array(A).multiply(np.full(5, np.nan)).toarray()),
        ("Y[i,j] = tanh(A[i,j] + B[i,j]) / x[j]", np.where((A != 0) | (B != 0), np.nan, 0)),
        ("Y[i,j] = x[j] where A[i,j]", np.where(A, np.nan, 0)),
        ("Y[i,j] = exp(A[i,j]) * x[j]", np.full(A.shape, np.nan)),
        ("y[i] = sum(j, A[i,j]) * x[0]", np.where(A.any(1), np.nan, 0)),
        ("d[i] = sum(j, A[i,j]); y[i] = d[i] * x[0]", np.full(4, np.nan)),
    ],
)
def test_absent_entries_annihilate_nan(text, wanted):
    assert_gives(run(text, x=np.full(5, np.nan)), wanted)


def test_points_with_no_single_right_value_are_not_compared():
    result = run("Y[i,j] = A[i,j] * x[j]", x=np.full(5, np.inf))
    np.testing.assert_array_equal(np.isinf(result.slack), A != 0)
    result = run("Y[i,j] = log(exp(A[i,j])) < A[i,j]")
    assert np.isinf(result.slack)[A != 0].all()


def test_only_rounded_results_have_slack():
    assert not run("y[i] = 0.5 * A[i,j] * x[j]").slack.any()
    text = "y[i] = sum(j, exp(A[i,j]) / (abs(x[j]) + 0.1)) - 7"
    single, double = run(text, A=A.astype("float32"), x=x.astype("float32")), run(text)
    assert (abs(single.data - double.data) <= single.slack).all()
    assert (single.slack < 1e-3).all() and (double.slack < 1e-11).all()


@pytest.mark.parametrize(
    "text", ["y[i] = relu(A[i,j] * x[j])", "y[i] = A[i,j] ** 2", "y[i] = z[i] / A[i,j]", "s = max(i, A[i,j])"]
)
def test_a_sum_with_two_readings_is_refused(text):
    with pytest.raises(UnspecifiedError, match="implicit sum"):
        run(text)


@pytest.mark.parametrize(
    ("text", "sparse"),
    [
        ("Y[i,k] = A[i,j] * X[j,k]", False),
        ("Y[i,j] = exp(A[i,j])", False),
        ("Y[i,j] = A[i,j] + x[j]", False),
        ("Y[i,w] = A[i,j] * B[w,j]", True),
        ("Y[i,j] = A[i,j] ** 2 - B[i,j] / z[i]", True),
        ("Y[i,j] = x[j] where stored(A[i,j])", True),
        ("D[i,i] = z[i]", True),
    ],
)
def test_which_results_are_sparse(text, sparse):
    assert run(text).sparse is sparse


def csr(data, indices):
    return sp.csr_array((np.array(data, float), indices, [0, len(data)]), (1, 3))


@pytest.mark.parametrize(
    ("result", "complaint"),
    [
        (csr([1, 3], [0, 2]), "wrong values"),
        (csr([1, np.nan], [0, 2]), "wrong values"),
        (csr([2, 1], [2, 0]), "not sorted"),
        (csr([1, 1, 1], [0, 2, 2]), "not sorted"),
        (csr([1, 2], [0, 3]), "out of range"),
        (csr([1, 2], [0, 2]).astype("float32"), "dtype"),
        (csr([1, 2], [0, 2]).T, "shape"),
        (csr([1, 2], [0, 2]).toarray(), "not sparse"),
    ],
)
def test_the_checker_refuses_a_faulty_result(result, complaint):
    with pytest.raises(MismatchError, match=complaint):
        check_result("Y", result, Expected(np.array([[1.0, 0, 2]]), sparse=True), {})


def test_the_checker_notices_shared_memory_and_changed_operands():
    operands = {"A": csr([1, 2], [0, 2])}
    expected, before = Expected(operands["A"].toarray()), snapshot(operands)
    check_result("Y", operands["A"].copy(), expected, operands)
    with pytest.raises(MismatchError, match="shares memory"):
        check_result("Y", sp.csr_array(operands["A"]), expected, operands)
    operands["A"].indices[0] = 1
    with pytest.raises(MismatchError, match="A was changed"):
        check_unchanged(operands, before)
