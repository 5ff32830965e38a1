"""A loop that visits every point anyway reads a sparse row from a scattered copy, and has no cursor."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, entry_point, holey, section, used_by

ROWS, COLUMNS = 66, 130
A, B, X, x = (
    holey(ROWS, COLUMNS, density=0.02),
    holey(ROWS, COLUMNS, density=0.3),
    dense(ROWS, COLUMNS),
    dense(COLUMNS),
)


def run(program, operands):
    kernel = sparsec.compile(program, operands := used_by(program, operands), formats={"R": "dense"})
    assert "sc_seek" not in entry_point(kernel) or operands["A"].format == "coo"  # which finds its rows so
    return kernel(operands)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("R[i,j] = A[i,j] + X[i,j]", A + X),
        ("R[i,j] = A[i,j] - B[i,j] - x[j]", A - B - x),
        ("R[i,j] = A[i,j] == 0", A == 0),
        ("R[i,j] = X[i,j] where ~stored(B[i,j])", X * (B == 0)),
        ("R[i] = max(j, A[i,j] + X[i,j])", (A + X).max(1)),
    ],
)
def test_rows_beside_dense_ones(program, expected):
    assert_equal(run(program, {"A": sp.csr_array(A), "B": sp.csr_array(B), "X": X, "x": x}), expected)


@pytest.mark.parametrize("convert", [sp.csc_array, sp.coo_array, lambda a: sp.bsr_array(a, blocksize=(2, 2))])
def test_other_formats(convert):
    assert_equal(run("R[i,j] = A[i,j] + X[i,j]", {"A": convert(A), "X": X}), A + X)


def test_an_absent_factor_still_hides_a_nan_and_a_stored_zero_keeps_its_sign():
    matrix, spoilt = sp.csr_array(B), np.where(B == 0, np.nan, X)
    assert_equal(run("R[i,j] = A[i,j] * X[i,j] + x[j]", {"A": matrix, "X": spoilt, "x": x}), B * X + x)
    matrix.data[::2], matrix.data[1::2] = 0.0, -0.0
    expected = np.full(B.shape, np.inf)
    expected[B != 0] = np.copysign(np.inf, matrix.data)
    assert_equal(run("R[i,j] = 1 / A[i,j]", {"A": matrix}), expected)


def test_a_long_vector_is_scattered_a_strip_at_a_time():
    v, z = holey(5000, density=0.1), dense(5000)
    kernel = sparsec.compile("y[i] = z[i] - v[i]", v=(vector := sp.coo_array(v)), z=z)
    assert "v_local: float64[1024]" in kernel.explain()
    assert_equal(kernel(v=vector, z=z), z - v)


def test_a_dense_copy_of_columns_is_written_by_rows():
    matrix = sp.csc_array(holey(300, 200, density=0.005))
    kernel = sparsec.compile("R[i,j] = A[i,j]", A=matrix, formats={"R": "dense"})
    assert "convert" in str(kernel.schedule)
    assert_equal(kernel(A=matrix), matrix.toarray())


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("R[i,j] = X[i,j] + v[j]", X + B[1]),
        ("R[e,j] = B[p[e],j] - x[j]", B[::-1] - x),
        ("R[i,j] = B[i,j+1] - B[i,j] + 1", np.diff(B) + 1),
    ],
)
def test_other_subscripts(program, expected):
    operands = {"A": sp.csr_array(A), "B": sp.csr_array(B), "v": sp.coo_array(B[1]), "X": X, "x": x}
    assert_equal(run(program, operands | {"p": np.arange(ROWS)[::-1]}), expected)


def test_a_row_of_a_product_that_is_read_whole_is_summed_in_an_array():
    kernel = sparsec.compile("R[i,k] = (1 + sum(j, B[i,j] * B[k,j])) ** 2", B=(matrix := sp.csr_array(B)))
    assert "compressed]" not in section(kernel, "Loops").partition("for i")[2]
    assert_equal(kernel(B=matrix), (1 + B @ B.T) ** 2)


def test_columns_are_turned_along_a_dense_operand_that_is_reduced():
    kernel = sparsec.compile("y[j] = max(i, B[i,j] + X[i,j])", B=(matrix := sp.csc_array(B)), X=X)
    assert 'convert(B, "csr")' in str(kernel.schedule)
    assert_equal(kernel(B=matrix, X=X), (B + X).max(0))


def test_a_row_that_an_absent_factor_could_thin_is_scattered_too():
    program, matrix = "R[i,j] = B[i,j] - sum(l, B[i,l]) * sum(l, B[l,j])", sp.csr_array(B)
    kernel = sparsec.compile(program, B=matrix, formats={"R": "dense"})
    assert "merge" not in section(kernel, "Loops")
    assert_equal(kernel(B=matrix), B - np.outer(B.sum(1), B.sum(0)))


def test_a_root_for_each_column_is_taken_once():
    tall, scale = sp.csr_array(holey(2000, 300, density=0.01)), np.full(300, 4.0)
    kernel = sparsec.compile("R[i,j] = (A[i,j] - 1) / sqrt(s[j])", A=tall, s=scale)
    assert "R_table[j] = sqrt(s[j])" in str(kernel.schedule)
    assert_equal(kernel(A=tall, s=scale), (tall.toarray() - 1) / 2)


@pytest.mark.parametrize("program", ["R[i,j] = A[i,j+5] + X[i,j]", "R[j] = v[j+5] + z[j]"])
def test_a_window_into_a_huge_extent_gets_no_dense_row(program):
    z, v = dense(5000), holey(5005, density=0.1)
    wide = sp.csr_array(B)
    wide.resize(ROWS, 2**40)
    long = sp.coo_array((v[v != 0], v.nonzero()), (2**40,))
    result = sparsec.evaluate(program, used_by(program, {"A": wide, "X": X, "v": long, "z": z}))
    assert_equal(result, v[5:] + z if "v[" in program else np.pad(B[:, 5:], ((0, 0), (0, 5))) + X)


@pytest.mark.parametrize("term", ["v[i] * x[k]", "(x[k] where m[i])"])
def test_a_row_stays_compressed_if_only_some_rows_are_read_whole(term):
    program = f"T[i,k] = B[i,j] * B[k,j]; y[i] = sum(k, abs(T[i,k] + {term}))"
    m, z = np.arange(ROWS) == 3, dense(ROWS)
    operands = used_by(program, {"B": sp.csr_array(B), "v": sp.coo_array(m * 1.0), "x": z, "m": m})
    kernel = sparsec.compile(program, operands, schedule="compute_at(T, y.i)")
    assert "T: float64[n_i: compressed]" in section(kernel, "Loops")
    assert_equal(kernel(operands), abs(B @ B.T + np.outer(m, z)).sum(1))
