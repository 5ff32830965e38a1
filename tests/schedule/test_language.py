"""Schedules as text and as values, and each cause of refusal."""

import re

import pytest

import sparsec
from sparsec import Schedule
from support.examples import assert_equal, csr, dense, section

SPMM = "Y[i,k] = A[i,j] * X[j,k]"
LAYER = "T[i,f] = A[i,j] * X[j,f]; Y[i,o] = T[i,f] * W[f,o]"
POWER = "X[0,i] = x[i]; X[t+1,i] = A[i,j] * X[t,j]"


@pytest.mark.parametrize(
    ("schedule", "text"),
    [
        (Schedule().precompute("T[i,f] = A[i,j] * X[j,f]"), "precompute(T[i,f] = A[i,j] * X[j,f])"),
        (Schedule().convert("A", "bsr(2,3)"), 'convert(A, "bsr(2,3)")'),
        (Schedule().split("j", "jo", "ji", 8), "split(j, jo, ji, 8)"),
        (Schedule().split("j", "jo", "ji", 8, by="coordinate"), 'split(j, jo, ji, 8, by="coordinate")'),
        (Schedule().split("i", "io", "ii", parts="threads"), 'split(i, io, ii, parts="threads")'),
        (Schedule().fuse("i", "j", "ij").reorder("k", "ij"), "fuse(i, j, ij)\nreorder(k, ij)"),
        (Schedule().parallel("Y.i").vectorize("k").unroll("j"), "parallel(Y.i)\nvectorize(k)\nunroll(j)"),
        (Schedule().prefetch("X", "j", 8), "prefetch(X, j, 8)"),
        (Schedule().rfactor("ji").rfactor("jo", axis=0), "rfactor(ji)\nrfactor(jo, axis=0)"),
        (Schedule().decompose_reduction("j"), "decompose_reduction(j)"),
        (
            Schedule().blockize("j").blockize("k", inner_init=True),
            "blockize(j)\nblockize(k, inner_init=True)",
        ),
        (Schedule().tensorize("i_inner", "gemm"), 'tensorize(i_inner, "gemm")'),
        (Schedule().compute_at("T", "i").compute_root("T"), "compute_at(T, i)\ncompute_root(T)"),
        (
            Schedule().compute_inline("T").compute_with("m.j", "z.j"),
            "compute_inline(T)\ncompute_with(m.j, z.j)",
        ),
        (Schedule().cache_read("L[i,j]", "i", format="dense"), 'cache_read(L[i,j], i, format="dense")'),
        (Schedule().cache_write("Y", "i").double_buffer("X"), "cache_write(Y, i)\ndouble_buffer(X)"),
    ],
    ids=lambda value: value.partition("(")[0] if isinstance(value, str) else "",
)
def test_methods_and_text_agree(schedule, text):
    assert str(schedule) == text
    assert Schedule(text) == Schedule(text.replace("\n", " ; ")) == schedule


def test_a_method_leaves_its_schedule_as_it_is():
    base = Schedule().parallel("i")
    longer = base.vectorize("k")
    assert str(base) == "parallel(i)"
    assert sparsec.compile(SPMM, formats={"A": "csr"}, schedule=longer).schedule == longer


@pytest.mark.parametrize(
    ("program", "formats", "order"),
    [
        (SPMM, {"A": "csc"}, "j, i, k"),
        ("Y[i,k] = X[i,j] * B[j,k]", {"B": "csr"}, "j, k, i"),
        ("s = A[i,j] * B[i,j]", {"A": "csc", "B": "csr"}, "j, i"),
        ("s = A[i,j] * B[i,j]", {"A": "csr", "B": "csc"}, "i, j"),
    ],
)
def test_the_plain_nest_follows_storage_order_and_the_leftmost_operand(program, formats, order):
    kernel = sparsec.compile(program, formats=formats, schedule="")
    assert f"{program[0]}: loops {order}\n" in section(kernel, "Iteration graph")
    assert str(kernel.schedule) == ""


def test_einsum_names_its_operands_and_result():
    A, X = csr(7, 9), dense(9, 4)
    assert_equal(
        sparsec.einsum("ij,jk->ik", A, X, schedule="cache_write(out, i); prefetch(in1, j, 2)"), A @ X
    )


def test_under_a_given_schedule_operands_are_converted():
    A, X = csr(7, 9), dense(9, 4)
    kernel = sparsec.compile(SPMM, A=A, X=X, schedule="parallel(i)")
    for other in (A.tocsc(), A.tocoo(), A.toarray()):
        assert_equal(kernel(A=other, X=X), A @ X)


@pytest.mark.parametrize(
    ("program", "schedule", "rule"),
    [
        (SPMM, "parallel(q)", "no loop q; the loops are i, j, k"),
        (SPMM, "parallel(Q.i)", "no block Q"),
        (LAYER, "expand(Q)", "no block Q; the blocks are T, Y"),
        (LAYER, "restrict(X)", "no block X; the blocks are T, Y"),
        (SPMM, "prefetch(Q, j, 8)", "no tensor Q"),
        (LAYER, "parallel(i)", "T.i or Y.i"),
        (SPMM, "split(j, i, ji, 4)", "in use"),
        (SPMM, "split(j, jo, ji, 0)", "factor"),
        (SPMM, "split(j, jo, ji, -4)", "factor"),
        (SPMM, "parallel(j)", "race"),
        (SPMM, "reorder(k, j); vectorize(j)", "race"),
        ("y[j] = A[i,j] * x[i]", "parallel(i)", "rfactor"),
        ("Y[to[i],k] = A[i,j] * X[j,k]", "parallel(Y.i)", "race"),
        (SPMM, "reorder(j, i)", "before its parent"),
        (SPMM, "split(j, jo, ji, 4); reorder(jo, i)", "before its parent"),
        (SPMM, "fuse(i, k, ik)", "directly inside"),
        (SPMM, "rfactor(i)", "reduces nothing"),
        (SPMM, "rfactor(j, axis=3)", "axis"),
        (SPMM, "blockize(k, inner_init=True)", "j lies outside"),
        (SPMM, "decompose_reduction(k)", "before every update"),
        (SPMM, 'tensorize(j, "gemv")', "dense and of constant extent"),
        (SPMM, 'split(k, ko, ki, 4); tensorize(ki, "dot")', "does not match dot"),
        (SPMM, 'tensorize(k, "wmma")', "no intrinsic wmma"),
        (SPMM, 'convert(A, "crs")', "crs"),
        (SPMM, "precompute(T[i] = A[i,j] * A[i,j])", "A"),
        (SPMM, "compute_inline(A)", "A"),
        (SPMM, "cache_write(X, i)", "writes X"),
        (LAYER, "compute_at(T, Y.q)", "no loop Y.q"),
        (LAYER, "compute_at(T, T.j)", "T"),
        (LAYER, "compute_at(X, Y.i)", "X is not computed"),
        (LAYER, "compute_with(T.j, Y.o)", "one domain"),
        (LAYER, "double_buffer(T)", "serial loop"),
        (LAYER, "compute_at(T, Y.i); parallel(Y.i); double_buffer(T)", "serial loop"),
        ("m[i] = A[i,j]; z[i] = sum(j, relu(A[i,j] - m[i]) * A[i,j])", "compute_with(m.j, z.j)", r"\bm\b"),
        ("m[i] = A[i,j]; z[i] = A[i,j] * m[i]", "compute_with(m.j, z.j)", r"\bm\b"),
        ("s = A[i,j]; Y[i,j] = A[i,j] / s", "compute_with(s.i, Y.i)", r"\bs\b"),
        (POWER, "parallel(t)", "depends on the one before"),
        (POWER, "reorder(X.i, t)", "scan|depend|before"),
        (POWER, "double_buffer(X)", "all slices of X are returned"),
    ],
)
def test_a_refusal_names_the_step_and_the_rule(program, schedule, rule):
    step = schedule.split("; ")[-1]
    with pytest.raises(sparsec.ScheduleError) as caught:
        sparsec.compile(program, formats={"A": "csr"}, schedule=schedule)
    assert step in str(caught.value)
    assert re.search(rule, str(caught.value).replace(step, ""))


@pytest.mark.parametrize("text", ["tile(i, 4)", "split(j, jo)", "parallel(i", "parallel(i) vectorize(k)"])
def test_malformed_text_gets_a_caret(text):
    with pytest.raises(sparsec.ScheduleError, match=r"\^"):
        Schedule(text)


def test_a_coordinate_tile_may_move_outside_its_parent():
    A, X = csr(7, 9), dense(9, 4)
    schedule = 'split(j, jo, ji, 4, by="coordinate"); reorder(jo, i)'
    assert_equal(sparsec.evaluate(SPMM, A=A, X=X, schedule=schedule), A @ X)
