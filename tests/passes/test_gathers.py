"""The C compiler is kept from vectorising a serial loop that gathers, and from no other."""

from dataclasses import replace

import pytest

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import INT32
from sparsec.passes.gathers import keep_gathers_scalar
from support.listings import assert_rewrites, i, loop, module, n, x

crd, j = ir.Var("crd", ir.Pointer(INT32)), ir.Var("j")
READ, GATHER = ir.Let(j, crd[i]), ir.Assign(x[i], x[j])


def test_a_gather_through_a_variable():
    assert_rewrites(
        keep_gathers_scalar,
        module(loop(i, n, READ, GATHER)),
        before="""
            for i in range(0, n):
              let j = crd[i]
              x[i] = x[j]
        """,
        after="""
            for i in range(0, n) [is_scalar=True]:
              let j = crd[i]
              x[i] = x[j]
        """,
    )


def test_a_loop_over_chunks():
    chunks = ir.While(ir.less(i, n), (READ, GATHER, ir.Assign(i, i + 4)))
    assert keep_gathers_scalar(module(chunks)).entries[0].body == (replace(chunks, is_scalar=True),)


@pytest.mark.parametrize(
    "kept",
    [
        loop(i, n, ir.Assign(x[i], x[i + 1])),
        loop(i, n, ir.Let(j, crd[ir.ZERO]), GATHER),
        loop(i, n, READ, ir.Assign(x[j], x[i])),
        loop(i, n, READ, GATHER, ir.Break()),
        replace(loop(i, n, READ, GATHER), mode=ir.Mode.VECTOR),
    ],
    ids=["in order", "one place", "a scatter", "an exit", "scheduled"],
)
def test_other_loops_stay(kept):
    assert keep_gathers_scalar(module(kept)).entries[0].body == (kept,)
