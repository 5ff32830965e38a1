"""Long sums in single precision are as accurate as `numpy.sum`, wherever their terms meet."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import dense, large

N = 2**19
TERMS = np.full(N, 0.1, np.float32)  # added one by one, they come out 0.5% high
TOTAL = TERMS.sum(dtype=np.float64)
ZEROS, EVERY = np.zeros(N, np.int32), np.arange(N, dtype=np.int32)
COLUMN = sp.coo_array((TERMS, (EVERY, ZEROS)), shape=(N, N))


@pytest.mark.parametrize(
    ("program", "operands"),
    [
        ("y = A[i,j]", {"A": COLUMN}),
        ("y[j] = A[i,j]", {"A": COLUMN.tocsr()}),
        ("y[j] = A[i,j] * x[i]", {"A": COLUMN.tocsc(), "x": np.ones(N, np.float32)}),
        ("T[i,j] = A[i,j] where A[i,j] > 0; y[j] = T[i,j]", {"A": COLUMN.tocsr()}),
        ("y[e] = A[i,p[e]]", {"A": COLUMN.tocsc(), "p": EVERY[::50]}),
        ("y[g[i]] += x[i]", {"g": ZEROS, "x": TERMS, "y": np.zeros(N, np.float32)}),
        ("y[i,j] = A[i,j]", {"A": sp.coo_array((TERMS, (ZEROS, ZEROS)), shape=(9, 9))}),
        ("y[k] = X[i,k]", {"X": np.c_[TERMS, TERMS].astype(np.complex64)}),
    ],
    ids=[
        "whole",
        "crowded column",
        "crowded row",
        "temporary",
        "gathered",
        "scatter",
        "duplicates",
        "complex",
    ],
)
def test_a_long_sum_does_not_drift(program, operands):
    result = sparsec.evaluate(program, operands)
    assert result.dtype in (np.float32, np.complex64)
    assert abs(result.max() - TOTAL) < 1e-5 * TOTAL


def test_duplicates_within_a_row_do_not_drift():
    A = sp.csr_array((TERMS, ZEROS, [0, N]), shape=(1, 5))
    assert abs(sparsec.evaluate("B[i,j] = A[i,j]", A=A).sum() - TOTAL) < 1e-5 * TOTAL


@pytest.mark.parametrize("shape", [(1, 5), (1, 4 * N)])
def test_a_scatter_within_a_sparse_row_does_not_drift(shape):
    options = {"shapes": {"B": shape}, "formats": {"B": "csr"}}
    B = sparsec.evaluate("B[i,g[j]] = A[i,j]", A=sp.csr_array(TERMS[None]), g=ZEROS, **options)
    assert abs(B.sum() - TOTAL) < 1e-5 * TOTAL


def test_a_hub_that_has_been_summed_crowds_no_later_sum():
    A = sp.coo_array((TERMS, (EVERY * 4 // N, ZEROS, EVERY % (N // 4))), shape=(4, 1000, N // 4))
    X, W = np.ones((N // 4, 4), np.float32), np.ones((4, 4, 4), np.float32)
    kernel = sparsec.compile("T[r,i,f] = A[r,i,j] * X[j,f]; Y[i,o] = T[r,i,f] * W[r,f,o]", A=A, X=X, W=W)
    assert [step for step in str(kernel.schedule).split() if "widen" in step] == ["widen(T)"]
    assert abs(kernel(A=A, X=X, W=W).max() - 4 * TOTAL) < 4e-5 * TOTAL


def test_short_sums_stay_in_single_precision():
    A = sp.eye_array(N, format="csr", dtype=np.float32)
    assert "widen" not in str(sparsec.compile("y[i] = A[i,j] * x[j]", A=A, x=TERMS).schedule)


def test_a_widened_temporary_is_still_summed_a_row_at_a_time():
    n, rng = 70_000, np.random.default_rng(0)
    A = sp.coo_array((np.ones(n, np.float32), (np.zeros(n, int), np.zeros(n, int), np.arange(n))), (2, n, n))
    X, W = rng.random((n, 32), np.float32), rng.random((2, 32, 32), np.float32)
    steps = str(
        sparsec.compile("T[r,i,f] = A[r,i,j] * X[j,f]; Y[i,o] = T[r,i,f] * W[r,f,o]", A=A, X=X, W=W).schedule
    )
    assert "widen(T)" in steps
    assert "vectorize(T_wide.f" in steps


def test_a_product_with_the_dense_rows_of_a_temporary_keeps_its_precision():
    A, X = large(40_000, 40_000, 200_000).astype("float32"), dense(40_000, 16, dtype="float32")
    kernel = sparsec.compile("T[i,f] = A[i,j] * X[j,f]; D[o,f] = X[i,o] * T[i,f]", A=A, X=X)
    assert "widen" not in str(kernel.schedule)
    np.testing.assert_allclose(kernel(A=A, X=X), X.T @ (A @ X), rtol=1e-5)


@pytest.mark.parametrize("step", ["slice_rows", "by_symmetry"])
def test_a_hub_is_widened_rather_than_repacked(step, monkeypatch):
    monkeypatch.setattr("sparsec.formats.statistics.PAST_CACHES", 0)
    monkeypatch.setattr("sparsec.formats.statistics._ROW_FOR_EACH", 0)
    monkeypatch.setattr("sparsec.formats.statistics.localities", lambda matrix: ("local",))
    others = large(N, N, 2 * N)
    others = sp.vstack([sp.csr_array((1, N)), others[1:]], format="csr", dtype=np.float32)
    A = sp.csr_array(others + COLUMN.T)
    A = sp.csr_array(A + A.T if step == "by_symmetry" else A + others[:, ::-1])
    y = sparsec.compile("y[i] = A[i,j] * x[j]", dtype="float32").bind(A=A)(x=np.ones(N, np.float32))
    np.testing.assert_allclose(y[0], A[[0]].data.sum(dtype=np.float64), rtol=1e-5)
