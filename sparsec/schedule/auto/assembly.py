"""Rules that let a sparse tensor be read or assembled without sorting its entries."""

from sparsec.analysis.outputs import strategy
from sparsec.analysis.streaming import computed_by_runs
from sparsec.ir.blocks.axes import Index, Part
from sparsec.ir.blocks.nodes import Loop
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.step import Step
from sparsec.schedule.steps.stages import compute_root


def separate_raw_readers(draft: Draft) -> None:
    """Entries that come in any order finish no row early, so their sums cannot share a reader's loops.

    Nor do those of a row share what is computed for it.
    """
    raw = [name for name, tensor in draft.tensors.items() if tensor.is_raw]
    readers = (block for block in draft.blocks if any(access.tensor in raw for access in block.reads))
    inner = [block.writes for block in readers if draft.analysis.target(block).scope]
    shared = (name for tensor in raw for name in computed_by_runs(tensor, draft.analysis))
    if apart := dict.fromkeys([*inner, *shared]):
        draft.attempt(*map(compute_root, apart))


def assemble_by_rows(draft: Draft) -> None:
    """Where blocks cut across the rows of a sparse target, finish one row after another all the same."""
    for name in [block.name for block in draft.blocks if draft.analysis.target(block).is_assembled]:
        step = _towards_rows(nest := Nest.of(draft, name))
        trial = step and draft.after(step)
        if trial and not strategy(nest.block.writes, trial.analysis).takes_any_order:
            draft.scheduled = trial.scheduled


def _towards_rows(nest: Nest) -> Step | None:
    """Gives the target's first level the outermost loops, and puts those within blocks innermost."""
    first = nest.buffer.tensor.layout.slots[0]
    rows = [loop for loop in nest.own if loop.axis.roots == [nest.block.target.plain[first.dimension]]]
    if not rows or rows[0] is not nest.own[0]:
        return None
    if first.part and isinstance(rows[0].axis, Index):
        return nest.split(rows[0], first.block)[0]
    outermost = rows[:1] if first.part else rows
    order = sorted(nest.own, key=lambda loop: (loop not in outermost, _is_within_block(loop)))
    return nest.in_order(order) if order != nest.own else None


def _is_within_block(loop: Loop) -> bool:
    return isinstance(loop.axis, Part) and not loop.axis.is_outer
