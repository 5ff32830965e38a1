"""Dense work goes only into the rows of a matrix that have entries."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from sparsec.formats.locality import position_counts
from sparsec.runtime.tensor import storage_of
from support.examples import dense, first, large, used_by
from support.meter import Budget, measure

N, OCCUPIED, WIDTH = 40_000, 400, 32
PICKED = np.random.default_rng(0).choice(N, OCCUPIED, replace=False)
SPREAD = sp.csr_array((np.ones(OCCUPIED), (PICKED, np.arange(OCCUPIED))), (N, OCCUPIED))
A, H, W = (SPREAD @ large(OCCUPIED, N, 5000)).sorted_indices(), dense(N, WIDTH), dense(WIDTH, WIDTH) / WIDTH
OPERANDS = {"A": A, "H": H, "W": W}


@pytest.mark.parametrize("layout", first(1, ["csr", "dcsr"]))
@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        2,
        [
            ("y[o] = A[i,j] * tanh(sum(f, H[i,f] * W[f,o]))", A.sum(1) @ np.tanh(H @ W)),
            ("Y[o,f] = H[i,o] * A[i,j] * H[j,f]", H.T @ (A @ H)),
            ("Y[j,o] = A[i,j] * H[i,f] * W[f,o]", A.T @ H @ W),
            ("Y[i,o] = A[i,j] * H[j,f] * W[f,o]", A @ H @ W),
            ("T[i,o] = H[i,f] * W[f,o]; y[o] = A[i,j] * tanh(T[i,o])", A.sum(1) @ np.tanh(H @ W)),
        ],
    ),
)
def test_empty_rows_cost_no_products(program, expected, layout):
    operands = used_by(program, OPERANDS | {"A": sparsec.tensor(A, layout)})
    # With vectors of two, a product for each row would take 512 points.
    cost = measure(
        program, operands, Budget(points=N * WIDTH * (2 if expected.size > N else 0.5), bytes=10**8)
    )
    np.testing.assert_allclose(cost.result, expected, rtol=1e-10)


@pytest.mark.parametrize(("period", "share"), [(1, 1), (4, 1 / 4), (16, 1 / 16), (256, 1 / 256)])
def test_the_sample_falls_in_step_with_no_pattern(period, share):
    matrix = sp.diags_array((np.arange(2**16) % period == 0) * 1.0).tocsr()
    rows, entries = position_counts(storage_of(sparsec.tensor(matrix)))
    assert share / 2 <= rows / 2**16 <= 2 * share
    assert entries == matrix.nnz
