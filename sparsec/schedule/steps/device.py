"""Steps for a GPU: which loops its threads take, and where their writes may collide."""

from dataclasses import replace
from typing import Annotated

from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.blocks.nodes import GRID_AXES, Mode
from sparsec.ir.dtypes import BOOL
from sparsec.schedule.arguments import BlockArg, LoopArg, Word
from sparsec.schedule.state import State
from sparsec.schedule.step import step
from sparsec.schedule.steps.loops import with_mode


@step()
def bind(state: State, loop: LoopArg, axis: Annotated[Mode, Word("the axis", choices=GRID_AXES)]) -> State:
    """Share the loop among a GPU's blocks or threads along an axis, such as `"blockIdx.x"`."""
    return with_mode(state, loop, axis)


@step()
def atomic(state: State, block: BlockArg) -> State:
    """Let a GPU's threads collide in a block's updates, which then come in no fixed order.

    Loops that reduce or scatter may then be bound. The block's init goes first.
    """
    site = state.block(block)
    monoid, dtype = site.block.monoid, site.block.target.dtype
    if monoid is None:
        raise ScheduleError(f"{block} neither reduces nor scatters, so its writes never collide")
    is_flag = dtype is BOOL and not monoid.operator.code and monoid is not algebra.FIRST
    if dtype.itemsize < 4 and not is_flag:
        raise ScheduleError(f"atomic updates need bool or at least 32 bits, and {block} is {dtype}")
    return state.replacing(site, replace(site.block, atomic=True))
