"""Spells out updates: `+=` and its kin, and `:=`, which replaces some points and keeps the rest.

y[to[e]] := x[e]    ->    y_last[to[e]] max= e + 1
                          y_new[to[e]] = x[e] where y_last[to[e]] == e + 1
                          y[i] = (y[i] where y_last[i] == 0) + y_new[i]
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from sparsec.frontend.derived import Fresh, with_own_variables
from sparsec.frontend.resolve import DIFFERENCE, QUOTIENT, REPLACE
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.dtypes import BOOL, UINT64, WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Reduce, Size
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.untyped import call, cast, where, whole_body


def desugar(statement: Statement, fresh: Fresh) -> list[Statement]:
    """Afterwards only a scatter has a combiner."""
    target, combiner = statement.target, statement.combiner
    if combiner is REPLACE:
        return _replacement(statement, fresh)
    if target.is_plain or statement.is_slice:
        value = statement.value if combiner is None else Apply(combiner.operator, (target, statement.value))
        return [replace(statement, value=value, combiner=None)]
    if combiner is DIFFERENCE or combiner is QUOTIENT:  # the inverse is taken in the type of the result
        value, conditions = whole_body(_mask_on_top(statement.value, target))
        monoid, identity = (algebra.SUM, 0) if combiner is DIFFERENCE else (algebra.PROD, 1)
        inverse = call(combiner.operator, call(algebra.LIKE, identity, target), value)
        statement = replace(statement, value=where(inverse, *conditions), combiner=monoid)
    previous = target.tensor if combiner else None
    return [replace(statement, combiner=statement.combiner or algebra.SUM, previous=previous)]


def whole_of(target: Access) -> Access:
    """All of a tensor, by new indices that are named as those of `target` are."""
    names: list[str] = []
    for dimension, index in enumerate(target.plain):
        names.append(numbered(index.name if index else f"d{dimension}", names))
    return replace(target, subscripts=tuple(Affine.of(Variable(name)) for name in names))


def _replacement(statement: Statement, fresh: Fresh) -> list[Statement]:
    target, name = statement.target, statement.target.tensor
    value, conditions = whole_body(_mask_on_top(statement.value, target))
    is_zero = nodes.is_zero(value)
    if target.is_plain:
        value = call(algebra.LIKE, value, target)
        if conditions:
            kept = where(target, call(algebra.INVERT, cast(conditions[0], BOOL)))
            value = kept if is_zero else call(algebra.SELECT, value, conditions[0], target)
        return [replace(statement, value=value, combiner=None, like=name)]

    whole, helpers, misses, wins = whole_of(target), [], [], []
    for dimensions in _independent_dimensions(target, conditions):
        if dimensions and not conditions and all(target.plain[d] for d in dimensions):  # a diagonal
            first, *others = (Coordinate(Affine.of(whole.variables[d])) for d in dimensions)
            misses += [call("!=", first, other) for other in others]
            continue
        last = Access(
            fresh(f"{name}_last"), tuple(target.subscripts[d] for d in dimensions), span=target.span
        )
        indices = nodes.free_indices(last)
        colliding = [index for index in indices if index not in target.plain]
        number = cast(call("+", _number_of(colliding), 1), UINT64)
        own = (c for c in conditions if set(nodes.free_indices(c)) <= set(indices))
        helpers.append(Statement(last, where(number, *own), algebra.MAX, like=name))
        misses.append(call("==", replace(last, subscripts=tuple(whole.subscripts[d] for d in dimensions)), 0))
        wins += [] if _are_told_apart(colliding, target) else [call("==", last, number)]

    total = where(whole, reduce(partial(call, algebra.OR), misses))
    if not is_zero:
        new = replace(target, tensor=fresh(f"{name}_new"))
        value = where(call(algebra.LIKE, value, target), *wins, *conditions)
        helpers.append(Statement(new, value, algebra.SUM, like=name))
        total = call("+", total, replace(whole, tensor=new.tensor))
    helpers = [replace(helper, serves=("a := that scatters", target.span)) for helper in helpers]
    return [*(with_own_variables(helper, False) for helper in helpers), Statement(whole, total, like=name)]


def _independent_dimensions(target: Access, conditions: Sequence[Expr]) -> list[list[int]]:
    """Those that tell which points are replaced, in groups that share no index: a block is rows by columns.

    A dimension that each point takes whole is in none.
    """
    scattering = (s for s, index in zip(target.subscripts, target.plain, strict=True) if not index)
    tested = set(nodes.free_indices(*conditions))
    telling = {None, *nodes.variables_of(*scattering), *tested}
    dimensions = [d for d, i in enumerate(target.plain) if i in telling or target.plain.count(i) > 1]
    indices = {d: set(nodes.variables_of(target.subscripts[d])) for d in dimensions}
    groups: list[set[Variable]] = []
    for own in filter(None, [*indices.values(), tested]):
        groups = [*(group for group in groups if not group & own), own.union(*(g for g in groups if g & own))]
    if len(groups) < 2:
        return [dimensions]
    return [[d for d in dimensions if indices[d] <= group] for group in groups]


def _mask_on_top(value: Expr, target: Access) -> Expr:
    """An implicit sum may have taken in a condition that does not depend on its indices."""
    if isinstance(value, Reduce) and value.implicit:
        body, conditions = whole_body(value.body)
        if conditions and set(nodes.free_indices(*conditions)) <= set(nodes.free_indices(target)):
            return where(replace(value, body=body), *conditions)
    return value


def _number_of(indices: Sequence[Variable]) -> Expr:
    """The place of a point among all, in the order in which NumPy visits them."""
    number: Expr = Literal(0, WEAK_INT)
    for place, index in enumerate(indices):
        coordinate = Coordinate(Affine.of(index))
        number = call("+", call("*", number, Size(index)), coordinate) if place else coordinate
    return number


def _are_told_apart(indices: Sequence[Variable], target: Access) -> bool:
    """Whether each of `indices` has an affine subscript to itself, so that no two points collide."""
    affine = (subscript for subscript in target.subscripts if isinstance(subscript, Affine))
    return {(index,) for index in indices} <= {tuple(v for v in s.variables if v in indices) for s in affine}
