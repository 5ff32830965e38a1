"""How an expression that a user has written is recognised among the typed ones of a program."""

from sparsec.ir import algebra, dtypes
from sparsec.ir.dtypes import UNTYPED, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Apply, Coordinate, Expr, Literal
from sparsec.ir.notation.printer import show


def spelling(node: Expr) -> str:
    """Equal for expressions that differ only in their types, and in variables that have one name."""
    return show(_canonical(node), casts=False)


def _canonical(node: Expr) -> Expr:
    if isinstance(node, Literal):
        # A literal has been rounded to its type, so only the digits that every type keeps can tell.
        value = dtypes.convert(node.value, DType.COMPLEX64)
        return Literal(int(value.real) if not value.imag and value.real % 1 == 0 else value, UNTYPED)
    if isinstance(node, Apply) and node.operator in algebra.UNWRITTEN:
        return _canonical(node.arguments[0])
    node = nodes.map_children(node, _canonical)
    affine = nodes.as_affine(node)
    return Coordinate(affine) if affine is not None and affine.terms else node
