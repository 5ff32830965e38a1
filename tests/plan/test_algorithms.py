"""Recurrences and loops: their values, what a pass costs, and the steps that they refuse."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import spsolve_triangular

import sparsec
from sparsec import evaluate
from support.examples import assert_equal, csr, dense, large, section
from support.meter import Budget, measure
from support.processes import output_of

SWEEP = "x[i] = (b[i] - sum(j, A[i,j] * x[j] where j != i)) / A[i,i]"
SEARCH = """
    new[i] = i == source; hops[i] = int64(new[i]); depth = 1
    while any(i, new[i]):
        depth += 1
        new[j] = any(i, new[i] & (A[i,j] != 0)) where hops[j] == 0
        hops[j] += depth * new[j]
"""
PATHS = """
    d[i] = 0 if i == source else inf; closer[i] = i == source
    while any(i, closer[i]):
        offer[j] = min(i, d[i] + A[i,j] where closer[i] & stored(A[i,j]))
        closer[j] = offer[j] < d[j]
        d[j] min= offer[j]
"""
UNDIRECTED = SEARCH.replace("(A[i,j] != 0)", "(stored(A[i,j]) | stored(A[j,i]))")
WEIGHTED = """
    is_source[i] = i == source; new[i] = 1.0 * is_source[i]; hops[i] = new[i]
    while any(i, new[i] != 0):
        new[j] = sum(i, (new[i] + (new[i] != 0)) * A[i,j]) where hops[j] == 0
        hops[j] += new[j]
"""
ILU = """for i, j: F[i,j] = (A[i,j] - sum(l, F[i,l] * F[l,j] where (l < i) & (l < j))) / (
    F[j,j] if j < i else 1) where stored(A[i,j])"""
GRADIENTS = """
    x[i] = 0 * b[i]; r[i] = b[i]; p[i] = b[i]; rr = b[i] * b[i]
    while rr > 1e-20:
        q[i] = A[i,j] * p[j]
        step = rr / sum(i, p[i] * q[i])
        x[i] += step * p[i]; r[i] -= step * q[i]
        before = rr; rr = r[i] * r[i]
        p[i] = r[i] + rr / before * p[i]
    solution[i] = x[i]
"""


def dominant(n, entries):
    S = large(n, n, entries)
    return sp.csr_array(sp.diags_array(2 * (S + S.T).sum(1) + 1) - S - S.T)


@pytest.mark.parametrize("row", [2, 20])
def test_a_sweep_reads_new_values_behind_it_and_old_ones_ahead(row):
    A, b, x = dominant(300, 300 * row), dense(300), dense(300, seed=1)
    kernel = sparsec.compile(f"for reversed(i): {SWEEP}", A=A, b=b, x=x)
    expected = x + spsolve_triangular(sp.triu(A, format="csr"), b - A @ x, lower=False)
    np.testing.assert_allclose(kernel(A=A, b=b, x=x), expected)
    assert "sc_search" not in kernel.source.split("int sparsec_kernel")[1].split("\n}\n")[0]

    backwards = sp.csr_array((A.data[::-1], A.indices[::-1], A.nnz - A.indptr[::-1]))[::-1]
    np.testing.assert_allclose(kernel(A=backwards, b=b, x=x), expected)


def test_a_row_without_its_diagonal_is_divided_by_zero():
    A = sp.csr_array([[2.0, 0, 0], [1, 0, 1], [0, 0, 1]])
    assert evaluate(f"for i: {SWEEP}", A=A, b=np.array([2.0, 3, 5])).tolist() == [1, np.inf, 5]


def test_a_sparse_recurrence_may_order_its_rows_alone():
    A = csr(6, 6)
    expected = A.toarray()
    for i in range(6):
        expected[i] *= 1 + expected[:i].sum(0)
    assert_equal(evaluate("for i: B[i,j] = A[i,j] * (1 + sum(k, B[k,j] where k < i))", A=A), expected)


@pytest.mark.parametrize(
    "program",
    [ILU.replace("F", "A"), f"k = 0\nwhile k < 1:\n  k += 1\n  {ILU}\n  A[i,j] = F[i,j]"],
    ids=range(2),
)
def test_a_factorisation_keeps_its_pattern_in_place_and_in_a_loop(program):
    line = sp.diags_array([-1, 2.5, -1], offsets=[-1, 0, 1], shape=(4, 4))
    A = sp.csr_array(sp.kronsum(line, line))
    result = evaluate(program, A=A)
    assert result.nnz == A.nnz
    assert_equal(result, evaluate(ILU, A=A).toarray())


def test_a_counter_is_a_number_in_a_subscript():
    program = "k = 0; h[i] = 0 * x[i]\nwhile (k < 3) & (x[k] > 0):\n  h[k] := 2 * x[k]\n  k += 1\nz[i] = h[i]"
    assert_equal(evaluate(program, x=np.array([1.0, 2, 3, 4])), np.array([2.0, 4, 6, 0]))


@pytest.mark.parametrize(
    ("program", "format"),
    [(SEARCH, "csr"), (SEARCH, "csc"), (PATHS, "csr"), (UNDIRECTED, "csr"), (WEIGHTED, "csr")],
    ids=range(5),
)
def test_a_step_costs_its_frontier(program, format):
    n = 20_000
    A = sp.diags_array([1.0, 1.0], offsets=[-1, 1], shape=(n, n), format=format)
    result = measure(program, {"A": A, "source": 5}, Budget(points=60 * n, bytes=200 * n)).result
    np.testing.assert_array_equal(result, dijkstra(A, indices=5) + (program is not PATHS))


def test_a_solver_goes_through_its_vectors_three_times_in_place():
    A, b = dominant(20_000, 40_000), dense(20_000)
    kernel = sparsec.compile(GRADIENTS, A=A, b=b)
    np.testing.assert_allclose(A @ kernel(A=A, b=b), b)
    before, body = section(kernel, "Loops").split("while ")
    assert body.split(" <- ")[0].count("parallel for") == 3 and before.count(" overwrites ") == 3
    assert sparsec.compile(GRADIENTS, A=A, b=b, schedule=kernel.schedule).source == kernel.source


def test_an_update_in_place_waits_for_the_sums_that_read_the_old_value():
    E, X = csr(5, 5), dense(5, 5)
    result = evaluate("while n > 0: n -= 1; X[i,j] += sum(k, E[i,k] * X[k,j])", E=E, X=X, n=2)
    assert_equal(result, np.linalg.matrix_power(np.eye(5) + E, 2) @ X)


def test_a_scan_in_a_loop_carries_a_sparse_matrix():
    program = """
        while n > 0:
            n -= 1
            D[0,i,j] = A[i,j]; D[t+1,i,j] = E[i,k] * D[t,k,j]
            A[i,j] = D[-1,i,j]
    """
    A = csr(7, 7)
    assert_equal(evaluate(program, A=A, E=A, n=2, sizes={"t": 2}), np.linalg.matrix_power(A.toarray(), 5))


def test_a_reassigned_operand_replays():
    program, A = "A[i,j] = A[k,i] * A[k,j]; E[i,j] = A[i,j] * A[j,i]", csr(6, 6)
    kernel = sparsec.compile(program, A=A)
    assert sparsec.compile(program, A=A, schedule=kernel.schedule).source == kernel.source


@pytest.mark.parametrize(
    ("program", "step", "message"),
    [
        (f"for i: {SWEEP}", "parallel(x.i)", "depends on the one before"),
        (f"for i: {SWEEP}", "cache_read(x, x.i)", "computed under|in place"),
        (
            "while A[0,0] > 1: A[i,j] = A[j,i] / 2",
            "compute_with(A_loop.i, A.i)",
            "wrong side of a while loop",
        ),
        ("R[i,j] = topk(j, 2, A[i,j])", "reorder(R_top.j, R_top.i)", "one whole row after another"),
    ],
)
def test_a_step_that_would_break_the_order_is_refused(program, step, message):
    with pytest.raises(sparsec.ScheduleError, match=message):
        sparsec.compile(program, schedule=step)


@pytest.mark.slow
def test_ctrl_c_ends_a_loop_and_a_long_sum():
    script = """
        import signal, threading, numpy as np, sparsec
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop = sparsec.compile("while x > 0: x = x * 1", x=0.0)
        total = sparsec.compile("y[i] = sum(j, sin(x[i] * x[j] * j))", x=np.ones(2**20))
        batch = sparsec.compile("y[b] = sum(i, j, sin(x[b,i] * x[b,j]))", x=np.ones((4, 2**20)))
        cases = (loop, 0.0, 1.0), (total, np.ones(4), np.ones(2**20)), (batch, np.eye(4), np.ones((4, 2**20)))
        for kernel, harmless, endless in cases:
            kernel(x=harmless)
            threading.Timer(1, signal.raise_signal, [signal.SIGINT]).start()
            try:
                kernel(x=endless)
            except KeyboardInterrupt:
                print("interrupted", kernel(x=harmless).shape)
    """
    assert output_of(script).splitlines() == ["interrupted ()", *["interrupted (4,)"] * 2]
