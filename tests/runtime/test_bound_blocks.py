"""A bound matrix that is made of full blocks is stored in them, and no result can tell."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.formats.blocks import blocked, in_blocks
from sparsec.formats.storage import pack, unpack
from sparsec.runtime.operands import adapt, canonical, prepared, same_pattern

SPMV = "y[i] = A[i,j] * x[j]"


def of_blocks(sides, layout="csr", count=120):
    """Its first and last rows of blocks are empty, and so is its first column of them."""
    rng = np.random.default_rng(0)
    pattern = rng.random((count, count)) < 0.08
    pattern[[0, -1]] = pattern[:, 0] = False
    full = np.kron(pattern, np.ones(sides))
    return sp.csr_array(full * rng.uniform(1, 2, full.shape)).asformat(layout)


def bound(A):
    storage = adapt("A", A).storage
    return prepared(adapt("A", sparsec.Tensor(canonical("A", storage, storage.format))))


def has_blocks(kernel):
    return "bsr" in str(kernel.schedule) or "//" in str(kernel.schedule)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    ("sides", "found"),
    [((1, 1), ()), ((2, 2), (2, 2)), ((3, 2), (3, 2)), ((1, 5), (1, 5)), ((6, 1), (6, 1)), ((9, 16), (3, 8))],
)
def test_the_largest_full_blocks_are_found(sides, found, layout):
    assert bound(of_blocks(sides, layout)).blocks == found


def test_one_missing_entry_past_the_sample_rules_blocks_out():
    A = of_blocks((3, 3))
    A.data[-1] = 0
    assert bound(A).blocks == (3, 3)  # a stored zero is an entry
    A.eliminate_zeros()
    assert bound(A).blocks == ()


def test_blocks_must_line_up_and_tile_the_shape():
    A = of_blocks((2, 2))
    assert bound(A[:, np.roll(np.arange(240), -1)]).blocks == (2, 1)
    assert bound(A[np.roll(np.arange(240), -1)]).blocks == (1, 2)
    assert bound(A[:-1]).blocks == (1, 2)
    # Rows of equal lengths, which differ only far down.
    pairs = sp.kron(sp.eye_array(400), np.ones((2, 2)), "csr")
    assert bound(pairs[[*range(797), 798, 797, 799]]).blocks == (1, 2)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("sides", [(2, 3), (4, 1), (1, 2)])
def test_regrouping_gives_what_packing_does(sides, layout):
    matrix = bound(of_blocks(sides, layout)).storage
    ours, packed = in_blocks(matrix, sides), pack(unpack(matrix), blocked(matrix.format.dimensions, sides))
    assert same_pattern(ours, packed)
    np.testing.assert_array_equal(ours.values, packed.values)


def operands(program, A):
    rng = np.random.default_rng(1)
    x, X = rng.random(A.shape[0]), rng.random((A.shape[0], 8))
    x[0] = X[0] = np.nan  # which only padding would meet
    x[7] = np.inf
    return {
        name: value for name, value in {"x": x, "X": X, "B": A.T.tocsr()}.items() if f"{name}[" in program
    }


def dense(result):
    return result.toarray() if sp.issparse(result) else result


@pytest.mark.parametrize(
    ("program", "layout"),
    [
        *((SPMV, layout) for layout in ("csr", "csc", "coo")),
        ("y[j] = A[i,j] * x[i]", "csr"),
        ("Y[i,k] = A[i,j] * X[j,k]", "csr"),
        ("Y[k,j] = X[i,k] * A[i,j]", "csc"),
        ("y[i] = relu(sum(j, A[i,j] * x[j]) - x[i])", "csr"),
        ("d[i] = A[i,j] * x[j]; Y[i,k] = 2 * A[i,j] * X[j,k] / d[i]", "csr"),
    ],
)
def test_blocks_give_the_plain_result_and_their_schedule_replays(program, layout):
    A = of_blocks((3, 3), layout)
    given = operands(program, A)
    kernel = sparsec.compile(program, A=A, **given).bind(A=A)
    assert has_blocks(kernel)
    np.testing.assert_allclose(kernel(**given), sparsec.evaluate(program, A=A, **given, schedule=""))
    again = sparsec.compile(program, A=A, **given, schedule=str(kernel.schedule)).bind(A=A)
    assert again.source == kernel.source


def test_a_test_of_the_rows_keeps_them_but_may_be_given_blocks():
    A, program = of_blocks((3, 3), "csr"), "y[i] = sum(j, A[i,j] * x[j] where x[i] > 0.5)"
    x = operands(program, A)["x"]
    in_rows = sparsec.compile(program, A=A, x=x).bind(A=A)
    assert not has_blocks(in_rows)
    np.testing.assert_allclose(in_rows(x=x), sparsec.evaluate(program, A=A, x=x, schedule=""))
    again = sparsec.compile(program, A=A, x=x, schedule=str(in_rows.schedule)).bind(A=A)
    assert again.source == in_rows.source
    kernel = sparsec.compile(program, A=A, x=x, schedule='convert(A, "bsr(3,3)")').bind(A=A)
    np.testing.assert_allclose(kernel(x=x), np.where(x > 0.5, A @ x, 0))


@pytest.mark.parametrize(
    "program",
    [
        "C[i,j] = A[i,j] * x[j]",
        "S[i,j] = A[i,j] * X[i,k] * X[j,k]",
        "C[i,k] = A[i,j] * B[j,k]",
        "d[i] = A[i,j] * x[j]; C[i,j] = A[i,j] * d[i]",
        "y[i] = sum(j, x[j] where stored(A[i,j]))",
        "t[i] = A[i,j] * x[j]; y[j] = A[i,j] * t[i]",
        "y[i] = sum(j, A[i,j] * x[j] where A[i,j] > 1.5)",
        "y[i] = A[i,j] * exp(-x[j])",
        "y[i] = A[i,j]",
    ],
)
def test_a_matrix_stays_out_of_blocks_where_its_pattern_matters_or_they_gain_nothing(program):
    A = of_blocks((3, 3))
    given = operands(program, A)
    kernel = sparsec.compile(program, A=A, **given).bind(A=A)
    result, plain = kernel(**given), sparsec.evaluate(program, A=A, **given)
    assert not has_blocks(kernel)
    assert type(result) is type(plain)
    np.testing.assert_allclose(dense(result), dense(plain))


@pytest.mark.parametrize(("side", "step"), [(2, "by_diagonals"), (4, "bsr(4,4)")])
def test_only_large_blocks_are_preferred_to_diagonals(side, step):
    band = sp.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(200, 200))
    assert step in str(sparsec.compile(SPMV).bind(A=sp.kron(band, np.ones((side, side)), "csr")).schedule)


def test_a_long_row_of_blocks_is_summed_as_accurately():
    A, x = sp.csr_array(np.full((2, 2**20), 0.1, np.float32)), np.ones(2**20, np.float32)
    np.testing.assert_allclose(sparsec.compile(SPMV).bind(A=A)(x=x), 0.1 * 2**20, rtol=1e-5)


def test_an_unpickled_kernel_finds_the_blocks_again():
    A, x = of_blocks((3, 2)), np.arange(240.0)
    kernel = pickle.loads(pickle.dumps(sparsec.compile(SPMV).bind(A=A)))
    assert "bsr(3,2)" in str(kernel.schedule)
    np.testing.assert_allclose(kernel(x=x), A @ x)
