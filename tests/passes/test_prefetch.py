"""A stretch of memory becomes one request for each of its cache lines."""

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import FLOAT32
from sparsec.passes.prefetch import request_lines
from support.listings import assert_keeps, assert_rewrites, crd, j, loop, module, n, p, x, y


def test_each_line_is_requested():
    given = module(loop(p, n, ir.Let(j, ir.index(crd[p + 8])), ir.Prefetch(x[j * 16], 16, 8)))
    assert_rewrites(
        request_lines,
        given,
        before="""
            for p in range(0, n):
              let j = crd[p + 8]
              prefetch x[j * 16], length=16, distance=8
        """,
        after="""
            for p in range(0, n):
              let j = crd[p + 8]
              sc_prefetch(x, j * 16)
              sc_prefetch(x, j * 16 + 8)
        """,
    )


def test_a_line_holds_more_of_a_narrower_type():
    narrow = ir.Var("X", ir.Pointer(FLOAT32))
    assert_rewrites(
        request_lines,
        module(ir.Prefetch(narrow[j * 32], 32, 8)),
        before="""
            prefetch X[j * 32], length=32, distance=8
        """,
        after="""
            sc_prefetch(X, j * 32)
            sc_prefetch(X, j * 32 + 16)
        """,
    )


def test_rows_that_drift_across_lines_request_their_end_too():
    assert_rewrites(
        request_lines,
        module(ir.Prefetch(x[j * 12], 12, 8)),
        before="""
            prefetch x[j * 12], length=12, distance=8
        """,
        after="""
            sc_prefetch(x, j * 12)
            sc_prefetch(x, j * 12 + 8)
            sc_prefetch(x, j * 12 + 11)
        """,
    )


def test_so_do_rows_that_are_far_ahead():
    assert_rewrites(
        request_lines,
        module(ir.Prefetch(x[j * 8], 8, 8), ir.Prefetch(y[j * 8], 8, 16)),
        before="""
            prefetch x[j * 8], length=8, distance=8
            prefetch y[j * 8], length=8, distance=16
        """,
        after="""
            sc_prefetch(x, j * 8)
            sc_prefetch(y, j * 8)
            sc_prefetch(y, j * 8 + 7)
        """,
    )


def test_a_long_row_gets_no_more_than_eight_requests():
    assert_rewrites(
        request_lines,
        module(ir.Prefetch(x[j], 1000, 16)),
        before="""
            prefetch x[j], length=1000, distance=16
        """,
        after="""
            sc_prefetch(x, j)
            sc_prefetch(x, j + 8)
            sc_prefetch(x, j + 16)
            sc_prefetch(x, j + 24)
            sc_prefetch(x, j + 32)
            sc_prefetch(x, j + 40)
            sc_prefetch(x, j + 48)
            sc_prefetch(x, j + 56)
        """,
    )


def test_nothing_is_requested_unasked():
    assert_keeps(
        request_lines,
        module(loop(p, n, ir.Assign(y[p], x[crd[p]]))),
        """
            for p in range(0, n):
              y[p] = x[crd[p]]
        """,
    )
