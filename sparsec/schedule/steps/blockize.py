"""Steps that wrap loops in an outer block, and replace one by a micro-kernel."""

from dataclasses import replace
from typing import Annotated

from sparsec.errors import ScheduleError
from sparsec.ir.affine import numbered
from sparsec.ir.blocks.nodes import Group, Loop, blocks_in, loop_sites, sites
from sparsec.schedule.arguments import Flag, IntrinsicArg, LoopArg
from sparsec.schedule.state import State
from sparsec.schedule.step import step


@step()
def blockize(
    state: State, loop: LoopArg, inner_init: Annotated[bool, Flag("inner_init", True)] = False
) -> State:
    """Wrap the loops from `loop` inward in an outer block.

    `for j: B` becomes `block B_outer: for j: B`. The init of B moves to the outer block, unless `inner_init`.
    """
    site = state.loop(loop)
    if site.loop.is_sequential and inner_init:
        raise ScheduleError("the steps of a scan are not a reduction")
    return state.replacing(site, _grouped(state, site.loop, inner_init))


def _grouped(state: State, loop: Loop, inner_init: bool) -> Group:
    taken = [site.node.name for site in sites(state.body) if isinstance(site.node, Group)]
    return Group(numbered(f"{blocks_in(loop)[-1].name}_outer", taken), (loop,), inner_init)


@step()
def tensorize(state: State, loop: LoopArg, intrinsic: IntrinsicArg) -> State:
    """Replace the dense nest from `loop` inward by a call of a micro-kernel.

    The nest is blockized if need be. The verifier matches it against the intrinsic's expression.
    """
    site = state.loop(loop)
    if any(other.intrinsic for other in (*site.loops(), *(s.loop for s in loop_sites((site.loop,))))):
        raise ScheduleError(f"{loop} is tensorized already")
    tile = replace(site.loop, intrinsic=intrinsic)
    is_blockized = site.above and isinstance(site.above[-1], Group) and len(site.above[-1].body) == 1
    return state.replacing(site, tile if is_blockized else _grouped(state, tile, False))
