"""Derived forms, replacements and guarded subscripts: their values, and the advice for what is near them."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec import evaluate
from support.examples import assert_equal, csr, dense, large

A, x, g = csr(6, 6), dense(6), np.array([1, -1, 0, 2, -1, 2])
a = A.toarray()


def largest(values, count, allowed=True):
    allowed = np.broadcast_to(allowed, values.shape)
    order = np.argsort(np.where(allowed, -values, np.inf), axis=1, kind="stable")
    return np.where(allowed & (np.argsort(order, axis=1) < count), values, 0)


@pytest.mark.parametrize("dtype", [float, np.int32])
def test_topk_of_a_product_breaks_ties_by_coordinate(dtype):
    """Rows are short, long and nearly full, and most values are tied."""
    lengths = np.repeat([2, 12, 120], 60)
    rng = np.random.default_rng(0)
    left = (rng.random((180, 300)) < lengths[:, None] / 300) * rng.choice([-1, 1, 2], (180, 300))
    B, C = sp.csr_array(left.astype(dtype)), large(300, 900, 4000).astype(dtype)
    kernel = sparsec.compile("R[i,k] = topk(k, n, sum(j, B[i,j] * C[j,k]))", B=B, C=C, n=1)
    for count in (0, 1, 10, 100, 890, 1000):
        assert_equal(
            kernel(B=B, C=C, n=count), largest((B @ C).toarray(), count).astype(np.result_type(dtype, int))
        )


def test_topk_ranks_nan_first_and_heeds_a_mask():
    X = np.array([[1, np.nan, 3, np.nan], [-np.inf, 0, -0.0, -1]])
    R = evaluate("R[i,j] = topk(j, 2, X[i,j] where j != 1)", X=X)
    assert R.indices.tolist() == [2, 3, 2, 3]
    np.testing.assert_array_equal(R.data, [3, np.nan, 0, -1])


def test_topk_of_a_product_with_a_sparse_temporary():
    R = evaluate("N[u,i] = A[u,i] * x[i]; R[i,j] = topk(j, 2, sum(u, N[u,i] * N[u,j]))", A=A, x=x)
    assert_equal(R, largest((a * x).T @ (a * x), 2))


def test_a_row_that_is_masked_out_has_no_softmax():
    P = evaluate("P[i,j] = softmax(j, X[i,j] where X[i,j] > 0)", X=np.array([[1.0, 1, 0], [0, 0, 0]]))
    assert P.tolist() == [[0.5, 0.5, 0], [0, 0, 0]]


def test_a_variance_by_group_costs_the_entries():
    n = 10**5
    V = evaluate(
        "V[c,j] = var(i, A[i,j] where g[i] == c)",
        A=sp.eye_array(n, format="csr"),
        g=np.arange(n) % 2,
        sizes={"c": 2},
    )
    np.testing.assert_allclose(V[:, :2], np.eye(2) * (2 / n) * (1 - 2 / n))


def test_a_difference_is_taken_in_the_type_of_the_result():
    program = "y[i] -= h[i]; z[g[e]] -= h[e] where g[e] >= 0"
    y, z = evaluate(
        program, y=np.zeros(6, "i4"), z=np.zeros(3, "i4"), h=np.ones(6, "u2"), g=g, outputs=["y", "z"]
    )
    assert (y.tolist(), z.tolist()) == ([-1] * 6, [-1, -1, -2])


def test_replacing_keeps_the_rest_and_the_type():
    program = "A[i,i] := 2.5; A[rows[e],j] := 0; y[to[e]] := x[e] where x[e] < 0"
    given = {"A": A.astype(int), "rows": np.array([2]), "y": np.ones(3), "to": abs(g), "x": x}
    B, y = evaluate(program, given, outputs=["A", "y"])
    expected, last = a.astype(int), np.ones(3)
    np.fill_diagonal(expected, 2)
    expected[2], last[abs(g)[x < 0]] = 0, x[x < 0]
    assert_equal(B, expected)
    assert_equal(y, last)


def test_a_block_is_replaced_by_its_rows_and_columns():
    rows, columns, B = np.array([4, 1, 4]), np.array([0, 5, 5, 2]), csr(3, 4, seed=1)
    expected = a.copy()
    expected[np.ix_(rows, columns)] = B.toarray()
    assert_equal(evaluate("A[r[e],c[f]] := B[e,f]", A=A, B=B, r=rows, c=columns), expected)

    n = 100_000
    whole, block = large(2 * n, 2 * n, n), large(n, n, n, seed=1)
    result = evaluate("A[lo+i,lo+j] := B[i,j]", A=whole, B=block, lo=n)
    assert (result[n:, n:] != block).nnz == 0 and (result[:n] != whole[:n]).nnz == 0


def test_a_guard_holds_for_a_sparse_result_and_beside_a_conjunct():
    program = "c[i] = x[g[i]] where g[i] >= 0; n = sum(i, (g[i] >= 0) & (x[g[i]] != 0))"
    c, n = evaluate(program, x=x, g=g, formats={"c": "coo"}, outputs=["c", "n"])
    assert_equal(c, np.where(g >= 0, x[g], 0))
    assert n == 4


def test_two_unguarded_gathers_do_not_excuse_each_other():
    with pytest.raises(sparsec.OperandError, match="out of range"):
        evaluate("n = sum(i, (x[g[i]] > 9) & (x[g[i]] < -9))", x=x, g=g)


def test_a_guard_holds_for_a_sparse_operand():
    assert_equal(
        evaluate("y[i] = max(j, A[g[i],j] if g[i] >= 0 else 9)", A=A, g=g), np.where(g < 0, 9, a[g].max(1))
    )
    with pytest.raises(sparsec.OperandError, match="out of range"):
        evaluate("n = sum(i, j, stored(A[g[i],j]))", A=A, g=g)


def test_a_masked_difference_is_one_shorter():
    assert_equal(evaluate("d[i] = x[i+1] - x[i] where m[i]", x=x, m=g[:5] > 0), np.diff(x) * (g[:5] > 0))


def test_the_value_of_a_number_causes_no_compilation():
    kernel = sparsec.compile("R[i,j] = A[lo + i, j]", A=A, lo=0, sizes={"i": 2})
    artifacts = kernel.__state__().family.artifact
    for lo in range(5):
        assert_equal(kernel(A=A, lo=lo), a[lo : lo + 2])
    assert artifacts.cache_info().currsize == 1


def test_an_assignment_that_nothing_reads_earns_a_warning():
    with pytest.warns(UserWarning, match="write := there"):
        B = evaluate("B[i,j] = A[i,j]; B[i,i] = x[i]", A=A, x=x)
    assert_equal(B, np.diag(x))


@pytest.mark.parametrize(
    "update", ["min= A[i,j] + y[j]", "min= A[i,j] + y[j] where stored(A[i,j])", "max= A[i,j]"]
)
def test_so_does_an_extreme_that_sums_over_an_index(update):
    with pytest.warns(UserWarning, match=rf"so j is summed over; write {update[:3]}\(j, "):
        y = evaluate(f"y[i] {update}", A=sp.csr_array([[1.0, 2], [0, -4]]), y=np.zeros(2))
    assert y.tolist() == ([0, -4] if "min" in update else [3, 0])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "update", ["max= A[i,j] * y[j]", "max= max(j, A[i,j])", "max= sum(j, A[i,j])", "+= A[i,j]"]
)
def test_but_not_a_contraction_or_a_sum_that_is_written(update):
    assert evaluate(f"y[i] {update}", A=sp.csr_array([[1.0]]), y=np.zeros(1))[0] == ("*" not in update)


@pytest.mark.parametrize(
    ("program", "advice"),
    [
        ("y[i] = relu(A[i,j] * x[j] + x[i])", r"write relu\(sum\(j, A\[i,j\] \* x\[j\]\) \+ x\[i\]\)"),
        ("y[i] = where(x[i], 1, 2)", "a if c else b"),
        ("m = mean(A)", r"mean\(i, j, A\[i,j\]\)"),
        ("y[j] = A[:, j]", "an index in place of a slice"),
        ("y = A @ x", "with a shared index"),
        ("y[i] = x[i] and x[i]", "& in its place"),
        ("while x[0] > 1 and x[1] > 1: x[i] = x[i] / 2", "& in its place"),
        ("for k in range(3): x[i] = x[i] / 2", r"k \+= 1"),
        ("y[i] = A[i,j] * column[j]", r"column.ravel\(\)"),
        ("y[g[i]] += x[i]", "write = to start from zeros"),
        ("while x[0] > 1: x[i] = x[i] / 2; m = x[0]", "assign it before the loop"),
        ("y[i] = int8(x[i]) * size(k) * long[k]", "3000.* does not fit in int8"),
        ("y[i] = topk(i, negative, x[i])", "negative is -1"),
        ("A[i,i+1] := 2", r"dimension 1 of A has extent 6; `where i \+ 1 < 6`"),
        ("for i: y[i] = x[i] + y[i-1]", "`where i - 1 >= 0`"),
    ],
)
def test_a_message_has_the_right_spelling(program, advice):
    every = {"A": A, "x": x, "g": g, "column": x[:, None], "long": np.ones(3000), "negative": np.int64(-1)}
    words = set(re.findall(r"\w+", program))
    with pytest.raises(sparsec.Error, match=advice):
        evaluate(program, {name: value for name, value in every.items() if name in words})


def test_a_list_that_is_read_shifted_on_the_left_is_one_shorter():
    states, expected = np.array([0, 2, 1, 2, 1, 1]), np.zeros((3, 3))
    np.add.at(expected, (states[:-1], states[1:]), 1)
    assert_equal(evaluate("C[s[t],s[t+1]] = 1.0", s=states, shapes={"C": (3, 3)}), expected)
    assert_equal(evaluate("C[s[t-1],s[t]] = 1.0 where t > 0", s=states, shapes={"C": (3, 3)}), expected)
    masked = evaluate("C[s[t],s[t+1]] = 1.0 where m[t]", s=states, m=np.ones(5, bool), shapes={"C": (3, 3)})
    assert_equal(masked, expected)
