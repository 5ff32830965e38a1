"""Keeps the time to schedule a long program in proportion to its length.

Each proposal is verified against the whole function, so to tune every block would take quadratic time.
Past some length, only the heaviest blocks are tuned, and the others just get threads.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from sparsec.analysis import regions
from sparsec.errors import ScheduleError
from sparsec.ir.blocks.nodes import blocks_in
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.nests import WORTH_THREADS, loop_work, outer_loops
from sparsec.schedule.step import Step
from sparsec.schedule.steps.loops import parallel

_LONG = 40  # blocks
_TUNED = 240  # the length of a program, times the blocks in it that are tuned


def spare_light_blocks(draft: Draft) -> None:
    blocks = draft.blocks
    if len(blocks) > _LONG:
        by_work = sorted(blocks, key=lambda block: -draft.estimator.points(block.value, block.indices))
        draft.spared = frozenset(block.name for block in by_work[max(1, _TUNED // len(blocks)) :])


def share_spared_blocks(draft: Draft) -> None:
    """Make the outermost loops of the spared blocks parallel, where they plainly can be."""
    steps = []
    for site in outer_loops(draft) if draft.spared else ():
        blocks, analysis = blocks_in(site.node), draft.analysis
        shared = (block for block in blocks if not analysis.is_private(block.writes, site.address))
        is_free = all(regions.is_spatial(site.loop.axis, b.target, analysis.context) for b in shared)
        if is_free and blocks[-1].name in draft.spared and loop_work(site, draft) >= WORTH_THREADS:
            steps.append(parallel(LoopName(site.loop.axis.name, blocks[-1].name)))
    _mark(draft, steps)


def _mark(draft: Draft, steps: Sequence[Step]) -> None:
    """Take all of `steps` that are accepted. A refusal is narrowed down by halving."""
    with suppress(ScheduleError):
        trial = replace(draft, scheduled=draft.scheduled.then(*steps)) if steps else draft
        if trial.is_viable():
            draft.scheduled = trial.scheduled
            return
    if len(steps) > 1:
        _mark(draft, steps[: len(steps) // 2])
        _mark(draft, steps[len(steps) // 2 :])
