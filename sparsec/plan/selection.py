"""Turns reads that would search a sparse level into sums over its entries.

`A[i, p[j]]` would search row i for every j, which costs the dense size. With the selection matrix
`P[p[j], j]` stored, it is `sum(c, A[i,c] where stored(P[c,j]))`, which costs the entries.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import algebra
from sparsec.ir.affine import Affine, in_sequence, numbered
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import (
    Access,
    Apply,
    Coordinate,
    Expr,
    Gather,
    Reduce,
    Stored,
    Subscript,
    is_stepped,
)
from sparsec.ir.notation.support import structure, traversable, truth
from sparsec.plan.gathers import guarded_children

_FEW_SEARCHES = 16  # in each row, which cost less than to go through it

# Adds the block that fills a selection matrix, given its target, the tensor that it selects from, and the
# conditions under which that is read.
Fill = Callable[[Access, str, tuple[Expr, ...]], None]
_Levels = list[tuple[int, list[Subscript]]]  # the dimension of each, with the subscripts of those above it


def with_selections(value: Expr, context: Context, fill: Fill, guards: tuple[Expr, ...] = ()) -> Expr:
    if access := _pattern_of(value):
        is_left = context.is_literal and isinstance(value, Stored)
        return value if is_left else _selected(value, access, context, fill, guards)
    test = nodes.children(value)[1] if nodes.is_call(value, algebra.WHERE, algebra.SELECT) else None
    if test and _has_few_points(test, context):
        return value
    each = guarded_children(value)

    def rewritten(child: Expr) -> Expr:
        """In a test, a selection makes blocks whose loops a schedule for dense ones could not tell apart."""
        _, conditions = next(each)
        is_left = context.is_literal and child is test
        return child if is_left else with_selections(child, context, fill, guards + conditions)

    return nodes.map_children(value, rewritten)


def _pattern_of(node: Expr) -> Access | None:
    """The access that tells where `node` is absent, if that is a read, a `stored`, or a read under one."""
    match node:
        case Access():
            return node
        case Stored(access) | Apply(algebra.WITHIN, (Access(), Stored(access))):
            return access
    return None


def _has_few_points(test: Expr, context: Context) -> bool:
    """Whether loops can follow it to where it holds, so that there is little to search for."""

    def is_followed(atom: Expr) -> bool:
        return context.is_literal or not any(_searched(read, context) for read in nodes.accesses(atom))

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


def _sparse_levels(access: Access, context: Context) -> _Levels:
    tensor = context[access]
    if not tensor.has_gaps:
        return []
    if tensor.format is None:
        return [] if context.is_literal else _possible_levels(access, context)
    stored = [access.subscripts[dimension] for dimension in tensor.format.dimensions]
    return [(s.dimension, stored[:n]) for n, s in enumerate(tensor.format.slots) if not s.level.is_dense]


def _possible_levels(access: Access, context: Context) -> _Levels:
    """Of a temporary, which gets its format later: any long dimension may lie beneath all the others.

    But the first that is gathered along indices of its own can be made the outermost, so that only the
    picked rows are computed; unless each row of its sources would then be searched for many columns.
    """

    def is_many(subscript: Subscript) -> bool:
        extents = [context.extents[index].value for index in nodes.variables_of(subscript)]
        return None in extents or math.prod(filter(None, extents)) > _FEW_SEARCHES

    searched = {d for d in context[access].columns if is_many(access.subscripts[d])}
    pairs = enumerate(access.subscripts)
    long = {d: s for d, s in pairs if d in searched or context.long_indices(nodes.subscript_value(s))}
    levels = [(dimension, [s for d, s in long.items() if d != dimension]) for dimension in long]
    for dimension, above in levels:
        is_apart = set(nodes.variables_of(long[dimension])).isdisjoint(nodes.variables_of(*above))
        if is_apart and isinstance(long[dimension], Gather) and dimension not in searched:
            return [level for level in levels if level[0] != dimension]
    return levels


def column_dimensions(target: Access, value: Expr, context: Context) -> frozenset[int]:
    """Those of `target` that all its sources store in sparse rows, if it has no more entries than they do.

    Any other temporary may be far too large to compute whole, and then to pick from.
    """
    if structure(context.support(value)).always or nodes.has_reduction(value):
        return frozenset()
    reads = [read for read in nodes.accesses(value) if context[read].has_gaps]
    long = context.long_indices(target)
    if not all(long <= set(read.variables) for read in reads):
        return frozenset()
    for read in reads:
        operand, dimensions = context.input(read.tensor), context[read].columns
        if operand and not operand.traits.prepared:  # a bound one is converted for nothing
            levels = _sparse_levels(read, context)
            dimensions = frozenset(d for d, above in levels if nodes.variables_of(*above))
        long &= set(nodes.variables_of(*(read.subscripts[d] for d in dimensions)))
    return frozenset(d for d, index in enumerate(target.plain) if index in long)


def _runs_backwards(subscript: Affine, context: Context) -> bool:
    """As `n - 1 - j` does. No cursor can follow it, while a short window may well be turned round."""
    return any(subscript.coefficient(index) < 0 for index in context.long_indices(Coordinate(subscript)))


def _selected(read: Expr, access: Access, context: Context, fill: Fill, guards: tuple[Expr, ...]) -> Expr:
    """`access` is the pattern of `read`."""
    if (found := _searched(access, context)) is None:
        return read
    (dimension, gather), taken = found, [variable.name for variable in context.extents]
    column, picking = context.variable(numbered("c", taken), gather.extent), nodes.variables_of(gather)
    selection = context.temporary(f"{access.tensor}_selection", (column, *picking), BOOL, has_gaps=True)
    context.update(selection.tensor, is_thin=True)
    fill(selection.at_row(gather), access.tensor, guards)

    def at_column(other: Access) -> Access:
        subscripts = (Affine.of(column) if s == access.subscripts[dimension] else s for s in other.subscripts)
        return replace(other, subscripts=tuple(subscripts))

    entry = _selected(nodes.map_accesses(read, at_column), at_column(access), context, fill, guards)
    monoid = algebra.ANY if isinstance(read, Stored) else algebra.SUM
    return Reduce(monoid, (column,), nodes.where(entry, Stored(selection)), read.dtype, implicit=True)


def with_sweeps(value: Expr, context: Context) -> Expr:
    """Reads `A[i,s]` as `sum(c, A[i,c] where c == s)`, where a search for `s` would not do.

    Unsorted entries cannot be searched, as for `A[i,i]`, `A[r,j]` or `A[i,j + 5]`. And `A[i,j + o[i]]`
    would be searched for every j, while the test tells which j each entry belongs to.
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
        if (is_raw and (is_known or _is_offset(own))) or _is_shifted(own, above, context):
            others.append(context.variable(f"other{dimension}", tensor.shape[dimension]))
            subscripts[dimension] = other = Affine.of(others[-1])
            wanted = nodes.cast(nodes.subscript_value(own), INT64)
            tests.append(nodes.apply(algebra.EQUAL, Coordinate(other), wanted))
    term = nodes.where(replace(value, subscripts=tuple(subscripts)), *tests)
    return Reduce(algebra.SUM, tuple(others), term, value.dtype, implicit=True) if others else value


def _is_offset(subscript: Subscript) -> bool:
    """Whether it is one index plus an amount that no other decides, as in a slice."""
    if not isinstance(subscript, Affine) or subscript.plain:
        return False
    return [subscript.coefficient(index) for index in subscript.variables] == [1]


def _is_shifted(subscript: Subscript, above: list[Subscript], context: Context) -> bool:
    """Whether it is a long index of its own, moved by an amount that another long one decides."""
    if not isinstance(subscript, Gather) or context.is_literal or context.is_covered(subscript.index):
        return False
    solved = bounds.confined(nodes.apply(algebra.EQUAL, subscript.index, nodes.literal(0, INT64)))
    return bool(context.long_indices(subscript.index).intersection(solved) - {*nodes.variables_of(*above)})
