"""Sums what is no polynomial as its background at all points, plus the difference from that at the entries.

    sum(j, f(X[i,j], c[j])) = sum(j, f(0, c[j])) + sum(j, f(X[i,j], c[j]) - f(0, c[j]) where stored(X[i,j]))

Terms are added and taken out again that the sum never had. In floats, neither an infinity nor a term that
dwarfs all the others can be taken out, so both are seen to.
"""

import math
from dataclasses import replace
from functools import partial

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64, DType
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import background, every_atom, widest
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.nodes import Expr, Reduce
from sparsec.ir.notation.products import Product, product_of
from sparsec.ir.notation.support import all_of, any_of, as_condition, structure
from sparsec.plan.precompute import table_of
from sparsec.plan.reductions import without_idle_indices

_NEARLY_ALL = 1 - 1e-6  # if more of the background is taken out, fewer than ten digits of the rest are right


def unless_lost(
    total: Expr, is_lost: Expr, value: Expr, indices: tuple[Variable, ...], context: Context
) -> Expr:
    """`total`, which stands for the sum of `value`; or where it is lost, that sum point by point."""
    is_lost = nodes.apply(algebra.SELDOM, is_lost)
    again = _sum(nodes.where(value, is_lost), indices, context)
    return nodes.apply(algebra.SELECT, again, is_lost, nodes.cast(total, value.dtype))


def _sum(body: Expr, indices: tuple[Variable, ...], context: Context) -> Expr:
    total = without_idle_indices(Reduce(algebra.SUM, indices, body, body.dtype), context) if indices else body
    return nodes.substitute(total, context.twins(indices))


def by_differences(value: Expr, indices: tuple[Variable, ...], context: Context) -> Expr | None:
    """The sum of `value` over `indices`, if its background spans fewer long indices than it does."""
    found, dtype = background(value, context.facts, widest(value, context.sparse, indices)), value.dtype
    inner, outer = product_of(found.value).separated(indices)
    rest = inner.expression(dtype)
    _, direct = table_of(rest)  # what else it spans only picks rows, which a table can hold
    is_smaller = context.long_indices(rest).intersection(direct) < context.long_indices(value)
    if found.varying.never or not is_smaller or nodes.is_zero(found.value) or dtype.is_complex:
        return None
    sums = _Sums(context, indices, as_condition(found.varying))
    if not dtype.is_float:
        return sums.corrected(value, rest, outer)
    rest, zero = nodes.cast(rest, FLOAT64), nodes.literal(0, FLOAT64)
    is_finite = nodes.apply(algebra.EQUAL, nodes.apply(algebra.SUBTRACT, rest, rest), zero)
    finite, outer = nodes.apply(algebra.SELECT, rest, is_finite, zero), outer.cast(FLOAT64)
    infinite = nodes.apply(algebra.ADD, sums.infinity(rest, 1), sums.infinity(rest, -1))
    total = sums.corrected(nodes.cast(value, FLOAT64), finite, outer, infinite)
    return unless_lost(total, sums.loses(nodes.apply(ABS, finite)), value, indices, context)


def by_overlaps(value: Expr, indices: tuple[Variable, ...], context: Context) -> Expr | None:
    """The sum of what is zero where two patterns both fail, as `abs(A[i,j] - B[k,j])` is.

    It is the sum for each pattern alone, corrected where they overlap.
    """
    found, dtype = background(value, context.facts, every_atom), value.dtype
    shapes = dict.fromkeys(frozenset(nodes.free_indices(atom)) for atom in found.varying.atoms())
    if not nodes.is_zero(found.value) or len(shapes) != 2 or not found.varying.is_union or dtype.is_complex:
        return None
    halves = [background(value, context.facts, partial(_spans, shape)) for shape in shapes]
    if not all(context.long_indices(half.value) < context.long_indices(value) for half in halves):
        return None
    overlap = as_condition(all_of(half.varying for half in halves))
    sums, exact = _Sums(context, indices, overlap), FLOAT64 if dtype.is_float else dtype
    alone = [nodes.cast(half.value, exact) for half in halves]
    correction = sums.over(
        nodes.where(nodes.fold(algebra.SUBTRACT, nodes.cast(value, exact), *alone), overlap)
    )
    total = nodes.fold(algebra.ADD, *map(sums.over, alone), correction)
    if not dtype.is_float:
        return total
    size = nodes.fold(algebra.ADD, *(sums.over(nodes.apply(ABS, half)) for half in alone))
    is_lost = nodes.apply(algebra.AND, nodes.cast(correction, BOOL), _is_lost(total, size))
    return unless_lost(total, is_lost, value, indices, context)


def _spans(indices: frozenset[Variable], atom: Expr) -> bool:
    return indices == set(nodes.free_indices(atom))


def _is_lost(total: Expr, size: Expr) -> Expr:
    """Whether little is left of terms whose magnitudes add up to `size`, or infinities may have met."""
    least = nodes.apply(algebra.MULTIPLY, nodes.literal(1 - _NEARLY_ALL, size.dtype), size)
    is_cancelled = nodes.apply(algebra.LESS, nodes.apply(ABS, total), least)
    is_finite = nodes.apply(algebra.LESS, size, nodes.literal(math.inf, size.dtype))
    return nodes.apply(algebra.OR, is_cancelled, nodes.apply(algebra.INVERT, is_finite))


def less_exceptions(
    whole: Product, indices: tuple[Variable, ...], dtype: DType, context: Context
) -> Expr | None:
    """The sum of a product whose conditions seldom fail, as `i != j` does: over all points, less those."""
    found = {part: background(part, context.facts, every_atom) for part in whole.parts}
    wide = (test for test in whole.conditions if not context.is_covered(test))
    tests = tuple(test for test in wide if found[test].value == nodes.literal(1, BOOL))
    others = (part for part in whole.parts if part not in tests and not context.is_covered(part))
    is_alone = all(found[part].varying.never or nodes.is_zero(found[part].value) for part in others)
    if not (tests and is_alone) or dtype.is_complex:
        return None
    varying = as_condition(any_of(found[test].varying for test in tests))
    failing = nodes.apply(algebra.AND, varying, bounds.negation(nodes.fold(algebra.AND, *tests)))
    sums, exact = _Sums(context, indices, failing), FLOAT64 if dtype.is_float else dtype
    rest = (whole.without(Product(conditions=tests)) or Product()).cast(exact)
    every = rest.expression(exact)
    total = nodes.apply(algebra.SUBTRACT, sums.over(every), sums.over(nodes.where(every, failing)))
    is_sparse = not structure(context.support(every)).always
    if dtype.is_float:
        above, below = (
            tuple(nodes.apply(ABS, part) for part in parts) for parts in (rest.factors, rest.denominators)
        )
        magnitude = replace(rest, factors=above, denominators=below).expression(exact)
        is_lost = _is_lost(total, sums.over(nodes.where(magnitude, failing)))
    elif is_sparse:
        is_lost = nodes.apply(algebra.EQUAL, total, nodes.literal(0, dtype))
    else:
        return total
    # If nothing is left, only the terms can tell whether that zero is absent.
    kept = nodes.where(total, nodes.apply(algebra.INVERT, is_lost)) if is_sparse else total
    return unless_lost(kept, is_lost, whole.expression(dtype), indices, context)


@frozen(slots=True)
class _Sums:
    context: Context
    indices: tuple[Variable, ...]
    varying: Expr

    def over(self, body: Expr) -> Expr:
        return _sum(body, self.indices, self.context)

    def corrected(self, value: Expr, rest: Expr, outer: Product, *more: Expr) -> Expr:
        """The background of `value` is `outer` times `rest`, to whose sum `more` is added."""
        whole = (outer * Product((nodes.fold(algebra.ADD, self.over(rest), *more),))).expression(value.dtype)
        difference = nodes.apply(algebra.SUBTRACT, value, (outer * Product((rest,))).expression(value.dtype))
        return nodes.apply(algebra.ADD, whole, self.over(nodes.where(difference, self.varying)))

    def infinity(self, rest: Expr, sign: int) -> Expr:
        """The one of this sign if an absent point has it, else zero. NaN counts as both, whose sum it is."""
        infinity, one = nodes.literal(sign * math.inf, rest.dtype), nodes.literal(1, INT64)
        is_short = nodes.apply(algebra.LESS if sign > 0 else algebra.GREATER, rest, infinity)
        hits = nodes.where(one, nodes.apply(algebra.INVERT, is_short))
        every = self.over(hits)
        stored = self.over(nodes.where(hits, self.varying, nodes.apply(algebra.GREATER_EQUAL, every, one)))
        return nodes.apply(
            algebra.SELECT, infinity, nodes.apply(algebra.LESS, stored, every), nodes.literal(0, rest.dtype)
        )

    def loses(self, size: Expr) -> Expr:
        """Whether the entries hold nearly all of the background, whose magnitude is `size`."""
        most = nodes.apply(algebra.MULTIPLY, nodes.literal(_NEARLY_ALL, size.dtype), self.over(size))
        return nodes.apply(algebra.GREATER, self.over(nodes.where(size, self.varying)), most)
