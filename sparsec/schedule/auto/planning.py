"""The planner: which temporaries there are, in what order they contract, and the formats to go with that."""

from sparsec.ir.blocks.plan import Block, Plan
from sparsec.ir.blocks.tensors import Copy
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.support import masked, pattern
from sparsec.plan.demand import demand, picks
from sparsec.plan.expansion import is_expandable
from sparsec.plan.sharing import repeated
from sparsec.schedule.auto.accuracy import widen_long_sums
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import CLEAR_GAIN, LARGE, Draft
from sparsec.schedule.auto.expanding import expand_sums, may_expand, visits_all_pairs
from sparsec.schedule.auto.inlining import inline_large
from sparsec.schedule.auto.layouts import Orders, order_loops
from sparsec.schedule.auto.occupancy import list_rows
from sparsec.schedule.auto.ordering import is_sparse_product, searches_raw
from sparsec.schedule.auto.repacking import (
    follow_diagonals,
    read_main_diagonals,
    slice_matrices,
    tile_rows,
    use_blocks,
    use_symmetry,
)
from sparsec.schedule.auto.shortlisting import shortlisted
from sparsec.schedule.auto.tables import tabulate
from sparsec.schedule.auto.unblocking import unblock
from sparsec.schedule.steps.blocks import restrict, reuse

_WORTH_RESTRICTING = 16  # an entry costs several times what an element of a dense row does
_FEW_ROWS = 256


def plan_blocks(written: Draft) -> tuple[Draft, Orders]:
    has_bound = any(operand.prepared for operand in written.variant.operands)
    written = list_rows(read_main_diagonals(written))
    written = tabulate(written) if has_bound else written  # while its subscripts are still plain
    written = _repacked(use_blocks(tile_rows(written)))
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if has_bound:
        written, _ = order_loops(written, only_bound=True)
    planned = inline_large(shortlisted(expand_sums(_restricted(unblock(written), is_early=True))))
    # Inlining and contraction make new sums, and leave the dense ones a larger share of the cost.
    if (expanded := expand_sums(planned, visits_all_pairs)) is not planned:
        planned = contract(expanded)
    # Paths can be far more than their estimate, so a sum that can be multiplied out had better be.
    planned = widen_long_sums(_once_each(_restricted(planned)))
    planned, orders = order_loops(_repacked(planned))
    planned = follow_diagonals(_once_each(planned))  # for the copies that the orders need
    return planned, {name: order for name, order in orders.items() if planned.plan.block(name)}


def _repacked(draft: Draft) -> Draft:
    """With each reduction of a matrix in the first composite format that suits it."""
    return slice_matrices(use_symmetry(follow_diagonals(draft)))


def _restricted(draft: Draft, is_early: bool = False) -> Draft:
    """With temporaries computed only where they are read, and those that they are made of too."""
    sources, context = set[str](), draft.plan.context
    for name in [b.writes for b in reversed(draft.plan.blocks) if len(context.long_indices(b.target)) > 1]:
        block = draft.plan.block(name)
        if block is None or (is_early and name not in sources and _can_wait(block, draft.plan)):
            continue
        restricted = draft.after(restrict(name)) if _is_mostly_unread(block, draft) else None
        # Few terms of a sparse product may be left, and yet take longer to find than all did to compute.
        is_priced = not is_early and is_sparse_product(block, draft.plan.context)
        if restricted and not (is_priced and restricted.cost() > draft.cost()):
            draft, sources = restricted, sources | {read.tensor for read in block.reads}
    return draft


def _can_wait(block: Block, plan: Plan) -> bool:
    """Whether its one reader may yet inline it, and it would not first be multiplied out for all points."""
    is_shared = sum(bool(other.reads_of(block.writes)) for other in plan.blocks) > 1
    return not is_shared and not (is_expandable(block, plan.context) and may_expand(plan, block.name))


def _is_mostly_unread(block: Block, draft: Draft) -> bool:
    if gathers := picks(block, draft.plan):
        context = draft.plan.context
        picking = {block.target.variables[dimension]: gather for dimension, gather in gathers.items()}
        if any(searches_raw(nodes.substitute_access(a, picking), context) for a in block.reads):
            return False
        volume, rows = draft.plan_estimator().volume, [block.target.variables[d] for d in gathers]
        return volume(rows) >= max(_FEW_ROWS, CLEAR_GAIN * volume(nodes.variables_of(*gathers.values())))
    if (wanted := demand(block, draft.plan)).always:
        return False
    # A test that is no pattern spares no visit.
    visited = masked(nodes.literal(True, BOOL), pattern(draft.plan.context.support(block.value)))
    points, needed = draft.plan_estimator().points, masked(visited, wanted)
    least = _WORTH_RESTRICTING * points(needed, {*block.indices, *nodes.free_indices(needed)})
    return points(visited, block.indices) >= max(LARGE, least)


def _once_each(draft: Draft) -> Draft:
    """Of repeated copies; and of repeated reductions and tables that are small enough to be held whole."""
    while True:  # the readers of two equal temporaries may turn out to be equal too
        plan = draft.plan
        copies = {name for name, tensor in plan.context.tensors.items() if isinstance(tensor, Copy)}
        among = (block for block in plan.blocks if block.summed or _is_table(block) or block.writes in copies)
        for pair in [pair for pair in repeated(plan, among) if _is_worth_keeping(pair[0], draft)]:
            draft = draft.after(reuse(*pair)) or draft
        if draft.plan is plan:
            return draft


def _is_worth_keeping(name: str, draft: Draft) -> bool:
    block, context, estimator = draft.plan.named(name), draft.plan.context, draft.plan_estimator()
    is_small = block.summed and len(context.long_indices(block.target)) < 2
    least = max(LARGE, CLEAR_GAIN * estimator.volume(block.target.variables))
    is_costly = is_small and estimator.points(block.value, block.indices) >= least
    largest = max((estimator.entries(read.tensor) for read in block.reads), default=0)
    is_table = _is_table(block) and LARGE <= estimator.entries(name) <= largest
    return bool(is_costly) or is_table or isinstance(context[block.target], Copy)


def _is_table(block: Block) -> bool:
    return not block.summed and nodes.is_costly(block.value)
