"""Gives a wider accumulator to the single-precision sums that are long enough to drift."""

from collections.abc import Iterator

from sparsec.analysis.cost import Estimator
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript
from sparsec.ir.notation.support import stored_accesses
from sparsec.plan.widening import is_narrow_sum
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.steps.blocks import widen

_CROWD = 2**16  # terms
_LONG = 2**14  # terms for each element
_LONG_PRODUCT = 2**20  # in a product of dense matrices, which would lose half its speed and so trail BLAS

Crowding = dict[str, tuple[int, ...]]  # for each tensor, the dimensions in which one coordinate has very many


def widen_long_sums(draft: Draft) -> Draft:
    estimator, crowding = draft.plan_estimator(), _crowding(draft.plan)
    for block in draft.plan.blocks if draft.variant.sizes and not draft.variant.device else ():
        if (
            is_narrow_sum(block)
            and not _is_collected(block, estimator)
            and _is_long(block, estimator, crowding)
        ):
            draft = draft.after(widen(block.name)) or draft
    return draft


def _is_collected(block: Block, estimator: Estimator) -> bool:
    """Whether it scatters into a sparse tensor, whose writer sums in double precision.

    One with fewer elements than terms may instead get dense partial results.
    """
    tensor = estimator.context[block.target]
    is_wide = estimator.elements(tensor) > estimator.points(block.value, block.indices)
    return tensor.has_gaps and not block.target.is_plain and is_wide


def _is_long(block: Block, estimator: Estimator, crowding: Crowding) -> bool:
    context = estimator.context
    sparse = stored_accesses(context.support(block.value))
    stored = [estimator.entries(access.tensor) for access in sparse]
    steps = estimator.volume(index for index in block.sequences if not index.is_recurrent)
    terms = max([estimator.points(block.value, block.indices) / steps, *stored])  # entries may repeat
    elements = estimator.entries(block.writes) / steps
    is_product = len(block.target.subscripts) > 1 and len(block.reads) > 1 and block.target.is_plain
    is_product = is_product and all(_has_dense_rows(access, block, estimator) for access in sparse)
    if terms >= elements * (_LONG_PRODUCT if is_product else _LONG):
        return True
    if terms >= _CROWD and all(isinstance(subscript, Gather) for subscript in block.target.subscripts):
        return True  # a later call may crowd them all into one element, and to be ready costs little
    # Unlike an operand, a sum has no duplicates, so the extents bound the terms of an element.
    writers = [estimator.writers.get(access.tensor) for access in sparse]
    is_short = estimator.volume(block.summed) < _LONG and all(writer and writer.summed for writer in writers)
    may_crowd = not block.target.is_plain or (bool(block.summed) and not is_short)
    return may_crowd and any(_is_crowded(own, block, context, crowding) for own in block.target.subscripts)


def _has_dense_rows(access: Access, block: Block, estimator: Estimator) -> bool:
    """Whether it is a temporary of which only whole rows are absent, and those run along the target."""
    writer = estimator.writers.get(access.tensor)
    if writer is None or not access.subscripts or access.plain[-1] not in block.target.plain:
        return False
    deciding = nodes.free_indices(*estimator.context.support(writer.value).atoms())
    return writer.target.is_plain and writer.target.plain[-1] not in deciding


def _crowding(plan: Plan) -> Crowding:
    """A sparse temporary is taken to be as crowded as what it is made of."""
    found: Crowding = {name: tensor.traits.crowded for name, tensor in plan.context.inputs.items()}
    for block in plan.blocks if any(found.values()) else ():
        hubs = {index for _, own in _hubs(block, plan.context, found) for index in nodes.variables_of(own)}
        each = enumerate(map(nodes.variables_of, block.target.subscripts))
        found[block.writes] = tuple(dimension for dimension, own in each if not hubs.isdisjoint(own))
    return found


def _hubs(block: Block, context: Context, crowding: Crowding) -> Iterator[tuple[Access, Subscript]]:
    """The sparse reads that have very many entries at one value of a subscript, each with that."""
    sparse = (access for access in block.reads if context[access].has_gaps)
    return ((a, a.subscripts[dimension]) for a in sparse for dimension in crowding.get(a.tensor, ()))


def _is_crowded(subscript: Subscript, block: Block, context: Context, crowding: Crowding) -> bool:
    """Whether an operand sends very many terms to one value of `subscript`, though few on average."""
    if isinstance(subscript, Gather):
        return any(crowding.get(access.tensor) for access in nodes.accesses(subscript.index))
    return any(
        set(nodes.variables_of(hub)) & set(subscript.variables) and set(block.summed) & set(access.variables)
        for access, hub in _hubs(block, context, crowding)
    )
