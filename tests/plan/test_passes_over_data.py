"""Statements over the same entries share a pass, and what lies between them is never held whole."""

import numpy as np
import scipy.sparse as sp

import sparsec
from support.examples import dense, large, section
from support.meter import Budget, measure

N = 4000
A = large(N, N, 8 * N)


def passes(kernel):
    return section(kernel, "Loops").count("for i in")


def test_reductions_over_one_operand_share_its_rows():
    program, X = (
        "S[i,k] = A[i,j] * X[j,k]; Q[i,k] = A[i,j] * X[j,k] ** 3; R[i,k] = A[i,j] * exp(X[j,k])",
        dense(N, 16),
    )
    kernel = sparsec.compile(program, A=A, X=X, outputs=["S", "Q", "R"])
    for result, expected in zip(kernel(A=A, X=X), (A @ X, A @ X**3, A @ np.exp(X)), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    assert passes(kernel) == 1


def test_sums_of_rows_and_of_columns_share_a_pass_through_memory(monkeypatch):
    monkeypatch.setattr("sparsec.analysis.cost.PAST_CACHES", 2**16)
    B = large(N, N, 16 * N)
    kernel = sparsec.compile("rows[i] = B[i,j]; columns[j] = B[i,j]", B=B, outputs=["rows", "columns"])
    assert "compute_with" in str(kernel.schedule)
    np.testing.assert_array_equal(kernel(B=B), [B.sum(1), B.sum(0)])


def test_a_degree_is_counted_in_the_pass_of_a_product():
    program, X = "S[i,k] = A[i,j] * X[j,k]; d[i] = A[i,j]", dense(N, 16)
    kernel = sparsec.compile(program, A=A, X=X, outputs=["S", "d"])
    assert passes(kernel) == 1
    np.testing.assert_allclose(kernel(A=A, X=X)[1], A.sum(1), atol=1e-12)


def test_attention_with_heads_holds_one_row_of_scores():
    program = """
        P[i,j,h] = softmax(j, u[i,h] + v[j,h] where stored(A[i,j]))
        Y[i,h] = sum(j, P[i,j,h] * v[j,h])
    """
    u, v = dense(N, 8), dense(N, 8, seed=1)
    kernel, pattern = (
        sparsec.compile(program, A=A, u=u, v=v),
        sp.csr_array((np.ones(A.nnz), A.indices, A.indptr)),
    )
    total = pattern @ np.exp(v)
    np.testing.assert_allclose(
        kernel(A=A, u=u, v=v), pattern @ (np.exp(v) * v) / np.where(total, total, 1), atol=1e-9
    )
    assert passes(kernel) == 1 and "\nallocate" not in "\n" + section(kernel, "Loops")


def test_the_readers_of_a_large_temporary_share_its_loop():
    program = "T[e,f] = tanh(u[e] * w[f]); y[e] = T[e,f] * w[f]; z[f] = T[e,f] * u[e]"
    u, w = dense(20_000), dense(64, seed=1)
    kernel, T = sparsec.compile(program, u=u, w=w, outputs=["y", "z"]), np.tanh(np.outer(u, w))
    for result, expected in zip(kernel(u=u, w=w), (T @ w, u @ T), strict=True):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)
    assert "\nallocate T:" not in "\n" + section(kernel, "Loops")


def test_a_maximum_beneath_entries_costs_those():
    n, u = 50_000, dense(50_000, 3)
    B = large(n, n, 2 * n)
    result = measure(
        "y[i] = sum(j, max(h, B[i,j] * u[j,h]))", {"B": B, "u": u}, Budget(50 * n, 200 * n)
    ).result
    entries = B.tocoo()
    np.testing.assert_allclose(
        result, np.bincount(entries.row, (entries.data[:, None] * u[entries.col]).max(1), n)
    )


def test_each_block_reads_an_operand_in_the_order_that_suits_it():
    program = """
        dX[j,f] = A[r,i,j] * G[i,o] * W[r,f,o]
        dW[r,f,o] = A[r,i,j] * G[i,o] * X[j,f]
    """
    n, rng = 2500, np.random.default_rng(0)
    edges = sp.coo_array(
        (np.ones(3000), tuple(rng.integers(size, size=3000) for size in (11, n, n))), (11, n, n)
    )
    operands = {
        "A": sparsec.tensor(edges, "dss"),
        "G": dense(n, 32),
        "W": dense(11, 64, 32),
        "X": dense(n, 64),
    }
    kernel = sparsec.compile(program, operands, outputs=["dX", "dW"])
    assert "A_copy_copy" not in section(kernel, "Loops")
    replayed = sparsec.compile(program, operands, outputs=["dX", "dW"], schedule=str(kernel.schedule))
    for ours, plain in zip(
        replayed(operands),
        sparsec.evaluate(
            program, operands, outputs=["dX", "dW"], schedule="precompute(T[r,j,o] = A[r,i,j] * G[i,o])"
        ),
        strict=True,
    ):
        np.testing.assert_allclose(ours, plain, atol=1e-9)
