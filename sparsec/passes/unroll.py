"""Says how many copies of its body each unrolled loop gets. The C compiler makes them.

Short folds count as unrolled, and so does a short loop around them.

A constant bound with an early exit still unrolls, which keeps a short tile in registers:

    unroll for i in range(0, n) [most=4]:    ->    for i in range(0, 4) [copies=4]:
      ...                                            if i >= n: break
"""

from dataclasses import replace

from sparsec import limits
from sparsec.ir import loops as ir
from sparsec.ir.loops import visit

_USUAL_COPIES = 4  # of a loop whose length is not known
_LONGEST_FOLD, _MOST_FOLDED = 16, 64


@visit.on_bodies
def unroll_loops(body: ir.Body) -> ir.Body:
    return visit.expand_each(visit.expand_each(body, ir.For, _around_folds), ir.For, _unrolled)


def _is_short_fold(loop: ir.For) -> bool:
    return loop.mode is ir.Mode.FOLD and 0 < (loop.trips or 0) <= _LONGEST_FOLD


def _around_folds(loop: ir.For) -> ir.Body | None:
    """A loop that folds a tile's rows is unrolled too, since its counter would keep the tile in memory."""
    inner = list(visit.each(loop.body, ir.For)) if loop.is_plain and loop.trips else []
    if not inner or not all(map(_is_short_fold, inner)):
        return None
    folded = (loop.trips or 0) * sum(fold.trips or 0 for fold in inner)
    return (replace(loop, mode=ir.Mode.UNROLL),) if folded <= _MOST_FOLDED else None


def _unrolled(loop: ir.For) -> ir.Body | None:
    if loop.mode is not ir.Mode.UNROLL and not _is_short_fold(loop):
        return None
    trips = loop.trips
    if trips is None and loop.most:
        leave = ir.when(ir.negate(ir.less(loop.var, loop.stop)), [ir.Break()])
        loop = replace(loop, stop=ir.Const(loop.most), body=leave + loop.body)
        trips = loop.trips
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
