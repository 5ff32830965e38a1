"""The segments of neighbouring rows become one loop, if nothing tells the rows apart."""

from sparsec.ir import loops as ir
from sparsec.passes.flatten import flatten_rows
from support.listings import assert_keeps, assert_rewrites, crd, i, loop, module, n, p, pos, x, y


def rows(*body, stop=pos[i + 1]):
    end = ir.Var("end")
    return module(loop(i, n, ir.Let(end, ir.index(stop)), ir.For(p, ir.index(pos[i]), end, body)))


def test_rows_that_play_no_part_are_joined():
    assert_rewrites(
        flatten_rows,
        rows(ir.Assign(y[crd[p]], x[p])),
        before="""
            for i in range(0, n):
              let end = pos[i + 1]
              for p in range(pos[i], end):
                y[crd[p]] = x[p]
        """,
        after="""
            if 0 < n:
              for p in range(pos[0], pos[n]):
                y[crd[p]] = x[p]
        """,
    )


def test_rows_that_are_used_stay():
    assert_keeps(
        flatten_rows,
        rows(ir.Assign(y[i], x[p])),
        """
            for i in range(0, n):
              let end = pos[i + 1]
              for p in range(pos[i], end):
                y[i] = x[p]
        """,
    )


def test_segments_that_do_not_adjoin_stay():
    assert_keeps(
        flatten_rows,
        rows(ir.Assign(y[p], x[p]), stop=pos[i + 2]),
        """
            for i in range(0, n):
              let end = pos[i + 2]
              for p in range(pos[i], end):
                y[p] = x[p]
        """,
    )
