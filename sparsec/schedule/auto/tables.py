"""Gives a table to what many points of a block would otherwise each compute alike."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparsec.frontend.spelling import spelling
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Stored
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.precompute import Subexpression, factors_of, gathers_in, table_of
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.parts import masks_on, part_in_rows
from sparsec.schedule.steps.blocks import precompute

_WORTH_A_TABLE = 2  # uses of each value
_LEAST_TABLE = 256  # values; a smaller one counts as this large
_LEAST_USES = 12_000


def tabulate(draft: Draft) -> Draft:
    """Costly functions, and products of vectors that entries would gather one by one."""
    for name in [block.name for block in draft.plan.blocks if block.role == "compute" and not block.sequence]:
        while trial := _with_table(name, draft):
            draft = trial
    return draft


def _with_table(name: str, draft: Draft) -> Draft | None:
    block, context = draft.plan.block(name), draft.plan.context
    assert block is not None
    costly = (_masked(node, block, draft) for node in nodes.walk(block.value) if nodes.is_costly(node))
    values = [*costly, *_gathered_together(block, draft)]
    if not values or draft.plan_estimator().points(block.value, block.indices) < _LEAST_USES:
        return None
    untested = (v for v in values if all(isinstance(atom, Stored) for atom in context.support(v).atoms()))
    tables = (_table(value, block.indices, block, draft) for value in untested)
    return next(filter(None, (draft.after(precompute(table)) for table in tables if table)), None)


def _masked(node: Expr, block: Block, draft: Draft) -> Expr:
    """A factor is needed only on the patterns of the others."""
    context = draft.plan.context
    if node not in factors_of(block, context).factors or not context.support(node).always:
        return node
    own = {Stored(access) for access in nodes.accesses(node)}
    return nodes.where(
        node, *(m for m in masks_on(nodes.free_indices(node), block.value, context) if m in own)
    )


def _gathered_together(block: Block, draft: Draft) -> Iterator[Expr]:
    """The parts of a sparse product that have just one summed index, if they read several vectors."""
    context = draft.plan.context

    def is_vector(part: Expr, index: Variable) -> bool:
        is_plain = all(access.is_plain and not context[access].has_gaps for access in nodes.accesses(part))
        return is_plain and nodes.free_indices(part) == (index,) and context.support(part).always

    whole = Product() if context.support(block.value).always else factors_of(block, context)
    for index in block.summed:
        factors, denominators = (
            tuple(part for part in parts if is_vector(part, index))
            for parts in (whole.factors, whole.denominators)
        )
        # A reciprocal may overflow where the quotient does not, so denominators need a numerator.
        if factors and len({a for a in nodes.accesses(*factors, *denominators) if a.subscripts}) > 1:
            yield Product(factors, denominators).expression(block.value.dtype)


def gathered_sums(block: Block, draft: Draft) -> Iterator[Subexpression]:
    """Sums that several points gather alike, as the edges of one node do, computed for each key instead."""
    whole = product_of(block.value)
    for index in block.summed if gathers_in(block.value) and not block.sequences else ():
        inner, outer = whole.separated([index])
        value, needed = inner.expression(block.value.dtype), nodes.free_indices(block.target, *outer.parts)
        gathers, own = table_of(value)
        if inner.factors and gathers and index in own and (table := _table(value, needed, block, draft)):
            yield table


def _table(value: Expr, needed: Iterable[Variable], block: Block, draft: Draft) -> Subexpression | None:
    """Of `value`, over its keys and its indices that are `needed`; if each element would serve often."""
    (gathers, own), estimator = table_of(value), draft.plan_estimator()
    picking, kept = nodes.variables_of(*gathers), set(own) & set(needed)
    # A step could not tell apart two that are spelled alike.
    are_distinct = len({spelling(gather.index) for gather in gathers}) == len(gathers)
    is_whole = all(access.is_plain or nodes.children(access) for access in nodes.accesses(value))
    if set(picking) & set(own) or not are_distinct or not (is_whole or set(own) - kept):
        return None
    if gathers:
        size, uses = (
            math.prod(estimator.size(g.extent) for g in gathers),
            estimator.points(block.value, picking),
        )
    else:
        size, uses = estimator.points(value, own), estimator.points(block.value, block.indices)
    if not (own or gathers) or uses < _WORTH_A_TABLE * max(_LEAST_TABLE, size):
        return None
    part = part_in_rows(block, "table", kept, value, draft.plan.context)
    return replace(part, target=replace(part.target, subscripts=(*gathers, *part.target.subscripts)))
