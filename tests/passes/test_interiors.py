"""A loop is split where a likely test of its counter begins and ceases to hold."""

from sparsec.ir import loops as ir
from sparsec.passes.interiors import split_interiors
from support.listings import NOUGHT, assert_keeps, assert_rewrites, crd, i, loop, module, n, x, y


def guarded(*cuts):
    is_inside = ir.apply(ir.LIKELY, ir.both(*map(ir.negate, cuts)))
    return module(loop(i, n, ir.If(is_inside, (ir.Assign(y[i], x[i - 1]),), (ir.Assign(y[i], NOUGHT),))))


def test_the_interior_has_no_test():
    assert_rewrites(
        split_interiors,
        guarded(ir.less(i - 1, ir.ZERO), ir.less(n, i + 2)),
        before="""
            for i in range(0, n):
              if likely((i - 1 >= 0) and (n >= i + 2)):
                y[i] = x[i - 1]
              else:
                y[i] = 0.0
        """,
        after="""
            let i_inside = minimum(n, 1)
            let i_outside = maximum(i_inside, n - 1)
            for i in range(0, i_inside):
              y[i] = 0.0
            for i in range(i_inside, i_outside):
              y[i] = x[i - 1]
            for i in range(i_outside, n):
              y[i] = 0.0
        """,
    )


def test_a_test_of_data_stays():
    assert_keeps(
        split_interiors,
        guarded(ir.less(i, ir.index(crd[i]))),
        """
            for i in range(0, n):
              if likely(i >= crd[i]):
                y[i] = x[i - 1]
              else:
                y[i] = 0.0
        """,
    )
