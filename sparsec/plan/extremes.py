"""Finds the largest or least of the absent points, where those differ along a reduction.

In `max(j, A[i,j] + x[j])` they give `x[j]`. That is sorted once, and each row searches the order for the
first column that it does not store. If a row adds to `x[j]`, it tries both ends, as either may turn into NaN.
"""

from dataclasses import replace
from typing import Protocol

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, in_sequence
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import background, widest
from sparsec.ir.notation.functions import EXP, SQRT
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Reduce
from sparsec.ir.notation.support import Support, any_of, as_condition, pattern, traversable, truth
from sparsec.plan.gathers import has_gather, in_range

# Not products, which can be NaN in the middle of the order.
_MONOTONE = (algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE, algebra.MAXIMUM, algebra.CAST, EXP, SQRT)
_LEAST, _GREATEST = (nodes.identity(monoid, INT64) for monoid in (algebra.MAX, algebra.MIN))


class Helpers(Protocol):
    """What makes blocks. Each method takes an expression, and gives its read from a temporary."""

    context: Context

    def held(self, value: Expr) -> Access: ...
    def reduced(self, value: Expr) -> Expr: ...
    def sorted(self, keys: Expr) -> Access: ...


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

    def extremum(self, helpers: Helpers) -> Expr:
        """Over the absent points."""
        (index,), monoid, key, ends = self.node.indices, self.node.monoid, self.key, []
        is_vector = isinstance(key, Access) and key.is_plain and not helpers.context[key].has_gaps
        held = key if is_vector else helpers.held(key)
        for is_falling in [monoid is algebra.MAX] if self.value == key else [True, False]:
            place, is_there = replace(self, key=held).first(is_falling, helpers)
            value = nodes.replaced(self.value, key, nodes.substitute(held, {index: place}))
            ends.append(nodes.apply(algebra.SELECT, value, is_there, nodes.identity(monoid, value.dtype)))
        return nodes.fold(monoid.operator, *ends)

    def first(self, is_falling: bool, helpers: Helpers) -> tuple[Gather, Expr]:
        """The absent point that comes first in the order of `key`, and whether there is one."""
        (index,), context = self.node.indices, helpers.context
        own = [test for test in self.conditions if index in nodes.free_indices(test)]
        rank, extent = _rank(self.key, is_falling), context.extents[index]
        rank = nodes.apply(algebra.SELECT, rank, nodes.fold(algebra.AND, *own), _GREATEST) if own else rank
        order = helpers.sorted(rank)

        def search(monoid: algebra.Monoid, tests: list[Expr], *last: Expr) -> Expr:
            step = Affine.of(variable := context.variable("rank", extent))
            there = (
                nodes.substitute(t, {index: Gather(order.at_row(step), extent, "in range")}) for t in tests
            )
            ends = (nodes.apply(algebra.LESS_EQUAL, Coordinate(step), end) for end in last)
            return helpers.reduced(
                Reduce(monoid, (variable,), nodes.where(Coordinate(step), *ends, *there), INT64)
            )

        # The points that fail `own` come last, and no row should go through them all.
        last = [search(algebra.MAX, own)] if own else []
        is_absent = bounds.negation(as_condition(self.varying))
        found = Gather(search(algebra.FIRST, [is_absent, *own], *last), extent, "checked")
        others = (test for test in self.conditions if test not in own)
        return Gather(order.at_row(found), extent, "checked"), nodes.fold(
            algebra.AND, in_range(found), *others
        )


def ordered_points(node: Reduce, context: Context) -> Ordered | None:
    if not _repays_sorting(node, context):
        return None
    (body, conditions), (index,) = nodes.split_where(node.body), node.indices
    is_wrapped = nodes.is_call(body, algebra.CAST) and nodes.children(body)[0].dtype == body.dtype
    chosen = widest(node.body, context.sparse, [index])
    parts = nodes.children(body)[0] if is_wrapped else body, *conditions
    rest, *met = (background(part, context.facts, chosen) for part in parts)
    varying: Support = any_of(part.varying for part in (rest, *met))
    left = tuple(part.value for part in met if part.value != nodes.literal(True, BOOL))
    if (key := _key(rest.value, index)) is None or varying.never or varying != traversable(varying):
        return None
    is_apart = all(nodes.free_indices(t) == (index,) or index not in nodes.free_indices(t) for t in left)
    is_picked = all(nodes.takes_gather(read, index) for read in nodes.accesses(as_condition(varying), *left))
    is_guarded = conditions and has_gather(node.body)  # so the key cannot be computed everywhere
    may_tie = node.locates and key != rest.value  # by rounding, at points that their keys tell apart
    is_fit = is_apart and is_picked and not (is_guarded or may_tie)
    return Ordered(node, varying, rest.value, key, left) if is_fit else None


def _repays_sorting(node: Reduce, context: Context) -> bool:
    """Whether `node` is an extremum that would visit all of many rows."""
    (body, conditions), (index, *others) = nodes.split_where(node.body), node.indices
    if (
        context.is_literal
        or others
        or node.monoid not in (algebra.MAX, algebra.MIN)
        or not body.dtype.is_real
    ):
        return False
    masks = (pattern(truth(condition, context.sparse)) for condition in conditions)
    is_sparse = any(index in nodes.free_indices(*mask.atoms()) for mask in masks)
    is_search = node.monoid is algebra.MIN and body == Coordinate(Affine.of(index))
    if is_sparse or is_search or context.is_covered(node.body) or context.is_huge(context.extents[index]):
        return False
    has_rows = any(not context.few.issuperset(context.extents[i].symbols) for i in nodes.free_indices(node))
    return has_rows and not (nodes.has_reduction(node.body) or in_sequence(nodes.free_indices(node)))


def _key(value: Expr, index: Variable) -> Expr | None:
    """Integers are not followed into, since they may wrap."""
    if nodes.free_indices(value) == (index,):
        return value if value.dtype.is_real else None
    moving = [part for part in nodes.children(value) if index in nodes.free_indices(part)]
    is_monotone = nodes.is_call(value, *_MONOTONE) and value.dtype.is_float and len(moving) == 1
    return _key(moving[0], index) if is_monotone else None


def _rank(key: Expr, is_falling: bool) -> Expr:
    """An int64 that is least for the point that wins, as NaN does against all."""
    rank = nodes.apply(algebra.INVERT, nodes.ordinal(key)) if is_falling else nodes.ordinal(key)
    is_nan = Apply(algebra.ISNAN, (key,), BOOL)
    return nodes.apply(algebra.SELECT, _LEAST, is_nan, rank) if key.dtype.is_float else rank
