"""Splits a loop at the ends of the stretch in which its borders do not show, so that it runs there plainly.

    for i in range(0, n):                       let inside = minimum(n, 2)
      if likely(i - 2 >= 0): whole      ->      for i in range(0, inside): cut
      else: cut                                 for i in range(inside, n): whole

A border may also guard a subscript, or fold it back: `x[(i + 1) % n]` is `x[i + 1]` in the interior. The C
compiler can then run that in vectors.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from sparsec.ir import algebra, loops as ir
from sparsec.ir.loops import visit
from sparsec.ir.notation import functions

_FAR = ir.Const(2**62)  # beyond every extent


@visit.on_bodies
def split_interiors(body: ir.Body) -> ir.Body:
    return visit.expand_each(body, ir.For, _split)


@dataclass
class _Interior:
    """The iterations in which each margin `sign * counter + rest + constant` is not negative."""

    loop: ir.For
    margins: dict[tuple[int, ir.Expr], int] = field(default_factory=dict)  # the least constant of each

    def assume(self, *margins: ir.Expr) -> bool:
        """Unless the loop changes one of them other than by its counter."""
        counter, inner = self.loop.var, visit.statements(self.loop.body)
        changing = {
            *map(visit.declared, inner),
            *(s.target for s in inner if isinstance(s, ir.Assign)),
            counter,
        }
        found = [(sign := ir.terms(margin).get(counter, 0), margin - counter * sign) for margin in margins]
        parts = list(visit.walk(*(rest for _, rest in found)))
        is_steady = changing.isdisjoint(visit.variables(*parts)) and not any(
            isinstance(p, ir.Load) for p in parts
        )
        if not is_steady or any(abs(sign) != 1 for sign, _ in found):
            return False
        for sign, rest in found:
            constant = ir.terms(rest).get(ir.ONE, 0)
            self.margins[sign, rest - constant] = min(
                constant, self.margins.get((sign, rest - constant), constant)
            )
        return True

    def ends(self, sign: int) -> list[ir.Expr]:
        return [rest + constant for (own, rest), constant in self.margins.items() if own == sign]

    def holds(self, test: ir.Expr) -> bool:
        match test:
            case ir.Op(ir.BOTH, (a, b)):
                return self.holds(a) and self.holds(b)
            case ir.Op(algebra.GREATER_EQUAL, (a, b)) if a.dtype is ir.INDEX:
                return self.assume(a - b)
        return False

    def lies(self, value: ir.Expr, start: ir.Expr, stop: ir.Expr | None = None) -> bool:
        """A number that the user passed may make an end wrap. With both ends, the stretch is then empty."""
        is_small = (least := ir.constant(start)) is not None and abs(least) < 2**31
        if value.dtype is not ir.INDEX or not is_small:
            return False
        if stop is None and ir.constant(value - self.loop.var) is not None:
            return self.assume(value - start)
        return self.assume(value - start, ir.maximum(stop or _FAR, ir.ZERO) - value - 1)

    def passes(self, guard: ir.Expr) -> bool:
        """A guard such as `i > 0` or `i < n - 1`."""
        match guard:
            case ir.Op(ir.BOTH, (a, b)):
                return self.passes(a) and self.passes(b)
            case ir.Op(algebra.LESS, (a, b)):
                return self.lies(a, ir.ZERO, b)
            case ir.Op(algebra.GREATER | algebra.GREATER_EQUAL, (a, b)) if b.dtype is ir.INDEX:
                return self.lies(a, b + (guard.operator is algebra.GREATER))
        return False

    def unfolded(self, subscript: ir.Expr) -> ir.Expr:
        """Without what only brings it back into range."""
        match subscript:
            case ir.Op(algebra.MODULO | algebra.MINIMUM, (a, b)) if self.lies(a, ir.ZERO, b):
                return a
            case ir.Op(algebra.MAXIMUM, (a, b)) if self.lies(a, b):
                return a
            case ir.Op(functions.CLIP, (a, low, high)) if self.lies(a, low, high):
                return a
        return subscript

    def plain(self, node: ir.Expr, is_guarded: bool = False) -> ir.Expr:
        match node:
            case ir.Op(ir.CHOOSE | ir.BLEND, (guard, chosen, _)) if _has_clamp(chosen) and self.passes(guard):
                return self.plain(chosen, is_guarded=True)
            case ir.Call("sc_clamp", (written, extent)):
                subscript = self.unfolded(written)
                if (is_guarded or subscript != written) and self.lies(subscript, ir.ZERO, extent):
                    return subscript
        return visit.map_operands(node, partial(self.plain, is_guarded=is_guarded))


def _has_clamp(node: ir.Expr) -> bool:
    return any(isinstance(part, ir.Call) and part.function == "sc_clamp" for part in visit.walk(node))


def _split(loop: ir.For) -> ir.Body | None:
    if not loop.is_plain or visit.contains(loop.body, ir.Break):
        return None
    tests = [s.condition for s in loop.body if isinstance(s, ir.If) and ir.is_op(s.condition, ir.LIKELY)]
    interior, border, body = _Interior(loop), loop.body, loop.body
    if tests and interior.holds(visit.operands(tests[0])[0]):
        border, body = (visit.rewrite_all(body, _settling(tests[0], holds)) for holds in (ir.FALSE, ir.TRUE))
    elif not visit.contains(body, ir.For):
        interior = _Interior(loop)
        body = visit.expand(body, lambda statement: [visit.map_expressions(statement, interior.plain)])
    if body == loop.body:
        return None
    first, last = ir.Var(f"{loop.var.name}_inside"), ir.Var(f"{loop.var.name}_outside")
    starts, stops = (rest * -1 for rest in interior.ends(1)), (rest + 1 for rest in interior.ends(-1))
    pieces = (loop.start, first, border), (first, last, body), (last, loop.stop, border)
    return (
        ir.Let(first, ir.minimum(loop.stop, ir.maximum(loop.start, *starts))),
        ir.Let(last, ir.maximum(first, ir.minimum(loop.stop, *stops))),
        *(new for piece in pieces for new in visit.specialise((ir.For(loop.var, *piece),), {})),
    )


def _settling(test: ir.Expr, outcome: ir.Expr) -> Callable[[ir.Expr], ir.Expr]:
    return lambda node: outcome if node == test else node
