"""A banded matrix is reduced along its diagonals: SciPy's DIA where it lies, and a bound one repacked."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.formats.diagonals import Diagonals
from support.examples import assert_equal, dense, used_by

SPMV = "y[i] = A[i,j] * x[j]"


def banded(shape, offsets):
    """The places that lie off the matrix hold NaN, which must never be read."""
    data, columns = np.random.default_rng(0).integers(1, 9, (len(offsets), shape[1])), np.arange(shape[1])
    rows = columns - np.array(offsets)[:, None]
    return sp.dia_array((np.where((rows >= 0) & (rows < shape[0]), data, np.nan), offsets), shape)


def stencil(side):
    line = sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=(side, side))
    return sp.csr_array(sp.kronsum(line, line))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (SPMV, lambda A, x, z, X: A @ x),
        ("y[j] = A[i,j] * z[i]", lambda A, x, z, X: A.T @ z),
        ("y[i] = z[i] - A[i,j] * x[j]", lambda A, x, z, X: z - A @ x),
        ("Y[i,k] = A[i,j] * X[j,k]", lambda A, x, z, X: A @ X),
        (
            "y[i] = sum(j, A[i,j] ** 2 * j where j > i)",
            lambda A, x, z, X: sp.triu(A, 1).power(2) @ np.arange(len(x)),
        ),
    ],
)
def test_scipys_diagonals_in_any_order_and_shape(program, expected):
    for shape in [(5000, 4100), (4100, 5000)]:
        A = banded(shape, [0, 3000, -1, 1, -4099, 7])
        every = {"A": A, "x": dense(shape[1]), "z": dense(shape[0]), "X": dense(shape[1], 3)}
        operands = {name: value for name, value in every.items() if f"{name}[" in program}
        kernel = sparsec.compile(program, operands)
        assert "by_diagonals" in str(kernel.schedule)
        assert_equal(kernel(operands, threads=2), expected(**every | {"A": A.tocsr()}))


def test_they_are_not_copied_and_edits_are_seen():
    A, x = banded((20_000, 20_000), [-1, 0, 1, 5, 9]), dense(20_000)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    kernel(A=A, x=x)
    tracemalloc.start()
    kernel(A=A, x=x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < A.data.nbytes / 2
    A.data[:], A.offsets[1] = 2, -3
    assert_equal(kernel(A=A, x=x), A.tocsr() @ x)
    A.offsets[1] = -1  # twice the same diagonal
    assert_equal(kernel(A=A, x=x), A @ x)


def test_diagonals_that_end_early_are_not_spelled_out():
    A, x = sp.dia_array((np.ones((5, 100)), np.arange(5)), shape=(100, 40_000)), dense(40_000)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    assert "by_diagonals" not in str(kernel.schedule)
    assert_equal(kernel(A=A, x=x), A @ x)


@pytest.mark.parametrize("format", ["csr", "csc", "coo"])
def test_the_gaps_of_a_bound_stencil_stay_absent(format):
    A, x = stencil(50), dense(2500)
    x[49], A.data[7] = np.inf, np.array(-1).view(np.float64)  # the NaN that marks a gap
    kernel = sparsec.compile(SPMV, A=A.asformat(format), x=x).bind(A=A.asformat(format))
    assert "by_diagonals" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(x=x), A @ x, atol=1e-12)
    assert pickle.loads(pickle.dumps(kernel)).source == kernel.source


@pytest.mark.parametrize("steps", ["", "reorder(i, d)", "split(i, io, ii, 8); vectorize(ii)"])
def test_no_schedule_reads_off_the_matrix(steps):
    A, x = banded((30, 21), [20, -29, 0]), dense(21)
    assert_equal(sparsec.evaluate(SPMV, A=A, x=x, schedule=f"by_diagonals(y); {steps}"), A.tocsr() @ x)


def test_the_step_is_refused_where_nothing_is_reduced():
    with pytest.raises(sparsec.ScheduleError, match="reduces one sparse operand"):
        sparsec.compile("B[i,j] = 2 * A[i,j]", formats={"A": "dia"}, schedule="by_diagonals(B)")


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("r[i] = A[i,i]", lambda A: A.diagonal()),
        ("r = A[i,j]", lambda A: A.sum()),
        ("R[i,j] = 2 * A[i,j]", lambda A: 2 * A),
        ("R[i,k] = A[i,j] * A[j,k]", lambda A: A @ A),
    ],
)
def test_other_uses_read_the_diagonals_where_they_lie(program, expected):
    for offsets in [-299, -1, 0, 7], [7, 0, -1, 5], [-2, -1, 1, 2]:
        kernel = sparsec.compile(program, A=(A := banded((300, 300), offsets)))
        assert "A is read diagonal by diagonal" in kernel.explain()
        assert_equal(kernel(A=A), expected(A.tocsr()))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("R[i,l] = D[i,j] * A[j,k] * D[k,l]", lambda D, A: D @ A @ D),
        ("R[i,k] = A[i,j] * D[k,j]", lambda D, A: A @ D.T),
        ("r[i] = 1 - sum(j, k, D[i,j] * A[j,k])", lambda D, A: 1 - (D @ A).sum(axis=1)),
        ("r = D[i,j] * A[j,i]", lambda D, A: (D @ A).trace()),
    ],
)
def test_a_diagonal_matrix_is_a_vector_of_factors(program, expected):
    A, D = stencil(20), sp.diags_array(dense(400))
    kernel = sparsec.compile(program, D=D, A=A)
    assert "main_diagonal" in str(kernel.schedule)
    assert "workspace" not in kernel.explain()
    for other in D, banded((400, 400), [1]), D:  # one kernel tells them apart
        assert_equal(kernel(D=other, A=A), expected(other.tocsr(), A))


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("s = min(i, D[i,i])", 2),
        ("s = prod(i, D[i,i])", 120),
        ("s = argmin(i, D[i,i])", 0),
        ("s = sum(i, j, stored(D[i,j]))", 4),
        ("s = sum(i, j, (D[i,j] - 1) ** 2)", 42),
        ("s = mean(i, j, D[i,j] where stored(D[i,j]))", 3.5),
        ("y[i] = D[i,j] * (1 + D[i+1,j])", [2, 3, 4]),
        ("y[i] = D[i,j] * (1 + D[i,j+1])", [2, 3, 4, 0]),
    ],
)
def test_a_diagonal_matrix_in_counts_and_windows(program, expected):
    np.testing.assert_array_equal(sparsec.evaluate(program, D=sp.diags_array([2.0, 3, 4, 5])), expected)


def test_a_kernel_that_is_tuned_on_a_diagonal_matrix_takes_any_other():
    D, other, x = sp.diags_array(dense(9)), banded((9, 9), [0, 1]), dense(9)
    tuned = sparsec.compile(SPMV, A=D, x=x).tune(A=D, x=x, budget=0)
    for kernel in tuned, pickle.loads(pickle.dumps(tuned)):
        assert "main_diagonal" in str(kernel.schedule)
        for A in D, other, other.tocsr():
            assert_equal(kernel(A=A, x=x), A @ x)


def test_main_diagonal_refuses_a_matrix_with_another():
    with pytest.raises(sparsec.ScheduleError, match="stores only its main diagonal"):
        sparsec.evaluate(SPMV, A=banded((9, 9), [0, 1]), x=dense(9), schedule="main_diagonal(y)")


def test_a_schedule_that_copies_diagonals_to_rows_serves_once_they_are_bound():
    A, program = sp.diags_array([1.0, 2], offsets=[0, 1], shape=(5, 5)), "C[i,k] = A[i,j] * B[j,k]"
    kernel = sparsec.compile(program, A=A, B=A.tocsr(), schedule='convert(A, "csr"); by_diagonals(A_copy)')
    assert_equal(kernel.bind(A=A)(B=A.tocsr()), (A @ A).tocsr())


def test_diagonals_stay_where_they_lie_though_the_matrix_is_also_read_by_columns(monkeypatch):
    A = banded((3000, 3000), [-50, 0, 1])
    monkeypatch.delattr(Diagonals, "pack")
    assert_equal(sparsec.evaluate("C[i,j] = A[i,j] + A[j,i]", A=A), A.tocsr() + A.tocsr().T)


def test_short_diagonals_stay_diagonals_once_they_are_bound():
    A, x = banded((4000, 3000), [-3500, 0, 2500, 2900]), dense(3000)
    kernel = sparsec.compile(SPMV, A=A, x=x).bind(A=A)
    assert "by_diagonals" in str(kernel.schedule)
    assert_equal(kernel(x=x), A @ x)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("s = sum(i, j, A[i,j] ** 2)", lambda A, x, z: A.power(2).sum()),
        ("s = z[i] * A[i,j] * x[j]", lambda A, x, z: z @ (A @ x)),
        ("s = min(i, j, A[i,j] where stored(A[i,j]))", lambda A, x, z: A.data.min()),
    ],
)
def test_long_diagonals_are_reduced_in_vectors_that_keep_to_the_matrix(program, expected):
    A, x, z = banded((9001, 8000), [-8998, -130, 0, 3, 7990]), dense(8000), dense(9001)
    operands = used_by(program, {"A": A, "x": x, "z": z})
    kernel = sparsec.compile(program, operands)
    assert "vectorize(s_rf" in str(kernel.schedule)
    assert_equal(kernel(operands), expected(A.tocsr(), x, z))


@pytest.mark.parametrize(
    ("test", "kept"),
    [("j < i", lambda k: k < 0), ("j != i", lambda k: k != 0), ("abs(i - j) <= 1", lambda k: abs(k) <= 1)],
)
def test_a_test_of_the_distance_picks_whole_diagonals(test, kept):
    A, x, offsets = banded((9000, 9000), [-90, -1, 0, 1, 90]), dense(9000), np.array([-90, -1, 0, 1, 90])
    kernel = sparsec.compile(f"{SPMV} where {test}", A=A, x=x)
    assert "vectorize(y.ii)" in str(kernel.schedule)
    assert_equal(kernel(A=A, x=x), sp.dia_array((A.data[kept(offsets)], offsets[kept(offsets)]), A.shape) @ x)


def test_a_bound_matrix_keeps_its_diagonals_for_a_single_column():
    A, X = banded((9000, 9000), [-90, 0, 1]), dense(9000, 1)
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X).bind(A=A)
    assert "by_diagonals" in str(kernel.schedule)
    assert_equal(kernel(X=X), A @ X)


def test_sides_whose_difference_would_overflow_are_compared_as_they_stand():
    A, x, far = banded((400, 407), [-3, 0, 5]), dense(407), 2**63 - 1000
    assert_equal(sparsec.evaluate(f"{SPMV} where i + {far} > j - {far}", A=A, x=x), A @ x)


@pytest.mark.parametrize("layout", ["dia", "(i, j) -> (i: dense, j: diagonal)"])
def test_the_schedule_of_a_bound_diagonal_tensor_applies_before_it_is_bound(layout):
    D, x = sparsec.tensor(sp.diags_array([1.0, 2, 3]), layout), np.array([4.0, 5, 6])
    schedule = sparsec.compile("y[i] = D[i,j] * x[j]", D=D, x=x).bind(D=D).schedule
    assert "main_diagonal" in str(schedule)
    assert sparsec.evaluate("y[i] = D[i,j] * x[j]", D=D, x=x, schedule=schedule).tolist() == [4, 10, 18]
