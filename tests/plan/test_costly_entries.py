"""A costly function of a matrix's entries runs in vectors, even for a loop that appends or scatters."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, used_by

N = 1000
A, B, x = large(N, N, 40 * N), large(N, N, 40 * N, seed=1), dense(N)
A.data[::7], A.data[1::7] = 0, -0.5
OPERANDS, a, b = {"A": A, "B": B, "x": x}, A.toarray(), B.toarray()
LOGS = np.log(a, where=a > 0, out=np.zeros_like(a))


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        4,
        [
            ("R[i,j] = 1 + log(A[i,j]) if A[i,j] > 0 else 0", LOGS + (a > 0)),
            ("R[i,j] = log(A[i,j]) where A[i,j] > 0", LOGS),
            ("R[i,j] = B[i,j] + tanh(A[i,j])", b + np.tanh(a)),
            ("r[j] = sum(i, tanh(A[i,j]) * x[i])", x @ np.tanh(a)),
            ("R[i,j] = log(A[i,j] * x[j] ** 2) where A[i,j] > 0", LOGS + (a > 0) * np.log(x**2)),
            ("R[j,i] = expm1(A[i,j])", np.expm1(a).T),
            ("R[i,j] = 2 * sin(A[i,j]) where j < i", np.tril(2 * np.sin(a), -1)),
        ],
    ),
)
def test_all_entries_get_a_table_in_one_flat_loop(program, expected):
    kernel = sparsec.compile(program, operands := used_by(program, OPERANDS))
    assert "_table.pi)" in str(kernel.schedule)
    result = kernel(operands)
    np.testing.assert_allclose(result.toarray() if sp.issparse(result) else result, expected, atol=1e-12)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source


def test_rows_that_are_too_short_for_a_vector_get_one():
    short = sp.eye_array(100 * N, format="csr") * 0.5
    kernel = sparsec.compile("r[i] = sum(j, log1p(A[i,j]) * x[j])", A=short, x=np.ones(100 * N))
    assert "_table.pi)" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=short, x=np.ones(100 * N)), np.log1p(0.5))


def test_the_result_still_lacks_the_entries_that_fail_its_test():
    assert sparsec.evaluate("R[i,j] = log(A[i,j]) where A[i,j] > 0", A=A).nnz == np.count_nonzero(a > 0)


def test_a_test_that_passes_over_whole_rows_gets_none():
    kernel = sparsec.compile("R[i,j] = tanh(A[i,j]) where i < 9", A=A)
    assert "table" not in str(kernel.schedule)
    assert_equal(kernel(A=A), np.tanh(a) * (np.arange(N) < 9)[:, None])


def test_a_few_entries_need_none():
    few = large(N, N, 500, seed=2)
    kernel = sparsec.compile("R[i,j] = F[i,j] * tanh(A[i,j])", F=few, A=A)
    assert "table" not in str(kernel.schedule)
    assert_equal(kernel(F=few, A=A), few.toarray() * np.tanh(a))
