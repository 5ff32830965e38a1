"""A sparse product is computed once, and only where it is read, however a hub would fill it."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, section, used_by
from support.meter import Budget, gradients, measure

N = 3000
HUB = sp.csr_array((np.ones(N), (np.arange(N), np.full(N, 7))), (N, N))
A = large(N, N, 8 * N) + HUB + HUB.T
s, d = np.random.default_rng(0).integers(0, N, (2, N))
OPERANDS = {"A": A, "s": s, "d": d, "x": dense(N)}
DENSE = A.toarray()
SQUARE, LOWER = (A @ A).toarray(), sp.tril(A, -1, format="csr")


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        3,
        [
            ("t = P[i,k] * A[i,k]", (SQUARE * DENSE).sum()),
            ("t[i] = sum(k, P[i,k] ** 2 where stored(A[i,k]))", (SQUARE**2 * (DENSE != 0)).sum(1)),
            ("t[e] = P[s[e],d[e]]", SQUARE[s, d]),
            ("U[i,l] = P[i,k] * A[k,l]; t[i] = U[i,i]", (SQUARE * DENSE.T).sum(1)),
            ("U[i,k] = P[i,k] * A[k,i]; t[i] = U[i,k]", (SQUARE * DENSE.T).sum(1)),
            ("t[i] = sum(k, A[i,k] where P[i,k] >= 2)", (DENSE * (SQUARE >= 2)).sum(1)),
            ("t = sum(i, k, P[i,k] * A[i,k] where k < i)", np.tril(SQUARE * DENSE, -1).sum()),
            ("t[k] = max(i, abs(P[i,k]) * (A[i,k] != 0))", (abs(SQUARE) * (DENSE != 0)).max(0)),
        ],
    ),
)
def test_it_costs_its_mask(readers, expected):
    program = "P[i,k] = A[i,j] * A[j,k]; " + readers
    budget = Budget(points=N * N // 4, bytes=1000 * N)
    assert_equal(measure(program, used_by(program, OPERANDS), budget).result, expected)


def test_a_filter_is_not_applied_for_each_path():
    kernel = sparsec.compile("t = sum(i, j, k, A[i,j] * A[j,k] * A[i,k] where (k < j) & (j < i))", A=A)
    assert "A[j,k] where k < j)" in str(kernel.schedule)
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(A=A), (LOWER @ LOWER * LOWER).sum())


@pytest.mark.parametrize("reader", ["R[i,k] = P[i,k] / x[k]", "R[k,i] = abs(P[i,k])"])
def test_counting_the_entries_of_a_result_does_not_repeat_it(reader):
    operands = {"A": large(N, N, 40 * N), "x": dense(N)}
    once = measure("R[i,k] = A[i,j] * A[j,k]", {"A": operands["A"]})
    program = "P[i,k] = A[i,j] * A[j,k]; " + reader
    terms = 40 * 40 * N
    assert measure(program, used_by(program, operands)).points < once.points + 2 * terms


def test_dense_rows_beneath_a_mask_call_for_no_compact_copy():
    program = "E[i,j] = exp(x[j] * A[i,j]) where A[i,j]; z[i] = E[i,j]; Y[i,f] = E[i,j] * V[j,f] / z[i]"
    assert "convert" not in str(sparsec.compile(program, A=A, x=dense(N), V=dense(N, 32)).schedule)


def test_any_reduction_of_paths_costs_its_mask():
    program = (
        "D[i,k] = min(j, A[i,j] + A[j,k] where stored(A[i,j]) & stored(A[j,k])); "
        "t[i] = max(k, D[i,k] where stored(B[i,k]))"
    )
    part, B = A[8:308, 8:308], large(300, 300, 600, seed=3)
    lengths = np.where(part.toarray() != 0, part.toarray(), np.inf)
    shortest = (lengths[:, :, None] + lengths).min(1)
    result = sparsec.evaluate(program, A=part, B=B, schedule="restrict(D)")
    assert_equal(result, shortest.max(1, where=B.toarray() != 0, initial=-np.inf))
    assert np.isposinf(result).any()
    measure(program, {"A": A, "B": A}, Budget(points=N * N // 4, bytes=1000 * N))


x, EYE = OPERANDS["x"], np.eye(N)


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        2,
        [
            ("G[i,k] = 2 * P[i,k] + A[i,k] - (i == k); t[i] = G[i,k] * x[k]", (2 * SQUARE + DENSE - EYE) @ x),
            ("G[i,k] = P[i,k] + P[k,i]; t[i] = G[i,k] * x[k]", (SQUARE + SQUARE.T) @ x),
            ("G[i,k] = P[i,k] / x[i]; t[i] = G[i,k] * x[k]", SQUARE @ x / x),
            ("U[i,l] = P[i,k] * A[k,l]; G[i,l] = U[i,l] - P[i,l]; t[i] = G[i,l]", SQUARE @ (A.sum(1) - 1)),
            ("t = sum(i, k, P[i,k] * (x[i] - x[k]) ** 2)", (SQUARE * np.subtract.outer(x, x) ** 2).sum()),
        ],
    ),
)
@pytest.mark.parametrize("dtype", first(1, [np.float64, np.float32, np.int32]))
def test_a_linear_reader_costs_the_factors(readers, expected, dtype):
    program = "P[i,k] = A[i,j] * A[j,k]; " + readers
    operands = used_by(program, {"A": A.astype(dtype), "x": x})
    result = measure(program, operands, Budget(points=N * N // 8, bytes=1000 * N)).result
    np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9)


def test_a_product_of_integers_parts_unless_it_would_wrap():
    program = "P[i,k] = A[i,j] * A[j,k]; t[i] = P[i,k] * x[k]"
    small, vast = A.astype(np.int32), (A * 30_000).astype(np.int32)
    assert_equal(measure(program, {"A": small, "x": x}, Budget(points=N * N // 8)).result, SQUARE @ x)
    wrapped = (vast @ vast) @ x
    assert not np.array_equal(wrapped, SQUARE @ x * 30_000**2)
    assert_equal(sparsec.evaluate(program, A=vast, x=x), wrapped)


def test_so_does_one_of_bools():
    edges = (A != 0).astype(float)
    cost = measure("t[i] = A[i,j] * A[j,k] * x[k]", {"A": A != 0, "x": x}, Budget(points=N * N // 8))
    assert_equal(cost.result, edges @ (edges @ x))


@pytest.mark.parametrize("indicator", first(1, ["H[i,c] = g[i] == c", "H[i,c] = 1.0 if g[i] == c else 0.0"]))
def test_an_indicator_of_few_labels_is_sparse(indicator):
    g, program = s % 100, indicator + "; Y[c,d] = H[i,c] * A[i,j] * H[j,d]"
    H = sp.csr_array((np.ones(N), (np.arange(N), g)))
    cost = measure(program, {"A": A, "g": g}, Budget(points=10 * A.nnz), sizes={"c": 100})
    assert_equal(cost.result, (H.T @ A @ H).toarray())


def test_large_integers_are_subtracted_before_they_are_rounded():
    times = 1_700_000_000_000_000_000 + np.arange(N)
    result = sparsec.evaluate("t[i] = A[i,j] * A[j,k] * (u[i] - u[k])", A=A, u=times)
    assert_equal(result, (SQUARE * np.subtract.outer(np.arange(N), np.arange(N))).sum(1))


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        2,
        [
            ("t[e] = max(k, P[s[e],k])", SQUARE[s[:50]].max(1)),
            ("t[i,e] = P[i,s[e]]", SQUARE[:, s[:50]]),
            (
                "G[i,k] = P[i,k] where P[i,k] > 2; t[e] = G[s[e],k] * x[k]",
                np.where(SQUARE > 2, SQUARE, 0)[s[:50]] @ x,
            ),
        ],
    ),
)
def test_it_costs_the_rows_that_are_picked(readers, expected):
    program = "P[i,k] = A[i,j] * A[j,k]; " + readers
    operands = used_by(program, {"A": A, "s": s[:50], "x": x})
    assert_equal(measure(program, operands, Budget(points=N * N // 5)).result, expected)


@pytest.mark.long
def test_a_diagonal_is_taken_out_of_it_afterwards():
    B = abs(large(N, N, 40 * N))
    program = "P[i,k] = B[i,j] * B[k,j]; P[i,i] := 0; t[i] = P[i,k] * x[k]"
    cost = measure(program, {"B": B, "x": abs(x)}, Budget(points=15 * B.nnz))
    assert_equal(cost.result, ((B @ B.T).toarray() * (1 - EYE)) @ abs(x))


@pytest.mark.parametrize("dtype", first(1, [np.float64, np.int64]))
def test_a_row_without_terms_stays_absent_when_exceptions_are_taken_out(dtype):
    B = sp.block_diag([abs(large(N - 1, N - 1, 30 * N)), [[2]]], format="csr").astype(dtype)
    program = "t[i] = sum(j, k, B[i,j] * B[k,j] where k != i) / d[i]"
    cost = measure(program, {"B": B, "d": np.zeros(N)}, Budget(points=20 * B.nnz))
    assert_equal(cost.result, np.r_[0, np.full(N - 3, np.inf), 0, 0])


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        1,
        [
            ("t[i] = P[i,k] * x[k]", np.outer(x, A @ x) + np.outer(x @ A, x)),
            ("G[i,k] = P[i,k] + A[i,k]; t[i] = G[i,k] * x[k]", np.outer(x, A @ x + x) + np.outer(x @ A, x)),
            (
                "G[i,k] = P[i,k] + P[k,i]; t[i] = G[i,k] * x[k]",
                2 * (np.outer(x, A @ x) + np.outer(x @ A, x)),
            ),
        ],
    ),
)
def test_its_gradient_costs_the_factors(readers, expected):
    program, budget = "P[i,k] = A[i,j] * A[j,k]; " + readers, Budget(points=N * N // 2, bytes=5000 * N)
    cost = measure(program, used_by(program, OPERANDS), budget, gradients, cotangent=x, wrt=["A"])
    assert_equal(cost.result["A"], np.where(DENSE != 0, expected, 0))


@pytest.mark.parametrize(
    ("readers", "expected"),
    first(
        1,
        [
            ("t[i] = sum(k, x[k] where stored(P[i,k]))", lambda B, P: (P != 0) @ x[:60]),
            ("t[i] = sum(l, k, B[i,l] * B[l,k] where stored(P[i,k]))", lambda B, P: P.sum(1)),
            (
                "t[i] = sum(l, k, B[i,l] * B[k,l] where stored(P[i,k]))",
                lambda B, P: (B @ B.T * (P != 0)).sum(1),
            ),
        ],
    ),
)
def test_what_it_stores_can_be_told_inline(readers, expected):
    program, B = "P[i,k] = B[i,j] * B[j,k]; " + readers, large(60, 60, 150)
    result = sparsec.evaluate(program, used_by(program, {"B": B, "x": x[:60]}), schedule="compute_inline(P)")
    assert_equal(result, expected(B, B @ B))


def test_an_index_that_only_an_inlined_test_had_is_still_summed():
    program = "P[i,k] = x[i] * x[k]; t[i] = sum(k, x[i] where stored(P[i,k]))"
    assert_equal(sparsec.evaluate(program, x=x, schedule="compute_inline(P)"), x * N)


def test_rows_that_have_only_exceptions_cost_their_paths():
    B = sp.block_diag([abs(large(N, N, 30 * N)), sp.eye_array(N)], format="csr")
    cost = measure("t[i] = sum(j, k, B[i,j] * B[k,j] where k != i)", {"B": B}, Budget(points=20 * B.nnz))
    assert_equal(cost.result, B @ B.sum(0) - (B * B).sum(1))


@pytest.mark.parametrize(
    ("scaled", "scale"),
    first(
        1,
        [
            ("P[i,k] / sqrt(n[i] * n[k])", lambda n: n**-0.5),
            ("P[i,k] / (n[i] * n[k])", lambda n: 1 / n),
            ("-(-P[i,k] * (n[i] * n[k]) ** -0.25)", lambda n: n**-0.25),
        ],
    ),
)
def test_a_scaling_by_both_ends_comes_apart(scaled, scale):
    program, n = f"P[i,k] = A[i,j] * A[j,k]; S[i,k] = {scaled}; t[i] = S[i,k] * x[k]", s + 1
    cost = measure(program, {"A": A, "x": x, "n": n}, Budget(points=N * N // 8, bytes=1000 * N))
    np.testing.assert_allclose(cost.result, scale(n) * (SQUARE @ (scale(n) * x)), atol=1e-9)


@pytest.mark.long
def test_an_empty_row_of_its_negation_sums_to_plain_zero():
    B = sp.block_diag([A, sp.csr_array((1, 1))], format="csr")
    result = sparsec.evaluate("P[i,k] = B[i,j] * B[j,k]; t[i] = -P[i,k] * x[k]", B=B, x=np.ones(N + 1))
    assert not np.signbit(result[N])


@pytest.mark.parametrize(
    "program",
    ["R[e,k] = A[b[e],j] * A[v,j] * A[v,k]", "S[e,v] = A[b[e],j] * A[v,j]; R[e,k] = S[e,v] * A[v,k]"],
)
def test_a_batch_of_rows_stays_sparse_on_its_way_through_products(program):
    graph, batch = large(20_000, 20_000, 60_000), np.arange(0, 20_000, 100)
    budget = Budget(points=len(batch) * 20_000 // 4, bytes=len(batch) * 20_000)
    assert_equal(measure(program, {"A": graph, "b": batch}, budget).result, graph[batch] @ graph.T @ graph)


@pytest.mark.parametrize(("columns", "is_transposed"), [(100, False), (1024, True)])
def test_a_full_gram_matrix_is_summed_in_an_array_by_rows_if_it_outgrows_the_cache(columns, is_transposed):
    F = large(20_000, columns, 600_000)
    kernel = sparsec.compile("C[f,g] = F[i,f] * F[i,g]", F=F)
    assert '"dense")' in str(kernel.schedule) and ('"csc"' in str(kernel.schedule)) == is_transposed
    assert_equal(kernel(F=F), F.T @ F)


def test_a_matrix_in_columns_is_transposed_rather_than_scatter_wide_rows():
    S, X = large(20_000, 20_000, 200_000).tocsc(), dense(40, 20_000)
    kernel = sparsec.compile("R[i,b] = S[i,j] * X[b,j]", S=S, X=X)
    assert "rfactor" not in str(kernel.schedule)
    assert_equal(kernel(S=S, X=X), S @ X.T)


def test_a_full_row_of_a_product_is_looked_up_and_not_merged_with_each_column():
    H, batch = large(4000, 4000, 200_000), np.arange(64)
    kernel = sparsec.compile("V[e,l] = H[b[e],j] * H[j,k] * H[k,l]", H=H, b=batch)
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(H=H, b=batch), H[batch] @ H @ H)


def test_a_batch_whose_rows_fill_up_still_goes_along_its_paths():
    H, batch = large(10_000, 10_000, 500_000), np.arange(0, 10_000, 250)
    kernel = sparsec.compile("V[e,l] = H[b[e],j] * H[j,k] * H[k,l]", H=H, b=batch)
    assert "convert" not in str(kernel.schedule)
    assert_equal(kernel(H=H, b=batch), (H[batch] @ H @ H).toarray())


@pytest.mark.parametrize("rank", [1, 2])
def test_the_empty_rows_of_an_outer_product_meet_no_columns(rank):
    U = sp.random_array((100_000, rank), density=0.005 / rank, format="csr", rng=np.random.default_rng(0))
    operands = {"U": U, "V": sp.csr_array(U.T)}
    found = measure("C[i,k] = U[i,j] * V[j,k]", operands, Budget(points=10**6, bytes=10**8)).result
    assert abs(found - U @ U.T).max() < 1e-12


def test_the_tests_of_a_count_are_made_once_for_each_entry():
    rng = np.random.default_rng(0)
    X = sp.random_array((100, 4000), density=0.1, format="csr", rng=rng)
    program, kept = "C[a,b] = sum(i, 1 where (X[i,a] > 0.95) & (X[i,b] > 0.95))", (X > 0.95).astype(np.int64)
    found = measure(program, {"X": X}, Budget(points=300_000, bytes=10**7)).result
    assert (found != kept.T @ kept).nnz == 0
    kernel = sparsec.compile(program, X=X)
    assert sparsec.compile(program, X=X, schedule=str(kernel.schedule)).source == kernel.source


def test_cycles_of_four_are_counted_from_paths_of_two():
    rng = np.random.default_rng(0)
    A = sp.csr_array(sp.random_array((7000, 7000), density=0.002, rng=rng) > 0, dtype=float)
    paths = np.diff(A.tocsc().indptr) @ np.diff(A.tocsc().indptr)
    found = measure("s = A[i,j] * A[k,j] * A[k,l] * A[i,l]", {"A": A}, Budget(points=6 * paths, bytes=10**8))
    assert found.result == ((A @ A.T).data ** 2).sum()


@pytest.mark.parametrize(
    "term", ["1 where (A[i,a] > 2) & (A[i,b] > 1) & (A[i,b] < 3)", "A[a,i] / A[i,b] where A[i,b] > 0"]
)
def test_the_tables_of_tested_factors_are_all_read_and_replay(term):
    program, A = f"C[a,b] = sum(i, {term})", large(3000, 3000, 60_000)
    kernel = sparsec.compile(program, A=A)
    assert str(kernel.schedule).count("precompute") <= 2
    assert sparsec.compile(program, A=A, schedule=str(kernel.schedule)).source == kernel.source


def test_queries_against_all_rows_are_summed_before_they_are_transposed():
    items = large(N, N, 40 * N)
    kernel = sparsec.compile("R[e,k] = Q[e,j] * A[k,j]", Q=items[:30], A=items)
    assert "R (csr): counted, and dealt into rows" in section(kernel, "Output strategy")
    assert_equal(kernel(Q=items[:30], A=items), items[:30] @ items.T)


def test_a_few_picked_rows_stay_sparse():
    items, u = large(N, N, 40 * N), np.array([5, 7, 2000, 5, 11])
    kernel = sparsec.compile("R[e,k] = A[u[e],j] * A[k,j]", A=items, u=u)
    assert "R_picked (csr)" in section(kernel, "Output strategy")
    assert_equal(kernel(A=items, u=u), items[u] @ items.T)
