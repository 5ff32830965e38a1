"""The planner: which temporaries there are, in what order they contract, and the formats to go with that."""

from sparsec.analysis.work import iterations
from sparsec.formats import format as formats
from sparsec.ir.blocks.axes import Part
from sparsec.ir.blocks.nodes import loop_sites
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Copy
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Stored
from sparsec.ir.notation.support import masked, pattern
from sparsec.plan.demand import demand, picks
from sparsec.plan.expansion import is_expandable
from sparsec.plan.sharing import repeated
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.accuracy import widen_long_sums
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.expanding import expand_sums, may_expand, visits_all_pairs
from sparsec.schedule.auto.inlining import inline_large
from sparsec.schedule.auto.layouts import Orders, order_loops
from sparsec.schedule.auto.occupancy import list_rows
from sparsec.schedule.auto.ordering import SORT
from sparsec.schedule.auto.repacking import (
    follow_diagonals,
    read_main_diagonals,
    slice_matrices,
    tile_rows,
    use_blocks,
)
from sparsec.schedule.auto.shortlisting import shortlisted
from sparsec.schedule.auto.tables import tabulate
from sparsec.schedule.steps.blocks import convert, restrict, reuse

_CLEAR_GAIN = 3  # less is within the error of estimates
_WORTH_RESTRICTING = 16  # an entry costs several times what an element of a dense row does
_WITHIN_BLOCKS = 16  # the cost of a step of a merge that has to start anew in each row of a block
_FEW_ROWS = 256


def plan_blocks(written: Draft) -> tuple[Draft, Orders]:
    has_bound = any(operand.prepared for operand in written.variant.operands)
    written = list_rows(read_main_diagonals(written))
    written = tabulate(written) if has_bound else written  # while its subscripts are still plain
    written = slice_matrices(follow_diagonals(use_blocks(tile_rows(written))))
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if has_bound:
        written, _ = order_loops(written, only_bound=True)
    planned = inline_large(shortlisted(expand_sums(_restricted(_unblocked(written), is_early=True))))
    # Inlining and contraction make new sums, and leave the dense ones a larger share of the cost.
    if (expanded := expand_sums(planned, visits_all_pairs)) is not planned:
        planned = contract(expanded)
    # Paths can be far more than their estimate, so a sum that can be multiplied out had better be.
    planned = widen_long_sums(_once_each(_restricted(planned)))
    planned, orders = order_loops(slice_matrices(follow_diagonals(planned)))
    planned = follow_diagonals(_once_each(planned))  # for the copies that the orders need
    return planned, {name: order for name, order in orders.items() if planned.plan.block(name)}


def _unblocked(draft: Draft) -> Draft:
    """Blocks fix the order of their loops. Where that suits another pattern ill, they are copied to rows."""
    context = draft.plan.context
    meets_another = any(len(_patterns(block, context)) > 1 for block in draft.plan.blocks)
    for name, tensor in context.inputs.items() if meets_another else ():
        if not tensor.layout.is_blocked or tensor.source.component:
            continue
        rows = formats.compressed(tensor.layout.dimensions, not context.is_huge(tensor.shape[0]))
        trial, (blocked, _) = (
            draft.after(convert(Read(name), rows)),
            order_loops(contract(expand_sums(draft))),
        )
        step = _WITHIN_BLOCKS if _merges_within_blocks(blocked) else 1
        work = step * iterations(blocked.analysis, blocked.estimator) + _sorting(blocked)
        if trial and _CLEAR_GAIN * contract(expand_sums(trial)).cost() < work:
            draft = trial
    return draft


def _patterns(block: Block, context: Context) -> set[Expr]:
    """Those that decide where it has terms; and those that will, once a sum is multiplied out."""
    factors = (Stored(read) for read in block.reads if block.summed and context[read].has_gaps)
    return {*context.support(block.value).atoms(), *factors}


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


def _restricted(draft: Draft, is_early: bool = False) -> Draft:
    """With temporaries computed only where they are read, and those that they are made of too."""
    sources, context = set[str](), draft.plan.context
    for name in [b.writes for b in reversed(draft.plan.blocks) if len(context.long_indices(b.target)) > 1]:
        block = draft.plan.block(name)
        if block is None or (is_early and name not in sources and _can_wait(block, draft.plan)):
            continue
        if _is_mostly_unread(block, draft) and (restricted := draft.after(restrict(name))):
            draft, sources = restricted, sources | {read.tensor for read in block.reads}
    return draft


def _can_wait(block: Block, plan: Plan) -> bool:
    """Whether its one reader may yet inline it, and it would not first be multiplied out for all points."""
    is_shared = sum(bool(other.reads_of(block.writes)) for other in plan.blocks) > 1
    return not is_shared and not (is_expandable(block, plan.context) and may_expand(plan, block.name))


def _is_mostly_unread(block: Block, draft: Draft) -> bool:
    if gathers := picks(block, draft.plan):
        volume, rows = draft.plan_estimator().volume, [block.target.variables[d] for d in gathers]
        return volume(rows) >= max(_FEW_ROWS, _CLEAR_GAIN * volume(nodes.variables_of(*gathers.values())))
    if (wanted := demand(block, draft.plan)).always:
        return False
    # A test that is no pattern spares no visit.
    visited = masked(nodes.literal(True, BOOL), pattern(draft.plan.context.support(block.value)))
    points, needed = draft.plan_estimator().points, masked(visited, wanted)
    least = _WORTH_RESTRICTING * points(needed, {*block.indices, *nodes.free_indices(needed)})
    return points(visited, block.indices) >= max(LARGE, least)


def _once_each(draft: Draft) -> Draft:
    """Of repeated copies, and of repeated reductions whose results are small enough to be held whole."""
    while True:  # the readers of two equal temporaries may turn out to be equal too
        plan = draft.plan
        among = (b for b in plan.blocks if b.summed or isinstance(plan.context[b.target], Copy))
        for pair in [pair for pair in repeated(plan, among) if _is_worth_keeping(pair[0], draft)]:
            draft = draft.after(reuse(*pair)) or draft
        if draft.plan is plan:
            return draft


def _is_worth_keeping(name: str, draft: Draft) -> bool:
    block, context, estimator = draft.plan.block(name), draft.plan.context, draft.plan_estimator()
    assert block is not None
    is_small = block.summed and len(context.long_indices(block.target)) < 2
    least = max(LARGE, _CLEAR_GAIN * estimator.volume(block.target.variables))
    is_costly = is_small and estimator.points(block.value, block.indices) >= least
    return bool(is_costly) or isinstance(context[block.target], Copy)
