"""A short last tile is peeled off where that gives the others a constant extent."""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.passes.tails import peel_tails
from support.listings import (
    assert_keeps,
    assert_rewrites,
    i,
    loop,
    module,
    n,
    x,
    y,
)

io, ii = ir.Var("io"), ir.Var("ii")


def tiles(extent, mode=ir.Mode.VECTOR, origin=None):
    """Copies `extent` elements, four at a time."""
    at = (origin or ir.ZERO) + io * 4 + ii
    inner = loop(ii, ir.minimum(ir.Const(4), extent - io * 4), ir.Assign(y[at], x[at]), mode=mode)
    return ir.Tiles(
        io, ir.ZERO, ir.ceiling(extent, 4), (inner,), extent=extent, size=4, is_all=True, origin=origin
    )


def test_the_last_tile_is_peeled():
    assert_rewrites(
        peel_tails,
        module(tiles(n)),
        before="""
            for io in range(0, (n + 3) // 4) [extent=n, size=4, is_all=True]:
              vector for ii in range(0, minimum(4, n - io * 4)):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
        after="""
            let io_whole = n // 4
            for io in range(0, io_whole):
              vector for ii in range(0, 4):
                y[io * 4 + ii] = x[io * 4 + ii]
            if io_whole * 4 < n:
              # The tail.
              vector for ii in range(0, minimum(3, n - io_whole * 4)):
                y[io_whole * 4 + ii] = x[io_whole * 4 + ii]
        """,
    )


def test_the_code_for_whole_tiles_is_dropped_from_the_tail():
    is_whole = ir.less(ir.Const(3), ir.minimum(ir.Const(4), n - io * 4))
    choice = ir.If(is_whole, (ir.Assign(y[io], x[io]),), (ir.Assign(y[io], y[n]),))
    assert_rewrites(
        peel_tails,
        module(replace(tiles(n), body=(choice,))),
        before="""
            for io in range(0, (n + 3) // 4) [extent=n, size=4, is_all=True]:
              if 3 < minimum(4, n - io * 4):
                y[io] = x[io]
              else:
                y[io] = y[n]
        """,
        after="""
            let io_whole = n // 4
            for io in range(0, io_whole):
              y[io] = x[io]
            if io_whole * 4 < n:
              # The tail.
              y[io_whole] = y[n]
        """,
    )


def test_a_constant_extent_needs_no_branch():
    assert_rewrites(
        peel_tails,
        module(tiles(ir.Const(10))),
        before="""
            for io in range(0, 3) [extent=10, size=4, is_all=True]:
              vector for ii in range(0, minimum(4, io * -4 + 10)):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
        after="""
            for io in range(0, 2):
              vector for ii in range(0, 4):
                y[io * 4 + ii] = x[io * 4 + ii]
            # The tail.
            vector for ii in range(0, 2):
              y[ii + 8] = x[ii + 8]
        """,
    )


def test_a_multiple_of_the_size_has_no_tail():
    assert_rewrites(
        peel_tails,
        module(tiles(n * 8)),
        before="""
            for io in range(0, n * 2) [extent=n * 8, size=4, is_all=True]:
              vector for ii in range(0, minimum(4, n * 8 - io * 4)):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
        after="""
            for io in range(0, n * 2):
              vector for ii in range(0, 4):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
    )


def test_a_serial_tile_is_not_copied_since_it_would_gain_nothing():
    assert_rewrites(
        peel_tails,
        module(tiles(n, ir.Mode.SERIAL)),
        before="""
            for io in range(0, (n + 3) // 4) [extent=n, size=4, is_all=True]:
              for ii in range(0, minimum(4, n - io * 4)):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
        after="""
            for io in range(0, (n + 3) // 4):
              for ii in range(0, minimum(4, n - io * 4)):
                y[io * 4 + ii] = x[io * 4 + ii]
        """,
    )


def test_the_chunks_of_a_segment_are_stepped_through_without_counting_them():
    at, end = ir.Var("at"), ir.Var("end")
    assert_rewrites(
        peel_tails,
        module(tiles(end - at, origin=at)),
        before="""
            for io in range(0, (end - at + 3) // 4) [extent=end - at, size=4, is_all=True, origin=at]:
              vector for ii in range(0, minimum(4, end - at - io * 4)):
                y[at + io * 4 + ii] = x[at + io * 4 + ii]
        """,
        after="""
            var p = at
            while p + 4 < end:
              vector for ii in range(0, 4):
                y[p + ii] = x[p + ii]
              p = p + 4
            if p < end:
              # The tail.
              vector for ii in range(0, end - p):
                y[p + ii] = x[p + ii]
        """,
    )


def test_other_loops_stay():
    assert_keeps(
        peel_tails,
        module(loop(i, ir.minimum(ir.Const(4), n), ir.Assign(y[i], x[i]), mode=ir.Mode.VECTOR)),
        """
            vector for i in range(0, minimum(4, n)):
              y[i] = x[i]
        """,
    )
