"""The rules for a GPU. Each block becomes a stage: rows go to groups of threads, and lanes along a row."""

import math
from dataclasses import replace

from sparsec.blocks import axes, regions
from sparsec.blocks.grid import LANES, WARP
from sparsec.blocks.nodes import Loop, blocks_in
from sparsec.schedule.auto.draft import STEPS, Draft, ref
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest

_BLOCK_THREADS = 256
_FEW_ROWS = 2048  # too few to fill a GPU
_LEAST_LANES = 4


def separate_stages(draft: Draft) -> None:
    """A temporary in global memory can be of any size, and its readers wait for it by coming later."""
    for block in reversed(blocks_in(*draft.state.body)):
        tensor = draft.state.context.tensors[block.target.tensor]
        if tensor.role == "temporary" and block.inside is not None:
            draft.attempt(STEPS.compute_root(tensor.name))


def bind_blocks(draft: Draft) -> None:
    for name in [block.name for block in blocks_in(*draft.state.body)]:
        nest = Nest.of(draft, name)
        if nest.own and all(axes.is_scan(loop.axis) for loop in nest.site.loops() if loop not in nest.own):
            trial = replace(draft)
            if _bind_block(Nest.of(trial, name)):
                draft.scheduled = trial.scheduled


def _bind_block(nest: Nest) -> bool:
    nest = _with_rows(nest)
    draft, site, rows = nest.draft, nest.site, nest.own[0]
    scatters = regions.scatters(site.block.target, draft.state.context)
    is_raw = any(draft.state.context.tensors[access.tensor].raw for access in site.block.reads)
    collides = site.block.monoid is not None and (scatters or is_raw or not nest.is_spatial(rows))
    if collides and not draft.attempt(STEPS.atomic(site.block.name)):
        return False
    width = _lanes_across(nest.now) or _lanes_along(nest.now) or 1
    (outer, inner), height = draft.halves(site, rows), _BLOCK_THREADS // width
    steps = STEPS.split(ref(site, rows), outer, inner, height).bind(ref(site, outer), "blockIdx.x")
    return draft.attempt(steps.bind(ref(site, inner), "threadIdx.y" if width > 1 else LANES))


def _with_rows(nest: Nest) -> Nest:
    """Fuse the outer loops into one over entries, while they are too short or cannot be counted off."""
    while len(nest.own) > 1 and not nest.is_dense(nest.own[1]):
        site, (first, second, *_) = nest.site, nest.own
        is_merge = nest.kind(first) == "merge" or any(
            e.level < _last_repeating(nest, e) for e in axes.entries_of(first.axis)
        )
        is_short = nest.length(first) < min(_FEW_ROWS, nest.length(second)) and nest.is_spatial(second)
        trial, name = replace(nest.draft), f"entries{len(nest.own)}"
        if not (is_merge or is_short) or not trial.attempt(
            STEPS.fuse(ref(site, first), ref(site, second), name)
        ):
            break
        if not axes.entries_of(Nest.of(trial, site.block.name).own[0].axis):
            break
        nest.draft.scheduled = trial.scheduled
        nest = nest.now
    return nest


def _last_repeating(nest: Nest, entries: axes.Entries) -> int:
    """The level at which a coordinate of the tensor first has one position, and not a run of them."""
    route = nest.draft.state.analysis.route(entries.access)
    return sum(step.repeats for step in route.steps) if route else 0


def _width(length: float) -> int:
    return min(WARP, 2 ** math.ceil(math.log2(max(length, 2))))


def _lanes_across(nest: Nest) -> int | None:
    """Give each lane elements of its own, so that it completes their reductions in registers."""
    site, draft, (_, *inner) = nest.site, nest.draft, nest.own
    spatial = [
        loop for loop in reversed(inner) if nest.moves(loop, site.block.target) and nest.kind(loop) != "merge"
    ]
    loop = next((loop for loop in spatial if nest.suits_vectors(loop)), None)
    if loop is None and inner and inner[-1] in spatial and nest.length(inner[-1]) >= _LEAST_LANES:
        loop = inner[-1]
    if loop is None:
        return None
    width, (outer, lane) = _width(nest.extent(loop) or nest.length(loop)), draft.halves(site, loop)
    steps = STEPS.split(ref(site, loop), outer, lane, width)
    first = next((n for n, other in enumerate(inner) if not nest.moves(other, site.block.target)), len(inner))
    beneath = [other for other in inner[first:] if other is not loop] if nest.is_dense(loop) else []
    if beneath:
        order: list[Loop | str] = [*(o for o in inner[:first] if o is not loop), outer, lane, *beneath]
        steps = steps.reorder(*(ref(site, name) for name in order))
    if not draft.attempt(steps.bind(ref(site, lane), LANES)):
        return None
    held = math.prod(
        nest.extent(other) or math.inf for other in beneath if nest.moves(other, site.block.target)
    )
    if beneath and held <= SMALL_BLOCK and draft.attempt(STEPS.cache_write(site.block.name, ref(site, lane))):
        draft.attempt(STEPS.blockize(ref(site, beneath[0]), inner_init=True))
    return width


def _lanes_along(nest: Nest) -> int | None:
    """Give each lane a share of one reduction, and shuffle the shares together."""
    site, draft, (_, *inner) = nest.site, nest.draft, nest.own
    reducing: list[Loop] = [
        loop for loop in inner if not nest.moves(loop, site.block.target) and nest.kind(loop) != "merge"
    ]
    lengths = {loop: nest.extent(loop) or nest.length(loop) for loop in reducing}
    loop = next((loop for loop in reversed(reducing) if lengths[loop] >= _LEAST_LANES), None)
    if loop is None or site.block.monoid is None:
        return None
    beneath = inner[inner.index(reducing[0]) :]
    held = math.prod(
        nest.extent(other) or math.inf for other in beneath if nest.moves(other, site.block.target)
    )
    if held > SMALL_BLOCK:
        return None
    trial, width, (outer, lane) = replace(draft), _width(lengths[loop]), draft.halves(site, loop)
    # Partial results then belong to one row, even where the rows themselves are reduced.
    steps = STEPS.cache_write(site.block.name, ref(site, nest.own[nest.own.index(reducing[0]) - 1]))
    if not trial.attempt(steps.split(ref(site, loop), outer, lane, width).rfactor(ref(site, lane))):
        return None
    if not trial.attempt(STEPS.bind(f"{trial.newest}.{lane}", LANES)):
        return None
    draft.scheduled = trial.scheduled
    return width
