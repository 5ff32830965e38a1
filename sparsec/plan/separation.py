"""Takes a function of an outer sum or product apart, so that a sum can take its sides one at a time.

    exp(x[i] + z[j])     ->    exp(x[i]) * exp(z[j])
    sqrt(x[i] * z[j])    ->    sqrt(x[i]) * sqrt(z[j])
    log(x[i] / z[j])     ->    log(x[i]) - log(z[j])

A side may overflow or be negative where the whole is not, so that is tested.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, EXP, LOG, LOG2, LOG10, SQRT
from sparsec.ir.notation.intervals import interval
from sparsec.ir.notation.nodes import Apply, Expr, Literal, Reduce, apply
from sparsec.ir.notation.products import product_of
from sparsec.ir.notation.support import traversable
from sparsec.plan.promotion import promoted

_LOGARITHMS, _POWERS = (LOG, LOG2, LOG10), (SQRT, ABS, algebra.POWER)
_Apart = tuple[Expr, list[Expr]]  # with the tests of whether that is wrong


def apart(value: Expr, indices: list[Variable], context: Context) -> _Apart:
    """The `value` of a sum over `indices`."""
    covers = traversable(context.sparing(context.support(value))).required
    calls = (part for part in nodes.walk(value) if isinstance(part, Apply) and part.dtype.is_float)
    wide = (call for call in calls if not context.is_covered(call, *covers) and not nodes.has_reduction(call))
    whole, doubts = product_of(value), list[Expr]()
    for call in dict.fromkeys(call for call in wide if {*indices} & {*nodes.free_indices(call)}):
        is_exponential = call.operator is EXP
        if found := _of_sum(call, _degree(value), context) if is_exponential else _of_product(call, context):
            changed = whole.replacing(call, found[0])
            # Below the line, an exponential that underflows is no harmless zero.
            whole = replace(changed, denominators=whole.denominators) if is_exponential else changed
            doubts += found[1]
    return (value if whole == product_of(value) else whole.expression(value.dtype)), doubts


def _of_sum(call: Apply, degree: float, context: Context) -> _Apart | None:
    found = _by_indices(_terms(call.arguments[0]), context)
    sides = [nodes.fold(algebra.ADD, *terms) for terms in found.values()]
    if sum(len(own) == 1 for own in found) < 2 or not all(_is_cheap(side, context) for side in sides):
        return None
    product = nodes.fold(algebra.MULTIPLY, *(apply(EXP, side) for side in sides))
    return product, [_anywhere(_overflows(side, len(sides) * degree), context) for side in sides]


def _of_product(call: Apply, context: Context) -> _Apart | None:
    argument, *exponent = call.arguments
    if call.operator not in (*_LOGARITHMS, *_POWERS) or argument.dtype != call.dtype:
        return None
    if any(isinstance(power, Literal) and power.value in range(1, 2**8) for power in exponent):
        return None  # it is multiplied out, whatever the signs
    argument, doubts = promoted(argument, context)
    whole = product_of(argument).flattened()
    groups = (_by_indices(parts, context) for parts in (whole.factors, whole.denominators))
    above, below = ([nodes.fold(algebra.MULTIPLY, *parts) for parts in own.values()] for own in groups)
    tested = [side for side in (*above, *below) if _is_cheap(side, context)]
    spans = {frozenset(context.long_indices(side)) for side in (*above, *below)} - {frozenset()}
    untested = len(above) + len(below) - len(tested)
    if whole.conditions or nodes.free_indices(*exponent) or len(spans) < 2 or untested > 1:
        return None
    # One negative side gives NaN either way, unless another is zero.
    test, zero = algebra.LESS_EQUAL if untested else algebra.LESS, nodes.literal(0, call.dtype)
    signed = (side for side in tested if untested or interval(side, context.intervals).low < 0)
    doubts += (_anywhere(apply(test, side, zero), context) for side in signed if call.operator is not ABS)
    first, rest = ([apply(call.operator, side, *exponent) for side in sides] for sides in (above, below))
    if call.operator in _LOGARITHMS:
        return nodes.fold(algebra.SUBTRACT, nodes.fold(algebra.ADD, *first), *rest), doubts
    return nodes.fold(algebra.DIVIDE, nodes.fold(algebra.MULTIPLY, *first), *rest), doubts


def _by_indices(parts: Iterable[Expr], context: Context) -> dict[frozenset[Variable], list[Expr]]:
    found: dict[frozenset[Variable], list[Expr]] = {}
    for part in parts:
        found.setdefault(frozenset(context.long_indices(part)), []).append(part)
    return found


def _is_cheap(side: Expr, context: Context) -> bool:
    return context.is_covered(side, *traversable(context.support(side)).required)


def _anywhere(test: Expr, context: Context) -> Expr:
    indices = nodes.free_indices(test)
    found = Reduce(algebra.ANY, indices, test, BOOL)
    return nodes.substitute(found, context.twins(indices)) if indices else test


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


def _overflows(side: Expr, count: float) -> Expr:
    """Whether it exceeds its share of the exponents, unless it is a mask that gives zero anyway."""
    most = math.log(np.finfo(side.dtype).max)
    is_moderate = apply(algebra.LESS, apply(ABS, side), nodes.literal(0.8 * most / count, side.dtype))
    is_mask = apply(algebra.LESS, side, nodes.literal(-3 * most, side.dtype))
    return apply(algebra.INVERT, apply(algebra.OR, is_moderate, is_mask))
