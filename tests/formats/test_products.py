"""A union and a contraction over the product of formats, with unequal extents and extents of 0 and 1."""

import itertools

import pytest

import sparsec
from support.examples import assert_equal, first, holey

FORMATS = ["csr", "csc", "coo", "bsr(2,3)", "dcsr", "ell", "dia", "dense"]
FIRST_PAIRS = [("csr", "bsr(2,3)"), ("dense", "ell")]
PAIRS = dict.fromkeys([*FIRST_PAIRS, *itertools.product(FORMATS, repeat=2)])


@pytest.mark.parametrize(("left", "right"), first(len(FIRST_PAIRS), PAIRS))
def test_a_union_and_a_contraction(left, right):
    program = "S[i,j] = A[i,j] - B[i,j]; P[i,k] = A[i,j] * B[k,j]"
    for shape in [(7, 5), (1, 1), (0, 5), (7, 0)]:
        a, b = holey(*shape), holey(*shape, seed=1)
        A, B = sparsec.tensor(a, left), sparsec.tensor(b, right)
        S, P = sparsec.evaluate(program, A=A, B=B, outputs=["S", "P"], schedule="")
        assert_equal(S, a - b)
        assert_equal(P, a @ b.T)
