"""Finds the subscripts that are read from data, and the conditions under which each has to be in range."""

from collections.abc import Iterator, Sequence

from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64, UINT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.functions import ABS
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Stored

Guarded = tuple[Gather, str, tuple[Expr, ...]]  # with the tensor that it subscripts, and those conditions


def has_gather(node: Expr) -> bool:
    return any(map(nodes.children, nodes.accesses(node)))


def in_range(gather: Gather) -> Expr:
    """As unsigned numbers, the negative ones are too large as well."""
    sides = (nodes.cast(side, UINT64) for side in (gather.index, Coordinate(gather.extent)))
    return nodes.apply(algebra.LESS, *sides)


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


def leaves_range(gather: Gather, conditions: Sequence[Expr], context: Context) -> Expr | None:
    """Whether a subscript is out of range for some value of an index, told without a loop over that.

    It takes a subscript and `conditions` that hold the index to a band, as `j + o[i]` does with j.
    """
    inside = [nodes.apply(algebra.LESS, gather.index, Coordinate(gather.extent))]
    if not nodes.is_call(gather.index, ABS):
        inside.append(nodes.apply(algebra.GREATER_EQUAL, gather.index, nodes.literal(0, INT64)))
    for index in reversed(nodes.free_indices(gather.index)):
        own, extent = (
            [test for test in conditions if index in nodes.free_indices(test)],
            context.extents[index],
        )
        is_long = index in context.long_indices(gather.index)
        if is_long and all(bounds.is_exact(index, test) for test in (*inside, *own)):
            fitting, every = (bounds.band(index, *own, *more).length(extent) for more in (inside, ()))
            is_short = nodes.apply(algebra.LESS, fitting, every)
            return nodes.where(is_short, *(test for test in conditions if test not in own))
    return None
