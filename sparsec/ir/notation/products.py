"""Products as lists of factors, and sums of products as one reduction."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import partial

from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Apply, Expr, Reduce


@frozen(slots=True)
class Product:
    factors: tuple[Expr, ...] = ()
    denominators: tuple[Expr, ...] = ()
    conditions: tuple[Expr, ...] = ()

    @property
    def parts(self) -> tuple[Expr, ...]:
        return self.factors + self.denominators + self.conditions

    def __mul__(self, other: "Product") -> "Product":
        denominators, conditions = self.denominators + other.denominators, self.conditions + other.conditions
        return Product(self.factors + other.factors, denominators, conditions)

    def without(self, other: "Product") -> "Product | None":
        """What is left once the parts of `other` are taken out, if it has them all."""
        pairs = (self.factors, other.factors), (self.denominators, other.denominators)
        if not all(Counter(theirs) <= Counter(ours) for ours, theirs in pairs):
            return None
        factors, denominators = list(self.factors), list(self.denominators)
        for own, taken in ((factors, other.factors), (denominators, other.denominators)):
            for part in taken:
                own.remove(part)
        left = tuple(condition for condition in self.conditions if condition not in other.conditions)
        has_all = set(other.conditions) <= set(self.conditions)
        return Product(tuple(factors), tuple(denominators), left) if has_all else None

    def separated(self, indices: Collection[Variable]) -> tuple["Product", "Product"]:
        """The parts that use one of `indices`, and the others."""

        def chosen(wanted: bool) -> Iterator[tuple[Expr, ...]]:
            for group in (self.factors, self.denominators, self.conditions):
                yield tuple(p for p in group if set(indices).isdisjoint(nodes.free_indices(p)) != wanted)

        return Product(*chosen(True)), Product(*chosen(False))

    def replacing(self, old: Expr, new: Expr) -> "Product":
        """In its factors and denominators."""
        change = partial(nodes.replaced, old=old, new=new)
        return Product(
            tuple(map(change, self.factors)), tuple(map(change, self.denominators)), self.conditions
        )

    def flattened(self) -> "Product":
        """With each denominator's own factors and denominators in its place."""
        flat = replace(self, denominators=())
        for part in self.denominators:
            own = product_of(part)
            flat *= (
                Product(denominators=(part,)) if own.conditions else Product(own.denominators, own.factors)
            )
        return flat

    def cast(self, dtype: DType) -> "Product":
        factors, denominators = (
            tuple(nodes.cast(part, dtype) for part in group) for group in (self.factors, self.denominators)
        )
        return Product(factors, denominators, self.conditions)

    def expression(self, dtype: DType) -> Expr:
        factors = self.factors or (nodes.literal(1, dtype),)
        value = nodes.fold(algebra.DIVIDE, nodes.fold(algebra.MULTIPLY, *factors), *self.denominators)
        return nodes.where(value, *self.conditions)


def product_of(value: Expr) -> Product:
    if isinstance(value, Apply):
        first, last = value.arguments[0], value.arguments[-1]
        if value.operator is algebra.MULTIPLY:
            return product_of(first) * product_of(last)
        if value.operator is algebra.DIVIDE:
            return product_of(first) * Product(denominators=(last,))
        if value.operator is algebra.WHERE:
            return product_of(first) * Product(conditions=tuple(nodes.conjuncts(last)))
        if is_widening(value):
            return product_of(first).cast(value.dtype)
    return Product((value,))


def terms_of(value: Expr) -> list[Expr]:
    """What `value` adds up, without signs and casts."""
    if nodes.is_call(value, algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE, algebra.CAST):
        return [term for argument in nodes.children(value) for term in terms_of(argument)]
    return [value]


def is_widening(node: Expr) -> bool:
    """Whether it is a cast after which a sum or a product may as well be taken, but for rounding."""
    narrow = nodes.children(node)[0].dtype if nodes.is_call(node, algebra.CAST) else None
    return narrow is not None and narrow.is_inexact and dtypes.promote(narrow, node.dtype) == node.dtype


def gather_sums(value: Expr, explicit: bool = False) -> Expr:
    """`value` with a sum at its top widened over the factors around it: `a * sum(j, e)` is `sum(j, a * e)`.

    Only if `explicit` does an explicit sum take in its factors; or any sum a cast, or a denominator, which
    could turn one infinity into the difference of two.
    """
    if isinstance(value, Reduce) and value.monoid is algebra.SUM:
        inner = gather_sums(value.body, explicit)
        if isinstance(inner, Reduce) and inner.monoid is algebra.SUM:
            return Reduce(algebra.SUM, value.indices + inner.indices, inner.body, value.dtype, value.implicit)
    if explicit and is_widening(value):
        inner = gather_sums(nodes.children(value)[0], explicit)
        if isinstance(inner, Reduce) and inner.monoid is algebra.SUM:
            return replace(inner, body=nodes.cast(inner.body, value.dtype), dtype=value.dtype)
    linear = (algebra.MULTIPLY, algebra.WHERE, *([algebra.DIVIDE] if explicit else []))
    if not isinstance(value, Apply) or value.operator not in linear:
        return value
    masks = value.operator is algebra.WHERE
    sides = value.arguments if value.operator is algebra.MULTIPLY else value.arguments[:1]
    arguments = [gather_sums(side, explicit) for side in sides]
    reductions = ((n, a) for n, a in enumerate(arguments) if isinstance(a, Reduce))
    sums = [(n, a) for n, a in reductions if a.monoid is algebra.SUM and (a.implicit or explicit or masks)]
    if len(sums) != 1:
        return value
    number, total = sums[0]
    arguments = [total.body if n == number else a for n, a in enumerate(value.arguments)]
    if set(total.indices) & set(nodes.free_indices(arguments[1 - number])):
        return value
    if masks:
        body = nodes.where(*arguments)
    else:
        body = _prepended(*arguments) if number else nodes.apply(value.operator, *arguments)
    return Reduce(algebra.SUM, total.indices, body, total.dtype, total.implicit)


def _prepended(factor: Expr, product: Expr) -> Expr:
    """`a * (b * c)` as `a * b * c`, the way it was written before the sum was placed."""
    if isinstance(product, Apply) and product.operator is algebra.MULTIPLY:
        factor, product = _prepended(factor, product.arguments[0]), product.arguments[1]
    return nodes.apply(algebra.MULTIPLY, factor, product)
