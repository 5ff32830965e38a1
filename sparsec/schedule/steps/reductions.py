"""Steps that restructure a reduction: rfactor, cache_write and decompose_reduction."""

from dataclasses import replace
from typing import Annotated

from sparsec import limits
from sparsec.analysis import regions
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, numbered
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Body, Loop, Site, blocks_in, map_blocks, nest, replaced
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Partial, Scratch, Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Subscript
from sparsec.plan.layouts import choose_layout
from sparsec.schedule import inits
from sparsec.schedule.arguments import BlockArg, Integer, LoopArg, LoopName
from sparsec.schedule.references import check_tensor
from sparsec.schedule.state import State
from sparsec.schedule.step import step


def _scope(state: State, site: Site) -> int:
    return state.analysis.depth(site.block)


def _reducing(state: State, loop: LoopName) -> list[Site]:
    site = state.loop(loop)
    outer = (s for s in state.owners(loop) if s.block.monoid and _scope(state, s) <= len(site.above))
    return [s for s in outer if not regions.is_spatial(site.loop.axis, s.block.target, state.context)]


def _redirected(site: Site, tensor: Temporary, subscripts: tuple[Subscript, ...], context: Context) -> Block:
    """The block at `site`, accumulating from its identity into the new temporary `tensor`."""
    block = site.block
    may_miss = not block.target.is_plain and context[block.target].has_gaps  # a scatter, of any value
    context.tensors[tensor.name] = replace(
        tensor, has_gaps=may_miss or not context.support(block.value).always
    )
    target = Access(tensor.name, subscripts, tensor.dtype)
    staged = replace(block, target=target, init=block.identity, inside=None, atomic=False)
    order = [variable for loop in site.loops() for variable in (*loop.axis.roots, loop.axis.variable)]
    choose_layout(staged, [*order, *staged.indices], context)
    return staged


def _with_follower(state: State, site: Site, depth: int, staged: Block, follower: Body) -> Body:
    """The body with `staged` in place of the block, and `follower` after its ancestor at `depth`."""
    top = site.ancestor(depth)
    changed = map_blocks((top.node,), lambda block: staged if block is site.block else block)
    return replaced(state.body, top.address, *changed, *follower)


@step()
def rfactor(
    state: State,
    loop: LoopArg,
    axis: Annotated[int | None, Integer("the axis", True, -limits.ORDER - 1)] = None,
) -> State:
    """Keep a partial result for each iteration of a reduction loop, along `axis` of a new tensor.

    `for jo: for ji: y += e` becomes `for jo: for ji: y_rf[ji] += e`, then `for ji: y += y_rf[ji]`.
    """
    factored, names = state.loop(loop).loop.axis, [owner.block.name for owner in _reducing(state, loop)]
    if not names or factored.is_sequential:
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
    if any(loop.is_sequential for loop in site.loops(depth)):
        raise ScheduleError(f"{block.name} reduces over the steps of a scan")
    if position is None:  # where the loop stands among those of the other dimensions
        outside = site.bindings(site.depth_of(factored))
        position = sum(outside.knows(*nodes.variables_of(subscript)) for subscript in target.subscripts)
    position %= order + 1

    def inserted(items: tuple[nodes.Subscript, ...], item: Affine) -> tuple[nodes.Subscript, ...]:
        return (*items[:position], item, *items[position:])

    tensor, part = context[target], Affine.of(factored.variable)
    own = context.tensors.get(block.name)
    whole = own.of if isinstance(own, Partial) else block.name
    name = numbered(f"{whole}_rf", [*context.tensors, *(b.name for b in blocks_in(*state.body))])
    shape = (*tensor.shape[:position], context.extents[factored.variable], *tensor.shape[position:])
    declared = Partial(name, target.dtype, shape, of=whole)
    staged = replace(_redirected(site, declared, inserted(target.subscripts, part), context), name=name)
    if axes.numbers_threads(factored) and tensor.layout.is_dense:
        # A copy for each thread is affordable, and far cheaper than sorting what is scattered.
        context.update(name, format=formats.dense(order + 1), pattern=None)

    bindings = site.bindings(depth)
    target = regions.opened(target, bindings, context)
    partials = replace(staged.target, subscripts=inserted(target.subscripts, part))
    write_back = replace(block, target=target, value=partials, reassociates=True)
    loops = [Loop(loop.axis, ()) for loop in regions.cover(target, site.loops(depth), bindings)]
    loops = _in_storage_order([*loops, Loop(axes.Index(factored.variable), ())], partials, context)
    return state.with_body(_with_follower(state, site, depth, staged, nest(loops, write_back)), context)


def _in_storage_order(loops: list[Loop], source: Access, context: Context) -> list[Loop]:
    """Loops that read a sparse temporary have to follow its levels."""
    layout = context[source].layout
    if not layout.is_sparse:
        return loops
    order = nodes.variables_of(*(source.subscripts[dimension] for dimension in layout.dimensions))
    return sorted(loops, key=lambda loop: min(map(order.index, loop.axis.variables.intersection(order))))


@step()
def cache_write(state: State, tensor: BlockArg, loop: LoopArg) -> State:
    """Accumulate what each iteration of `loop` writes in local storage, and store it once.

    `for i: for j: Y[i] += e` becomes `for i: (for j: Y_local[i] += e); Y[i] = Y_local[i]`.
    """
    under, context = state.loop(loop), state.context.copy()
    check_tensor(tensor, context)
    writers = [s for s in state.analysis.sites if s.is_within(under.address) and s.block.computes]
    found = [s for s in writers if s.block.name == tensor] or [s for s in writers if s.block.writes == tensor]
    if not found:
        raise ScheduleError(f"nothing under the loop {loop} writes {tensor}")
    site, depth = found[0], len(under.address)
    block = site.block
    if _scope(state, site) > depth or any(outer.intrinsic for outer in site.loops(0, depth)):
        raise ScheduleError(f"{tensor} is local to a loop inside {loop} already, or {loop} is part of a tile")
    taken = [*context.tensors, *(b.name for b in blocks_in(*state.body))]
    name = numbered(f"{tensor}_local", taken)
    local = Temporary(name, block.target.dtype, context.tensors[block.writes].shape)
    staged = _redirected(site, local, block.target.subscripts, context)
    if not state.analysis.target(block).is_assembled and context.tensors[name].is_assembled:
        context.update(name, format=formats.dense(len(block.target.subscripts)))

    bindings = site.bindings(depth)
    target = regions.opened(block.target, bindings, context)
    is_reduced_outside = regions.first_reduction(site, _scope(state, site), context) < depth
    accumulates = is_reduced_outside or block.init != block.identity
    monoid = block.monoid if accumulates or regions.scatters(block.target, context) else None
    cached, is_atomic = replace(target, tensor=name), block.atomic and monoid is not None
    store = replace(block, name=numbered(f"{tensor}_store", taken), target=target, value=cached)
    store = replace(store, monoid=monoid, atomic=is_atomic, role="helper")
    loops = _in_storage_order(regions.cover(target, site.loops(depth), bindings), cached, context)
    return state.with_body(_with_follower(state, site, depth, staged, nest(loops, store)), context)


@step()
def decompose_reduction(state: State, loop: LoopArg) -> State:
    """Make the init a block of its own, in front of the loop.

    At `i`, `for i: for j: (init y[i] = 0) y[i] += e` becomes `for i: y[i] = 0`, and then the updates alone.
    """
    names = [site.block.name for site in state.owners(loop) if site.block.monoid and site.block.init]
    if not names:
        raise ScheduleError(f"there is no reduction with an init under {loop}")
    axis = state.loop(loop).loop.axis
    for name in names:
        site, context = state.block(name), state.context.copy()
        depth, analysis = site.depth_of(axis), state.analysis
        buffer = analysis.target(site.block)
        if buffer.is_assembled or isinstance(buffer.tensor, Scratch):
            raise ScheduleError(f"{name} is assembled entry by entry, so it has no init to lift")
        if depth > inits.latest_depth(site, analysis):
            raise ScheduleError(
                "the init must come before every update, and a reduction loop or a scatter lies "
                f"outside {axis.name}"
            )
        earliest = inits.earliest_depth(site, analysis)
        if depth < earliest:
            raise ScheduleError(f"{name} exists only inside the loop {axis.name}")
        # Rows that a loop over entries never reaches need their init too, so it goes in front of that loop.
        depth = next((d for d in range(earliest, depth) if inits.misses(site, d, analysis)), depth)
        top = site.ancestor(depth)
        taken = [block.name for block in blocks_in(*state.body)]
        init = inits.init_nest(site, depth, context, numbered(f"{name}_init", taken))
        updates = replaced((top.node,), (0, *site.address[depth + 1 :]), replace(site.block, init=None))
        state = state.replacing(top, *init, *updates, context=context)
    return state
