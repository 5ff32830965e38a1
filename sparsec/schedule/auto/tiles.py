"""Rules that keep a tile of the target in registers while a reduction runs."""

import math

from sparsec.analysis import regions
from sparsec.ir import algebra
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.notation import nodes
from sparsec.schedule.auto.draft import STEPS, Draft, ref
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.language import Schedule

_DEPTH_OF_TILE = 128  # steps of a dense reduction in one call of gemm
_STEPS_OF_CHUNK = 32


def register_tile(draft: Draft, name: str, column: str) -> None:
    """Move a strip of the target innermost, and keep it in registers while the reduction runs."""
    nest = Nest.of(draft, name)
    reductions = [loop for loop in nest.own if not nest.is_spatial(loop)]
    if _sum_outer_products(nest, nest.loop(column)):
        return
    if reductions and _share_across_rows(nest, nest.loop(column), reductions):
        return
    site, vector, own = nest.site, nest.loop(column), nest.own
    first = own.index(reductions[0]) if reductions else len(own)
    outside, inside = ([loop for loop in part if loop is not vector] for part in (own[:first], own[first:]))
    rows = [loop for loop in inside if nest.is_spatial(loop)]
    height = math.prod(
        nest.extent(loop) or SMALL_BLOCK if nest.is_dense(loop) else SMALL_BLOCK for loop in rows
    )
    if not reductions or height > 8 or regions.scatters(site.block.target, draft.state.context):
        _vectorize_innermost(nest, vector, outside + inside)
        keep_local(Nest.of(draft, name))
        return
    registers = draft.target.vector_registers * 3 // 4
    width = nest.lanes * (
        min(draft.style.tile_vectors, registers) if height == 1 else min(4, max(1, registers // height))
    )
    steps, columns, strips = STEPS, ref(site, vector), []
    if (nest.extent(vector) or math.inf) > width + (height == 1) * nest.lanes * 2:
        outer, inner = draft.halves(site, vector)
        steps, columns, strips = (
            steps.split(columns, outer, inner, width if nest.extent(vector) else min(width, 4 * nest.lanes)),
            ref(site, inner),
            [ref(site, outer)],
        )
    order = [
        *(ref(site, loop) for loop in outside),
        *strips,
        *(ref(site, loop) for loop in inside if loop not in rows),
        *(ref(site, loop) for loop in rows),
        columns,
    ]
    steps = steps.reorder(*order).vectorize(columns)
    for loop in (
        loop
        for loop in inside
        if isinstance(loop.axis, axes.Part)
        and nest.is_dense(loop)
        and (nest.extent(loop) or SMALL_BLOCK) <= 8
    ):
        steps = steps.unroll(ref(site, loop))
    if draft.attempt(steps):
        keep_local(Nest.of(draft, name))


def _vectorize_innermost(nest: Nest, vector: Loop, others: list[Loop]) -> None:
    site, steps = nest.site, STEPS
    if vector is not nest.own[-1]:
        steps = steps.reorder(*(ref(site, loop) for loop in (*others, vector)))
    if vector.mode == "parallel":
        outer, inner = nest.draft.halves(site, vector)
        nest.draft.attempt(steps.split(ref(site, vector), outer, inner, 1024).vectorize(ref(site, inner)))
    else:
        nest.draft.attempt(steps.vectorize(ref(site, vector)))


def keep_local(nest: Nest) -> None:
    """Accumulate locally beneath the last spatial loop, if what the reduction updates there is small."""
    site, state = nest.site, nest.draft.state
    buffer = state.analysis.buffers[site.block.target.tensor]
    if site.block.monoid is None or buffer.is_assembled or regions.scatters(site.block.target, state.context):
        return
    for depth in range(max(1, len(buffer.scope) + 1), len(site.above)):
        above, loop = site.above[depth - 1], site.above[depth]
        if (
            not isinstance(above, Loop)
            or not isinstance(loop, Loop)
            or nest.is_spatial(loop)
            or not nest.is_spatial(above)
        ):
            continue
        sizes = [
            nest.extent(inner) if nest.is_dense(inner) or inner.mode == "unroll" else None
            for inner in site.loops(depth)
            if nest.is_spatial(inner)
        ]
        if (
            None not in sizes
            and math.prod(filter(None, sizes)) <= nest.lanes * nest.draft.target.vector_registers
        ):
            nest.draft.attempt(STEPS.cache_write(site.block.name, ref(site, above)))
            return


def _share_across_rows(nest: Nest, vector: Loop, reductions: list[Loop]) -> bool:
    """In a dense product, work on several rows at once, so that each vector that is loaded serves them
    all.
    """
    site, draft, block = nest.site, nest.draft, nest.site.block
    outer = [loop for loop in site.loops() if loop is not vector and loop not in reductions]
    if not outer or len(reductions) > 1 or not nest.is_dense(reductions[0]) or block.monoid != algebra.SUM:
        return False
    row, depth = outer[-1], reductions[0]
    shared = [a for a in nodes.accesses(block.value) if nest.moves(vector, a)]
    if (
        not shared
        or not nest.is_spatial(row)
        or nest.kind(row) == "merge"
        or any(nest.moves(row, a) for a in shared)
        or nest.length(row) < 8
    ):
        return False
    vectors = min(4 if row not in nest.own else 2, -(-(nest.extent(vector) or 2**20) // nest.lanes))
    height = min(6, draft.target.vector_registers * 3 // 4 // vectors)
    (ro, ri), (vo, vi), (do, di) = (draft.halves(site, loop) for loop in (row, vector, depth))
    steps = _in_chunks(nest, row, ro, ri, height)
    steps = steps.split(ref(site, vector), vo, vi, min(vectors * nest.lanes, nest.extent(vector) or 2**20))
    tile = [ref(site, name) for name in (ri, vi)]
    if nest.kind(row) == "range":
        deep = steps.split(
            ref(site, depth), do, di, min(_DEPTH_OF_TILE, nest.extent(depth) or _DEPTH_OF_TILE)
        )
        deep = deep.reorder(ref(site, vo), ref(site, do), ref(site, di), *tile).vectorize(tile[1])
        if draft.attempt(deep.cache_write(block.name, ref(site, vo)).tensorize(ref(site, di), "gemm")):
            return True
    steps = steps.reorder(ref(site, vo), ref(site, depth), *tile).unroll(tile[0]).vectorize(tile[1])
    return draft.attempt(steps.cache_write(block.name, ref(site, vo)))


def _in_chunks(nest: Nest, loop: Loop, outer: str, inner: str, size: int) -> Schedule:
    """Split `loop`, with the temporaries that each iteration computes now computed for a whole chunk."""
    site, steps = nest.site, STEPS.split(ref(nest.site, loop), outer, inner, size)
    path = site.path[: site.above.index(loop) + 1]
    for buffer in reversed([b for b in nest.draft.state.analysis.buffers.values() if b.scope == path]):
        steps = steps.compute_at(buffer.tensor.name, ref(site, outer))
    return steps


def _sum_outer_products(nest: Nest, vector: Loop) -> bool:
    """Where each step of a reduction updates a whole dense matrix, take a chunk of steps for each tile
    of it.
    """
    site, draft = nest.site, nest.draft
    *_, depth, row, last = None, None, *site.loops()
    if (
        depth is None
        or row is None
        or last is not vector
        or row not in nest.own
        or site.block.monoid != algebra.SUM
    ):
        return False
    rows, columns = nest.extent(row), nest.extent(vector)
    fits = nest.is_dense(row) and nest.is_spatial(row) and not nest.is_spatial(depth) and not depth.mode
    if not fits or nest.kind(depth) == "merge" or (rows or math.inf) <= 8 or nest.length(depth) < 8:
        return False
    (do, di), (ro, ri), (vo, vi) = (draft.halves(site, loop) for loop in (depth, row, vector))
    steps = _in_chunks(nest, depth, do, di, _STEPS_OF_CHUNK).split(
        ref(site, row), ro, ri, 4 if (rows or 4) % 6 else 6
    )
    steps = steps.split(ref(site, vector), vo, vi, min(2 * nest.lanes, columns or 2**20))
    steps = steps.reorder(*(ref(site, name) for name in (ro, vo, di, ri, vi)))
    return draft.attempt(
        steps.unroll(ref(site, ri)).vectorize(ref(site, vi)).cache_write(site.block.name, ref(site, vo))
    )
