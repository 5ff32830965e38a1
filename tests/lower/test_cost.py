"""Time and memory follow the stored entries. Work by the dense size would never finish here."""

import numpy as np
import pytest
import scipy.sparse as sp

import sparsec
from support.examples import assert_equal, entries, first

N, WIDE = 70_000, 2**33
LAST = N - 1


def cube():
    coords = ([0, 5, LAST], [LAST, 5, 0], [1, 5, LAST])
    return sp.coo_array(([2.0, -3.0, 4.0], coords), shape=(N, N, N))


def wide():
    indices, indptr = np.array([0, 2**32 + 1, WIDE - 1, 2**32 + 1]), np.array([0, 3, 3, 4])
    return sp.csr_array(([2.0, 5.0, -1.0, -3.0], indices, indptr), shape=(3, WIDE))


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        1,
        [
            (
                "C[i,j,k] = T[i,j,k] + T[k,j,i]",
                {(0, LAST, 1): 2, (1, LAST, 0): 2, (5, 5, 5): -6, (LAST, 0, LAST): 8},
            ),
            ("C[k,i,j] = T[i,j,k] * T[i,j,k]", {(1, 0, LAST): 4, (5, 5, 5): 9, (LAST, LAST, 0): 16}),
            ("C[k,j] = T[i,j,k]", {(1, LAST): 2, (5, 5): -3, (LAST, 0): 4}),
            ("C[i,j] = max(k, T[i,j,k])", {(0, LAST): 2, (LAST, 0): 4}),
            (
                "C[j,k,l,m] = T[i,j,k] * T[i,l,m]",
                {(LAST, 1, LAST, 1): 4, (5, 5, 5, 5): 9, (0, LAST, 0, LAST): 16},
            ),
        ],
    ),
)
def test_a_huge_cube_with_three_entries(program, expected):
    assert entries(sparsec.evaluate(program, T=cube())) == expected


def test_reductions_of_a_huge_cube():
    program = """
        total = T[i,j,k]; most = max(i, j, k, T[i,j,k]); product = prod(i, j, k, T[i,j,k])
        slices[j] = min(i, k, T[i,j,k]); trace = T[i,i,i]
    """
    outputs = ["total", "most", "product", "trace", "slices"]
    *scalars, slices = sparsec.evaluate(program, T=sparsec.tensor(cube(), "csf"), outputs=outputs)
    assert scalars == [3, 4, 0, -3]
    assert_equal(slices, np.where(np.arange(N) == 5, -3.0, 0.0))


@pytest.mark.parametrize(
    ("program", "expected"),
    first(
        1,
        [
            ("C[i,j] = A[i,j] + A[i,j] * A[i,j]", {(0, 0): 6, (0, 2**32 + 1): 30, (2, 2**32 + 1): 6}),
            ("C[i,k] = A[i,j] * A[k,j]", {(0, 0): 30, (0, 2): -15, (2, 0): -15, (2, 2): 9}),
            ("C[j,i] = A[i,j]", {(0, 0): 2, (2**32 + 1, 0): 5, (WIDE - 1, 0): -1, (2**32 + 1, 2): -3}),
        ],
    ),
)
def test_a_very_wide_row(program, expected):
    formats = {"C": "coo"} if program.startswith("C[j") else {}
    assert entries(sparsec.evaluate(program, A=wide(), formats=formats)) == expected


def test_a_product_into_a_very_wide_row():
    B = sp.csr_array(np.array([[1.0, 0, 2], [0, 7, 0]]))
    C = sparsec.evaluate("C[i,k] = B[i,j] * A[j,k]", A=wide(), B=B)
    assert entries(C) == {(0, 0): 2, (0, 2**32 + 1): -1, (0, WIDE - 1): -1}
    assert C.indices.dtype == np.int64


@pytest.mark.parametrize(
    ("body", "expected"),
    first(
        2,
        [
            ("max(j, A[i,j])", [5, 0, 0]),
            ("argmax(j, A[i,j])", [2**32 + 1, 0, 0]),
            ("argmin(j, A[i,j])", [WIDE - 1, 0, 2**32 + 1]),
            ("argmax(j, A[i,j] where stored(A[i,j]))", [2**32 + 1, -1, 2**32 + 1]),
            ("min(j, A[i,j] + 1 where stored(A[i,j]))", [0, np.inf, -2]),
            ("sum(j, A[i,j] != 0)", [3, 0, 1]),
            ("all(j, A[i,j])", [False, False, False]),
            ("A[i,-1] + A[i,0]", [1, 0, 0]),
        ],
    ),
)
def test_reductions_of_a_very_wide_row(body, expected):
    assert sparsec.evaluate(f"y[i] = {body}", A=wide()).tolist() == expected


@pytest.mark.parametrize("operator", first(1, ["+", "*"]))
@pytest.mark.parametrize("schedule", ["", None])
def test_the_c_grows_linearly_with_the_operands(operator, schedule):
    def size(count):
        names = [f"A{number:02}" for number in range(count)]
        program = "C[i,j] = " + f" {operator} ".join(f"{name}[i,j]" for name in names)
        return len(sparsec.compile(program, formats=dict.fromkeys(names, "csr"), schedule=schedule).source)

    assert size(32) - size(17) < 1.3 * (size(17) - size(2))
