"""The planner's choices, as `explain()` and the schedule show them."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, section


def test_agreeing_orders_need_no_conversion():
    kernel = sparsec.compile("C[i,j] = A[i,j] + B[j,i]", formats={"A": "csr", "B": "csc"})
    assert section(kernel, "Conversions") == "none"


@pytest.mark.parametrize("small", ["A", "B"])
def test_a_cycle_is_broken_by_copying_the_cheapest_operand(small):
    operands = dict.fromkeys("AB", large(3000, 3000, 200_000)) | {small: large(3000, 3000, 3000)}
    kernel = sparsec.compile("s[i] = sum(j, maximum(A[i,j], B[j,i]))", operands)
    assert [line[0] for line in section(kernel, "Conversions").splitlines()] == [small]


@pytest.mark.parametrize("other", ["csr", "bsr(3,2)"])
def test_blocks_merge_with_other_formats_without_a_conversion(other):
    kernel = sparsec.compile("y[i] = A[i,j] * B[i,j]", formats={"A": "bsr(2,3)", "B": other}, schedule="")
    assert section(kernel, "Conversions") == "none"


def test_a_costly_function_takes_vectors_even_in_short_rows():
    A, x = large(3000, 3000, 15_000), dense(3000)
    kernel = sparsec.compile("y[i] = sum(j, sin(A[i,j] * x[j]))", A=A, x=x)
    assert "vectorize(y_rf" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=A, x=x), np.sin(A.toarray() * x).sum(1), atol=1e-12)


def test_a_costly_function_of_a_gathered_operand_is_computed_once():
    A, x = large(3000, 3000, 15_000), dense(3000)
    kernel = sparsec.compile("y[i] = sum(j, A[i,j] * sin(x[j]))", A=A, x=x)
    assert "precompute(y_table[j] = sin(x[j]))" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=A, x=x), A @ np.sin(x), atol=1e-12)


def test_a_quotient_of_gathered_operands_is_computed_once():
    A, p, d = large(5000, 5000, 40_000), dense(5000), 2 + abs(dense(5000, seed=1))
    kernel = sparsec.compile("y[i] = A[i,j] * p[j] / d[j]", A=A, p=p, d=d)
    assert "precompute(y_table[j] = p[j] / d[j])" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=A, p=p, d=d), A @ (p / d), atol=1e-12)


def test_a_temporary_and_the_mask_that_it_was_computed_under_thin_a_product_once():
    program = """
        u[j,h] = A[j,k] * X[k,h]
        T[i,j,h] = u[j,h] where stored(A[i,j])
        y[i,h] = sum(j, exp(T[i,j,h]) * T[i,j,h] where stored(A[i,j]))
    """
    kernel = sparsec.compile(program, A=large(4096, 4096, 2**15), X=dense(4096, 8))
    assert "about 2.6e+05 updates" in section(kernel, "Plan").splitlines()[-1]
    assert "T: loops i, j, h" in section(kernel, "Iteration graph")


def test_a_scatter_into_a_sparse_tensor_sums_before_it_collects():
    d, B = np.random.default_rng(0).integers(0, 50, (300, 3)), dense(300, 9, 3)
    program, options = "K[d[e,a], d[e,b]] = B[e,q,a] * B[e,q,b]", {"d": d, "B": B, "shapes": {"K": (50, 50)}}
    kernel = sparsec.compile(program, formats={"K": "csr"}, **options)
    assert "precompute(K_part[e,a,b] =" in str(kernel.schedule)
    assert_equal(kernel(d=d, B=B).toarray(), sparsec.evaluate(program, **options))


def test_presence_that_differs_by_lane_is_tracked_in_vectors():
    A, X, W = large(500, 500, 1000), dense(500, 8), dense(8, 4)
    W[0] = np.nan  # which reaches a row only through an element that passes the mask
    kernel = sparsec.compile(
        "Y[i,o] = A[i,j] * X[j,f] * W[f,o] where X[j,f] > 0",
        A=A,
        X=X,
        W=W,
        schedule="precompute(T[i,f] = A[i,j] * X[j,f] where X[j,f] > 0); reorder(T.j, T.f); vectorize(T.f)",
    )
    assert "left to the C compiler" not in kernel.source
    expected = (A @ np.maximum(X, 0))[:, 1:] @ W[1:]
    expected[np.add.reduceat(np.r_[X[A.indices, 0] > 0, 0], A.indptr[:-1]) * np.diff(A.indptr) > 0] = np.nan
    assert_equal(kernel(A=A, X=X, W=W), expected)


def test_a_chain_is_contracted_in_the_cheap_order():
    # From left to right, or as one nest, this takes 10**10 steps.
    u, v, w = (dense(100_000, seed=seed) for seed in range(3))
    assert_equal(sparsec.einsum("i,j,j->i", u, v, w), u * (v @ w))


def test_complex_operands_get_the_plan_of_real_ones():
    def planned(dtype):
        A, B = (large(300, 300, 3000, seed).astype(dtype) for seed in range(2))
        x = (dense(300) / 8).astype(dtype) * (1 + 1j if A.dtype.kind == "c" else 1)
        kernel = sparsec.compile("y[i] = A[i,j] * B[j,k] * exp(2*x[k])", A=A, B=B, x=x)
        np.testing.assert_allclose(kernel(A=A, B=B, x=x), A @ (B @ np.exp(2 * x)))
        return section(kernel, "Plan")

    plan = planned(np.float64)
    assert not any("A[" in block and "B[" in block for block in plan.splitlines())
    assert planned(np.complex128) == plan


@pytest.mark.parametrize(("rows", "entries"), [(30, 100), (3000, 30_000)])
def test_the_schedule_of_a_kernel_that_reads_a_bound_operand_twice_replays(rows, entries):
    program, A, x = "y[i] = A[i,j] * A[j,k] * x[k]", large(rows, rows, entries), dense(rows)
    kernel = sparsec.compile(program, A=A, x=x).bind(A=A)
    replayed = sparsec.compile(program, A=A, x=x, schedule=str(kernel.schedule)).bind(A=A)
    assert replayed.source == kernel.source
    assert_equal(replayed(x=x), A @ (A @ x))


def test_rgcn_aggregates_first_and_its_schedule_replays():
    parts = [large(2000, 2000, 5000, seed) for seed in range(3)]
    operands = {"A": parts, "X": dense(2000, 16), "W": dense(3, 16, 8)}
    program = "Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]"
    kernel = sparsec.compile(program, operands)
    assert "precompute" in str(kernel.schedule)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source
    assert_equal(
        kernel(operands), sum(A @ operands["X"] @ W for A, W in zip(parts, operands["W"], strict=True))
    )


@pytest.mark.long
def test_a_mask_limits_a_dense_product_to_its_entries():
    n = 300_000
    S, U = sp.eye_array(n, k=1, format="csr"), dense(n, 2)
    C = sparsec.evaluate("C[i,j] = S[i,j] * (U[i,k] * U[j,k])", S=S, U=U)
    assert_equal(C.data, np.einsum("ik,ik->i", U[:-1], U[1:]))


@pytest.mark.parametrize("size", first(2, [6, 9, 3, 16]))
def test_the_rows_of_blocks_are_summed_in_lanes(size):
    A, x = sp.kron(large(100, 100, 1000), dense(size, size), format="bsr"), dense(100 * size)
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=x)
    assert "vectorize(y_rf.j_inner)" in str(kernel.schedule)
    assert ("unroll(y.i_inner)" in str(kernel.schedule)) == (size <= 8)
    assert_equal(kernel(A=A, x=x), A @ x)


def test_a_dense_matrix_times_a_sparse_one_runs_along_rows():
    A, X = large(500, 400, 8000), dense(16, 500)
    kernel = sparsec.compile("Y[k,j] = X[k,i] * A[i,j]", A=A, X=X)
    assert "Y_rows[j,k] += X_copy[k,i] * A[i,j]" in section(kernel, "Plan")
    Y = kernel(A=A, X=X)
    assert Y.flags.c_contiguous
    assert_equal(Y, X @ A)


def test_a_dense_matrix_is_transposed_rather_than_gathered_by_columns():
    A, X = large(500, 400, 2000), dense(16, 500)
    kernel = sparsec.compile("Y[k,j] = X[k,i] * A[i,j]", A=A, X=X).bind(A=A)
    assert "X_copy[k,i] * A[i,j]" in section(kernel, "Plan")
    assert_equal(kernel(X=X), X @ A)


def test_a_bound_list_of_coordinates_still_lends_its_pattern():
    A, U = large(200, 200, 3000).tocoo(), dense(200, 8)
    kernel = sparsec.compile("S[i,j] = A[i,j] * U[i,k] * U[j,k]", A=A, U=U).bind(A=A)
    assert "S (coo): on an operand's pattern" in section(kernel, "Output strategy")
    assert_equal(kernel(U=U), A.toarray() * (U @ U.T))


def test_a_sparse_vector_is_scattered_once_and_stays_absent_elsewhere():
    A, v = large(300, 300, 3000), dense(300) * (np.arange(300) % 3 == 0)
    expected = A @ v
    A.data[A.indices % 3 > 0] = np.nan
    kernel = sparsec.compile("y[i] = A[i,j] * v[j]", A=A, v=sp.coo_array(v))
    assert 'convert(v, "dense")' in str(kernel.schedule)
    assert_equal(kernel(A=A, v=sp.coo_array(v)), expected)


def test_a_list_of_coordinates_gets_rows_where_entries_pick_those():
    A = large(3000, 3000, 15_000)
    kernel = sparsec.compile("C[i,k] = A[i,j] * B[j,k]", A=A, B=A.tocoo())
    assert "from coo to csr" in section(kernel, "Conversions")
    assert abs(kernel(A=A, B=A.tocoo()) - A @ A).max() == 0


def test_one_row_that_meets_all_others_is_looked_up():
    A = large(3000, 3000, 15_000)
    kernel = sparsec.compile("y[i] = A[i,j] * A[r,j]", A=A, r=7)
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(A=A, r=7), A @ A[[7]].toarray()[0])


def test_a_temporary_that_is_mostly_empty_is_not_formed():
    A, x = large(200_000, 200_000, 5000).tocoo(), dense(200_000)
    kernel = sparsec.compile("s = x[i] * A[i,j] * x[j]", A=A, x=x)
    assert "precompute" not in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=A, x=x), x @ A @ x)


def test_a_sparse_term_follows_the_rows_of_a_dense_result():
    A, D = large(90, 80, 500), dense(80, 90)
    kernel = sparsec.compile("R[i,j] = A[j,i] + D[i,j]", A=A, D=D)
    assert "R: loops i, j" in section(kernel, "Iteration graph")
    assert_equal(kernel(A=A, D=D), A.T + D)


def test_a_schedule_that_factors_out_an_argmin_replays():
    program, rng = "s = sum(i, j, A[i,j] * x[j] * argmin(k, D[i,j,k]))", np.random.default_rng(0)
    A, x = rng.integers(1, 9, (12, 4)) / 2, rng.integers(1, 9, 4) / 2
    D = np.where(rng.random((12, 4, 2)) < 0.5, -rng.random((12, 4, 2)), 0)
    operands = {"A": sp.csc_array(A), "x": x, "D": sparsec.tensor(D, "csf")}
    schedule = "precompute(s_part[j] = A[i,j] * first(s_argmin1[i,j] if stored(s_argmin1[i,j]) else -1, -1))"
    assert_equal(sparsec.evaluate(program, operands, schedule=schedule), (A * x * D.argmin(2)).sum())
