"""A tall dense matrix times a sparse one is transposed a panel at a time, and never whole."""

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, dense, large, section

X, W = dense(1030, 300), large(300, 300, 30_000)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("Y[i,k] = X[i,j] * W[j,k]", X @ W),
        ("Y[i,l] = relu(sum(j, X[i,j] * W[k,j])) * W[k,l]", np.maximum(X @ W.T, 0) @ W),
    ],
)
def test_all_stages_run_in_one_loop_over_panels(program, expected):
    kernel = sparsec.compile(program, X=X, W=W)
    allocations = [line for line in section(kernel, "Loops").splitlines() if "allocate" in line]
    assert not any("n_i" in line for line in allocations)
    assert_equal(kernel(X=X, W=W), expected)
    assert sparsec.compile(program, X=X, W=W, schedule=kernel.schedule).source == kernel.source


def test_a_factor_of_which_few_columns_are_picked_stays_as_it_is():
    few = large(300, 16, 10)
    kernel = sparsec.compile("Y[i,k] = X[i,j] * W[j,k]", X=X, W=few)
    assert "columns" not in str(kernel.schedule)
    assert_equal(kernel(X=X, W=few), X @ few)
