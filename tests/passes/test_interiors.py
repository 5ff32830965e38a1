"""A loop is split where its borders begin and cease to show."""

import numpy as np
import pytest

import sparsec
from sparsec.ir import loops as ir
from sparsec.passes.interiors import split_interiors
from support.examples import entry_point, first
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


V = np.arange(50.0) ** 2
NEXT = {
    "v[(i + 1) % m]": np.roll(V, -1),
    "v[minimum(i + 1, m - 1)]": np.r_[V[1:], V[-1]],
    "v[clip(i + 1, 0, m - 1)]": np.r_[V[1:], V[-1]],
    "(v[i + 1] if i < m - 1 else 0)": np.r_[V[1:], 0],
}


@pytest.mark.parametrize(("read", "expected"), first(1, list(NEXT.items())))
def test_a_subscript_that_a_border_guards_or_folds_is_plain_inside(read, expected):
    kernel = sparsec.compile(f"d[i] = {read} - v[i]", v=V, m=50)
    assert "= v[i + 1] - v[i];" in entry_point(kernel)
    np.testing.assert_array_equal(kernel(v=V, m=50), expected - V)
    for beyond in (51, 2**63 - 1):
        with pytest.raises(sparsec.OperandError):
            kernel(v=V, m=beyond)
