"""Steps that reshape loops and say how they run."""

from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine, label
from sparsec.ir.blocks import axes, nodes
from sparsec.ir.blocks.axes import Axis, Entries, Fused, Index, Part, Split
from sparsec.ir.blocks.nodes import Loop, Mode, Site, blocks_in, replaced
from sparsec.ir.notation import nodes as notation
from sparsec.plan.nests import declare_bound, split_axis
from sparsec.schedule.state import State


def _unmarked(site: Site) -> Loop:
    loop = site.loop
    if any(outer.intrinsic for outer in (*site.loops(), loop)):
        raise ScheduleError(f"{label(loop.axis.name)} is part of a tensorized tile")
    return loop


def _over_entries(state: State, site: Site) -> Entries | None:
    """The loop as a count of stored entries, if one level alone drives it and it covers that level's
    segment.
    """
    walk, axis = state.analysis.domain(site).sole, site.loop.axis
    if walk is None or not walk.is_plain:
        return None
    if isinstance(axis, Part) and not axis.is_outer:
        if walk.route.last.part != "%" or axis.split.outer not in site.bindings().known:
            return None
    elif isinstance(axis, Part) and site.bindings().separate(Affine.of(axis.split.inner))[0].terms:
        return None
    every = (access for block in blocks_in(site.node) for access in notation.accesses(*block.expressions))
    drivers = [a for a in every if (route := state.analysis.route(a)) and route.extends(walk.route)]
    access = min(drivers, key=lambda a: a.tensor != walk.route.owner)
    return Entries("", (axis,), access, len(walk.route.steps) - 1)


def split(
    state: State,
    loop: str,
    outer: str,
    inner: str,
    factor: int | None = None,
    by: str | None = None,
    parts: str | None = None,
) -> State:
    """`for j: B` becomes `for jo: for ji < factor: B`.

    What was marked on the loop goes to `jo`, if parallel or bound to blocks, else to `ji`.
    """
    site, context, bounds = state.loop(loop), state.context.copy(), dict(state.function.bounds)
    old = _unmarked(site)
    state.check_new(site, outer, inner)
    parent: Axis = old.axis
    if by is None and (entries := _over_entries(state, site)):
        parent = replace(
            entries, name=context.variable(f"{label(parent.name)}_entry", context.extents[parent.name])
        )
    relation = Split(parent, context.variable(outer, Affine()), context.variable(inner, Affine()), factor)
    outer_axis, inner_axis = split_axis(relation, context, bounds)
    is_parallel = old.mode == "parallel" or old.mode.startswith("blockIdx")
    new = Loop(
        outer_axis,
        (replace(old, axis=inner_axis, mode="" if is_parallel else old.mode),),
        old.mode if is_parallel else "",
    )
    return replace(
        state,
        function=replace(
            state.function, context=context, bounds=bounds, body=replaced(state.body, site.path, new)
        ),
    )


def fuse(state: State, outer: str, inner: str, fused: str) -> State:
    """`for i: for j: B` becomes `for ij: B`, which runs over entries if i and j are adjacent levels of
    j's driver.
    """
    first, second = state.loop(outer), state.loop(inner)
    if second.path != (*first.path, 0) or len(first.loop.body) > 1:
        raise ScheduleError(f"{inner} must be the only thing directly inside {outer}")
    if axes.is_scan(first.loop.axis):
        raise ScheduleError("the loop of a scan cannot be fused")
    if any(buffer.scope == first.path for buffer in state.analysis.buffers.values()):
        raise ScheduleError(f"a temporary is computed under {outer}")
    a, b = _unmarked(first).axis, _unmarked(second).axis
    state.check_new(replace(second, above=first.above), fused)
    context, bounds = state.context.copy(), dict(state.function.bounds)
    name = context.variable(fused, Affine())
    axis: Axis = Fused(name, a, b)
    if (entries := _over_entries(state, second)) and (leading := _leading_axes(state, first, entries)):
        axis = replace(entries, name=name, axes=(*leading, b))
    sizes = context.extents[a.name].value, context.extents[b.name].value
    if isinstance(axis, Fused) and sizes[0] is not None and sizes[1] is not None:
        context.extents[name] = Affine.of(sizes[0] * sizes[1])
    else:
        declare_bound(axis, context, bounds)
    new = replace(
        second.loop,
        axis=axis,
        mode=first.loop.mode if first.loop.mode in ("parallel", *nodes.GRID_AXES) else second.loop.mode,
    )
    return replace(
        state,
        function=replace(
            state.function, context=context, bounds=bounds, body=replaced(state.body, first.path, new)
        ),
    )


def _leading_axes(state: State, site: Site, entries: Entries) -> tuple[Axis, ...]:
    """The axes of the loop at `site`, if they are exactly the levels just above `entries`."""
    axis, route = site.loop.axis, state.analysis.route(entries.access)
    assert route is not None
    if not route.steps[entries.level].level.is_packed:
        return ()
    if isinstance(axis, Entries):
        above = state.analysis.route(axis.access)
        return axis.axes if above and above.prefix(axis.level + 1) == route.prefix(entries.level) else ()
    # Levels that repeat their coordinates cannot be counted, so fusing them waits for the last one.
    leading, bindings = _unfused(axis), site.bindings()
    for depth, own in enumerate(leading, entries.level - len(leading) + 1):
        walk = state.analysis.walk(route, own, bindings)
        whole = isinstance(own, Index) or (
            isinstance(own, Part) and own.is_outer and own.split.inner not in bindings.known
        )
        if not (whole and walk and walk.is_plain):
            return ()
        if len(walk.route.steps) != depth or not walk.route.last.level.is_packed:
            return ()
        bindings = bindings.bind(own)
    return leading


def _unfused(axis: Axis) -> tuple[Axis, ...]:
    return (*_unfused(axis.outer), *_unfused(axis.inner)) if isinstance(axis, Fused) else (axis,)


def reorder(state: State, *loops: str) -> State:
    """`for i: for j: for k` with `reorder(k, i)` becomes `for k: for j: for i`."""
    named = [state.loop(reference) for reference in loops]
    places = sorted(named, key=lambda site: len(site.path))
    if len({site.path for site in named}) < len(named):
        raise ScheduleError("a loop is named twice")
    if not all(places[-1].is_within(site.path) for site in places):
        raise ScheduleError("the loops must lie one inside the other")
    moves = [(place, new) for place, new in zip(places, named, strict=True) if place.path != new.path]
    if not moves:
        return state
    top, bottom = moves[0][0], moves[-1][0]
    chain = [*bottom.above[len(top.above) :], bottom.loop]
    for node in chain:
        if not isinstance(node, Loop):
            raise ScheduleError(f"a loop cannot move into or out of the block {node.name}")
        if axes.is_scan(node.axis):
            raise ScheduleError(f"each step of the scan {label(node.axis.name)} depends on the one before")
        if node is not chain[-1] and len(node.body) > 1:
            raise ScheduleError(
                f"only perfectly nested loops can be reordered, and {label(node.axis.name)} holds "
                "several blocks; move those with compute_root or compute_at"
            )
    _unmarked(bottom)
    arranged = [node for node in chain if isinstance(node, Loop)]
    for place, new in moves:
        arranged[len(place.above) - len(top.above)] = new.loop
    return state.with_body(replaced(state.body, top.path, *nodes.nest(arranged, *bottom.loop.body)))


def mark(state: State, loop: str, mode: Mode) -> State:
    site = state.loop(loop)
    if _unmarked(site).mode not in ("", mode):
        raise ScheduleError(f"{loop} is already marked {site.loop.mode}; split it to do both")
    return state.with_body(replaced(state.body, site.path, replace(site.loop, mode=mode)))


def parallel(state: State, loop: str) -> State:
    return mark(state, loop, "parallel")


def vectorize(state: State, loop: str) -> State:
    return mark(state, loop, "vectorize")


def unroll(state: State, loop: str) -> State:
    return mark(state, loop, "unroll")


def prefetch(state: State, tensor: str, loop: str, distance: int) -> State:
    site = state.loop(loop)
    used = nodes.read(site.node) | nodes.written(site.node)
    tensor = state.as_read(tensor, site)
    name = next((name for name in sorted(used) if tensor in (name, state.context.tensors[name].label)), None)
    if name is None or state.analysis.is_private(name, site.path):
        raise ScheduleError(f"the loop {loop} does not use a tensor {state.tensor(tensor)} from outside it")
    marked = replace(_unmarked(site), prefetches=(*site.loop.prefetches, (name, distance)))
    return state.with_body(replaced(state.body, site.path, marked))
