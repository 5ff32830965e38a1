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
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Gather, Reduce, Stored, is_stepped

# Adds the block that fills a selection matrix, given its target and the tensor that it selects from.
Fill = Callable[[Access, str], None]


def with_selections(value: Expr, context: Context, fill: Fill) -> Expr:
    # A subscript under a condition may be out of range wherever that is false, so it is left alone.
    if isinstance(value, Stored) or nodes.is_call(value, algebra.WHERE, algebra.SELECT):
        return value
    if not isinstance(value, Access):
        return nodes.map_children(value, lambda child: with_selections(child, context, fill))
    tensor = context[value]
    slots = tensor.format.slots if tensor.format and tensor.has_gaps else ()
    for number, slot in enumerate(slots):
        gather = value.subscripts[slot.dimension]
        above = {name for s in slots[:number] for name in nodes.variables_of(value.subscripts[s.dimension])}
        own = nodes.variables_of(gather)
        is_searched = not slot.level.is_dense and own and above and above.isdisjoint(own)
        if isinstance(gather, Gather) and is_searched and not is_stepped(gather):
            return _selected(value, slot.dimension, gather, context, fill)
    return value


def _selected(access: Access, dimension: int, gather: Gather, context: Context, fill: Fill) -> Expr:
    own = nodes.variables_of(gather)
    taken = [variable.name for variable in context.extents]
    column = context.variable(numbered("c", taken), gather.extent)
    selection = context.temporary(f"{access.tensor}_selection", (column, *own), BOOL, has_gaps=True)
    fill(replace(selection, subscripts=(gather, *selection.subscripts[1:])), access.tensor)
    subscripts = (*access.subscripts[:dimension], Affine.of(column), *access.subscripts[dimension + 1 :])
    body = nodes.where(replace(access, subscripts=subscripts), Stored(selection))
    return Reduce(algebra.SUM, (column,), body, access.dtype, implicit=True)
