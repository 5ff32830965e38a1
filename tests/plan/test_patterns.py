"""Patterns that no format shows, and absent points in bulk, give the values of the dense formula."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import densify, section

N = 9
RNG = np.random.default_rng(5)
D = RNG.integers(-3, 4, (N, N)) * (RNG.random((N, N)) < 0.4) * 1.0
D[2], D[:, 4], D[5] = 0, 0, -np.arange(1.0, N + 1)  # an empty row and column, and a row without a zero
A, x, g = sp.csr_array(D), RNG.normal(size=N), np.array([0, 0, 3, 1, 1, 0, 3, 3, 3])
ROW, COLUMN = np.indices((N, N))
HOLES = np.where(D == 2, np.nan, D)
OPERANDS = {"A": A, "H": sp.csr_array(HOLES), "x": x, "g": g, "C": RNG.normal(size=(3, N))}
C = OPERANDS["C"]


def run(program, formats=None, schedule=None, **more):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program} | more
    return sparsec.evaluate(program, operands, formats=formats or {}, schedule=schedule)


def plan_of(program, **more):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program} | more
    return section(sparsec.compile(program, operands), "Loops")


@pytest.mark.parametrize(
    ("test", "mask"),
    [
        ("j == i + 1", COLUMN == ROW + 1),
        ("abs(i - j) <= 2", abs(ROW - COLUMN) <= 2),
        ("(j >= i - 1) & (j < i + 3)", (COLUMN >= ROW - 1) & (COLUMN < ROW + 3)),
        ("(abs(i - j) == 1.0) | (i == j)", abs(ROW - COLUMN) <= 1),
        ("i == 2 * j", ROW == 2 * COLUMN),
        ("g[i] == j", g[ROW] == COLUMN),
    ],
)
def test_a_thin_test_is_a_pattern(test, mask):
    result = run(f"B[i,j] = A[i,j] + 10 * ({test})", {"B": "csr"})
    np.testing.assert_array_equal(result.toarray(), D + 10 * mask)
    assert result.nnz == np.count_nonzero(D + 10 * mask)


@pytest.mark.parametrize("width", [-1, 0, 3, 2**63 - 1, 2.5, -0.5, np.inf, np.nan])
def test_a_band_of_any_width(width):
    expected = (abs(ROW - COLUMN) <= width) @ x * x
    np.testing.assert_allclose(run("y[i] = sum(j, x[j] where abs(i - j) <= w) * x[i]", w=width), expected)


def test_a_pattern_of_coordinates_is_absent_against_nan():
    v = np.r_[np.nan, np.ones(N - 1)]
    np.testing.assert_array_equal(run("y[i] = sum(j, (i == j) * v[j]) + 0 * v[i]", v=v), v)


@pytest.mark.parametrize("t", [1.5, 0.0, -1.5, np.nan, 1e-60])
def test_a_scalar_of_any_sign(t):
    program = "B[i,j] = minimum(A[i,j], t); y[i] = sum(j, A[i,j] > t); z[j] = max(i, abs(A[i,j]) ** t)"
    B, y, z = sparsec.evaluate(program, A=A, t=t, formats={"B": "csr"}, outputs=["B", "y", "z"])
    np.testing.assert_array_equal(B.toarray(), np.minimum(D, t))
    np.testing.assert_array_equal(y, (t < D).sum(1))
    with np.errstate(divide="ignore"):
        np.testing.assert_allclose(z, (abs(D) ** t).max(0))


def test_one_kernel_follows_the_sign_of_its_scalar():
    kernel = sparsec.compile("y[i] = sum(j, A[i,j] >= t)", A=A, t=1.0)
    for t in (1.0, 0.0, np.float64(1), np.float64(0), np.array(1.0), np.array(0.0), 1, 0):
        np.testing.assert_array_equal(kernel(A=A, t=t), (t <= D).sum(1))


def test_a_scalar_that_keeps_zero_leaves_the_type_of_the_result():
    assert isinstance(run("T[i,j] = A[i,j] ** p; B[i,j] = 2 * T[i,j]", p=2), np.ndarray)


@pytest.mark.parametrize("limits", [abs(x), x])
def test_thresholds_by_column(limits):
    np.testing.assert_array_equal(run("B[i,j] = A[i,j] > t[j]", {"B": "csr"}, t=limits).toarray(), limits < D)


def test_a_threshold_drops_the_zeros_that_it_makes():
    assert run("B[i,j] = maximum(A[i,j] - t, 0)", {"B": "csr"}, t=1.5).nnz == (D > 1.5).sum()


def test_a_side_that_cannot_be_negative_keeps_zero():
    program = "B[i,j] = abs(A[i,j]) > 0.5 * sqrt(abs(A[i,i] * A[j,j]))"
    expected = abs(D) > 0.5 * np.sqrt(abs(np.outer(D.diagonal(), D.diagonal())))
    result = run(program, {"B": "csr"})
    np.testing.assert_array_equal(result.toarray(), expected)
    assert result.nnz == expected.sum() and "j in segment" in plan_of(program)


OFF_DIAGONAL = np.where(ROW == COLUMN, -np.inf, D)
ABSENT_POINTS = {
    "y[j] = sum(i, (A[i,j] - x[j]) ** 2)": ((D - x) ** 2).sum(0),
    "y[i] = max(j, H[i,j] where ~isnan(H[i,j]))": np.nanmax(HOLES, 1),
    "y[i] = argmax(j, A[i,j] where j != i)": OFF_DIAGONAL.argmax(1),
    "y[j] = argmax(i, A[i,j] where i != j)": OFF_DIAGONAL.argmax(0),
    "y[i] = argmin(j, exp(A[i,j]) + x[i])": D.argmin(1),
    "y[i] = sum(j, exp(A[i,j]) where j < i)": np.tril(np.exp(D), -1).sum(1),
    "y[i] = min(j, (A[i,j] if A[i,j] != 0 else inf) + x[j])": np.where(D != 0, D + x, np.inf).min(1),
    "y[i] = any(j, (A[i,j] == 0) & (x[j] > 1))": ((D == 0) & (x > 1)).any(1),
    "T[i,j] = exp(A[i,j]); y[i] = max(j, T[i,j]) + sum(j, stored(T[i,j]))": np.exp(D).max(1) + N,
}


@pytest.mark.parametrize("program", ABSENT_POINTS)
def test_absent_points_are_counted(program):
    np.testing.assert_allclose(run(program), ABSENT_POINTS[program])


def test_infinity_plus_nan_at_an_absent_point_is_nan():
    v = np.where(np.arange(N) == 4, np.nan, x)
    expected = (np.where(D != 0, D, np.inf) + v).min(1)
    np.testing.assert_array_equal(
        run("y[i] = min(j, (A[i,j] if A[i,j] != 0 else inf) + v[j])", v=v), expected
    )


EXPANDED = {
    "y[i,c] = sum(j, (A[i,j] - C[c,j]) ** 2)": ((D[:, None] - C) ** 2).sum(2),
    "y[i,c] = sum(j, abs(A[i,j] - C[c,j]))": abs(D[:, None] - C).sum(2),
    "y = sum(i, j, (A[i,j] - sum(k, C[k,i] * C[k,j])) ** 2)": ((D - C.T @ C) ** 2).sum(),
    "y[i] = sum(j, exp(A[i,j] - x[i]) * x[j])": np.exp(D - x[:, None]) @ x,
    "y[i] = sum(j, (A[i,j] + x[i]) ** 3 * x[j])": (D + x[:, None]) ** 3 @ x,
}


@pytest.mark.parametrize("program", EXPANDED)
def test_expand_keeps_the_value(program):
    np.testing.assert_allclose(run(program, schedule="expand(y)"), EXPANDED[program])


@pytest.mark.parametrize("bad", [np.inf, -np.inf, np.nan])
def test_expand_leaves_out_what_a_mask_leaves_out(bad):
    v = np.where(np.arange(N) == 0, bad, x)
    result = run("y[i] = sum(j, v[j] where A[i,j] == 0)", schedule="expand(y)", v=v)
    np.testing.assert_allclose(result, np.where(D == 0, v, 0).sum(1), atol=1e-12)


def test_expand_loses_nothing_to_an_outlier_that_is_left_out():
    v = np.r_[1e20, np.ones(N - 1)]
    result = run(
        "y[i] = sum(j, v[j] where ~stored(E[i,j]))",
        schedule="expand(y)",
        v=v,
        E=sp.eye_array(N, format="csr"),
    )
    np.testing.assert_allclose(result, [N - 1, *[1e20] * (N - 1)])


def test_expand_keeps_the_digits_of_dense_operands_far_from_zero():
    u = 1.7e9 + RNG.random(600)
    result = run("y[i] = sum(j, (u[i] - u[j]) ** 2)", schedule="expand(y)", u=u)
    np.testing.assert_allclose(result, (np.subtract.outer(u, u) ** 2).sum(1))


@pytest.mark.parametrize("test", ["T[i] - first == j", "T[i] - j == first", "abs(j - T[i]) <= 2**62 + first"])
def test_a_band_of_integers_near_the_end_of_their_range(test):
    first = np.int64(17 * 10**17)
    expected = np.ones((N, N)) if "abs" in test else g[:, None] == np.arange(N)
    np.testing.assert_allclose(
        run(f"y[i] = sum(j, x[j] where {test})", T=g + first, first=first), expected @ x
    )


def test_an_expanded_distance_is_never_negative():
    rows = sp.csr_array(np.full((4, 5), 1e8) + RNG.random((4, 5)))
    result = run("y[i,c] = sum(j, (P[i,j] - Q[c,j]) ** 2)", schedule="expand(y)", P=rows, Q=rows.toarray())
    assert result.min() >= 0


KEYS = np.array([-1, 2**40, 5, 2**40, -1, 5 + 2**22, 5, -(2**63), 5 + 2**44])
SAME = KEYS[:, None] == KEYS
GROUPED = {
    "y[i] = sum(j, x[i] * x[j] where k[i] == k[j])": SAME @ x * x,
    "y = sum(i, j, (k[j] == k[i]) * x[i] * x[j])": x @ SAME @ x,
    "y = sum(i, j, x[i] * x[j] * (2 if (k[i] > 0) == (k[j] > 0) else 0))": 2
    * x
    @ np.equal.outer(KEYS > 0, KEYS > 0)
    @ x,
    "y[i] = max(j, x[j] where k[i] == k[j])": np.where(SAME, x, -np.inf).max(1),
    "y[i] = sum(j, exp(x[i] * x[j]) where k[i] == k[j])": (np.exp(np.outer(x, x)) * SAME).sum(1),
}


@pytest.mark.parametrize("program", GROUPED)
def test_group_joins_on_any_integers(program):
    np.testing.assert_allclose(run(program, schedule="group(y)", k=KEYS), GROUPED[program])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("expand", "no long sums"),
        ("group", "equal keys"),
        ("accumulate", "up to a bound"),
        ("widen", "float32"),
    ],
)
def test_a_step_on_the_plan_names_what_it_needs(step, words):
    with pytest.raises(sparsec.ScheduleError, match=words):
        run("y[i] = A[i,j] * x[j]", schedule=f"{step}(y)")


@pytest.mark.parametrize("form", ["csr", "dense"])
@pytest.mark.parametrize(("update", "ufunc"), [("max", np.maximum), ("min", np.minimum)])
def test_a_scatter_counts_the_zeros_that_it_skips(update, ufunc, form):
    old = np.where(RNG.random((4, N)) < 0.6, RNG.integers(-9, 9, (4, N)), 0.0)
    given, expected = sp.csr_array(old) if form == "csr" else old, old.copy()
    ufunc.at(expected, g, D)
    np.testing.assert_array_equal(densify(run(f"Y[g[i],j] {update}= A[i,j]", {"Y": form}, Y=given)), expected)


SCANS = {
    "F[0,i,j] = A[i,j]; F[t+1,i,j] = F[t,i,k] * A[k,j]; R[i,j] = F[-1,i,j]": D @ D @ D,
    "F[0,i,j] = A[i,j]; F[t+1,i,j] = F[t,j,i] + A[i,j]; R[j,i] = F[-1,i,j]": ((D.T + D).T + D).T,
    "F[0,i,j] = A[i,j]; G[0,i,j] = A[j,i]; F[t+1,i,j] = 2 * G[t,i,j]; G[t+1,i,j] = F[t,i,j] + F[t+1,i,j]"
    "; R[i,j] = G[-1,i,j]": 2 * D.T + 2 * (D + 2 * D.T),
}


@pytest.mark.parametrize("program", SCANS, ids=range(len(SCANS)))
def test_a_scan_carries_a_sparse_matrix(program):
    kernel = sparsec.compile(program, A=A, sizes={"t": 2})
    np.testing.assert_array_equal(kernel(A=A), SCANS[program])
    assert "F (dense)" not in section(kernel, "Output strategy") and "sc_exchange" in kernel.source


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("B[i,j] = A[i,j] > 0.5", D > 0.5),
        ("B[i,k] = (A[i,j] > 0) * (A[j,k] < 0)", (D > 0) @ (D < 0)),
        ("B[g[i],j] = A[i,j] > 0", (np.arange(N)[:, None] == g) @ (D > 0)),
    ],
)
def test_a_sparse_bool_result_stores_only_true(program, expected):
    result = sparsec.evaluate(
        program,
        {name: OPERANDS[name] for name in "Ag" if f"{name}[" in program},
        shapes={"B": (N, N)},
        formats={"B": "csr"},
    )
    np.testing.assert_array_equal(result.toarray(), expected)
    assert result.data.all()


def test_a_bool_out_keeps_its_pattern():
    out = sp.csr_array(D != 0)
    sparsec.evaluate("B[i,j] = A[i,j] > 0.5", A=A, out=out)
    assert out.nnz == A.nnz and np.array_equal(out.toarray(), D > 0.5)


def test_a_schedule_for_dense_loops_still_applies():
    result = run("y[i] = sum(j, A[i,j] ** p)", schedule="reorder(j, i)", p=2)
    np.testing.assert_array_equal(result, (D**2).sum(1))


@pytest.mark.parametrize(
    ("window", "is_tracked"), [("abs(i - j) <= 2", False), ("abs(i - j + 3) <= 2", True)]
)
def test_only_a_window_that_can_be_empty_tracks_its_absence(window, is_tracked):
    x, w = np.arange(600.0), np.full(600, np.inf)
    kernel = sparsec.compile(f"r[i] = sum(j, x[j] + 1 where {window}) * w[i] + x[i]", x=x, w=w)
    assert ("with presence" in kernel.explain()) == is_tracked
    assert np.isfinite(kernel(x=x, w=w)[-1]) == is_tracked


def test_a_sum_over_an_index_that_equals_another_is_its_one_term():
    program = "m = max(i, sum(k, x[k] where (i == k) & (x[k] < 0)) + 0 * x[i])"
    kernel = sparsec.compile(program, x=np.array([-1.0, 2.0]))
    assert kernel(x=np.array([-1.0, 2.0])) == 0
    assert "for k" not in kernel.explain()


@pytest.mark.parametrize("value", ["s if A[i,j] > s else A[i,j]", "A[i,j] if A[i,j] < s else s"])
def test_a_cap_keeps_the_pattern_of_its_operand(value):
    kernel = sparsec.compile(f"R[i,j] = {value}", A=A, s=1.5, formats={"R": "sparse"})
    assert section(kernel, "Output strategy").endswith("on an operand's pattern")
    np.testing.assert_array_equal(kernel(A=A, s=1.5).toarray(), np.minimum(D, 1.5))


def test_a_sample_that_an_unsigned_operand_cannot_hold_is_no_fault():
    counts, program = sp.csr_array(abs(D).astype(np.uint32)), "C[i,j] = minimum(1, A[i,j]) ** abs(b)"
    result = sparsec.evaluate(program, A=counts, b=np.uint32(2), formats={"C": "csr"})
    np.testing.assert_array_equal(result.toarray(), D != 0)


def test_a_temporary_that_only_an_empty_reduction_reads_can_still_be_named():
    program = "C[i,j] = A[i,j] * B[i,j]; e[i] = min(j, D[i,j] + abs(C[i,j]))"
    empty = sp.csr_array((3, 0))
    assert sparsec.evaluate(program, A=np.zeros((3, 0)), B=empty, D=empty).tolist() == [np.inf] * 3
