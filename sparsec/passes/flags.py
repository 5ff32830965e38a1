"""Keeps a bool that a loop only ors or ands into in an integer, which C compilers can then run in vectors.

for p in range(0, n):                 var hits = 0
  found = found | (a[p] < 0)    ->    for p in range(0, n):
                                        hits = hits | (a[p] < 0)
                                      found = found | (hits != 0)
"""

from dataclasses import replace

from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL, INT32
from sparsec.ir.loops import visit

_COMBINED = {algebra.OR: algebra.OR, algebra.AND: algebra.AND} | algebra.ON_BOOLS


@visit.on_bodies
def widen_flags(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.For, _widened)


def _widened(loop: ir.For) -> ir.Body | None:
    match loop.body:
        case (*named, ir.Assign(flag, ir.Op(operator, (old, term)))) if flag.dtype is BOOL and old == flag:
            is_alone = loop.is_plain and all(isinstance(statement, ir.Let) for statement in named)
            is_fixed = {loop.var, *map(visit.declared, named)}.isdisjoint(visit.walk(flag))
            held, read = flag.array if isinstance(flag, ir.Load) else flag, visit.all_nodes(named)
            if is_alone and is_fixed and operator in _COMBINED and held not in (*read, *visit.walk(term)):
                return _through_integer(loop, flag, _COMBINED[operator], term)
    return None


def _through_integer(loop: ir.For, flag: ir.Expr, operator: algebra.Operator, term: ir.Expr) -> ir.Body:
    """A loop without iterations may have no element to update."""
    hits = ir.Var("hits", INT32)
    update = ir.Assign(hits, ir.apply(operator, hits, ir.cast(term, INT32)))
    body = (
        ir.Let(hits, ir.Const(int(operator is algebra.AND), INT32), mutable=True),
        replace(loop, body=(*loop.body[:-1], update)),
        ir.Assign(flag, ir.apply(operator, flag, ir.cast(hits, BOOL))),
    )
    return ir.when(ir.less(loop.start, loop.stop) if isinstance(flag, ir.Load) else ir.TRUE, body)
