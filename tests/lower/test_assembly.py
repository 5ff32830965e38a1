"""The ways of writing a result, serially and in parallel."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, assert_same_entries, csr, dense, first, large, section
from support.meter import Budget, measure

STRATEGIES = {
    "dense": ("C[i,j] = A[i,j] + 1", lambda A, B: A.toarray() + 1),
    "on an operand's pattern": ("C[i,j] = 2 * A[i,j]", lambda A, B: 2 * A),
    "appended in order": ("C[i,j] = A[i,j] - B[i,j]", lambda A, B: A - B),
    "through a row workspace": ("C[i,k] = A[i,j] * B[j,k]", lambda A, B: A @ B),
    "counted, and dealt into rows": ("C[j,i] = A[i,j] * B[i,j]", lambda A, B: (A * B).T),
    "counted, dealt into rows, and sorted row by row": (
        "C[j,k] = A[i,j] * B[i,k]",
        lambda A, B: A.T @ B,
    ),
    "collected and sorted": ("C[j,i] = A[i,j] where A[i,j] * A[i,j] + 1 > 0", lambda A, B: A.T),
}


def operands_of(program, **candidates):
    return {name: value for name, value in candidates.items() if f"{name}[" in program}


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_explain_names_the_strategy(strategy):
    program, _ = STRATEGIES[strategy]
    kernel = sparsec.compile(program, operands_of(program, A=csr(8, 8), B=csr(8, 8)), schedule="")
    assert section(kernel, "Output strategy").endswith(f"): {strategy}")


@pytest.mark.parametrize("strategy", list(STRATEGIES)[1:])
def test_large_results_are_assembled_in_parallel(strategy):
    (program, expected), A = STRATEGIES[strategy], large(40_000, 40_000, 200_000)
    B = large(40_000, 40_000, 100_000, seed=1)
    operands = operands_of(program, A=A, B=B)
    kernel = sparsec.compile(program, operands)
    assert "parallel" in str(kernel.schedule)
    for threads in (1, 3):
        assert_same_entries(kernel(operands, threads=threads), expected(A, B))


@pytest.mark.parametrize(
    ("tested", "model", "is_counted"),
    [
        ("A[i,j] * x[j]", lambda a, x: a * x, True),
        ("A[i,j] / x[j]", lambda a, x: a / x, True),
        ("maximum(A[i,j] - x[j], -x[j]) + 1", lambda a, x: np.maximum(a - x, -x) + 1, True),
        ("1 - maximum(A[i,j] * x[j], 0)", lambda a, x: 1 - np.maximum(a * x, 0), False),
    ],
)
def test_entries_are_counted_first_only_if_their_test_has_one_way_to_round(tested, model, is_counted):
    A, x = large(4000, 4000, 50_000).tocsc(), np.arange(4000) % 3 + 1.0
    program = f"C[i,j] = A[i,j] where stored(A[i,j]) & ({tested} > 0.55)"
    kernel, listed = sparsec.compile(program, A=A, x=x, formats={"C": "csr"}), A.tocoo()
    assert ("counted" in section(kernel, "Output strategy")) == is_counted
    kept = model(listed.data, x[listed.col]) > 0.55
    expected = sp.csr_array((listed.data[kept], (listed.row[kept], listed.col[kept])), A.shape)
    assert_same_entries(kernel(A=A, x=x), expected)


@pytest.mark.parametrize("format", ["csr", "coo", "dcsr"])
def test_counted_results_do_not_depend_on_the_threads(format):
    A, rng = large(9000, 7000, 60_000), np.random.default_rng(0)
    rows, group = rng.integers(0, 9000, 20_000), rng.integers(0, 300, 9000)
    members = sp.csr_array((np.ones(9000), (group, np.arange(9000))))
    for program, operands, strategy, expected in [
        ("C[e,j] = A[rows[e],j]", {"rows": rows}, "counted, and filled", A[rows]),
        ("C[j,i] = A[i,j]", {}, "counted, and dealt", A.T),
        ("C[group[i],j] = A[i,j]", {"group": group}, "counted, dealt", members @ A),
    ]:
        options = {"formats": {"C": format}, "shapes": {"C": expected.shape}}
        kernel = sparsec.compile(program, A=A, **operands, **options)
        assert strategy in section(kernel, "Output strategy")
        results = [kernel(A=A, **operands, threads=threads) for threads in (1, 3)]
        one, three = (C if sp.issparse(C) else C.to_scipy() for C in results)
        assert_same_entries(one, expected)
        assert np.array_equal(one.data, three.data)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_threads_share_a_list_of_coordinates_in_any_order(is_sorted):
    A, x = large(5000, 4000, 60_000).tocoo(), dense(4000)
    order = np.arange(A.nnz) if is_sorted else np.random.default_rng(0).permutation(A.nnz)
    listed = sp.coo_array((A.data[order], (A.row[order], A.col[order])), A.shape)
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", A=listed, x=x)
    assert "parallel" in str(kernel.schedule)
    assert "SC_UNSORTED" not in kernel.source
    assert_equal(kernel(A=listed, x=x, threads=3), A @ x)


def test_partial_results_of_fused_entries_have_no_border_rows():
    A, x = large(5000, 4000, 60_000), dense(4000)
    schedule = 'fuse(i, j, p); split(p, po, pi, parts="threads"); rfactor(po); parallel(y_rf.po)'
    assert_equal(sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=x, schedule=schedule, threads=3), A @ x)


@pytest.mark.long
@pytest.mark.parametrize("format", ["csc", "coo", "dcsr", "bsr(2,4)"])
def test_parallel_assembly_in_other_formats(format):
    A, B = large(40_000, 30_000, 150_000), large(40_000, 30_000, 50_000, seed=1)
    options = {"formats": {"C": format}, "schedule": "parallel(C.i)" if "bsr" not in format else None}
    C = sparsec.evaluate("C[i,j] = A[i,j] + B[i,j]", A=A, B=B, threads=3, **options)
    assert_same_entries(C if sp.issparse(C) else C.to_scipy(), A + B)


@pytest.mark.long
def test_a_result_may_be_far_larger_than_its_operands():
    u, v = sp.csr_array(dense(600, 1)), sp.csr_array(dense(1, 500))
    assert_equal(sparsec.einsum("ij,jk->ik", u, v), u @ v)


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        1,
        [
            ("Y[j,l] = A[i,j] * D[i,k] * A[k,l]", lambda a, b, d: a.T @ d @ a),
            ("Y[i,k] = B[i,k] + A[i,j] * D[j,k]", lambda a, b, d: b + a @ d),
            ("Y[i,k] = A[i,j] * D[j,k] where B[i,k]", lambda a, b, d: (a @ d) * (b != 0)),
            (
                "Y[i,k] = (2 * A[j,i] + B[j,i]) * (3 * B[k,j] + D[j,k])",
                lambda a, b, d: (2 * a + b).T @ (3 * b.T + d),
            ),
            ("Y[i,j] = A[i,j] + A[j,i]", lambda a, b, d: a + a.T),
        ],
    ),
)
def test_sparse_results_that_other_compilers_get_wrong(program, expected):
    A, B, D = csr(8, 8), csr(8, 8, seed=1), sp.diags_array(dense(8), format="csr")
    Y = sparsec.evaluate(program, operands_of(program, A=A, B=B, D=D))
    assert isinstance(Y, sp.csr_array)
    assert_equal(Y, expected(A.toarray(), B.toarray(), D.toarray()))


@pytest.mark.parametrize(
    ("subscripts", "formats", "result"),
    first(
        1,
        [
            ("ij,ij->ij", ("ds", "ds"), "sd"),
            ("ij,jk->ik", ("ss", "sd"), "ss"),
            ("ijl,kl->ijk", ("sss", "ds:1,0"), "sss"),
            ("ijk,i->jk", ("sss", "s"), "ss"),
            ("kli,lj,kj->ij", ("sss:1,2,0", "dd", "dd"), "dense"),
        ],
    ),
)
def test_level_formats_that_other_compilers_get_wrong(subscripts, formats, result):
    extents = {"i": 5, "j": 4, "k": 3, "l": 6}
    shapes = [[extents[index] for index in term] for term in subscripts.partition("->")[0].split(",")]
    arrays = [np.maximum(dense(*shape, seed=seed), 0) for seed, shape in enumerate(shapes)]
    Y = sparsec.einsum(subscripts, *map(sparsec.tensor, arrays, formats), format=result)
    assert_equal(Y, np.einsum(subscripts, *arrays))


@pytest.mark.parametrize(("dtype", "threads"), [("float64", 1), ("int16", 3), ("complex128", 2)])
@pytest.mark.parametrize(
    ("rows", "columns"), [(3000, 50), (1, 2**20), (2**40, 2**50)], ids=["repeats", "one-row", "huge"]
)
def test_many_collected_entries_are_sorted_and_combined(rows, columns, dtype, threads):
    rng, count = np.random.default_rng(0), 60_000
    i, j, x = rng.integers(0, rows, count), rng.integers(0, columns, count), rng.integers(1, 9, count)
    expected = sp.coo_array((x.astype(dtype), (i, j)), (rows, columns))
    options = {"shapes": {"K": (rows, columns)}, "formats": {"K": "coo" if rows > count else "csr"}}
    K = sparsec.evaluate(
        "K[i[e], j[e]] = x[e]", i=i, j=j, x=expected.data, threads=threads, **options
    ).tocoo()
    expected.sum_duplicates()
    for found, wanted in zip((*K.coords, K.data), (*expected.coords, expected.data), strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_an_intersection_of_unions_has_room_for_its_longest_operand():
    A, B = large(50, 3000, 70_000), large(50, 3000, 150, seed=1)
    assert_same_entries(
        sparsec.evaluate("D[i,j] = (A[i,j] + B[i,j]) * (B[i,j] - A[i,j])", A=A, B=B), (A + B) * (B - A)
    )


def test_an_entry_that_a_temporary_drops_takes_no_place():
    A = sp.csr_array(np.tile([1.0, 0.1], (200, 500)))
    program = "T[i,j] = A[i,j] where A[i,j] > 0.5; r[i] = T[i,j]; D[i,j] = T[i,j] / r[i]"
    D = sparsec.evaluate(program, A=A, formats={"D": "coo"}, threads=2)
    assert np.array_equal(D.col, np.tile(np.arange(0, 1000, 2), 200))


@pytest.mark.parametrize("shape", [(0, 5), (5, 0), (5, 5)])
def test_the_transpose_of_nothing_is_empty(shape):
    B = sparsec.evaluate("B[j,i] = A[i,j]", A=sp.csr_array(shape), formats={"B": "csr"})
    assert (B.shape, B.indptr.tolist()) == (shape[::-1], [0] * (shape[1] + 1))


@pytest.mark.parametrize(
    ("column", "strategy"),
    [("3*j + k", "appended in order"), ("3*j + 2 - k", "workspace"), ("2*j + k", "workspace")],
)
def test_columns_that_are_the_digits_of_the_loops_come_in_order(column, strategy):
    A, Z = large(300, 200, 20_000), large(300, 3, 2000).toarray()
    options = {"shapes": {"R": (300, 600)}, "formats": {"R": "csr"}}
    kernel = sparsec.compile(f"R[i, {column}] = A[i,j] * Z[i,k]", A=A, Z=Z, **options)
    expected, (j, k) = np.zeros((300, 600)), np.ogrid[:200, :3]
    np.add.at(expected.T, eval(column, {"j": j, "k": k}), np.einsum("ij,ik->jki", A.toarray(), Z))
    assert strategy in section(kernel, "Output strategy")
    assert_equal(kernel(A=A, Z=Z), expected)


def blocked(seed, sides=(2, 3)):
    return sp.kron(large(300, 300, 1500, seed), np.arange(1.0, 7).reshape(sides), format="bsr")


@pytest.mark.parametrize(
    ("program", "format", "expected", "strategy"),
    [
        ("C[i,j] = A[i,j] - B[i,j]", "bsr(2,3)", lambda A, B, T: A - B, "block by block"),
        ("C[i,j] = A[i,j] where A[i,j] > 4", "bsr(4,2)", lambda A, B, T: A * (A > 4), "collected"),
        ("C[i,j] = A[i,j] - B[i,j]", "csr", lambda A, B, T: A - B, "appended in order"),
        ("C[i,k] = A[i,j] * T[j,k]", "csr", lambda A, B, T: A @ T, "a row of blocks"),
    ],
)
def test_blocks_are_assembled_by_rows(program, format, expected, strategy):
    every = {"A": blocked(0), "B": blocked(1), "T": blocked(2, (3, 2))}
    kernel = sparsec.compile(program, operands := operands_of(program, **every), formats={"C": format})
    assert strategy in section(kernel, "Output strategy")
    assert abs(kernel(operands, threads=3) - expected(**every)).max() == 0


def test_rows_become_blocks_without_a_sort():
    A = large(999, 1000, 20_000)
    kernel = sparsec.compile("C[i,j] = A[i,j] where A[i,j] > 1", A=A, formats={"C": "bsr(3,4)"})
    assert "a row of blocks" in section(kernel, "Output strategy")
    result, expected = kernel(A=A, threads=3), (A * (A > 1)).tobsr((3, 4))
    assert len(result.indices) == len(expected.indices) and abs(result - expected).max() == 0


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (
            "C[2*i + 1, j + 2] = A[i,j]",
            lambda A, g: sp.coo_array((A.data, (2 * A.row + 1, A.col + 2)), (20, 12)),
        ),
        ("C[i, g[i]] = 2", lambda A, g: sp.coo_array((np.full(20, 2), (np.arange(20), g)), (20, 12))),
    ],
)
def test_a_scatter_that_keeps_the_order_is_appended(program, expected):
    A, g = csr(9, 10), np.arange(20) * 5 % 12
    operands = operands_of(program, A=A, g=g)
    kernel = sparsec.compile(program, operands, shapes={"C": (20, 12)}, formats={"C": "csr"})
    assert "appended in order" in section(kernel, "Output strategy")
    assert_same_entries(kernel(operands), expected(A.tocoo(), g).tocsr())


def test_a_row_of_blocks_takes_memory_only_for_those_that_it_has():
    at = sp.csr_array((np.ones(3), ([0, 0, 1], [5, 2000, 7])), shape=(2, 2**11))
    A = sp.bsr_array((np.ones((3, 64, 64)), at.indices, at.indptr), shape=(128, 2**17))
    budget = Budget(points=10**6, bytes=2 * 10**6)
    C = measure("C[i,j] = A[i,j] + B[i,j]", {"A": A, "B": A}, budget, formats={"C": "bsr(64,64)"}).result
    assert C.indices.tolist() == [5, 2000, 7] and (C.data == 2).all()


@pytest.mark.parametrize(
    ("program", "layout", "strategy", "expected"),
    [
        ("C[j,i] = A[i,j]", "bsr(3,2)", "dealt into rows of blocks", lambda A, B: A.T),
        ("C[j,i] = A[i,j] * B[i,j]", "bsr(3,2)", "dealt into rows of blocks", lambda A, B: (A * B).T),
    ],
)
def test_blocks_are_assembled_whole(program, layout, strategy, expected):
    A, B = (large(6000, 6000, 30_000, seed).tobsr((2, 3)).sorted_indices() for seed in (0, 1))
    kernel = sparsec.compile(program, operands := operands_of(program, A=A, B=B), formats={"C": layout})
    assert section(kernel, "Output strategy").endswith(strategy)
    assert_same_entries(kernel(operands, threads=3), expected(A, B))


def test_a_matrix_of_blocks_meets_its_transpose_in_blocks():
    A = large(600, 600, 3000).tobsr((3, 3)).sorted_indices()
    kernel = sparsec.compile("C[i,j] = A[i,j] + A[j,i]", A=A)
    assert "dealt into rows of blocks" in section(kernel, "Output strategy")
    assert_same_entries(kernel(A=A), A + A.T)


@pytest.mark.parametrize("collides", [False, True])
def test_scattered_rows_are_merged_if_they_collide(collides):
    A, rows = large(3000, 3000, 40_000), np.random.default_rng(0).permutation(3000)
    rows[2000] = rows[2000 - collides]
    result = sparsec.evaluate("C[r[i],j] = A[i,j]", A=A, r=rows, shapes={"C": A.shape}, threads=3)
    assert_same_entries(result, sp.csr_array((np.ones(3000), (rows, np.arange(3000)))) @ A)


@pytest.mark.shipped_flags
@pytest.mark.parametrize(
    ("held", "result", "dtype", "index_type"),
    [
        ("csr", "csr", "float64", "int32"),
        ("csr", "coo", "complex64", "int64"),
        ("coo", "csr", "int8", "int64"),
    ],
)
def test_unsorted_rows_of_every_length_with_and_without_repeats(held, result, dtype, index_type):
    rng, width = np.random.default_rng(0), 300
    rows = [rng.choice(width, n, replace=repeats) for n in range(70) for repeats in (False, False, True)]
    rows += [np.arange(200), np.arange(200), np.r_[np.arange(200), 199], np.arange(200)]
    pos, crd = np.cumsum([0, *map(len, rows)]), np.concatenate(rows)
    A = sp.csr_array((rng.integers(1, 9, len(crd)).astype(dtype), crd, pos), (len(rows), width))
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    for threads in (1, 3):
        found = sparsec.evaluate(
            "C[i,j] = A[i,j]", A=A.asformat(held), formats={"C": result}, threads=threads
        )
        assert_same_entries(found, sp.csr_array(A.toarray()))


def test_a_scatter_within_rows_is_sorted_row_by_row():
    A, g = sp.csr_array([[1, 3, 5], [2, 4, 0]]), np.array([2, 0, 2])
    kernel = sparsec.compile("C[i,g[j]] = A[i,j]", A=A, g=g, formats={"C": "csr"}, shapes={"C": (2, 3)})
    assert "sorted row by row" in section(kernel, "Output strategy")
    assert_same_entries(kernel(A=A, g=g), sp.csr_array([[3, 0, 6], [4, 0, 2]]))


@pytest.mark.parametrize("length", [64, 65])
def test_a_zero_keeps_its_sign_in_a_row_of_any_length(length):
    A, g = sp.csr_array(np.ones((1, length))), np.arange(length)[::-1]
    options = {"shapes": {"C": A.shape}, "formats": {"C": "csr"}}
    assert np.signbit(
        sparsec.evaluate("C[i,g[j]] = A[i,j] * x[j]", A=A, g=g, x=-0.0 * g, **options).data
    ).all()
