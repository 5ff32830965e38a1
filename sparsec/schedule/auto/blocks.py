"""Chooses, for each block, the rule that suits its innermost loops."""

from sparsec.ir import dtypes
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.notation.nodes import Gather
from sparsec.schedule.auto import prefetching, sums, tiles
from sparsec.schedule.auto.draft import STEPS, Draft, ref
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
        elif _stores_lanes(nest):
            draft.attempt(STEPS.vectorize(ref(nest.site, nest.own[-1])))
        else:
            prefetching.prefetch_values(nest)
            sums.dense_block(nest.now)


def _is_chunk(nest: Nest, loop: Loop) -> bool:
    """Whether the loop is a long piece of a split.

    The short rows of a format's blocks have their own rule.
    """
    return loop is nest.own[-1] and (nest.extent(loop) or 0) >= SMALL_BLOCK


def _stores_lanes(nest: Nest) -> bool:
    """Whether the block permutes whole vectors of results, which it computes from contiguous operands."""
    block, last = nest.site.block, nest.own[-1]
    return (
        block.monoid is None
        and any(isinstance(s, Gather) and s.known == "permutation" for s in block.target.subscripts)
        and not last.mode
        and (nest.extent(last) or 1) % nest.lanes == 0
    )
