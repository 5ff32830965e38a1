"""What a comparison of integers says about the coordinates in it.

`abs(i - j) <= 2` confines `j` to the band from `i - 2` to `i + 3`, and `label[i] == c` confines `c` to one
point. A test that confines an index from both sides is *thin*: it is a sparse pattern, as a format is.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce

from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.nodes import Apply, Coordinate, Expr, Literal

_FAR = 2**60  # beyond every extent, and a few of them add up without overflow
_OPPOSITES = {
    algebra.LESS: algebra.GREATER_EQUAL,
    algebra.LESS_EQUAL: algebra.GREATER,
    algebra.EQUAL: algebra.NOT_EQUAL,
    algebra.AND: algebra.OR,
}
_OPPOSITES |= {second: first for first, second in _OPPOSITES.items()}


@dataclass(frozen=True, slots=True)
class Band:
    """The coordinates from the greatest of `starts` up to the least of `stops`, which is left out."""

    starts: tuple[Expr, ...] = ()
    stops: tuple[Expr, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.starts or self.stops)

    @property
    def is_thin(self) -> bool:
        return bool(self.starts and self.stops)

    @property
    def fixed(self) -> tuple[Affine, int] | None:
        """A start and a constant width that hold it, if it has such."""
        starts, stops = (list(filter(None, map(nodes.as_affine, ends))) for ends in (self.starts, self.stops))
        pairs = ((start, (stop - start).value) for start in starts for stop in stops)
        return min(
            ((start, max(0, n)) for start, n in pairs if n is not None), key=lambda p: p[1], default=None
        )

    @staticmethod
    def common(bands: Iterable[Band]) -> Band:
        return reduce(lambda a, b: Band(a.starts + b.starts, a.stops + b.stops), bands, Band())

    def length(self, extent: Affine) -> Expr:
        """How many coordinates below `extent` it holds."""
        zero = nodes.literal(0, INT64)
        start = nodes.fold(algebra.MAXIMUM, zero, *self.starts)
        stop = nodes.fold(algebra.MINIMUM, Coordinate(extent), *self.stops)
        return nodes.apply(algebra.MAXIMUM, nodes.apply(algebra.SUBTRACT, stop, start), zero)


@dataclass(frozen=True, slots=True)
class _Sum:
    """An affine part, and other integers that are added (1) or subtracted (-1)."""

    affine: Affine
    others: tuple[tuple[int, Expr], ...] = ()

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.affine + other.affine, self.others + other.others)

    def __mul__(self, sign: int) -> _Sum:
        return _Sum(self.affine * sign, tuple((own * sign, term) for own, term in self.others))

    def expression(self) -> Expr:
        total: Expr = Coordinate(self.affine)
        for sign, term in self.others:
            if not nodes.is_call(term, algebra.CAST) or nodes.children(term)[0].dtype.itemsize == 8:
                term = nodes.apply(algebra.MINIMUM, term, nodes.literal(_FAR, INT64))
                term = nodes.apply(algebra.MAXIMUM, term, nodes.literal(-_FAR, INT64))
            is_first = sign > 0 and total == Coordinate(Affine())
            total = (
                term if is_first else nodes.apply(algebra.ADD if sign > 0 else algebra.SUBTRACT, total, term)
            )
        return total


def _as_sum(node: Expr) -> _Sum:
    if (affine := nodes.as_affine(node)) is not None and abs(affine.constant) < _FAR:
        return _Sum(affine)
    if nodes.is_call(node, algebra.ADD, algebra.SUBTRACT):
        left, right = map(_as_sum, nodes.children(node))
        return left + right * (1 if nodes.is_call(node, algebra.ADD) else -1)
    return _Sum(Affine(), ((1, node),))


def _as_integer(node: Expr) -> Expr | None:
    """A side of a comparison, which is in floats if the other side was written as `2.0`."""
    if (
        isinstance(node, Literal)
        and node.dtype.is_float
        and abs(node.value) < 2**31
        and not node.value.real % 1
    ):
        return nodes.cast(node, INT64)
    if nodes.is_call(node, algebra.CAST) and node.dtype is FLOAT64:
        node = nodes.children(node)[0]
    return node if node.dtype is INT64 else None


def _sides(test: Expr) -> list[Expr]:
    """Of a comparison of integers; and none of anything else."""
    sides = list(map(_as_integer, nodes.children(test))) if nodes.is_call(test, *algebra.COMPARISONS) else []
    return [] if None in sides else list(filter(None, sides))


def _margins(test: Expr) -> list[_Sum]:
    """The sums that are not negative exactly where `test` holds."""
    if not isinstance(test, Apply) or test.operator is algebra.NOT_EQUAL or not (sides := _sides(test)):
        return []
    rising = _as_sum(sides[1]) + _as_sum(sides[0]) * -1
    if test.operator is algebra.EQUAL:
        return _without_abs(rising) + _without_abs(rising * -1)
    margin = rising if test.operator in (algebra.LESS, algebra.LESS_EQUAL) else rising * -1
    return _without_abs(margin + _Sum(Affine.of(-(test.operator in (algebra.LESS, algebra.GREATER)))))


def _without_abs(margin: _Sum) -> list[_Sum]:
    """`b - abs(u)` is not negative where neither `b - u` nor `b + u` is."""
    for number, (sign, term) in enumerate(margin.others):
        if sign < 0 and nodes.is_call(term, ABS):
            rest = _Sum(margin.affine, margin.others[:number] + margin.others[number + 1 :])
            inner = _as_sum(nodes.children(term)[0])
            return [rest + inner, rest + inner * -1]
    return [margin]


def _solved(margin: _Sum, index: Variable) -> Band:
    sign, others = margin.affine.coefficient(index), (term for _, term in margin.others)
    if abs(sign) != 1 or index in nodes.free_indices(*others):
        return Band()
    rest = margin + _Sum(Affine.of(index) * -sign)
    if sign > 0:
        return Band(starts=((rest * -1).expression(),))
    return Band(stops=((rest + _Sum(Affine.of(1))).expression(),))


def band(index: Variable, *tests: Expr) -> Band:
    """Where `index` can lie if all of `tests` hold, in terms of their other indices."""
    return Band.common(_solved(margin, index) for test in tests for margin in _margins(test))


def is_exact(index: Variable, test: Expr) -> bool:
    """Whether `test` holds throughout its band."""
    margins = _margins(test)
    return bool(margins) and all(_solved(margin, index) for margin in margins)


def confined(*tests: Expr) -> list[Variable]:
    """The indices that `tests` together confine from both sides."""
    compared = [test for test in tests if _sides(test)]
    return [index for index in nodes.free_indices(*compared) if band(index, *compared).is_thin]


def negation(test: Expr) -> Expr:
    """`~test`, taken into the comparisons of integers, which have no NaN to fail them both ways."""
    if nodes.is_call(test, algebra.INVERT):
        return nodes.children(test)[0]
    if isinstance(test, Apply) and test.operator in (algebra.AND, algebra.OR):
        return nodes.apply(_OPPOSITES[test.operator], *map(negation, test.arguments))
    if isinstance(test, Apply) and _sides(test):
        return Apply(_OPPOSITES[test.operator], test.arguments, BOOL)
    return nodes.apply(algebra.INVERT, test)
