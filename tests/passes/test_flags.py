"""A bool that a loop reduces is held in an integer."""

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.passes.flags import widen_flags
from support.listings import assert_keeps, assert_rewrites, i, loop, module, n, x

found = ir.Var("found", ir.Pointer(BOOL))


def search(place):
    is_hit = ir.apply(algebra.LESS, x[i], x[ir.ZERO])
    return module(loop(i, n, ir.Assign(found[place], ir.apply(algebra.OR, found[place], is_hit))))


def test_one_element_is_stored_once():
    assert_rewrites(
        widen_flags,
        search(ir.ZERO),
        before="""
            for i in range(0, n):
              found[0] = found[0] | (x[i] < x[0])
        """,
        after="""
            if 0 < n:
              var hits = 0
              for i in range(0, n):
                hits = hits | int32(x[i] < x[0])
              found[0] = found[0] | bool(hits)
        """,
    )


def test_an_element_for_each_iteration_stays():
    assert_keeps(
        widen_flags,
        search(i),
        """
            for i in range(0, n):
              found[i] = found[i] | (x[i] < x[0])
        """,
    )
