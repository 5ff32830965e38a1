"""Reading dense text, CSV and FROSTT files."""

import numpy as np
import pytest

import sparsec

pytestmark = pytest.mark.usefixtures("either_parser")

MATRIX = [[1.5, -2, 300], [0.25, 5, 6]]
CSV = "1.5,-2,300\n0.25,5,6\n"


@pytest.fixture
def load(tmp_path):
    def read(content, name="a.csv", **options):
        (tmp_path / name).write_bytes(content.encode())
        return sparsec.load(tmp_path / name, **options)

    return read


UNTIDY = {
    "commas": CSV,
    "spaced commas": CSV.replace(",", " , "),
    "blanks": CSV.replace(",", "  "),
    "tabs": CSV.replace(",", "\t"),
    "semicolons": CSV.replace(",", ";"),
    "decimal commas": CSV.replace(",", ";").replace(".", ","),
    "tabs and decimal commas": CSV.replace(",", "\t").replace(".", ","),
    "quoted decimal commas": '"1,5",-2,300\n"0,25",5,6\n',
    "quotes": '"1.5","-2","300"\n"0.25","5","6"\n',
    "excel": "\ufeffsep=;\r\nBreite;Höhe;Anteil (%)\r\n1,5;-2;3,00E+02\r\n;;\r\n0,25;5;6\r\n;;\r\n",
    "header": "a,b c,d\n" + CSV,
    "quoted header": '"a, first","b","c"\n' + CSV,
    "title": "Measurements\n\nx,y,z\n" + CSV,
    "pandas": ",0,1,2\n0,1.5,-2,300\n1,0.25,5,6\n",
    "r": '"","V1","V2","V3"\n"1",1.5,-2,300\n"2",0.25,5,6\n',
    "trailing separators": CSV.replace("\n", ",\n"),
    "comments": "# a; b\n% c\n1.5,-2,300 # 1,5\n\n  # d\n0.25,5,6",
    "fortran": "0.15D+01 -2. 3d2\n+.25 5 6\n",
    "typeset": CSV.replace("-", "\N{MINUS SIGN}").replace(",", "\N{NO-BREAK SPACE}"),
}


@pytest.mark.parametrize("content", UNTIDY.values(), ids=UNTIDY)
def test_an_ordinary_table_reads_as_the_clean_one(content, load):
    np.testing.assert_array_equal(load(content), np.array(MATRIX), strict=True)


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("1\n2\n", {}, [1.0, 2.0]),
        ("x\n1\n2\n", {}, [1.0, 2.0]),
        ("1,2\n", {}, [1.0, 2.0]),
        ("1,2\n", {"ndim": 1}, [1.0, 2.0]),
        ("1,2\n", {"ndim": 2}, [[1.0, 2.0]]),
        ("7\n", {"ndim": 0}, 7.0),
        ("1,5\n2,25\n", {}, [[1.0, 5.0], [2.0, 25.0]]),
        ("1,5\n2\n-3,25\n", {"ndim": 1}, [1.5, 2, -3.25]),
        ("nan\nINF\n", {}, [np.nan, np.inf]),
        ("(1+2j) 3\n", {}, [1 + 2j, 3]),
        (f"{2**53 + 1}\n-1\n", {}, [2**53 + 1, -1]),
        ("1\n2.0\n", {"dtype": "int8"}, np.array([1, 2], np.int8)),
    ],
)
def test_shapes_and_types(content, options, expected, load):
    np.testing.assert_array_equal(load(content, **options), np.asarray(expected), strict=True)


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("a.csv", "", 1, "no numbers"),
        ("a.csv", "# c\na,b\n", 2, "no numbers"),
        ("a.csv", "1,2,3\n\n4,5\n", 3, "this has 2 numbers, but line 1 has 3"),
        ("a.csv", "1,2,3\n4,,6\n", 2, "column 2 is empty"),
        ("a.csv", 'x\n""\n1\n', 2, "the cell is empty"),
        ("a.csv", "1,2,x\n4,5,6\n", 1, "'x' in column 3 is not a number"),
        ("a.csv", "NA\n1\n", 1, "'NA'"),
        ("a.csv", "1.O\n2\n", 1, "'1.O'"),
        ("a.csv", "$1\n2\n", 1, "'$1'"),
        ("a.csv", "1\n#DIV/0!\n3\n", 2, "'#DIV/0!'"),
        ("a.csv", "50%\n25%\n", 1, "'50%'"),
        ("a.csv", "1,(2.5)\n", 1, "'(2.5)'"),
        ("a.csv", "1;2 345,5\n", 1, "column 2 is not a number"),
        ("a.csv", "1.234,5;2\n", 1, "has a comma and a point"),
        ("a.csv", "1,5;2\n2.5;1\n", 1, "line 2 has a point"),
        ("a.csv", '1,2\n"1,234",5\n', 2, "decimals or thousands"),
        ("a.csv", '1,2\n"3,4\n', 2, "quotes"),
        ("a.csv", "x\n1,5\n2,5\n", 1, "if those are decimal commas"),
        ("a.csv", "a,b\n1,2,3\n", 1, "the header names 2 columns, but the rows have 3"),
        ("a.csv", "# sparsec: float64, shape (3, 1)\n1\n2\n", 1, "but the data has (2, 1)"),
        ("a.csv", "# sparsec: int8, shape (2,)\n1\n2.5\n", 1, "2.5 cannot be read as int8"),
        ("a.tns", "1 1 1 2\n# c\n1 0 1 2\n", 3, "mode 2 index 0 is out of range: indices start at 1"),
        ("a.tns", "1 1 1 2\n1 1 2\n", 2, "this has 3 numbers, but line 1 has 4"),
        ("a.tns", "1 1.5 2\n", 1, "must be an integer"),
        ("a.tns", "1\n2\n", 1, "1 to 64 indices"),
        ("a.tns", "2 2\n3 3\n1 1 1\n", 1, "announces 2 entries"),
        ("a.tns", "2\n3 3\n1 4 1\n", 3, "the last is 3"),
    ],
)
def test_a_broken_file_is_refused_with_its_line_and_cause(name, content, line, cause, load):
    with pytest.raises(sparsec.OperandError) as caught:
        load(content, name)
    assert f"{name}, line {line}: " in str(caught.value) and cause in str(caught.value)


@pytest.mark.parametrize(
    ("content", "shape"),
    [
        ("2 1 3 1.5\n1 1 1 -2\n", (2, 1, 3)),
        ("\ufeff# c\r\ni j k value\r\n2\t1  3 1.0D0\r\n\r\n1 1 1 -2 # d\r\n2 1 3 .5", (2, 1, 3)),
        ("3 2\n4 5 6\n2 1 3 1.5\n1 1 1 -2\n", (4, 5, 6)),
        ("3\n4 5 6\n2 1 3 1.5\n1 1 1 -2\n", (4, 5, 6)),
    ],
)
def test_frostt(content, shape, load):
    expected = np.zeros(shape)
    expected[1, 0, 2], expected[0, 0, 0] = 1.5, -2
    tensor = load(content, "a.tns")
    assert (tensor.format, tensor.nnz) == ("coo", 2)
    np.testing.assert_array_equal(tensor.toarray(), expected, strict=True)


def test_indices_beyond_a_floats_precision_are_exact(load):
    assert load(f"{2**60 + 1} 1 1 2.5\n", "a.tns").coords[0].tolist() == [2**60]
