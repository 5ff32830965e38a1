"""Unsorted and repeated entries, as SciPy's `@`, `tobsr` and indexing leave them."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.kernel import state_of
from sparsec.runtime.operands import adapt
from support.examples import assert_canonical, assert_equal, dense, first, large, used_by
from support.meter import Budget, measure


def jumbled(block, rows=40):
    """Its rows descend, and hold each block twice."""
    pattern = large(rows, rows, 10 * rows)
    segments = np.split(pattern.indices, pattern.indptr[1:-1])
    indices = np.concatenate([np.tile(segment[::-1], 2) for segment in segments])
    data, shape = dense(len(indices), block, block), (rows * block,) * 2
    if block == 1:
        return sp.csr_array((data.ravel(), indices, 2 * pattern.indptr), shape)
    return sp.bsr_array((data, indices, 2 * pattern.indptr), shape)


@pytest.mark.parametrize(
    ("program", "block", "reference"),
    first(
        4,
        [
            ("y[i,k] = A[i,j] * x[j,k]", 16, lambda a, x: a @ x),
            ("y[j] = A[i,j] * x[i,0]", 4, lambda a, x: a.T @ x[:, 0]),
            ("y[i] = A[i,j] * A[j,l] * x[l,0]", 1, lambda a, x: a @ (a @ x[:, 0])),
            ("t[i,k] = A[i,j] * x[j,k]; y[j,k] = A[i,j] * t[i,k]", 1, lambda a, x: a.T @ (a @ x)),
            ("y[i,k] = A[i,j] * x[j,k]", 9, lambda a, x: a @ x),
        ],
    ),
)
def test_linear_uses_need_no_sorted_copy(program, block, reference):
    A = jumbled(block, 200 // block)
    x = dense(A.shape[0], 32)
    kernel = sparsec.compile(program, A=A, x=x)
    assert not state_of(kernel).artifact().ordered
    assert_equal(kernel(A=A, x=x), reference(A.toarray(), x))


@pytest.mark.parametrize("block", [1, 3])
def test_a_second_use_that_is_not_linear_sees_the_sums(block):
    A = jumbled(block)
    a, before = A.toarray(), A.indices.copy()
    y = sparsec.evaluate("s[i] = A[i,j]; q[i] = sum(j, abs(A[i,j])); y[i] = s[i] + q[i]", A=A)
    assert_equal(y, a.sum(axis=1) + abs(a).sum(axis=1))
    assert_equal(A.indices, before)


@pytest.mark.parametrize("block", [1, 3])
def test_a_tensor_is_a_canonical_copy(block):
    A = jumbled(block)
    held = sparsec.tensor(A).to_scipy()
    assert_equal(held, A.toarray())
    assert held.nnz == A.nnz // 2
    assert not np.shares_memory(held.data, A.data)


@pytest.mark.parametrize("width", [(), (32,)])
def test_a_shuffled_list_of_edges_is_streamed_by_all_threads(width):
    A = large(300, 300, 40_000).tocoo()
    order = np.random.default_rng(0).integers(A.nnz, size=A.nnz)
    A, x = sp.coo_array((A.data[order], (A.row[order], A.col[order])), A.shape), dense(300, *width)
    kernel = sparsec.compile("y[i,k] = A[i,j] * x[j,k]" if width else "y[i] = A[i,j] * x[j]", A=A, x=x)
    for threads in (1, 3):
        assert_equal(kernel(A=A, x=x, threads=threads), A @ x)
    variant = state_of(kernel).variant()
    raw = tuple(replace(operand, raw=operand.format.is_sparse) for operand in variant.operands)
    streaming = state_of(kernel).family.artifact(replace(variant, operands=raw))
    assert not streaming.ordered
    assert "parallel(y_rf" in streaming.schedule


def test_diagonals_may_repeat_stop_short_or_miss_the_matrix():
    A = sp.dia_array((dense(5, 4), [2, -1, 0, 9, -4]), shape=(4, 6))
    expected = A.toarray() + np.diag(A.data[2], 0) @ np.eye(4, 6)
    A.offsets, A.data = np.r_[A.offsets, 0], np.vstack([A.data, A.data[2]])
    assert_equal(sparsec.evaluate("B[i,j] = A[i,j]", A=A), expected)


@pytest.mark.parametrize("schedule", ["", None])
def test_a_cursor_does_not_follow_unsorted_entries(schedule):
    D, A = sp.csr_array(([1.0, 2, 3], [2, 0, 1], [0, 3]), (1, 3)), sp.csr_array([[10.0, 20, 30]])
    y = sparsec.evaluate("y[i] = D[i,j] * (A[i,j] + 1)", D=D, A=A, schedule=schedule)
    assert y.tolist() == [1 * 31 + 2 * 11 + 3 * 21]


@pytest.mark.parametrize("format", ["csr", "coo"])
@pytest.mark.parametrize("is_raw", [False, True])
def test_a_sparse_result_of_inner_sums_comes_in_order(format, is_raw):
    A, U = jumbled(1).asformat(format), dense(40, 32)
    operand = replace(adapt("A", A), raw=is_raw)
    S = sparsec.evaluate("S[i,j] = A[i,j] * U[i,k] * U[j,k]", A=operand, U=U)
    assert_canonical(S)
    assert_equal(S, A.toarray() * (U @ U.T))


def test_many_unsorted_operands_share_one_variant():
    A = jumbled(1).tocoo()
    kernel = sparsec.compile("R[a,e] = A[a,b] * B[b,c] * C[c,d] * D[d,e]", dict.fromkeys("ABCD", A))
    assert_equal(kernel(dict.fromkeys("ABCD", A)), np.linalg.matrix_power(A.toarray(), 4))
    assert state_of(kernel).family.artifact.cache_info().currsize == 1


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.parametrize(
    ("program", "reference"),
    [("r[i] = A[i,i]", np.diag), ("r = A[i,j] where j == i + 1", partial(np.trace, offset=1))],
)
def test_a_diagonal_needs_no_sorted_copy(program, reference, layout, monkeypatch):
    A = jumbled(1).asformat(layout)
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(sparsec.evaluate(program, A=A), reference(A.toarray()))


@pytest.mark.parametrize(
    ("program", "reference"),
    [("y[i] = A[i,7]", lambda a: a[:, 7]), ("y[j] = A[7,j] * A[8,j]", lambda a: a[7] * a[8])],
)
def test_a_slice_of_a_list_needs_no_sorted_copy(program, reference, monkeypatch):
    A = jumbled(1).tocoo()
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(sparsec.evaluate(program, A=A), reference(A.toarray()))


@pytest.mark.parametrize(
    ("program", "function"),
    [
        ("y[j] = A[i,j] * X[i,f] * w[f]", np.positive),
        ("y[j] = A[i,j] * tanh(sum(f, X[i,f] * w[f]))", np.tanh),
    ],
)
def test_the_work_for_a_row_is_not_repeated_for_each_shuffled_entry(program, function):
    rows = large(200, 200, 10_000).tocoo()
    order = np.random.default_rng(0).permutation(rows.nnz)
    A = sp.coo_array((rows.data[order], (rows.row[order], rows.col[order])), rows.shape)
    operands = {"A": A, "X": dense(200, 256), "w": dense(256)}
    measure(program, operands, Budget(points=10 * A.nnz, bytes=10**7))
    expected = A.T @ function(operands["X"] @ operands["w"])
    np.testing.assert_allclose(sparsec.evaluate(program, operands), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("program", "reference"),
    [
        ("B[i,j] = A[i,j] where x[i] > 1", lambda a, x: (x[:, None] > 1) * a),
        ("y[j] = A[3,j] where x[j] > 1", lambda a, x: a[3] * (x > 1)),
    ],
)
def test_a_selection_adds_up_the_entries_as_they_come(program, reference):
    A, x = jumbled(1), 2.0 ** (np.arange(40) % 3)
    kernel = sparsec.compile(program, A=A, x=x)
    assert_equal(kernel(A=A, x=x), reference(A.toarray(), x))
    assert any(o.raw for call in state_of(kernel).dispatcher.calls.values() for o in call.variant.operands)


def test_a_map_sees_the_sums_of_duplicates():
    A = sp.coo_array(([2.0, 5, -1], ([1, 0, 1], [1, 0, 1])), shape=(3, 3))
    assert sparsec.evaluate("B[i,j] = A[i,j] / x[j]", A=A, x=np.zeros(3)).data.tolist() == [np.inf, np.inf]


@pytest.mark.parametrize("threads", [1, 2])
def test_partial_sums_are_combined_once_for_a_row_that_repeats(threads):
    n, rng = 400, np.random.default_rng(0)
    A = sp.coo_array((np.ones(2 * n), rng.integers(0, n, (2, 2 * n))), (n, n))
    T, z = rng.integers(-3, 4, (2, n, n)).astype(float)
    result = sparsec.evaluate("y[i] = A[i,l] * (T[i,j] + z[l,j]) * z[l,j]", A=A, T=T, z=z, threads=threads)
    np.testing.assert_array_equal(result, (A @ z * T).sum(1) + A @ (z * z).sum(1))


@pytest.mark.parametrize("dtype", first(1, [np.float64, np.complex64, np.int16]))
def test_blocks_are_put_in_order_whole_and_keep_the_signs_of_their_zeros(dtype):
    A = jumbled(3)
    A = sp.bsr_array((-(A.data > 0).astype(dtype), A.indices, A.indptr), A.shape)
    kernel = sparsec.compile("B[i,j] = A[i,j]", A=replace(adapt("A", A), raw=True))
    assert "a workspace for a row of blocks" in kernel.explain()
    result, expected = sparsec.evaluate("B[i,j] = A[i,j]", A=A), A.copy()
    expected.sum_duplicates()
    assert_canonical(result)
    assert result.data.tobytes() == expected.data.tobytes()


@pytest.mark.parametrize(
    ("program", "reference"),
    [
        ("Y[i,k] = A[i,j] * X[j,k]", lambda a, x: a @ x),
        ("y[i] = A[i,j] * A[j,k] * A[k,i]", lambda a, x: (a @ a @ a).diagonal()),
    ],
)
def test_a_shuffled_list_is_sorted_for_wide_rows_and_for_paths(program, reference):
    A, X = large(3000, 3000, 30_000).T.tocoo(), dense(3000, 200)
    kernel = sparsec.compile(program, operands := used_by(program, {"A": A, "X": X}))
    assert_equal(kernel(operands), reference(A, X))
    decided = [call.streams for call in state_of(kernel).dispatcher.calls.values() if call.streams]
    assert decided == [{("A", False): False}]


@pytest.mark.parametrize(
    ("program", "dtype", "reference"),
    first(
        3,
        [
            ("y[i] = A[i,j] * x[j]", np.int32, lambda a, x: a @ x),
            ("y[i] = sum(j, A[i,j])", np.int16, lambda a, x: a.sum(1)),
            ("y[j] = conj(A[i,j]) * x[i]", np.complex128, lambda a, x: a.conj().T @ x),
            ("y[i] = imag(A[i,j]) * x[j]", np.complex64, lambda a, x: a.imag @ x),
        ],
    ),
)
def test_a_cast_or_a_part_of_each_entry_needs_no_sorted_copy(program, dtype, reference, monkeypatch):
    A, x = jumbled(1), dense(40)
    A.data = (A.data * (3 + 2j) if np.dtype(dtype).kind == "c" else abs(A.data)).astype(dtype)
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(sparsec.evaluate(program, used_by(program, {"A": A, "x": x})), reference(A.toarray(), x))


@pytest.mark.parametrize(
    ("values", "total"),
    [(np.int8([100, 100]), -56), (np.uint8([200, 100]), 44), (np.int64([2**60 + 1, -(2**60)]), 1)],
)
def test_duplicates_wrap_and_cancel_before_they_are_cast(values, total):
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", formats={"A": "coo"})
    for data, expected in ((np.ones_like(values), 2), (values, total)):
        A = sp.coo_array((data, ([0, 0], [0, 0])), (1, 1))
        assert kernel(A=A, x=np.ones(1)).tolist() == [expected]


@pytest.mark.parametrize("layout", ["csr", "bsr", "coo"])
def test_a_bound_pattern_moves_its_values_only_where_their_order_matters(layout, monkeypatch):
    A, x = large(40, 40, 400)[:, np.random.default_rng(0).permutation(40)], dense(40)
    A = A.tobsr((2, 2)) if layout == "bsr" else A.asformat(layout)
    linear, other = (
        sparsec.compile(program).bind(A=sparsec.pattern(A))
        for program in ("y[i] = A[i,j] * x[j]", "y[i] = sum(j, abs(A[i,j]) * x[j])")
    )
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(other(A=A.data, x=x), abs(A.toarray()) @ x)
    monkeypatch.delattr("sparsec.runtime.pattern._added_up")
    for values in (A.data, A):
        assert_equal(linear(A=values, x=x), A @ x)


@pytest.mark.parametrize(
    ("program", "reference"),
    first(
        3,
        [
            ("y[e] = A[p[e],j] * x[j]", lambda a, x, p: (a @ x)[p]),
            ("y[i] = A[i,j] * x[j] + B[i,j] * x[j] + C[j,i] * x[j]", lambda a, x, p: (2 * a + a.T) @ x),
            ("y[i] = any(j, M[i,j] & (x[j] > 2))", lambda a, x, p: (a > 0) @ (x > 2)),
            ("t[i] = A[i,j] * x[j]; y[e] = t[p[e]]", lambda a, x, p: (a @ x)[p]),
            ("y[i] = max(j, x[j] where M[i,j])", lambda a, x, p: np.where(a > 0, x, -np.inf).max(1)),
        ],
    ),
)
def test_shuffled_lists_need_no_sorted_copy(program, reference, monkeypatch):
    A, x, p = large(3000, 3000, 30_000).T.tocoo(), dense(3000), np.arange(0, 3000, 30)
    # Each entry comes twice, and the second is False.
    M = sp.coo_array((np.r_[A.data > 0, np.zeros(A.nnz, bool)], np.tile(A.coords, 2)), A.shape)
    operands = used_by(program, {"A": A, "B": A, "C": A, "M": M, "x": x, "p": p})
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(sparsec.evaluate(program, operands), reference(A.toarray(), x, p))


def test_a_bound_pattern_adds_its_duplicates_up_first():
    A = sp.coo_array(([1.0, 0], ([0, 0], [0, 0])), (1, 1))
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]").bind(A=sparsec.pattern(A))
    for values in (A.data, A):
        assert kernel(A=values, x=np.array([np.inf])).tolist() == [np.inf]


@pytest.mark.parametrize("layout", ["csr", "coo"])
@pytest.mark.parametrize(
    ("program", "reference"),
    [
        ("R[i,j] = A[i + 3,j + 10]", lambda a, x: a[3:, 10:]),
        ("y[i] = A[i,j + 10] * x[j]", lambda a, x: a[:, 10:] @ x),
    ],
)
def test_a_window_needs_no_sorted_copy(program, reference, layout, monkeypatch):
    A, x = jumbled(1).asformat(layout), dense(30)
    monkeypatch.delattr("sparsec.runtime.dispatch._copier")
    assert_equal(sparsec.evaluate(program, used_by(program, {"A": A, "x": x})), reference(A.toarray(), x))
