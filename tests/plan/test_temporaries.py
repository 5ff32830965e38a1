"""A large product costs no more for having a name."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.checks import densify
from support.examples import dense, large, section

N = 1500
OPERANDS = {"A": large(N, N, 8 * N), "U": dense(N, 4), "V": dense(N, 4, seed=1), "x": dense(N)}
A, U, V, x = map(densify, OPERANDS.values())
LOW_RANK, SQUARE = "T[i,j] = U[i,k] * V[j,k]; ", "T[i,k] = A[i,j] * A[j,k]; "
T = U @ V.T


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (LOW_RANK + "y[i] = T[i,j] * x[j]", T @ x),
        (LOW_RANK + "C[i,j] = T[i,j] * A[i,j]", T * A),
        (LOW_RANK + "C[i,j] = T[i,j] * T[j,i] * A[i,j]", T * T.T * A),
        (LOW_RANK + "C[i,j] = relu(T[i,j]) * A[i,j]", np.maximum(T, 0) * A),
        (
            LOW_RANK + "R[i,j] = A[i,j] - T[i,j] where A[i,j]; s = R[i,j] * R[i,j]",
            ((A - T)[A != 0] ** 2).sum(),
        ),
        (
            LOW_RANK + "y[i] = T[i,j] * A[i,j]; z[j] = T[i,j] * A[i,j]; s = y[i] * z[i]",
            (T * A).sum(1) @ (T * A).sum(0),
        ),
        ("y[i] = (A[i,j] + U[i,k] * V[j,k]) * x[j]", (A + T) @ x),
        (SQUARE + "y[i] = T[i,k] * x[k]", A @ A @ x),
    ],
)
def test_it_is_not_formed(program, expected):
    operands = {name: value for name, value in OPERANDS.items() if f"{name}[" in program}
    kernel = sparsec.compile(program, operands)
    assert re.search("compute_inline|expand|restrict", str(kernel.schedule))
    assert max(map(float, re.findall(r"about (\S+) updates", section(kernel, "Plan")))) < N * N
    np.testing.assert_allclose(densify(kernel(operands)), expected, atol=1e-9)
    assert sparsec.compile(program, operands, schedule=str(kernel.schedule)).source == kernel.source


def test_two_reads_under_a_mask_need_no_dense_memory():
    ones = np.ones((10**6, 2))
    identity = sp.eye_array(10**6, format="csr")
    C = sparsec.evaluate(LOW_RANK + "C[i,j] = T[i,j] * T[j,i] * A[i,j]", A=identity, U=ones, V=ones)
    assert C.sum() == 4 * 10**6


def test_one_that_is_needed_whole_stays():
    kernel = sparsec.compile(LOW_RANK + "y[i] = max(j, T[i,j] * T[j,i])", U=U, V=V)
    assert "compute_inline" not in str(kernel.schedule)


def test_the_zeros_of_a_dense_one_meet_nan():
    program = "T[i,j] = A[i,k] * V[j,k]; y[i] = T[i,j] * x[j]"
    y = sparsec.evaluate(program, A=sp.eye_array(N, 4, format="csr"), V=V, x=np.full(N, np.nan))
    assert np.isnan(y).all()


def test_a_sum_of_terms_on_one_pattern_lies_on_it():
    A = large(3000, 3000, 20_000)
    kernel = sparsec.compile("T[i,j] = 2 * A[i,j]; U[i,j] = T[i,j] + A[i,j]; R[i,j] = U[i,j] - T[i,j]", A=A)
    assert section(kernel, "Output strategy").endswith("R (csr): on an operand's pattern")
    assert abs(kernel(A=A) - A).max() < 1e-12


def test_a_sum_of_selections_stores_only_those():
    A = sp.csr_array(np.arange(16.0).reshape(4, 4))
    program = "T[i,j] = A[i,j] where A[i,j] > 13; U[i,j] = A[i,j] where A[i,j] < 3; R[i,j] = T[i,j] + U[i,j]"
    assert sparsec.evaluate(program, A=A).data.tolist() == [1, 2, 14, 15]


def test_a_long_chain_of_sparse_temporaries_is_planned():
    A = sp.csr_array(np.eye(5))
    program = "\n".join(
        ["T0[i,j] = A[i,j]", *(f"T{n + 1}[i,j] = T{n}[i,j] + 0 * A[i,j]" for n in range(130))]
    )
    assert (sparsec.evaluate(program, A=A) != A).nnz == 0
