"""Takes a function of an outer sum or product apart, so that a sum can take its sides one at a time.

    exp(x[i] + z[j])     ->    exp(x[i]) * exp(z[j])
    sqrt(x[i] * z[j])    ->    sqrt(x[i]) * sqrt(z[j])
    log(x[i] / z[j])     ->    log(x[i]) - log(z[j])

A side may overflow or be negative where the whole is not, so that is tested.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, EXP, LOG, LOG2, LOG10, SQRT
from sparsec.ir.notation.intervals import interval
from sparsec.ir.notation.nodes import Apply, Expr, Literal, Reduce, apply
from sparsec.ir.notation.products import is_widening, product_of
from sparsec.plan.promotion import promoted

WHOLE_POWERS = (2, 3, 4)  # these are multiplied out, whatever the signs
_LOGARITHMS, _POWERS = (LOG, LOG2, LOG10), (SQRT, ABS, algebra.POWER)
_Apart = tuple[Expr, list[Expr]]  # with the tests of whether that is wrong


def apart(value: Expr, indices: list[Variable], context: Context) -> _Apart:
    """The `value` of a sum over `indices`."""
    support, doubts = context.support(value), list[Expr]()
    has_tests = any(nodes.is_call(part, algebra.WHERE, algebra.SELECT) for part in nodes.walk(value))

    def is_wide(call: Apply) -> bool:
        is_summed = not {*indices}.isdisjoint(nodes.free_indices(call)) and not nodes.has_reduction(call)
        # The tests read each side whole, but a subscript may be in range only where it is guarded.
        is_whole = (support.always and not has_tests) or all(a.is_plain for a in nodes.accesses(call))
        return call.dtype.is_float and is_summed and is_whole and not context.is_paid(call, value)

    def separated(call: Apply, is_divisor: bool) -> Expr:
        # In a divisor, an exponential that underflows is no harmless zero.
        if not is_wide(call) or (is_divisor and call.operator is EXP):
            return call
        of_call = _of_sum if call.operator is EXP else _of_product
        sides, tests = of_call(call, _degree(value), context) or (call, [])
        doubts.extend(tests)
        return sides

    return _in_polynomial(value, separated), list(dict.fromkeys(doubts))


def has_more_logarithms(separated: Expr, value: Expr) -> bool:
    """Whether one came apart. The sum then has large terms where the written ones may be small."""
    new, old = (
        {part for part in nodes.walk(e) if nodes.is_call(part, *_LOGARITHMS)} for e in (separated, value)
    )
    return not new <= old


def _in_polynomial(node: Expr, change: Callable[[Apply, bool], Expr], is_divisor: bool = False) -> Expr:
    """With `change` made to the calls that expansion reaches. A test or a root would magnify the rounding."""
    within = partial(_in_polynomial, change=change, is_divisor=is_divisor)
    match node:
        case Apply(algebra.DIVIDE, (above, below)):
            return replace(node, arguments=(within(above), within(below, is_divisor=True)))
        case Apply(algebra.WHERE, (body, test)):
            return replace(node, arguments=(within(body), test))
        case Apply(algebra.SELECT, (first, test, last)):
            return replace(node, arguments=(within(first), test, within(last)))
        case Apply(algebra.POWER, (base, Literal(exponent) as power)) if exponent in WHOLE_POWERS:
            return replace(node, arguments=(within(base), power))
        case Apply(algebra.ADD | algebra.SUBTRACT) | Reduce(algebra.SUM):
            return node if is_divisor else nodes.map_children(node, within)
        case Apply(algebra.MULTIPLY | algebra.NEGATIVE):
            return nodes.map_children(node, within)
        case Apply():
            return nodes.map_children(node, within) if is_widening(node) else change(node, is_divisor)
    return node


def _of_sum(call: Apply, degree: float, context: Context) -> _Apart | None:
    found = _by_indices(_terms(call.arguments[0]), context)
    sides = [nodes.fold(algebra.ADD, *terms) for terms in found.values()]
    if sum(len(own) == 1 for own in found) < 2 or not all(map(context.is_cheap, sides)):
        return None
    product = nodes.fold(algebra.MULTIPLY, *(apply(EXP, side) for side in sides))
    tests = (_overflows(side, len(sides) * degree, unless=_is_mask(side)) for side in sides)
    return product, [_anywhere(test, context) for test in tests]


def _of_product(call: Apply, degree: float, context: Context) -> _Apart | None:
    argument, *exponent = call.arguments
    if call.operator not in (*_LOGARITHMS, *_POWERS) or argument.dtype != call.dtype:
        return None
    argument, doubts = promoted(argument, context)
    whole = product_of(argument).flattened()
    groups = (_by_indices(parts, context) for parts in (whole.factors, whole.denominators))
    above, below = ([nodes.fold(algebra.MULTIPLY, *parts) for parts in own.values()] for own in groups)
    spans = {frozenset(context.long_indices(side)) for side in (*above, *below)} - {frozenset()}
    if whole.conditions or nodes.free_indices(*exponent) or len(spans) < 2:
        return None
    if (tests := _strays(call, above, below, degree, context)) is None:
        return None
    doubts += (_anywhere(test, context) for test in tests)
    first, rest = ([apply(call.operator, side, *exponent) for side in sides] for sides in (above, below))
    if call.operator in _LOGARITHMS:
        return nodes.fold(algebra.SUBTRACT, nodes.fold(algebra.ADD, *first), *rest), doubts
    return nodes.fold(algebra.DIVIDE, nodes.fold(algebra.MULTIPLY, *first), *rest), doubts


def _strays(
    call: Apply, above: list[Expr], below: list[Expr], degree: float, context: Context
) -> list[Expr] | None:
    """The tests of whether a side cannot be taken alone; or None if they would cost all pairs."""
    sides = [*above, *below]
    tested, zero = [side for side in sides if context.is_cheap(side)], nodes.literal(0, call.dtype)
    untested = len(sides) - len(tested)
    if untested > (0 if _is_steep(call) else 1):
        return None
    if _is_steep(call):  # a negative side fails this test too
        logarithms = {side: apply(algebra.MULTIPLY, call.arguments[1], apply(LOG, side)) for side in tested}
        count = len(sides) * degree
        return [_overflows(e, count, apply(algebra.EQUAL, side, zero)) for side, e in logarithms.items()]
    if call.operator is ABS:
        return []
    if untested:  # beside positive sides it has the sign of the whole, and so gives NaN when that does
        return [apply(algebra.LESS_EQUAL, side, zero) for side in tested]
    signed = (side for side in tested if side in below or interval(side, context.intervals).low < 0)
    # A divisor of -0.0 makes the whole negative.
    return [apply(algebra.LESS_EQUAL if side in below else algebra.LESS, side, zero) for side in signed]


def _is_steep(node: Expr) -> bool:
    """Whether it is a power that may leave the range of its type."""
    power = nodes.children(node)[1] if nodes.is_call(node, algebra.POWER) else None
    return power is not None and not (isinstance(power, Literal) and abs(power.value) <= 1)


def _by_indices(parts: Iterable[Expr], context: Context) -> dict[frozenset[Variable], list[Expr]]:
    found: dict[frozenset[Variable], list[Expr]] = {}
    for part in parts:
        found.setdefault(frozenset(context.long_indices(part)), []).append(part)
    return found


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
    """How many exponentials and steep powers a term multiplies at most, once it is multiplied out."""
    match node:
        case Apply(algebra.MULTIPLY | algebra.DIVIDE, parts):
            return sum(map(_degree, parts))
        case Apply(algebra.POWER, (base, Literal(exponent))) if exponent in WHOLE_POWERS:
            return _degree(base) * abs(exponent)
    is_counted = nodes.is_call(node, EXP) or _is_steep(node)
    return 1 if is_counted else max(map(_degree, nodes.children(node)), default=0)


def _overflows(exponent: Expr, count: float, unless: Expr) -> Expr:
    """Whether it exceeds its share of what `exp` can take."""
    share = nodes.literal(0.8 * _most_exponent(exponent) / count, exponent.dtype)
    return apply(algebra.INVERT, apply(algebra.OR, apply(algebra.LESS, apply(ABS, exponent), share), unless))


def _is_mask(exponent: Expr) -> Expr:
    """Whether it gives zero whatever is added to it."""
    return apply(algebra.LESS, exponent, nodes.literal(-3 * _most_exponent(exponent), exponent.dtype))


def _most_exponent(node: Expr) -> float:
    return math.log(np.finfo(node.dtype).max)
