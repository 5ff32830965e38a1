"""Splits a loop at the ends of the stretch in which a likely test holds, so that it runs there without one.

    for i in range(0, n):                       let inside = minimum(n, 2)
      if likely(i - 2 >= 0): whole      ->      for i in range(0, inside): cut
      else: cut                                 for i in range(inside, n): whole

The C compiler can then run the interior of a stencil in vectors.
"""

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit


@visit.on_bodies
def split_interiors(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.For, _split)


def _split(loop: ir.For) -> ir.Body | None:
    tests = [s.condition for s in loop.body if isinstance(s, ir.If) and ir.is_op(s.condition, ir.LIKELY)]
    if not tests or not loop.is_plain or visit.contains(loop.body, ir.Break):
        return None
    if (margins := _margins(visit.operands(tests[0])[0], loop)) is None:
        return None
    first, last = ir.Var(f"{loop.var.name}_inside"), ir.Var(f"{loop.var.name}_outside")

    def piece(start: ir.Expr, stop: ir.Expr, holds: ir.Expr) -> ir.Body:
        known = visit.rewrite_all(loop.body, lambda node: holds if node == tests[0] else node)
        return visit.specialise((ir.For(loop.var, start, stop, known),), {})

    return (
        ir.Let(
            first,
            ir.minimum(loop.stop, ir.maximum(loop.start, *(rest * -1 for sign, rest in margins if sign > 0))),
        ),
        ir.Let(
            last, ir.maximum(first, ir.minimum(loop.stop, *(rest + 1 for sign, rest in margins if sign < 0)))
        ),
        *piece(loop.start, first, ir.FALSE),
        *piece(first, last, ir.TRUE),
        *piece(last, loop.stop, ir.FALSE),
    )


def _margins(test: ir.Expr, loop: ir.For) -> list[tuple[int, ir.Expr]] | None:
    """`test` as conditions `sign * counter + rest >= 0`, if the loop leaves each `rest` alone."""
    match test:
        case ir.Op(ir.BOTH, (a, b)) if (left := _margins(a, loop)) and (right := _margins(b, loop)):
            return left + right
        case ir.Op(algebra.GREATER_EQUAL, (a, b)) if a.dtype is ir.INDEX:
            terms, inner = ir.terms(a - b), list(visit.statements(loop.body))
            changing = {*map(visit.declared, inner), *(s.target for s in inner if isinstance(s, ir.Assign))}
            others, sign = terms.keys() - {ir.ONE, loop.var}, terms.get(loop.var, 0)
            if abs(sign) == 1 and all(isinstance(atom, ir.Var) and atom not in changing for atom in others):
                return [(sign, a - b - loop.var * sign)]
    return None
