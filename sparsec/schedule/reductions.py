"""Steps that restructure a reduction: rfactor, cache_write and decompose_reduction."""

from dataclasses import replace

from sparsec import limits
from sparsec.analysis import regions
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, label, numbered
from sparsec.ir.blocks import axes, nodes
from sparsec.ir.blocks.nodes import Body, Loop, Site, blocks_in, map_blocks, nest, replaced
from sparsec.ir.blocks.plan import Block, Context, Tensor
from sparsec.ir.notation import nodes as notation
from sparsec.ir.notation.nodes import Access
from sparsec.plan.layouts import choose_layout
from sparsec.schedule import inits
from sparsec.schedule.state import State


def _scope(state: State, site: Site) -> int:
    return len(state.analysis.buffers[site.block.target.tensor].scope)


def _reducing(state: State, loop: str) -> list[Site]:
    site = state.loop(loop)
    return [
        owner
        for owner in state.owners(loop)
        if owner.block.monoid is not None
        and _scope(state, owner) <= len(site.above)
        and not regions.is_spatial(site.loop.axis, owner.block.target, state.context)
    ]


def _stage_through(
    site: Site,
    name: str,
    subscripts: tuple[notation.Subscript, ...],
    shape: tuple[Affine, ...],
    context: Context,
) -> Block:
    """The block at `site`, accumulating from its identity into a new temporary."""
    block = site.block
    partial = not context.support(block.value).always
    context.tensors[name] = Tensor(name, block.target.dtype, shape, partial=partial)
    staged = replace(
        block,
        target=Access(name, subscripts, block.target.dtype),
        init=block.identity,
        inside=None,
        atomic=False,
    )
    order = [root for loop in site.loops() for root in (*axes.roots(loop.axis), loop.axis.name)]
    choose_layout(staged, [*order, *staged.indices], context)
    return staged


def _with_follower(state: State, site: Site, depth: int, staged: Block, follower: Body) -> Body:
    """The body with `staged` in place of the block, and `follower` after its ancestor at `depth`."""
    top = site.ancestor(depth)
    changed = map_blocks((top.node,), lambda block: staged if block is site.block else block)
    return replaced(state.body, top.path, *changed, *follower)


def rfactor(state: State, loop: str, axis: int | None = None) -> State:
    """`for jo: for ji: y += e` becomes `for jo: for ji: y_rf[ji] += e`, then `for ji: y += y_rf[ji]`."""
    factored, names = state.loop(loop).loop.axis, [owner.block.name for owner in _reducing(state, loop)]
    if not names or axes.is_scan(factored):
        raise ScheduleError(f"the loop {loop} reduces nothing")
    for name in names:
        state = _rfactor(state, state.block(name), factored, axis)
    return state


def _rfactor(state: State, site: Site, factored: axes.Axis, position: int | None) -> State:
    context, block = state.context.copy(), site.block
    target, order = block.target, len(block.target.subscripts)
    if any(loop.intrinsic for loop in site.loops()):
        raise ScheduleError(f"{block.name} is tensorized")
    if order >= limits.ORDER or (position is not None and not -order - 1 <= position <= order):
        raise ScheduleError(
            f"the axis must be from {-order - 1} to {order}, and a tensor has at most "
            f"{limits.ORDER} dimensions"
        )
    depth = regions.first_reduction(site, _scope(state, site), context)
    if any(axes.is_scan(loop.axis) for loop in site.loops(depth)):
        raise ScheduleError(f"{block.name} reduces over the steps of a scan")
    if position is None:  # where the loop stands among those of the other dimensions
        outside = site.bindings([getattr(node, "axis", None) for node in site.above].index(factored))
        position = sum(outside.knows(*notation.variables_of(subscript)) for subscript in target.subscripts)
    position %= order + 1

    def inserted(items: tuple[notation.Subscript, ...], item: Affine) -> tuple[notation.Subscript, ...]:
        return (*items[:position], item, *items[position:])

    tensor, part = context.tensors[target.tensor], Affine.of(factored.name)
    name = numbered(
        f"{block.name.partition('_rf')[0]}_rf", [*context.tensors, *(b.name for b in blocks_in(*state.body))]
    )
    shape = (*tensor.shape[:position], context.extents[factored.name], *tensor.shape[position:])
    staged = replace(_stage_through(site, name, inserted(target.subscripts, part), shape, context), name=name)
    if (
        isinstance(factored, axes.Part)
        and factored.is_outer
        and not factored.split.factor
        and tensor.layout.is_dense
    ):
        # A copy for each thread is affordable, and far cheaper than sorting what is scattered.
        context.update(name, format=formats.dense(order + 1), pattern=None)

    bindings = site.bindings(depth)
    target = regions.opened(target, bindings, context)
    partials = replace(staged.target, subscripts=inserted(target.subscripts, part))
    write_back = replace(block, target=target, value=partials, reassociates=True)
    loops = [Loop(loop.axis, ()) for loop in regions.cover(target, site.loops(depth), bindings)]
    loops = _in_storage_order([*loops, Loop(axes.Index(factored.name), ())], partials, context)
    return state.with_body(_with_follower(state, site, depth, staged, nest(loops, write_back)), context)


def _in_storage_order(loops: list[Loop], source: Access, context: Context) -> list[Loop]:
    """Loops that read a sparse temporary have to follow its levels."""
    layout = context.tensors[source.tensor].layout
    if not layout.is_sparse:
        return loops
    order = [
        name
        for dimension in layout.dimensions
        for name in notation.variables_of(source.subscripts[dimension])
    ]
    return sorted(
        loops, key=lambda loop: min(order.index(a.name) for a in axes.lineage(loop.axis) if a.name in order)
    )


def cache_write(state: State, tensor: str, loop: str) -> State:
    """`for i: for j: Y[i] += e` becomes `for i: (for j: Y_local[i] += e); Y[i] = Y_local[i]`."""
    under, context = state.loop(loop), state.context.copy()
    state.tensor(tensor)
    writers = [
        s for s in state.analysis.sites if s.is_within(under.path) and s.block.role in ("compute", "helper")
    ]
    found = [s for s in writers if s.block.name == tensor] or [
        s for s in writers if s.block.target.tensor == tensor
    ]
    if not found:
        raise ScheduleError(f"nothing under the loop {loop} writes {tensor}")
    site, depth = found[0], len(under.path)
    block = site.block
    if _scope(state, site) > depth or any(outer.intrinsic for outer in site.loops(0, depth)):
        raise ScheduleError(f"{tensor} is local to a loop inside {loop} already, or {loop} is part of a tile")
    taken = [*context.tensors, *(b.name for b in blocks_in(*state.body))]
    name = numbered(f"{tensor}_local", taken)
    staged = _stage_through(
        site, name, block.target.subscripts, context.tensors[block.target.tensor].shape, context
    )
    if not state.analysis.buffers[block.target.tensor].is_assembled and context.tensors[name].is_assembled:
        context.update(name, format=formats.dense(len(block.target.subscripts)))

    bindings = site.bindings(depth)
    target = regions.opened(block.target, bindings, context)
    accumulates = (
        regions.first_reduction(site, _scope(state, site), context) < depth or block.init != block.identity
    )
    monoid = block.monoid if accumulates or regions.scatters(block.target, context) else None
    store = replace(
        block,
        name=numbered(f"{tensor}_store", taken),
        target=target,
        value=replace(target, tensor=name),
        monoid=monoid,
        atomic=block.atomic and monoid is not None,
        role="helper",
    )
    loops = _in_storage_order(
        regions.cover(target, site.loops(depth), bindings), replace(target, tensor=name), context
    )
    return state.with_body(_with_follower(state, site, depth, staged, nest(loops, store)), context)


def decompose_reduction(state: State, loop: str) -> State:
    """`for i: for j: (init y[i] = 0) y[i] += e` at `i` becomes `for i: y[i] = 0`, then `for i: for j:
    y[i] += e`.
    """
    names = [
        s.block.name for s in state.owners(loop) if s.block.monoid is not None and s.block.init is not None
    ]
    if not names:
        raise ScheduleError(f"there is no reduction with an init under {loop}")
    axis = state.loop(loop).loop.axis
    for name in names:
        site, context = state.block(name), state.context.copy()
        depth, analysis = [getattr(node, "axis", None) for node in site.above].index(axis), state.analysis
        buffer = analysis.buffers[site.block.target.tensor]
        if buffer.is_assembled or buffer.tensor.scratch:
            raise ScheduleError(f"{name} is assembled entry by entry, so it has no init to lift")
        if depth > inits.latest_depth(site, analysis):
            raise ScheduleError(
                "the init must come before every update, and a reduction loop or a scatter lies "
                f"outside {label(axis.name)}"
            )
        if depth < inits.earliest_depth(site, analysis):
            raise ScheduleError(f"{name} exists only inside the loop {label(axis.name)}")
        # Rows that a loop over entries never reaches need their init too, so it goes in front of that loop.
        depth = next(
            (
                d
                for d in range(inits.earliest_depth(site, analysis), depth)
                if inits.misses(site, d, analysis)
            ),
            depth,
        )
        top = site.ancestor(depth)
        init = inits.init_nest(
            site, depth, context, numbered(f"{name}_init", [b.name for b in blocks_in(*state.body)])
        )
        updates = nodes.body_at(
            replaced(state.body, site.path, replace(site.block, init=None)), top.path[:-1]
        )[top.path[-1]]
        state = state.with_body(replaced(state.body, top.path, *init, updates), context)
    return state
