"""The `casting=` and `order=` of `einsum`, against NumPy's, and an operand that it gets twice."""

import warnings
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.runtime.arguments import read_einsum
from support.examples import assert_equal, large

A, x = np.array([[1.5, 0, 2], [0, 3.25, 0]]), np.array([2.0, 4, 1])


@pytest.mark.parametrize("casting", ["no", "equiv", "safe", "same_kind", "unsafe"])
def test_casting_acts_as_numpys(casting):
    for own, dtype, held in product(["f8", "i8"], [None, "f8", "i8"], [None, "f8", "f4", "i8"]):
        ours, theirs = (held and np.zeros(2, held) for _ in range(2))
        options = {"dtype": dtype, "casting": casting}
        try:
            expected = np.einsum("ij,j", A, x.astype(own), out=theirs, **options)
        except TypeError:
            with pytest.raises(sparsec.CastingError, match=f"casting='{casting}'") as caught:
                sparsec.einsum("ij,j", A, x.astype(own), out=ours, **options)
            assert isinstance(caught.value, TypeError)
            continue
        result = sparsec.einsum("ij,j", A, x.astype(own), out=ours, **options)
        np.testing.assert_array_equal(result, expected, strict=True)
        assert ours is None or result is ours


def test_without_a_rule_a_cast_to_another_kind_warns():
    with pytest.warns(UserWarning, match="casts in0 from float64 to int64") as caught:
        assert sparsec.einsum("ij,j", A, [2, 4, 1], dtype="int64").tolist() == [4, 12]
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert sparsec.einsum("ij,j", A, x, dtype="float32").dtype == np.float32


@pytest.mark.parametrize("given", [A, np.asfortranarray(A)], ids=["C", "F"])
@pytest.mark.parametrize("order", ["C", "F", "A", "f"])
def test_order_lays_out_a_dense_result(order, given):
    result, expected = (library.einsum("ij,j->ij", given, x, order=order) for library in (sparsec, np))
    assert result.strides == expected.strides and (result == expected).all()


def test_order_leaves_a_sparse_result_alone():
    assert sparsec.einsum("ij,j->ij", sp.csr_array(A), [1.0, 1, 1], order="A").format == "csr"


@pytest.mark.parametrize("option", ["order", "casting"])
@pytest.mark.parametrize("value", ["any", 1, ["C"]])
def test_other_values_are_refused(option, value):
    with pytest.raises(sparsec.OperandError, match=f"{option}= takes"):
        sparsec.einsum("ij,j", A, x, **{option: value})


@pytest.mark.parametrize("layout", ["csr", "csc", "coo"])
@pytest.mark.parametrize(
    "subscripts", ["ij,ij->i", "ij,ij", "ij,ij->ij", "ij,ji->ij", "ij,kj->ik", "ij,ij,ij->ji"]
)
def test_a_matrix_that_einsum_gets_twice_gives_what_two_copies_would(subscripts, layout):
    A, count = large(30, 30, 200).asformat(layout), subscripts.count(",") + 1
    once, apart = (
        sparsec.einsum(subscripts, *[A] * count),
        sparsec.einsum(subscripts, *(A.copy() for _ in range(count))),
    )
    assert type(once) is type(apart)
    assert_equal(once, np.einsum(subscripts, *[A.toarray()] * count))


def test_and_is_not_merged_with_itself():
    A = large(30, 30, 200)
    state, given = read_einsum("ij,ij->i", (A, A), None, None, None, lambda name, operand: None)
    assert (state.family.text, list(given)) == ("out[i] = in0[i,j] * in0[i,j]", ["in0"])
