"""Steps for a GPU: which loops its threads take, and where their writes may collide."""

from dataclasses import replace
from typing import cast

from sparsec.errors import ScheduleError
from sparsec.ir import algebra, dtypes
from sparsec.ir.blocks.nodes import Mode, replaced
from sparsec.schedule.loops import mark
from sparsec.schedule.state import State


def bind(state: State, loop: str, axis: str) -> State:
    """The iterations of the loop go to the blocks or the threads along one axis of the grid."""
    return mark(state, loop, cast(Mode, str(axis)))


def atomic(state: State, block: str) -> State:
    """The block's updates become atomic, so loops that reduce or scatter may be bound.

    Its init goes first.
    """
    site = state.block(block)
    monoid, dtype = site.block.monoid, site.block.target.dtype
    if monoid is None:
        raise ScheduleError(f"{block} neither reduces nor scatters, so its writes never collide")
    is_flag = dtype == "bool" and not monoid.operator.code and monoid != algebra.FIRST
    if dtypes.itemsize(dtype) < 4 and not is_flag:
        raise ScheduleError(f"atomic updates need bool or at least 32 bits, and {block} is {dtype}")
    return state.with_body(replaced(state.body, site.path, replace(site.block, atomic=True)))
