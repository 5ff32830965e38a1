"""Scalar code makes no branch of a choice that values decide, and still gives what NumPy does."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, entry_point

VALUES = np.array([np.nan, -np.inf, -2, -0.0, 0, 0.5, 3, np.inf])
a, b = np.meshgrid(VALUES, VALUES)


def stored(array):
    """With every element stored, so that two of these are merged entry by entry."""
    return sp.csr_array((array.ravel(), np.tile(np.arange(8), 8), np.arange(0, 65, 8)))


with np.errstate(invalid="ignore"):
    CASES = {
        "maximum(A[i,j], B[i,j])": np.maximum(a, b),
        "minimum(A[i,j], B[i,j])": np.minimum(a, b),
        "sign(A[i,j] - B[i,j])": np.sign(a - b),
        "leaky_relu(A[i,j] - B[i,j], 0.5)": np.where(a - b >= 0, a - b, (a - b) / 2),
        "2 * A[i,j] if A[i,j] > B[i,j] else B[i,j] - A[i,j]": np.where(a > b, 2 * a, b - a),
    }


@pytest.mark.parametrize("value", CASES)
def test_special_values(value):
    assert_equal(sparsec.evaluate(f"C[i,j] = {value}", A=stored(a), B=stored(b)), CASES[value])


@pytest.mark.parametrize("dtype", ["int8", "int64", "float32"])
def test_both_sides_are_computed_if_they_are_cheap(dtype):
    first, second = np.random.default_rng(0).integers(-9, 9, (2, 8, 8)).astype(dtype)
    operands = {"A": stored(first), "B": stored(second)}
    kernel = sparsec.compile("C[i,j] = 2 * A[i,j] if A[i,j] > B[i,j] else B[i,j] - A[i,j]", operands)
    assert "sc_pick" in entry_point(kernel)
    assert_equal(kernel(operands), np.where(first > second, 2 * first, second - first))


def test_a_costly_side_is_computed_only_where_it_is_taken():
    program = "C[i,j] = sin(A[i,j]) if A[i,j] > B[i,j] else B[i,j] - A[i,j]"
    assert "sc_pick" not in entry_point(sparsec.compile(program, A=stored(a), B=stored(b)))


def test_a_term_that_gathers_is_computed_whatever_its_test_says():
    kernel = sparsec.compile("y[i] = A[i,j] * x[j] where A[i,j] > 0", A=stored(a), x=VALUES)
    assert "sc_pick" in entry_point(kernel)
    x = np.where(VALUES > 0, 2.0, np.nan)
    assert_equal(kernel(A=stored(np.minimum(a, 5)), x=x), np.full(8, 17.0))
