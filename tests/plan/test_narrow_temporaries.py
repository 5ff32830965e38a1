"""A temporary with a small, constant extent costs its entries, and is dense only if they fill it."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import dense, densify, large, section, used_by
from support.meter import Budget, measure

N = 20_000
A, y = large(N, N, 3 * N), dense(N)


def members(count):
    return sp.csr_array((np.ones(N), (np.arange(N) % count, np.arange(N))))


@pytest.mark.parametrize("count", [30, 500])
@pytest.mark.parametrize(
    ("program", "model"),
    [
        ("T[g[i],j] = A[i,j]; z[c] = sum(j, T[c,j] ** 2)", lambda G, P: ((G @ A) ** 2).sum(1)),
        ("T[i,g[j]] = A[i,j]; z[i] = sum(c, T[i,c] ** 2)", lambda G, P: ((A @ G.T) ** 2).sum(1)),
        ("T[q,k] = A[u[q],j] * A[j,k]; R[q,l] = T[q,k] * A[k,l]", lambda G, P: P @ A @ A),
        ("R[q,i] = A[u[q],j] * A[i,j] / y[i]", lambda G, P: (P @ A.T) / y),
        ("R[q,r] = A[i,u[q]] * A[i,u[r]]", lambda G, P: (A.T @ A)[np.ix_(*[np.arange(P.shape[0]) * 7] * 2)]),
    ],
)
def test_the_work_does_not_grow_with_the_extent(program, model, count):
    u = np.arange(count) * 7
    operands = used_by(program, {"A": A, "y": y, "g": np.arange(N) % count, "u": u})
    shapes = {"T": (count, N) if "T[g" in program else (N, count)} if "g[" in program else None
    cost = measure(program, operands, Budget(points=45 * N, bytes=200 * N), shapes=shapes)
    np.testing.assert_allclose(densify(cost.result), densify(model(members(count), A[u])))


@pytest.mark.parametrize(
    "program",
    ["T[g[i],j] = A[i,j]; z[c] = sum(j, T[c,j] ** 2)", "T[i,k] = A[i,j] * X[j,k]; z[i] = max(k, T[i,k])"],
)
def test_one_that_fills_up_or_has_dense_rows_stays_dense(program):
    few = large(N, N, N // 20) if "X[" in program else A
    operands = used_by(program, {"A": few, "g": np.arange(N) % 2, "X": dense(N, 8)})
    kernel = sparsec.compile(program, operands, shapes={"T": (2, N)} if "g[" in program else None)
    assert "compress" not in section(kernel, "Schedule")


@pytest.mark.parametrize("name", ["A", "T", "z", "U"])
def test_only_a_temporary_with_gaps_can_be_compressed(name):
    with pytest.raises(sparsec.ScheduleError, match=f"{name} is not a temporary with|no tensor {name}"):
        sparsec.compile("T[i,j] = y[i] * y[j]; z[i] = T[i,j] * A[i,j]", A=A, schedule=f"compress({name})")


def test_one_that_is_gathered_from_often_stays_dense():
    program, g = "T[g[i],j] = A[i,j]; R[i,j] = A[i,j] / T[g[i],j]", np.arange(N) % 30
    assert "compress" not in section(sparsec.compile(program, A=A, g=g, shapes={"T": (30, N)}), "Schedule")


@pytest.mark.parametrize("between", ["", "S[i,k] = T[i,k] where T[i,k] > 0.5"])
def test_a_product_that_a_hub_fills_is_still_held_a_row_at_a_time(between):
    n = 2000
    hubs = sp.csr_array((np.ones(n), (np.arange(n), np.arange(n) % 4)), (n, n))
    program = f"T[i,k] = A[i,j] * A[k,j]\n{between}\ny[i] = sum(k, {between[:1] or 'T'}[i,k] ** 2)"
    assert measure(program, {"A": hubs}, Budget(bytes=500 * n)).result.tolist() == [n / 4] * n


def test_a_long_row_is_not_scattered_for_a_few_look_ups():
    rows, u = large(500, N, 200_000), np.arange(3) * 7
    kernel = sparsec.compile("R[q,r] = A[i,u[q]] * A[i,u[r]]", A=rows, u=u)
    assert "cache_read(A[" not in section(kernel, "Schedule")
    np.testing.assert_array_equal(kernel(A=rows, u=u).toarray(), (rows[:, u].T @ rows[:, u]).toarray())
