"""The range of values that an expression can take. It shows that `0 > sqrt(x)` never holds."""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product

from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import BOOL, FLOAT64, DType, Number
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce

_TURNS = (-1, 0, 1)  # where an operator that is monotone in pieces may change its direction
_EXACT = 2**53  # integers below this survive arithmetic in float64


@frozen(slots=True)
class Interval:
    low: float
    high: float
    has_nan: bool = False

    @staticmethod
    def around(values: Iterable[float]) -> "Interval":
        every = list(values)
        numbers = [value for value in every if value == value]
        low, high = min(numbers, default=math.inf), max(numbers, default=-math.inf)
        return Interval(low, high, len(numbers) < len(every))

    @staticmethod
    def of_type(dtype: DType) -> "Interval":
        low, high = dtypes.bounds(dtype.part)
        return Interval(low.real, high.real, dtype.is_inexact)

    @property
    def corners(self) -> list[float]:
        return [*([self.low, self.high] if self.low <= self.high else []), *[math.nan] * self.has_nan]

    @property
    def sole(self) -> float | None:
        """Its one number, whether or not it may also be NaN."""
        return self.low if self.low == self.high else None

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


def interval(node: Expr, known: Mapping[str, Interval]) -> Interval:
    """`known` has those of some tensors. Nothing is known of a complex value."""
    found = None
    match node:
        case _ if node.dtype.is_complex:
            pass
        case Literal():
            found = Interval.around([node.value.real])
        case Access() if found := known.get(node.tensor):
            whole = Interval.of_type(node.dtype)
            found = Interval(max(found.low, whole.low), min(found.high, whole.high), found.has_nan)
        case Reduce() if not node.locates:
            found = _reduced(node, interval(node.body, known))
        case Apply():
            found = _applied(node, [interval(argument, known) for argument in node.arguments])
    return found or Interval.of_type(node.dtype)


def _reduced(node: Reduce, body: Interval) -> Interval | None:
    """Over no point, a maximum is its identity, unless every extent is known to be positive."""
    if node.monoid in (algebra.MAX, algebra.MIN):
        return Interval.around([*body.corners, node.monoid.identity(node.dtype).real])
    is_rising = node.monoid is algebra.SUM and node.dtype.is_float and body.low >= 0
    return Interval(0, math.inf, body.has_nan) if is_rising else None


def _applied(node: Apply, parts: list[Interval]) -> Interval | None:
    operator, types = node.operator, tuple(argument.dtype.part for argument in node.arguments)
    if operator is algebra.SELECT:
        test = None if parts[1].has_nan else parts[1].sole
        return (
            Interval.around(parts[0].corners + parts[2].corners) if test is None else parts[0 if test else 2]
        )
    if operator is algebra.POWER and parts[1].sole is None and parts[0].low < 0:
        return None
    if not operator.is_monotone and not all(dtype is BOOL for dtype in types):
        return None
    is_square = operator is algebra.MULTIPLY and node.arguments[0] == node.arguments[1]
    return _extremes(operator, tuple(parts), types, node.dtype, is_square)


@lru_cache(maxsize=4096)
def _extremes(
    operator: Operator, parts: tuple[Interval, ...], types: tuple[DType, ...], dtype: DType, is_square: bool
) -> Interval | None:
    """Those of a function that is monotone in pieces lie at the corners of those pieces."""
    if dtype.is_integer:  # worked out in floats, where it shows whether it would wrap
        types = (FLOAT64,) * len(types)
    marks = [*_TURNS, *(corner for part in parts for corner in part.corners)]
    samples = [_samples(part, marks, own) for part, own in zip(parts, types, strict=True)]
    points = zip(*samples, strict=True) if is_square else product(*samples)
    results = [operator.evaluate(p, types, FLOAT64 if dtype.is_integer else dtype) for p in points]
    values = [result.real for result in results if result is not None]
    if len(values) < len(results):
        return None
    if any(0 in parts[number] for number in operator.annihilators):  # absent, even against an infinity
        values.append(0)
    found = Interval.around(values)
    if not dtype.is_integer:
        return found
    whole = Interval.of_type(dtype)
    fits = (
        values
        and not found.has_nan
        and all(corner in whole and abs(corner) < _EXACT for corner in found.corners)
    )
    return Interval(math.floor(found.low), math.ceil(found.high)) if fits else None


def _samples(part: Interval, marks: list[float], dtype: DType) -> list[Number]:
    """The other arguments' corners are among `marks`, so that two that can be equal are so in a sample."""
    inside = dict.fromkeys([*part.corners, *(mark for mark in marks if mark in part)])
    return [*inside, *([0.0, -0.0] if dtype.is_float and 0 in part else [])]


def constant(node: Expr, known: Mapping[str, Interval]) -> Literal | None:
    """The one value that `node` can have."""
    found = interval(node, known)
    return None if found.sole is None or found.has_nan else nodes.literal(found.sole, node.dtype)
