"""Chooses, for each block, the rule that suits its innermost loops."""

from sparsec.analysis import regions
from sparsec.ir.blocks.axes import Index
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.schedule.auto import prefetching, sums, tiles
from sparsec.schedule.auto.crossing import crossed_loop
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.steps.loops import vectorize


def tune_blocks(draft: Draft) -> None:
    for block in reversed(draft.blocks):
        nest = Nest.of(draft, block.name)
        if loop := crossed_loop(nest):
            sums.beside_scatter(nest, loop)
        if not nest.own or block.reassociates or block.role == "clear":
            continue
        if block.target.dtype.is_real or _is_dense_complex_sum(nest):
            _tune(nest)
        elif block.target.dtype is BOOL and block.summed and _is_row(nest, nest.own[-1]):
            tiles.register_tile(nest, nest.own[-1].axis)


def _is_dense_complex_sum(nest: Nest) -> bool:
    """Its tiles have no explicit vectors, but the C compiler finds them. A sweep over a vector needs none."""
    block = nest.block
    is_sweep = nest.moves_target(nest.own[-1]) and len(nodes.free_indices(block.value)) < 3
    is_sum = block.target.dtype.is_complex and bool(block.summed)
    return is_sum and not is_sweep and not nest.draft.analysis.paths(block)


def _tune(nest: Nest) -> None:
    candidates, last = [loop for loop in reversed(nest.own) if nest.suits_vectors(loop)], nest.own[-1]
    spatial = [loop for loop in candidates if nest.stores_along(loop)]
    reducing = (loop for loop in candidates if not nest.moves_target(loop))
    summed = [loop for loop in reducing if (nest.extent(loop) or 64) >= nest.lanes]
    # A user's search may go through a whole dense row, which is faster in vectors.
    ends_soon = nest.block.role == "helper" or not (spatial or summed)
    if ends_soon and nest.block.searches(last.axis.variable):
        tiles.keep_local(nest)  # it ends at its first hit, which chunks would run past
    elif tiles.transposes(nest):
        tiles.in_squares(nest)
    elif spatial and isinstance(spatial[0].axis, Index):
        prefetching.prefetch_rows(nest)
        tiles.register_tile(nest.now, spatial[0].axis)
    elif spatial and _is_chunk(nest, spatial[0]) and not spatial[0].mode and len(nest.own) == 1:
        nest.draft.attempt(vectorize(nest.ref(spatial[0])))
    elif summed and (isinstance(summed[0].axis, Index) or _is_chunk(nest, summed[0])):
        sums.keep_rows(nest, summed[0])
        sums.vector_sums(nest.now, summed[0].axis)
    elif sums.is_wide_band(nest):
        sums.band(nest)
    elif nest.is_flat(last) or nest.is_list(last):
        sums.entries(nest)
    elif nest.kind(last) == "segment":
        prefetching.prefetch_segments(nest)
        prefetching.prefetch_places(nest)
        if nest.has_followers(last):
            tiles.keep_local(nest.now)
        elif (not nest.buffer.is_assembled or sums.is_masked(nest)) and last.mode != "parallel":
            sums.segment(nest.now)
    elif _stores_lanes(nest):
        nest.draft.attempt(vectorize(nest.ref(last)))
    else:
        prefetching.prefetch_values(nest)
        sums.dense_block(nest.now)


def _is_row(nest: Nest, loop: Loop) -> bool:
    return isinstance(loop.axis, Index) and nest.stores_along(loop) and nest.suits_vectors(loop)


def _is_chunk(nest: Nest, loop: Loop) -> bool:
    """Whether the loop is a long piece of a split, and not a short row of a format's blocks."""
    return loop is nest.own[-1] and (nest.extent(loop) or 0) >= SMALL_BLOCK


def _stores_lanes(nest: Nest) -> bool:
    """Whether the block permutes whole vectors of results, which it computes from contiguous operands."""
    last, permutes = nest.own[-1], any(map(regions.permutes, nest.block.target.subscripts))
    is_whole = (nest.extent(last) or 1) % nest.lanes == 0
    return permutes and nest.block.monoid is None and not last.mode and is_whole
