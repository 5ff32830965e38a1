"""Reading Matrix Market files, clean, untidy and broken."""

import bz2
import gzip
import os

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsec
from sparsec.interop.files import market as reader, plain
from support.systems import not_on_windows

pytestmark = pytest.mark.usefixtures("either_parser")

BANNER = "%%MatrixMarket matrix coordinate real general\n"
CLEAN = BANNER + "2 3 3\n1 1 1.5\n2 3 -250\n1 2 0.125\n"
MATRIX = [[1.5, 0.125, 0], [0, 0, -250]]


@pytest.fixture
def load(tmp_path):
    def read(content, name="a.mtx", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return sparsec.load(tmp_path / name, **options)

    return read


def market(kind, body):
    return f"%%MatrixMarket matrix {kind}\n{body}\n"


UNTIDY = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "utf-16": CLEAN.encode("utf-16"),
    "latin-1 comment": CLEAN.replace("\n", "\n% M\xfcller\n", 1).encode("latin-1"),
    "tabs": CLEAN.replace(" ", "\t"),
    "indented": "  " + CLEAN.replace("\n", " \n  "),
    "blank lines": "\n" + CLEAN.replace("\n", "\n\n \t\n"),
    "no last newline": CLEAN[:-1] + " ",
    "comment lines": "% first\n" + CLEAN.replace("\n", "\n% 1 1 1\n# too\n"),
    "comments after entries": CLEAN.replace("1.5", "1.5 % 2nd try").replace("-250", "-250% large"),
    "upper case": CLEAN.replace("-250", "-2.5e2").upper(),
    "lower case": CLEAN.lower(),
    "fortran": CLEAN.replace("-250", "-0.25D+03").replace("0.125", "1.25d-1"),
    "plus signs": CLEAN.replace("1.5", "+1.5"),
    "indices as floats": CLEAN.replace("2 3 -250", "2.0 3.0e0 -250"),
    "decimal commas": CLEAN.replace(".", ","),
    "semicolons": BANNER + "2;3;3\n1;1;1,5\n2;3;-250\n1;2;0,125\n",
    "duplicates": BANNER + "2 3 4\n1 1 1\n2 3 -250\n1 2 .125\n1 1 .5\n",
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
}


@pytest.mark.parametrize("content", UNTIDY.values(), ids=UNTIDY)
def test_an_ordinary_file_reads_as_the_clean_one(content, load):
    matrix = load(content)
    assert isinstance(matrix, sp.csr_array) and matrix.dtype == np.float64 and matrix.nnz == 3
    assert matrix.indices.dtype == np.int32 and matrix.toarray().tolist() == MATRIX


@pytest.mark.parametrize("name", ["a.MTX", "a.mtx.gz", "a.txt", "a.matrix", "a"])
def test_the_banner_counts_for_more_than_the_name(name, load):
    assert load(CLEAN, name).toarray().tolist() == MATRIX


@pytest.mark.parametrize(
    ("kind", "body", "expected"),
    [
        ("coordinate pattern symmetric", "2 2 2\n2 1\n2 2", [[0.0, 1.0], [1.0, 1.0]]),
        ("coordinate real symmetric", "3 3 2\n1 2 5\n3 1 7", [[0.0, 5, 7], [5, 0, 0], [7, 0, 0]]),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 3", [[0, -3], [3, 0]]),
        ("coordinate complex hermitian", "2 2 2\n1 1 4 0\n2 1 1 2", [[4, 1 - 2j], [1 + 2j, 0]]),
        ("coordinate integer general", f"1 2 2\n1 1 {2**63 - 1}\n1 2 -3", [[2**63 - 1, -3]]),
        ("coordinate integer general", f"1 1 1\n1 1 {2**64 - 1}", np.array([[2**64 - 1]], np.uint64)),
        ("coordinate double general", "1 3 3\n1 1 inf\n1 2 NaN\n1 3 -Infinity", [[np.inf, np.nan, -np.inf]]),
        ("coordinate real general", "0 4 0", np.zeros((0, 4))),
        ("array real general", "0 4", np.zeros((0, 4))),
        ("array integer general", "2 3\n1\n2\n3\n4\n5\n6", [[1, 3, 5], [2, 4, 6]]),
        ("array real symmetric", "3 3\n1\n2\n3\n4\n5\n6", [[1.0, 2, 3], [2, 4, 5], [3, 5, 6]]),
        ("array real skew-symmetric", "3 3\n1\n2\n3", [[0.0, -1, -2], [1, 0, -3], [2, 3, 0]]),
        ("array complex hermitian", "2 2\n1 0\n2 3\n4 0", [[1, 2 - 3j], [2 + 3j, 4]]),
    ],
)
def test_fields_and_symmetries(kind, body, expected, load):
    found = load(market(kind, body))
    assert isinstance(found, np.ndarray) == kind.startswith("array")
    np.testing.assert_array_equal(found.toarray() if sp.issparse(found) else found, expected, strict=True)


def test_a_vector(load):
    vector = load("%%MatrixMarket vector coordinate real general\n4 2\n1 7\n4 9\n")
    assert vector.toarray().tolist() == [7, 0, 0, 9]


def test_explicit_zeros_stay_stored(load):
    assert load(BANNER + "2 2 2\n1 1 0\n2 2 1\n").nnz == 2


def test_very_many_rows_cost_no_memory(load):
    matrix = load(BANNER + f"{10**12} {10**12} 1\n{10**12} 5 2\n")
    assert (matrix.format, matrix.row.tolist(), matrix.col.tolist()) == ("coo", [10**12 - 1], [4])
    with pytest.raises(sparsec.OperandError, match="more memory"):
        load(BANNER + f"{10**12} {10**12} 1\n1 1 2\n", format="dense")


BROKEN = [
    ("", 1, "banner"),
    ("2 2 1\n1 1 1\n", 1, "banner"),
    ("%%MatrixMarket matrix coordinate real\n1 1 0\n", 1, "four words"),
    (market("coordinate rael general", "1 1 0"), 1, "the field is 'rael'"),
    (market("array pattern general", "1 1"), 1, "cannot be pattern"),
    (BANNER + "% only this\n", 2, "ends before its rows, columns, entries"),
    (BANNER + "2 2\n1 1 1\n", 2, "should give the rows, columns, entries"),
    (BANNER + "2 -2 1\n1 1 1\n", 2, "should give"),
    (market("coordinate real symmetric", "2 3 0"), 2, "only a square matrix"),
    (BANNER + "%\n2 2 3\n1 1 1\n2 2 1\n", 3, "announces 3 entries, but the file ends after 2"),
    (BANNER + f"2 2 {10**15}\n1 1 1\n", 2, "ends after 1"),
    (BANNER + "2 2 1\n1 1 1\n\n% more\n2 2 1\n", 6, "line 2 announces 1 entry, but there are 2"),
    (BANNER + "2 2 2\n1 1 1\n% c\n3 1 1\n", 5, "row index 3 is out of range: the last is 2"),
    (BANNER + "2 2 1\n1 0 1\n", 3, "column index 0 is out of range: indices start at 1"),
    (market("array real general", "2 2\n1\n2\n3"), 2, "announces 4 entries"),
    # SciPy's reader takes each of these for some other matrix.
    (BANNER + "2 2 1\n1 1.5\n", 3, "this has 2 numbers, but an entry has 3"),
    (BANNER + "2 2 1\n1 1.5 2\n", 3, "column index must be an integer, not '1.5'"),
    (BANNER + "2 2 1\n1 1 1 2\n", 3, "this has 4 numbers"),
    (BANNER + "2 2 1\n1 1 1.5-300\n", 3, "'1.5-300' in column 3 is not a number"),
    (BANNER + "2 2 1\n1 1 1.5e", 3, "'1.5e' in column 3"),
    (BANNER + "2 2 1\n1 1 1,234\n", 3, "decimals or thousands"),
    (market("coordinate integer general", "2 2 1\n1 1 1.5"), 3, "must be an integer, not '1.5'"),
    (market("coordinate pattern general", "2 2 1\n1 1 5"), 3, "an entry has 2"),
    (market("array real symmetric", "2 2\n1\n2"), 2, "announces 3 entries"),
    (market("coordinate real symmetric", "2 2 3\n1 2 1\n2 2 1\n2 1 1"), 5, "mirrors the one on line 3"),
    (market("coordinate integer general", f"1 2 2\n1 1 -1\n1 2 {2**63}"), 4, "does not fit in int64"),
    (market("coordinate integer skew-symmetric", f"2 2 1\n2 1 {-(2**63)}"), 2, "cannot negate"),
    (BANNER + "2 2 1\n1 1 1\0\n", 3, "zero byte"),
]


@pytest.mark.parametrize(("content", "line", "cause"), BROKEN)
def test_a_broken_file_is_refused_with_its_line_and_cause(content, line, cause, load):
    with pytest.raises(sparsec.OperandError) as caught:
        load(content)
    assert f"a.mtx, line {line}: " in str(caught.value) and cause in str(caught.value)


@pytest.mark.parametrize("untidy", [False, True])
def test_a_large_file_takes_the_fast_path(untidy, load, tmp_path, monkeypatch):
    matrix = sp.random_array((3000, 2000), density=0.005, format="csr", rng=0) * -1e-7
    scipy.io.mmwrite(tmp_path / "large.mtx", matrix)
    text = (tmp_path / "large.mtx").read_text()
    monkeypatch.setattr(plain, "_BLOCK_BYTES", len(text) // 3)
    if untidy:
        text = text.replace("E", "D").replace("\n7 ", "\n% seven\n\n7\t").replace("\n", "\r\n")
    else:
        monkeypatch.setattr(reader, "read", None)
    monkeypatch.setattr(reader, "read_table", None)
    assert (load(text) != matrix).nnz == 0


def test_a_fault_is_found_at_the_end_of_a_large_file(load):
    with pytest.raises(sparsec.OperandError, match=r"line 100003: '2\.5x'"):
        load(BANNER + "1 1 100001\n" + "1 1 1.25\n" * 100000 + "1 1 2.5x\n")


@pytest.mark.parametrize("size", [1, 50, 60, 70])
def test_where_the_blocks_end_makes_no_difference(size, load, monkeypatch):
    monkeypatch.setattr(plain, "_BLOCK_BYTES", size)
    for content in UNTIDY.values():
        test_an_ordinary_file_reads_as_the_clean_one(content, load)
    for broken in BROKEN:
        test_a_broken_file_is_refused_with_its_line_and_cause(*broken, load)
    assert load(BANNER + "1 1 1\n% sparsec: int8, shape (1, 1)\n1 1 2\n").dtype == np.int8
    with pytest.raises(sparsec.OperandError, match="line 6: "):
        load(CLEAN + "the end\n")


def test_a_very_long_number(load):
    assert load(BANNER + f"1 1 1\n1 1 0.5{'0' * 300}\n").data.tolist() == [0.5]


@not_on_windows("Windows has no named pipes in its folders")
def test_a_pipe_is_read_once(tmp_path):
    source, sink = os.pipe()
    os.write(sink, UNTIDY["semicolons"].encode())
    os.close(sink)
    (tmp_path / "a.mtx").symlink_to(f"/dev/fd/{source}")
    with os.fdopen(source):
        assert sparsec.load(tmp_path / "a.mtx").toarray().tolist() == MATRIX
