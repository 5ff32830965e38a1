"""The lazy array: its chunks, its graph, and what is refused."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.kernel import state_of

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
pytestmark = pytest.mark.usefixtures("few_kernels")

A = sp.random_array((6, 6), density=0.5, format="csr", rng=0)
x = np.arange(6.0)
HALVES = (3, 3)
SPMV, DOUBLE = "y[i] = A[i,j] * x[j]", "B[i,j] = 2 * A[i,j]"


def undeclared(matrix):
    """One chunk, which Dask takes for a NumPy array of float64."""
    return da.from_delayed(dask.delayed(matrix), (6, 6), dtype=float)


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix, sp.csc_array, sp.lil_array, np.asarray])
def test_chunks_give_the_type_that_the_whole_would(kind, chunked):
    result = sparsec.evaluate(DOUBLE, A=chunked(A.toarray(), HALVES, HALVES, kind=kind))
    expected = sparsec.evaluate(DOUBLE, A=kind(A.toarray()))
    assert result.chunks == (HALVES, HALVES)
    assert type(result._meta) is type(result.blocks[1, 0].compute()) is type(expected)
    assert sp.issparse(result.compute()) == sp.issparse(expected)
    assert abs(result.compute() - expected).max() == 0


def test_a_sparse_result_of_order_3_is_joined_and_rechunked(chunked):
    sparse = pytest.importorskip("sparse")
    cube = A.toarray().reshape(2, 3, 6)
    operand = chunked(cube, (1, 1), (3,), (2, 4), kind=sparse.COO.from_numpy)
    result = sparsec.einsum("ijk,k->kji", operand, x)
    for computed in result.compute(), result.rechunk(2).compute():
        assert isinstance(computed, sp.coo_array)
        np.testing.assert_array_equal(computed.toarray(), (cube * x).T)


def test_a_sparse_vector_is_joined(chunked):
    result = sparsec.einsum("ij->i", chunked(A, HALVES, (6,)), format="coo")
    np.testing.assert_allclose(result.compute().toarray(), A.sum(1), strict=True)


def test_nothing_takes_its_dense_size(chunked):
    n = 400_000  # a dense block would take 320 GB
    huge = sp.csr_array(([1.0, 2, 3], ([0, 5, n - 1], [n - 1, 7, 3])), (n, n))
    ones = chunked(np.ones((n, 2)), (n // 2,) * 2, (1, 1))
    masked = sparsec.evaluate(
        "C[i,j] = S[i,j] * relu(sum(k, X[i,k] * X[j,k])) + A[i,j]",
        S=huge,
        A=chunked(huge, (n // 2,) * 2, (n,)),
        X=ones,
    )
    assert (masked.compute() != 3 * huge).nnz == 0


def test_partial_results_combine_in_a_tree_and_only_when_asked():
    def unreadable():
        raise AssertionError("a chunk was computed")

    blocks = [da.from_delayed(dask.delayed(unreadable)(), (6, 1), meta=A[:0, :0]) for _ in range(64)]
    result = sparsec.evaluate(SPMV, A=da.concatenate(blocks, 1), x=np.ones(64))
    needs = result.dask.get_all_dependencies()

    def depth(key):
        return 1 + max(map(depth, needs[key]), default=0)

    assert max(map(len, needs.values())) == 2
    assert depth((result.name, 0)) < 16


def test_an_operand_in_memory_is_read_at_the_call(chunked):
    lazy, vector = chunked(A, HALVES, (6,)), x.copy()
    first, again = (sparsec.evaluate(SPMV, A=lazy, x=vector) for _ in range(2))
    vector += 1
    (second,) = sparsec.evaluate(SPMV, A=lazy, x=vector, outputs=["y"])
    assert first.name == again.name
    np.testing.assert_allclose(dask.compute(first, second), [A @ x, A @ (x + 1)])


def test_the_padding_of_a_split_block_stays_as_it_was(chunked):
    blocked = A.tobsr((2, 2))
    lazy = da.from_delayed(dask.delayed(blocked), (6, 6), meta=A[:0, :0])
    result = sparsec.evaluate("B[i,j] = A[i,j] * w[i]", A=lazy, w=chunked(x + 1, (1, 5))).compute()
    assert result.nnz == blocked.nnz
    np.testing.assert_array_equal(result.toarray(), A.toarray() * (x + 1)[:, None])


def test_undeclared_sparse_chunks_serve_where_the_stages_are_the_same(chunked):
    counts = (A * 10).astype(np.int32)
    doubled = sparsec.evaluate(DOUBLE, A=undeclared(counts.tobsr((1, 1)))).compute()
    assert (type(doubled), doubled.dtype, (doubled != 2 * counts).nnz) == (sp.csr_array, np.float64, 0)
    staged = sparsec.evaluate("y[i] = A[i,j] * x[j] + 1", A=undeclared(A), x=chunked(x, HALVES))
    np.testing.assert_allclose(staged.compute(), A @ x + 1)


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        (A, sparsec.OperandError, r"chunk \(0, 0\) of A is sparse.*meta="),
        (A[:5], sparsec.ShapeError, r"has shape \(5, 6\)"),
        (A * 1j, sparsec.OperandError, "holds complex128, but the Dask array's dtype is float64"),
    ],
)
def test_a_chunk_that_is_not_as_declared(chunk, error, message, chunked):
    result = sparsec.evaluate("B[i,j] = A[i,j] * sum(k, x[k])", A=undeclared(chunk), x=chunked(x, HALVES))
    with pytest.raises(error, match=message):
        result.compute(scheduler="sync")


def test_a_bad_subscript_is_reported_with_its_block(chunked):
    result = sparsec.evaluate("y[e] = x[to[e]]", x=x, to=chunked(np.array([0, 1, 2, 9]), (2, 2)))
    with pytest.raises(sparsec.OperandError, match=r"to\[1\] is 9 .* block with e in \[2, 4\)"):
        result.compute()


@pytest.mark.parametrize(
    ("text", "options", "error", "message"),
    [
        ("y[e] = z[to[e]]", {}, sparsec.OperandError, "a gather along dimension 0 of z.*rechunk"),
        ("y[i] = z[i + 1]", {}, sparsec.OperandError, "an affine read along dimension 0 of z"),
        ("z[to[e]] += x[e]", {}, sparsec.OperandError, "a scatter along dimension 0 of z"),
        ("y[to[e]] = z[e]", {"shapes": {"y": 6}}, sparsec.OperandError, r"scatter y\[to\[e\]\] .* along e"),
        ("D[i,i] = z[i]", {}, sparsec.OperandError, "diagonal write"),
        ("t = z[i]; y[i] = z[i] / t", {}, sparsec.NotationError, "several statements"),
        ("Y[0,i] = z[i]; Y[t+1,i] = 2 * Y[t,i]", {"sizes": {"t": 2}}, sparsec.NotationError, "a scan"),
        ("y[i] = z[i]", {"out": np.empty(6)}, sparsec.OperandError, "out= cannot be used"),
        ("y[i] = unknown[i]", {}, sparsec.ShapeError, "unknown has unknown chunk sizes"),
        ("y[i] = z[i] * short[i]", {}, sparsec.ShapeError, "the extent of i is 6"),
        ("y[i] = words[i]", {}, sparsec.OperandError, "words holds string values"),
        ("y[i] = z[i]", {"threads": 0}, sparsec.OperandError, "threads must be"),
        ("Y[i,j] = z[i] * x[j]", {"formats": {"Y": "ell"}}, sparsec.FormatError, "cannot join .* ell"),
        ("t = exp(sum(i, z[i]))", {"schedule": ""}, sparsec.ScheduleError, "schedule= is for one kernel"),
    ],
)
def test_refusals(text, options, error, message, chunked):
    z = chunked(x, HALVES)
    every = {"z": z, "x": x, "to": np.arange(6), "unknown": z[z > 0], "short": x[:5], "words": z.astype("U3")}
    with pytest.raises(error, match=message):
        sparsec.evaluate(
            text, {name: every[name] for name in state_of(sparsec.compile(text)).names}, **options
        )


def test_other_calls_do_not_gather_a_dask_array(chunked):
    z, kernel = chunked(x, HALVES), sparsec.compile("t = z[i]")
    for call in lambda: kernel(z=z), lambda: kernel.bind(z=z), lambda: sparsec.einsum("ij->", [z, z]):
        with pytest.raises(sparsec.OperandError, match="is a Dask array, which only einsum and evaluate"):
            call()
