"""Steps that reshape loops and say how they run."""

from dataclasses import replace
from typing import Annotated, Any

from sparsec import limits
from sparsec.analysis import regions
from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks import nodes as tree
from sparsec.ir.blocks.axes import Axis, Entries, Fused, Index, Part, Split, unfused
from sparsec.ir.blocks.nodes import GRID_AXES, Loop, Mode, Site, blocks_in
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.plan.nests import declare_bound, split_axis
from sparsec.schedule.arguments import Count, Flag, Integer, LoopArg, LoopName, NewLoopArg, TensorArg, Word
from sparsec.schedule.references import check_tensor
from sparsec.schedule.state import State, outside_tiles
from sparsec.schedule.step import step


def _over_entries(state: State, site: Site) -> Entries | None:
    """The loop as a count of stored entries, if one level alone drives it through a whole segment."""
    traversal, axis = state.analysis.domain(site).sole, site.loop.axis
    if traversal is None or not traversal.is_plain:
        return None
    if isinstance(axis, Part) and not axis.is_outer:
        if traversal.path.last.part != "%" or axis.split.outer not in site.bindings().known:
            return None
    elif isinstance(axis, Part) and site.bindings().separate(Affine.of(axis.split.inner))[0].terms:
        return None
    every = (access for block in blocks_in(site.node) for access in block.accesses)
    drivers = [a for a in every if (path := state.analysis.path(a)) and path.extends(traversal.path)]
    access = min(drivers, key=lambda a: a.tensor != traversal.path.owner)
    level = len(traversal.path.steps) - 1
    return Entries(axis.variable, (axis,), access, level) if _spans(access, level, state) else None


def _spans(access: Access, level: int, state: State) -> bool:
    return state.context.spans(access, state.context[access].layout.slots[level].dimension)


def _factor_or_parts(arguments: dict[str, Any]) -> None:
    if (arguments["factor"] is None) == (arguments["parts"] is None):
        raise ScheduleError('split takes either a factor or parts, such as 4 or "threads"')


@step(check=_factor_or_parts)
def split(
    state: State,
    loop: LoopArg,
    outer: NewLoopArg,
    inner: NewLoopArg,
    factor: Annotated[int | None, Integer("the factor")] = None,
    *,
    by: Annotated[str | None, Word("by", True, ("coordinate",))] = None,
    parts: Annotated[int | str | None, Count("parts", True, most=limits.PARTS)] = None,
) -> State:
    """Cut a loop into tiles of `factor` iterations, or into balanced `parts`: a number, or `"threads"`.

    `for j: B` becomes `for jo: for ji < factor: B`. The loop's mode goes to `jo` if it shares the loop
    among threads or a GPU's blocks, and else to `ji`.
    """
    site, context = state.loop(loop), state.context.copy()
    old = outside_tiles(site)
    state.check_new(site, outer, inner)
    parent: Axis = old.axis
    if by is None and not old.is_sequential and (entries := _over_entries(state, site)):
        counter = context.variable(f"{parent.name}_entry", context.extents[parent.variable])
        parent = replace(entries, variable=counter)
    count = parts if isinstance(parts, int) else None
    outer_axis, inner_axis = split_axis(
        Split(parent, Variable(outer), Variable(inner), factor, count), context
    )
    goes_outward = old.mode == "parallel" or old.mode.startswith("blockIdx")
    within = replace(old, axis=inner_axis, mode="" if goes_outward else old.mode, chunk=None)
    around = Loop(outer_axis, (within,), old.mode if goes_outward else "", chunk=old.chunk)
    return state.replacing(site, around, context=context)


@step()
def fuse(state: State, outer: LoopArg, inner: LoopArg, fused: NewLoopArg) -> State:
    """Make one loop of two. Two levels of one tensor give a loop over its entries.

    `for i: for j: B` becomes `for ij: B`.
    """
    first, second = state.loop(outer), state.loop(inner)
    if second.address != (*first.address, 0) or len(first.loop.body) > 1:
        raise ScheduleError(f"{inner} must be the only thing directly inside {outer}")
    if first.loop.is_sequential:
        raise ScheduleError("the loop of a scan or a recurrence cannot be fused")
    if any(buffer.scope == first.address for buffer in state.analysis.buffers.values()):
        raise ScheduleError(f"a temporary is computed under {outer}")
    a, b = outside_tiles(first).axis, outside_tiles(second).axis
    state.check_new(replace(second, above=first.above), fused)
    context, variable = state.context.copy(), Variable(fused)
    axis: Axis = Fused(variable, a, b)
    if (entries := _over_entries(state, second)) and (leading := _leading_axes(state, first, entries)):
        axis = replace(entries, variable=variable, axes=(*leading, b))
    sizes = context.extents[a.variable].value, context.extents[b.variable].value
    if isinstance(axis, Fused) and sizes[0] is not None and sizes[1] is not None:
        context.extents[variable] = Affine.of(sizes[0] * sizes[1])
    else:
        declare_bound(axis, context)
    mode = first.loop.mode if first.loop.mode in ("parallel", *GRID_AXES) else second.loop.mode
    chunk = (first if first.loop.mode == "parallel" else second).loop.chunk
    return state.replacing(first, replace(second.loop, axis=axis, mode=mode, chunk=chunk), context=context)


def _leading_axes(state: State, site: Site, entries: Entries) -> tuple[Axis, ...]:
    """The axes of the loop at `site`, if they are exactly the levels just above `entries`."""
    axis, path = site.loop.axis, state.analysis.path(entries.access)
    assert path is not None
    if not path.steps[entries.level].level.is_packed:
        return ()
    if isinstance(axis, Entries):
        above = state.analysis.path(axis.access)
        return axis.axes if above and above.prefix(axis.level + 1) == path.prefix(entries.level) else ()
    # Levels that repeat their coordinates cannot be counted, so fusing them waits for the last one.
    leading, bindings = unfused(axis), site.bindings()
    for depth, own in enumerate(leading, entries.level - len(leading) + 1):
        traversal = state.analysis.traversal(path, own, bindings)
        is_outer = isinstance(own, Part) and own.is_outer and own.split.inner not in bindings.known
        whole = isinstance(own, Index) or is_outer
        if not (whole and traversal and traversal.is_plain) or len(traversal.path.steps) != depth:
            return ()
        if not traversal.path.last.level.is_packed or not _spans(entries.access, depth - 1, state):
            return ()
        bindings = bindings.bind(own)
    return leading


@step(moves_loops=True)
def reorder(state: State, *loops: LoopArg) -> State:
    """Permute the loops among the places that they hold.

    `for i: for j: for k` with `reorder(k, i)` becomes `for k: for j: for i`.
    """
    named = [state.loop(reference) for reference in loops]
    places = sorted(named, key=lambda site: len(site.address))
    if len({site.address for site in named}) < len(named):
        raise ScheduleError("a loop is named twice")
    if not all(places[-1].is_within(site.address) for site in places):
        raise ScheduleError("the loops must lie one inside the other")
    moves = [(place, new) for place, new in zip(places, named, strict=True) if place.address != new.address]
    if not moves:
        return state
    top, bottom = moves[0][0], moves[-1][0]
    chain = [*bottom.above[len(top.above) :], bottom.loop]
    for node in chain:
        if not isinstance(node, Loop):
            raise ScheduleError(f"a loop cannot move into or out of the block {node.name}")
        if node.is_sequential:
            raise ScheduleError(node.why_in_order)
        if node is not chain[-1] and len(node.body) > 1:
            raise ScheduleError(
                f"only perfectly nested loops can be reordered, and {node.axis.name} holds "
                "several blocks; move those with compute_root or compute_at"
            )
    outside_tiles(bottom)
    arranged = [node for node in chain if isinstance(node, Loop)]
    for place, new in moves:
        arranged[len(place.above) - len(top.above)] = new.loop
    return state.replacing(top, *tree.nest(arranged, *bottom.loop.body))


def with_mode(state: State, loop: LoopName, mode: Mode) -> State:
    site = state.loop(loop)
    if outside_tiles(site).mode not in ("", mode):
        raise ScheduleError(f"{loop} is already marked {site.loop.mode}; split it to do both")
    return state.replacing(site, replace(site.loop, mode=mode))


@step()
def parallel(
    state: State,
    loop: LoopArg,
    *,
    atomic: Annotated[bool, Flag("atomic", True)] = False,
    dynamic: Annotated[bool, Flag("dynamic", True)] = False,
    chunk: Annotated[int | None, Integer("chunk", True)] = None,
) -> State:
    """Run the loop on threads, in parts that have equal numbers of entries beneath them.

    With `dynamic`, the parts are small and go to whichever thread is free. So do those of `chunk` iterations.
    With `atomic`, the updates that would race are made atomic.
    """
    state = with_mode(state, loop, "parallel")
    if dynamic or chunk:
        state = state.replacing(site := state.loop(loop), replace(site.loop, chunk=chunk or 0))
    if not atomic:
        return state
    site, analysis = state.loop(loop), state.analysis
    for block in blocks_in(site.node):
        is_own = analysis.is_private(block.writes, site.address) or analysis.target(block).is_assembled
        repeated = analysis.unordered(nodes.accesses(block.value))
        is_apart = site.loop.axis.is_determined(
            regions.distinguishing(block.target, state.context) - repeated
        )
        state = with_atomic(state, block.name) if block.monoid and not (is_own or is_apart) else state
    return state


def with_atomic(state: State, block: str) -> State:
    site = state.block(block)
    monoid, dtype = site.block.monoid, site.block.target.dtype
    if monoid is None:
        raise ScheduleError(f"{block} neither reduces nor scatters, so its writes never collide")
    is_flag = dtype is BOOL and not monoid.operator.code and monoid is not algebra.FIRST
    if not (4 <= dtype.itemsize <= 8 or is_flag):
        raise ScheduleError(
            f"atomic updates need bool or at least 32 bits, and at most 64; {block} is {dtype}"
        )
    return state.replacing(site, replace(site.block, atomic=True))


@step(only_marks=True)
def vectorize(state: State, loop: LoopArg) -> State:
    """Run the loop's iterations in the lanes of vectors."""
    return with_mode(state, loop, "vectorize")


@step(only_marks=True)
def unroll(state: State, loop: LoopArg) -> State:
    """Write the loop's iterations out."""
    return with_mode(state, loop, "unroll")


@step(only_marks=True)
def prefetch(
    state: State, tensor: TensorArg, loop: LoopArg, distance: Annotated[int, Integer("the distance")] = 8
) -> State:
    """Request what the loop will read of `tensor`, `distance` iterations ahead."""
    site = state.loop(loop)
    tensor, used = state.as_read(tensor, site), sorted(tree.read(site.node) | tree.written(site.node))
    name = next((name for name in used if tensor in (name, state.context.tensors[name].label)), None)
    if name is None or state.analysis.is_private(name, site.address):
        check_tensor(tensor, state.context)
        raise ScheduleError(f"the loop {loop} does not use a tensor {tensor} from outside it")
    prefetches = (*site.loop.prefetches, (name, distance))
    return state.replacing(site, replace(outside_tiles(site), prefetches=prefetches))
