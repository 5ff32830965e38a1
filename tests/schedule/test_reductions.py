"""rfactor, decompose_reduction, blockize and compute_with keep each monoid's meaning."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, csr, dense, entry_point, first, holey, large, section

XOR = sparsec.Monoid("xor", "x ^ y", 0)
# Its identity is not zero and zero is not special, so every absent entry counts.
SHIFTED = sparsec.Monoid("shifted", "x + y + 1", -1)
REDUCTIONS = {
    "sum": np.sum,
    "prod": np.prod,
    "max": np.max,
    "min": np.min,
    "any": np.any,
    "all": np.all,
    "xor": np.bitwise_xor.reduce,
    "shifted": lambda a, axis: a.sum(axis) + a.shape[axis] - 1,
}


def awkward_rows():
    """Empty, full and nearly full rows of one sign, so that the implicit zero decides the result."""
    a = holey(9, 11, dtype=np.int64)
    a[1], a[2] = -abs(dense(11)), abs(dense(11))
    a[3], a[4] = a[1], a[2]
    a[3, 5] = a[4, 10] = 0
    return a


@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("kind", first(1, [sp.csr_array, np.asarray]))
def test_rfactor_of_every_monoid_with_a_tail(name, kind):
    a = awkward_rows()
    schedule = "split(y.j, jo, ji, 4); rfactor(ji); vectorize(y_rf.ji)"
    y = sparsec.evaluate(
        f"y[i] = {name}(j, A[i,j])", A=kind(a), schedule=schedule, definitions=[XOR, SHIFTED]
    )
    assert_equal(y, REDUCTIONS[name](a, axis=1))


@pytest.mark.parametrize("name", first(1, ["max", "sum", "shifted"]))
def test_rfactor_twice_in_a_row(name):
    a = awkward_rows()
    schedule = "split(y.j, jo, ji, 2); rfactor(ji); split(jo, joo, joi, 3); rfactor(y_rf.joi)"
    kernel = sparsec.compile(
        f"y[i] = {name}(j, A[i,j])", A=sp.csr_array(a), schedule=schedule, definitions=[SHIFTED]
    )
    assert "block y_rf2(" in section(kernel, "Loops")
    assert_equal(kernel(A=sp.csr_array(a)), REDUCTIONS[name](a, axis=1))


@pytest.mark.parametrize(("axis", "access"), first(1, [(0, "[ji,i,k]"), (1, "[i,ji,k]"), (2, "[i,k,ji]")]))
def test_rfactor_inserts_the_dimension_at_the_axis(axis, access):
    A, X = csr(7, 9), dense(9, 3)
    schedule = f"split(j, jo, ji, 2); rfactor(ji, axis={axis})"
    kernel = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X, schedule=schedule)
    assert f"init Y_rf{access} = 0.0" in section(kernel, "Loops")
    assert_equal(kernel(A=A, X=X), A @ X)


@pytest.mark.long
def test_rfactor_of_a_whole_sparse_loop_and_of_a_merge():
    A, B, x = csr(7, 9), csr(7, 9, seed=1), dense(9)
    assert_equal(sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=x, schedule="rfactor(j)"), A @ x)
    schedule = "split(j, jo, ji, 4); rfactor(ji); unroll(y.ji)"
    y = sparsec.evaluate("y[i] = (A[i,j] + B[i,j]) * x[j]", A=A, B=B, x=x, schedule=schedule)
    assert_equal(y, (A + B) @ x)


@pytest.mark.long
def test_rfactor_adds_the_old_value_once():
    A, x, y = csr(7, 9), dense(9), dense(7)
    result = sparsec.evaluate(
        "y[i] += A[i,j] * x[j]", A=A, x=x, y=y, schedule="split(j, jo, ji, 4); rfactor(ji)"
    )
    assert_equal(result, y + A @ x)


PER_THREAD = 'split(i, io, ii, parts="threads"); rfactor(io); parallel(y_rf.io)'


@pytest.mark.parametrize(
    ("program", "expected"),
    [("y[j] = A[i,j] * x[i]", lambda A, x: A.T @ x), ("y = A[i,j] * x[i]", lambda A, x: (A.T @ x).sum())],
)
def test_rfactor_lets_a_reduction_run_in_parallel(program, expected):
    A, x = large(5000, 3000, 200_000), dense(5000)
    for threads in (1, 2, 5):
        assert_equal(
            sparsec.evaluate(program, A=A, x=x, schedule=PER_THREAD, threads=threads), expected(A, x)
        )


def test_parallel_partial_sums_repeat_exactly():
    A, x = large(5000, 3000, 200_000), np.random.default_rng(0).normal(size=5000)
    kernel = sparsec.compile("y[j] = A[i,j] * x[i]", A=A, x=x, schedule=PER_THREAD, threads=3)
    assert len({kernel(A=A, x=x).tobytes() for _ in range(10)}) == 1


@pytest.mark.parametrize(
    "schedule",
    first(
        3,
        [
            "decompose_reduction(i); parallel(Y.i)",
            "reorder(k, j); decompose_reduction(k)",
            "fuse(i, j, ij); decompose_reduction(ij)",
            "blockize(k); vectorize(k)",
            "blockize(j, inner_init=True); split(j, jo, ji, 2); rfactor(ji)",
        ],
    ),
)
def test_the_init_reaches_empty_rows_wherever_it_stands(schedule):
    A, X = csr(7, 9), dense(9, 5)
    out = np.full((7, 5), np.nan)
    sparsec.evaluate("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X, schedule=schedule, out=out)
    assert_equal(out, A @ X)


def test_a_decomposed_init_reaches_rows_that_are_not_stored():
    a, x, out = holey(7, 9), dense(9), np.full(7, np.nan)
    A = sparsec.tensor(a, "dcsr")
    sparsec.evaluate("y[i] = A[i,j] * x[j]", A=A, x=x, schedule="decompose_reduction(j)", out=out)
    assert_equal(out, a @ x)


@pytest.mark.parametrize(
    "more", ["", "split(Z.f, fo, fi, 4); rfactor(fi); vectorize(Z_rf.fi); parallel(Z_rf.p)"]
)
def test_a_bucket_of_rgcn_with_the_init_inside(more):
    a, X, W, Y = holey(6, 9), dense(9, 6), dense(3, 6, 4), dense(5, 4)
    rel, row = np.array([0, 0, 1, 2, 2, 1]), np.array([4, 1, 1, 4, 0, 1])
    program = "Z[p,o] = A[p,j] * X[j,f] * W[rel[p],f,o]; Y[row[p],o] += Z[p,o]"
    operands = {"A": sparsec.tensor(a, "ell"), "X": X, "W": W, "Y": Y, "rel": rel, "row": row}
    schedule = f"reorder(Z.o, Z.j, Z.f); blockize(Z.j, inner_init=True); {more}"
    kernel = sparsec.compile(program, operands, schedule=schedule)
    expected = Y.copy()
    np.add.at(expected, row, np.einsum("pj,jf,pfo->po", a, X, W[rel]))
    assert "block Z_outer(spatial p, o):" in section(kernel, "Loops")
    assert_equal(kernel(operands), expected)


@pytest.mark.parametrize(("one", "other"), first(1, [("max", "sum"), ("sum", "prod")]))
def test_compute_with_keeps_each_identity_and_combiner(one, other):
    a = np.tile(awkward_rows(), (4000, 1))
    A, program = sp.csr_array(a), f"m[i] = {one}(j, A[i,j]); z[i] = {other}(j, A[i,j])"
    schedule = "compute_with(m.j, z.j); parallel(m.i)"
    m, z = sparsec.evaluate(program, A=A, outputs=["m", "z"], schedule=schedule, threads=3)
    assert_equal(m, REDUCTIONS[one](a, axis=1))
    assert_equal(z, REDUCTIONS[other](a, axis=1))


def test_a_sum_and_a_max_share_one_pass_over_the_rows():
    program = "m[i] = max(j, A[i,j]); z[i] = sum(j, A[i,j])"
    schedule = "compute_with(m.j, z.j); compute_at(m_count1, m.i)"
    kernel = sparsec.compile(program, formats={"A": "csr"}, outputs=["m", "z"], schedule=schedule)
    assert section(kernel, "Loops").count("for i in") == 1


def one_huge_row():
    """Short rows and empty ones on both sides of a row that holds most entries."""
    A = large(60, 220_000, 2000).tolil()
    A[[10, 11, 29, 31]] = 0
    return sp.vstack([A[:30], sp.csr_array(abs(dense(1, 220_000))), A[31:]], format="csr")


@pytest.mark.parametrize("split", first(1, ["1000", 'parts="threads"']))
@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("Y[i,k] = A[i,j] * X[j,k]", lambda A, X: A @ X),
        ("Y[i] = max(j, A[i,j] * X[j,0])", lambda A, X: (A * X[:, 0]).max(axis=1).toarray()),
    ],
)
def test_threads_share_one_huge_row(program, expected, split):
    A, X = one_huge_row(), dense(220_000, 3)
    schedule = f"fuse(Y.i, Y.j, ij); split(ij, chunk, entry, {split}); parallel(chunk)"
    for threads in (1, 2, 7):
        assert_equal(sparsec.evaluate(program, A=A, X=X, schedule=schedule, threads=threads), expected(A, X))


@pytest.mark.parametrize("placement", first(1, ["compute_at(S, y.i)", "", "parallel(S.i)"]))
def test_a_short_chunk_of_partial_sums_is_folded_as_one_vector(placement):
    """Rows have every length up to 9, and the last has no entries after it for a vector to run into."""
    lengths = np.array([*range(10), 1])
    a = (np.arange(9) < lengths[:, None]).astype(np.float32)
    U, V = dense(11, 8).astype(np.float32), dense(9, 8).astype(np.float32)
    program = "S[i,j] = sum(k, U[i,k] * V[j,k]) where A[i,j]; y[i] = sum(j, abs(S[i,j]))"
    schedule = f"""
        {placement}
        split(S.k, ko, ki, 4); rfactor(S.ki); vectorize(S_rf.ki)
        split(S.j, jo, ji, 4); compute_at(S_rf, S.jo); vectorize(S.ji)
    """
    operands = {"A": sp.csr_array(a), "U": U, "V": V}
    kernel = sparsec.compile(program, operands, schedule=schedule)
    assert_equal(kernel(operands), abs(U @ V.T * a).sum(1))
    # Threads must not store into each other's rows, so they fold the tail lane by lane.
    folds = entry_point(kernel).count("sc_fold_four")
    assert folds == (1 if "parallel" in placement else 2)
