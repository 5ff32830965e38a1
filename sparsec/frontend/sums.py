"""Gives each implicit sum its scope, once and before any loop exists."""

from collections.abc import Collection
from dataclasses import replace

from sparsec.errors import NotationError, pointing
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import WEAK_INT
from sparsec.ir.notation.nodes import (
    Apply,
    Expr,
    Literal,
    Reduce,
    children,
    free_indices,
    is_call,
    map_children,
    walk,
)
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Statement

_PRODUCTS = (algebra.MULTIPLY, algebra.DIVIDE, algebra.WHERE)


@frozen(slots=True)
class _Factor:
    role: Operator  # how it joins the product: it multiplies, divides or masks
    value: Expr


def make_explicit(value: Expr, kept: Collection[Variable]) -> Expr:
    """`value`, with a sum placed for each free index that is not in `kept`."""
    return _place(value, [name for name in free_indices(value) if name not in kept])


def unexpected_sum(statement: Statement) -> str | None:
    """A warning for `d[i] min= A[i,j] + d[j]`, which looks like a minimum over j, and is a sum."""
    combiner, kept = statement.combiner, free_indices(statement.target)
    if combiner is None or not combiner.idempotent:
        return None
    sums = (n for n in walk(make_explicit(statement.value, kept)) if isinstance(n, Reduce) and n.implicit)
    for node in sums:
        factors = [factor.value for factor in _factors(node.body) if factor.role is not algebra.WHERE]
        for index in node.indices:
            if sum(index in free_indices(factor) for factor in factors) == 1:  # so it is no contraction
                message = (
                    f"{combiner.name}= meets only the old value, so {index} is summed over; "
                    f"write {combiner.name}({index}, ...) on the right, or sum({index}, ...) if that is meant"
                )
                return pointing(message, statement.target.span)
    return None


def _sum(indices: list[Variable], body: Expr) -> Expr:
    return Reduce(algebra.SUM, tuple(indices), body, implicit=True) if indices else body


def _place(node: Expr, candidates: Collection[Variable]) -> Expr:
    indices = [name for name in free_indices(node) if name in candidates]
    if not indices:
        return node
    is_sum = isinstance(node, Reduce) and node.monoid is algebra.SUM
    if is_sum or is_call(node, algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE):
        return map_children(node, lambda child: _place(child, indices))
    if is_call(node, *_PRODUCTS):
        return _place_in_product(node, indices)
    if isinstance(node, Apply | Reduce):
        for name in indices:
            users = [child for child in children(node) if name in free_indices(child)]
            if len(users) == 1:
                raise _ambiguous(node, users[0], name)
    return _sum(indices, node)


def _ambiguous(node: Apply | Reduce, argument: Expr, index: Variable) -> NotationError:
    try:
        summed = _place(argument, [index])  # over just the terms that use the index
    except NotationError:
        summed = _sum([index], argument)
    outside = show(_sum([index], node))
    inside = show(map_children(node, lambda child: summed if child is argument else child))
    message = f"the sum over {index.name} has two readings here; write {inside} or {outside}"
    return NotationError(pointing(message, node.span))


def _factors(node: Expr, indices: Collection[Variable] = ()) -> list[_Factor]:
    """To part a group could change its type.

    So a quotient stays whole if a sum over `indices` would part it, and a group if no such sum enters it.
    """
    if not isinstance(node, Apply) or node.operator not in _PRODUCTS:
        return [_Factor(algebra.MULTIPLY, node)]
    left, right = node.arguments
    above, below = (any(name in indices for name in free_indices(side)) for side in (left, right))
    if node.operator is algebra.DIVIDE and below and not above:
        return [_Factor(algebra.MULTIPLY, node)]
    is_group = indices and not below and is_call(right, algebra.MULTIPLY)
    is_parted = node.operator is algebra.MULTIPLY and not is_group
    others = _factors(right, indices) if is_parted else [_Factor(node.operator, right)]
    return _factors(left, indices) + others


def _descend(node: Expr, indices: list[Variable]) -> Expr:
    """Move each sum into the one factor that uses its index, leaving the product's shape alone."""
    if not isinstance(node, Apply) or node.operator not in _PRODUCTS:
        return _place(node, indices)
    left, right = node.arguments
    if node.operator is algebra.MULTIPLY:
        right = _descend(right, indices)
    elif stuck := [name for name in free_indices(right) if name in indices]:
        raise _ambiguous(node, right, stuck[0])
    return replace(node, arguments=(_descend(left, indices), right))


def _place_in_product(node: Expr, indices: list[Variable]) -> Expr:
    lone = [name for name, cover in _covers(_factors(node), indices).items() if len(cover) == 1]
    node, shared = _descend(node, lone), [name for name in indices if name not in lone]
    factors = _factors(node, shared)
    covers = _nested({name: _with_value(cover, factors) for name, cover in _covers(factors, shared).items()})
    if all(len(cover) == len(factors) for cover in covers.values()):
        return _sum(list(covers), node)
    groups = {frozenset([n]): factor for n, factor in enumerate(factors)}
    for cover in sorted(dict.fromkeys(covers.values()), key=len):
        members = sorted((group for group in groups if group <= cover), key=min)
        body = _product([groups.pop(group) for group in members])
        groups[cover] = _Factor(algebra.MULTIPLY, _sum([i for i in covers if covers[i] == cover], body))
    return _product([groups[group] for group in sorted(groups, key=min)])


def _covers(factors: list[_Factor], indices: list[Variable]) -> dict[Variable, frozenset[int]]:
    """The numbers of the factors that use each index."""
    uses = [free_indices(factor.value) for factor in factors]
    return {name: frozenset(n for n, used in enumerate(uses) if name in used) for name in indices}


def _with_value(cover: frozenset[int], factors: list[_Factor]) -> frozenset[int]:
    """Masks alone would be summed to a count, whose type is not that of the factor that they mask."""
    if any(factors[n].role is not algebra.WHERE for n in cover):
        return cover
    return cover | {max(n for n in range(min(cover)) if factors[n].role is algebra.MULTIPLY)}


def _nested(covers: dict[Variable, frozenset[int]]) -> dict[Variable, frozenset[int]]:
    """Widen covers that overlap to their union, until any two are nested or disjoint."""
    for a in covers.values():
        for b in covers.values():
            if a & b and not (a <= b or b <= a):
                return _nested({name: a | b if cover in (a, b) else cover for name, cover in covers.items()})
    return covers


def _product(factors: list[_Factor]) -> Expr:
    first = next((factor for factor in factors if factor.role is algebra.MULTIPLY), None)
    result = first.value if first else Literal(1, WEAK_INT)
    for factor in factors:
        if factor is not first:
            result = Apply(factor.role, (result, factor.value))
    return result
