"""The rules for a GPU. Each block becomes a stage, whose rows or entries go to groups of threads."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import takewhile

from sparsec.analysis.grid import LANES, WARP
from sparsec.ir.blocks.nodes import GridAxis, Loop
from sparsec.ir.blocks.tensors import Input, Temporary
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.steps.blockize import blockize
from sparsec.schedule.steps.device import atomic, bind
from sparsec.schedule.steps.loops import fuse, reorder
from sparsec.schedule.steps.reductions import cache_write, rfactor
from sparsec.schedule.steps.stages import compute_root

_BLOCK_THREADS = 256
_FEW_ROWS = 2048  # too few to fill a GPU
_LEAST_LANES = 4
_CHUNK = 256
_RESIDENT = 2**18  # threads that a large GPU runs at once
_LONG_ROW = 256  # entries, which take a group about as long as a launch takes the host
_HEAVY = 16  # steps for each entry, beside which the search for its row costs little
_STRETCH, _LONE_STRETCH = 32, 8  # the most entries for a group of threads, and for a single one
_LEAST_STRETCH = 4


def separate_stages(draft: Draft) -> None:
    """A temporary in global memory can be of any size, and its readers wait for it by coming later."""
    for block in reversed(draft.blocks):
        if isinstance(draft.tensors[block.writes], Temporary) and block.inside is not None:
            draft.attempt(compute_root(block.writes))


def bind_blocks(draft: Draft) -> None:
    for block in draft.blocks:
        nest = Nest.of(replace(draft), block.name)
        is_alone = nest.own and all(loop.is_sequential for loop in nest.site.loops() if loop not in nest.own)
        if is_alone and (bound := next(filter(_bind_block, (*_evened(nest), nest)), None)):
            draft.scheduled = bound.draft.scheduled


def _bind_block(nest: Nest) -> bool:
    nest = _in_chunks(_with_rows(nest))
    draft, block, rows = nest.draft, nest.block, nest.own[0]
    is_raw = any(draft.tensors[access.tensor].is_raw for access in block.reads)
    collides = block.monoid is not None and (nest.scatters or is_raw or not nest.is_spatial(rows))
    if collides and not block.atomic and not draft.attempt(atomic(block.name)):
        return False
    is_cut, nest = _in_stretches(nest.now, collides), nest.now
    width = (
        (is_cut and collides and _lanes_around(nest)) or _lanes_across(nest) or _lanes_along(nest.now) or 1
    )
    in_groups, groups, within = nest.split(nest.own[0], _BLOCK_THREADS // width)
    threads: GridAxis = "threadIdx.y" if width > 1 else LANES
    return draft.attempt(in_groups, bind(groups, "blockIdx.x"), bind(within, threads))


def _evened(nest: Nest) -> Iterator[Nest]:
    """The nest with one loop over all entries, if the GPU would otherwise wait for the threads of one row."""
    trial = Nest.of(replace(nest.draft), nest.block.name)
    while not all(map(trial.is_dense, trial.own[1:])):
        first, second = map(trial.ref, trial.own[:2])
        if not trial.draft.attempt(fuse(first, second, f"entries{len(trial.own)}")):
            return
        trial = trial.now
    if _spans_rows(trial.own[0]) and _is_uneven(trial):
        yield trial


def _spans_rows(loop: Loop) -> bool:
    return any(len(entries.axes) > 1 for entries in loop.axis.entries)


def _is_uneven(nest: Nest) -> bool:
    """Of a nest that starts with a loop over entries. Only the rows of matrices are measured."""
    entries, *dense = nest.own
    tensor = nest.draft.tensors[next(iter(entries.axis.entries)).access.tensor]
    owner = nest.draft.tensors[tensor.pattern.owner] if tensor.pattern else tensor
    if not isinstance(owner, Input) or not owner.traits.counts:
        return False
    if not owner.traits.longest:
        is_large = len(owner.shape) > 2 and nest.length(entries) >= _FEW_ROWS
        return is_large and math.prod(map(nest.length, dense)) >= _HEAVY
    longest = owner.traits.longest[owner.layout.slots[0].dimension]
    return longest >= max(_LONG_ROW, owner.traits.counts[-1] * WARP / _RESIDENT)


def _in_stretches(nest: Nest, collides: bool) -> bool:
    """Give each group a stretch of entries, so that it searches for its row once, and adds to a row once."""
    entries, *dense = nest.own
    if not _spans_rows(entries) or not all(map(nest.is_dense, dense)) or not (collides or dense):
        return False
    count, width = nest.length(entries), _width(max(map(nest.length, dense))) if dense else 1
    size = min(_STRETCH if dense else _LONE_STRETCH, max(_LEAST_STRETCH, count * width / _RESIDENT))
    return count >= _FEW_ROWS and nest.draft.attempt(nest.split(entries, 2 ** int(math.log2(size)))[0])


def _lanes_around(nest: Nest) -> int | None:
    """Give each lane elements of its own, each of which it follows through a whole stretch of entries."""
    _, within, *dense = nest.own
    spatial = [loop for loop in dense if nest.moves_target(loop)]
    reducing = [loop for loop in dense if loop not in spatial]
    loop = next((loop for loop in reversed(spatial) if nest.suits_vectors(loop)), None)
    if loop is None and (reducing or not spatial):
        return None if dense else 1
    loop = loop or spatial[-1]
    width = _width(nest.length(loop))
    in_warps, warps, lanes = nest.split(loop, width)
    above = (nest.ref(other) for other in spatial if other is not loop)
    order = reorder(*above, warps, lanes, *map(nest.ref, (within, *reducing)))
    if not nest.draft.attempt(in_warps, order, bind(lanes, LANES)):
        return None
    if reducing:
        nest.draft.attempt(cache_write(nest.block.name, nest.ref(within)))
    return width


def _with_rows(nest: Nest) -> Nest:
    """Fuse the outer loops into one, while they are too short or cannot be counted off."""
    trial, is_dense = Nest.of(replace(nest.draft), nest.block.name), True
    while len(trial.own) > 1:
        first, second = trial.own[:2]
        is_done = trial.draft.scheduled is nest.draft.scheduled and trial.kind(first) != "merge"
        is_short = trial.length(first) < min(_FEW_ROWS, trial.length(second)) and trial.is_spatial(second)
        is_dense &= trial.kind(first) == trial.kind(second) == "range"
        fused = fuse(trial.ref(first), trial.ref(second), f"rows{len(trial.own)}")
        if (is_done and not is_short) or not trial.draft.attempt(fused):
            break
        trial = trial.now
        if is_dense or trial.own[0].axis.entries:  # else it runs over absent points, so far
            nest.draft.scheduled = trial.draft.scheduled
    return nest.now


def _in_chunks(nest: Nest) -> Nest:
    """A long reduction onto few elements is cut into chunks, each of which updates them once."""
    reducing = [loop for loop in nest.own if not nest.moves_target(loop)]
    if not reducing or nest.draft.estimator.entries(nest.block.writes) > _FEW_ROWS:
        return nest
    loop, *inner = reducing
    if nest.length(loop) >= _FEW_ROWS and nest.kind(loop) == "range":
        width = _width(math.prod(map(nest.length, inner))) if inner else 1
        in_chunks, chunks, within = nest.split(loop, _CHUNK // width)
        order = reorder(chunks, *(within if other is loop else nest.ref(other) for other in nest.own))
        nest.draft.attempt(atomic(nest.block.name), in_chunks, *([] if loop is nest.own[0] else [order]))
    return nest.now


def _width(length: float) -> int:
    return min(WARP, 1 << math.ceil(math.log2(max(length, 2))))


def _held(nest: Nest, loops: Iterable[Loop]) -> float:
    """How many elements of the target `loops` write."""
    return math.prod(nest.extent(loop) or math.inf for loop in loops if nest.moves_target(loop))


def _lanes_across(nest: Nest) -> int | None:
    """Give each lane elements of its own, so that it completes their reductions in registers."""
    draft, inner = nest.draft, nest.own[1:]
    spatial = [loop for loop in reversed(inner) if nest.moves_target(loop) and nest.kind(loop) != "merge"]
    loop = next((loop for loop in spatial if nest.suits_vectors(loop)), None)
    if loop is None and inner and inner[-1] in spatial and nest.length(inner[-1]) >= _LEAST_LANES:
        loop = inner[-1]
    if loop is None:
        return None
    width = _width(nest.extent(loop) or nest.length(loop))
    in_warps, warps, lanes = nest.split(loop, width)
    above = [other for other in takewhile(nest.moves_target, inner) if other is not loop]
    beneath = [other for other in inner if other is not loop and other not in above and nest.is_dense(loop)]
    order = [reorder(*map(nest.ref, above), warps, lanes, *map(nest.ref, beneath))] if beneath else []
    if not draft.attempt(in_warps, *order, bind(lanes, LANES)):
        return None
    if beneath and _held(nest, beneath) <= SMALL_BLOCK and draft.attempt(cache_write(nest.block.name, lanes)):
        draft.attempt(blockize(nest.ref(beneath[0]), inner_init=True))
    return width


def _lanes_along(nest: Nest) -> int | None:
    """Give each lane a part of one reduction, and shuffle the partial results together."""
    reducing = [loop for loop in nest.own[1:] if not nest.moves_target(loop) and nest.kind(loop) != "merge"]
    lengths = {loop: nest.extent(loop) or nest.length(loop) for loop in reducing}
    loop = next((loop for loop in reversed(reducing) if lengths[loop] >= _LEAST_LANES), None)
    if loop is None or nest.block.monoid is None:
        return None
    first, width = nest.own.index(reducing[0]), _width(lengths[loop])
    if _held(nest, nest.own[first:]) > SMALL_BLOCK:
        return None
    in_warps, _, lanes = nest.split(loop, width)
    # Partial results then belong to one row, even where the rows themselves are reduced.
    locally = cache_write(nest.block.name, nest.ref(nest.own[first - 1]))
    trial = nest.draft.after(locally, in_warps, rfactor(lanes))
    if trial is None or not trial.attempt(bind(LoopName(lanes.name, trial.newest), LANES)):
        return None
    nest.draft.scheduled = trial.scheduled
    return width
