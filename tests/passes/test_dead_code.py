"""What nothing reads is dropped, and what has an effect stays."""

from sparsec.ir import loops as ir
from sparsec.passes.dead_code import remove_dead_code
from support.listings import (
    NOUGHT,
    a,
    add_to,
    assert_keeps,
    assert_rewrites,
    crd,
    i,
    j,
    k,
    loop,
    module,
    n,
    p,
    pos,
    s,
    t,
    x,
    y,
)


def test_unused_names_go():
    given = module(
        ir.Let(p, ir.Op(ir.SEARCH, (crd, ir.ZERO, n, j), ir.INDEX)),
        ir.Let(s, NOUGHT, mutable=True),
        ir.Assign(y[i], x[i]),
    )
    assert_rewrites(
        remove_dead_code,
        given,
        before="""
            let p = search(crd, 0, n, j)
            var s = 0.0
            y[i] = x[i]
        """,
        after="""
            y[i] = x[i]
        """,
    )


def test_a_chain_of_names_goes_with_its_last_use():
    given = module(
        ir.Let(p, ir.index(pos[i])), ir.Let(j, ir.index(crd[p])), ir.Let(k, j + 1), ir.Assign(y[i], x[p])
    )
    assert_rewrites(
        remove_dead_code,
        given,
        before="""
            let p = pos[i]
            let j = crd[p]
            let k = j + 1
            y[i] = x[p]
        """,
        after="""
            let p = pos[i]
            y[i] = x[p]
        """,
    )


def test_a_total_that_only_feeds_itself_goes_with_its_loop():
    given = module(
        ir.Let(s, NOUGHT, mutable=True), loop(i, n, ir.Comment("Add."), add_to(s, x[i])), ir.Assign(y[0], a)
    )
    assert_rewrites(
        remove_dead_code,
        given,
        before="""
            var s = 0.0
            for i in range(0, n):
              # Add.
              s = s + x[i]
            y[0] = a
        """,
        after="""
            y[0] = a
        """,
    )


def test_a_temporary_that_is_never_read_goes():
    given = module(ir.Allocate(t, n), loop(i, n, ir.Assign(t[i], x[i]), ir.Assign(y[i], x[i])))
    assert_rewrites(
        remove_dead_code,
        given,
        before="""
            allocate t, count=n
            for i in range(0, n):
              t[i] = x[i]
              y[i] = x[i]
        """,
        after="""
            for i in range(0, n):
              y[i] = x[i]
        """,
    )


def test_a_temporary_that_is_only_freed_goes():
    given = module(ir.Allocate(t, n), ir.Assign(t[0], a), ir.Free(t), ir.Assign(y[0], a))
    assert remove_dead_code(given).entries[0].body == (ir.Assign(y[0], a),)


def test_a_store_that_the_next_iteration_reads_stays():
    given = module(ir.Let(s, NOUGHT, mutable=True), loop(i, n, ir.Assign(y[i], s), ir.Assign(s, x[i])))
    assert_keeps(
        remove_dead_code,
        given,
        """
            var s = 0.0
            for i in range(0, n):
              y[i] = s
              s = x[i]
        """,
    )


def test_checks_and_calls_stay_with_what_they_read():
    given = module(
        ir.Let(j, ir.index(crd[p])), ir.Check(ir.is_outside(j, n), ir.CORRUPT), ir.do("sc_sort", crd, n)
    )
    assert_keeps(
        remove_dead_code,
        given,
        """
            let j = crd[p]
            check sc_outside(j, n), status=SC_CORRUPT
            sc_sort(crd, n)
        """,
    )
