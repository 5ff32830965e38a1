"""Finds the subscripts that are read from data, and the conditions under which each has to be in range."""

from collections.abc import Iterator, Sequence

from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64, UINT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.functions import ABS, CLIP
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Stored
from sparsec.ir.notation.support import masked, structure

Guarded = tuple[Gather, str, tuple[Expr, ...]]  # with the tensor that it subscripts, and those conditions


def has_gather(node: Expr) -> bool:
    return any(map(nodes.children, nodes.accesses(node)))


def in_range(gather: Gather) -> Expr:
    return nodes.apply(algebra.LESS, *_unsigned(gather))


def _unsigned(gather: Gather) -> list[Expr]:
    """The subscript and its extent. As such, the negative numbers are too large as well."""
    return [nodes.cast(side, UINT64) for side in (gather.index, Coordinate(gather.extent))]


def gathers(node: Expr, conditions: tuple[Expr, ...] = (), in_stored: bool = False) -> Iterator[Guarded]:
    """A `stored` that the planner adds repeats a read, perhaps outside its conditions, so it is left out."""
    if isinstance(node, Stored) and not in_stored:
        return
    if isinstance(node, Access):
        yield from ((s, node.tensor, conditions) for s in node.subscripts if isinstance(s, Gather))
    for child, extra in guarded_children(node):
        yield from gathers(child, conditions + extra, in_stored)


def guarded_children(node: Expr) -> Iterator[tuple[Expr, tuple[Expr, ...]]]:
    """Each child, with the conditions under which `node` reads it."""
    for number, child in enumerate(nodes.children(node)):
        extra: tuple[Expr, ...] = ()
        if isinstance(node, Apply) and node.operator in (algebra.WHERE, algebra.SELECT) and number != 1:
            extra = (nodes.apply(algebra.INVERT, node.arguments[1]) if number else node.arguments[1],)
        elif isinstance(node, Apply) and node.operator is algebra.AND and node.dtype is BOOL:
            # A test with a gather of its own may rest on what was read out of range.
            others = nodes.conjuncts(node.arguments[1 - number])
            extra = tuple(t for t in others if not (nodes.has_reduction(t) or has_gather(t)))
        yield child, extra


def unread(written: Expr, computed: Expr) -> Iterator[Guarded]:
    """Those that no block will check: they stand only in a `stored`, or not in what is `computed` at all."""
    read = list(gathers(computed))
    for gather, tensor, conditions in gathers(written, in_stored=True):
        if (gather, tensor, conditions) not in read:
            yield gather, tensor, tuple(test for test in conditions if not nodes.has_reduction(test))


def is_outside(gather: Gather, conditions: Sequence[Expr], context: Context) -> Expr:
    """What holds at some point if the subscript is out of range anywhere that `conditions` hold."""
    # A condition on other indices alone would multiply the points to check by all of theirs.
    own, parts = set(nodes.free_indices(gather.index)), [p for c in conditions for p in nodes.conjuncts(c)]
    related = [part for part in parts if not (used := set(nodes.free_indices(part))) or used & own]
    outside: Expr = nodes.apply(algebra.GREATER_EQUAL, *_unsigned(gather))
    is_alone = own.issuperset(nodes.free_indices(*related))
    if not context.is_literal:
        is_listed = context.is_covered(gather.index) and nodes.free_indices(*nodes.accesses(gather.index))
        if is_alone and not is_listed and (found := _leaves_range(gather, related, context)):
            return found
        # An absent subscript is 0, which `refuse_empty_gathers` sees to.
        outside = masked(outside, structure(context.support(gather.index)))
    # As a condition, it keeps the loops over any other indices from running where all is well.
    doubts = [] if is_alone else [outside]
    sides = [
        _stays(gather.index, limit, is_stop, context)
        for limit, is_stop in ((Affine(), False), (gather.extent, True))
    ]
    if own and all(sides) and not context.is_literal:
        doubts.append(bounds.negation(nodes.fold(algebra.AND, *filter(None, sides))))
    return nodes.where(outside, *(nodes.apply(algebra.SELDOM, test) for test in doubts), *related)


def _stays(subscript: Expr, limit: Affine, is_stop: bool, context: Context) -> Expr | None:
    """A test without indices that shows it to lie below a stop, or else not below a start, at all points."""
    arguments, compare = nodes.children(subscript), algebra.LESS if is_stop else algebra.GREATER_EQUAL
    if subscript.dtype is UINT64 or not subscript.dtype.is_integer or nodes.has_reduction(subscript):
        return None
    if not nodes.free_indices(subscript):
        return nodes.apply(compare, nodes.cast(subscript, INT64), Coordinate(limit))
    if affine := nodes.as_affine(subscript):
        return nodes.apply(compare, Coordinate(affine.span(context.extents)[is_stop]), Coordinate(limit))
    if nodes.is_call(subscript, algebra.MODULO):  # it lies from 0 to one less than a positive divisor
        return _stays(arguments[1], limit + 1, is_stop, context) if is_stop or limit == Affine() else None
    if nodes.is_call(subscript, CLIP):
        subscript = nodes.apply(algebra.MINIMUM, nodes.apply(algebra.MAXIMUM, *arguments[:2]), arguments[2])
    if not nodes.is_call(subscript, algebra.MINIMUM, algebra.MAXIMUM):
        return None
    parts = [_stays(part, limit, is_stop, context) for part in nodes.children(subscript)]
    takes_one = nodes.is_call(subscript, algebra.MINIMUM) == is_stop
    known = list(filter(None, parts))
    is_told = any(parts) if takes_one else all(parts)
    return nodes.fold(algebra.OR if takes_one else algebra.AND, *known) if is_told else None


def _leaves_range(gather: Gather, conditions: Sequence[Expr], context: Context) -> Expr | None:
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
