"""A sum runs first without its tests of absence, and again with them only if they could have mattered."""

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.passes.speculation import speculate
from support.listings import (
    add_to,
    assert_keeps,
    assert_rewrites,
    i,
    j,
    loop,
    m,
    module,
    n,
    s,
    t,
    times,
    x,
    y,
)


def products(term):
    return loop(j, n, ir.If(ir.Op(ir.IS_SUMMED, (t[j],), BOOL), (add_to(s, term),)))


def test_a_sum_is_done_again_if_it_is_nan():
    given = module(ir.Sum(s, False, (products(times(x[j], t[j])),)))
    assert_rewrites(
        speculate,
        given,
        before="""
            sum s:
              for j in range(0, n):
                if is_summed(t[j]):
                  s = s + x[j] * t[j]
        """,
        after="""
            let before = s
            for j in range(0, n):
              s = s + x[j] * t[j]
            if unlikely(invert(s == s)):
              # Again, heeding what is absent.
              s = before
              for j in range(0, n):
                if is_summed(t[j]):
                  s = s + x[j] * t[j]
        """,
    )


def test_a_total_that_marks_its_own_absence_is_done_again_if_it_is_zero_too():
    given = module(ir.Sum(s, True, (products(ir.apply(ir.TERM, times(x[j], t[j]))),)))
    assert_rewrites(
        speculate,
        given,
        before="""
            sum s, is_marked=True:
              for j in range(0, n):
                if is_summed(t[j]):
                  s = s + term(x[j] * t[j])
        """,
        after="""
            let before = s
            for j in range(0, n):
              s = s + x[j] * t[j]
            if unlikely(invert(abs(s) > 0.0)):
              # Again, heeding what is absent.
              s = before
              for j in range(0, n):
                if is_summed(t[j]):
                  s = s + term(x[j] * t[j])
        """,
    )


def test_other_conditions_hold_in_both_tries():
    guarded = ir.If(ir.both(ir.less(j, i), ir.Op(ir.IS_SUMMED, (t[j],), BOOL)), (add_to(y[i], t[j]),))
    given = module(loop(i, m, ir.Sum(y[i], False, (loop(j, n, guarded),))))
    assert_rewrites(
        speculate,
        given,
        before="""
            for i in range(0, m):
              sum y[i]:
                for j in range(0, n):
                  if (j < i) and is_summed(t[j]):
                    y[i] = y[i] + t[j]
        """,
        after="""
            for i in range(0, m):
              let before = y[i]
              for j in range(0, n):
                if j < i:
                  y[i] = y[i] + t[j]
              if unlikely(invert(y[i] == y[i])):
                # Again, heeding what is absent.
                y[i] = before
                for j in range(0, n):
                  if (j < i) and is_summed(t[j]):
                    y[i] = y[i] + t[j]
        """,
    )


def test_a_loop_that_is_not_declared_a_sum_stays():
    assert_keeps(
        speculate,
        module(products(times(x[j], t[j]))),
        """
            for j in range(0, n):
              if is_summed(t[j]):
                s = s + x[j] * t[j]
        """,
    )
