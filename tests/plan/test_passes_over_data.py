"""Statements over the same entries share a pass, and what lies between them is never held whole."""

import numpy as np
import scipy.sparse as sp

import sparsec
from support.examples import dense, large, section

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
