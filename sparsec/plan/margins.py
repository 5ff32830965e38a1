"""What a test of a difference implies for one of its sides: `abs(a - x[j]) < r` keeps `x[j]` near `a`.

Differences round and wrap. So a bound lies a little further out, and the test still decides.
"""

from collections.abc import Iterator

import numpy as np

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.algebra import ADD, AND, GREATER_EQUAL, LESS, MULTIPLY, SELECT, SUBTRACT
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import FLOAT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.nodes import Expr, Reduce, apply


@frozen(slots=True)
class Margin:
    """`key` is at most `centre + radius` if this is a stop, and else at least `centre - radius`."""

    key: Expr
    is_stop: bool
    centre: Expr
    radius: Expr  # in float64

    def bound(self, context: Context) -> Expr:
        """In the type of the key, which has one index. Where a difference might overflow, it admits all."""
        dtype, centre = self.key.dtype, nodes.cast(self.centre, FLOAT64)
        scale = apply(ADD, apply(ABS, centre), apply(ABS, self.radius))
        slack = apply(MULTIPLY, scale, _float(4 * np.finfo(dtype if dtype.is_float else FLOAT64).eps))
        bound = nodes.cast(
            apply(ADD if self.is_stop else SUBTRACT, centre, apply(ADD, self.radius, slack)), dtype
        )
        beyond = nodes.identity(algebra.MIN if self.is_stop else algebra.MAX, dtype)
        if dtype.is_float:  # a bound that is NaN admits nothing, as the test then does
            return apply(SELECT, beyond, apply(GREATER_EQUAL, scale, _float(np.finfo(dtype).max / 4)), bound)
        indices, limit = nodes.free_indices(self.key), _float(np.iinfo(dtype).max / 2)
        largest = Reduce(algebra.MAX, indices, apply(ABS, nodes.cast(self.key, FLOAT64)), FLOAT64)
        sizes = nodes.substitute(largest, context.twins(indices)), scale
        return apply(SELECT, bound, apply(AND, *(apply(LESS, size, limit) for size in sizes)), beyond)


def margins(less: Expr, more: Expr) -> Iterator[Margin]:
    """Those that hold where `less <= more`."""
    for high, low in _differences(less, takes_distance=True):
        yield from _both(high, low, nodes.cast(more, FLOAT64))
    for low, high in _differences(more, takes_distance=False):
        yield from _both(high, low, apply(algebra.NEGATIVE, nodes.cast(less, FLOAT64)))


def _both(high: Expr, low: Expr, radius: Expr) -> tuple[Margin, Margin]:
    """Where `high - low <= radius`."""
    return Margin(high, True, low, radius), Margin(low, False, high, radius)


def _differences(value: Expr, takes_distance: bool) -> list[tuple[Expr, ...]]:
    """The sides of the signed difference that `value` is; and of a distance, in both orders."""
    if nodes.is_call(value, algebra.CAST) and np.can_cast(nodes.children(value)[0].dtype, value.dtype):
        (value,) = nodes.children(value)
    if is_distance := takes_distance and nodes.is_call(value, ABS):
        (value,) = nodes.children(value)
    if not nodes.is_call(value, SUBTRACT) or np.dtype(value.dtype).kind not in "if":
        return []
    sides = tuple(nodes.children(value))
    return [sides, sides[::-1]] if is_distance else [sides]


def _float(number: float | np.floating) -> Expr:
    return nodes.literal(float(number), FLOAT64)
