"""Operands from pydata/sparse."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.operands import adapt

sparse = pytest.importorskip("sparse")

MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 0, 4]])
CUBE = np.arange(24.0).reshape(2, 3, 4) * (np.arange(24).reshape(2, 3, 4) % 5 < 2)
x = np.array([1.0, 10, 100, 1000])


def gcxs(array, *axes):
    """Built from SciPy's arrays, since the library's own conversion waits for Numba."""
    rest = [axis for axis in range(array.ndim) if axis not in axes]
    folded = sp.csr_array(array.transpose(*axes, *rest).reshape(np.prod([array.shape[a] for a in axes]), -1))
    return sparse.GCXS((folded.data, folded.indices, folded.indptr), array.shape, axes)


def dok(array):
    result = sparse.DOK(array.shape, dtype=array.dtype)
    result.data = {tuple(at): array[tuple(at)] for at in np.argwhere(array).tolist()}
    return result


def coo(array, **options):
    return sparse.COO(np.argwhere(array).T.copy(), array[array != 0], array.shape, **options)


MATRICES = {"coo": coo(MATRIX), "csr": gcxs(MATRIX, 0), "csc": gcxs(MATRIX, 1), "dok": dok(MATRIX)}


@pytest.mark.parametrize("kind", MATRICES)
def test_a_matrix_gives_scipys_types(kind):
    doubled = sparsec.evaluate("B[i,j] = 2 * A[i,j]", A=MATRICES[kind])
    assert type(doubled) is getattr(sp, f"{kind.replace('dok', 'csr')}_array")
    np.testing.assert_array_equal(doubled.toarray(), 2 * MATRIX)


@pytest.mark.parametrize(
    "cube",
    [coo(CUBE), dok(CUBE), gcxs(CUBE, 0), gcxs(CUBE, 2), gcxs(CUBE, 0, 2), gcxs(0 * CUBE, 1)],
    ids=["coo", "dok", "first", "last", "two", "empty"],
)
def test_order_3(cube):
    held = sparsec.tensor(cube)
    assert held.nnz == cube.nnz
    np.testing.assert_array_equal(held.toarray(), CUBE * bool(cube.nnz))


def test_vectors_scalars_and_lists():
    vector = sparse.GCXS((x[[1, 3]], np.array([1, 3]), None), (4,))
    np.testing.assert_array_equal(sparsec.einsum("ij,j", MATRICES["csr"], vector), [0, 0, 3970])
    assert sparsec.tensor(sparse.COO(np.empty((0, 1), int), [2.5], ())).toarray() == 2.5
    np.testing.assert_array_equal(sparsec.tensor(list(MATRICES.values())).toarray(), [MATRIX] * 4)


@pytest.mark.parametrize("kind", ["coo", "csr", "csc"])
def test_nothing_is_copied(kind):
    matrix = MATRICES[kind]
    held = adapt("A", matrix).storage
    assert np.shares_memory(held.values, matrix.data)
    assert np.shares_memory(held.levels[1]["crd"], matrix.coords if kind == "coo" else matrix.indices)


@pytest.mark.parametrize("fill", [1.0, np.nan])
def test_a_fill_value_is_refused(fill):
    with pytest.raises(sparsec.OperandError, match=f"A has the fill_value {fill}"):
        sparsec.evaluate("y[i] = A[i,j] * x[j]", A=coo(MATRIX, fill_value=fill), x=x)


@pytest.mark.parametrize("array", [MATRIX, CUBE], ids=["matrix", "cube"])
@pytest.mark.parametrize("field", ["indices", "indptr"])
def test_corrupt_indices_are_reported(array, field):
    operand = gcxs(array, 0)
    getattr(operand, field)[1] = 99
    with pytest.raises(sparsec.OperandError, match="is corrupt"):
        sparsec.tensor(operand)
