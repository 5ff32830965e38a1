"""A subscript that is computed from coordinates costs the entries that it is used at."""

from contextlib import nullcontext

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, assert_same_entries, dense, first, large, used_by
from support.meter import Budget, measure

N, GROUPS = 5000, 6
RNG = np.random.default_rng(4)
A, B, x = large(N, N, 4 * N), large(N, N, 4 * N, seed=1), dense(N)
g, t = RNG.integers(0, GROUPS, N), dense(GROUPS**2)
C, BOTH = A.tocoo(), (A + B).tocoo()
OPERANDS = {"A": A, "B": B, "x": x, "g": g, "t": t}
BUDGET = Budget(points=40 * N, bytes=10**7)


def row_sums(matrix, factors):
    return np.bincount(matrix.row, matrix.data * factors, N)


@pytest.mark.parametrize(
    ("program", "shapes", "expected"),
    [
        ("y[i] = A[i,j] * t[6 * g[i] + g[j]]", None, row_sums(C, t[6 * g[C.row] + g[C.col]])),
        ("y[i] = (A[i,j] + B[i,j]) * x[abs(i - j)]", None, row_sums(BOTH, x[abs(BOTH.row - BOTH.col)])),
        ("D[i,j] = x[abs(i - j)]; y[i] = A[i,j] * D[i,j]", None, row_sums(C, x[abs(C.row - C.col)])),
        ("y[abs(i - j)] = A[i,j]", {"y": (N,)}, np.bincount(abs(C.row - C.col), C.data, N)),
        ("y[i] = A[i,4999 - j] * x[j]", None, A @ x[::-1]),
    ],
)
def test_a_dense_result(program, shapes, expected):
    assert_equal(measure(program, used_by(program, OPERANDS), BUDGET, shapes=shapes).result, expected)


@pytest.mark.parametrize(
    ("program", "options", "expected"),
    [
        ("R[i,j] = A[4999 - i, 4999 - j]", {}, A[::-1, ::-1]),
        ("R[i,j] = A[i, 4999 - 2 * j]", {}, A[:, ::-2]),
        (
            "R[minimum(i, j), maximum(i, j)] = A[i,j]",
            {"shapes": {"R": (N, N)}, "formats": {"R": "csr"}},
            sp.triu(A) + sp.tril(A, -1).T,
        ),
    ],
)
def test_a_sparse_result(program, options, expected):
    assert_same_entries(measure(program, {"A": A}, BUDGET, **options).result, expected)


def test_it_has_to_be_in_range_at_the_entries_alone():
    program, near = "y[i] = A[i,j] * t[abs(i - j)]", sp.eye_array(N, k=3, format="csr")
    assert_equal(sparsec.evaluate(program, A=near, t=t), near @ np.full(N, t[3]))
    with pytest.raises(sparsec.OperandError, match=r"abs\(i - j\)"):
        sparsec.evaluate(program, A=A, t=t)


def test_a_backward_read_may_be_guarded():
    result = sparsec.evaluate("y[i] = sum(j, A[i,100 - j] * x[j] where j <= 100)", A=A, x=x)
    assert_equal(result, A[:, 100::-1] @ x[:101])


def test_rows_that_are_shifted_by_their_own_amounts():
    options, columns = {"sizes": {"j": N - GROUPS}}, C.col - g[C.row]
    kept = (columns >= 0) & (columns < N - GROUPS)
    expected = sp.coo_array((C.data[kept], (C.row[kept], columns[kept])), (N, N - GROUPS))
    result = measure("R[i,j] = A[i,j + g[i]]", {"A": A, "g": g}, BUDGET, **options).result
    assert_same_entries(result, expected)
    for shift, fits in (
        (-1, False),
        (GROUPS, True),
        (GROUPS + 1, False),
        (2**63 - 1, False),
        (-(2**63), False),
    ):
        with nullcontext() if fits else pytest.raises(sparsec.OperandError, match=r"j \+ g\[i\]"):
            sparsec.evaluate("R[i,j] = A[i,j + g[i]]", A=A, g=np.r_[shift, g[1:]], **options)


def test_the_sums_of_the_diagonals():
    program, upper = "y[k] = sum(i, A[i,i + k] where i + k < n)", sp.triu(C)
    result = measure(program, {"A": A, "n": N}, BUDGET, sizes={"k": N}).result
    assert_equal(result, np.bincount(upper.col - upper.row, upper.data, N))
    with pytest.raises(sparsec.OperandError, match=r"i \+ k"):
        sparsec.evaluate(program, A=A, n=N + 1, sizes={"k": N})


def test_a_convolution_of_sparse_vectors():
    u, v = (sp.coo_array(matrix[1:20].sum(0)) for matrix in (A, B))
    program = "y[k] = u[i] * v[k - i] where (k >= i) & (k - i < 5000)"
    result = measure(program, {"u": u, "v": v}, BUDGET, sizes={"k": 2 * N - 1}).result
    assert_equal(result, np.convolve(u.toarray(), v.toarray()))


def test_absent_entries_look_up_element_0_in_bulk():
    codes, table = A.astype(int), dense(N, GROUPS + 2)
    cost = measure("y[i] = sum(j, t[A[i,j]])", {"A": codes, "t": t}, BUDGET)
    assert_equal(cost.result, N * t[0] + np.bincount(C.row, t[codes.data] - t[0], N))
    cost = measure("y[i] = sum(j, W[j,A[i,j]])", {"A": codes, "W": table}, Budget(points=80 * N))
    changes = table[C.col, codes.data] - table[C.col, 0]
    assert_equal(cost.result, table[:, 0].sum() + np.bincount(C.row, changes, N))


@pytest.mark.parametrize(("program", "length"), [("t[A[i,j]]", 0), ("t[A[i,j]]", 2), ("t[A[i,j] - 1]", 9)])
def test_a_look_up_by_entries_is_checked_at_absent_points_too(program, length):
    with pytest.raises(sparsec.OperandError, match="out of range"):
        sparsec.evaluate(f"y[i] = sum(j, {program})", A=sp.csr_array([[0, 2], [1, 0]]), t=np.ones(length))


@pytest.mark.parametrize(("program", "row"), [("y[j] = A[r,j]", A[[7]]), ("y[i] = A[i,r]", A[:, [7]].T)])
def test_a_passed_slice_of_unsorted_entries_needs_no_copy(program, row):
    shuffled = sp.coo_array((np.tile(C.data, 2), (np.tile(C.row, 2), np.tile(C.col, 2))), A.shape)
    cost = measure(program, {"A": shuffled, "r": 7}, Budget(bytes=3 * x.nbytes))
    assert_equal(cost.result, 2 * row.toarray()[0])
    assert_equal(sparsec.evaluate(program, A=shuffled, r=7 - N), cost.result)
    for outside in (-N - 1, N):
        with pytest.raises(sparsec.OperandError, match=str(outside)):
            sparsec.evaluate(program, A=shuffled, r=outside)


@pytest.mark.parametrize(
    "program",
    [
        "R[i,k] = A[i,j] * (B[j,k] where B[j,k] > 99)",
        "T[j,k] = B[j,k] where B[j,k] > 99; R[i,k] = A[i,j] * T[j,k]",
    ],
)
def test_a_product_skips_the_entries_that_a_test_has_dropped(program):
    left, right = large(1000, 1000, 60_000), large(1000, 1000, 60_000, seed=1)
    right.data[::100] = 100
    cost = measure(program, {"A": left, "B": right}, Budget(points=10 * left.nnz))
    assert_same_entries(cost.result, left @ (right * (right > 99)))
    kernel = sparsec.compile(program, A=left, B=right)
    assert sparsec.compile(program, A=left, B=right, schedule=str(kernel.schedule)).source == kernel.source


def test_a_gather_beside_a_look_up_is_checked_in_empty_rows():
    with pytest.raises(sparsec.OperandError, match=r"g\[0\] is 6"):
        sparsec.evaluate(
            "y[i] = sum(j, W[A[i,j],g[i]])", A=A.astype(int), W=dense(9, GROUPS), g=np.r_[6, g[1:]]
        )


def test_a_guard_with_a_sum_spares_a_slice_of_unsorted_entries():
    shuffled = sp.coo_array((C.data[::-1], (C.row[::-1], C.col[::-1])), A.shape)
    result = sparsec.evaluate("y[i] = A[i,r] where r < sum(k, t[k] * 0)", A=shuffled, r=N, t=t)
    assert_equal(result, np.zeros(N))


@pytest.mark.parametrize(
    "program",
    first(
        1, ["y[i,c] = sum(j, x[j] where R[i,j] == c)", "y[i,c] = (R[i,j] == c) * x[j]", "y[i,R[i,j]] = x[j]"]
    ),
)
def test_a_histogram_counts_the_absent_points_together(program):
    n, rng = 3000, np.random.default_rng(2)
    R, x = (5 * sp.random_array((n, n), density=0.002, format="csr", rng=rng)).astype(int), rng.random(n)
    cost = measure(program, {"R": R, "x": x}, Budget(points=200 * n), shapes={"y": (n, 5)})
    np.testing.assert_allclose(
        cost.result, np.transpose([(R.toarray() == c) @ x for c in range(5)]), atol=1e-9
    )


p, q = RNG.integers(0, N, (2, N))
WRITTEN = {
    "T[i,j] = A[i,j] + A[j,i]": A + A.T,
    "T[j,i] = A[i,j]": A.T.tocsr(),
    "T[i,j] = A[i,j] where A[i,j] > 0": A * (A > 0),
}
READ = {
    "y[i] = T[p[i],q[j]] * x[j]": lambda T: T[p][:, q] @ x,
    "y[i] = T[4999 - i,4999 - j] * x[j]": lambda T: T[::-1, ::-1] @ x,
    "y[i] = sum(j, x[j] where T[p[i],q[j]] > 0)": lambda T: (T[p][:, q] > 0) @ x,
    "y[i] = sum(j, stored(T[p[i],q[j]]))": lambda T: np.diff(T[p][:, q].indptr).astype(np.int64),
    "y[i] = max(j, T[p[i],q[j]])": lambda T: T[p][:, q].max(1).toarray(),
}


@pytest.mark.parametrize(("read", "written"), first(4, [(r, w) for w in WRITTEN for r in READ]))
def test_a_temporary_is_gathered_from_at_the_cost_of_its_entries(read, written):
    program = f"{written}; {read}"
    cost = measure(program, used_by(program, OPERANDS | {"p": p, "q": q}), Budget(200 * N, 10**7))
    assert_equal(cost.result, READ[read](WRITTEN[written]))


def test_a_test_of_gathered_columns_may_be_guarded():
    some, program = np.where(q % 2, q, -1), "y[i] = sum(j, x[j] where (q[j] >= 0) & (A[p[i],q[j]] > 0))"
    cost = measure(program, {"A": A, "x": x, "p": p, "q": some}, BUDGET)
    assert_equal(cost.result, (A[p][:, q] > 0) @ (x * (some >= 0)))
    with pytest.raises(sparsec.OperandError, match="q"):
        sparsec.evaluate("y[i] = sum(j, x[j] where A[p[i],q[j]] > 0)", A=A, x=x, p=p, q=some)


def test_a_schedule_for_the_loops_of_a_gathered_test_still_fits():
    program = "y[i] = sum(j, x[j] where stored(A[i,q[j]]))"
    result = sparsec.evaluate(program, A=A[:9], q=q, x=x, schedule="split(j, jo, ji, 8)")
    assert_equal(result, sp.csr_array((np.ones(A.nnz), A.indices, A.indptr), A.shape)[:9][:, q] @ x)
