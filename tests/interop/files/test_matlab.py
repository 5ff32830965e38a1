"""MATLAB's files, and Octave's text."""

import struct
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsec
from support.files import MATRIX, as_people_save, assert_holds, assert_refused, written

SPARSE = sp.csc_array(MATRIX)


@pytest.mark.parametrize("options", [{}, {"do_compression": True}, {"format": "4"}])
def test_what_scipy_writes(options):
    scipy.io.savemat("a.mat", {"A": SPARSE, "title": "no array of numbers"}, **options)
    assert_holds(sparsec.load("a.mat"), MATRIX, sp.csc_array)
    scipy.io.savemat("a.mat", {"A": SPARSE * 1j, "D": MATRIX * 1j, "x": [1.0, 2]}, **options)
    assert_holds(sparsec.load("a.mat", variable="A"), MATRIX * 1j, sp.csc_array)
    assert_holds(sparsec.load("a.mat", variable="D"), MATRIX * 1j, np.ndarray)
    assert sparsec.load("a.mat", variable="x", ndim=1).tolist() == [1, 2]
    assert_refused("a.mat", "several arrays: A, D, x; pick one with variable=")
    assert_refused("a.mat", "no array of numbers called 'B'; it has A, D, x", variable="B")
    assert_refused("a.mat", "edges=True is for text", edges=True)


def test_the_structure_of_the_suitesparse_collection():
    scipy.io.savemat("a.mat", {"Problem": {"name": "x", "A": SPARSE, "id": 7, "aux": {"mask": MATRIX > 0}}})
    assert_holds(sparsec.load("a.mat"), MATRIX, sp.csc_array)
    assert_holds(sparsec.load("a.mat", variable="Problem.aux.mask"), MATRIX > 0, np.ndarray)


def test_a_sparse_logical():
    scipy.io.savemat("a.mat", {"A": SPARSE > 0})
    assert_holds(sparsec.load("a.mat"), MATRIX > 0, sp.csc_array)


def edited(variables, offset, content):
    """A MAT-file with other bytes at `offset` from its first variable's flags."""
    scipy.io.savemat("a.mat", variables)
    data = bytearray(Path("a.mat").read_bytes())
    data[144 + offset : 144 + offset + len(content)] = content
    Path("a.mat").write_bytes(data)
    return "a.mat"


def test_doubles_that_matlab_stores_as_bytes():
    small = np.array([[200, 100]], np.uint8)
    assert_holds(sparsec.load(edited({"A": small}, 0, b"\x06")), small.astype(float), np.ndarray)
    scipy.io.savemat("a.mat", {"A": sp.csc_array(small)})
    assert_holds(sparsec.load("a.mat"), small.astype(float), sp.csc_array)


@pytest.mark.parametrize(
    ("value", "offset", "content", "cause"),
    [
        (MATRIX, 32, b"\xee", "variable 'A', an element has the unknown type 238"),  # SciPy crashes on this
        (MATRIX, 1, b"\x08", "does not have the parts"),  # and on this, a flag for complex values
        ({"field": MATRIX}, 16, struct.pack("i", 2**30), "does not hold the shape"),
        (SPARSE, 40, b"\x09", r"indices\[0\] is 9, outside"),
    ],
)
def test_a_damaged_file_is_refused(value, offset, content, cause):
    assert_refused(edited({"A": value, "B": MATRIX}, offset, content), cause, variable="A")
    assert_holds(sparsec.load("a.mat", variable="B"), MATRIX, np.ndarray)


@pytest.mark.parametrize("is_compressed", [False, True])
@pytest.mark.parametrize("kept", [60, 140, -9])
def test_a_truncated_file_is_refused(is_compressed, kept):
    scipy.io.savemat("a.mat", {"A": SPARSE}, do_compression=is_compressed)
    Path("a.mat").write_bytes(Path("a.mat").read_bytes()[:kept])
    assert_refused("a.mat", "is not a valid")


def test_version_7_3():
    h5py = pytest.importorskip("h5py")
    pairs = (MATRIX * 1j).T.copy().view([("real", float), ("imag", float)])
    with h5py.File("a.mat", "w", userblock_size=512) as file:
        file["Problem/A/data"], file["Problem/A/ir"] = SPARSE.data, SPARSE.indices.astype(np.uint64)
        file["Problem/A/jc"], file["Z/jc"] = SPARSE.indptr.astype(np.uint64), np.zeros(5, np.uint64)
        file["D"], file["L"], file["text"] = pairs, np.uint8(MATRIX.T > 0), np.uint16([[104], [105]])
        file["E"] = np.uint64([0, 3])
        classes = dict.fromkeys(["Problem/A", "Z", "D", "E"], "double") | {"L": "logical", "text": "char"}
        for name, kind in classes.items():
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
        file["Problem/A"].attrs["MATLAB_sparse"] = file["Z"].attrs["MATLAB_sparse"] = np.uint64(3)
        file["E"].attrs["MATLAB_empty"] = np.uint8(1)
    with open("a.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    assert_holds(sparsec.load("a.mat"), MATRIX, sp.csc_array)
    assert_holds(sparsec.load("a.mat", variable="Z"), np.zeros((3, 4)), sp.csc_array)
    for name, expected in {"D": MATRIX * 1j, "L": MATRIX > 0, "E": np.zeros((0, 3))}.items():
        assert_holds(sparsec.load("a.mat", variable=name), expected, np.ndarray)
    assert_refused("a.mat", "it has D, E, L, Problem.A, Z", variable="text")


def octave(name, kind, body="", **sizes):
    header = {"name": name, "type": kind} | sizes
    return "".join(f"# {key}: {value}\n" for key, value in header.items()) + f"{body}\n\n\n"


A = octave("A", "sparse matrix", "2 1 -1.5\n1 2 Inf", nnz=2, rows=2, columns=3)


@pytest.mark.parametrize("name", ["a.txt", "a.mat", "workspace"])
def test_octaves_sparse_text(name):
    for path in as_people_save(written(name, f"# Created by Octave 10.3.0\n{A}")):
        assert_holds(sparsec.load(path), np.array([[0, np.inf, 0], [-1.5, 0, 0]]))


@pytest.mark.parametrize(
    ("kind", "sizes", "body", "expected"),
    [
        ("sparse complex matrix", {"nnz": 1, "rows": 1, "columns": 2}, "1 2 (3,-4)", [[0, 3 - 4j]]),
        ("sparse bool matrix", {"nnz": 1, "rows": 1, "columns": 2}, "1 1 1", [[True, False]]),
        ("sparse matrix", {"nnz": 0, "rows": 1, "columns": 2}, "", [[0.0, 0.0]]),
        ("diagonal matrix", {"rows": 2, "columns": 3}, "5\n6", [[5.0, 0, 0], [0, 6, 0]]),
        ("global matrix", {"rows": 2, "columns": 2}, " 1 2\n NA 4", [[1, 2], [np.nan, 4]]),
        ("matrix", {"rows": 2, "columns": 1}, " 1\n 2", [1.0, 2.0]),
        ("complex matrix", {"rows": 1, "columns": 2}, " (1,2) (0,-1)", [1 + 2j, -1j]),
        ("int8 matrix", {"ndims": 3}, " 2 1 2\n 1\n 2\n 3\n 4", np.int8([[[1, 3]], [[2, 4]]])),
        ("scalar", {}, "2.5", [2.5]),
    ],
)
def test_octaves_types(kind, sizes, body, expected):
    written("a.txt", A + octave("B", kind, body, **sizes) + octave("s", "string", "hi", elements=1, length=2))
    is_sparse = kind.startswith(("sparse", "diagonal"))
    assert_holds(
        sparsec.load("a.txt", variable="B"), np.array(expected), sp.csr_array if is_sparse else np.ndarray
    )


def test_octaves_containers():
    cell = octave("c", "cell", rows=1, columns=1) + octave("<cell-element>", "scalar", "1")
    structure = octave("s", "scalar struct", " 1 1\n# length: 2", ndims=2) + cell + A
    written("a.txt", structure + octave("x", "scalar", "2"))
    assert_refused("a.txt", "several arrays: s.A, x;")
    assert sparsec.load("a.txt", variable="s.A").nnz == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (A.replace("nnz: 2", "nnz: 3"), "announces 3 entries, but the file ends after 2"),
        (A.replace("1 2 Inf", "1 4 Inf"), "line 7: the column index 4 is out of range"),
        (A.replace("# rows: 2\n", ""), "does not give its rows"),
        (octave("D", "matrix", " 1 2", rows=2, columns=2), "D should have 4 values, but has 2"),
        (
            "# Created by Octave\n" + octave("r", "double_range", "# base, limit, increment\n1 9 1"),
            "r is saved as a double_range",
        ),
        ("Octave-1-L\0", "use Octave's save -v7"),
    ],
)
def test_octaves_refusals(text, cause):
    assert_refused(written("a.mat", text), cause)


@pytest.mark.parametrize("kind", ["matrix", "scalar", "temperatures"])
def test_a_table_with_comments_like_octaves(kind):
    assert sparsec.load(written("a.txt", octave("T", kind, "1 2\n3 4", rows=2))).tolist() == [[1, 2], [3, 4]]


def test_what_save_ascii_writes():
    np.savetxt("a.mat", MATRIX, "%25.17e")
    assert_holds(sparsec.load("a.mat"), MATRIX, np.ndarray)
