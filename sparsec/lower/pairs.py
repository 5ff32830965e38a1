"""The merge of just two segments, with a branch for each case.

One body for all cases makes each step wait for the comparison of the step before. With branches the processor
runs ahead, which is up to three times as fast, and no slower where they are hard to predict.

    while pA < A_end and pB < B_end:
      if a == b: both; pA += 1; pB += 1
      elif a < b: only A; pA += 1
      else: only B; pB += 1
    the rest of A; the rest of B
"""

from collections.abc import Collection

from sparsec.analysis.domains import Domain, Traversal
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.blocks.plan import Block
from sparsec.lower import cursors
from sparsec.lower.cursors import Cursor
from sparsec.lower.merge import Enter
from sparsec.lower.scope import Position, Scope


def pair_of(domain: Domain, loop: Loop) -> list[Traversal] | None:
    """The two levels that drive a loop, if each of their entries is an iteration."""
    drivers = domain.drivers
    pair = [t for t in drivers.parts if isinstance(t, Traversal) and t.is_exact and not t.path.last.repeats]
    is_small = len(loop.body) == 1 and isinstance(loop.body[0], Block)  # a union has five copies of it
    return pair if len(pair) == len(drivers.parts) == 2 and (is_small or not drivers.is_union) else None


class PairMerge:
    """The loop over the iterations from `start` to `stop` at which both of `pair` have entries, or either."""

    def __init__(
        self, scope: Scope, pair: list[Traversal], is_union: bool, start: ir.Expr, stop: ir.Expr
    ) -> None:
        self.is_union = is_union
        self.cursors = [Cursor.open(scope, traversal, start).until(scope, stop) for traversal in pair]

    @property
    def most_iterations(self) -> ir.Expr:
        a, b = (cursor.end - cursor.position for cursor in self.cursors)
        return a + b if self.is_union else ir.minimum(a, b)

    def loops(self, scope: Scope, enter: Enter) -> ir.Body:
        (a, b), inner = self.cursors, scope.child()
        at_a, at_b = (_head(inner, cursor) for cursor in self.cursors)

        def behind(cursor: Cursor, own: ir.Expr, other: ir.Expr) -> ir.Body:
            if self.is_union:
                return self._step(inner.child(), own, [cursor], enter)
            cursor.skip(skipping := inner.child(), other)
            return skipping.body

        apart = ir.If(ir.less(at_a, at_b), behind(a, at_a, at_b), behind(b, at_b, at_a))
        inner.emit(
            ir.If(ir.equal(at_a, at_b), self._step(inner.child(), at_a, self.cursors, enter), (apart,))
        )
        loops = [ir.While(ir.both(a.has_more, b.has_more), inner.body)]
        for cursor in self.cursors if self.is_union else ():
            rest = scope.child()
            loops.append(ir.While(cursor.has_more, self._step(rest, _head(rest, cursor), [cursor], enter)))
        return tuple(loops)

    def _step(self, scope: Scope, iteration: ir.Expr, present: Collection[Cursor], enter: Enter) -> ir.Body:
        """One iteration, in which just the cursors `present` have an entry."""

        def arrive(at: Scope) -> None:
            for cursor in self.cursors:
                has = ir.TRUE if cursor in present else ir.FALSE
                at.positions[cursor.traversal.path] = Position(cursor.position, cursor.position + 1, has)

        enter(scope, iteration, arrive)
        scope.emit(*(ir.Assign(cursor.position, cursor.position + 1) for cursor in present))
        return scope.body


def _head(scope: Scope, cursor: Cursor) -> ir.Expr:
    path = cursor.traversal.path
    found = cursors.coordinate_at(scope, path, cursor.position) - scope.least(cursor.traversal.offset)
    return scope.let(cursors.name_of(path, "head_"), found)
