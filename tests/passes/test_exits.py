"""A check becomes a jump out of the procedure, to its cleanup, or out of one thread's part."""

from sparsec.ir import loops as ir
from sparsec.passes.exits import resolve_exits
from support.listings import (
    a,
    assert_keeps,
    assert_rewrites,
    j,
    loop,
    m,
    module,
    n,
    parallel,
    t,
    y,
)

CHECK, STORE = ir.Check(ir.is_outside(j, n), ir.CORRUPT), ir.Assign(y[j], a)


def test_with_nothing_to_clean_up_a_check_returns():
    assert_rewrites(
        resolve_exits,
        module(loop(j, m, CHECK, STORE)),
        before="""
            for j in range(0, m):
              check sc_outside(j, n), status=SC_CORRUPT
              y[j] = a
        """,
        after="""
            for j in range(0, m):
              if sc_outside(j, n):
                return SC_CORRUPT
              y[j] = a
            return SC_OK
        """,
    )


def test_otherwise_it_records_its_status_and_jumps_to_the_cleanup():
    given = module(CHECK, STORE, cleanup=(ir.do("release", t),))
    assert (
        assert_rewrites(
            resolve_exits,
            given,
            before="""
            check sc_outside(j, n), status=SC_CORRUPT
            y[j] = a
            release(t)
        """,
            after="""
            var context = sc_context(allocator, SC_OK)
            if sc_outside(j, n):
              sc_fail(address(context), SC_CORRUPT)
              goto done
            y[j] = a
            label done
            release(t)
            return address(context).status
        """,
        )
        .entries[0]
        .cleanup
        == ()
    )


def test_a_cleanup_that_nothing_jumps_to_has_no_label():
    assert_rewrites(
        resolve_exits,
        module(STORE, cleanup=(ir.do("release", t),)),
        before="""
            y[j] = a
            release(t)
        """,
        after="""
            y[j] = a
            release(t)
            return SC_OK
        """,
    )


def test_a_thread_leaves_its_part_and_the_procedure_stops_after_the_loop():
    assert_rewrites(
        resolve_exits,
        module(parallel(j, CHECK, STORE), ir.Assign(y[0], a)),
        before="""
            parallel j, parts=4, team=2:
              check sc_outside(j, n), status=SC_CORRUPT
              y[j] = a
            y[0] = a
        """,
        after="""
            var context = sc_context(allocator, SC_OK)
            parallel j, parts=4, team=2:
              if sc_outside(j, n):
                goto corrupt
              y[j] = a
              continue
              label corrupt
              sc_fail(address(context), SC_CORRUPT)
            if address(context).status != SC_OK:
              return address(context).status
            y[0] = a
            return address(context).status
        """,
    )


def test_a_last_loop_needs_no_test_after_it():
    assert_rewrites(
        resolve_exits,
        module(parallel(j, CHECK, STORE)),
        before="""
            parallel j, parts=4, team=2:
              check sc_outside(j, n), status=SC_CORRUPT
              y[j] = a
        """,
        after="""
            var context = sc_context(allocator, SC_OK)
            parallel j, parts=4, team=2:
              if sc_outside(j, n):
                goto corrupt
              y[j] = a
              continue
              label corrupt
              sc_fail(address(context), SC_CORRUPT)
            return address(context).status
        """,
    )


def test_a_thread_of_a_gpu_reports_and_returns():
    assert_rewrites(
        resolve_exits,
        module(CHECK, STORE, block=(32, 1, 1)),
        before="""
            check sc_outside(j, n), status=SC_CORRUPT
            y[j] = a
        """,
        after="""
            if sc_outside(j, n):
              sc_fail(context, SC_CORRUPT)
              return
            y[j] = a
        """,
    )


def test_a_stage_without_checks_stays():
    assert_keeps(
        resolve_exits,
        module(STORE, block=(32, 1, 1)),
        """
            y[j] = a
        """,
    )
