"""Rewrites for the reader, and the cases in which each would change the meaning."""

import pytest

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import FLOAT64
from sparsec.ir.notation.functions import EXP
from sparsec.passes.tidy import tidy
from support.listings import (
    NOUGHT,
    a,
    add_to,
    assert_keeps,
    assert_rewrites,
    i,
    j,
    k,
    loop,
    m,
    module,
    n,
    plus,
    s,
    t,
    x,
    y,
)

FOUR = ir.Vector(FLOAT64, 4)


def four(array, offset):
    return ir.Load(array, ir.index(offset), FOUR)


def test_an_array_that_is_one_vector_becomes_a_variable():
    given = module(
        ir.Array(t, 4),
        ir.Assign(four(t, 0), ir.Op(ir.SPLAT, (NOUGHT,), FOUR)),
        loop(i, n, add_to(four(t, 0), four(x, i)), step=4),
        ir.Assign(y[0], t[3]),
    )
    assert_rewrites(
        tidy,
        given,
        before="""
            array t, size=4
            t[0:+4] = splat(0.0)
            for i in range(0, n, 4):
              t[0:+4] = t[0:+4] + x[i:+4]
            y[0] = t[3]
        """,
        after="""
            var t = splat(0.0)
            for i in range(0, n, 4):
              t = t + x[i:+4]
            y[0] = t[3]
        """,
    )


def test_an_array_that_is_passed_on_stays():
    assert_keeps(
        tidy,
        module(ir.Array(t, 4), ir.Assign(four(t, 0), four(x, 0)), ir.do("use", t)),
        """
            array t, size=4
            t[0:+4] = x[0:+4]
            use(t)
        """,
    )


def test_a_value_is_named_once():
    given = module(ir.Let(j, i + 1), ir.Assign(y[j], a), ir.Let(k, i + 1), ir.Assign(t[k], a))
    assert_rewrites(
        tidy,
        given,
        before="""
            let j = i + 1
            y[j] = a
            let k = i + 1
            t[k] = a
        """,
        after="""
            let j = i + 1
            y[j] = a
            t[j] = a
        """,
    )


def test_a_value_is_named_again_after_its_operand_has_changed():
    given = module(ir.Let(j, i + 1), ir.Assign(i, n), ir.Let(k, i + 1), ir.Assign(y[j], x[k]))
    assert_keeps(
        tidy,
        given,
        """
            let j = i + 1
            i = n
            let k = i + 1
            y[j] = x[k]
        """,
    )


def test_a_load_is_repeated_since_the_memory_may_have_changed():
    given = module(ir.Let(a, y[i]), ir.Assign(y[j], NOUGHT), ir.Let(s, y[i]), ir.Assign(t[0], plus(a, s)))
    assert_keeps(
        tidy,
        given,
        """
            let a = y[i]
            y[j] = 0.0
            let s = y[i]
            t[0] = a + s
        """,
    )


def test_adding_to_zero_is_assigning():
    given = module(ir.Let(s, NOUGHT, mutable=True), add_to(s, x[i]), ir.Assign(y[i], NOUGHT), add_to(y[i], s))
    assert_rewrites(
        tidy,
        given,
        before="""
            var s = 0.0
            s = s + x[i]
            y[i] = 0.0
            y[i] = y[i] + s
        """,
        after="""
            var s = x[i]
            y[i] = s
        """,
    )


def test_not_if_the_term_reads_the_zero():
    assert_keeps(
        tidy,
        module(ir.Assign(y[i], NOUGHT), add_to(y[i], ir.apply(EXP, y[i]))),
        """
            y[i] = 0.0
            y[i] = y[i] + exp(y[i])
        """,
    )


def test_only_an_array_that_is_filled_at_once_need_not_be_zeroed():
    given = module(
        ir.Array(t, 4, zeroed=True),
        loop(i, 4, ir.Assign(t[i], a)),
        ir.Array(x, 4, zeroed=True),
        loop(j, 3, ir.Assign(x[j], a)),
        ir.do("use", t, x),
    )
    assert_rewrites(
        tidy,
        given,
        before="""
            array t, size=4, zeroed=True
            for i in range(0, 4):
              t[i] = a
            array x, size=4, zeroed=True
            for j in range(0, 3):
              x[j] = a
            use(t, x)
        """,
        after="""
            array t, size=4
            for i in range(0, 4):
              t[i] = a
            array x, size=4, zeroed=True
            for j in range(0, 3):
              x[j] = a
            use(t, x)
        """,
    )


def test_nested_conditions_are_joined():
    given = module(ir.If(ir.less(i, n), (ir.If(ir.less(j, m), (ir.Assign(y[i], x[j]),)),)))
    assert_rewrites(
        tidy,
        given,
        before="""
            if i < n:
              if j < m:
                y[i] = x[j]
        """,
        after="""
            if (i < n) and (j < m):
              y[i] = x[j]
        """,
    )


def test_not_if_one_has_an_else():
    inner = ir.If(ir.less(j, m), (ir.Assign(y[i], x[j]),), (ir.Assign(y[i], a),))
    assert_keeps(
        tidy,
        module(ir.If(ir.less(i, n), (inner,))),
        """
            if i < n:
              if j < m:
                y[i] = x[j]
              else:
                y[i] = a
        """,
    )


@pytest.mark.parametrize(("block", "names"), [(None, "y i a allocator threads"), ((32, 1, 1), "y i a")])
def test_only_a_stage_on_a_gpu_loses_its_unused_parameters(block, names):
    (entry,) = tidy(module(ir.Assign(y[i], a), block=block)).entries
    assert [var.name for var in entry.parameters] == names.split()
