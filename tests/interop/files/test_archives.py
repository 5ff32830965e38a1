"""Sparse matrices in parts: `.npz` from NumPy and pydata/sparse, AnnData's `.h5ad` and the `.h5` of 10x."""

import gzip
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.files import MATRIX, assert_holds, assert_refused, written


def parts(matrix):
    return {name: getattr(matrix, name) for name in ("data", "indices", "indptr", "shape")}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [sp.csr_array, sp.csc_array])
def test_what_savez_writes(kind):
    np.savez("a.npz", **parts(kind(MATRIX)), labels=[1, 2, 3])
    assert_holds(sparsec.load("a.npz"), MATRIX, kind)
    assert sparsec.load("a.npz", variable="labels").tolist() == [1, 2, 3]
    np.savez("a.npz", **parts(kind(MATRIX @ MATRIX.T)))
    assert_holds(sparsec.load("a.npz"), MATRIX @ MATRIX.T)


def test_a_square_matrix_could_be_either():
    np.savez("a.npz", **parts(sp.csr_array(MATRIX[:, :3])))
    with pytest.warns(UserWarning, match="CSR or CSC, so it is read as CSR"):
        assert_holds(sparsec.load("a.npz"), MATRIX[:, :3])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"shape": [7, 7]}, "indptr has 4 elements"),
        ({"indptr": [0, 2, 2, 4]}, "indptr ends at 4, but there are 5 entries"),
        ({"indices": [0, 3, 1, 2, 4]}, r"indices\[4\] is 4, outside"),
        ({"compressed_axes": [2]}, "do not suit the shape"),
        ({"compressed_axes": [0], "shape": [3, 1, 2]}, r"indices\[1\] is 3, outside"),
    ],
)
def test_damaged_parts(changes, cause):
    np.savez("a.npz", **parts(sp.csr_array(MATRIX)) | changes)
    assert_refused("a.npz", cause)


def test_what_pydata_sparse_writes():
    sparse = pytest.importorskip("sparse")
    cube = MATRIX.reshape(2, 3, 2)
    cases = [
        (MATRIX, MATRIX, (0,), sp.csr_array),
        (MATRIX, MATRIX.T, (1,), sp.csc_array),
        (cube, cube.transpose(1, 0, 2).reshape(3, 4), (1,), sp.coo_array),
        (cube, cube.transpose(0, 2, 1).reshape(4, 3), (0, 2), sp.coo_array),
        (MATRIX[0], MATRIX[:1], None, sp.coo_array),
    ]
    for array, flat, axes, kind in cases:
        # From its parts, since each of its conversions waits seconds for Numba.
        flat = sp.csr_array(flat)
        gcxs = sparse.GCXS((flat.data, flat.indices, flat.indptr if axes else ()), array.shape, axes)
        sparse.save_npz("a.npz", gcxs)
        assert_holds(sparsec.load("a.npz"), array, kind)


@pytest.mark.parametrize(
    ("given", "kind"), [(sp.csr_matrix, sp.csr_array), (sp.csc_matrix, sp.csc_array), (np.array, np.ndarray)]
)
def test_what_anndata_writes(given, kind):
    anndata = pytest.importorskip("anndata")
    counts = np.arange(12, dtype=np.int32).reshape(3, 4) % 3
    cells = anndata.AnnData(given(MATRIX), obs={"age": [1, 2, 3]}, layers={"counts": given(counts)})
    cells.write_h5ad("a.h5ad", compression="gzip")
    assert_holds(sparsec.load("a.h5ad"), MATRIX, kind)
    assert_holds(sparsec.load("a.h5ad", variable="layers/counts"), counts, kind)
    cells.X = None
    cells.write_h5ad("a.h5ad")
    assert_refused("a.h5ad", "has no X; pick one of layers/counts, obs/age with variable=")


@pytest.mark.parametrize(
    ("part", "value", "cause"), [("indices", 9, r"indices\[4\] is 9"), ("indptr", 4, "indptr ends at 4")]
)
def test_a_damaged_h5ad(part, value, cause):
    anndata, h5py = pytest.importorskip("anndata"), pytest.importorskip("h5py")
    anndata.AnnData(sp.csr_matrix(MATRIX)).write_h5ad("a.h5ad")
    with h5py.File("a.h5ad", "r+") as file:
        file["X"][part][-1] = value
    assert_refused("a.h5ad", cause)


def write_10x(**matrices):
    with pytest.importorskip("h5py").File("a.h5", "w") as file:
        for name, matrix in matrices.items():
            for part, array in parts(sp.csc_array(matrix)).items():
                file.create_dataset(f"{name}/{part}", data=array, compression="gzip")
            file[f"{name}/barcodes"] = [b"ACGT-1"] * matrix.shape[1]
        file["metrics/reads"] = [7, 8]


@pytest.mark.filterwarnings("error")
def test_10x():
    square = np.array([[0, 5], [0, 7]], np.int32)
    write_10x(matrix=square)
    Path("a.h5.gz").write_bytes(gzip.compress(Path("a.h5").read_bytes()))
    for name in ("a.h5", "a.h5.gz"):
        assert_holds(sparsec.load(name), square, sp.csc_array)
    write_10x(hg19=square, mm10=MATRIX)
    assert_refused("a.h5", "several arrays: hg19, mm10, metrics/reads; pick one")
    assert_holds(sparsec.load("a.h5", variable="mm10"), MATRIX, sp.csc_array)


def test_what_is_no_whole_hdf5_file():
    h5py = pytest.importorskip("h5py")
    write_10x(matrix=MATRIX)
    Path("a.h5").write_bytes(Path("a.h5").read_bytes()[:-99])
    assert_refused("a.h5", "not a valid HDF5 file: .*truncated")
    assert_refused(written("a.h5", "<html>404</html>"), "not a valid .h5 file")
    with h5py.File("a.h5", "w") as file:
        file.create_virtual_dataset("A", h5py.VirtualLayout((2, 2), float))
    assert_refused("a.h5", "in other files")


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    assert_refused(written("a.h5", "\0"), r"needs h5py.*sparsec\[files\]")
