"""The rules for a GPU. Each block becomes a stage: rows go to groups of threads, and lanes along a row."""

import math
from dataclasses import replace

from sparsec.analysis import regions
from sparsec.analysis.grid import LANES, WARP
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.schedule.auto.draft import STEPS, Draft, ref
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest

_BLOCK_THREADS = 256
_FEW_ROWS = 2048  # too few to fill a GPU
_LEAST_LANES = 4
_CHUNK = 256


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
    nest = _in_chunks(_with_rows(nest))
    draft, site, rows = nest.draft, nest.site, nest.own[0]
    scatters = regions.scatters(site.block.target, draft.state.context)
    is_raw = any(draft.state.context.tensors[access.tensor].raw for access in site.block.reads)
    collides = site.block.monoid is not None and (scatters or is_raw or not nest.is_spatial(rows))
    if collides and not site.block.atomic and not draft.attempt(STEPS.atomic(site.block.name)):
        return False
    width = _lanes_across(nest.now) or _lanes_along(nest.now) or 1
    (outer, inner), height = draft.halves(site, rows), _BLOCK_THREADS // width
    steps = STEPS.split(ref(site, rows), outer, inner, height).bind(ref(site, outer), "blockIdx.x")
    return draft.attempt(steps.bind(ref(site, inner), "threadIdx.y" if width > 1 else LANES))


def _with_rows(nest: Nest) -> Nest:
    """Fuse the outer loops into one, while they are too short or cannot be counted off."""
    trial, is_dense = Nest.of(replace(nest.draft), nest.site.block.name), True
    while len(trial.own) > 1:
        site, (first, second, *_) = trial.site, trial.own
        is_done = trial.draft.scheduled is nest.draft.scheduled and trial.kind(first) != "merge"
        is_short = trial.length(first) < min(_FEW_ROWS, trial.length(second)) and trial.is_spatial(second)
        is_dense &= trial.kind(first) == trial.kind(second) == "range"
        steps = STEPS.fuse(ref(site, first), ref(site, second), f"rows{len(trial.own)}")
        if (is_done and not is_short) or not trial.draft.attempt(steps):
            break
        trial = trial.now
        if is_dense or axes.entries_of(trial.own[0].axis):  # else it runs over absent points, so far
            nest.draft.scheduled = trial.draft.scheduled
    return nest.now


def _in_chunks(nest: Nest) -> Nest:
    """A long reduction onto few elements is cut into chunks, each of which updates them once."""
    site, draft = nest.site, nest.draft
    reducing = [loop for loop in nest.own if not nest.moves(loop, site.block.target)]
    if not reducing or draft.estimator.entries(site.block.target.tensor) > _FEW_ROWS:
        return nest
    loop = reducing[0]
    size = _CHUNK // _width(math.prod(map(nest.length, reducing[1:]))) if reducing[1:] else _CHUNK
    if nest.length(loop) < _FEW_ROWS or nest.kind(loop) != "range":
        return nest
    outer, inner = draft.halves(site, loop)
    order: list[Loop | str] = [outer, *(inner if other is loop else other for other in nest.own)]
    steps = STEPS.atomic(site.block.name).split(ref(site, loop), outer, inner, size)
    draft.attempt(steps if loop is nest.own[0] else steps.reorder(*(ref(site, name) for name in order)))
    return nest.now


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
