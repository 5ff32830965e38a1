"""Rules that let a sparse tensor be read or assembled without sorting its entries."""

from sparsec.analysis.outputs import strategy
from sparsec.ir.blocks.axes import Index, Part
from sparsec.ir.blocks.nodes import Loop
from sparsec.schedule.auto.draft import Draft, in_order
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.steps.stages import compute_root


def separate_raw_readers(draft: Draft) -> None:
    """Entries that come in any order finish no row early, so their sums cannot share a reader's loops."""
    sums = (block for block in draft.blocks if any(draft.tensors[a.tensor].is_raw for a in block.reads))
    if inner := [block.writes for block in sums if draft.analysis.target(block).scope]:
        draft.attempt(*map(compute_root, inner))


def assemble_by_rows(draft: Draft) -> None:
    """Where blocks cut across the rows of a sparse target, finish one row after another all the same.

    Beneath a row, the loops within blocks go innermost.
    """
    for name in [block.name for block in draft.blocks if draft.analysis.target(block).is_assembled]:
        nest = Nest.of(draft, name)
        first = nest.buffer.tensor.layout.slots[0]
        row = nest.block.target.plain[first.dimension]
        if not nest.own or nest.own[0].axis.roots != [row]:
            continue
        if first.part and isinstance(nest.own[0].axis, Index):
            steps = [nest.split(nest.own[0], first.block)[0]]
        else:
            rows = [loop for loop in nest.own if loop.axis.roots == [row] and not first.part]
            order = sorted(nest.own, key=lambda loop: (loop not in rows, _is_within_block(loop)))
            steps = (
                [in_order(nest.site, order)]
                if order != nest.own and any(map(_is_within_block, order))
                else []
            )
        trial = draft.after(*steps) if steps else None
        if trial and not strategy(nest.block.writes, trial.analysis).takes_any_order:
            draft.scheduled = trial.scheduled


def _is_within_block(loop: Loop) -> bool:
    return isinstance(loop.axis, Part) and not loop.axis.is_outer
