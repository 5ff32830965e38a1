"""Steps that wrap loops in an outer block, and replace one by a micro-kernel."""

from dataclasses import replace

from sparsec.analysis.tiles import BUILT_IN
from sparsec.definitions import Intrinsic
from sparsec.errors import ScheduleError
from sparsec.ir.affine import numbered
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Group, blocks_in, loop_sites, replaced, sites
from sparsec.schedule.state import State


def blockize(state: State, loop: str, inner_init: bool = False) -> State:
    """`for j: B` becomes `block B_outer: for j: B`.

    The init of B moves to the outer block, unless `inner_init`.
    """
    site = state.loop(loop)
    if axes.is_scan(site.loop.axis) and inner_init:
        raise ScheduleError("the steps of a scan are not a reduction")
    taken = [s.node.name for s in sites(state.body) if isinstance(s.node, Group)]
    name = numbered(f"{blocks_in(site.node)[-1].name}_outer", taken)
    return state.with_body(replaced(state.body, site.path, Group(name, (site.loop,), inner_init)))


def tensorize(state: State, loop: str, intrinsic: str) -> State:
    """The nest from `loop` inward, blockized if need be, becomes one call. The verifier matches it."""
    known = BUILT_IN | {d.name: d for d in state.definitions if isinstance(d, Intrinsic)}
    if intrinsic not in known:
        raise ScheduleError(f"there is no intrinsic {intrinsic}; there are {', '.join(known)}")
    site = state.loop(loop)
    if any(other.intrinsic for other in (*site.loops(), *(s.loop for s in loop_sites((site.loop,))))):
        raise ScheduleError(f"{loop} is tensorized already")
    state = state.with_body(replaced(state.body, site.path, replace(site.loop, intrinsic=known[intrinsic])))
    is_blockized = site.above and isinstance(site.above[-1], Group) and len(site.above[-1].body) == 1
    return state if is_blockized else blockize(state, loop)
