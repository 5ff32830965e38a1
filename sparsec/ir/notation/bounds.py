"""What a comparison of integers says about the coordinates in it.

`abs(i - j) <= 2` confines `j` to the band from `i - 2` to `i + 3`, and `label[i] == c` confines `c` to one
point. A test that confines an index from both sides is *thin*: it is a sparse pattern, as a format is. So is
a *join* such as `label[i] == label[j]`, though no loop can follow it until its keys have been listed.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce

from sparsec.frozen import frozen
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


@frozen(slots=True)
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
    def spans_an_extent(self) -> bool:
        """Whether it is as wide as some dimension, wherever it lies."""
        starts, stops = (list(map(nodes.as_affine, ends)) for ends in (self.starts, self.stops))
        widths = (start and stop and stop - start for start in starts for stop in stops)
        return all(width and width.value is None and not width.variables for width in widths)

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

    def holds(self, coordinate: Affine) -> bool:
        """Whether `coordinate` is sure to lie in it."""

        def distance(end: Expr) -> int | None:
            affine = nodes.as_affine(end)
            return None if affine is None else (affine - coordinate).value

        is_begun = all((d := distance(start)) is not None and d <= 0 for start in self.starts)
        return is_begun and all((d := distance(stop)) is not None and d > 0 for stop in self.stops)

    def counted_from(self, first: Affine) -> Band:
        """The same coordinates, numbered so that `first` is 0."""

        def moved(end: Expr) -> Expr:
            affine = nodes.as_affine(end)
            return (
                Coordinate(affine - first)
                if affine
                else nodes.apply(algebra.SUBTRACT, end, Coordinate(first))
            )

        return (
            self if first == Affine() else Band(tuple(map(moved, self.starts)), tuple(map(moved, self.stops)))
        )

    def ends(self, extent: Affine) -> tuple[Expr, Expr]:
        """Its start and its stop among the coordinates below `extent`."""
        start = nodes.fold(algebra.MAXIMUM, nodes.literal(0, INT64), *self.starts)
        return start, nodes.fold(algebra.MINIMUM, Coordinate(extent), *self.stops)

    def length(self, extent: Affine) -> Expr:
        start, stop = self.ends(extent)
        return nodes.apply(
            algebra.MAXIMUM, nodes.apply(algebra.SUBTRACT, stop, start), nodes.literal(0, INT64)
        )


@frozen(slots=True)
class _Sum:
    """An affine part, and other integers that are added (1) or subtracted (-1)."""

    affine: Affine
    others: tuple[tuple[int, Expr], ...] = ()

    def __add__(self, other: _Sum) -> _Sum:
        return _Sum(self.affine + other.affine, self.others + other.others)

    def __mul__(self, sign: int) -> _Sum:
        return _Sum(self.affine * sign, tuple((own * sign, term) for own, term in self.others))

    def expression(self) -> Expr:
        """Its value; or if that lies beyond every extent, another that does."""
        if not self.others:
            return Coordinate(self.affine)
        total = _added(self.others)
        narrow = (
            nodes.is_call(t, algebra.CAST) and nodes.children(t)[0].dtype.itemsize < 8 for _, t in self.others
        )
        if not all(narrow):
            total = _clamped(total) if self.others[1:] else _added((s, _clamped(t)) for s, t in self.others)
            if len(self.others) > 1:  # they may overflow together, which their leading bits tell
                rough = _added(
                    [(s, nodes.apply(algebra.SHIFT, t, nodes.literal(3, INT64))) for s, t in self.others]
                )
                is_near = nodes.apply(algebra.LESS, nodes.apply(ABS, rough), nodes.literal(_FAR // 2, INT64))
                total = nodes.apply(algebra.SELECT, total, is_near, _clamped(rough))
        return total if self.affine == Affine() else nodes.apply(algebra.ADD, Coordinate(self.affine), total)


def _added(terms: Iterable[tuple[int, Expr]]) -> Expr:
    return nodes.fold(algebra.ADD, *(t if s > 0 else nodes.apply(algebra.NEGATIVE, t) for s, t in terms))


def _clamped(value: Expr) -> Expr:
    below = nodes.apply(algebra.MINIMUM, value, nodes.literal(_FAR, value.dtype))
    return nodes.apply(algebra.MAXIMUM, below, nodes.literal(-_FAR, value.dtype))


def _as_sum(node: Expr) -> _Sum:
    if (affine := nodes.as_affine(node)) is not None and abs(affine.constant) < _FAR:
        return _Sum(affine)
    has_coordinates = any(isinstance(part, Coordinate) for part in nodes.walk(node))
    if has_coordinates and nodes.is_call(node, algebra.ADD, algebra.SUBTRACT):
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
    """Sums that are not negative where `test` holds; and if it compares integers, only there."""
    if not isinstance(test, Apply) or test.operator is algebra.NOT_EQUAL:
        return []
    exact = _sides(test)
    if not (sides := exact or _rounded_sides(test)):
        return []
    rising = _as_sum(sides[1]) + _as_sum(sides[0]) * -1
    if test.operator is algebra.EQUAL:
        return _without_abs(rising) + _without_abs(rising * -1)
    margin = rising if test.operator in (algebra.LESS, algebra.LESS_EQUAL) else rising * -1
    is_strict = bool(exact) and test.operator in (algebra.LESS, algebra.GREATER)
    return _without_abs(margin + _Sum(Affine.of(-is_strict)))


def _rounded_sides(test: Apply) -> list[Expr]:
    """Of a comparison of an integer with a float, which is cut to an integer. It is never true of NaN."""

    def rounded(side: Expr) -> Expr:
        is_number, zero = nodes.apply(algebra.EQUAL, side, side), nodes.literal(0, side.dtype)
        return nodes.cast(nodes.apply(algebra.SELECT, _clamped(side), is_number, zero), INT64)

    is_mixed = test.operator in algebra.COMPARISONS and test.arguments[0].dtype is FLOAT64
    whole = list(map(_as_integer, test.arguments)) if is_mixed else []
    if not any(side and not nodes.accesses(side) and nodes.free_indices(side) for side in whole):
        return []
    return [side or rounded(written) for side, written in zip(whole, test.arguments, strict=True)]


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
    return bool(margins and _sides(test)) and all(_solved(margin, index) for margin in margins)


def confined(*tests: Expr) -> list[Variable]:
    """The indices that `tests` together confine from both sides."""
    compared = [test for test in tests if nodes.is_call(test, *algebra.COMPARISONS) and _margins(test)]
    return [index for index in nodes.free_indices(*compared) if band(index, *compared).is_thin]


def equates_keys(test: Expr) -> bool:
    """Whether it is an equality whose sides each have indices, and none in common."""
    if not nodes.is_call(test, algebra.EQUAL) or nodes.children(test)[0].dtype.is_complex:
        return False
    left, right = (set(nodes.free_indices(key)) for key in nodes.children(test))
    return bool(left and right) and left.isdisjoint(right)


def is_join(test: Expr) -> bool:
    return equates_keys(test) and not confined(test)


def is_sparse(test: Expr) -> bool:
    """Whether it is a pattern by itself. Floats that differ are ordinary zeros, which still meet a NaN."""
    return bool(confined(test)) or (is_join(test) and not nodes.children(test)[0].dtype.is_inexact)


def negation(test: Expr) -> Expr:
    """`~test`, taken into the comparisons of integers, which have no NaN to fail them both ways."""
    if nodes.is_call(test, algebra.INVERT):
        return nodes.children(test)[0]
    if isinstance(test, Apply) and test.operator in (algebra.AND, algebra.OR):
        return nodes.apply(_OPPOSITES[test.operator], *map(negation, test.arguments))
    if isinstance(test, Apply) and (_sides(test) or test.operator is algebra.NOT_EQUAL):
        return Apply(_OPPOSITES[test.operator], test.arguments, BOOL)
    return nodes.apply(algebra.INVERT, test)
