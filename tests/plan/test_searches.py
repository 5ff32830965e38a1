"""No entry of one operand searches for its partner in another, however that one takes part."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.checks import densify
from support.examples import assert_equal, dense, entry_point, holey, large, section, used_by

N = 500
MATRIX, VECTOR = large(N, N, 20 * N), holey(N, density=0.3)
OPERANDS = {
    "A": MATRIX,
    "B": large(N, N, 20 * N, seed=1),
    "L": MATRIX.tocoo(),
    "v": sp.coo_array(VECTOR),
    "r": sp.csr_array(VECTOR[None, :]),
    "c": sp.csc_array(VECTOR[:, None]),
    "x": dense(N),
    "X": dense(N, 8),
    "p": np.random.default_rng(0).permutation(N),
    "K": sp.csr_array(holey(5, N)),
}
OPERANDS["g"] = OPERANDS["p"] % 5
A, B, v, x, X, p = (densify(OPERANDS[name]) for name in "ABvxXp")


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("C[i,j] = A[i,j] * (1 + B[i,j])", A * (1 + B)),
        ("C[i,j] = A[i,j] * (1 + B[j,i])", A * (1 + B.T)),
        ("y[i] = sum(j, A[i,j] * x[j] where ~stored(B[i,j]))", (A * (B == 0)) @ x),
        ("y[j] = sum(i, A[i,j] where A[i,j] > B[i,j])", (A * (A > B)).sum(0)),
        ("C[i,j] = A[i,j] * (1 + v[j])", A * (1 + v)),
        ("y[i] = A[i,j] * v[p[j]]", A @ v[p]),
        ("y[i] = A[i,j] * (1 + K[g[i],j])", (A * (1 + holey(5, N)[p % 5])).sum(1)),
        ("y[j] = L[i,j] * v[i]", v @ A),
        ("C[i,j] = A[i,j] + c[j,0] where stored(A[i,j])", (A + v) * (A != 0)),
        ("y[i] = A[i,j] * c[j,0] * r[0,j]", A @ v**2),
        ("y[i] = A[i,j] * (1 + B[j,j])", A @ (1 + B.diagonal())),
    ],
)
def test_an_operand_is_followed_or_looked_up(program, expected):
    kernel = sparsec.compile(program, operands := used_by(program, OPERANDS))
    searches = entry_point(kernel).count("sc_search")
    assert searches == ("B[j,j]" in program)  # once for each row
    assert_equal(kernel(operands), expected)


def test_so_is_the_diagonal_of_a_temporary():
    kernel = sparsec.compile("G[i,k] = A[i,j] * A[k,j]; R[i,k] = G[i,k] / G[k,k]", A=MATRIX)
    assert "R_row[k] = G[k,k]" in section(kernel, "Plan")
    G = A @ A.T
    np.testing.assert_allclose(kernel(A=MATRIX).toarray(), G / np.maximum(G.diagonal(), 1))


def test_two_lists_of_coordinates_are_merged():
    operands = {"A": OPERANDS["L"], "B": OPERANDS["B"].tocoo()}
    kernel = sparsec.compile("s = sum(i, j, A[i,j] * (1 + B[i,j]))", operands)
    assert "fuse" not in str(kernel.schedule)
    assert kernel(operands) == (A * (1 + B)).sum()


def test_a_nan_meets_no_absent_element_of_a_gathered_vector():
    spoilt = MATRIX.copy()
    spoilt.data[v[p][spoilt.indices] == 0] = np.nan
    assert_equal(sparsec.evaluate("y[i] = A[i,j] * v[p[j]]", A=spoilt, v=OPERANDS["v"], p=p), A @ v[p])


def test_columns_times_rows_are_not_dealt_term_by_term():
    P = sp.csr_array((np.ones(N), (np.arange(N), np.arange(N) // 4)))
    kernel = sparsec.compile("C[j,k] = A[i,j] * P[i,k]", A=MATRIX, P=P)
    assert "convert" in str(kernel.schedule)
    assert_equal(kernel(A=MATRIX, P=P), A.T @ P)


CUBE = holey(400, 12, 30, density=0.2)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("C[j,k] = T[i,j,k] * w[i]", np.einsum("ijk,i", CUBE, dense(400))),
        ("C[k,j] = T[i,j,k] * w[i]", np.einsum("ijk,i->kj", CUBE, dense(400))),
        ("S[i,j,k] = T[i,j,k] * sum(l, T[l,j,k])", CUBE * CUBE.sum(0)),
    ],
)
def test_a_sum_with_few_elements_is_taken_in_an_array(program, expected):
    operands = used_by(program, {"T": sp.coo_array(CUBE), "w": dense(400)})
    kernel = sparsec.compile(program, operands)
    assert '"dense")' in str(kernel.schedule)
    np.testing.assert_array_equal(densify(kernel(operands)), expected)


def test_such_a_sum_stores_the_points_that_have_terms_and_no_others():
    F = large(6000, 20, 9000)
    F.data[(F.indices == 3) | (F.indices == 4)] = 0
    F.indices[F.indices == 7] = 6
    F.sum_duplicates()
    kernel = sparsec.compile("C[f,g] = F[i,f] * F[i,g]", F=F)
    C, met = kernel(F=F), sp.csr_array((np.ones(F.nnz), F.indices, F.indptr), F.shape)
    assert '"dense")' in str(kernel.schedule)
    assert_equal(C, F.T @ F)
    assert C.nnz == (met.T @ met).nnz < 400


def test_a_frontier_that_only_masks_a_step_stays_sparse():
    program = """
        f[i] = s[i]; c = 0
        while any(i, f[i] != 0):
            f[j] = sum(i, f[i] * A[i,j]) where f[j] == 0
            c += 1
        steps = c
    """
    operands = {"A": sp.eye_array(9000, k=1, format="csr"), "s": sp.coo_array(np.eye(1, 9000)[0])}
    kernel = sparsec.compile(program, operands)
    assert "convert" not in str(kernel.schedule)
    assert kernel(operands) == 9000


@pytest.mark.parametrize("program", ["y[i] = A[i,j] * v[p[j]]", "y[i] = A[i,j] * (1 + v[j])"])
def test_a_long_vector_is_not_scattered_for_a_few_searches(program):
    vector = sp.coo_array(holey(200_000, density=0.2))
    operands = {"A": large(100, 200_000, 300), "v": vector, "p": np.arange(200_000)}
    assert "convert" not in str(sparsec.compile(program, used_by(program, operands)).schedule)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("y[i] = max(j, A[i,j] * r[0,j])", (A * v).max(1)),
        ("y[i] = sum(j, A[i,j] * c[j,0] where sum(f, X[i,f] * X[j,f]) != 0)", (A * (X @ X.T != 0)) @ v),
    ],
)
def test_a_row_is_scattered_for_the_masks_that_follow_from_it_too(program, expected):
    kernel = sparsec.compile(program, operands := used_by(program, OPERANDS))
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(operands), expected)


@pytest.mark.shipped_flags
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_a_search_finds_each_place_in_segments_of_each_length(index_type):
    stairs = np.tril(dense(40, 40) ** 2 + 1, -1) * (np.arange(40) % 3 > 0)
    matrix, (rows, columns) = sp.csr_array(stairs), np.indices(stairs.shape).reshape(2, -1)
    matrix.indices, matrix.indptr = matrix.indices.astype(index_type), matrix.indptr.astype(index_type)
    assert_equal(sparsec.evaluate("y[e] = A[r[e],c[e]]", A=matrix, r=rows, c=columns), stairs.ravel())


@pytest.mark.parametrize("format", ["coo", "dcsr"])
def test_a_temporary_over_listed_rows_is_looked_up(format):
    kernel = sparsec.compile("Y[i,f] = A[i,j] * A[j,k] * X[k,f]", A=MATRIX, X=X, formats={"A": format})
    assert "&" not in section(kernel, "Loops")
    assert_equal(kernel(A=MATRIX, X=X), A @ A @ X)


@pytest.mark.parametrize(
    ("program", "expected"), [("C[i,k] = A[i,j] * A[k,j]", A @ A.T), ("C[j,k] = A[i,j] * A[i,k]", A.T @ A)]
)
def test_blocks_are_turned_so_that_a_product_goes_by_rows(program, expected):
    kernel = sparsec.compile(program, A=(blocks := MATRIX.tobsr((2, 2))))
    assert "merge" not in section(kernel, "Loops")
    assert "through a workspace for a row of blocks" in kernel.explain()
    np.testing.assert_array_equal(kernel(A=blocks).toarray(), expected)


@pytest.mark.parametrize(
    "program", ["C[a,b] = P[i,a] * A[i,j] * P[j,b]", "Q[i,b] = A[i,j] * P[j,b]; C[a,b] = P[i,a] * Q[i,b]"]
)
def test_blocks_are_turned_before_a_triple_product_is_factored(program):
    nodes = np.arange(900)
    mesh = sp.diags_array([1.0, 2, 1], offsets=[-30, 0, 1], shape=(900, 900))
    A = sp.bsr_array(sp.kron(mesh, np.ones((3, 3))), blocksize=(3, 3))
    P = sp.bsr_array((np.ones((900, 3, 2)), nodes // 9, np.arange(901)))
    kernel = sparsec.compile(program, A=A, P=P)
    assert "through a workspace for a row of blocks" in kernel.explain()
    np.testing.assert_array_equal(kernel(A=A, P=P).toarray(), (P.T @ A @ P).toarray())


def test_so_is_a_factor_in_the_middle():
    A, P = (sp.kron(large(900, width, 4000), np.ones((2, 2))).tobsr((2, 2)) for width in (900, 100))
    kernel = sparsec.compile("C[a,b] = P[i,a] * A[j,i] * P[j,b]", A=A, P=P)
    assert "merge" not in section(kernel, "Loops")
    np.testing.assert_array_equal(kernel(A=A, P=P).toarray(), (P.T @ A.T @ P).toarray())


@pytest.mark.parametrize("other", [MATRIX, MATRIX.tocoo(), MATRIX.tobsr((1, 4))], ids=["csr", "coo", "bsr"])
@pytest.mark.parametrize(
    ("program", "expected"), [("C[i,k] = A[i,j] * B[k,j]", A @ A.T), ("C[j,k] = A[i,j] * B[i,k]", A.T @ A)]
)
def test_blocks_that_another_matrix_cuts_are_copied_to_rows(program, expected, other):
    kernel = sparsec.compile(program, operands := {"A": MATRIX.tobsr((2, 2)), "B": other})
    assert "_inner" not in section(kernel, "Iteration graph").split("C: loops")[1]
    np.testing.assert_array_equal(kernel(operands).toarray(), expected)


def test_the_factors_are_transposed_and_not_the_product_that_a_result_is_made_of():
    kernel = sparsec.compile("C[i,k] = A[i,k] + A[i,j] * A[j,k]", A=(columns := MATRIX.tocsc()))
    assert "C (csr): appended in order" in kernel.explain()
    assert_equal(kernel(A=columns), A + A @ A)


def test_blocks_with_a_huge_number_of_columns_are_not_turned():
    near = MATRIX.tobsr((2, 2))
    near.sort_indices()
    far = sp.bsr_array((near.data, near.indices * np.int64(2**28), near.indptr), (N, N * 2**28))
    np.testing.assert_array_equal(sparsec.evaluate("C[i,k] = A[i,j] * A[k,j]", A=far).toarray(), A @ A.T)


@pytest.mark.shipped_flags
def test_values_that_are_loaded_both_with_and_without_a_test():
    """GCC 12 has folded the plain load to the zero that the other falls back on."""
    operands = {"A": sp.bsr_array(np.ones((1, 4)), blocksize=(1, 2)), "B": sp.csr_array([[5.0, 6, 7, 8]])}
    result = sparsec.evaluate("R[i,j] = A[i,j] + B[i,j] * A[i,j] + 1", operands)
    assert_equal(result, np.array([[7.0, 8, 9, 10]]))


@pytest.mark.parametrize("formats", [{}, {"T": "csc", "R": "csr"}])
def test_a_sum_of_columns_is_transposed_once_and_not_each_of_its_terms(formats):
    operands = {name: OPERANDS[name].tocsc() for name in "AB"}
    kernel = sparsec.compile("T[i,j] = A[i,j] + B[i,j]; R[i,j] = 2 * T[i,j]", **operands, formats=formats)
    assert kernel.explain().count("dealt into rows") == 1
    assert "compute_at" not in str(kernel.schedule), "the merge would run twice"
    assert_equal(kernel(**operands), 2 * (A + B))


@pytest.mark.parametrize(("program", "form"), [("R[i,j]", "csc"), ("R[j,i]", "csr")])
def test_an_intersection_across_the_rows_of_its_result_is_merged_once(program, form):
    operands = {name: OPERANDS[name].asformat(form) for name in "AB"}
    kernel = sparsec.compile(f"{program} = A[i,j] * B[i,j]", **operands)
    assert "appended in order" in kernel.explain()
    assert entry_point(kernel).count("head_A1 == head_B1") == 1
    assert_equal(kernel(**operands), A * B if form == "csc" else (A * B).T)


@pytest.mark.parametrize("form", ["csr", "csc", "dcsr"])
@pytest.mark.parametrize(("step", "start"), [(2, 0), (3, 7), (16, 1)])
def test_a_short_stride_tests_each_entry(step, start, form):
    program, sizes = f"R[i,j] = A[{step} * i + {start}, {step} * j + {start}]", {"i": 30, "j": 25}
    kernel = sparsec.compile(program, A=(held := sparsec.tensor(MATRIX, form)), sizes=sizes)
    assert "sc_seek" not in entry_point(kernel)
    assert_equal(kernel(A=held), A[start::step, start::step][:30, :25])


@pytest.mark.parametrize("shuffles", [False, True])
@pytest.mark.parametrize("count", [3, N])
def test_a_list_gets_dense_rows_if_subscripts_pick_many(count, shuffles):
    L, order = OPERANDS["L"], np.random.default_rng(0).permutation(MATRIX.nnz) if shuffles else slice(None)
    operands = {"L": sp.coo_array((L.data[order], (L.row[order], L.col[order])), L.shape), "p": p[:count]}
    kernel = sparsec.compile("R[e,j] = L[p[e],j]", operands)
    assert ('convert(L, "csr")' in str(kernel.schedule)) == (count == N)
    assert_equal(kernel(operands), A[p[:count]])


def test_a_whole_value_that_is_precomputed_replays_with_its_parentheses():
    operands = {"A": MATRIX.tocsc(), "B": OPERANDS["B"].tocsc(), "x": x}
    kernel = sparsec.compile(program := "R[i,j] = A[i,j] * (x[i] * B[i,j])", operands)
    assert "precompute" in str(kernel.schedule)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source
