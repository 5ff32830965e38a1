"""The text of the collections: Harwell-Boeing, Rutherford-Boeing, svmlight and DLMC."""

import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import sparsec
from support.files import MATRIX, as_people_save, assert_holds, assert_refused, written

pytestmark = pytest.mark.usefixtures("either_parser")


@pytest.mark.parametrize("name", ["a.hb", "a.rua", "a.dat"])
@pytest.mark.parametrize(
    "matrix",
    [
        MATRIX,
        np.array([[np.nan, -np.inf, -1e-300, -1e200, -1e-200]]),
        np.arange(-40, 41).reshape(9, 9),
        np.arange(-40.0, 41).reshape(9, 9),
    ],
)
def test_what_hb_write_writes(name, matrix):
    scipy.io.hb_write(name, sp.csc_array(matrix))
    for path in as_people_save(name):
        assert_holds(sparsec.load(path), matrix)


def boeing(
    kind="RSA", format="(2E8.1)", values=" 1.0E+00-2.0E+00\n 3.0E+00\n", indices="134\n122\n", sides=""
):
    """A 2 x 2 matrix with its lower triangle. Its fields touch."""
    cards = "".join(f"{count:14}" for count in (4, 1, 1, 2, *[1] * bool(sides)))
    sizes = "".join(f"{size:14}" for size in (2, 2, 3, 0))
    return (
        f"% any title\n{cards}\n{kind:14}{sizes}\n{'(3I1)':16}{'(9I1)':16}{format}\n{sides}{indices}{values}"
    )


WHOLE = [[1.0, -2], [-2, 3]]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (boeing(), WHOLE),
        (boeing(indices="124\n112\n"), WHOLE),
        (boeing("rua"), [[1.0, 0], [-2, 3]]),
        (boeing("RZA"), [[1.0, 2], [-2, 3]]),
        (boeing("psa", "", ""), [[1.0, 1], [1, 1]]),
        (boeing("isa", "(3I2)", " 1-2 3\n"), [[1, -2], [-2, 3]]),
        (boeing("CHA", "(6F3.0)", " 1. 0.-2. 5. 3. 0.\n"), [[1, -2 - 5j], [-2 + 5j, 3]]),
        (boeing(format="(1P,3D8.1)", values=" 1.0D+00-2.0D+00 3.0D+00\n"), WHOLE),
        (boeing(values=" 0.1E 01-0.2+001CARD0001\n+3.0E+00        CARD0002\n"), WHOLE),
        (boeing(values="1.0 -2.0\n3.0\n"), WHOLE),
        (boeing(sides="F             1\n") + " 7.0E+00 8.0E+00\n", WHOLE),
    ],
)
def test_the_types_and_fields_that_scipy_lacks(text, expected):
    assert_holds(sparsec.load(written("a.rb", text)), np.array(expected))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2\n", "starts with four lines"),
        (boeing("RSE"), "line 3: this holds element matrices"),
        (boeing(format="(2A8)"), "line 4: .* format of the values"),
        (boeing(indices="034\n122\n"), "line 5: the column pointer 0 comes first"),
        (boeing(indices="154\n122\n"), "line 5: the column pointer 4 is less"),
        (boeing(indices="133\n122\n"), "line 5: the column pointer 3 should be 4"),
        (boeing(indices="134\n132\n"), "line 6: the row index 3 is out of range"),
        (boeing(indices="134\n1222\n"), "line 6: this goes on after the last row index"),
        (boeing(indices="134\n121\n"), "entries on both sides"),
        (boeing(values=" 1.0E+00-2.0E+00\n"), "ends before its last value"),
        (boeing(values=" 1.0E+00\n 3.0E+00\n"), "line 7: a number is missing"),
        (boeing(values=" 1.0E+00-2.0E+00\n 3.0E+0"), "line 8: the last line is cut short"),
        (boeing(values=" 1.0E+00-2.0E+00\n 3.0F+00\n"), "line 8: '3.0F.00' is not a number"),
        (boeing() + " 4.0E+00\n", "line 9: .* the file goes on"),
        (boeing(format="(3F4.1)", values="  10 -20  30\n"), "has no decimal point"),
        (boeing(format="(1P3F5.1)", values=" 10.0-20.0 30.0\n"), "has no exponent"),
        (boeing("isa", "(3I22)", f"1 2 {2**63}\n"), "does not fit in int64"),
    ],
)
def test_a_broken_boeing_file(text, cause):
    assert_refused(written("a.rb", text), cause)


@pytest.mark.parametrize("name", ["a.svm", "a9a", "train.binary"])
@pytest.mark.parametrize("options", [{}, {"zero_based": False, "query_id": [1, 1, 2], "comment": "edges"}])
def test_what_scikit_learn_writes(name, options):
    pytest.importorskip("sklearn.datasets").dump_svmlight_file(MATRIX, [1, -1, 2.5], name, **options)
    for path in as_people_save(name):
        assert_holds(sparsec.load(path), MATRIX)
    assert sparsec.load(name, variable="y").tolist() == [1, -1, 2.5]


def test_how_features_are_numbered():
    datasets = pytest.importorskip("sklearn.datasets")
    matrix = np.array([[0.0, 5], [0, 6]])
    datasets.dump_svmlight_file(matrix, np.array([[1, 1], [0, 0]]), "a.svm", multilabel=True)
    assert_holds(sparsec.load("a.svm"), matrix[:, 1:])
    assert_holds(sparsec.load("a.svm", one_based=False), matrix)
    datasets.dump_svmlight_file(matrix, [0, 1], "a.svm", comment="so that it notes the numbering")
    assert_holds(sparsec.load("a.svm"), matrix)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("1 3:1 2:1", "sorted and unique"), ("1 2:x", "'x'"), ("1 2", "label"), (f"1 {2**40}:1", r"2\*\*31")],
)
def test_a_broken_svmlight_file(line, cause):
    pytest.importorskip("sklearn")
    assert_refused(written("a.svm", f"1 1:1\n{line}\n1 1:1\n"), f"line 2: .*{cause}")


def test_a_missing_library_is_named_with_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert_refused(written("a.svm", "1 1:1\n"), r"needs scikit-learn.*sparsec\[files\]")


def test_smtx():
    for path in as_people_save(written("a.smtx", "3, 4, 5\n0 2 2 5 \n0 3 1 2 3 \n")):
        assert_holds(sparsec.load(path), (MATRIX != 0).astype(float))
    assert_holds(sparsec.load(written("a.smtx", "1, 2, 0\n0 0\n")), np.zeros((1, 2)))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1, 2\n0 1\n0\n", "line 1: '1, 2' should give"),
        ("2, 2, 1\n0 1\n0\n", "line 2: the sizes call for 3 numbers"),
        ("1, 2, 1\n0 1\n2\n", "line 3: the column index 2 is out of range"),
        ("1, 2, 1\n0 1\n0.5\n", "line 3: '0.5' is not an integer"),
        ("1, 2, 1\n0 1\n0\n7\n", "line 4: the file should end"),
    ],
)
def test_a_broken_smtx_file(text, cause):
    assert_refused(written("a.smtx", text), cause)
