"""Steps that wrap loops in an outer block, and replace one by a micro-kernel."""

from dataclasses import replace
from typing import Annotated

from sparsec.analysis.regions import distinguishing
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import in_sequence, numbered
from sparsec.ir.blocks.axes import Index
from sparsec.ir.blocks.nodes import (
    Body,
    Group,
    Loop,
    Node,
    Site,
    blocks_in,
    loop_sites,
    map_blocks,
    nest,
    sites,
)
from sparsec.ir.blocks.plan import Block, Context, Fault
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Gather
from sparsec.plan.gathers import in_range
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
    grouped = state.replacing(site, _grouped(state, site.loop, inner_init))
    return _without_repeats(grouped, site) if inner_init else grouped


def _without_repeats(state: State, site: Site) -> State:
    """Promise that the scatters which the loops around `site` move never collide, and check that first."""
    context, checks = state.context.copy(), list[Node]()
    outside = {root for loop in site.loops() for root in loop.axis.roots}

    def promised(block: Block) -> Block:
        subscripts = list(block.target.subscripts)
        for dimension, gather in enumerate(subscripts if block in blocks_in(site.node) else ()):
            target, indices = replace(block.target, subscripts=tuple(subscripts)), nodes.variables_of(gather)
            is_new = outside.issuperset(indices) and not distinguishing(target, context).issuperset(indices)
            is_given = all(
                access.tensor in context.inputs for access in nodes.accesses(nodes.subscript_value(gather))
            )
            if isinstance(gather, Gather) and is_new and is_given and not in_sequence(indices):
                subscripts[dimension] = replace(gather, known="distinct")
                checks.extend(_repeat_check(gather, block.writes, context))
        return replace(block, target=replace(block.target, subscripts=tuple(subscripts)))

    body = map_blocks(state.body, promised)
    return state.with_body((*checks, *body), context)


def _repeat_check(gather: Gather, tensor: str, context: Context) -> Body:
    """`hits[row[p]] += 1`, and then whether any is above 1. What lies out of range has a check of its own."""
    gather = replace(gather, index=nodes.substitute(gather.index, context.twins(nodes.variables_of(gather))))
    source = next((access.tensor for access in nodes.accesses(gather.index)), tensor)
    place = context.variable("place", gather.extent)
    hits = context.temporary(f"{source}_hits", [place], INT64, False)
    flag = context.temporary(f"{source}_repeats", (), BOOL, False)
    context.update(hits.tensor, format=formats.dense(1))
    context.update(flag.tensor, format=formats.dense(0))
    context.faults += (Fault(flag.tensor, gather.index, tensor, gather.extent, repeats=True),)
    one, zero = nodes.literal(1, INT64), nodes.literal(0, INT64)
    counted = nodes.where(one, in_range(gather))
    count = Block(hits.tensor, replace(hits, subscripts=(gather,)), counted, algebra.SUM, zero, "helper")
    is_repeated = nodes.apply(algebra.GREATER, hits, one)
    test = Block(flag.tensor, flag, is_repeated, algebra.ANY, nodes.literal(0, BOOL), "helper")
    loops = [Loop(Index(index), ()) for index in nodes.variables_of(gather)]
    return (*nest(loops, count), *nest([Loop(Index(place), ())], test))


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
