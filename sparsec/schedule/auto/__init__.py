"""The automatic scheduler. It uses only the public steps, so what it chooses can be replayed as text."""

from sparsec.plan.cost import Estimator
from sparsec.plan.nodes import Plan
from sparsec.schedule.apply import Scheduled, start
from sparsec.schedule.auto import blocks, nests, planning
from sparsec.schedule.auto.draft import Draft
from sparsec.variant import Variant


def choose_schedule(plan: Plan, variant: Variant) -> Scheduled:
    plan, steps, orders = planning.plan_blocks(plan, variant)
    scheduled = start(plan, variant.definitions, steps)
    estimator = Estimator(scheduled.state.context, variant, [graph.block for graph in scheduled.graphs])
    draft = Draft(scheduled, estimator, variant.target, variant.style)
    nests.follow_orders(draft, orders)
    nests.stream_dense_operands(draft)
    if variant.style.fuses:
        nests.fuse_producers(draft)
    if variant.style.looks_up:  # after fusion, which would drag a scattered row into inner loops
        nests.look_up_instead_of_merging(draft)
    if variant.style.threads:
        nests.share_among_threads(draft)
    blocks.tune_blocks(draft)
    nests.drop_old_slices(draft)
    return draft.scheduled
