"""Small arrays go on the stack, and each of the others gets a buffer that is freed in the end."""

from sparsec.ir import loops as ir
from sparsec.passes.memory import place_memory
from support.listings import (
    a,
    assert_keeps,
    assert_rewrites,
    i,
    loop,
    m,
    module,
    n,
    p,
    parallel,
    plus,
    t,
    x,
    y,
)

USE = ir.Assign(y[0], t[0])


def test_small_arrays_go_on_the_stack():
    given = module(
        ir.Allocate(t, ir.Const(8)),
        ir.Allocate(x, ir.Const(2048)),
        ir.Assign(y[0], plus(t[0], x[0])),
        ir.Free(t),
    )
    assert not assert_rewrites(
        place_memory,
        given,
        before="""
            allocate t, count=8
            allocate x, count=2048
            y[0] = t[0] + x[0]
            free t
        """,
        after="""
            array t, size=8, zeroed=True
            array x, size=2048
            y[0] = t[0] + x[0]
        """,
    ).allocates


def test_a_loop_reuses_one_buffer():
    assert assert_rewrites(
        place_memory,
        module(loop(i, n, ir.Allocate(t, m), USE)),
        before="""
            for i in range(0, n):
              allocate t, count=m
              y[0] = t[0]
        """,
        after="""
            var t_buffer = sc_buffer()
            for i in range(0, n):
              let t = sc_reserve(context, address(t_buffer), m, sizeof(float64))
              check invert(t)
              y[0] = t[0]
            sc_release(context, address(t_buffer))
        """,
    ).allocates


def test_a_large_array_is_on_the_heap_and_can_be_freed_early():
    assert_rewrites(
        place_memory,
        module(ir.Allocate(t, ir.Const(2049)), USE, ir.Free(t), ir.Assign(y[1], a)),
        before="""
            allocate t, count=2049
            y[0] = t[0]
            free t
            y[1] = a
        """,
        after="""
            var t_buffer = sc_buffer()
            let t = sc_reserve(context, address(t_buffer), 2049, sizeof(float64))
            check invert(t)
            y[0] = t[0]
            sc_release(context, address(t_buffer))
            y[1] = a
            sc_release(context, address(t_buffer))
        """,
    )


def test_an_array_that_is_kept_zero_is_cleared_by_its_buffer_and_not_in_each_iteration():
    assert_rewrites(
        place_memory,
        module(loop(i, n, ir.Allocate(t, ir.Const(8), zeroed=True), USE)),
        before="""
            for i in range(0, n):
              allocate t, count=8, zeroed=True
              y[0] = t[0]
        """,
        after="""
            var t_buffer = sc_buffer()
            for i in range(0, n):
              let t = sc_reserve_zeroed(context, address(t_buffer), 8, sizeof(float64))
              check invert(t)
              y[0] = t[0]
            sc_release(context, address(t_buffer))
        """,
    )


def test_each_thread_has_its_own_buffer():
    assert_rewrites(
        place_memory,
        module(parallel(p, ir.Allocate(t, m), USE)),
        before="""
            parallel p, parts=4, team=2:
              allocate t, count=m
              y[0] = t[0]
        """,
        after="""
            parallel p, parts=4, team=2:
              setup: var t_buffer = sc_buffer()
              let t = sc_reserve(context, address(t_buffer), m, sizeof(float64))
              check invert(t)
              y[0] = t[0]
              cleanup: sc_release(context, address(t_buffer))
        """,
    )


def test_code_that_allocates_nothing_stays():
    assert not assert_keeps(
        place_memory,
        module(ir.Array(t, 4, zeroed=True), USE),
        """
            array t, size=4, zeroed=True
            y[0] = t[0]
        """,
    ).allocates
