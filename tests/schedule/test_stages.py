"""Where temporaries are computed, and scans."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import bellman_ford

import sparsec
from support.examples import assert_equal, assert_same_entries, csr, dense, first, holey, large, section

LAYER = "T[i,f] = A[i,j] * X[j,f]; Y[i,o] = relu(T[i,f]) * W[f,o]"


@pytest.mark.parametrize(
    ("schedule", "allocation"),
    first(
        4,
        [
            ("compute_at(T, Y.i); parallel(Y.i)", "T: float64[4]"),
            ("split(Y.i, io, ii, 7); compute_at(T, io); parallel(io)", "T: float64[7, 4]"),
            ("compute_at(T, Y.f)", "T: float64[]"),
            ("compute_at(T, Y.i); double_buffer(T)", "T: float64[4], double-buffered"),
            ("compute_at(T, Y.i); compute_root(T)", "T: float64[n_i, 4]"),
            ("cache_read(W, Y.o); cache_write(Y, Y.i); parallel(Y.i)", "W_local: float64[4]"),
        ],
    ),
)
def test_an_attached_stage_shrinks_and_is_private_to_its_thread(schedule, allocation):
    A, X, W = large(20_000, 3000, 200_000), dense(3000, 4), dense(4, 3)
    kernel = sparsec.compile(LAYER, A=A, X=X, W=W, schedule=schedule)
    assert f"allocate {allocation}" in section(kernel, "Loops")
    assert_equal(kernel(A=A, X=X, W=W, threads=3), np.maximum(A @ X, 0) @ W)


@pytest.mark.long
def test_compute_inline_of_an_elementwise_stage():
    A, x = csr(7, 9), dense(9)
    kernel = sparsec.compile("t[j] = x[j] + 1; y[i] = A[i,j] * t[j]", A=A, x=x, schedule="compute_inline(t)")
    assert "allocate" not in section(kernel, "Loops")
    assert_equal(kernel(A=A, x=x), A @ (x + 1))


@pytest.mark.long
def test_a_reduction_inside_an_expression_has_a_block_of_its_own():
    A, x = csr(7, 9), dense(9)
    schedule = "compute_root(y_sum1); split(y_sum1.j, jo, ji, 2)"
    kernel = sparsec.compile("y[i] = relu(sum(j, A[i,j] * x[j]))", A=A, x=x, schedule=schedule)
    assert "allocate y_sum1: float64[n_i]" in section(kernel, "Loops")
    assert_equal(kernel(A=A, x=x), np.maximum(A @ x, 0))


@pytest.mark.parametrize(
    "more", first(1, ["", "compute_at(T, Y.i)", 'convert(A, "csf"); compute_at(T, Y.i); cache_read(W, Y.r)'])
)
def test_precompute_aggregates_before_the_weights(more):
    a, X, W = holey(3, 7, 9, density=0.2), dense(9, 4), dense(3, 4, 5)
    operands = {"A": [sp.csr_array(part) for part in a], "X": X, "W": W}
    schedule = f"precompute(T[r,i,f] = A[r,i,j] * X[j,f]); {more}"
    Y = sparsec.evaluate("Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]", operands, schedule=schedule)
    assert_equal(Y, np.einsum("rij,jf,rfo->io", a, X, W))


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [(None, [np.nan, 1, 2, np.inf, 4]), ('convert(A, "bsr(2,4)")', [np.nan, np.nan, np.nan, np.nan, 4])],
)
def test_only_padding_that_the_user_asked_for_is_stored(schedule, expected):
    A, x = sp.csr_array(np.eye(5)), np.array([np.nan, 1, 2, np.inf, 4])
    assert_equal(sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=x, schedule=schedule), np.array(expected))


def test_a_sparse_temporary_under_a_row_loop_is_the_workspace():
    A, B, D = (large(20_000, 20_000, 70_000, seed) for seed in range(3))
    program = "T[i,k] = A[i,j] * B[j,k]; C[i,k] = T[i,k] + D[i,k]"
    kernel = sparsec.compile(program, A=A, B=B, D=D, schedule="compute_at(T, C.i); parallel(C.i)")
    assert "allocate T: float64[n_k: compressed]" in section(kernel, "Loops")
    assert_same_entries(kernel(A=A, B=B, D=D, threads=3), A @ B + D)


def test_a_stage_under_a_loop_over_entries():
    S, U, V = csr(7, 9), dense(7, 4), dense(9, 4)
    program = "T[i,j] = U[i,k] * V[j,k]; C[i,j] = S[i,j] * T[i,j]"
    kernel = sparsec.compile(program, S=S, U=U, V=V, schedule="compute_at(T, C.j)")
    assert "allocate T: float64[]" in section(kernel, "Loops")
    assert_equal(kernel(S=S, U=U, V=V), S.toarray() * (U @ V.T))


def test_a_dense_cache_of_a_row_counts_triangles():
    L = sp.tril(large(3000, 3000, 100_000), -1, format="csr")
    schedule = 'rfactor(i); cache_read(L[i,j], t_rf.i, format="dense"); parallel(t_rf.i)'
    count = sparsec.evaluate("t = L[i,k] * L[k,j] * L[i,j]", L=L, schedule=schedule, threads=3)
    assert count == ((L @ L) * L).sum()


def test_a_dense_cache_keeps_absent_entries_absent():
    A, x = sp.csr_array(np.eye(3)), np.array([1, np.nan, 2])
    y = sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=x, schedule='cache_read(A, i, format="dense")')
    assert_equal(y, x)


@pytest.mark.parametrize(
    "schedule", first(1, ["cache_read(X, j); double_buffer(X_local)", "cache_read(A, i)"])
)
def test_a_cached_read_under_rows_of_every_length(schedule):
    A, X = sp.csr_array(np.tril(dense(6, 6), -1)), dense(6, 5)
    assert_equal(sparsec.evaluate("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X, schedule=schedule), A @ X)


POWER = "X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]"


@pytest.mark.parametrize("steps", [0, 1, 4])
def test_a_scan_returns_every_slice(steps):
    A, x = csr(7, 7), dense(7)
    expected = [np.linalg.matrix_power(A.toarray(), t) @ x for t in range(steps + 1)]
    assert_equal(sparsec.evaluate(POWER, A=A, x=x, sizes={"t": steps}), np.array(expected))


@pytest.mark.parametrize("schedule", first(1, [None, "double_buffer(X)"]))
def test_a_scan_keeps_two_slices_when_only_the_last_is_read(schedule):
    A, x = csr(7, 7), dense(7)
    kernel = sparsec.compile(f"{POWER}; y[i] = X[-1,i]", A=A, x=x, sizes={"t": 4}, schedule=schedule)
    assert "double-buffered" in section(kernel, "Loops")
    for steps in (0, 4, 5):
        assert_equal(kernel(A=A, x=x, sizes={"t": steps}), np.linalg.matrix_power(A.toarray(), steps) @ x)


def test_pagerank_with_temporaries_inside_a_step():
    A, n = large(20_000, 20_000, 200_000), 20_000
    degree = A.sum(axis=0)
    program = """
        R[0,i] = start[i]
        lost[t] = R[t,j] where degree[j] == 0
        share[t,j] = R[t,j] / degree[j] where degree[j] > 0
        R[t+1,i] = 0.85 * (A[i,j] * share[t,j] + lost[t] / n) + 0.15 / n
        rank[i] = R[-1,i]
    """
    rank = start = np.full(n, 1 / n)
    for _ in range(6):
        rank = 0.85 * (A @ (rank / np.maximum(degree, 1)) + rank[degree == 0].sum() / n) + 0.15 / n
    result = sparsec.evaluate(program, A=A, degree=degree, start=start, n=n, sizes={"t": 6}, threads=3)
    np.testing.assert_allclose(result, rank, rtol=1e-12)


def test_bellman_ford_as_min_plus():
    G, start = abs(csr(12, 12, density=0.25)), np.where(np.arange(12) == 1, 0, np.inf)
    program = """
        D[0,v] = start[v]
        D[t+1,v] = minimum(D[t,v], min(u, D[t,u] + G[u,v] where stored(G[u,v])))
        distance[v] = D[-1,v]
    """
    assert_equal(sparsec.evaluate(program, G=G, start=start, sizes={"t": 11}), bellman_ford(G, indices=1))


def test_several_states_advance_together():
    A, p, q = csr(7, 7), dense(7), dense(7, seed=1)
    program = """
        P[0,i] = p[i]; Q[0,i] = q[i]
        P[t+1,i] = A[i,j] * Q[t,j]
        Q[t+1,i] = Q[t,i] - P[t,i]
        y[i] = P[-1,i] + 10 * Q[-1,i]
    """
    y = sparsec.evaluate(program, A=A, p=p, q=q, sizes={"t": 5})
    for _ in range(5):
        p, q = A @ q, q - p
    assert_equal(y, p + 10 * q)


@pytest.mark.long
def test_a_scan_takes_its_length_from_an_operand():
    x = dense(6)
    assert_equal(sparsec.evaluate("S[0] = 0.0; S[t+1] = S[t] + x[t]", x=x), np.r_[0, x.cumsum()])


def test_a_scan_without_a_length_says_how_to_give_one():
    with pytest.raises(sparsec.ShapeError, match="sizes"):
        sparsec.evaluate(POWER, A=csr(7, 7), x=dense(7))


def test_a_minimum_skips_what_a_precomputed_mask_leaves_out():
    A, x = sp.csr_array(([1.0, 0.0, 2.0], [0, 0, 0], [0, 1, 2, 2, 3]), shape=(4, 1)), np.ones(1)
    schedule = "precompute(P[i,j] = A[i,j] + x[j] where A[i,j])"
    d = sparsec.evaluate("d[i] = min(j, A[i,j] + x[j] where A[i,j])", A=A, x=x, schedule=schedule)
    assert d.tolist() == [2, np.inf, np.inf, 3]
