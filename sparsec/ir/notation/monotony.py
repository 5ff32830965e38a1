"""Finds the part of an expression with which the whole rises or falls: `x[j]` in `exp(b[i] * x[j])`."""

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, ISFINITE
from sparsec.ir.notation.nodes import Apply, Expr


@frozen(slots=True)
class Monotone:
    """`value` rises or falls with its part `key`, which depends on one index alone. Without one, it is level.

    It can be NaN only towards an end of the keys' range, provided that the `premises` hold.
    """

    value: Expr
    key: Expr | None
    premises: tuple[Expr, ...] = ()

    def at(self, key: Expr) -> Expr:
        return self.value if self.key is None else nodes.replaced(self.value, self.key, key)


def monotone(value: Expr, index: Variable) -> Monotone | None:
    """Along `index`. Integers are not followed into, since they may wrap."""
    if not value.dtype.is_real or index not in nodes.free_indices(value):
        return Monotone(value, None) if value.dtype.is_real else None
    if nodes.free_indices(value) == (index,):
        return Monotone(value, value)
    moving = [part for part in nodes.children(value) if index in nodes.free_indices(part)]
    if not isinstance(value, Apply) or len(moving) > 1 or not _follows(value, moving[0]):
        return None
    inner = monotone(moving[0], index)
    return inner and Monotone(value, inner.key, inner.premises + _premises(value, moving[0]))


def _follows(node: Apply, part: Expr) -> bool:
    is_divisor = node.operator is algebra.DIVIDE and part is node.arguments[1]
    turns_at_zero = is_divisor or node.operator in (ABS, algebra.POWER)
    return node.operator.is_monotone and node.dtype.is_float and not turns_at_zero


def _premises(node: Apply, part: Expr) -> tuple[Expr, ...]:
    """A part that passes through zero would give NaN there, times infinity or over zero."""
    others = [argument for argument in node.arguments if argument is not part]
    if node.operator is algebra.MULTIPLY:
        return (Apply(ISFINITE, (others[0],), BOOL),)
    if node.operator is algebra.DIVIDE:
        return (nodes.apply(algebra.NOT_EQUAL, others[0], nodes.literal(0, node.dtype)),)
    return ()
