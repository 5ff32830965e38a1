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
from sparsec.ir.notation.support import traversable, truth

# Adds the block that fills a selection matrix, given its target, the tensor that it selects from, and the
# conditions under which that is read.
Fill = Callable[[Access, str, tuple[Expr, ...]], None]


def with_selections(value: Expr, context: Context, fill: Fill, guards: tuple[Expr, ...] = ()) -> Expr:
    if isinstance(value, Stored):
        return value
    if isinstance(value, Apply) and value.operator in (algebra.WHERE, algebra.SELECT):
        chosen, test, *other = value.arguments
        if not traversable(truth(test, context.sparse)).always or nodes.has_reduction(test):
            return value  # there are few points to search for
        otherwise = (with_selections(o, context, fill, (*guards, bounds.negation(test))) for o in other)
        chosen = with_selections(chosen, context, fill, (*guards, test))
        return replace(value, arguments=(chosen, test, *otherwise))
    if not isinstance(value, Access):
        return nodes.map_children(value, lambda child: with_selections(child, context, fill, guards))
    tensor = context[value]
    slots = tensor.format.slots if tensor.format and tensor.has_gaps else ()
    for number, slot in enumerate(slots):
        gather = value.subscripts[slot.dimension]
        if isinstance(gather, Affine) and _runs_backwards(gather, context) and not context.is_literal:
            gather = Gather(Coordinate(gather), tensor.shape[slot.dimension], "checked")
        above = {name for s in slots[:number] for name in nodes.variables_of(value.subscripts[s.dimension])}
        own = nodes.variables_of(gather)
        is_searched = not slot.level.is_dense and own and above and above.isdisjoint(own)
        if isinstance(gather, Gather) and is_searched and not is_stepped(gather) and not tensor.recurrence:
            return _selected(value, slot.dimension, gather, context, fill, guards)
    return value


def _runs_backwards(subscript: Affine, context: Context) -> bool:
    """As `n - 1 - j` does. No cursor can follow it, while a short window may well be turned round."""
    return any(subscript.coefficient(index) < 0 for index in context.long_indices(Coordinate(subscript)))


def _selected(
    access: Access, dimension: int, gather: Gather, context: Context, fill: Fill, guards: tuple[Expr, ...]
) -> Expr:
    own = nodes.variables_of(gather)
    taken = [variable.name for variable in context.extents]
    column = context.variable(numbered("c", taken), gather.extent)
    selection = context.temporary(f"{access.tensor}_selection", (column, *own), BOOL, has_gaps=True)
    fill(selection.at_row(gather), access.tensor, guards)
    subscripts = (*access.subscripts[:dimension], Affine.of(column), *access.subscripts[dimension + 1 :])
    body = nodes.where(replace(access, subscripts=subscripts), Stored(selection))
    return Reduce(algebra.SUM, (column,), body, access.dtype, implicit=True)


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
    if not (tensor.format and tensor.has_gaps) or tensor.format.is_blocked or in_sequence(value.variables):
        return value
    is_raw = tensor.is_raw and not nodes.free_indices(*nodes.children(value))
    for number, slot in enumerate(tensor.format.slots):
        own = value.subscripts[slot.dimension]
        above = [value.subscripts[d] for d in tensor.format.dimensions[:number]]
        is_known = not nodes.variables_of(own) or own in above
        if not slot.level.is_dense and ((is_raw and is_known) or _is_shifted(own, above, context)):
            others.append(context.variable(f"other{slot.dimension}", tensor.shape[slot.dimension]))
            subscripts[slot.dimension] = other = Affine.of(others[-1])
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
