"""Blocks fix the order of their loops. Where that suits another pattern ill, they are copied to rows."""

from sparsec.analysis.work import iterations
from sparsec.formats import format as formats
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.axes import Part
from sparsec.ir.blocks.nodes import loop_sites
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.support import stored_accesses
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import CLEAR_GAIN, Draft
from sparsec.schedule.auto.expanding import expand_sums
from sparsec.schedule.auto.layouts import order_loops
from sparsec.schedule.auto.ordering import SORT
from sparsec.schedule.steps.blocks import convert

_WITHIN_BLOCKS = 16  # the cost of a step of a merge that has to start anew in each row of a block
_MOSTLY_READ = 1 / 2  # steps for each entry, from which a copy takes less time than blocks that are cut lose


def unblock(draft: Draft) -> Draft:
    context = draft.plan.context
    meets_another = any(len(_patterns(block, context)) > 1 for block in draft.plan.blocks)
    for name, tensor in context.inputs.items() if meets_another else ():
        if not tensor.layout.is_blocked or tensor.source.component:
            continue
        rows = formats.compressed(tensor.layout.dimensions, not context.is_huge(tensor.shape[0]))
        if (trial := draft.after(convert(Read(name), rows))) is None:
            continue
        work = _work(order_loops(contract(expand_sums(draft)))[0])
        is_cut = any(_cuts_blocks(block, name, draft.plan.context) for block in draft.plan.blocks)
        is_futile = is_cut and work >= _MOSTLY_READ * draft.plan_estimator().entries(name)
        if is_futile or CLEAR_GAIN * contract(expand_sums(trial)).cost() < work:
            draft = trial
    return draft


def _patterns(block: Block, context: Context) -> set[Expr]:
    """Those that decide where it has terms; and those that will, once a sum is multiplied out."""
    factors = (Stored(read) for read in block.reads if block.summed and context[read].has_gaps)
    return {*context.support(block.value).atoms(), *factors}


def _cuts_blocks(block: Block, name: str, context: Context) -> bool:
    """Whether another sparse matrix has an index of the operand `name` in other blocks, or in none."""

    def sides(access: Access) -> dict[Variable, int]:
        slots = context[access].layout.slots
        return {
            index: slot.block if slot.part else 0 for slot in slots if (index := access.plain[slot.dimension])
        }

    operands = (a for a in stored_accesses(context.support(block.value)) if context[a].format)
    matrices = [sides(access) for access in operands if access.subscripts[1:]]
    blocked = map(sides, block.reads_of(name))
    return any(own[i] != other[i] for own in blocked for other in matrices for i in own.keys() & other.keys())


def _work(draft: Draft) -> float:
    step = _WITHIN_BLOCKS if _merges_within_blocks(draft) else 1
    return step * iterations(draft.analysis, draft.estimator) + _sorting(draft)


def _merges_within_blocks(draft: Draft) -> bool:
    inner = (
        s for s in loop_sites(draft.state.body) if isinstance(s.loop.axis, Part) and not s.loop.axis.is_outer
    )
    return any(draft.analysis.domain(site).kind == "merge" for site in inner)


def _sorting(draft: Draft) -> float:
    """The cost of putting in order the terms of sparse sums whose loops do not follow their rows."""
    sites = (
        s for s in draft.analysis.sites if s.block.summed and draft.analysis.target(s.block).is_assembled
    )
    unordered = (s.block for s in sites if s.loops()[0].axis.roots[0] in s.block.summed)
    return SORT * sum(draft.estimator.points(block.value, block.indices) for block in unordered)
