"""A gather along a sparse level becomes a product with a selection matrix.

`A[i, p[j]]` would search row i for every j, which costs the dense size. With `P[p[j], j]` stored, it
is `sum(c, A[i,c] where stored(P[c,j]))`, which costs the entries.
"""

from collections.abc import Callable
from dataclasses import replace

from sparsec.ir import algebra
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Reduce, Stored, is_stepped
from sparsec.ir.notation.support import pattern, truth

# Adds the block that fills a selection matrix, given its target, the tensor that it selects from, and the
# conditions under which that is read.
Fill = Callable[[Access, str, tuple[Expr, ...]], None]


def with_selections(value: Expr, context: Context, fill: Fill, guards: tuple[Expr, ...] = ()) -> Expr:
    if isinstance(value, Stored):
        return value
    if isinstance(value, Apply) and value.operator in (algebra.WHERE, algebra.SELECT):
        chosen, test, *other = value.arguments
        if not pattern(truth(test, context.sparse)).always or nodes.has_reduction(test):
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
        above = {name for s in slots[:number] for name in nodes.variables_of(value.subscripts[s.dimension])}
        own = nodes.variables_of(gather)
        is_searched = not slot.level.is_dense and own and above and above.isdisjoint(own)
        if isinstance(gather, Gather) and is_searched and not is_stepped(gather) and not tensor.recurrence:
            return _selected(value, slot.dimension, gather, context, fill, guards)
    return value


def _selected(
    access: Access, dimension: int, gather: Gather, context: Context, fill: Fill, guards: tuple[Expr, ...]
) -> Expr:
    own = nodes.variables_of(gather)
    taken = [variable.name for variable in context.extents]
    column = context.variable(numbered("c", taken), gather.extent)
    selection = context.temporary(f"{access.tensor}_selection", (column, *own), BOOL, has_gaps=True)
    fill(replace(selection, subscripts=(gather, *selection.subscripts[1:])), access.tensor, guards)
    subscripts = (*access.subscripts[:dimension], Affine.of(column), *access.subscripts[dimension + 1 :])
    body = nodes.where(replace(access, subscripts=subscripts), Stored(selection))
    return Reduce(algebra.SUM, (column,), body, access.dtype, implicit=True)
