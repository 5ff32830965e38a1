"""A signature that has been seen before must not change what a call does."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime import dispatch, variants
from support.examples import assert_equal, dense, large

SPMV = "y[i] = A[i,j] * x[j]"
A, x = sp.random_array((6, 6), density=0.5, format="csr", rng=0), np.arange(6.0)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"z": x}, "z is not an operand"),
        ({"threads": 1}, "the operand x is missing"),
        ({"A": A}, "A is bound already"),
        ({"dtype": "float32"}, "it is an option of compile"),
        ({"x": None}, "x is a NoneType"),
    ],
)
def test_the_right_number_of_wrong_keywords_is_reported(keywords, message):
    kernel = sparsec.compile(SPMV).bind(A=A)
    kernel(x=x)
    with pytest.raises(sparsec.OperandError, match=message):
        kernel(**keywords)


def test_signatures_may_alternate():
    kernel, frozen = sparsec.compile(SPMV), A.copy()
    frozen.data.flags.writeable = False
    for matrix in 2 * [A, A.toarray(), A.tocoo(), frozen, A.astype("float32"), A.toarray().T.copy().T]:
        np.testing.assert_allclose(kernel(A=matrix, x=x), matrix @ x, rtol=1e-6)


def test_a_refilled_result_has_the_type_of_the_first():
    kernel = sparsec.compile("K[d[e], d[e]] = x[e]", formats={"K": "csr"}, shapes={"K": (6, 6)})
    kernel = kernel.bind(d=np.arange(6))
    assert [type(kernel(x=x)) for _ in range(3)] == [sp.csr_array] * 3


def test_a_repacked_copy_may_have_another_size_under_the_same_signature():
    kernel = sparsec.compile(SPMV, formats={"A": "csr"}, schedule='convert(A, "dia")')
    one_row = sp.csr_array((np.ones(6), np.arange(6), [0, 6, 6, 6, 6, 6, 6]), shape=(6, 6))
    diagonal = sp.csr_array((np.ones(6), np.arange(6), np.arange(7)), shape=(6, 6))
    for matrix in (diagonal, one_row, diagonal):
        np.testing.assert_array_equal(kernel(A=matrix, x=x), matrix @ x)


@pytest.mark.parametrize(
    "options",
    [{"formats": {"A": "csc"}}, {"formats": {"A": "bsr(1,2)"}}, {}],
    ids=["transposed", "blocked", "sorted"],
)
def test_a_conversion_within_a_call_runs_a_compiled_copy(options, monkeypatch):
    calls, copy = [], dispatch._Copier.copy
    monkeypatch.setattr(dispatch._Copier, "copy", lambda *given: calls.append(given[1]) or copy(*given))
    unsorted = sp.csr_array(([1.0, 2, -4], [1, 0, 1], [0, 3]), shape=(1, 2))
    assert sparsec.evaluate("y[i] = sum(j, abs(A[i,j]))", A=unsorted, **options).tolist() == [5]
    assert set(calls) == {"A"}


def test_a_schedule_that_needs_constant_extents_keeps_them_past_the_limit(monkeypatch):
    monkeypatch.setattr(variants, "_CONSTANT_VARIANTS", 1)
    program, square = "Y[i,k] = X[i,j] * W[j,k]", np.ones((2, 2))
    kernel = sparsec.compile(program, X=square, W=square, schedule='tensorize(i, "gemm")')
    for n in (3, 4):
        assert kernel(X=np.ones((n, n)), W=np.ones((n, n))).tolist() == [[n] * n] * n


def test_batches_whose_sizes_keep_changing_share_one_variant():
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=large(900, 900, 4000), X=dense(900, 16))
    for rows in (900, 500, 1300, 2100, 700, 3000):
        B, X = large(rows, rows + 7, 5 * rows), dense(rows + 7, 16)
        assert_equal(kernel(A=B, X=X), B @ X)
    assert kernel.__state__().family.artifact.cache_info().currsize == 1


def test_scalars_and_views_keep_their_own_types_and_layouts():
    kernel, X = sparsec.compile("Y[i,k] = a * X[i,k]"), np.arange(24, dtype=np.float32).reshape(4, 6)
    for a in 2 * [2.0, np.float64(2), True, np.True_]:
        result = kernel(a=a, X=X)
        assert result.dtype == (a * X).dtype
        np.testing.assert_array_equal(result, a * X)
    for view in 2 * [np.asfortranarray(X), X[::-1], X]:
        np.testing.assert_array_equal(kernel(a=2.0, X=view), 2 * view)


def test_an_integer_that_does_not_fit_is_refused_after_one_that_does():
    kernel, small = sparsec.compile("y[i] = g[i] * n"), np.ones(3, np.int32)
    assert kernel(g=small, n=5).tolist() == [5, 5, 5]
    with pytest.raises(sparsec.OperandError, match="does not fit in int32"):
        kernel(g=small, n=2**31)
