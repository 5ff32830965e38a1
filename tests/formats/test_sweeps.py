"""The sweeps in C against those in NumPy, and the bound matrices that are large enough to use them."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.backends.c import sweeps as compiled
from sparsec.formats.diagonals import Diagonals
from sparsec.formats.sliced import SlicedEll
from sparsec.formats.statistics import statistics
from sparsec.formats.storage import unpack
from sparsec.formats.sweeps import IN_NUMPY
from sparsec.formats.symmetric import Symmetric
from sparsec.runtime.operands import adapt, canonical

SPMV = "y[i] = A[i,j] * x[j]"
IN_C = compiled.CompiledSweeps()


def checked(A, index_type="int32"):
    A.indices, A.indptr = A.indices.astype(index_type), A.indptr.astype(index_type)
    storage = adapt("A", A).storage
    return canonical("A", storage, storage.format)


def uneven(layout, dtype):
    """It has empty rows, rows of more steps than a tile, and a value that looks like a mark."""
    rng = np.random.default_rng(0)
    A = sp.csr_array(rng.random((157, 203)) * (rng.random((157, 203)) < np.linspace(-0.1, 1, 157)[:, None]))
    A = A.astype(dtype).asformat(layout)
    A.data.view(f"i{A.data.itemsize}")[5] = -1
    return A


def bits(components):
    def of(storage):
        return [
            array.tobytes() for fields in storage.levels for array in fields.values()
        ], storage.values.tobytes()

    return {name: of(storage) for name, storage in components.items()}


@pytest.mark.parametrize("index_type", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", ["csr", "csc"])
def test_c_and_numpy_pack_the_same_bits(layout, dtype, index_type):
    matrix, dimension = checked(uneven(layout, dtype), index_type), int(layout == "csc")
    sliced = (
        SlicedEll(dimension, height, own, own, most)
        for height, most in ((1, None), (3, 4), (16, None))
        for own in ("uint16", index_type)
    )
    for composite in (*sliced, Diagonals(marks_gaps=True), Diagonals(marks_gaps=False)):
        assert bits(composite.pack(matrix, IN_C)) == bits(composite.pack(matrix, IN_NUMPY))


@pytest.mark.parametrize(("index_type", "dtype"), [("int32", "float64"), ("int64", "float32")])
@pytest.mark.parametrize("shape", [(400, 400), (400, 300), (300, 400)])
def test_c_and_numpy_find_the_same_pairs(shape, index_type, dtype):
    A = sp.random_array((400, 400), density=0.5, rng=0)
    A = sp.csr_array(A + A.T + sp.random_array((400, 400), density=0.05, rng=1), dtype=dtype)
    matrix = checked(A[: shape[0], : shape[1]], index_type)
    assert bits(Symmetric(0).pack(matrix, IN_C)) == bits(Symmetric(0).pack(matrix, IN_NUMPY))


@pytest.mark.parametrize("sweeps", [IN_NUMPY, IN_C], ids=["numpy", "c"])
@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
def test_statistics_do_not_depend_on_the_format(layout, sweeps):
    storage = adapt(
        "A", sp.diags_array([1.0, 2, 3], offsets=[-2, 0, 1], shape=(40, 43), format=layout)
    ).storage
    found = statistics(canonical("A", storage, storage.format), sweeps, threads=1)
    assert (found.longest, found.full, found.diagonals) == ((3, 3), (0,), 3)


@pytest.mark.parametrize("layout", ["dia", "(i, j) -> (i: dense, j: diagonal)", "bsr(2,3)", "bsr(1,1)"])
@pytest.mark.parametrize("shape", [(12, 12), (12, 18), (18, 12)])
@pytest.mark.parametrize("offsets", [[0], [4], [-7, 1, 2], [-9, 6]])
def test_diagonals_and_blocks_are_counted_as_their_entries_would_be(layout, shape, offsets):
    A = sp.diags_array([1.0] * len(offsets), offsets=offsets, shape=shape, format="csr")
    storage = adapt("A", sparsec.tensor(A, layout)).storage
    counts = [
        np.bincount(own, minlength=n) for own, n in zip(unpack(storage).coordinates, shape, strict=True)
    ]
    found = statistics(storage, IN_NUMPY, threads=1)
    assert found.longest == tuple(own.max() for own in counts)
    assert found.full == tuple(dimension for dimension in (0, 1) if counts[dimension].all())


@pytest.mark.parametrize(
    ("count", "dtype", "layout", "step"),
    [
        (32, "float64", "csr", "by_diagonals"),
        (33, "float64", "csr", "slice_rows"),
        (33, "float32", "csr", "by_diagonals"),
        (33, "float64", "dia", "by_diagonals"),
    ],
)
def test_a_wide_band_of_doubles_is_sliced(count, dtype, layout, step):
    A = sp.diags_array([1.0] * count, offsets=range(count), shape=(900, 900), format=layout, dtype=dtype)
    assert step in str(sparsec.compile(SPMV).bind(A=A).schedule)


def large(layout="csr"):
    return sp.random_array((3001, 2500), density=0.01, format=layout, rng=0)


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize("step", ["slice_rows", "by_diagonals"])
def test_a_large_bound_matrix_is_a_private_copy(layout, step):
    band = sp.diags_array(np.arange(1.0, 5), offsets=[-7, 0, 1, 30], shape=(20_000, 20_011), format=layout)
    A = large(layout) if step == "slice_rows" else band
    x = np.linspace(1, 2, A.shape[1])
    kernel, expected = sparsec.compile(SPMV).bind(A=A), A @ x
    for array in (A.data, *(A.coords if layout == "coo" else (A.indices, A.indptr))):
        array[:] = -1
    assert step in str(kernel.schedule)
    np.testing.assert_allclose(kernel(x=x), expected)


@pytest.mark.parametrize("flaw", ["unsorted", "repeated", "room"])
def test_a_large_matrix_is_put_in_order(flaw):
    A = large()
    if flaw == "room":
        A.indices, A.data = np.append(A.indices, np.int32(-1)), np.append(A.data, np.nan)
    else:
        A.indices[-2:] = A.indices[[-1, -2 if flaw == "unsorted" else -1]]
    B = sparsec.compile("B[i,j] = 2 * A[i,j]").bind(A=A)()
    assert B.has_canonical_format
    np.testing.assert_allclose(B.toarray(), 2 * A.toarray())


@pytest.mark.parametrize(
    ("field", "place", "value"),
    [("indices", -1, 2500), ("indices", 0, -1), ("indptr", 0, 1), ("indptr", 9, 0), ("indptr", -1, 10**6)],
)
def test_a_large_corrupt_matrix_is_refused(field, place, value):
    A = large()
    getattr(A, field)[place] = value
    with pytest.raises(sparsec.OperandError, match=rf"A is corrupt: {field}\["):
        sparsec.compile(SPMV).bind(A=A)


def test_a_small_matrix_waits_for_no_helper(monkeypatch):
    monkeypatch.delattr(compiled, "_HELPERS")
    A, x = sp.random_array((1000, 1000), density=0.01, format="csr", rng=0), np.ones(1000)
    np.testing.assert_allclose(sparsec.compile(SPMV).bind(A=A)(x=x), A @ x)


@pytest.mark.parametrize(("length", "is_sliced"), [(4, True), (16, False)])
def test_of_a_matrix_that_outgrows_the_caches_only_short_rows_are_sliced(length, is_sliced, monkeypatch):
    monkeypatch.setattr("sparsec.analysis.cost.PAST_CACHES", 2**16)
    A = sp.random_array((4096, 4096), density=length / 4096, format="csr", rng=length)
    kernel = sparsec.compile("streamed[i] = A[i,j] * x[j]").bind(A=A)
    assert ("slice_rows" in str(kernel.schedule)) == is_sliced


def test_a_long_list_is_checked_member_by_member():
    A = large("csr")
    members = [A, sp.csr_array(A.shape), A[:, ::-1].astype(np.float32), A.tocoo()]
    x = np.arange(float(A.shape[1]))
    y = sparsec.evaluate("y[r,i] = A[r,i,j] * x[j]", A=members, x=x)
    np.testing.assert_allclose(y.toarray(), [member @ x for member in members], atol=1e-6)
    members[1] = A.copy()
    members[1].indices[7] = -1
    with pytest.raises(sparsec.OperandError, match=r"A\[1\] is corrupt: indices\[7\]"):
        sparsec.evaluate("y[r,i] = A[r,i,j] * x[j]", A=members, x=x)
