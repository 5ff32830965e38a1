"""Built-in and users' micro-kernels."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, entry_point, first, holey

SPMM = "Y[i,k] = A[i,j] * X[j,k]"


def tensorized(program, schedule, call, definitions=(), **operands):
    kernel = sparsec.compile(program, operands, schedule=schedule, definitions=definitions)
    assert call in entry_point(kernel)
    return kernel(operands)


@pytest.mark.parametrize(
    ("block", "width", "dtype"),
    first(1, [((1, 3), 19, "float32"), ((6, 4), 8, "float64"), ((2, 3), 5, "int32"), ((1, 1), 1, "float64")]),
)
def test_gemm_on_blocks(block, width, dtype):
    a, X = holey(18, 12, dtype=dtype, density=0.2), dense(12, width, dtype=dtype)
    a[6:12] = 0
    A = sp.bsr_array(a, blocksize=block)
    assert_equal(tensorized(SPMM, 'tensorize(i_inner, "gemm")', "sc_gemm", A=A, X=X), a @ X)


@pytest.mark.long
def test_gemm_on_a_padded_shape_and_a_transposed_operand():
    a, X = holey(7, 8), dense(5, 8).T
    A = sparsec.tensor(a, "bsr(2,3)")
    assert_equal(tensorized(SPMM, 'tensorize(i_inner, "gemm")', "sc_gemm", A=A, X=X), a @ X)


def test_gemm_with_a_remainder_in_every_loop():
    A, X = dense(9, 11), dense(11, 13)
    schedule = """
        split(i, io, ii, 4); split(j, jo, ji, 3); split(k, ko, ki, 8)
        reorder(io, ko, jo, ii, ji, ki); blockize(ii); tensorize(ii, "gemm")
    """
    assert_equal(tensorized(SPMM, schedule, "sc_gemm", A=A, X=X), A @ X)


def test_gemv():
    a, x = holey(12, 10), dense(10)
    A = sp.bsr_array(a, blocksize=(3, 5))
    assert_equal(tensorized("y[i] = A[i,j] * x[j]", 'tensorize(i_inner, "gemv")', "sc_gemv", A=A, x=x), a @ x)


def test_dot_into_a_sparse_result():
    S, U, V = csr(7, 9), dense(7, 13), dense(9, 13)
    program = "T[i,j] = U[i,k] * V[j,k] where stored(S[i,j])"
    result = tensorized(program, 'tensorize(k, "dot")', "sc_dot", S=S, U=U, V=V)
    assert_equal(result, np.where(S.toarray() != 0, U @ V.T, 0))


def test_axpy_with_a_remainder():
    A, X = csr(7, 9), dense(9, 21)
    schedule = 'split(k, ko, ki, 8); tensorize(ki, "axpy")'
    assert_equal(tensorized(SPMM, schedule, "sc_axpy", A=A, X=X), A @ X)


def row_loop(statement):
    return f"for (int64_t q = 0; q < n; q++) {{ {statement} }}"


def scaled_row(**reset):
    update = row_loop("y[q * y_n] += a[0] * x[q * x_n];")
    return sparsec.Intrinsic("row", "y[n] += a * x[n]", update=update, **reset)


WITH_INIT = scaled_row(init=row_loop("y[q * y_n] = 0;"))
WITH_COMPUTE = scaled_row(compute=row_loop("y[q * y_n] = a[0] * x[q * x_n];"))


@pytest.mark.parametrize(("intrinsic", "phase"), [(WITH_INIT, "init"), (WITH_COMPUTE, "compute")])
@pytest.mark.parametrize(
    ("format", "schedule"),
    [
        ("csr", 'tensorize(k, "row")'),
        ("dcsr", 'tensorize(k, "row")'),
        ("csr", 'split(k, ko, ki, 4); reorder(ko, j); tensorize(ki, "row")'),
    ],
)
def test_a_users_intrinsic_resets_empty_rows(intrinsic, phase, format, schedule):
    a, X, out = holey(7, 9), dense(9, 6), np.full((7, 6), np.nan)
    A = sparsec.tensor(a, format)
    kernel = sparsec.compile(SPMM, A=A, X=X, schedule=schedule, definitions=[intrinsic])
    # Where the loops skip rows, the init is a pass of its own, which leaves `compute` nothing to do.
    assert (f"row_{phase}" in entry_point(kernel)) == ((format, phase) != ("dcsr", "compute"))
    assert_equal(kernel(A=A, X=X, out=out), a @ X)


def test_compute_runs_on_the_first_visit_and_never_on_an_empty_row():
    marked = scaled_row(compute=row_loop("y[q * y_n] = 1000 * a[0] * x[q * x_n];"))
    A, X = sp.csr_array(np.array([[0.0, 0, 0], [0, 2, 3], [0, 0, 5]])), np.ones((3, 2))
    Y = sparsec.evaluate(SPMM, A=A, X=X, schedule='tensorize(k, "row")', definitions=[marked])
    assert Y[:, 0].tolist() == [0, 2003, 5000]


@pytest.mark.long
def test_compute_under_a_merge_and_onto_an_old_value():
    A, B, X, Y = csr(7, 9), csr(7, 9, seed=1), dense(9, 6), dense(7, 6)
    options = {"schedule": 'tensorize(k, "row")', "definitions": [WITH_COMPUTE]}
    masked = sparsec.evaluate("Y[i,k] = A[i,j] * X[j,k] where B[i,j]", A=A, B=B, X=X, **options)
    assert_equal(masked, (A.toarray() * (B.toarray() != 0)) @ X)
    options["schedule"] = 'tensorize(Y_sum1.k, "row")'
    assert_equal(sparsec.evaluate("Y[i,k] += A[i,j] * X[j,k]", A=A, X=X, Y=Y, **options), Y + A @ X)


@pytest.mark.parametrize("restriction", [{"extents": {"n": 4}}, {"dtype": "float32"}])
def test_an_intrinsic_refuses_tiles_that_it_was_not_written_for(restriction):
    intrinsic = scaled_row(init=row_loop("y[q * y_n] = 0;"), **restriction)
    with pytest.raises(sparsec.ScheduleError, match="row"):
        sparsec.compile(
            SPMM, A=csr(7, 9), X=dense(9, 6), schedule='tensorize(k, "row")', definitions=[intrinsic]
        )


@pytest.mark.parametrize("reset", [{}, {"init": "y[0] = 0;", "compute": "y[0] = 0;"}])
def test_an_intrinsic_takes_init_or_compute(reset):
    with pytest.raises(sparsec.ScheduleError, match="exactly one of init= and compute="):
        scaled_row(**reset)


@pytest.mark.long
def test_a_tensorized_kernel_takes_another_width():
    A = csr(7, 9)
    kernel = sparsec.compile(SPMM, A=A, X=dense(9, 6), schedule='tensorize(k, "axpy")')
    assert_equal(kernel(A=A, X=dense(9, 7)), A @ dense(9, 7))
