"""What several places need is computed once, and not inside loops that it does not use."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, dense, densify, first, large, section
from support.meter import Budget, measure

N = 2000
A, x = large(N, N, 20 * N), dense(N)
g, X = 2 ** (np.arange(N) % 3), dense(N, 8)
TWICE = "u[i] = A[i,j] * x[j]; v[k] = x[l] * A[k,l]; y[i] = u[i] * v[N - 1 - i]".replace("N", str(N))


def test_a_repeated_sum_is_computed_once():
    kernel = sparsec.compile(TWICE, A=A, x=x)
    assert "reuse(v, u)" in str(kernel.schedule)
    assert_equal(kernel(A=A, x=x), (A @ x) * (A @ x)[::-1])
    assert sparsec.compile(TWICE, A=A, x=x, schedule=str(kernel.schedule)).source == kernel.source


def test_two_sums_share_a_table():
    program = "U[i,k] = A[i,j] * log(X[j,k]); V[j,k] = A[i,j] * log(X[i,k]); Y[i,k] = U[i,k] * V[i,k]"
    kernel, logs = sparsec.compile(program, A=A, X=abs(X) + 1), np.log(abs(X) + 1)
    assert section(kernel, "Plan").count("log(") == 1
    np.testing.assert_allclose(kernel(A=A, X=abs(X) + 1), (A @ logs) * (A.T @ logs))


@pytest.mark.parametrize(
    "other",
    [
        "v[k] = A[l,k] * x[l]",
        "v[k] = max(l, A[k,l] * x[l])",
        "v[k] = A[k,l] * x[k]",
        "x[j] += 1; v[k] = A[k,l] * x[l]",
    ],
)
def test_only_the_same_value_is_reused(other):
    with pytest.raises(sparsec.ScheduleError, match="not an earlier temporary"):
        sparsec.compile(
            f"u[i] = A[i,j] * x[j]; {other}; y[i] = u[i] + v[i]", A=A, x=x, schedule="reuse(v, u)"
        )


def test_the_sum_of_a_row_is_not_repeated_for_each_of_its_entries():
    hub = abs(A) + sp.csr_array((np.ones(N), (np.zeros(N, int), np.arange(N))), A.shape)
    program = """
        T[i,j] = A[i,j] / sum(k, A[i,k])
        u[i] = sum(j, abs(T[i,j]))
        y[i] = u[i] + sum(j, A[i,j] ** 2) + max(j, A[i,j]) + min(j, A[i,j] - 9) + prod(j, 1 + 0 * A[i,j])
    """
    measure(program, {"A": hub}, Budget(points=20 * hub.nnz, bytes=10**7))


def test_a_costly_function_of_a_sum_is_taken_once_for_each_of_its_elements():
    kernel = sparsec.compile("y[i] = sum(j, A[i,j] * tanh(sum(k, A[j,k] * x[k])))", A=A, x=x)
    assert "y_table[j] = tanh" in section(kernel, "Plan")
    np.testing.assert_allclose(kernel(A=A, x=x), A @ np.tanh(A @ x), atol=1e-9)


def test_a_bound_matrix_stays_in_its_slices():
    kernel = sparsec.compile("Y[i,k] = (A[i,j] - sum(l, A[l,j])) * X[j,k]", A=A, X=X).bind(A=A)
    assert_equal(kernel(X=X), A @ X - A.sum(axis=0) @ X)
    assert "convert(A_" not in str(kernel.schedule)


@pytest.mark.parametrize(
    ("program", "reference"),
    first(
        2,
        [
            (
                "B[i,j] = A[i,j] * log2(abs(x[j])) * exp(x[i])",
                lambda: A * np.log2(abs(x)) * np.exp(x)[:, None],
            ),
            ("y[e] = tanh(x[s[e]])", lambda: np.tanh(x)[A.indices]),
            ("C[i,k] = log1p(A[i,j]) * A[j,k]", lambda: A.log1p() @ A),
        ],
    ),
)
def test_a_costly_function_gets_a_table_wherever_its_values_recur(program, reference):
    operands = {
        name: value for name, value in {"A": A, "x": x, "s": A.indices}.items() if f"{name}[" in program
    }
    kernel = sparsec.compile(program, operands)
    assert "_table" in str(kernel.schedule)
    np.testing.assert_allclose(densify(kernel(operands)), densify(reference()))
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source


@pytest.mark.parametrize(
    ("program", "reference"),
    first(
        2,
        [
            ("y[i] = A[i,j] * (7 // g[j])", lambda: A @ (7 // g)),
            ("C[i,k] = sum(j, A[i,j] * A[j,k] where g[k] > 2)", lambda: (A @ (A * (g > 2))).tocsr()),
            ("Y[i,k] = A[i,j] * (X[j,k] - x[j]) * X[j,k]", lambda: A @ ((X - x[:, None]) * X)),
        ],
    ),
)
def test_what_many_entries_gather_alike_is_worked_out_before(program, reference):
    operands = {
        name: value for name, value in {"A": A, "x": x, "g": g, "X": X}.items() if f"{name}[" in program
    }
    kernel = sparsec.compile(program, operands)
    assert "_table" in str(kernel.schedule)
    assert_equal(kernel(operands), reference())
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source


def test_a_table_of_mixed_types_replays():
    program, operands = "C[i,k] = A[j,i] * (2 / f[j]) * A[j,k]", {"A": A, "f": g.astype(np.float32)}
    kernel = sparsec.compile(program, operands)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source
