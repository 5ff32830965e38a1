"""An intersection by look-up runs in lanes and without branches, whatever it is summed into."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_canonical, assert_equal, entry_point, holey, large

N = 600
MASKED = "C[i,k] = A[i,j] * A[k,j] where stored(A[i,k])"


def ones(matrix):
    return sp.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


@pytest.mark.parametrize("degree", [4, 30])
@pytest.mark.parametrize("dtype", ["float64", "float32", "int64"])
def test_an_entry_is_there_if_it_has_a_term_even_one_of_zero(dtype, degree):
    A = large(N, N, degree * N).astype(dtype)
    A.data[::3] = 0
    kernel = sparsec.compile(MASKED, A=A)
    C, met = kernel(A=A), (ones(A) @ ones(A).T) * ones(A)
    assert "vectorize(C_rf" in str(kernel.schedule)
    assert_canonical(C)
    assert_equal(ones(C), ones(met))
    assert_equal(C, ((A @ A.T) * ones(A)).astype(dtype))


def test_a_nan_that_meets_nothing_reaches_no_entry():
    A = large(N, N, 30 * N).astype(float)
    A.data[::50] = np.nan
    clean, spoilt = A.copy(), A.copy()
    clean.data, spoilt.data = np.nan_to_num(A.data), np.isnan(A.data) * 1.0
    expected, mask = ((clean @ clean.T) * ones(A)).toarray(), ones(A).toarray() > 0
    expected[mask & ((spoilt @ ones(A).T + ones(A) @ spoilt.T).toarray() > 0)] = np.nan
    assert_equal(sparsec.evaluate(MASKED, A=A).toarray(), expected)


def test_triangles_keep_one_sum_and_no_record_of_presence():
    A = large(N, N, 60 * N)
    kernel = sparsec.compile("t = A[i,j] * A[i,k] * A[k,j]", A=A)
    assert "precompute" not in str(kernel.schedule) and "_present" not in entry_point(kernel)
    assert kernel(A=A) == ((A @ A) * A).sum()


def test_a_users_function_of_integers_meets_only_the_points_that_are_present():
    ratio = sparsec.Function("ratio", "x / y", ("x", "y"), annihilators=("x", "y"))
    A, Y = ones(large(N, N, 30 * N)).astype(int), holey(40, 64, dtype=int)
    C = sparsec.evaluate(
        "C[i,k] = sum(j, ratio(A[k,j], A[i,j])) where stored(A[i,k])", A=A, definitions=[ratio]
    )
    assert_equal(C, (A @ A.T) * A)
    R = sparsec.evaluate("R[i,j] = ratio(Y[i,j], Y[i,j]) where Y[i,j] != 0", Y=Y, definitions=[ratio])
    assert_equal(R, (Y != 0).astype(int))
