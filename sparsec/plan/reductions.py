"""Lets a reduction visit only stored entries, by accounting for the others in its init."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64, UINT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import Background, Chosen, background, every_atom, widest
from sparsec.ir.notation.intervals import interval
from sparsec.ir.notation.monotony import monotone
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Reduce, Stored
from sparsec.ir.notation.products import product_of
from sparsec.ir.notation.support import (
    Support,
    any_of,
    as_condition,
    literal_background,
    pattern,
    structure,
    truth,
)

_SCALED = dtypes.INTEGERS + dtypes.FLOATS  # a complex product would turn an infinity into NaN


@frozen(slots=True)
class Reduction:
    """Starting from `init`, combine `value` wherever it is present."""

    value: Expr
    init: Expr
    has_background: bool = False  # it need not be zero where `value` is absent throughout


@frozen(slots=True)
class AbsentPoints:
    """Outside the pattern `varying`, a reduction meets the one `value` wherever `conditions` hold."""

    varying: Support
    value: Expr
    conditions: list[Expr]
    is_rare: bool = False  # the conditions ask for something such as NaN


def filled(value: Expr, context: Context) -> Expr:
    return value if context.support(value).always else nodes.apply(algebra.FILLED, value)


def over_no_point(value: Expr) -> Literal | None:
    """What a masked reduction gives where its mask leaves no point, if that is not zero."""
    is_masked = isinstance(value, Reduce) and not value.locates and nodes.is_call(value.body, algebra.WHERE)
    identity = nodes.identity(value.monoid, value.dtype) if is_masked and isinstance(value, Reduce) else None
    return identity if identity and identity.value else None


def mask_of(reduction: Expr) -> Expr:
    """An expression that is present at the points that a masked reduction takes in."""
    return nodes.where(nodes.literal(True, BOOL), *nodes.split_where(nodes.children(reduction)[0])[1])


def with_mask_outside(node: Reduce) -> Expr:
    """A sum, under the conditions of its mask that none of its indices moves."""
    body, conditions = nodes.split_where(node.body)
    outer = [test for test in conditions if set(node.indices).isdisjoint(nodes.free_indices(test))]
    inner = nodes.where(body, *(test for test in conditions if test not in outer))
    return nodes.where(replace(node, body=inner), *outer)


def with_fills(value: Expr, fills: Mapping[str, Expr]) -> Expr:
    """`value`, for tensors whose absent entries stand for their `fills`."""
    if isinstance(value, Access) and value.tensor in fills:
        return nodes.apply(algebra.SELECT, value, Stored(value), fills[value.tensor])
    return value if isinstance(value, Stored) else nodes.map_children(value, lambda c: with_fills(c, fills))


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
    """`value` with no sum over an index that its body never uses, or uses only where it equals another."""
    value = nodes.map_children(value, lambda child: without_idle_indices(child, context))
    if not isinstance(value, Reduce) or value.monoid is not algebra.SUM or value.dtype not in _SCALED:
        return value
    if (untied := _untied(value, context)) is not None:
        return without_idle_indices(untied, context)
    used = nodes.free_indices(value.body)
    idle = [index for index in value.indices if index not in used and context.extents[index].value != 0]
    kept = tuple(index for index in value.indices if index not in idle)
    result = replace(value, indices=kept) if kept or not idle else value.body
    for index in idle:
        extent = nodes.cast(Coordinate(context.extents[index]), value.dtype)
        result = nodes.apply(algebra.MULTIPLY, result, extent)
    return result


def _untied(node: Reduce, context: Context) -> Expr | None:
    """`sum(k, x[k] where i == k)` is `x[i]`."""
    for test in () if context.is_literal else context.support(node.body).required:
        sides = map(nodes.as_affine, nodes.children(test) if nodes.is_call(test, algebra.EQUAL) else ())
        tied = [side.plain for side in sides if side and side.plain and not side.plain.is_sequential]
        if len(set(tied)) == 2 and context.extents[tied[0]] == context.extents[tied[1]]:
            kept, gone = sorted(tied, key=node.indices.__contains__)
            if gone in node.indices:
                body = nodes.replaced(node.body, test, nodes.literal(True, BOOL))
                body = nodes.substitute(body, nodes.renaming([gone], [kept]))
                others = tuple(index for index in node.indices if index is not gone)
                # The cast keeps a `where` from becoming the mask of a reduction around this one.
                return replace(node, indices=others, body=body) if others else nodes.apply(algebra.CAST, body)
    return None


def with_joined_sums(value: Expr, context: Context) -> Expr:
    """`value` with one sum in place of two that it adds, if both run over just the entries of one tensor."""
    value = nodes.map_children(value, lambda child: with_joined_sums(child, context))
    match value:
        case Apply(algebra.ADD, (Reduce(algebra.SUM) as a, Reduce(algebra.SUM) as b)):
            if [context.extents[i] for i in a.indices] == [context.extents[i] for i in b.indices]:
                other = nodes.substitute(b.body, nodes.renaming(b.indices, a.indices))
                present = context.support(a.body)
                is_one = len(present.parts) == 1 and _indices_of(structure(present)) >= set(a.indices)
                if is_one and present == context.support(other):
                    return replace(a, body=nodes.apply(algebra.ADD, a.body, other))
    return value


def nested(node: Reduce, context: Context) -> Reduce:
    """With an inner reduction over the indices that its mask leaves dense, if that can skip absent points."""
    body, conditions = nodes.split_where(node.body)
    masked = set(nodes.free_indices(*pattern(context.support(node.body)).required))
    outer, inner = (tuple(i for i in node.indices if (i in masked) is wanted) for wanted in (True, False))
    if (
        not (outer and inner)
        or context.is_literal
        or node.monoid not in (algebra.SUM, algebra.MAX, algebra.MIN)
    ):
        return node
    tests = [test for test in conditions if not set(inner).isdisjoint(nodes.free_indices(test))]
    part = replace(node, indices=inner, body=nodes.where(body, *tests))
    # What does not depend on all of the mask is better left to be factored out, and computed once.
    is_tied = masked <= set(nodes.free_indices(*product_of(body).separated(inner)[0].parts))
    if not is_tied or not absent_points(part, context):
        return node
    return replace(
        node, indices=outer, body=nodes.where(part, *(test for test in conditions if test not in tests))
    )


def _count(node: Reduce, conditions: list[Expr], context: Context) -> Expr:
    """At how many of the points of `node` the `conditions` hold."""
    index, *others = node.indices
    if not conditions:
        return nodes.fold(algebra.MULTIPLY, *(Coordinate(context.extents[index]) for index in node.indices))
    if not others and all(bounds.is_exact(index, test) for test in conditions) and not context.is_literal:
        return bounds.band(index, *conditions).length(context.extents[index])
    ones = Reduce(algebra.SUM, node.indices, nodes.where(nodes.literal(1, INT64), *conditions), INT64)
    return without_idle_indices(nodes.substitute(ones, context.twins(node.indices)), context)


def skips_by_itself(node: Reduce, context: Context) -> bool:
    """Whether the reduction ignores zeros, and has a body that is zero outside a pattern."""
    present = context.support(node.body)
    if context.is_literal:
        return node.monoid.ignores_zero(node.dtype) and not present.always
    # A mask that is all of the pattern may leave whole dimensions of a sparse tensor to be visited.
    body, covered = nodes.split_where(node.body)[0], _indices_of(pattern(present))
    sparse = (a for a in nodes.accesses(body) if context.input(a.tensor) and context[a].has_gaps)
    spans = (
        set(nodes.free_indices(a)) for a in sparse if a.is_plain and pattern(context.support(body)).always
    )
    is_left = any(
        covered & own and covered < covered | own <= set(nodes.free_indices(node.body)) for own in spans
    )
    # In `A[i,k] - A[i,u[i]]`, one stored term that stands still would have the whole row visited.
    sparing = context.sparing(present)
    moving = {atom for atom in sparing.atoms() if not set(node.indices).isdisjoint(nodes.free_indices(atom))}
    is_left |= bool(moving) and sparing.keep(moving.__contains__).always
    return node.monoid.ignores_zero(node.dtype) and not (sparing.always or is_left)


def absent_points(node: Reduce, context: Context) -> AbsentPoints | None:
    """None if the points of `node` have to be visited, or its mask is as sparse as anything in it."""
    (body, conditions), own = nodes.split_where(node.body), set(node.indices)
    mask = truth(nodes.conjoin(conditions) or nodes.literal(1, BOOL), context.sparse)
    if context.is_literal:
        found = literal_background(body, context.sparse) if structure(mask).always else None
        if found is None or own.isdisjoint(_indices_of(structure(found[1]))):
            return None
        return AbsentPoints(structure(found[1]), nodes.literal(found[0], body.dtype), conditions)
    if any(nodes.is_call(test, algebra.SELDOM) for test in conditions):
        return None
    mask = context.sparing(mask).keep(lambda atom: not own.isdisjoint(nodes.free_indices(atom)))
    thin = context.sparse - context.broad
    for among in (widest(node.body, thin, own), every_atom):
        chosen = partial(_is_thin, among, context)
        rest = background(body, context.facts, chosen)
        if not mask.always and _indices_of(mask) >= context.long_indices(as_condition(rest.varying)):
            return None
        # Beside a pattern, `j != i` is better counted than visited.
        failing = chosen if rest.varying.never else partial(_is_stored, chosen)
        met = [background(c, context.facts, failing) if mask.always else Background(c) for c in conditions]
        varying: Support = any_of(part.varying for part in (rest, *met))
        left = [part.value for part in met if part.value != nodes.literal(True, BOOL)]
        # Rows of one pattern beside columns of another are hardly sparse, and there may be better ways.
        shapes = {frozenset(nodes.free_indices(atom)) for atom in varying.atoms()}
        is_summed = node.monoid is algebra.SUM and not isinstance(rest.value, Literal)
        if varying.is_union and len(shapes) > 1 and (is_summed or _has_order(node, context)):
            return None
        found_here = _uniform(AbsentPoints(varying, rest.value, left), node, context)
        # A matrix around the reduction spares whole runs of it, which `filled` would hide.
        is_around = nodes.is_zero(rest.value) and len(context.long_indices(as_condition(varying))) > 1
        if found_here and (is_around or not own.isdisjoint(_indices_of(varying))):
            return found_here
    return None


def _indices_of(formula: Support) -> set[Variable]:
    return set(nodes.free_indices(*formula.atoms()))


def _is_thin(chosen: Chosen, context: Context, atom: Expr) -> bool:
    return chosen(atom) and not (isinstance(atom, Stored) and context[atom.access].is_broad)


def _has_order(node: Reduce, context: Context) -> bool:
    """Whether it is an extremum whose absent points could be shortlisted."""
    index, *others = node.indices
    if others or node.monoid not in (algebra.MAX, algebra.MIN) or context.is_huge(context.extents[index]):
        return False
    rest = background(nodes.split_where(node.body)[0], context.facts, context.across(index))
    return index in nodes.free_indices(rest.value) and monotone(rest.value, index) is not None


def _is_stored(chosen: Chosen, atom: Expr) -> bool:
    return isinstance(atom, Stored) and chosen(atom)


def _uniform(absent: AbsentPoints, node: Reduce, context: Context) -> AbsentPoints | None:
    """`absent` with one value along the indices of `node`, if it has no other there but the identity."""
    value, used = absent.value, set(nodes.free_indices(absent.value))
    identity = nodes.identity(node.monoid, value.dtype)
    if used.isdisjoint(node.indices):
        return absent
    if node.locates or used >= set(nodes.free_indices(node.body)):
        return None
    if value.dtype is BOOL:
        other, test = (
            nodes.literal(not identity.value, BOOL),
            bounds.negation(value) if identity.value else value,
        )
    elif value.dtype.is_float and interval(value, context.intervals).sole == identity.value:  # as inf + x is
        other, test = nodes.literal(math.nan, value.dtype), Apply(algebra.ISNAN, (value,), BOOL)
    else:
        return None
    return AbsentPoints(absent.varying, other, [*absent.conditions, test], is_rare=True)


def skip_absent(node: Reduce, context: Context, tally: Callable[[Expr], Expr]) -> Reduction:
    """`tally` gives a count a temporary."""
    monoid, dtype = node.monoid, node.dtype
    identity, (body, conditions) = nodes.identity(monoid, dtype), nodes.split_where(node.body)
    absent = None if skips_by_itself(node, context) else absent_points(node, context)
    annihilates = absent is not None and monoid.zero_annihilates and nodes.is_zero(absent.value)
    once = annihilates or monoid.idempotent or dtype is BOOL
    if absent is None or not (once or monoid.repeat or absent.value == identity):
        every = node.body if monoid.ignores_zero(dtype) else nodes.where(filled(body, context), *conditions)
        return Reduction(every, identity)
    rest, varying = absent.value, as_condition(absent.varying)
    value = nodes.where(filled(body, context), varying, *conditions)
    if rest == identity:
        return Reduction(value, identity)

    counted = [varying, *absent.conditions]
    if not isinstance(rest, Literal) and not nodes.free_indices(rest):  # only the call shows if it matters
        counted.append(nodes.apply(algebra.NOT_EQUAL, rest, identity))
    total = _count(node, absent.conditions, context)
    if absent.is_rare:
        counted.append(nodes.apply(algebra.GREATER, total := tally(total), nodes.literal(0, INT64)))
    visited, total = tally(_count(node, counted, context)), tally(total)
    # Counted in floating point where the product of several extents could overflow.
    if len(node.indices) > 1 and not absent.conditions and (once or dtype.is_inexact):
        visited, total = nodes.cast(visited, FLOAT64), _in_floats(total)
    some_left, folded = nodes.apply(algebra.LESS, visited, total), rest
    if not once and monoid.repeat is not None:
        left = nodes.apply(algebra.SUBTRACT, total, visited)
        wide = dtypes.promote(dtype, FLOAT64) if dtype.is_inexact else UINT64
        folded = nodes.cast(nodes.apply(monoid.repeat, nodes.cast(rest, wide), nodes.cast(left, wide)), dtype)
    if annihilates:  # an absent factor gives zero even against NaN, so the stored ones must not run
        value = nodes.where(value, nodes.apply(algebra.INVERT, some_left))
    init = nodes.apply(algebra.SELECT, folded, some_left, identity)
    return Reduction(value, init, has_background=not nodes.is_zero(rest))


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
    coordinate = Coordinate(Affine.of(index))
    whole = replace(
        node, body=nodes.apply(algebra.WHERE, body, mask) if mask else nodes.apply(algebra.CAST, body)
    )
    if absent := absent_points(whole, context):
        # If n points are stored or left out, the first of the others is at most n.
        varying = as_condition(absent.varying)
        last = _count(node, [varying, *absent.conditions], context)
        if absent.conditions:
            extent, kept = Coordinate(context.extents[index]), _count(node, absent.conditions, context)
            last = nodes.apply(algebra.ADD, last, nodes.apply(algebra.SUBTRACT, extent, kept))
        last = nodes.apply(algebra.SELECT, last, meets(absent.value, extremum), nodes.literal(-1, INT64))
        is_past_zero = nodes.apply(algebra.GREATER_EQUAL, coordinate, nodes.literal(0, INT64))
        is_near = nodes.apply(algebra.AND, is_past_zero, nodes.apply(algebra.LESS_EQUAL, coordinate, last))
        conditions = [nodes.apply(algebra.OR, varying, is_near), *conditions]
    return Reduce(
        algebra.FIRST, node.indices, nodes.where(coordinate, *conditions, meets(body, extremum)), INT64
    )


def meets(value: Expr, extremum: Expr) -> Expr:
    is_equal = nodes.apply(algebra.EQUAL, value, extremum)
    is_nan = Apply(algebra.ISNAN, (value,), BOOL)
    return nodes.apply(algebra.OR, is_equal, is_nan) if value.dtype.is_inexact else is_equal


def _unmasked(body: Expr, context: Context) -> Expr:
    return filled(body, context) if nodes.is_call(body, algebra.WHERE) else body
