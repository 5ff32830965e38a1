"""Steps for a GPU: which loops its threads take, and where their writes may collide."""

from typing import Annotated

from sparsec.ir.blocks.nodes import GRID_AXES, Mode
from sparsec.schedule.arguments import BlockArg, LoopArg, Word
from sparsec.schedule.state import State
from sparsec.schedule.step import step
from sparsec.schedule.steps.loops import with_atomic, with_mode


@step()
def bind(state: State, loop: LoopArg, axis: Annotated[Mode, Word("the axis", choices=GRID_AXES)]) -> State:
    """Share the loop among a GPU's blocks or threads along an axis, such as `"blockIdx.x"`."""
    return with_mode(state, loop, axis)


@step()
def atomic(state: State, block: BlockArg) -> State:
    """Let threads collide in a block's updates, which then come in no fixed order.

    Loops that reduce or scatter may then be parallel or bound. The block's init goes first.
    """
    return with_atomic(state, block)
