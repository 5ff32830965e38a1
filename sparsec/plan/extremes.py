"""Finds the largest or least of the absent points, where those differ along a reduction.

In `max(j, A[i,j] + x[j])` they give `x[j]`. That is sorted once, and each row takes the first that it does
not store. Where a row scales or shifts what they give, as in `s[i] * x[j]`, either end of the order may win.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import background, widest
from sparsec.ir.notation.functions import EXP
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Reduce
from sparsec.ir.notation.support import Support, any_of, as_condition, pattern, traversable, truth
from sparsec.plan.gathers import in_range

_MONOTONE = (
    algebra.ADD,
    algebra.SUBTRACT,
    algebra.MULTIPLY,
    algebra.DIVIDE,
    algebra.NEGATIVE,
    algebra.CAST,
    EXP,
)
_LEAST, _GREATEST = (nodes.identity(monoid, INT64) for monoid in (algebra.MAX, algebra.MIN))


@frozen(slots=True)
class Tables:
    """What makes the blocks. Each of these takes an expression, and gives its read from a temporary."""

    stored: Callable[[Expr], Access]
    reduced: Callable[[Expr], Expr]
    sorted: Callable[[Expr], Access]  # of int64 keys: the coordinates in their rising order


@frozen(slots=True)
class Ordered:
    """Outside the pattern `varying`, the reduction `node` meets `value` wherever `conditions` hold.

    That rises or falls with its part `key`, which depends on the reduced index alone.
    """

    node: Reduce
    varying: Support
    value: Expr
    key: Expr
    conditions: tuple[Expr, ...]

    @property
    def index(self) -> Variable:
        return self.node.indices[0]

    def extremum(self, context: Context, tables: Tables) -> Expr:
        """Over the absent points."""
        monoid, held = (
            self.node.monoid,
            self.key if _is_vector(self.key, context) else tables.stored(self.key),
        )
        ends = []
        for is_falling in [monoid is algebra.MAX] if self.value == self.key else [True, False]:
            place, is_there = replace(self, key=held).first(is_falling, context, tables)
            value = nodes.replaced(self.value, self.key, nodes.substitute(held, {self.index: place}))
            ends.append(nodes.apply(algebra.SELECT, value, is_there, nodes.identity(monoid, value.dtype)))
        return nodes.fold(monoid.operator, *ends)

    def first(self, is_falling: bool, context: Context, tables: Tables) -> tuple[Gather, Expr]:
        """The absent point that comes first in the order of `key`, and whether there is one."""
        index, extent = self.index, context.extents[self.index]
        own = [test for test in self.conditions if index in nodes.free_indices(test)]
        rank = _rank(self.key, is_falling)
        rank = nodes.apply(algebra.SELECT, rank, nodes.fold(algebra.AND, *own), _GREATEST) if own else rank
        order, step = tables.sorted(rank), context.variable("rank", extent)
        at_step = {index: Gather(order.at_row(Affine.of(step)), extent, "in range")}
        # The points that fail `own` come last, so the first of them ends the search.
        ends = nodes.fold(algebra.OR, *map(bounds.negation, [as_condition(self.varying), *own]))
        search = nodes.where(Coordinate(Affine.of(step)), nodes.substitute(ends, at_step))
        found = Gather(tables.reduced(Reduce(algebra.FIRST, (step,), search, INT64)), extent, "checked")
        place = Gather(order.at_row(found), extent, "checked")
        tests = (nodes.substitute(test, {index: place}) for test in self.conditions)
        return place, nodes.fold(algebra.AND, in_range(found), *tests)


def ordered_points(node: Reduce, context: Context) -> Ordered | None:
    """None unless `node` is an extremum that would otherwise visit the dense form of a matrix."""
    (body, conditions), index = nodes.split_where(node.body), node.indices[0]
    is_extremum = node.monoid in (algebra.MAX, algebra.MIN) and len(node.indices) == 1 and body.dtype.is_real
    is_masked = any(
        index in nodes.free_indices(*pattern(truth(c, context.sparse)).atoms()) for c in conditions
    )
    if context.is_literal or not is_extremum or is_masked or context.is_covered(node.body):
        return None
    is_wrapped = nodes.is_call(body, algebra.CAST) and nodes.children(body)[0].dtype == body.dtype
    body = nodes.children(body)[0] if is_wrapped else body
    chosen = widest(node.body, context.sparse, [index])
    rest, *met = (background(part, context.facts, chosen) for part in (body, *conditions))
    varying: Support = any_of(part.varying for part in (rest, *met))
    left = tuple(part.value for part in met if part.value != nodes.literal(True, BOOL))
    key, tests = _key(rest.value, index), [as_condition(varying), *left]
    is_apart = all(nodes.free_indices(t) == (index,) or index not in nodes.free_indices(t) for t in left)
    is_picked = all(nodes.takes_gather(access, index) for access in nodes.accesses(*tests))
    is_steady = not (nodes.has_reduction(node.body) or any(i.is_sequential for i in nodes.free_indices(node)))
    if (
        key is None
        or varying.never
        or varying != traversable(varying)
        or not (is_apart and is_picked and is_steady)
    ):
        return None
    if node.locates and key != rest.value:  # rounding could tie points that their keys tell apart
        return None
    return Ordered(node, varying, rest.value, key, left)


def _key(value: Expr, index: Variable) -> Expr | None:
    """Integers are not followed into, since they may wrap."""
    if nodes.free_indices(value) == (index,):
        return value if value.dtype.is_real else None
    moving = [part for part in nodes.children(value) if index in nodes.free_indices(part)]
    if not (nodes.is_call(value, *_MONOTONE) and value.dtype.is_float and len(moving) == 1):
        return None
    is_denominator = nodes.is_call(value, algebra.DIVIDE) and moving[0] is nodes.children(value)[1]
    return None if is_denominator else _key(moving[0], index)


def _is_vector(key: Expr, context: Context) -> bool:
    return isinstance(key, Access) and key.is_plain and not context[key].has_gaps


def _rank(key: Expr, is_falling: bool) -> Expr:
    """An int64 that is least for the point that wins, as NaN does against all."""
    rank = nodes.apply(algebra.INVERT, nodes.ordinal(key)) if is_falling else nodes.ordinal(key)
    is_nan = Apply(algebra.ISNAN, (key,), BOOL)
    return nodes.apply(algebra.SELECT, _LEAST, is_nan, rank) if key.dtype.is_float else rank
