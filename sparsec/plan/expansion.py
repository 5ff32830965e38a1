"""Multiplies a sum out into terms that are each sparse, or a product that contracts cheaply.

    D[i,c] += (X[i,j] - C[c,j]) ** 2

becomes `sum(j, X[i,j] ** 2) - 2 * sum(j, X[i,j] * C[c,j]) + sum(j, C[c,j] ** 2)`. What is no polynomial is
left to `differences.py`.

An index is *long* unless its extent is a constant. Only what spans two long indices can be too large.
"""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.dtypes import BOOL, INT64, DType
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import background, every_atom
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.intervals import interval
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Reduce
from sparsec.ir.notation.products import Product, gather_sums, is_widening, product_of
from sparsec.ir.notation.support import EVERYWHERE, structure
from sparsec.plan import separation
from sparsec.plan.differences import by_differences, by_overlaps, less_exceptions, unless_lost
from sparsec.plan.extraction import BlockBuilder
from sparsec.plan.precompute import gathers_in, keyed
from sparsec.plan.promotion import promoted
from sparsec.plan.reductions import without_idle_indices
from sparsec.plan.rewrites import without_unread
from sparsec.plan.unfolding import Unfolding, is_dense

_MOST_TERMS = 24


@frozen(slots=True)
class _Term:
    """`scale` times the sum of `product` over `indices`."""

    product: Product
    scale: int = 1
    indices: tuple[Variable, ...] = ()
    closed: tuple[Expr, ...] = ()  # the factors that are done with

    def __mul__(self, other: "_Term") -> "_Term":
        indices, closed = self.indices + other.indices, self.closed + other.closed
        return _Term(self.product * other.product, self.scale * other.scale, indices, closed)


def expand(plan: Plan, name: str, through: Collection[str] = ()) -> Plan:
    """Sparse temporaries stay factors, but for those that it is to go `through`."""
    written, context = plan.named(name), plan.context.copy()
    if not is_expandable(written, context):
        raise ScheduleError(f"{name} is not a block that sums numbers")
    block = _by_keys(written, context) if scatters_densely(written, context) else written
    taken = [*map(str, block.indices)]
    value = Unfolding(plan, context, taken, lambda b: b.writes in through or is_dense(b, context)).of(
        block.value
    )
    whole = _Term(product_of(value), indices=tuple(block.summed))
    factored, wraps = promoted(value, context)
    factored, strays = separation.apart(factored, block.summed, context)
    start = replace(whole, product=product_of(factored))
    terms = list(islice(_Expansion(context, value.dtype).terms(start), _MOST_TERMS + 1))
    if (terms == [whole] and block is written) or len(terms) > _MOST_TERMS:
        raise ScheduleError(f"{name} has no long sums to multiply out, or more than {_MOST_TERMS} terms")
    total = _total(terms, value.dtype, context)
    if value.dtype.is_float and interval(value, context.intervals).low >= 0:  # rounding could undercut that
        total = nodes.apply(algebra.MAXIMUM, total, nodes.literal(0, value.dtype))
    direct = whole.product.expression(value.dtype)
    has_no_pattern = context.sparse.isdisjoint(access.tensor for access in nodes.accesses(value))
    has_no_pattern = has_no_pattern and background(value, context.facts, every_atom).varying.never
    may_cancel = has_no_pattern or separation.has_more_logarithms(factored, value)
    if value.dtype.is_float and len(terms) > 1 and may_cancel:
        total = unless_lost(total, _is_cancelled(total, terms, context), direct, whole.indices, context)
    builder = BlockBuilder.beside(block, context)
    if doubts := [*wraps, *strays]:  # in a tensor, since a reduction could not mask the inner ones
        is_wrong = builder.held("doubt", nodes.fold(algebra.OR, *doubts))
        total = unless_lost(total, is_wrong, direct, whole.indices, context)
    total = builder.extract(nodes.checked(total), EVERYWHERE, name)
    combined = replace(block, value=total, monoid=None if block.is_plain_sum else block.monoid)
    return without_unread(plan.replacing({written: [*builder.blocks, combined]}, context))


def _is_cancelled(total: Expr, terms: list[_Term], context: Context) -> Expr:
    """Dense operands may well lie far from zero, as times do, and `total` then loses its digits."""
    dtype = total.dtype
    size = nodes.fold(algebra.ADD, *(nodes.apply(ABS, _total([term], dtype, context)) for term in terms))
    least = nodes.apply(algebra.MULTIPLY, nodes.literal(np.finfo(dtype).eps.item() ** 0.35, dtype), size)
    return nodes.apply(algebra.LESS, nodes.apply(ABS, total), least)


def is_expandable(block: Block, context: Context) -> bool:
    is_sum = block.monoid is algebra.SUM and block.target.dtype is not BOOL
    return is_sum and (bool(block.summed) or scatters_densely(block, context))


def scatters_densely(block: Block, context: Context) -> bool:
    """Whether it scatters more points than any operand has, as `R[g[i],j] += x[j]` does."""
    target, keys = block.target, gathers_in(block.target)
    is_keyed = keys and len(keys) + len(set(target.plain) - {None}) == len(target.subscripts)
    if not is_keyed or context[target].has_sparse_format or block.sequences:
        return False
    return not context.is_paid(nodes.fold(algebra.ADD, target, block.value), block.value)


def _by_keys(block: Block, context: Context) -> Block:
    """A scatter as a sum for each element: `R[g[i],j] += x[j]` as `R[c,j] += x[j] where c == g[i]`."""
    taken, target = [*map(str, block.indices)], block.target.checked
    keys = {gather: context.distinct("c", gather.extent, taken) for gather in gathers_in(target)}
    tests = (nodes.apply(algebra.EQUAL, Coordinate(Affine.of(c)), gather.index) for gather, c in keys.items())
    value = keyed(nodes.checked(block.value), keys)
    plain = keyed(target, keys)
    assert isinstance(plain, Access)
    return replace(block, target=plain, value=nodes.where(value, *tests))


def _total(terms: list[_Term], dtype: DType, context: Context) -> Expr:
    total: Expr | None = None
    for term in sorted(terms, key=lambda term: term.scale < 0):
        value = term.product.expression(dtype)
        if term.indices:
            value = without_idle_indices(Reduce(algebra.SUM, term.indices, value, dtype), context)
            value = gather_sums(value, explicit=True) if isinstance(value, Reduce) else value
        scale = term.scale if total is None else abs(term.scale)
        value = value if scale == 1 else nodes.apply(algebra.MULTIPLY, nodes.literal(scale, dtype), value)
        operator = algebra.ADD if term.scale > 0 else algebra.SUBTRACT
        total = value if total is None else nodes.apply(operator, total, value)
    return total or nodes.literal(0, dtype)


@frozen(slots=True)
class _Expansion:
    context: Context
    dtype: DType

    def terms(self, term: _Term, depth: int = 0) -> Iterator[_Term]:
        """One factor is opened at a time, so that a term is left alone as soon as it is sparse."""
        opened = self._opened(term) if depth < _MOST_TERMS else None
        if opened is None:
            yield term
        for part in opened or ():
            yield from self.terms(part, depth + 1)

    def _opened(self, term: _Term) -> list[_Term] | None:
        product, whole = term.product, term.product.expression(self.dtype)
        divisors = (part for part in product.denominators if not self.context.is_paid(part, whole))
        if any(map(self._has_pattern, divisors)) and (apart := self._apart(term)):
            return apart  # each term of an opened factor would keep them
        # Sparse parts come first: each leads to a term in which the others need no opening.
        for factor in sorted(product.factors, key=lambda factor: not self._has_pattern(factor)):
            is_done = factor in term.closed or self.context.is_paid(factor, whole)
            if not is_done and (parts := self._parts(factor)):
                rest = product.without(Product((factor,))) or Product()
                return [replace(term, product=rest) * part for part in parts]
        for denominator in (part for part in product.denominators if not self.context.is_paid(part, whole)):
            if len((flat := (own := Product(denominators=(denominator,))).flattened()).parts) > 1:
                return [replace(term, product=(product.without(own) or Product()) * flat)]
        if counted := self._counted(term):
            return [counted]
        is_done = not term.indices or all(self.context.is_paid(part, whole) for part in product.parts)
        return None if is_done else self._apart(term)

    def _counted(self, term: _Term) -> _Term | None:
        """With a count in place of an index that only conditions use, if they leave out another long one."""
        whole = term.product.expression(self.dtype)
        for index in term.indices:
            inner, outer = term.product.separated([index])
            ones = inner.expression(self.dtype)
            is_less = self.context.long_indices(ones) < self.context.long_indices(whole)
            if inner.conditions == inner.parts != () and is_less:
                count = self._count(inner, [index], self.dtype)
                counted = Product((count,), conditions=(nodes.cast(count, BOOL),))
                left = tuple(i for i in term.indices if i is not index)
                return replace(term, product=outer * counted, indices=left)
        return None

    def _has_pattern(self, node: Expr) -> bool:
        return not background(node, self.context.facts, every_atom).varying.never

    def _is_plain_test(self, test: Expr) -> bool:
        return self.context.is_paid(test, test) and not self._has_pattern(test)

    def _parts(self, node: Expr) -> list[_Term] | None:
        """`node` as a sum of products, one level deep."""
        if isinstance(node, Reduce) and node.monoid is algebra.SUM:
            return [_Term(product_of(node.body), indices=node.indices)]
        if not isinstance(node, Apply):
            return None
        first, last = node.arguments[0], node.arguments[-1]
        match node.operator:
            case algebra.ADD:
                return [_Term(product_of(first)), _Term(product_of(last))]
            case algebra.SUBTRACT:
                return [_Term(product_of(first)), _Term(product_of(last), -1)]
            case algebra.NEGATIVE:
                return [_Term(product_of(first), -1)]
            case algebra.POWER if isinstance(last, Literal) and last.value in separation.WHOLE_POWERS:
                return self._power(first, int(last.value.real))
            case algebra.CAST if is_widening(node) and (parts := self._parts(first)):
                return [replace(part, product=part.product.cast(node.dtype)) for part in parts]
            case algebra.SELECT if self._is_plain_test(test := node.arguments[1]):
                branches = nodes.where(first, test), nodes.where(last, bounds.negation(test))
                return [_Term(product_of(branch)) for branch in branches]
        return None

    def _power(self, base: Expr, exponent: int) -> list[_Term] | None:
        def raised(node: Expr, power: int) -> _Term:
            if power < 2:
                return _Term(product_of(self._fresh(node)) if power else Product())
            return _Term(Product((nodes.apply(algebra.POWER, node, nodes.literal(power, node.dtype)),)))

        if nodes.is_call(base, ABS) and exponent % 2 == 0 and nodes.children(base)[0].dtype == base.dtype:
            return [raised(nodes.children(base)[0], exponent)]
        if nodes.is_call(base, algebra.ADD, algebra.SUBTRACT):
            (left, right), sign = nodes.children(base), 1 if nodes.is_call(base, algebra.ADD) else -1
            scales = (_Term(Product(), math.comb(exponent, n) * sign**n) for n in range(exponent + 1))
            return [scale * raised(left, exponent - n) * raised(right, n) for n, scale in enumerate(scales)]
        if len(product_of(base).parts) == 1 and self._parts(base) is None:
            return None
        return [raised(base, 1) * raised(base, exponent - 1)]

    def _fresh(self, node: Expr) -> Expr:
        """`node` with new variables for its reductions, so that it can be multiplied by itself."""
        taken = [variable.name for variable in self.context.extents]
        bound = [index for part in nodes.walk(node) if isinstance(part, Reduce) for index in part.indices]
        fresh = [self.context.distinct(i.name, self.context.extents[i], taken) for i in bound]
        return nodes.substitute(node, nodes.renaming(bound, fresh))

    def _apart(self, term: _Term) -> list[_Term] | None:
        """Over all its indices; or else over those of its patterns, with the others left to contract."""
        patterns = (background(part, self.context.facts, every_atom).varying for part in term.product.parts)
        sparse = nodes.free_indices(*(atom for varying in patterns for atom in varying.atoms()))
        tries = dict.fromkeys([term.indices, tuple(index for index in term.indices if index in sparse)])
        return next(filter(None, (self._corrected(term, indices) for indices in tries if indices)), None)

    def _corrected(self, term: _Term, indices: tuple[Variable, ...]) -> list[_Term] | None:
        inner, outer = term.product.separated(indices)
        total = less_exceptions(inner, indices, self.dtype, self.context)
        for way in (by_differences, by_overlaps):
            total = total or way(inner.expression(self.dtype), indices, self.context)
        if total is None:
            return None
        # Where thin tests leave no point, as for a label without members, `outer` may well be NaN.
        thin = Product(conditions=tuple(filter(bounds.confined, inner.conditions)))
        tests = (nodes.cast(self._count(thin, indices, INT64), BOOL),) if thin.parts and outer.parts else ()
        left = tuple(index for index in term.indices if index not in indices)
        if structure(self.context.support(inner.expression(self.dtype))).always:
            total = nodes.apply(algebra.FILLED, total)
        return [_Term(outer * Product((total,), conditions=tests), term.scale, left, (*term.closed, total))]

    def _count(self, tests: Product, indices: Collection[Variable], dtype: DType) -> Expr:
        own = tuple(index for index in nodes.free_indices(*tests.parts) if index in indices)
        ones = Reduce(algebra.SUM, own, tests.expression(dtype), dtype)
        return nodes.apply(algebra.FILLED, self._fresh(ones))
