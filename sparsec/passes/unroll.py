"""Says how many copies of its body each unrolled loop gets. The C compiler makes them.

A constant bound with an early exit still unrolls, which keeps a short tile in registers:

    unroll for i in range(0, n) [most=4]:    ->    for i in range(0, 4) [copies=4]:
      ...                                            if i >= n: break
"""

from dataclasses import replace

from sparsec import limits
from sparsec.ir import loops as ir
from sparsec.ir.loops import visit

_USUAL_COPIES = 4  # of a loop whose length is not known
_LONGEST_FOLD = 16


@visit.on_bodies
def unroll_loops(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.For, _unrolled)


def _unrolled(loop: ir.For) -> ir.Body | None:
    trips = ir.constant(loop.stop - loop.start)
    is_short_fold = loop.mode is ir.Mode.FOLD and trips and trips <= _LONGEST_FOLD
    if loop.mode is not ir.Mode.UNROLL and not is_short_fold:
        return None
    if trips is None and loop.most:
        leave = ir.when(ir.negate(ir.less(loop.var, loop.stop)), [ir.Break()])
        loop = replace(loop, stop=ir.Const(loop.most), body=leave + loop.body)
        trips = ir.constant(loop.stop - loop.start)
    # Nested unrolling multiplies, so the limit is shared with the loops inside.
    budget = max(1, 2 * limits.UNROLL // _most_copies(loop.body))
    copies = min(-(-trips // loop.step) if trips else _USUAL_COPIES, limits.UNROLL, budget)
    return (replace(loop, mode=ir.Mode.SERIAL, most=None, copies=max(1, copies)),)


def _most_copies(body: ir.Body) -> int:
    """Of any one statement inside `body`."""

    def copies(statement: ir.Stmt) -> int:
        own = statement.copies if isinstance(statement, ir.For) else None
        return (own or 1) * max(map(_most_copies, visit.bodies(statement).values()), default=1)

    return max(map(copies, body), default=1)
