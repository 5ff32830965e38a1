"""Long loops poll for an interrupt, but not the innermost ones that run through an array."""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.passes.interrupts import heed_interrupts
from support.listings import add_to, assert_keeps, assert_rewrites, i, j, loop, m, module, n, x, y

NEST = loop(i, n, loop(j, m, add_to(y[i], x[j])))
LISTING = """
    for i in range(0, n):
      for j in range(0, m):
        y[i] = y[i] + x[j]
"""


def long_running(*body):
    given = module(*body)
    (entry,) = given.entries
    return replace(given, entries=(replace(entry, parameters=(ir.INTERRUPT, *entry.parameters)),))


def test_the_loop_around_a_sweep_polls():
    assert_rewrites(
        heed_interrupts,
        long_running(NEST),
        before=LISTING,
        after="""
            for i in range(0, n):
              check sc_is_raised(interrupt), status=SC_INTERRUPTED
              for j in range(0, m):
                y[i] = y[i] + x[j]
        """,
    )


def test_a_loop_that_no_array_bounds_polls():
    assert_rewrites(
        heed_interrupts,
        long_running(loop(i, n, add_to(y[0], x[0]))),
        before="""
            for i in range(0, n):
              y[0] = y[0] + x[0]
        """,
        after="""
            for i in range(0, n):
              check sc_is_raised(interrupt), status=SC_INTERRUPTED
              y[0] = y[0] + x[0]
        """,
    )


def test_a_short_kernel_does_not():
    assert_keeps(heed_interrupts, module(NEST), LISTING)
