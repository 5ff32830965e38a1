"""Rules for innermost loops that reduce, or that run over entries: partial sums, vectors and unrolling."""

import math
from itertools import dropwhile

from sparsec.analysis.domains import LONG_TILE
from sparsec.ir import algebra
from sparsec.ir.blocks.axes import Axis, Index
from sparsec.ir.blocks.nodes import Loop, written
from sparsec.ir.blocks.tensors import Input, Scratch
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.schedule.arguments import LoopName, Read
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.auto.prefetching import prefetch_rows
from sparsec.schedule.auto.tiles import keep_local
from sparsec.schedule.step import Step
from sparsec.schedule.steps.loops import reorder, split, unroll, vectorize
from sparsec.schedule.steps.reductions import cache_write, rfactor
from sparsec.schedule.steps.stages import cache_read, compute_at

_CHUNK = 4  # entries
_STRAND, _RUN = 512, 6  # entries
_BAND_TILE, _LEAST_TILES = 2 * LONG_TILE, 16
_SHORT_SEGMENT = 3
_LONG_SEGMENT = 12
_CACHED_BLOCK = 4096  # partial results that stay in the innermost cache
_LONGEST_CHAIN = 16  # of updates to one element; GCC can take minutes to reassociate longer ones


def keep_rows(nest: Nest, vector: Loop) -> None:
    """Hold a short row in registers if every entry of a segment reads it again."""
    draft, loops, size = nest.draft, nest.site.loops(), nest.extent(vector)
    fits = size is not None and size <= nest.lanes * nest.registers // 2
    if len(loops) < 3 or nest.kind(loops[-2]) != "segment" or not fits:
        return
    plain = (
        a
        for a in nodes.accesses(nest.block.value)
        if a.is_plain and isinstance(draft.tensors[a.tensor], Input)
    )
    row = next((a for a in plain if vector.axis.moves(a) and not loops[-2].axis.moves(a)), None)
    if row and draft.attempt(cache_read(Read(row.tensor, row), nest.ref(loops[-3]))):
        copy = draft.state.block(draft.newest)
        draft.attempt(vectorize(draft.ref(copy, copy.loops()[-1])))


def _partial_sums(nest: Nest, loop: Loop, count: int, *first: Step) -> LoopName | None:
    """After the steps `first`, split a reduction into `count` interleaved ones, and give their loop."""
    draft, (in_chunks, chunks, lanes) = nest.draft, nest.split(loop, count)
    if not draft.attempt(*first, in_chunks, rfactor(lanes)):
        return None
    partials = draft.newest
    if (size := nest.extent(loop)) and size <= 16 * count and loop.mode != "parallel":
        draft.attempt(unroll(LoopName(chunks.name, partials)))
    return LoopName(lanes.name, partials)


def vector_sums(nest: Nest, axis: Axis) -> None:
    """A dense reduction runs in the lanes of a vector or two, which are combined at the end."""
    loop = nest.site.loop_over(axis)
    others = [other for other in nest.own if other is not loop]
    steps = [] if loop is nest.own[-1] else [nest.in_order([*others, loop])]
    around = (other for other in nest.site.loops(len(nest.buffer.scope)) if other is not loop)
    if others and nest.is_spatial(others[-1]) and not all(map(nest.is_spatial, around)):
        # Without this, lanes would be kept for a whole row.
        steps.append(cache_write(nest.block.name, nest.ref(others[-1])))
    vectors = 2 if (nest.extent(loop) or 64) >= 16 * nest.lanes else 1
    if lanes := _partial_sums(nest, loop, vectors * nest.lanes, *steps):
        nest.draft.attempt(vectorize(lanes))
        _share_folds(nest.now, lanes.block)
    prefetch_rows(Nest.of(nest.draft, lanes.block) if lanes else nest)


def is_wide_band(nest: Nest) -> bool:
    """Whether the innermost loop reduces neighbouring elements, in a band that leaves few of them out."""
    last, estimator = nest.own[-1], nest.draft.estimator
    if not isinstance(last.axis, Index) or nest.kind(last) != "range" or nest.moves_target(last) or last.mode:
        return False
    band, moved = nest.domain(last).limits, filter(last.axis.moves, nodes.accesses(nest.block.value))
    least = max(_BAND_TILE * _LEAST_TILES, estimator.volume(last.axis.roots) / 4)
    return band.is_thin and estimator.width(band) >= least and all(nest.is_contiguous(last, a) for a in moved)


def band(nest: Nest) -> None:
    """Only a long tile takes the band's limits as its own, so there are that many partial results."""
    if lanes := _partial_sums(nest, nest.own[-1], _BAND_TILE):
        nest.draft.attempt(vectorize(lanes))


def _share_folds(nest: Nest, partials: str) -> None:
    """Where each entry, or each element beneath one, has its own sum, combine the lanes of four at once."""
    draft, block, loops = nest.draft, nest.block, nest.site.loops()
    if len(loops) < 2 or (entries := loops[-2]).mode:
        return
    is_beneath_entry = nest.is_dense(entries) and (nest.extent(entries) or 1) % _CHUNK == 0
    if nest.kind(entries) != "segment" and not is_beneath_entry:
        return
    is_whole = block.monoid is algebra.SUM and written(entries) == {partials, block.writes}
    if is_whole and nest.is_spatial(entries) and nest.buffer.tensor.pattern:
        in_chunks, chunks, within = nest.split(entries, _CHUNK)
        steps = [in_chunks, compute_at(partials, chunks)]
        for local in dict.fromkeys(access.tensor for access in draft.state.block(partials).block.reads):
            if depth := len(draft.analysis.buffers[local].scope):  # it would move along with its only reader
                steps.append(compute_at(local, nest.ref(nest.site.ancestor(depth - 1).loop)))
        draft.attempt(*steps, unroll(LoopName(within.name, partials)), vectorize(within))


def dense_block(nest: Nest) -> None:
    """Write out the small dense loops beneath an entry, with the last of them in lanes where that pays."""
    draft, last, small = nest.draft, nest.own[-1], _dense_loops(nest, SMALL_BLOCK)
    width, steps = nest.extent(last) or 1, [unroll(nest.ref(loop)) for loop in small[1:]]
    is_dense = small and not nest.buffer.is_assembled
    along, has_entries = nest.is_contiguous(last, nest.block.target), draft.analysis.paths(nest.block)
    if is_dense and width % nest.lanes == 0 and along:
        draft.attempt(*steps, vectorize(nest.ref(last)))
    elif is_dense and _suits_lanes_of_sums(nest):
        if draft.attempt(*steps, rfactor(nest.ref(last))):
            draft.attempt(vectorize(LoopName(last.axis.name, draft.newest)))
            return
    # Dense loops that store down a column gain nothing, and GCC takes 0.2 s over each that is written out.
    elif small and (width <= _LONGEST_CHAIN or (nest.moves_target(last) and (along or has_entries))):
        draft.attempt(*steps, unroll(nest.ref(last)))
    keep_local(nest.now)


def _dense_loops(nest: Nest, most: int) -> list[Loop]:
    """The innermost ones, from the last outward, as far as they have `most` iterations together."""
    found: list[Loop] = []
    for loop in reversed(nest.own[1:]):
        if not nest.is_dense(loop) or math.prod(nest.extent(o) or math.inf for o in (loop, *found)) > most:
            break
        found.append(loop)
    return found


def _suits_lanes_of_sums(nest: Nest) -> bool:
    """Whether to keep a whole block of partial results, which are combined once its entries are through."""
    last, block, dense = nest.own[-1], nest.block, _dense_loops(nest, _CACHED_BLOCK)
    width, outside = nest.extent(last) or 1, [loop for loop in nest.own if loop not in dense]
    spatial = [nest.is_spatial(loop) for loop in outside]
    # A row of odd width ends in a scalar, which a few short rows do not repay.
    estimator = nest.draft.estimator
    terms = estimator.points(block.value, block.indices) / estimator.volume(block.target.variables)
    is_repaid = width % 2 == 0 or (width > 1 and terms >= 2 * _CHUNK)
    is_sum = block.target.dtype.is_float and not nest.moves_target(last)
    is_innermost = spatial == sorted(spatial, reverse=True) and nest.is_spatial(nest.site.loops()[0])
    moved = (access for access in nodes.accesses(block.value) if last.axis.moves(access))
    return is_sum and is_innermost and is_repaid and all(nest.is_contiguous(last, access) for access in moved)


def entries(nest: Nest) -> None:
    """The innermost loop runs over the entries of many rows."""
    last = nest.own[-1]
    if nest.block.monoid is None:
        in_chunks, _, within = nest.split(last, 1024)
        nest.draft.attempt(in_chunks, vectorize(within))
    elif _comes_in_runs(nest):
        in_chunks, _, chunk = nest.split(last, _CHUNK * _STRAND)
        strands, steps = (nest.ref(f"{chunk.name}{half}") for half in "oi")
        in_strands = split(chunk, strands.name, steps.name, _STRAND)
        nest.draft.attempt(in_chunks, in_strands, reorder(steps, strands), unroll(strands))
    elif nest.moves_target(last):
        in_chunks, _, within = nest.split(last, _CHUNK)
        nest.draft.attempt(in_chunks, unroll(within))
    elif sums := _partial_sums(nest, last, 2 * nest.lanes):
        nest.draft.attempt(vectorize(sums))


def beside_scatter(nest: Nest, loop: Loop) -> None:
    """The scatter rules out vectors, but partial sums still keep each term from waiting for the last."""
    if nest.length(loop) >= _CHUNK and (lanes := _partial_sums(nest, loop, _CHUNK)):
        nest.draft.attempt(unroll(lanes))


def _comes_in_runs(nest: Nest) -> bool:
    """Whether neighbours in a list update one element, so that each would wait for the one before.

    Strands of the list that lie far apart then take turns.
    """
    last, draft = nest.own[-1], nest.draft
    lists = (draft.analysis.path(own.access) for own in last.axis.entries if len(own.axes) > 1)
    if (path := next(lists, None)) is None or nest.block.target.plain[-1:] != (last.axis.roots[0],):
        return False
    entries, rows = draft.estimator.entries(path.owner), draft.estimator.volume(last.axis.roots[:1])
    is_long = entries >= max(_RUN * rows, 16 * _CHUNK * _STRAND)
    return is_long and nest.is_list(last) and draft.analysis.locality(path.prefix(1)) != "scattered"


def _gathered(nest: Nest) -> list[Access]:
    """The dense reads that the innermost loop moves."""
    moved = filter(nest.own[-1].axis.moves, nodes.accesses(nest.block.value))
    return [access for access in moved if not nest.draft.analysis.path(access)]


def is_masked(nest: Nest) -> bool:
    """Whether the innermost loop looks each entry up in a scattered row."""
    return any(isinstance(nest.draft.tensors[access.tensor], Scratch) for access in _gathered(nest))


def segment(nest: Nest) -> None:
    """The innermost loop runs over entries, and its rows may be short."""
    draft, last, block, buffer = nest.draft, nest.own[-1], nest.block, nest.buffer
    length, reducing = nest.length(last), dropwhile(nest.is_spatial, nest.site.loops(len(buffer.scope)))
    is_innermost_reduction = set(map(nest.moves_target, reducing)) == {False}
    # Filling lanes by coordinate costs as much as it saves, unless rows are long or each needs a mask.
    gathered, is_costly = _gathered(nest), any(map(nodes.is_costly, nodes.walk(block.value)))
    has_chunks = is_masked(nest) or is_costly or (length >= _SHORT_SEGMENT and not gathered)
    usual = nest.lanes if length >= (_CHUNK if is_costly else _LONG_SEGMENT) else _CHUNK if has_chunks else 1
    count = draft.style.partial_sums or usual
    if is_innermost_reduction and (block.target.dtype.is_float or is_masked(nest)) and count > 1:
        if sums := _partial_sums(nest, last, count):
            draft.attempt(vectorize(sums))
        return
    if buffer.tensor.pattern is not None and block.monoid is None:
        draft.attempt(vectorize(nest.ref(last)))
    elif (
        block.monoid
        and length >= _SHORT_SEGMENT
        and not buffer.layout
        and (gathered or nest.moves_target(last))
    ):
        in_chunks, _, within = nest.split(last, _CHUNK)
        draft.attempt(in_chunks, unroll(within))
    keep_local(nest.now)
