"""Gives a wider accumulator to the single-precision sums that are long enough to drift."""

from sparsec.analysis.cost import Estimator
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript
from sparsec.ir.notation.support import stored_accesses
from sparsec.plan.widening import is_narrow_sum
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.steps.blocks import widen

_CROWD = 2**16  # terms
_LONG = 2**14  # terms for each element
_LONG_PRODUCT = (
    2**20
)  # in a product of dense matrices, which would lose half its speed, as it does not in BLAS


def widen_long_sums(draft: Draft) -> Draft:
    estimator = draft.plan_estimator()
    for block in draft.plan.blocks if draft.variant.sizes and not draft.variant.device else ():
        is_collected = draft.plan.context[block.target].has_gaps and not block.target.is_plain  # in double
        if is_narrow_sum(block) and not is_collected and _is_long(block, estimator):
            draft = draft.after(widen(block.name)) or draft
    return draft


def _is_long(block: Block, estimator: Estimator) -> bool:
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
    reduces = bool(block.summed) or not block.target.is_plain
    return reduces and any(_is_crowded(subscript, block, context) for subscript in block.target.subscripts)


def _has_dense_rows(access: Access, block: Block, estimator: Estimator) -> bool:
    """Whether it is a temporary of which only whole rows are absent, and those run along the target."""
    writer = estimator.writers.get(access.tensor)
    if writer is None or not access.subscripts or access.plain[-1] not in block.target.plain:
        return False
    deciding = nodes.free_indices(*estimator.context.support(writer.value).atoms())
    return writer.target.is_plain and writer.target.plain[-1] not in deciding


def _is_crowded(subscript: Subscript, block: Block, context: Context) -> bool:
    """Whether an operand sends very many terms to one value of `subscript`, though few on average."""
    inputs = context.inputs
    if isinstance(subscript, Gather):
        return any(
            a.tensor in inputs and inputs[a.tensor].traits.crowded for a in nodes.accesses(subscript.index)
        )
    sparse = (access for access in block.reads if access.tensor in inputs and context[access].has_gaps)
    crowded = ((access, d) for access in sparse for d in inputs[access.tensor].traits.crowded)
    return any(a.subscripts[d] == subscript and set(block.summed) & set(a.plain) for a, d in crowded)
