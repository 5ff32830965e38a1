"""Builds expressions that have yet to be typed, as derivatives are."""

from functools import partial, reduce

from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import DType
from sparsec.ir.notation.nodes import Apply, Expr, Literal


def call(operator: Operator | str, *arguments: Expr | float) -> Expr:
    """An application of an operator, or of the binary one with that symbol."""
    parts = (Literal(a, dtypes.of_number(a)) if isinstance(a, int | float) else a for a in arguments)
    return Apply(algebra.BINARY[operator] if isinstance(operator, str) else operator, tuple(parts))


def cast(value: Expr, dtype: str) -> Expr:
    return Apply(algebra.CAST, (value,), DType(dtype))


def power(base: Expr, exponent: Expr) -> Expr:
    """A first power is left out, so that the planner sees the factors of its base."""
    return base if isinstance(exponent, Literal) and exponent.value == 1 else call("**", base, exponent)


def where(value: Expr, *conditions: Expr) -> Expr:
    return reduce(partial(call, algebra.WHERE), conditions, value)


def whole_body(body: Expr) -> tuple[Expr, list[Expr]]:
    """A reduction's body and its mask. Only the last `where` leaves points out, and others give zeros."""
    if isinstance(body, Apply) and body.operator is algebra.WHERE:
        return body.arguments[0], [body.arguments[1]]
    return body, []


def unmasked(value: Expr) -> tuple[Expr, list[Expr]]:
    """What lies beneath the `where`s at the top of `value`, and their conditions."""
    if isinstance(value, Apply) and value.operator is algebra.WHERE:
        inner, conditions = unmasked(value.arguments[0])
        return inner, [*conditions, value.arguments[1]]
    return value, []


def scaled(adjoint: Expr, symbol: str, factor: Expr | float) -> Expr:
    """Masks stay on the outside, so that a masked adjoint is zero even where its factor is not finite."""
    value, conditions = unmasked(adjoint)
    return where(call(symbol, value, factor), *conditions)
