"""Formulas as textbooks spell them cost what their entries cost. The cost is counted, not timed."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support import textbook
from support.examples import assert_equal, dense, densify, first, large, used_by
from support.meter import Budget, measure

N = 30_000  # a dense matrix would take 7 GB
BUDGET = Budget(points=300 * N, bytes=2000 * N)
QUICK = (
    "normalised_laplacian",
    "soft_threshold",
    "bellman_ford_step",
    "k_means_update",
    "multi_head_attention",
)
operands = cache(textbook.operands)


def cases():
    for formula in textbook.FORMULAS:
        for form in ("csr", "csc", "coo"):
            marks = [] if form == "csr" and formula.name in QUICK else [pytest.mark.long]
            yield pytest.param(formula, form, id=f"{formula.name}-{form}", marks=marks)


@pytest.mark.parametrize(("formula", "form"), list(cases()))
def test_a_textbook_formula(formula, form):
    given = operands(N, form)
    result = measure(formula.program, formula.pick(given), BUDGET, **formula.options(given)).result
    expected = formula.expert(**formula.pick(operands(N, "csr")))
    if sp.issparse(result):
        assert abs(result.astype(float) - expected.astype(float)).max() < 1e-9
    else:
        np.testing.assert_allclose(result, densify(expected), rtol=1e-6, atol=1e-7)


def test_a_scatter_of_slabs_copies_no_more_than_its_slabs():
    X, to = np.ones((600, 16, 64)), np.arange(600)[::-1].copy()
    assert measure(
        "Y[to[e],h,k] = X[e,h,k]", {"X": X, "to": to}, Budget(points=4 * X.size), shapes={"Y": X.shape}
    ).result.all()


def test_a_look_up_is_not_scanned_whole():
    A = operands(N, "csr")["A"]
    program = "C[i,k] = M[i,k] / (1 + sum(j, A[i,j] * A[k,j]))"
    assert measure(program, {"M": A.tocoo(), "A": A}, BUDGET).result.nnz == A.nnz


def test_a_chunk_of_fused_entries_computes_only_its_own():
    A, x = (operands(N, "csr")[name] for name in "Ax")
    steps = "precompute(P[i,j] = A[i,j] * x[j]); fuse(y.i, y.j, f); split(f, f0, f1, 8); compute_at(P, f0)"
    np.testing.assert_allclose(
        measure("y[i] = A[i,j] * x[j]", {"A": A, "x": x}, BUDGET, schedule=steps).result, A @ x
    )


@pytest.mark.parametrize("width", [32, 64])
def test_the_price_of_partial_sums_on_a_pattern_does_not_rule_out_vectors(width):
    A, U = large(60_000, 60_000, 240_000), dense(60_000, width, dtype=np.float32)
    kernel = sparsec.compile("S[i,j] = A[i,j] * U[i,k] * V[j,k]", A=A.astype(np.float32), U=U, V=U)
    assert "vectorize(S_rf.ki)" in str(kernel.schedule)


def test_a_long_program_gets_threads_with_few_steps():
    A, x = large(3000, 3000, 30_000) / 10, dense(3000)
    program = "x0[i] = x[i]\n" + "\n".join(f"x{n + 1}[i] = A[i,j] * x{n}[j]" for n in range(45))
    steps = str(sparsec.compile(program, A=A, x=x).schedule)
    assert steps.count("parallel") == 45
    assert 0 < steps.count("split") < 10


def test_a_large_dense_product_goes_panel_by_panel():
    X, Y = dense(601, 530), dense(530, 777, seed=1)
    kernel = sparsec.compile("Z[i,k] = X[i,j] * Y[j,k]", X=X, Y=Y)
    assert "cache_read(Y" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(X=X, Y=Y), X @ Y, atol=1e-9)


def test_binding_does_not_turn_a_large_dense_operand_from_streamed_to_gathered():
    A, Z = large(200_000, 300, 400_000), dense(16, 200_000)
    assert "convert(A" not in str(sparsec.compile("Y[k,j] = Z[k,i] * A[i,j]", A=A, Z=Z).bind(A=A).schedule)


def test_selecting_a_few_hundred_columns_does_not_try_each_for_every_entry():
    A, columns = large(2000, 3000, 9000), np.arange(0, 3000, 7)
    kernel = sparsec.compile("R[i,e] = A[i,c[e]]", A=A, c=columns)
    assert "for e in segment(A_selection.1)" in kernel.explain()
    np.testing.assert_array_equal(kernel(A=A, c=columns).toarray(), A[:, columns].toarray())


def test_the_price_of_chunks_within_a_tile_does_not_rule_out_register_tiles():
    rng, shape = np.random.default_rng(0), (90, 8000, 8000)
    A = sp.coo_array((np.ones(60_000, np.float32), tuple(rng.integers(0, n, 60_000) for n in shape)), shape)
    X, W = dense(8000, 32, dtype=np.float32), dense(90, 32, 32, dtype=np.float32)
    kernel = sparsec.compile("Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]", A=A, X=X, W=W).bind(A=A)
    assert "unroll(Y.i_inner_i)" in str(kernel.schedule)


@pytest.mark.parametrize(("edges", "in_one_row"), [(450_000, 0), (230_000, 180_000)])
def test_a_tensor_is_not_sorted_for_products_that_its_own_order_allows(edges, in_one_row):
    rng, shape = np.random.default_rng(0), (16, 50_000, 50_000)
    r, i, j = (rng.integers(0, n, edges) for n in shape)
    i[:in_one_row] = 0
    A = sp.coo_array((np.ones(edges, np.float32), (r, i, j)), shape)
    A.sum_duplicates()
    X, W = dense(50_000, 32, dtype=np.float32), dense(16, 32, 32, dtype=np.float32)
    steps = str(sparsec.compile("Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]", A=A, X=X, W=W).schedule)
    assert "Y_part[r,i,f]" in steps
    assert "convert" not in steps


def test_a_sparse_result_that_is_nearly_full_does_not_collect_its_terms():
    A, X = large(24, 24, 200), dense(24, 24, 24)
    program, a = "Y[i,j,k] = A[i,a] * A[j,b] * A[k,c] * X[a,b,c]", A.toarray()
    measure(program, {"A": A, "X": X}, Budget(points=10**6, bytes=100 * X.size))
    assert_equal(
        sparsec.evaluate(program, A=A, X=X), np.einsum("ia,jb,kc,abc->ijk", a, a, a, X, optimize=True)
    )


def test_a_product_through_a_dense_matrix_stores_nothing_in_empty_rows_or_columns():
    A, X = large(40, 40, 400), dense(40, 40)
    Y = sparsec.evaluate("Y[i,l] = A[i,j] * X[j,k] * A[l,k]", A=A, X=X)
    assert_equal(Y, A @ X @ A.T)
    assert Y.nnz == 38 * 38


@pytest.mark.parametrize(
    "term", first(1, ["(A[i,j] - x[i] * x[j]) * x[j]", "sum(k, U[i,k] * U[j,k]) * x[j]"])
)
def test_equally_costly_sums_are_each_rewritten(term):
    A, x = (operands(N, "csr")[name] for name in "Ax")
    given = {"A": A, "U": large(N, 20, 2 * N), "x": x}
    program = "; ".join(f"x[i] = sum(j, {term}) / {N}" for _ in range(3))
    for _ in range(3):
        x = (A @ x - x * (x @ x) if "A" in term else given["U"] @ (given["U"].T @ x)) / N
    np.testing.assert_allclose(measure(program, used_by(program, given), BUDGET).result, x)


@pytest.mark.long
@pytest.mark.filterwarnings("error::sparsec.DenseWarning")
def test_the_gradient_of_attention_that_minus_infinity_masks():
    given = {"A": large(N, N, 4 * N) + sp.eye_array(N, format="csr"), "X": dense(N, 4) / 3}

    def gradient(mask):
        program = f"P[i,j] = softmax(j, sum(k, X[i,k] * X[j,k]) {mask}); Y[i,k] = P[i,j] * X[j,k]"
        return sparsec.compile(program, given).vjp(given["X"], wrt=["X"], **given)["X"]

    np.testing.assert_allclose(gradient("if A[i,j] != 0 else -inf"), gradient("where A[i,j]"), atol=1e-9)
