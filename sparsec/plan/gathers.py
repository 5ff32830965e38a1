"""Finds the subscripts that are read from data, and the conditions under which each has to be in range."""

from collections.abc import Iterator

from sparsec.ir import algebra
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Stored

Guarded = tuple[Gather, str, tuple[Expr, ...]]  # with the tensor that it subscripts, and those conditions


def has_gather(node: Expr) -> bool:
    return any(map(nodes.children, nodes.accesses(node)))


def gathers(node: Expr, conditions: tuple[Expr, ...] = (), in_stored: bool = False) -> Iterator[Guarded]:
    """A `stored` that the planner adds repeats a read, perhaps outside its conditions, so it is left out."""
    if isinstance(node, Stored) and not in_stored:
        return
    if isinstance(node, Access):
        yield from ((s, node.tensor, conditions) for s in node.subscripts if isinstance(s, Gather))
    for number, child in enumerate(nodes.children(node)):
        extra: tuple[Expr, ...] = ()
        if isinstance(node, Apply) and node.operator in (algebra.WHERE, algebra.SELECT) and number != 1:
            extra = (nodes.apply(algebra.INVERT, node.arguments[1]) if number else node.arguments[1],)
        elif isinstance(node, Apply) and node.operator is algebra.AND and node.dtype is BOOL:
            # A test with a gather of its own may rest on what was read out of range.
            others = nodes.conjuncts(node.arguments[1 - number])
            extra = tuple(t for t in others if not (nodes.has_reduction(t) or has_gather(t)))
        yield from gathers(child, conditions + extra, in_stored)


def unread(written: Expr, computed: Expr) -> Iterator[Guarded]:
    """Those that no block will check: they stand only in a `stored`, or not in what is `computed` at all."""
    read = list(gathers(computed))
    for gather, tensor, conditions in gathers(written, in_stored=True):
        if (gather, tensor, conditions) not in read:
            yield gather, tensor, tuple(test for test in conditions if not nodes.has_reduction(test))
