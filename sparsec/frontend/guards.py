"""Marks the affine subscripts that need be in bounds only where a condition holds.

In `x[i-1] where i > 0`, the subscript becomes a gather of the coordinate `i - 1`, which is safe to compute
anywhere and is checked under its conditions. If the extents keep it in bounds anyway, typing undoes that.
"""

from collections.abc import Container
from dataclasses import replace

from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Subscript
from sparsec.ir.notation.program import Statement


def mark_guarded(statement: Statement, states: Container[str]) -> Statement:
    """The steps of the `states` of scans have their own rules."""

    def marked(access: Access) -> Access:
        def subscript(own: Subscript) -> Subscript:
            is_shifted = isinstance(own, Affine) and own.variables and not own.plain
            is_step = access.tensor in states and nodes.is_stepped(own)
            return Gather(nodes.subscript_value(own)) if is_shifted and not is_step else own

        return replace(access, subscripts=tuple(map(subscript, access.subscripts)))

    def visit(node: Expr) -> Expr:
        if not isinstance(node, Apply) or node.operator not in (algebra.WHERE, algebra.SELECT):
            return nodes.map_children(node, visit)
        arguments = enumerate(node.arguments)
        return replace(
            node, arguments=tuple(visit(a) if n == 1 else nodes.map_accesses(a, marked) for n, a in arguments)
        )

    is_masked = nodes.is_call(statement.value, algebra.WHERE)
    target = nodes.map_accesses(statement.target, marked) if is_masked else statement.target
    assert isinstance(target, Access)
    return replace(statement, target=target, value=visit(statement.value))


def guarded(subscript: Subscript) -> Affine | None:
    """The affine form of a subscript that has been marked."""
    is_marked = isinstance(subscript, Gather) and isinstance(subscript.index, Coordinate)
    return nodes.as_affine(nodes.subscript_value(subscript)) if is_marked else None


def guarded_arguments(node: Expr) -> tuple[Expr, ...]:
    """Those that matter only where a condition holds, or only where it fails."""
    return nodes.children(node)[::2] if nodes.is_call(node, algebra.WHERE, algebra.SELECT) else ()
