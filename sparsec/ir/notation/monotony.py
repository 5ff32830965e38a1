"""Finds the part of an expression with which the whole rises or falls: `x[j]` in `exp(b[i] * x[j])`."""

from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import BOOL, FLOAT64, UINT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, ISFINITE
from sparsec.ir.notation.nodes import Apply, Expr

_WRAPPING = (algebra.ADD, algebra.SUBTRACT, algebra.MULTIPLY, algebra.NEGATIVE, algebra.CAST)


@frozen(slots=True)
class Monotone:
    """`value` rises or falls with its part `key`, which depends on one index alone. Without one, it is level.

    That holds, and it is not NaN, between any two keys at which it is sound.
    """

    value: Expr
    key: Expr | None
    premises: tuple[Expr, ...] = ()

    def at(self, key: Expr) -> Expr:
        return self._with(key, self.value)

    def is_sound_at(self, key: Expr) -> list[Expr]:
        is_number = nodes.apply(algebra.EQUAL, self.value, self.value)
        return [self._with(key, test) for test in (is_number, *self.premises)]

    def _with(self, key: Expr, node: Expr) -> Expr:
        return node if self.key is None else nodes.replaced(node, self.key, key)


def monotone(value: Expr, index: Variable) -> Monotone | None:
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
    return node.operator.is_monotone and not turns_at_zero and node.dtype is not UINT64


def _premises(node: Apply, part: Expr) -> tuple[Expr, ...]:
    """Integers must not wrap. A float that passes through zero is NaN there, times infinity or over zero."""
    others = [argument for argument in node.arguments if argument is not part]
    if not node.dtype.is_float:
        return _fits(node) if node.operator in _WRAPPING else ()
    if node.operator is algebra.MULTIPLY:
        return (Apply(ISFINITE, (others[0],), BOOL),)
    if node.operator is algebra.DIVIDE:
        return (nodes.apply(algebra.NOT_EQUAL, others[0], nodes.literal(0, node.dtype)),)
    return ()


def _fits(node: Apply) -> tuple[Expr, ...]:
    """As floats tell, with room for their rounding."""
    arguments = [nodes.cast(argument, FLOAT64) for argument in node.arguments]
    rough = arguments[0] if node.operator is algebra.CAST else nodes.apply(node.operator, *arguments)
    low, high = (nodes.literal(end * (1 - 1e-9), FLOAT64) for end in dtypes.bounds(node.dtype))
    return nodes.apply(algebra.LESS_EQUAL, low, rough), nodes.apply(algebra.LESS_EQUAL, rough, high)
