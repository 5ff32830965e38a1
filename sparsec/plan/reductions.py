"""Lets a reduction visit only stored entries, by accounting for the others in its init."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce

from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64, UINT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Apply, Coordinate, Expr, Reduce
from sparsec.ir.notation.support import as_condition, background, stored_accesses, structure, truth

_SCALED = dtypes.INTEGERS + dtypes.FLOATS  # a complex product would turn an infinity into NaN


@dataclass(frozen=True, slots=True)
class Reduction:
    """Starting from `init`, combine `value` wherever it is present."""

    value: Expr
    init: Expr


def filled(value: Expr, context: Context) -> Expr:
    return value if context.support(value).always else nodes.apply(algebra.FILLED, value)


def without_empty(value: Expr, context: Context) -> Expr:
    """`value` with each reduction over no point as its identity, where that is not the zero that
    absence gives.
    """
    if isinstance(value, Reduce) and any(context.extents[index].value == 0 for index in value.indices):
        identity = nodes.identity(algebra.FIRST if value.locates else value.monoid, value.dtype)
        if identity.value != 0:
            return identity
    return nodes.map_children(value, lambda child: without_empty(child, context))


def without_idle_indices(value: Expr, context: Context) -> Expr:
    """`value` with each sum over indices that its body never uses as a product with their extents."""
    value = nodes.map_children(value, lambda child: without_idle_indices(child, context))
    if not isinstance(value, Reduce) or value.monoid is not algebra.SUM or value.dtype not in _SCALED:
        return value
    used = nodes.free_indices(value.body)
    idle = [index for index in value.indices if index not in used and context.extents[index].value != 0]
    kept = tuple(index for index in value.indices if index not in idle)
    result = replace(value, indices=kept) if kept or not idle else value.body
    for index in idle:
        extent = nodes.cast(Coordinate(context.extents[index]), value.dtype)
        result = nodes.apply(algebra.MULTIPLY, result, extent)
    return result


def _count(node: Reduce, conditions: list[Expr], context: Context) -> Expr:
    if not conditions:
        extents: list[Expr] = [Coordinate(context.extents[index]) for index in node.indices]
        return reduce(lambda a, b: nodes.apply(algebra.MULTIPLY, a, b), extents)
    ones = Reduce(algebra.SUM, node.indices, nodes.where(nodes.literal(1, INT64), *conditions), INT64)
    return nodes.substitute(ones, context.twins(node.indices))


def skip_absent(node: Reduce, context: Context, tally: Callable[[Expr], Expr]) -> Reduction:
    """`tally` gives a count, which is a reduction too, a block of its own."""
    monoid, dtype = node.monoid, node.dtype
    identity = nodes.identity(monoid, dtype)
    if monoid.ignores_zero(dtype) and not context.support(node.body).always:
        return Reduction(node.body, identity)
    body, conditions = nodes.split_where(node.body)
    every_point = Reduction(nodes.where(filled(body, context), *conditions), identity)
    found = background(body, context.sparse)
    mask = nodes.conjoin(conditions) or nodes.literal(1, BOOL)
    if found is None or not structure(truth(mask, context.sparse)).always:
        return every_point
    rest, varying = nodes.literal(found[0], dtype), structure(found[1])
    if not set(node.indices) & set(nodes.free_indices(*stored_accesses(varying))):
        return every_point
    conditions_met = [as_condition(varying), *conditions]
    value = nodes.where(filled(body, context), *conditions_met)
    if rest == identity:
        return Reduction(value, identity)
    annihilates = monoid.zero_annihilates and rest.value == 0
    once = annihilates or monoid.idempotent or dtype is BOOL
    if not once and monoid.repeat is None:
        return every_point

    # Counted in floating point where the product of several extents could overflow.
    visited, total = tally(_count(node, conditions_met, context)), tally(_count(node, conditions, context))
    if len(node.indices) > 1 and not conditions and (once or dtype.is_inexact):
        visited, total = nodes.cast(visited, FLOAT64), _in_floats(total)
    some_left = nodes.apply(algebra.LESS, visited, total)
    folded: Expr = rest
    if not once and monoid.repeat is not None:
        left = nodes.apply(algebra.SUBTRACT, total, visited)
        wide = dtypes.promote(dtype, FLOAT64) if dtype.is_inexact else UINT64
        folded = nodes.cast(nodes.apply(monoid.repeat, nodes.cast(rest, wide), nodes.cast(left, wide)), dtype)
    if annihilates:  # an absent factor gives zero even against NaN, so the stored ones must not run
        value = nodes.where(value, nodes.apply(algebra.INVERT, some_left))
    return Reduction(value, nodes.apply(algebra.SELECT, folded, some_left, identity))


def _in_floats(product: Expr) -> Expr:
    if isinstance(product, Apply):
        return nodes.apply(product.operator, *map(_in_floats, product.arguments))
    return nodes.cast(product, FLOAT64)


def locate(node: Reduce, body: Expr, context: Context) -> Reduce:
    """An argmax or argmin over `body`, as the first coordinate at which the extremum is met."""
    (index,), (_, conditions) = node.indices, nodes.split_where(node.body)
    mask = nodes.conjoin(conditions)
    masked = nodes.apply(algebra.WHERE, body, mask) if mask else _unmasked(body, context)
    extremum = nodes.substitute(Reduce(node.monoid, (index,), masked, body.dtype), context.twins([index]))
    met: Expr = nodes.apply(algebra.EQUAL, body, extremum)
    if body.dtype.is_inexact:
        met = nodes.apply(algebra.OR, met, Apply(algebra.ISNAN, (body,), BOOL))
    coordinate, present = Coordinate(Affine.of(index)), structure(context.support(body))
    if not conditions and not present.always:
        # Among n entries, the first coordinate that has none is at most n.
        near = nodes.apply(algebra.LESS_EQUAL, coordinate, _count(node, [as_condition(present)], context))
        conditions = [nodes.apply(algebra.OR, as_condition(present), near)]
    return Reduce(algebra.FIRST, node.indices, nodes.where(coordinate, *conditions, met), INT64)


def _unmasked(body: Expr, context: Context) -> Expr:
    return filled(body, context) if nodes.is_call(body, algebra.WHERE) else body
