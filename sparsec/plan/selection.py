"""Turns reads that would search a sparse level into sums over its entries.

`A[i, p[j]]` would search row i for every j, which costs the dense size. With the selection matrix
`P[p[j], j]` stored, it is `sum(c, A[i,c] where stored(P[c,j]))`, which costs the entries.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import algebra
from sparsec.ir.affine import Affine, in_sequence, numbered
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import guarded_read
from sparsec.ir.notation.nodes import (
    Access,
    Coordinate,
    Expr,
    Gather,
    Reduce,
    Stored,
    Subscript,
    is_stepped,
)
from sparsec.ir.notation.support import traversable, truth
from sparsec.plan.gathers import guarded_children

# Adds the block that fills a selection matrix, given its target, the tensor that it selects from, and the
# conditions under which that is read.
Fill = Callable[[Access, str, tuple[Expr, ...]], None]


def with_selections(value: Expr, context: Context, fill: Fill, guards: tuple[Expr, ...] = ()) -> Expr:
    if _pattern_of(value):
        return _selected(value, context, fill, guards)
    if nodes.is_call(value, algebra.WHERE, algebra.SELECT) and _has_few_points(
        nodes.children(value)[1], context
    ):
        return value
    each = iter(guarded_children(value))
    return nodes.map_children(
        value, lambda child: with_selections(child, context, fill, guards + next(each)[1])
    )


def _has_few_points(test: Expr, context: Context) -> bool:
    """Whether loops can follow it to where it holds, so that there is little to search for."""

    def is_followed(atom: Expr) -> bool:
        return not any(_searched(access, context) for access in nodes.accesses(atom))

    return nodes.has_reduction(test) or not traversable(truth(test, context.sparse).keep(is_followed)).always


def _searched(access: Access, context: Context) -> tuple[int, Gather] | None:
    """The first dimension that would be searched for all values of its indices, under each of the others."""
    tensor = context[access]
    for dimension, above in () if tensor.recurrence else _sparse_levels(access, context):
        gather = access.subscripts[dimension]
        if isinstance(gather, Affine) and _runs_backwards(gather, context) and not context.is_literal:
            gather = Gather(Coordinate(gather), tensor.shape[dimension], "checked")
        own, outer = nodes.variables_of(gather), set(nodes.variables_of(*above))
        if isinstance(gather, Gather) and own and outer and outer.isdisjoint(own) and not is_stepped(gather):
            return dimension, gather
    return None


def _sparse_levels(access: Access, context: Context) -> list[tuple[int, list[Subscript]]]:
    """The dimension of each, with the subscripts of the levels above it.

    A temporary gets its format later, so any long dimension may lie beneath all the others. But the first
    that is gathered along indices of its own can be made the outermost, and only the picked rows be computed.
    """
    tensor, subscripts = context[access], access.subscripts
    if not tensor.has_gaps:
        return []
    if tensor.format:
        order, slots = tensor.format.dimensions, enumerate(tensor.format.slots)
        return [(s.dimension, [subscripts[d] for d in order[:n]]) for n, s in slots if not s.level.is_dense]
    long = {
        d: own for d, s in enumerate(subscripts) if (own := context.long_indices(nodes.subscript_value(s)))
    }
    above = {d: [subscripts[other] for other in long if other != d] for d in long}
    picking = (
        d
        for d in long
        if isinstance(subscripts[d], Gather) and long[d].isdisjoint(nodes.variables_of(*above[d]))
    )
    outermost = next(picking, None)
    return [] if context.is_literal else [level for level in above.items() if level[0] != outermost]


def _runs_backwards(subscript: Affine, context: Context) -> bool:
    """As `n - 1 - j` does. No cursor can follow it, while a short window may well be turned round."""
    return any(subscript.coefficient(index) < 0 for index in context.long_indices(Coordinate(subscript)))


def _pattern_of(node: Expr) -> Access | None:
    """The access that tells where `node` is absent, if that is a read, a guarded one, or a `stored`."""
    node = (
        nodes.children(node)[1]
        if guarded_read(node) and isinstance(nodes.children(node)[1], Stored)
        else node
    )
    return node.access if isinstance(node, Stored) else node if isinstance(node, Access) else None


def _selected(read: Expr, context: Context, fill: Fill, guards: tuple[Expr, ...]) -> Expr:
    access = _pattern_of(read)
    if access is None or (found := _searched(access, context)) is None:
        return read
    (dimension, gather), taken = found, [variable.name for variable in context.extents]
    column, own = context.variable(numbered("c", taken), gather.extent), nodes.variables_of(gather)
    selection = context.temporary(f"{access.tensor}_selection", (column, *own), BOOL, has_gaps=True)
    fill(selection.at_row(gather), access.tensor, guards)

    def at_column(own: Access) -> Access:
        subscripts = (Affine.of(column) if s == access.subscripts[dimension] else s for s in own.subscripts)
        return replace(own, subscripts=tuple(subscripts))

    entry = _selected(nodes.map_accesses(read, at_column), context, fill, guards)
    monoid = algebra.ANY if isinstance(read, Stored) else algebra.SUM
    return Reduce(monoid, (column,), nodes.where(entry, Stored(selection)), read.dtype, implicit=True)


def with_sweeps(value: Expr, context: Context) -> Expr:
    """Reads `A[i,s]` as `sum(c, A[i,c] where c == s)`, where a search for `s` would not do.

    Unsorted entries cannot be searched, as for `A[i,i]` or `A[r,j]`. And `A[i,j + o[i]]` would be searched
    for every j, while the test tells which j each entry belongs to.
    """
    if not isinstance(value, Access):
        # The subscripts that go would have to be checked ahead, and so before a sum in their guard is known.
        is_guard = nodes.is_call(value, algebra.WHERE, algebra.SELECT)
        is_leaf = isinstance(value, Stored) or (is_guard and nodes.has_reduction(nodes.children(value)[1]))
        return value if is_leaf else nodes.map_children(value, lambda child: with_sweeps(child, context))
    tensor, subscripts, others, tests = context[value], list(value.subscripts), [], []
    if (tensor.format and tensor.format.is_blocked) or in_sequence(value.variables):
        return value
    is_raw = tensor.is_raw and not nodes.free_indices(*nodes.children(value))
    for dimension, above in _sparse_levels(value, context):
        own = value.subscripts[dimension]
        is_known = not nodes.variables_of(own) or own in above
        if (is_raw and is_known) or _is_shifted(own, above, context):
            others.append(context.variable(f"other{dimension}", tensor.shape[dimension]))
            subscripts[dimension] = other = Affine.of(others[-1])
            wanted = nodes.cast(nodes.subscript_value(own), INT64)
            tests.append(nodes.apply(algebra.EQUAL, Coordinate(other), wanted))
    term = nodes.where(replace(value, subscripts=tuple(subscripts)), *tests)
    return Reduce(algebra.SUM, tuple(others), term, value.dtype, implicit=True) if others else value


def _is_shifted(subscript: Subscript, above: list[Subscript], context: Context) -> bool:
    """Whether it is a long index of its own, moved by an amount that another long one decides."""
    if not isinstance(subscript, Gather) or context.is_literal or context.is_covered(subscript.index):
        return False
    solved = bounds.confined(nodes.apply(algebra.EQUAL, subscript.index, nodes.literal(0, INT64)))
    return bool(context.long_indices(subscript.index).intersection(solved) - {*nodes.variables_of(*above)})
