"""Columns that subscripts pick cost the entries, of an operand or of a temporary, however few they are."""

import numpy as np
import pytest

import sparsec
from support.examples import assert_same_entries, large, section, used_by
from support.meter import Budget, measure

N = 5000
A, B = large(N, N, 6 * N), large(N, N, 6 * N, seed=1)
ROWS = np.arange(0, N, 3)


def columns(count):
    return np.random.default_rng(count).choice(N, count)


@pytest.mark.parametrize("count", [3, 400, 2000])
@pytest.mark.parametrize(
    ("temporary", "model"),
    [
        ("T[i,j] = A[i,j] + B[i,j]", A + B),
        ("T[e,j] = A[rows[e],j]", A[ROWS]),
        ("S[i,j] = 2 * A[i,j]; T[i,j] = S[i,j] - B[i,j] * A[i,j]", 2 * A - B * A),
    ],
)
def test_the_rows_of_a_temporary_are_not_searched_for_each_column(temporary, model, count):
    program, c = f"{temporary}; R[i,f] = T[i,c[f]]", columns(count)
    operands = used_by(program, {"A": A, "B": B, "rows": ROWS, "c": c})
    cost = measure(program, operands, Budget(points=100 * N))
    np.testing.assert_array_equal(cost.result.toarray(), model[:, c].toarray())


def test_sources_that_lie_in_columns_are_read_only_in_those():
    operands, c = {"A": A.tocsc(), "B": B.tocsc()}, columns(400)
    kernel = sparsec.compile("T[i,j] = A[i,j] + B[i,j]; R[i,f] = T[i,c[f]]", operands, c=c)
    assert "selection" not in section(kernel, "Plan")
    assert_same_entries(kernel(operands, c=c), (A + B)[:, c])


def test_a_product_is_not_computed_whole_to_be_picked_from():
    program, c = "T[i,j] = max(k, A[k,i] * B[k,j]); R[f,j] = T[c[f],j]", columns(5)
    kernel = sparsec.compile(program, A=A, B=B, c=c)
    assert "restrict(T" in str(kernel.schedule) and "selection" not in section(kernel, "Plan")
    expected = [B.multiply(A[:, [column]]).max(axis=0).toarray() for column in c]
    np.testing.assert_array_equal(kernel(A=A, B=B, c=c).toarray(), expected)


@pytest.mark.parametrize("count", [2, 8, 30])
def test_a_product_with_a_few_columns_visits_none_that_is_empty(count):
    c = columns(count)
    cost = measure("R[i,f] = A[k,i] * B[k,c[f]]", {"A": A, "B": B, "c": c}, Budget(points=30 * N))
    assert_same_entries(cost.result, A.T @ B[:, c])
