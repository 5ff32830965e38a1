"""Tells the tests of coordinates that keep a share of all points, as `j < i` does, from thin ones."""

from collections.abc import Iterable, Mapping

from sparsec.ir import dtypes
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import Number
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Apply, Coordinate, Expr, Literal

Point = Mapping[Variable, int]

_APART = 1_000_003


def far_points(indices: Iterable[Variable]) -> list[Point]:
    """One on each side of the diagonal, outside any band around it."""
    ordered = list(dict.fromkeys(indices))
    return [{index: _APART * (n + 2) ** 2 for n, index in enumerate(ordered[::way])} for way in (1, -1)]


def holds_at(test: Expr, point: Point) -> bool:
    """Whether `test` relates several indices, reads no data, and is true there."""
    return len(nodes.free_indices(test)) > 1 and bool(_value(test, point))


def _value(node: Expr, point: Point) -> Number | None:
    match node:
        case Literal():
            return node.value
        case Coordinate(value=affine) if not affine.symbols:
            total = affine.constant + sum(affine.coefficient(i) * point[i] for i in affine.variables)
            return dtypes.convert(total % 2**64, node.dtype.strong)  # it wraps, as in the kernel
        case Apply():
            values = [value for part in node.arguments if (value := _value(part, point)) is not None]
            if len(values) == len(node.arguments):
                return node.operator.evaluate(values, [part.dtype for part in node.arguments], node.dtype)
    return None
