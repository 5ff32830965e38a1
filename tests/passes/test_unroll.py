"""Each unrolled loop is told how many copies of its body the C compiler is to make."""

from sparsec.ir import loops as ir
from sparsec.passes.unroll import unroll_loops
from support.listings import (
    a,
    add_to,
    assert_keeps,
    assert_rewrites,
    i,
    j,
    loop,
    module,
    n,
    s,
    x,
    y,
)

COPY = ir.Assign(y[i], x[i])


def unrolled(var, stop, *body, **fields):
    return loop(var, stop, *body, mode=ir.Mode.UNROLL, **fields)


def test_a_constant_loop_is_written_out():
    assert_rewrites(
        unroll_loops,
        module(unrolled(i, 6, COPY), unrolled(j, 16, ir.Assign(y[j], a), step=4)),
        before="""
            unroll for i in range(0, 6):
              y[i] = x[i]
            unroll for j in range(0, 16, 4):
              y[j] = a
        """,
        after="""
            for i in range(0, 6) [copies=6]:
              y[i] = x[i]
            for j in range(0, 16, 4) [copies=4]:
              y[j] = a
        """,
    )


def test_a_bounded_loop_is_written_out_with_an_early_exit():
    assert_rewrites(
        unroll_loops,
        module(unrolled(i, n, COPY, most=3)),
        before="""
            unroll for i in range(0, n) [most=3]:
              y[i] = x[i]
        """,
        after="""
            for i in range(0, 3) [copies=3]:
              if i >= n:
                break
              y[i] = x[i]
        """,
    )


def test_a_loop_of_unknown_length_gets_four_copies():
    assert_rewrites(
        unroll_loops,
        module(unrolled(i, n, COPY)),
        before="""
            unroll for i in range(0, n):
              y[i] = x[i]
        """,
        after="""
            for i in range(0, n) [copies=4]:
              y[i] = x[i]
        """,
    )


def test_nested_loops_share_the_limit():
    assert_rewrites(
        unroll_loops,
        module(unrolled(j, 1000, unrolled(i, 1000, COPY))),
        before="""
            unroll for j in range(0, 1000):
              unroll for i in range(0, 1000):
                y[i] = x[i]
        """,
        after="""
            for j in range(0, 1000) [copies=2]:
              for i in range(0, 1000) [copies=256]:
                y[i] = x[i]
        """,
    )


def test_only_a_short_fold_is_written_out():
    given = module(
        loop(i, 16, add_to(s, x[i]), mode=ir.Mode.FOLD), loop(j, 17, add_to(s, x[j]), mode=ir.Mode.FOLD)
    )
    assert_rewrites(
        unroll_loops,
        given,
        before="""
            fold for i in range(0, 16):
              s = s + x[i]
            fold for j in range(0, 17):
              s = s + x[j]
        """,
        after="""
            for i in range(0, 16) [copies=16]:
              s = s + x[i]
            fold for j in range(0, 17):
              s = s + x[j]
        """,
    )


def test_a_serial_loop_stays():
    assert_keeps(
        unroll_loops,
        module(loop(i, 4, COPY)),
        """
            for i in range(0, 4):
              y[i] = x[i]
        """,
    )


def test_a_few_folds_are_written_out_and_many_are_not():
    fold = loop(j, 8, add_to(y[i], x[j]), mode=ir.Mode.FOLD)
    copies = [unroll_loops(module(loop(i, rows, fold))).entries[0].body[0].copies for rows in (8, 9)]
    assert copies == [8, None]
