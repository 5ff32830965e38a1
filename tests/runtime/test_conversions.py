"""A conversion within a call is a compiled program. It must give the arrays that packing in NumPy gives."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.formats.parser import parse_format
from sparsec.runtime import dispatch
from sparsec.runtime.operands import adapt, canonical
from support.examples import first

ROWS, COLUMNS = np.array([0, 0, 0, 0, 2, 2, 3, 3, 3]), np.array([5, 1, 5, 0, 4, 2, 3, 3, 0])
VALUES = np.array([1.0, -0.0, 2.0, 0.0, 3.0, np.nan, 4.0, -4.0, 5.0])
POSITIONS = np.array([0, 4, 4, 6, 9])
SOURCES = {
    "unsorted csr": lambda: sp.csr_array((VALUES, COLUMNS, POSITIONS), shape=(4, 6)),
    "unsorted coo": lambda: sp.coo_array((VALUES[::-1], (ROWS[::-1], COLUMNS[::-1])), shape=(4, 6)),
    "dense": lambda: sp.coo_array((VALUES, (ROWS, COLUMNS)), shape=(4, 6)).toarray(),
    "unsorted bsr": lambda: sp.bsr_array(
        (np.arange(16.0).reshape(4, 2, 2), [2, 0, 2, 1], [0, 3, 4]), shape=(4, 6)
    ),
    "unsorted csc": lambda: sp.csc_array((VALUES, COLUMNS, POSITIONS), shape=(6, 4)),
    "sorted csr": lambda: sp.coo_array((VALUES, (ROWS, COLUMNS)), shape=(4, 6)).tocsr(),
    "dia": lambda: sp.dia_array((np.arange(12.0).reshape(2, 6), [1, -2]), shape=(4, 6)),
    "ell": lambda: sparsec.tensor(sp.coo_array((VALUES, (ROWS, COLUMNS)), shape=(4, 6)), "ell"),
}
TARGETS = ["csr", "csc", "coo", "bsr(2,2)", "dcsr", "bsr(3,4)"]


@pytest.mark.parametrize("target", first(4, TARGETS))
@pytest.mark.parametrize("source", first(4, list(SOURCES)))
def test_a_compiled_copy_has_the_arrays_that_numpy_packs(source, target):
    value, layout = adapt("M", SOURCES[source]()), parse_format(target, 2, "M")
    ours = dispatch._copier(layout, value.storage.format.is_dense).copy("M", value, None)
    theirs = canonical("M", value.storage, layout)
    assert (ours.format, ours.shape) == (theirs.format, theirs.shape)
    np.testing.assert_equal(ours.levels, theirs.levels)
    assert (ours.index_type, ours.values.tobytes()) == (theirs.index_type, theirs.values.tobytes())


@pytest.mark.parametrize("formats", [{}, {"Q": "dense"}])
def test_a_dense_copy_of_unsorted_entries_keeps_the_sign_of_zero(formats):
    Q = sp.coo_array(([-0.0, -0.0], ([1, 0], [1, 0])), shape=(2, 2))
    Y = sparsec.evaluate("Y[i,j] = Q[i,j]", Q=Q, formats={"Y": "dense", **formats})
    assert np.signbit(Y).tolist() == [[True, False], [False, True]]


def test_a_corrupt_operand_is_reported_under_its_own_name():
    M = SOURCES["sorted csr"]()
    M.indices[0] = 6
    with pytest.raises(sparsec.OperandError, match=r"^M\b"):
        sparsec.evaluate("y[i] = M[i,j] * x[j]", M=M, x=np.ones(6), formats={"M": "csc"})


@pytest.mark.parametrize("program", ["y[i] = x[i] - M[i,j] * x[j]", "x[i] -= M[i,j] * x[j]"])
def test_a_sum_inside_an_expression_takes_entries_in_any_order(program, monkeypatch):
    monkeypatch.setattr(dispatch, "_copier", None)
    M, x = (
        sp.coo_array(([1.0, 2, 3, 4], ([2, 0, 2, 1], [1, 2, 1, 0])), shape=(3, 3)),
        np.array([1.0, 10, 100]),
    )
    assert sparsec.evaluate(program, M=M, x=x).tolist() == [-199, 6, 60]
