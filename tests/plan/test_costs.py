"""Formulas as textbooks spell them cost what their entries cost. The cost is counted, not timed."""

from functools import cache

import numpy as np
import pytest
import scipy.sparse as sp

from support import textbook
from support.examples import densify
from support.meter import Budget, measure

N = 30_000  # a dense matrix would take 7 GB
BUDGET = Budget(points=300 * N, bytes=2000 * N)
QUICK = (
    "normalised_laplacian",
    "soft_threshold",
    "bellman_ford_step",
    "k_means_update",
    "multi_head_attention",
)
operands = cache(textbook.operands)


def cases():
    for formula in textbook.FORMULAS:
        for form in ("csr", "csc", "coo"):
            marks = [] if form == "csr" and formula.name in QUICK else [pytest.mark.long]
            yield pytest.param(formula, form, id=f"{formula.name}-{form}", marks=marks)


@pytest.mark.parametrize(("formula", "form"), list(cases()))
def test_a_textbook_formula(formula, form):
    given = operands(N, form)
    result = measure(formula.program, formula.pick(given), BUDGET, **formula.options(given)).result
    expected = formula.expert(**formula.pick(operands(N, "csr")))
    if sp.issparse(result):
        assert abs(result.astype(float) - expected.astype(float)).max() < 1e-9
    else:
        np.testing.assert_allclose(result, densify(expected), rtol=1e-6, atol=1e-7)


def test_a_scatter_of_slabs_copies_no_more_than_its_slabs():
    X, to = np.ones((600, 16, 64)), np.arange(600)[::-1].copy()
    assert measure(
        "Y[to[e],h,k] = X[e,h,k]", {"X": X, "to": to}, Budget(points=4 * X.size), shapes={"Y": X.shape}
    ).result.all()


def test_a_look_up_is_not_scanned_whole():
    A = operands(N, "csr")["A"]
    program = "C[i,k] = M[i,k] / (1 + sum(j, A[i,j] * A[k,j]))"
    assert measure(program, {"M": A.tocoo(), "A": A}, BUDGET).result.nnz == A.nnz


def test_a_chunk_of_fused_entries_computes_only_its_own():
    A, x = (operands(N, "csr")[name] for name in "Ax")
    steps = "precompute(P[i,j] = A[i,j] * x[j]); fuse(y.i, y.j, f); split(f, f0, f1, 8); compute_at(P, f0)"
    np.testing.assert_allclose(
        measure("y[i] = A[i,j] * x[j]", {"A": A, "x": x}, BUDGET, schedule=steps).result, A @ x
    )
