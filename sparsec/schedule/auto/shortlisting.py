"""Chooses the maxima, minima and topks whose absent points are worth a sort."""

from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation.support import masked
from sparsec.plan.shortlists import Contest, find_contest
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.steps.blocks import shortlist

_MANY = 2**16  # points; for fewer, a longer kernel is not worth its compilation
_ROW_OR_KEY, _ENTRY = 64, 8  # what each costs, in the points of a dense row


def shortlisted(draft: Draft) -> Draft:
    if draft.variant.device:
        return draft
    large = (block for block in draft.plan.blocks if _spans_two(block, draft))
    found = ((block, find_contest(block, draft.plan)) for block in large)
    contests = [contest for block, contest in found if contest and _pays(contest, block, draft)]
    # Other readers would keep a temporary dense, and might compare it with an extremum that rounds otherwise.
    gone = {block.name for contest in contests for block in (contest.block, *contest.locators)}
    gone = gone.union(*(contest.opened for contest in contests))
    read = {access.tensor for block in draft.plan.blocks if block.name not in gone for access in block.reads}
    for contest in contests:
        if contest.opened.isdisjoint(read):
            draft = draft.after(shortlist(contest.block.name)) or draft
    return draft


def _spans_two(block: Block, draft: Draft) -> bool:
    long_indices = draft.plan.context.long_indices
    return len(long_indices(block.target) | long_indices(block.value)) > 1


def _pays(contest: Contest, block: Block, draft: Draft) -> bool:
    estimator, value = draft.plan_estimator(), contest.block.value
    entries = 0 if contest.varying.never else estimator.points(masked(value, contest.varying), block.indices)
    cost = (
        _ROW_OR_KEY * (estimator.volume(contest.rows) + estimator.volume([contest.index])) + _ENTRY * entries
    )
    return estimator.points(block.value, block.indices) > max(_MANY, cost)
