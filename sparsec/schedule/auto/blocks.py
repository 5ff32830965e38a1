"""Chooses, for each block, the rule that suits its innermost loops."""

from sparsec import dtypes
from sparsec.blocks import axes
from sparsec.blocks.nodes import Loop, blocks_in
from sparsec.schedule.auto import prefetching, sums, tiles
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest


def tune_blocks(draft: Draft) -> None:
    for name in [block.name for block in reversed(blocks_in(*draft.state.body))]:
        nest = Nest.of(draft, name)
        block, buffer = nest.site.block, draft.state.analysis.buffers[nest.site.block.target.tensor]
        if (
            not nest.own
            or block.reassociates
            or block.role == "clear"
            or block.target.dtype not in dtypes.FLOATS + dtypes.INTEGERS
        ):
            continue
        candidates = [loop for loop in reversed(nest.own) if nest.suits_vectors(loop)]
        spatial = next(
            (loop for loop in candidates if nest.is_spatial(loop) and not buffer.is_assembled), None
        )
        summed = next(
            (
                loop
                for loop in candidates
                if not nest.moves(loop, block.target) and (nest.extent(loop) or 64) >= nest.lanes
            ),
            None,
        )
        if spatial is not None and isinstance(spatial.axis, axes.Index):
            prefetching.prefetch_rows(nest)
            tiles.register_tile(draft, name, spatial.axis.name)
        elif summed is not None and (isinstance(summed.axis, axes.Index) or _is_chunk(nest, summed)):
            sums.keep_rows(nest, summed)
            sums.vector_sums(nest.now, summed.axis.name)
        elif nest.kind(nest.own[-1]) == "segment":
            prefetching.prefetch_segments(nest)
            if not buffer.is_assembled and nest.own[-1].mode != "parallel":
                sums.segment(nest.now)
        else:
            prefetching.prefetch_values(nest)
            sums.dense_block(nest.now)


def _is_chunk(nest: Nest, loop: Loop) -> bool:
    """Whether the loop is a long piece of a split.

    The short rows of a format's blocks have their own rule.
    """
    return loop is nest.own[-1] and (nest.extent(loop) or 0) >= SMALL_BLOCK
