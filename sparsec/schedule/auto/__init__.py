"""The automatic scheduler. It uses only the public steps, so what it chooses can be replayed as text."""

from sparsec.ir.blocks.plan import Plan
from sparsec.ir.variant import Variant
from sparsec.schedule.apply import Scheduled
from sparsec.schedule.auto import (
    alignment,
    assembly,
    blocks,
    crossing,
    device,
    effort,
    lookups,
    nests,
    panels,
    planning,
    siblings,
    strips,
)
from sparsec.schedule.auto.draft import Draft


def choose_schedule(plan: Plan, variant: Variant) -> Scheduled:
    draft, orders = planning.plan_blocks(Draft(Scheduled(plan, variant.definitions), variant))
    if variant.device:
        device.separate_stages(draft)
    else:
        assembly.separate_raw_readers(draft)
    nests.follow_orders(draft, orders)
    if variant.device:
        device.bind_blocks(draft)
    else:
        _for_cpu(draft)
    nests.drop_old_slices(draft)
    return draft.scheduled


def _for_cpu(draft: Draft) -> None:
    assembly.assemble_by_rows(draft)
    if draft.style.fuses:
        panels.split_into_panels(draft)
    strips.order_dense_loops(draft)
    effort.spare_light_blocks(draft)
    if draft.style.fuses:
        crossing.share_entries(draft)
        nests.fuse_producers(draft)
    if draft.style.looks_up:  # after fusion, which would drag a scattered row into inner loops
        lookups.look_up_instead_of_merging(draft)
        lookups.look_up_instead_of_following(draft)
    nests.run_through_entries(draft)
    if draft.style.fuses:
        siblings.share_tiles(draft)
        siblings.share_rows(draft)
        siblings.share_strips(draft)
    if draft.style.threads:
        nests.share_among_threads(draft)
        effort.share_spared_blocks(draft)
    blocks.tune_blocks(draft)
    alignment.align_operands(draft)
