"""A temporary that is dense beneath the entries of a matrix is as sparse as that, whatever reads it."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, first, large, used_by
from support.meter import Budget, measure

N, FEATURES = 3000, "U[i,j,h] = A[i,j] * X[i,h]; "
p, q = np.random.default_rng(0).integers(0, N, (2, N))
OPERANDS = {"A": large(N, N, 4 * N), "X": dense(N, 4), "x": dense(N), "p": p, "q": q}
A, X, x, _, _ = OPERANDS.values()


def of_each(function):
    return np.stack([function((sp.diags_array(column) @ A).toarray(), column) for column in X.T])


@pytest.mark.parametrize(
    ("reader", "reference"),
    first(
        3,
        [
            ("Y[h,j] = var(i, U[i,j,h])", lambda U, _: U.var(0)),
            ("Y[h,j] = max(i, U[i,j,h] + x[i])", lambda U, _: (U + x[:, None]).max(0)),
            ("Y[h,i] = U[p[i],q[j],h] * x[j]", lambda U, _: U[p][:, q] @ x),
            ("Y[h,i] = sum(j, (U[i,j,h] - X[j,h]) ** 2)", lambda U, own: ((U - own) ** 2).sum(1)),
            ("Y[h,i] = sum(j, abs(U[i,j,h] - x[j]))", lambda U, _: abs(U - x).sum(1)),
        ],
    ),
)
def test_its_absent_points_are_not_visited(reader, reference):
    program = FEATURES + reader
    cost = measure(program, used_by(program, OPERANDS), Budget(200 * N, 10**7))
    np.testing.assert_allclose(cost.result, of_each(reference), rtol=1e-11)


def test_one_that_is_held_in_a_vector_can_be_read_where_it_is_absent():
    program = FEATURES + "Y[h,j] = max(i, U[i,j,h] + x[i])"
    schedule = "reorder(Y.i, Y.j, Y.h); compute_at(U, Y.j); vectorize(U.h)"
    result = sparsec.evaluate(program, A=A, X=X, x=x, schedule=schedule)
    assert_equal(result, of_each(lambda U, _: (U + x[:, None]).max(0)))


def test_its_rows_are_scattered_rather_than_searched_for_from_a_transposed_copy():
    n = 50_000
    graph, u, G = large(n, n, 20 * n), dense(n, 8), dense(n, 8, 8)
    program = "P[i,j,h] = softmax(j, A[i,j] * u[j,h] where stored(A[i,j])); D[j,h,f] = P[i,j,h] * G[i,h,f]"
    assert "convert" not in str(sparsec.compile(program, A=graph, u=u, G=G).schedule)
