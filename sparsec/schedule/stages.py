"""Steps that say where a temporary is computed, and so how large it is."""

from dataclasses import replace
from itertools import product

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, label, numbered
from sparsec.ir.blocks import axes, nodes
from sparsec.ir.blocks.axes import Axis, Index
from sparsec.ir.blocks.nodes import Body, Loop, block_sites, blocks_in, map_blocks, nest
from sparsec.ir.blocks.plan import Block, Tensor
from sparsec.ir.notation import nodes as notation
from sparsec.ir.notation.nodes import Access, Stored
from sparsec.ir.notation.printer import show
from sparsec.plan import attach
from sparsec.plan.conversions import redirect
from sparsec.plan.layouts import choose_layout
from sparsec.plan.rewrites import read_access, spelling
from sparsec.schedule.state import State


def _temporary(state: State, name: str) -> str:
    tensor = state.context.tensors[state.tensor(name)]
    if tensor.role == "input" or any(name == fault.flag for fault in state.context.faults):
        raise ScheduleError(f"{name} is not computed by this program")
    return name


def _remembering(before: State, after: State) -> State:
    """Let each loop that a block now shares answer to the name that it had in that block."""
    old = {block.name: block for block in blocks_in(*before.body)}
    aliases = dict(after.aliases)
    for block in blocks_in(*after.body):
        pairs = (
            zip(
                notation.accesses(*old[block.name].expressions),
                notation.accesses(*block.expressions),
                strict=False,
            )
            if block.name in old
            else ()
        )
        for was, now in pairs:
            if was.tensor == now.tensor:
                aliases |= {
                    (block.name, label(a)): b
                    for a, b in zip(was.plain, now.plain, strict=True)
                    if a and b and label(a) != label(b)
                }
    return replace(after, aliases=aliases)


def compute_at(state: State, tensor: str, loop: str) -> State:
    """`for i: T[i] = e; for i: Y[i] = T[i]` becomes `for i: (T[i] = e; Y[i] = T[i])`, with one element
    of T.
    """
    name = _temporary(state, tensor)
    if "." not in loop:  # the producer's own loops are no candidates
        readers = [
            block.name for block in blocks_in(*state.body) if any(a.tensor == name for a in block.reads)
        ]
        if readers and any(label(outer.axis.name) == loop for outer in state.block(readers[0]).loops()):
            loop = f"{readers[0]}.{loop}"
    site = state.loop(loop)
    if any(outer.intrinsic for outer in (*site.loops(), site.loop)):
        raise ScheduleError(f"{loop} is part of a tensorized tile")
    return _remembering(state, replace(state, function=attach.compute_at(state.function, name, site)))


def compute_root(state: State, tensor: str) -> State:
    if not state.analysis.buffers[_temporary(state, tensor)].scope:
        return state
    return replace(state, function=attach.compute_root(state.function, tensor))


def _alike(a: Axis, b: Axis, state: State, renamed: dict[str, notation.Subscript]) -> bool:
    """Whether two axes run over the same values. `renamed` gains the variables of `b` as those of `a`."""
    renamed[b.name] = Affine.of(a.name)
    if isinstance(a, axes.Part) and isinstance(b, axes.Part):
        renamed[b.sibling.name] = Affine.of(a.sibling.name)
        if (a.is_outer, a.split.factor) != (b.is_outer, b.split.factor):
            return False
    elif (
        type(a) is not type(b)
        or len(axes.parents(a)) != len(axes.parents(b))
        or axes.is_scan(a)
        or axes.is_scan(b)
    ):
        return False
    if isinstance(a, Index):
        return state.context.extents[a.name] == state.context.extents[b.name]
    inner = all(_alike(x, y, state, renamed) for x, y in zip(axes.parents(a), axes.parents(b), strict=True))
    return inner and axes.substitute(b, renamed) == a


def compute_with(state: State, first: str, second: str) -> State:
    """`for j: B1; for j: B2` becomes `for j: (B1; B2)`, and likewise the loops around the two."""
    a, b = sorted((state.loop(first), state.loop(second)), key=lambda site: site.path)
    if b.is_within(a.path):
        raise ScheduleError("these are not sibling loops: they are one loop, or one lies inside the other")
    if len(a.path) != len(b.path):
        raise ScheduleError("the two loops lie at different depths")
    depth = len(nodes.common_path([a, b]))
    renamed: dict[str, notation.Subscript] = {}
    for x, y in zip((*a.above[depth:], a.node), (*b.above[depth:], b.node), strict=True):
        if not isinstance(x, Loop) or not isinstance(y, Loop) or x.intrinsic or y.intrinsic:
            raise ScheduleError("a loop inside a blockized nest cannot be shared")
        if not _alike(x.axis, y.axis, state, renamed):
            raise ScheduleError(
                f"the loops {label(x.axis.name)} and {label(y.axis.name)} do not run over one "
                "domain: their extents or splits may differ"
            )
    siblings = nodes.body_at(state.body, a.path[:depth])
    moved = nodes.substitute(
        siblings[b.path[depth]], {old: new for old, new in renamed.items() if Affine.of(old) != new}
    )
    _check_in_step(siblings[a.path[depth]], moved, [loop.axis for loop in (*a.loops(depth), a.loop)])
    siblings = (*siblings[: b.path[depth]], moved, *siblings[b.path[depth] + 1 :])
    fused = _merged(siblings, list(zip(a.path[depth:], b.path[depth:], strict=True)))
    return _remembering(state, state.with_body(nodes.with_body(state.body, a.path[:depth], fused)))


def _check_in_step(first: nodes.Node, second: nodes.Node, shared: list[Axis]) -> None:
    """The second nest may read only what the first finishes within the same iteration."""
    for writer, reader in product(blocks_in(first), blocks_in(second)):
        for access in (access for access in reader.reads if access.tensor == writer.target.tensor):
            same = {
                ours
                for ours, theirs in zip(writer.target.plain, access.plain, strict=True)
                if ours and ours == theirs
            }
            if not all(axes.is_determined(axis, same) for axis in shared):
                raise ScheduleError(
                    f"{reader.name} would read {show(access)} before {writer.name} has finished it"
                )


def _merged(body: Body, pairs: list[tuple[int, int]]) -> Body:
    (first, second), deeper = pairs[0], pairs[1:]
    x, y = body[first], body[second]
    assert isinstance(x, Loop) and isinstance(y, Loop)
    inner = x.body + y.body
    if deeper:
        inner = _merged(inner, [(deeper[0][0], deeper[0][1] + len(x.body)), *deeper[1:]])
    # What lies between goes after the shared loop if it depends on the first, and else in front.
    earlier: list[nodes.Node] = []
    later: list[nodes.Node] = []
    for node in body[first + 1 : second]:
        depends = nodes.written(x, *later) & (nodes.read(node) | nodes.written(node)) or nodes.read(
            x, *later
        ) & nodes.written(node)
        (later if depends else earlier).append(node)
    if needed := nodes.written(*later) & (nodes.read(y) | nodes.written(y)):
        raise ScheduleError(f"{min(needed)} has to be computed between the two loops")
    shared = replace(x, body=inner, mode=x.mode or y.mode, prefetches=x.prefetches + y.prefetches)
    return (*body[:first], *earlier, shared, *later, *body[second + 1 :])


def cache_read(
    state: State, tensor: str, loop: str, format: str | None = None, scope: str | None = None
) -> State:
    """`for r: B(W[r,f])` becomes `for r: (for f: W_local[r,f] = W[r,f]); B(W_local[r,f])`."""
    site, context = state.loop(loop), state.context.copy()
    name, wanted = read_access(tensor, context)
    name = state.as_read(state.tensor(name), site)
    wanted = wanted and replace(wanted, tensor=name)
    if format not in (None, "dense"):
        raise ScheduleError('a local copy keeps its format, or takes format="dense"')

    def chosen(access: Access) -> bool:
        return access.tensor == name and (wanted is None or spelling(access) == spelling(wanted))

    reads = [access for block in blocks_in(site.node) for access in block.reads if chosen(access)]
    if not reads or name in nodes.written(site.node):
        raise ScheduleError(
            f"{name} is computed under the loop {loop}"
            if reads
            else f"nothing under the loop {loop} reads {tensor}"
        )
    if any(outer.intrinsic for outer in (*site.loops(), site.loop)):
        raise ScheduleError(f"{loop} is part of a tensorized tile")
    source, whole = context.tensors[name], context.whole(name, reads[0])
    local = numbered(f"{source.stands_for or name}_local", context.tensors)
    scatters = format == "dense" and source.partial
    context.tensors[local] = Tensor(
        local,
        source.dtype,
        source.shape,
        format=formats.dense(len(source.shape)) if format else None,
        partial=source.partial,
        shared=scope == "shared",
    )
    copy = Block(local, replace(whole, tensor=local), whole, role="helper")
    order = [str(whole.plain[dimension]) for dimension in source.layout.dimensions]
    choose_layout(copy, order, context)
    if source.layout.is_sparse and context.tensors[local].layout.is_dense and not format:
        context.update(local, format=formats.compressed(source.layout.dimensions, False))

    reading = map_blocks((site.node,), lambda block: redirect(block, chosen, local))
    stage = nest([Loop(Index(index), ()) for index in order], replace(copy, init=copy.identity))
    function = replace(
        state.function, context=context, body=(*stage, *nodes.replaced(state.body, site.path, *reading))
    )
    moved = next(s for s in nodes.loop_sites(function.body) if s.path == (site.path[0] + 1, *site.path[1:]))
    state = replace(state, function=attach.compute_at(function, local, moved))
    state = _filled_together(state, local) if scope == "shared" else state
    return _cleared_after_use(state, local) if scatters else state


def _filled_together(state: State, local: str) -> State:
    """The last loops of the copy go to the threads of a block, so that neighbours read neighbours."""
    writer, depth = state.block(local), len(state.analysis.buffers[local].scope)
    modes: tuple[nodes.Mode, ...] = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
    loops = writer.loops(depth)
    loops[-3:] = reversed(
        [replace(loop, mode=mode) for loop, mode in zip(reversed(loops), modes, strict=False)]
    )
    return state.with_body(nodes.replaced(state.body, writer.path[: depth + 1], *nest(loops, writer.block)))


def _cleared_after_use(state: State, local: str) -> State:
    """Clearing just the entries that were scattered costs their number, where an init would cost the
    extent.
    """
    context, writer = state.context.copy(), state.block(local)
    depth = len(state.analysis.buffers[local].scope)
    context.update(local, scratch=True)
    block = writer.block
    assert isinstance(block.value, Access)
    clear = Block(
        f"{local}_clear", block.target, notation.where(block.identity, Stored(block.value)), role="clear"
    )
    siblings = nodes.body_at(state.body, writer.path[:depth])
    return state.with_body(
        nodes.with_body(state.body, writer.path[:depth], (*siblings, *nest(writer.loops(depth), clear))),
        context,
    )


def double_buffer(state: State, tensor: str) -> State:
    """Keep only the slices of a scan's state that a step uses, or fill the next copy of a temporary ahead."""
    context = state.context.copy()
    if context.tensors[_temporary(state, tensor)].is_state and (reason := needs_all_slices(state, tensor)):
        raise ScheduleError(reason)
    context.update(tensor, double_buffered=True)
    return state.with_body(state.body, context)


def needs_all_slices(state: State, name: str) -> str | None:
    """Why every slice of the scan's state `name` has to be kept, if it has."""
    tensor, every = state.context.tensors[name], block_sites(state.body)
    if tensor.role == "output":
        return f"all slices of {name} are returned"
    update = next(s for s in reversed(every) if s.block.target.tensor == name)
    dimension = next(
        d
        for d, s in enumerate(update.block.target.subscripts)
        if state.context.scans & set(notation.variables_of(s))
    )
    for site in every:
        for subscript in (
            access.subscripts[dimension] for access in site.block.reads if access.tensor == name
        ):
            in_step = site.path[0] == update.path[0] and state.context.scans & set(
                notation.variables_of(subscript)
            )
            is_last = site.path[0] > update.path[0] and subscript == tensor.shape[dimension] - 1
            if not (in_step or is_last or site.path[0] < update.path[0]):
                return f"{site.block.name} reads a slice of {name} other than the last"
    return None
