"""A subscript that is computed from coordinates costs the entries that it is used at."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, assert_same_entries, dense, large, used_by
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
