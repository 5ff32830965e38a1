"""Each thread's partial result lies apart from the others, and the first lies in the result itself."""

import re

import numpy as np
import pytest

import sparsec
from support.examples import assert_equal, csr, dense, entry_point

A, x, z = csr(9, 9), dense(9), dense(9, seed=1)
a = A.toarray()
COLUMN_MAXIMA = np.where(a != 0, a, -np.inf).max(axis=0)
# The program, its reducing block, the tensor that holds the first share, and the result.
CASES = {
    "an output": ("y[j] = A[i,j] * x[i]", "y", "y", x @ a),
    "a temporary": ("t[j] = A[i,j] * x[i]; y[j] = t[j] * t[j] + z[j]", "t", "t", (x @ a) ** 2 + z),
    "a matrix": ("y[j,k] = A[i,j] * x[i] * z[k]", "y", "y", np.outer(x @ a, z)),
    "a maximum": ("y[j] = max(i, A[i,j] where stored(A[i,j]))", "y", "y", COLUMN_MAXIMA),
}


def in_shares(block):
    return f'split({block}.i, io, ii, parts="threads"); rfactor({block}.io); parallel({block}_rf.io)'


def compiled(program, schedule):
    operands = {name: value for name, value in {"A": A, "x": x, "z": z}.items() if f"{name}[" in program}
    return sparsec.compile(program, schedule=schedule, formats={"y": "dense"}, **operands), operands


@pytest.mark.parametrize("name", CASES)
def test_the_first_share_is_the_result(name):
    program, block, host, expected = CASES[name]
    kernel, operands = compiled(program, in_shares(block))
    assert f"io == 0 ? {host} :" in entry_point(kernel)
    for threads in (1, 2, 3, 12):
        out = np.full(expected.shape, np.nan)
        assert_equal(kernel(**operands, threads=threads, out=out), expected)


@pytest.mark.parametrize("more", ["split(y.io, a, b, 2)", "split(y.j, jo, ji, 4); reorder(y.io, y.jo)"])
def test_shares_are_combined_in_any_loops(more):
    kernel, operands = compiled(CASES["an output"][0], f"{in_shares('y')}; {more}")
    for threads in (1, 3):
        assert_equal(kernel(**operands, threads=threads), x @ a)


def test_a_result_that_starts_from_implicit_zeros_holds_no_share():
    kernel, operands = compiled("y[j] = max(i, A[i,j])", in_shares("y"))
    assert "sc_apart" in entry_point(kernel)
    assert "io == 0" not in entry_point(kernel)
    assert_equal(kernel(**operands, threads=3), a.max(axis=0))


def test_the_result_may_be_an_operand():
    kernel, _ = compiled(CASES["an output"][0], in_shares("y"))
    both = x.copy()
    assert_equal(kernel(A=A, x=both, out=both, threads=3), x @ a)


@pytest.mark.parametrize(("layout", "has_runs"), [("csr", True), ("coo", False)])
def test_threads_get_several_parts_each_unless_finding_those_takes_searches(layout, has_runs):
    kernel = sparsec.compile("y[i] = A[i,j] * x[j]", formats={"A": layout}, schedule="parallel(i)")
    assert ("sc_boundary(part, parts" in kernel.source) == has_runs


def test_a_few_rows_that_each_go_through_a_whole_matrix_count_its_rows_as_work():
    formats = dict.fromkeys("QAY", "csr")
    source = sparsec.compile("Y[e,i] = Q[e,j] * A[i,j]", formats=formats, schedule="parallel(e)").source
    assert re.search(r"sc_work\([^;]*,\s+n_i \* ", source)
