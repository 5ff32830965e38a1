"""A matrix that is scattered into a temporary costs its terms."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, section, used_by
from support.meter import Budget, measure

N, GROUPS, EDGES = 6000, 400, 30_000
RNG = np.random.default_rng(5)
g, near = RNG.permutation(N) % GROUPS, RNG.permutation(4 * N).reshape(N, 4) % N
s, d, w = RNG.permutation(EDGES) % N, RNG.permutation(EDGES) % N, dense(EDGES)
x, X, V, Z = dense(N), dense(N, 8), dense(N, 4), dense(20, GROUPS)
OPERANDS = {"g": g, "near": near, "s": s, "d": d, "w": w, "x": x, "X": X, "V": V, "Z": Z}
A, P = sp.coo_array((w, (s, d))), sp.coo_array((np.ones(N), (np.arange(N), g)))
SHAPES = {"A": A.shape, "W": A.shape, "P": P.shape, "Q": P.T.shape}
EDGE_LIST = "A[s[e],d[e]] = w[e]; y[i] = A[i,j] * x[j]"


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        4,
        [
            ("P[i,g[i]] = 1; Y[c,k] = P[i,c] * X[i,k]", P.T @ X),
            ("W[i,near[i,k]] = V[i,k]; y[i] = W[i,j] * x[j]", (V * x[near]).sum(axis=1)),
            ("A[s[e],d[e]] = 2.0; t = A[i,j]", np.float64(2 * EDGES)),
            (EDGE_LIST, A @ x),
            ("A[s[e],d[e]] = w[e]; A[d[e],s[e]] += w[e]; y[i] = A[i,j] * x[j]", (A + A.T) @ x),
            ("Q[g[i],i] = 1.0; y[c] = max(i, Q[c,i] * x[i])", (P.T * x).toarray().max(axis=1)),
            ("D[c,c] = Z[0,c]; Y[r,c] = Z[r,b] * D[b,c]", Z * Z[0]),
        ],
    ),
)
def test_the_cost_follows_the_terms(program, expected):
    operands, shapes = (
        used_by(program, OPERANDS),
        {name: SHAPES[name] for name in SHAPES if program.startswith(name)},
    )
    measure(program, operands, Budget(points=20 * EDGES, bytes=2 * 10**6), shapes=shapes)
    kernel = sparsec.compile(program, operands, shapes=shapes)
    assert_equal(kernel(operands, shapes=shapes), expected)
    replayed = sparsec.compile(program, operands, shapes=shapes, schedule=str(kernel.schedule))
    assert replayed.source == kernel.source


def test_a_matrix_that_is_never_assembled_still_has_its_subscripts_checked():
    kernel = sparsec.compile(EDGE_LIST, used_by(EDGE_LIST, OPERANDS), shapes={"A": A.shape})
    assert "compute_inline(A)" in str(kernel.schedule)
    with pytest.raises(sparsec.OperandError, match=str(N)):
        kernel(used_by(EDGE_LIST, OPERANDS) | {"d": d + 1}, shapes={"A": A.shape})


@pytest.mark.parametrize("reader", ["sum(j, abs(A[i,j]))", "A[i,j] * A[j,i]", "max(j, A[i,j])"])
def test_a_reader_that_needs_the_sums_of_colliding_terms_keeps_the_matrix(reader):
    program, options = f"A[s[e],d[e]] = w[e]; y[i] = {reader}", {"schedule": "compute_inline(A)"}
    with pytest.raises(sparsec.ScheduleError, match="scattered"):
        sparsec.compile(program, s=s, d=d, w=w, shapes={"A": A.shape}, **options)


def test_a_replacement_in_a_scattered_matrix_keeps_its_zeros_and_its_type():
    program, at = "A[s[e],d[e]] = w[e]; A[i,i] := 1; B[i,j] = A[i,j] * x[j]", np.arange(5)
    operands = {"s": at, "d": at[::-1], "w": np.zeros(5), "x": at + 1.0}
    kernel = sparsec.compile(program, operands, shapes={"A": (5, 5)})
    assert type(kernel(operands)) is np.ndarray
    assert kernel.vjp(np.ones((5, 5)), operands)["w"].tolist() == [5, 4, 0, 2, 1]


def test_what_a_scatter_stores_does_not_depend_on_its_sizes():
    kernel = sparsec.compile("W[i,near[i,k]] = V[i,k]; y[i] = W[i,j] * x[j]")
    for n, k in (4, 2), (600, 2), (600, 520):
        near, x = (np.arange(n)[:, None] + np.arange(k)) % n, np.r_[np.nan, np.ones(n - 1)]
        assert np.isnan(kernel(near=near, V=np.ones((n, k)), x=x)).sum() == k


def test_a_second_scatter_reports_its_subscripts_under_the_users_name():
    program = "W[s[e],d[e]] = w[e]; W[d[e],b[e]] += w[e]; t = W[i,j]"
    with pytest.raises(sparsec.OperandError, match="subscript of W:"):
        sparsec.evaluate(program, s=s, d=d, w=w, b=s + 1, shapes={"W": A.shape})


def test_the_chunks_of_an_assembled_matrix_are_counted_by_its_entries():
    program, vast = "A[s[e],d[e]] = w[e]; y = sum(i, j, A[i,j] ** 2)", {"A": (80 * N, 80 * N)}
    cost = measure(program, used_by(program, OPERANDS), Budget(bytes=2 * 10**7), shapes=vast)
    assert cost.result == (A.tocsr().data ** 2).sum()


@pytest.mark.parametrize(
    ("program", "model"),
    [
        ("D[i,i] = x[i]; R[i,k] = D[i,j] * A[j,k]", lambda A, D: D @ A),
        ("D[i,i] = x[i]; R[i,l] = D[i,j] * A[j,k] * D[k,l]", lambda A, D: D @ A @ D),
        ("D[i,i] = x[i]; T[i,k] = A[i,j] * D[k,j]; R[i,k] = D[j,i] * T[j,k]", lambda A, D: D @ A @ D),
        ("D[i,i] = x[i] where x[i] > 0; R[i,k] = A[i,j] * D[j,k]", lambda A, D: A @ D.maximum(0)),
        ("D[i,i] = A[i,j]; R[i,k] = D[i,j] * A[j,k]", lambda A, D: sp.diags_array(A.sum(1)) @ A),
    ],
)
def test_a_diagonal_temporary_scales_and_is_no_factor_of_a_product(program, model):
    A, x = large(900, 900, 20_000), dense(900)
    kernel = sparsec.compile(program, operands := used_by(program, {"A": A, "x": x}))
    assert "compute_inline(D)" in str(kernel.schedule)
    assert "workspace" not in section(kernel, "Output strategy")
    np.testing.assert_array_equal(kernel(operands).toarray(), model(A, sp.diags_array(x).tocsr()).toarray())


@pytest.mark.parametrize(
    "reader", ["D[i,j] * A[i,j]", "sum(k, (D[i,k] + 1) * A[k,j])", "D[i,k] ** 2 * A[k,j]"]
)
def test_a_diagonal_is_not_inlined_where_it_ties_no_sum(reader):
    with pytest.raises(sparsec.ScheduleError, match="D is scattered"):
        sparsec.compile(f"D[i,i] = x[i]; R[i,j] = {reader}", A=large(9, 9, 20), schedule="compute_inline(D)")
