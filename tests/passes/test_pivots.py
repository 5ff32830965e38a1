"""A loop through a segment takes over the search for a coordinate that its body compares with."""

from sparsec.ir import algebra, loops as ir
from sparsec.passes.pivots import split_at_pivots
from support.listings import (
    add_to,
    assert_keeps,
    assert_rewrites,
    crd,
    i,
    j,
    k,
    loop,
    m,
    module,
    n,
    p,
    t,
    x,
    y,
)


def row(comparison, stop=n, before=()):
    term = ir.If(ir.apply(comparison, j, i), (add_to(y[i], x[j]),))
    found = ir.Let(k, ir.Op(ir.SEARCH, (crd, m, n, i), ir.INDEX))
    return module(
        found, *before, loop(p, stop, ir.Let(j, ir.index(crd[p])), term, start=m), add_to(y[i], t[k])
    )


def listing(symbol, stop="n", before=""):
    return f"""
        let k = search(crd, m, n, i){before}
        for p in range(m, {stop}):
          let j = crd[p]
          if j {symbol} i:
            y[i] = y[i] + x[j]
        y[i] = y[i] + t[k]
    """


def test_what_lies_beyond_the_pivot_is_not_visited():
    assert_rewrites(
        split_at_pivots,
        row(algebra.LESS),
        before=listing("<"),
        after="""
            var p = m
            while (p < n) and (crd[p] < i):
              let j = crd[p]
              y[i] = y[i] + x[j]
              p = p + 1
            let k = p
            y[i] = y[i] + t[k]
        """,
    )


def test_neither_side_has_a_test():
    assert_rewrites(
        split_at_pivots,
        row(algebra.NOT_EQUAL),
        before=listing("!="),
        after="""
            var p = m
            while (p < n) and (crd[p] < i):
              let j = crd[p]
              y[i] = y[i] + x[j]
              p = p + 1
            let k = p
            while (p < n) and (crd[p] == i):
              p = p + 1
            let p_beyond = p
            for p in range(p_beyond, n):
              let j = crd[p]
              y[i] = y[i] + x[j]
            y[i] = y[i] + t[k]
        """,
    )


def test_a_loop_through_part_of_the_segment_stays():
    assert_keeps(split_at_pivots, row(algebra.LESS, stop=n - 1), listing("<", "n - 1"))


def test_a_position_that_is_needed_first_stays():
    early = "\n        y[i] = y[i] + t[k]"
    assert_keeps(split_at_pivots, row(algebra.LESS, before=[add_to(y[i], t[k])]), listing("<", before=early))
