"""Each thread's part of a loop begins where the work before it is its fair share."""

from sparsec.ir import loops as ir
from sparsec.passes.threads import balance_threads
from support.listings import (
    assert_keeps,
    assert_listing,
    assert_rewrites,
    module,
    n,
    pos,
)

part, parts, first, last, row = map(ir.Var, ("part", "parts", "first", "last", "row"))


def boundary(part, total, work):
    """`work` of the `total` comes before `row`."""
    return ir.Op(ir.BOUNDARY, (part, parts, ir.ZERO, n, ir.index(total), row, ir.index(work)), ir.INDEX)


def test_equal_iterations_are_shared_by_division():
    result = assert_rewrites(
        balance_threads,
        module(ir.Let(first, boundary(part, n, row))),
        before="""
            let first = boundary(part, parts, 0, n, n, row, row)
        """,
        after="""
            let first = sc_share(n, part, parts)
        """,
    )
    assert result.functions == ()


def test_unequal_ones_are_shared_by_one_bisection_for_both_ends():
    given = module(
        ir.Let(first, boundary(part, pos[n], pos[row])), ir.Let(last, boundary(part + 1, pos[n], pos[row]))
    )
    (function,) = assert_rewrites(
        balance_threads,
        given,
        before="""
            let first = boundary(part, parts, 0, n, pos[n], row, pos[row])
            let last = boundary(part + 1, parts, 0, n, pos[n], row, pos[row])
        """,
        after="""
            let first = sc_boundary(part, parts, n, pos)
            let last = sc_boundary(part + 1, parts, n, pos)
        """,
    ).functions
    assert [var.name for var in function.parameters] == ["part", "parts", "n", "pos"]
    assert_listing(
        function,
        """
            let goal = (float64(pos[n]) * float64(part)) / float64(parts)
            var low = choose(part < parts, 0, n)
            var high = n
            while low < high:
              let middle = low + ((high - low) // 2)
              if pos[middle] < goal:
                low = middle + 1
              else:
                high = middle
            return low
        """,
    )


def test_another_measure_of_work_gets_a_function_of_its_own():
    given = module(
        ir.Let(first, boundary(part, pos[n], pos[row])),
        ir.Let(last, boundary(part, n + pos[n], row + pos[row])),
    )
    assert (
        len(
            assert_rewrites(
                balance_threads,
                given,
                before="""
            let first = boundary(part, parts, 0, n, pos[n], row, pos[row])
            let last = boundary(part, parts, 0, n, n + pos[n], row, row + pos[row])
        """,
                after="""
            let first = sc_boundary(part, parts, n, pos)
            let last = sc_boundary2(part, parts, n, pos)
        """,
            ).functions
        )
        == 2
    )


def test_arithmetic_on_the_number_of_threads_first_resolves_a_request_for_all():
    assert_rewrites(
        balance_threads,
        module(ir.Let(parts, ir.THREADS * 4)),
        before="""
            let parts = threads * 4
        """,
        after="""
            threads = sc_threads(threads)
            let parts = threads * 4
        """,
    )


def test_the_library_takes_that_request_as_it_is():
    assert_keeps(
        balance_threads,
        module(ir.Let(parts, ir.call("sc_team", ir.THREADS, n))),
        """
            let parts = sc_team(threads, n)
        """,
    )
