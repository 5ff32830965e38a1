"""`load` and `save`: formats, round trips, binary files and atomic writes."""

import gzip
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsec
from sparsec.interop.files import rows
from sparsec.ir import dtypes
from support.systems import not_on_windows

SUFFIXES = [".mtx", ".tns", ".npz", ".npy", ".csv", ".txt"]
MATRIX = np.array([[1.5, 0, 0, 2], [0, 0, -3, 0], [0, 4, 0, 0], [0, 0, 0, 0]])


def dense(tensor):
    return np.asarray(tensor.toarray() if hasattr(tensor, "toarray") else tensor)


def extremes(dtype):
    if dtype not in dtypes.INEXACT:
        return np.array([[*dtypes.bounds(dtype), 0], [1, 0, 0]], dtype)
    info = np.finfo(dtype)
    array = np.array([[0.1, -0.0, info.max], [info.smallest_subnormal, np.nan, -np.inf]], dtype)
    if dtype in dtypes.COMPLEX:
        array.imag = array.real[::-1]
    return array


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", dtypes.SUPPORTED)
def test_every_bit_of_every_type_survives(suffix, dtype):
    array = extremes(dtype)
    listed = sp.coo_array((array.ravel(), np.unravel_index(range(6), (2, 3))))
    for tensor in (array, listed):
        sparsec.save(f"a{suffix}", tensor)
        found = sparsec.load(f"a{suffix}", "dense")
        assert (found.dtype, found.shape, found.tobytes()) == (array.dtype, array.shape, array.tobytes())


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(), (0,), (1,), (3,), (3, 1), (1, 3), (1, 1), (0, 3), (3, 0), (2, 3, 2)])
def test_every_shape_survives_or_is_refused(suffix, shape):
    array = np.arange(np.prod(shape), dtype=float)[::-1].reshape(shape)
    if (len(shape) > 2 and suffix in (".mtx", ".csv", ".txt")) or (not shape and suffix == ".tns"):
        with pytest.raises(sparsec.ShapeError, match="cannot hold"):
            sparsec.save(f"a{suffix}", array)
        assert os.listdir() == []
        return
    for tensor in [array, sp.coo_array(array)] if shape else [array]:
        sparsec.save(f"a{suffix}", tensor)
        np.testing.assert_array_equal(dense(sparsec.load(f"a{suffix}")), array, strict=True)


@pytest.mark.parametrize("name", ["a.mtx.gz", "a.mtx.bz2", "a.tns.gz", "a.csv.gz", "a.npy.bz2", "a.tsv"])
def test_compression(name):
    sparsec.save(name, sp.csr_array(MATRIX))
    assert (
        Path(name)
        .read_bytes()
        .startswith({"gz": b"\x1f\x8b", "bz2": b"BZh", "tsv": b"1.5\t"}[name.split(".")[-1]])
    )
    np.testing.assert_array_equal(dense(sparsec.load(name)), MATRIX)


def test_scipy_and_numpy_read_what_is_saved():
    narrow = (MATRIX / 7).astype(np.float32)
    for name, read in {
        "a.mtx": scipy.io.mmread,
        "a.npz": sp.load_npz,
        "a.npy": np.load,
        "a.txt": np.loadtxt,
    }.items():
        sparsec.save(name, sparsec.tensor(narrow, "ell"))
        np.testing.assert_array_equal(dense(read(name)), narrow)


@pytest.mark.parametrize("suffix", [".mtx", ".tns", ".npz", ".csv"])
def test_duplicates_are_summed_in_a_copy(suffix):
    matrix = sp.csr_array(([1.0, 2, 4], [1, 0, 1], [0, 3, 3]), (2, 2))
    sparsec.save(f"a{suffix}", matrix)
    assert dense(sparsec.load(f"a{suffix}")).tolist() == [[2, 5], [0, 0]]
    assert matrix.indices.tolist() == [1, 0, 1]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("format", "kind"),
    [
        ("dense", np.ndarray),
        ("dd:1,0", np.ndarray),
        ("csr", sp.csr_array),
        ("ds:1,0", sp.csc_array),
        ("coo", sp.coo_array),
        ("bsr(2,2)", sp.bsr_array),
        ("bsr(3,3)", sparsec.Tensor),
        ("dcsr", sparsec.Tensor),
        ("ell", sparsec.Tensor),
        ("dia", sparsec.Tensor),
    ],
)
def test_any_file_loads_into_any_format(suffix, format, kind):
    sparsec.save(f"a{suffix}", sp.csr_array(MATRIX))
    found = sparsec.load(f"a{suffix}", format=format)
    assert type(found) is kind
    np.testing.assert_array_equal(dense(found), MATRIX)


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("shape", [(3, 1), (1, 3)])
def test_a_row_or_a_column_serves_as_a_vector(suffix, shape):
    sparsec.save(f"a{suffix}", sp.csr_array(np.array([1.0, 0, 2]).reshape(shape)))
    for options in ({"ndim": 1}, {"format": "s"}, {"format": "dense", "ndim": 1}):
        assert dense(sparsec.load(f"a{suffix}", **options)).tolist() == [1, 0, 2]


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia"])
def test_an_npz_keeps_its_format(format):
    sp.save_npz("a.npz", sp.csr_matrix(MATRIX).asformat(format))
    found = sparsec.load("a.npz", dtype="float32")
    assert isinstance(found, sp.sparray) and (found.format, found.dtype) == (format, np.float32)
    np.testing.assert_array_equal(found.toarray(), MATRIX)


def test_an_npz_of_coordinates():
    np.savez("a.npz", coords=[[0, 1], [1, 0], [0, 2]], data=[5.0, 7.0], shape=[2, 2, 3], fill_value=0.0)
    assert sparsec.load("a.npz").toarray()[[0, 1], [1, 0], [0, 2]].tolist() == [5, 7]


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_nothing_is_unpickled():
    np.save("a.npy", np.array([Trap()]))
    np.savez("a.npz", np.array([Trap()]))
    for name in ("b.npy", "b.npz", "b.pkl"):
        Path(name).write_bytes(pickle.dumps(Trap()))
    for name in os.listdir():
        with pytest.raises(sparsec.OperandError, match="unpickles nothing" if name[0] == "a" else name):
            sparsec.load(name)
    assert not os.path.exists("unpickled")


CSR = {"format": "csr", "shape": [2, 2], "data": [1.0], "indices": [1], "indptr": [0, 1, 1]}


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (CSR | {"indices": [2]}, r"indices\[0\] is 2, outside"),
        (CSR | {"indptr": [0, 5, 1]}, r"indptr\[1\] is 5"),
        (CSR | {"indices": [0.5]}, "indices is not an array of integers"),
        (CSR | {"format": "lil"}, "unknown format"),
        (CSR | {"fill_value": 1}, "fill value"),
        ({"format": "csr", "shape": [2, 2]}, "no array 'indices'"),
        ({"src": [1], "dst": [2]}, "several arrays: src, dst; pick one with variable="),
        ({"names": ["a"]}, "string values"),
    ],
)
def test_a_corrupt_npz_is_refused(arrays, cause):
    np.savez("a.npz", **arrays)
    with pytest.raises(sparsec.OperandError, match=f"a.npz .*{cause}"):
        sparsec.load("a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mtx.gz", "a.mtx.bz2"])
@pytest.mark.parametrize("kept", [20, -9])
def test_a_truncated_file_is_refused(name, kept):
    sparsec.save(name, MATRIX)
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    with pytest.raises(sparsec.OperandError, match=name):
        sparsec.load(name)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sparsec.load("none.mtx"), "cannot read none.mtx: No such file"),
        (lambda: sparsec.load("."), "cannot read"),
        (lambda: sparsec.load(3), "must be a string or a Path"),
        (lambda: sparsec.load("a.edges"), "what kind of file a.edges is"),
        (lambda: sparsec.load("a.mtx", "crs"), "'crs' is not a format"),
        (lambda: sparsec.load("a.mtx", "sss"), "has 3 dimensions, but a.mtx has 2"),
        (lambda: sparsec.load("a.mtx", ndim=1), r"shape \(4, 4\), but a vector is wanted"),
        (lambda: sparsec.load("a.mtx", ndim="1"), "ndim="),
        (lambda: sparsec.load("a.mtx", dtype=int), "1.5 cannot be read as int64"),
        (lambda: sparsec.save(MATRIX, "b.mtx"), "path first"),
        (lambda: sparsec.save("b.xlsx", MATRIX), "what kind of file"),
        (lambda: sparsec.save("b.npz.gz", MATRIX), "compressed already"),
        (lambda: sparsec.save("b.npy", {}), "is a dict"),
        (lambda: sparsec.save("no/b.mtx", MATRIX), "cannot write no/b.mtx"),
        (lambda: sparsec.save("b.npy", sp.coo_array((10**12, 10**12))), "more memory"),
    ],
)
def test_mistakes(call, cause):
    sparsec.save("a.mtx", MATRIX)
    Path("a.edges").write_text("1 2\n")
    with pytest.raises(sparsec.Error, match=cause):
        call()
    assert sorted(os.listdir()) == ["a.edges", "a.mtx"]


@pytest.mark.parametrize("failure", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_failed_write_leaves_the_old_file(failure, monkeypatch):
    def fail(file, *_):
        file.write(b"half")
        raise failure

    Path("a.csv").write_text("old")
    monkeypatch.setattr(rows, "_write_rows", fail)
    with pytest.raises(sparsec.OperandError if isinstance(failure, OSError) else KeyboardInterrupt):
        sparsec.save("a.csv", MATRIX)
    assert os.listdir() == ["a.csv"] and Path("a.csv").read_text() == "old"


@not_on_windows("Windows has no POSIX modes, and restricts links")
def test_a_write_keeps_links_and_modes():
    Path("real.gz").touch(mode=0o640)
    os.symlink("real.gz", "a.txt.gz")
    sparsec.save("a.txt.gz", [1.0, 2.0])
    assert os.path.islink("a.txt.gz") and os.stat("real.gz").st_mode & 0o777 == 0o640
    assert gzip.decompress(Path("real.gz").read_bytes()) == b"1.0\n2.0\n"


def test_importing_sparsec_loads_no_reader():
    root = Path(sparsec.__file__).parents[1]
    command = [sys.executable, "-c", "import sys, sparsec; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root).stdout.split()
    assert not {"scipy.io", "sparsec.interop.files.kinds"} & set(loaded)
