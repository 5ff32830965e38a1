"""Rules for innermost loops that reduce, or that run over entries: partial sums, vectors and unrolling."""

import math
from itertools import dropwhile

from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import label
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.notation import nodes
from sparsec.ir.notation.printer import show
from sparsec.schedule.auto.draft import STEPS, ref
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.auto.prefetching import prefetch_rows
from sparsec.schedule.auto.tiles import keep_local
from sparsec.schedule.language import Schedule

_CHUNK = 4  # entries
_SHORT_SEGMENT = 3
_LONG_SEGMENT = 12
_CACHED_BLOCK = 4096  # partial results that stay in the innermost cache
_LONGEST_CHAIN = 16  # of updates to one element; GCC can take minutes to reassociate longer ones


def keep_rows(nest: Nest, vector: Loop) -> None:
    """Hold a short row in registers if every entry of a segment reads it again."""
    site, draft, loops = nest.site, nest.draft, nest.site.loops()
    size = nest.extent(vector)
    if (
        len(loops) < 3
        or nest.kind(loops[-2]) != "segment"
        or size is None
        or size > nest.lanes * draft.target.vector_registers // 2
    ):
        return
    for access in nodes.accesses(site.block.value):
        is_input = draft.state.context.tensors[access.tensor].role == "input"
        if is_input and access.is_plain and nest.moves(vector, access) and not nest.moves(loops[-2], access):
            if draft.attempt(STEPS.cache_read(show(access), ref(site, loops[-3]))):
                local = draft.newest
                draft.attempt(
                    STEPS.vectorize(ref(draft.state.block(local), draft.state.block(local).loops()[-1]))
                )
            return


def _partial_sums(nest: Nest, loop: Loop, count: int, steps: Schedule = STEPS) -> str | None:
    """Split a reduction into `count` interleaved ones. Returns the name of the loop over them."""
    draft, site = nest.draft, nest.site
    outer, inner = draft.halves(site, loop)
    if not draft.attempt(steps.split(ref(site, loop), outer, inner, count).rfactor(ref(site, inner))):
        return None
    partials = draft.newest
    if (size := nest.extent(loop)) and size <= 16 * count and loop.mode != "parallel":
        draft.attempt(STEPS.unroll(f"{partials}.{outer}"))
    return f"{partials}.{inner}"


def vector_sums(nest: Nest, name: str) -> None:
    """A dense reduction runs in the lanes of a vector or two, which are combined at the end."""
    site, loop = nest.site, nest.loop(name)
    steps = (
        STEPS
        if loop is nest.own[-1]
        else STEPS.reorder(*(ref(site, o) for o in nest.own if o is not loop), ref(site, loop))
    )
    others = [other for other in nest.own if other is not loop]
    reduces_outside = any(
        not nest.is_spatial(other)
        for other in site.loops(len(nest.draft.state.analysis.buffers[site.block.target.tensor].scope))
        if other is not loop
    )
    if reduces_outside and any(map(nest.is_spatial, others[-1:])):  # the lanes would be kept for a whole row
        steps = steps.cache_write(site.block.name, ref(site, others[-1]))
    lanes = _partial_sums(
        nest, loop, nest.lanes * (2 if (nest.extent(loop) or 64) >= 16 * nest.lanes else 1), steps
    )
    if lanes is None:
        return prefetch_rows(nest)
    partials = lanes.partition(".")[0]
    nest.draft.attempt(STEPS.vectorize(lanes))
    _share_folds(nest.now, partials)
    return prefetch_rows(Nest.of(nest.draft, partials))


def _share_folds(nest: Nest, partials: str) -> None:
    """Where each entry has a sum of its own, combine the lanes of four of them at once."""
    site, draft, block = nest.site, nest.draft, nest.site.block
    *_, entries, _ = None, None, *site.loops()
    buffers = draft.state.analysis.buffers
    if entries is None or entries.mode or nest.kind(entries) != "segment" or block.monoid != algebra.SUM:
        return
    is_whole = {b.target.tensor for b in blocks_in(entries)} == {partials, block.target.tensor}
    if is_whole and nest.is_spatial(entries) and buffers[block.target.tensor].tensor.pattern:
        outer, inner = draft.halves(site, entries)
        steps = STEPS.split(ref(site, entries), outer, inner, _CHUNK).compute_at(partials, ref(site, outer))
        for local in dict.fromkeys(access.tensor for access in draft.state.block(partials).block.reads):
            if depth := len(buffers[local].scope):  # it would move along with its only reader
                steps = steps.compute_at(local, ref(site, site.ancestor(depth - 1).loop))
        draft.attempt(steps.unroll(f"{partials}.{inner}").vectorize(ref(site, inner)))


def dense_block(nest: Nest) -> None:
    """Write out the small dense loops beneath an entry, with the last of them in lanes where that pays."""
    site, draft, last = nest.site, nest.draft, nest.own[-1]
    small = _dense_loops(nest, SMALL_BLOCK)
    width, steps = nest.extent(last) or 1, STEPS
    for loop in small[1:]:
        steps = steps.unroll(ref(site, loop))
    is_dense = not draft.state.analysis.buffers[site.block.target.tensor].is_assembled
    if small and is_dense and width % nest.lanes == 0 and nest.is_contiguous(last, site.block.target):
        draft.attempt(steps.vectorize(ref(site, last)))
    elif small and is_dense and _suits_lanes_of_sums(nest):
        if draft.attempt(steps.rfactor(ref(site, last))):
            draft.attempt(STEPS.vectorize(f"{draft.newest}.{label(last.axis.name)}"))
            return
    elif small and (width <= _LONGEST_CHAIN or nest.moves(last, site.block.target)):
        draft.attempt(steps.unroll(ref(site, last)))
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
    last, block, dense = nest.own[-1], nest.site.block, _dense_loops(nest, _CACHED_BLOCK)
    width, outside = nest.extent(last) or 1, [loop for loop in nest.own if loop not in dense]
    spatial = [nest.is_spatial(loop) for loop in outside]
    # A row of odd width ends in a scalar, which a few short rows do not repay.
    is_repaid = width % 2 == 0 or (width > 1 and width * nest.length(outside[-1]) >= 2 * _CHUNK)
    return (
        block.target.dtype in dtypes.FLOATS
        and not nest.moves(last, block.target)
        and spatial == sorted(spatial, reverse=True)
        and nest.is_spatial(nest.site.loops()[0])
        and is_repaid
        and all(nest.is_contiguous(last, a) for a in nodes.accesses(block.value) if nest.moves(last, a))
    )


def segment(nest: Nest) -> None:
    """The innermost loop runs over entries, and its rows may be short."""
    site, draft, last, block = nest.site, nest.draft, nest.own[-1], nest.site.block
    analysis, length = draft.state.analysis, nest.length(last)
    buffer = analysis.buffers[block.target.tensor]
    reducing = dropwhile(nest.is_spatial, site.loops(len(buffer.scope)))
    is_innermost_reduction = {nest.moves(loop, block.target) for loop in reducing} == {False}
    # Filling lanes by coordinate costs as much as it saves, unless rows are long or each needs a mask.
    gathered = [a for a in nodes.accesses(block.value) if nest.moves(last, a) and not analysis.route(a)]
    is_masked = any(analysis.context.tensors[access.tensor].scratch for access in gathered)
    is_costly = any(
        isinstance(n, nodes.Apply) and n.operator.name in algebra.COSTLY for n in nodes.walk(block.value)
    )
    has_chunks = is_masked or is_costly or (length >= _SHORT_SEGMENT and not gathered)
    usual = nest.lanes if length >= (_CHUNK if is_costly else _LONG_SEGMENT) else _CHUNK if has_chunks else 1
    count = draft.style.partial_sums or usual
    if is_innermost_reduction and block.target.dtype in dtypes.FLOATS and count > 1:
        if sums := _partial_sums(nest, last, count):
            draft.attempt(STEPS.vectorize(sums))
        return
    if buffer.tensor.pattern is not None and block.monoid is None:
        draft.attempt(STEPS.vectorize(ref(site, last)))
    elif (
        block.monoid
        and length >= _SHORT_SEGMENT
        and not buffer.layout
        and (gathered or nest.moves(last, block.target))
    ):
        outer, inner = draft.halves(site, last)
        draft.attempt(STEPS.split(ref(site, last), outer, inner, _CHUNK).unroll(ref(site, inner)))
    keep_local(nest.now)
