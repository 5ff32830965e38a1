"""Kernels with loops, recurrences, spelled-out forms and numbers in subscripts, through pickle."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec

A, x = sp.csr_array([[2.0, 0, 1], [1, 4, 0], [0, 3, 8]]), np.array([1.0, 2, 4])
PROGRAMS = {
    "for i: y[i] = (x[i] - sum(j, A[i,j] * y[j] where j != i)) / A[i,i]": {"y": 2 * x},
    "while x[0] < t:\n  x[i] = A[i,j] * x[j]": {"t": 50},
    "y[i] = topk(j, k, softmax(j, A[i,j] * x[j])); y[r] := var(i, x[i])": {"k": 2, "r": -1},
    "y[i] = A[lo + i, j] * x[j] + (x[i-1] where i > 0)": {"lo": 1},
    "y[i] = A[lo + i, j] * x[j]": {"lo": 1},
}


@pytest.mark.parametrize(
    "program", [pytest.param(p, marks=[pytest.mark.long] * (n < 4)) for n, p in enumerate(PROGRAMS)]
)
def test_a_kernel_computes_the_same_after_pickling(program):
    own = PROGRAMS[program]
    operands = {"A": A, "x": x, **own}
    kernel = sparsec.compile(program, operands)
    for bound in ({}, {"A": A, **own}):
        original, rest = kernel.bind(bound), {n: v for n, v in operands.items() if n not in bound}
        loaded = pickle.loads(pickle.dumps(original))
        assert loaded.source == original.source
        np.testing.assert_allclose(loaded(rest), kernel(operands), strict=True)
