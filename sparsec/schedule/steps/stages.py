"""Steps that say where a temporary is computed, and so how large it is."""

from dataclasses import replace
from functools import partial
from itertools import product
from typing import Annotated

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.blocks import axes, nodes as tree
from sparsec.ir.blocks.axes import Axis, Index
from sparsec.ir.blocks.nodes import Body, Loop, block_sites, blocks_in, loop_sites, map_blocks, nest
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Copy, Input, Output, Scratch, Shared, Temporary, operand_behind
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Stored, is_stepped
from sparsec.ir.notation.printer import show
from sparsec.plan import attach
from sparsec.plan.conversions import is_read_of, redirect
from sparsec.plan.layouts import choose_layout
from sparsec.schedule.arguments import BlockArg, LoopArg, LoopName, ReadArg, Word
from sparsec.schedule.references import check_tensor
from sparsec.schedule.state import State, outside_tiles
from sparsec.schedule.step import step


def _temporary(state: State, name: str) -> str:
    tensor = state.context.tensors[check_tensor(name, state.context)]
    if isinstance(tensor, Input) or any(name == fault.flag for fault in state.context.faults):
        raise ScheduleError(f"{name} is not computed by this program")
    return name


def remembering(before: State, after: State) -> State:
    """Let each loop that a block now shares answer to the name that it had in that block."""
    old = {block.name: block.accesses for block in blocks_in(*before.body)}
    aliases = dict(after.aliases)
    for block in blocks_in(*after.body):
        for was, now in zip(old.get(block.name, ()), block.accesses, strict=False):
            pairs = zip(was.plain, now.plain, strict=True) if was.tensor == now.tensor else ()
            aliases |= {(block.name, a.name): b for a, b in pairs if a and b and a.name != b.name}
    return replace(after, aliases=aliases)


@step(moves_loops=True)
def compute_at(state: State, tensor: BlockArg, loop: LoopArg) -> State:
    """Compute, in each iteration of `loop`, the part of a temporary that the iteration reads.

    `for i: T[i] = e; for i: Y[i] = T[i]` becomes `for i: (T[i] = e; Y[i] = T[i])`, with one element of T.
    """
    name = _temporary(state, tensor)
    reader = next((s for s in state.analysis.sites if name in tree.read(s.node)), None)
    if not loop.block and reader and any(outer.axis.name == loop.name for outer in reader.loops()):
        loop = LoopName(loop.name, reader.block.name)  # the producer's own loops are no candidates
    outside_tiles(site := state.loop(loop))
    return remembering(state, replace(state, function=attach.compute_at(state.function, name, site)))


@step()
def compute_root(state: State, tensor: BlockArg) -> State:
    """Compute a temporary whole, before its readers."""
    if not state.analysis.buffers[_temporary(state, tensor)].scope:
        return state
    return replace(state, function=attach.compute_root(state.function, tensor))


def _alike(a: Axis, b: Axis, state: State, renamed: dict[Variable, nodes.Subscript]) -> bool:
    """Whether two axes run over the same values. `renamed` gains the variables of `b` as those of `a`."""
    renamed[b.variable] = Affine.of(a.variable)
    if isinstance(a, axes.Part) and isinstance(b, axes.Part):
        renamed[b.sibling.variable] = Affine.of(a.sibling.variable)
        if (a.is_outer, a.split.factor) != (b.is_outer, b.split.factor):
            return False
    elif type(a) is not type(b) or len(a.parents) != len(b.parents) or a.is_sequential or b.is_sequential:
        return False
    if isinstance(a, Index):
        return state.context.extents[a.variable] == state.context.extents[b.variable]
    inner = all(_alike(x, y, state, renamed) for x, y in zip(a.parents, b.parents, strict=True))
    return inner and axes.substitute(b, renamed) == a


@step(moves_loops=True)
def compute_with(state: State, first: LoopArg, second: LoopArg) -> State:
    """Make one loop of two sibling loops, and of the loops around them.

    `for j: B1; for j: B2` becomes `for j: (B1; B2)`.
    """
    a, b = sorted((state.loop(first), state.loop(second)), key=lambda site: site.address)
    if b.is_within(a.address):
        raise ScheduleError("these are not sibling loops: they are one loop, or one lies inside the other")
    if len(a.address) != len(b.address):
        raise ScheduleError("the two loops lie at different depths")
    depth = len(tree.common_address([a, b]))
    renamed: dict[Variable, nodes.Subscript] = {}
    for x, y in zip((*a.above[depth:], a.node), (*b.above[depth:], b.node), strict=True):
        if not isinstance(x, Loop) or not isinstance(y, Loop) or x.intrinsic or y.intrinsic:
            raise ScheduleError("a loop inside a blockized nest cannot be shared")
        if not _alike(x.axis, y.axis, state, renamed):
            raise ScheduleError(
                f"the loops {x.axis.name} and {y.axis.name} do not run over one "
                "domain: their extents or splits may differ"
            )
    siblings = tree.body_at(state.body, a.address[:depth])
    changed = {old: new for old, new in renamed.items() if Affine.of(old) != new}
    moved = tree.substitute(siblings[b.address[depth]], changed)
    siblings = (*siblings[: b.address[depth]], moved, *siblings[b.address[depth] + 1 :])
    fused = merged(siblings, list(zip(a.address[depth:], b.address[depth:], strict=True)))
    return remembering(state, state.with_body(tree.with_body(state.body, a.address[:depth], fused)))


def _check_in_step(first: Loop, second: Loop) -> None:
    """The second nest may read only what the first finishes within the same iteration."""
    for writer, reader in product(blocks_in(first), blocks_in(second)):
        for access in (access for access in reader.reads if access.tensor == writer.writes):
            if not first.axis.is_determined(writer.target.shared_with(access)):
                raise ScheduleError(
                    f"{reader.name} would read {show(access)} before {writer.name} has finished it"
                )


def merged(body: Body, pairs: list[tuple[int, int]]) -> Body:
    """`body` with two nests made one. `pairs` has the places of their loops at each depth."""
    (first, second), deeper = pairs[0], pairs[1:]
    x, y = body[first], body[second]
    assert isinstance(x, Loop) and isinstance(y, Loop)
    _check_in_step(x, y)
    inner = x.body + y.body
    if deeper:
        inner = merged(inner, [(deeper[0][0], deeper[0][1] + len(x.body)), *deeper[1:]])
    # What lies between goes after the shared loop if it depends on the first, and else in front.
    earlier: list[tree.Node] = []
    later: list[tree.Node] = []
    for node in body[first + 1 : second]:
        depends = tree.written(x, *later) & tree.used(node) or tree.read(x, *later) & tree.written(node)
        (later if depends else earlier).append(node)
    if needed := tree.written(*later) & tree.used(y):
        raise ScheduleError(f"{min(needed)} has to be computed between the two loops")
    shared = replace(x, body=inner, mode=x.mode or y.mode, prefetches=x.prefetches + y.prefetches)
    shared = replace(shared, chunk=(x if x.mode else y).chunk)
    return (*body[:first], *earlier, shared, *later, *body[second + 1 :])


@step()
def cache_read(
    state: State,
    tensor: ReadArg,
    loop: LoopArg,
    format: Annotated[str | None, Word("the format", True)] = None,
    scope: Annotated[str | None, Word("the scope", True, ("local", "shared"))] = None,
) -> State:
    """Copy what each iteration of `loop` reads of a tensor, or of one access, to local storage.

    `for r: B(W[r,f])` becomes `for r: (for f: W_local[r,f] = W[r,f]); B(W_local[r,f])`.
    """
    site, context = state.loop(loop), state.context.copy()
    source = context.tensors[state.as_read(tensor.tensor, site)]
    if format not in (None, "dense"):
        raise ScheduleError('a local copy keeps its format, or takes format="dense"')
    chosen = partial(is_read_of, source.name, tensor.access)
    reads = [access for block in blocks_in(site.node) for access in block.reads if chosen(access)]
    if not reads:
        raise ScheduleError(f"nothing under the loop {loop} reads {tensor}")
    if source.name in tree.written(site.node):
        raise ScheduleError(f"{source.name} is computed under the loop {loop}")
    outside_tiles(site)
    stands_for = operand_behind(source) if isinstance(source, Copy) else None
    local = numbered(f"{stands_for or source.name}_local", context.tensors)
    whole = context.whole(source.name, reads[0])
    scatters = format == "dense" and source.has_gaps
    if scatters and scope == "shared":
        raise ScheduleError("a GPU's threads cannot share a scattered copy of a sparse tensor")
    kind = Shared if scope == "shared" else Temporary
    kept = source.layout if source.layout.is_dense and not source.layout.is_blocked else None
    layout = formats.dense(len(source.shape)) if format else kept
    context.tensors[local] = kind(local, source.dtype, source.shape, layout, source.has_gaps)
    if source.is_state and source.recurrence:
        raise ScheduleError(f"{source.name} is a recurrence, which has to read itself in place")
    copy = Block(local, replace(whole, tensor=local), whole, role="helper")
    order = [nodes.free_indices(whole)[dimension] for dimension in source.layout.dimensions]
    choose_layout(copy, order, context)
    if source.layout.is_sparse and context.tensors[local].layout.is_dense and not format:
        context.update(local, format=formats.compressed(source.layout.dimensions, False))
    reading = map_blocks((site.node,), lambda block: redirect(block, chosen, local))
    stage = nest([Loop(Index(index), ()) for index in order], replace(copy, init=copy.identity))
    function = state.with_body((*stage, *state.replacing(site, *reading).body), context).function
    address = (site.address[0] + 1, *site.address[1:])
    moved = next(other for other in loop_sites(function.body) if other.address == address)
    state = replace(state, function=attach.compute_at(function, local, moved))
    state = _filled_together(state, local) if scope == "shared" else state
    return _cleared_after_use(state, local) if scatters else state


def _filled_together(state: State, local: str) -> State:
    """The last loops of the copy go to the threads of a block, so that neighbours read neighbours."""
    writer, depth = state.block(local), len(state.analysis.buffers[local].scope)
    modes: tuple[tree.Mode, ...] = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
    loops = writer.loops(depth)
    for back, mode in enumerate(modes[: len(loops)], 1):
        loops[-back] = replace(loops[-back], mode=mode)
    return state.with_body(tree.replaced(state.body, writer.address[: depth + 1], *nest(loops, writer.block)))


def _cleared_after_use(state: State, local: str) -> State:
    """Clear just the entries that were scattered. That costs their number, and an init the whole extent."""
    context, writer = state.context.copy(), state.block(local)
    depth = len(state.analysis.buffers[local].scope)
    context.redeclare(local, Scratch)
    block = writer.block
    assert isinstance(block.value, Access)
    zero = nodes.where(block.identity, Stored(block.value))
    clear = Block(f"{local}_clear", block.target, zero, role="clear")
    siblings = tree.body_at(state.body, writer.address[:depth])
    siblings += nest(writer.loops(depth), clear)
    return state.with_body(tree.with_body(state.body, writer.address[:depth], siblings), context)


@step()
def double_buffer(state: State, tensor: BlockArg) -> State:
    """Keep only the slices of a scan's state that a step uses, or fill the next copy of a temporary ahead."""
    context = state.context.copy()
    if context.tensors[_temporary(state, tensor)].is_state and (reason := needs_all_slices(state, tensor)):
        raise ScheduleError(reason)
    context.update(tensor, double_buffered=True)
    return state.with_body(state.body, context)


def needs_all_slices(state: State, name: str) -> str | None:
    """Why every slice of the scan's state `name` has to be kept, if it has."""
    tensor, every = state.context.tensors[name], block_sites(state.body)
    if tensor.recurrence:
        return f"{name} is a recurrence, which may read any of its elements"
    if isinstance(tensor, Output):
        return f"all slices of {name} are returned"
    update = next(s for s in reversed(every) if s.block.writes == name)
    dimension = next(d for d, s in enumerate(update.block.target.subscripts) if is_stepped(s))
    for site in every:
        for subscript in (access.subscripts[dimension] for access in site.block.reads_of(name)):
            in_step = site.address[0] == update.address[0] and is_stepped(subscript)
            is_last = site.address[0] > update.address[0] and subscript == tensor.shape[dimension] - 1
            if not (in_step or is_last or site.address[0] < update.address[0]):
                return f"{site.block.name} reads a slice of {name} other than the last"
    return None
