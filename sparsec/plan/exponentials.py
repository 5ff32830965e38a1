"""Takes `exp(x[i] + z[j])` apart into `exp(x[i]) * exp(z[j])`, which a sum can then take one at a time.

A part may overflow where the whole does not, so that is tested.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, EXP
from sparsec.ir.notation.nodes import Apply, Expr, Literal, Reduce, apply
from sparsec.ir.notation.products import product_of
from sparsec.ir.notation.support import traversable


def apart(value: Expr, indices: list[Variable], context: Context) -> tuple[Expr, list[Expr]]:
    """A sum's `value` with its exponentials as products, and the tests of whether that would be wrong."""
    covers = traversable(context.sparing(context.support(value))).required
    wide = (part for part in nodes.walk(value) if nodes.is_call(part, EXP) and part.dtype.is_float)
    whole, doubts = product_of(value), list[Expr]()
    for power in dict.fromkeys(part for part in wide if not context.is_covered(part, *covers)):
        if not (groups := _groups(nodes.children(power)[0], indices, context)):
            continue
        product = nodes.fold(algebra.MULTIPLY, *(apply(EXP, group) for group in groups))
        whole = replace(
            whole, factors=tuple(nodes.replaced(factor, power, product) for factor in whole.factors)
        )
        doubts += (_overflows(group, len(groups) * _degree(value), context) for group in groups)
    return whole.expression(value.dtype) if doubts else value, doubts


def _groups(exponent: Expr, indices: list[Variable], context: Context) -> list[Expr]:
    """Its terms by their long indices, if two indices have terms of their own and none costs all pairs."""
    found: dict[frozenset[Variable], list[Expr]] = {}
    for term in _terms(exponent):
        found.setdefault(frozenset(context.long_indices(term)), []).append(term)
    groups = [nodes.fold(algebra.ADD, *terms) for terms in found.values()]
    is_cheap = all(context.is_covered(g, *traversable(context.support(g)).required) for g in groups)
    is_summed = not set(indices).isdisjoint(nodes.free_indices(exponent))
    is_outer = sum(len(own) == 1 for own in found) > 1
    return groups if is_cheap and is_summed and is_outer and not nodes.has_reduction(exponent) else []


def _terms(node: Expr) -> Iterator[Expr]:
    """What it adds up, each with its sign and with the scalars that scale them all."""
    match node:
        case Apply(algebra.ADD, (a, b)):
            yield from (*_terms(a), *_terms(b))
        case Apply(algebra.SUBTRACT, (a, b)):
            yield from (*_terms(a), *(apply(algebra.NEGATIVE, term) for term in _terms(b)))
        case Apply(algebra.NEGATIVE, (a,)):
            yield from (apply(algebra.NEGATIVE, term) for term in _terms(a))
        case Apply(algebra.MULTIPLY | algebra.DIVIDE, (a, scale)) if not nodes.free_indices(scale):
            yield from (apply(node.operator, term, scale) for term in _terms(a))
        case Apply(algebra.MULTIPLY, (scale, a)) if not nodes.free_indices(scale):
            yield from (apply(algebra.MULTIPLY, scale, term) for term in _terms(a))
        case _:
            yield node


def _degree(node: Expr) -> float:
    """How many exponentials a term multiplies at most, once it is multiplied out."""
    match node:
        case Apply(algebra.MULTIPLY | algebra.DIVIDE, parts):
            return sum(map(_degree, parts))
        case Apply(algebra.POWER, (base, Literal(exponent))):
            return _degree(base) * max(1, abs(exponent))
    return 1 if nodes.is_call(node, EXP) else max(map(_degree, nodes.children(node)), default=0)


def _overflows(group: Expr, count: float, context: Context) -> Expr:
    """Whether it exceeds its share of the exponents anywhere, unless it is a mask that gives zero anyway."""
    most = math.log(np.finfo(group.dtype).max)
    is_moderate = apply(algebra.LESS, apply(ABS, group), nodes.literal(0.8 * most / count, group.dtype))
    is_mask = apply(algebra.LESS, group, nodes.literal(-3 * most, group.dtype))
    fails, indices = apply(algebra.INVERT, apply(algebra.OR, is_moderate, is_mask)), nodes.free_indices(group)
    return (
        nodes.substitute(Reduce(algebra.ANY, indices, fails, BOOL), context.twins(indices))
        if indices
        else fails
    )
