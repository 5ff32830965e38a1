"""An entry that stands still along a reduction is part of what the absent points come to."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, large, used_by
from support.meter import Budget, measure

N = 2000
A, rng = large(N, N, 6 * N), np.random.default_rng(0)
DENSE, s = A.toarray(), rng.integers(0, N, N)
u = np.where(np.arange(N) % 3, abs(DENSE).argmax(1), s)  # most are stored, and some are not
OWN, OPERANDS = DENSE[np.arange(N), u][:, None], {"A": A, "s": s, "u": u}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("r[i] = sum(k, A[i,k] > A[i,u[i]])", (DENSE > OWN).sum(1)),
        ("r[i] = any(k, A[i,k] > A[i,u[i]])", (DENSE > OWN).any(1)),
        ("r[i] = sum(k, (A[i,k] - A[i,u[i]]) ** 2)", ((DENSE - OWN) ** 2).sum(1)),
        ("r[e] = sum(k, A[s[e],k] > A[s[e],u[s[e]]])", (DENSE > OWN).sum(1)[s]),
    ],
)
def test_the_rest_of_its_row_is_counted_and_not_visited(program, expected):
    assert_equal(measure(program, used_by(program, OPERANDS), Budget(points=N * N // 16)).result, expected)


def test_a_variance_keeps_its_digits_beside_a_large_mean():
    full = sp.hstack([sp.csr_array(1e8 + rng.random((N, 1))), A], format="csr")
    np.testing.assert_allclose(sparsec.evaluate("r[j] = var(i, A[i,j])", A=full), full.toarray().var(0), 1e-6)
