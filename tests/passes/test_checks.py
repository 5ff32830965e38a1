"""An untrusted operand is validated as deeply as the loops rely on it, and where that costs least."""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.passes.checks import insert_checks
from support.listings import (
    add_to,
    assert_keeps,
    assert_rewrites,
    crd,
    j,
    k,
    loop,
    m,
    module,
    n,
    p,
    pos,
    x,
    y,
)

A = ir.Untrusted(
    "A",
    arrays=frozenset({pos, crd}),
    extents={crd: n},
    needs_order=False,
    is_read_whole=True,
    validation={depth: (ir.do(f"validate_{depth.name.lower()}"),) for depth in ir.Depth},
)
WIDE = loop(k, 32, add_to(y[k], x[j * 32 + k]), mode=ir.Mode.VECTOR)
NARROW = add_to(y[0], x[j])


def over_entries(*body, operand=A):
    return module(loop(p, pos[1], ir.Let(j, ir.index(crd[p])), *body), untrusted=(operand,))


def test_a_coordinate_that_serves_a_whole_loop_is_checked_where_it_is_read():
    result = assert_rewrites(
        insert_checks,
        over_entries(WIDE),
        before="""
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
        after="""
            validate_positions()
            for p in range(0, pos[1]):
              let j = crd[p]
              check sc_outside(j, n), status=SC_CORRUPT
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
    )
    assert (result.checks_late, result.ordered, result.untrusted) == (True, set(), ())


def test_the_coordinates_of_a_scalar_loop_are_checked_beforehand():
    result = assert_rewrites(
        insert_checks,
        over_entries(NARROW),
        before="""
            for p in range(0, pos[1]):
              let j = crd[p]
              y[0] = y[0] + x[j]
        """,
        after="""
            validate_coordinates()
            for p in range(0, pos[1]):
              let j = crd[p]
              y[0] = y[0] + x[j]
        """,
    )
    assert (result.checks_late, result.ordered) == (False, set())


def test_so_are_those_that_the_loops_may_skip():
    assert_rewrites(
        insert_checks,
        over_entries(WIDE, operand=replace(A, is_read_whole=False)),
        before="""
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
        after="""
            validate_coordinates()
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
    )


def test_so_are_those_that_are_also_read_without_a_name():
    assert_rewrites(
        insert_checks,
        over_entries(WIDE, add_to(y[0], x[crd[p + 1]])),
        before="""
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
              y[0] = y[0] + x[crd[p + 1]]
        """,
        after="""
            validate_coordinates()
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
              y[0] = y[0] + x[crd[p + 1]]
        """,
    )


def test_a_search_needs_order():
    given = module(ir.Assign(y[0], x[ir.Op(ir.SEARCH, (crd, ir.ZERO, m, j), ir.INDEX)]), untrusted=(A,))
    result = assert_rewrites(
        insert_checks,
        given,
        before="""
            y[0] = x[search(crd, 0, m, j)]
        """,
        after="""
            validate_order()
            y[0] = x[search(crd, 0, m, j)]
        """,
    )
    assert result.ordered == {"A"}


def test_lowering_can_ask_for_order():
    result = assert_rewrites(
        insert_checks,
        over_entries(WIDE, operand=replace(A, needs_order=True)),
        before="""
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
        after="""
            validate_order()
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
    )
    assert (result.checks_late, result.ordered) == (False, {"A"})


def test_a_trusted_operand_gets_no_check():
    assert_keeps(
        insert_checks,
        replace(over_entries(WIDE), untrusted=()),
        """
            for p in range(0, pos[1]):
              let j = crd[p]
              vector for k in range(0, 32):
                y[k] = y[k] + x[j * 32 + k]
        """,
    )
