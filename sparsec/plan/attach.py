"""Moves the loops that compute a temporary under a loop of its readers, or out to the root."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine, label
from sparsec.ir.blocks import axes, nodes
from sparsec.ir.blocks.axes import Axis, Bindings, Index, Part
from sparsec.ir.blocks.nodes import Body, Function, Loop, Node, Site, block_sites, blocks_in, map_blocks
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes as notation
from sparsec.ir.notation.nodes import Access, Gather, Subscript


def stage_of(function: Function, tensor: str) -> set[str]:
    """`tensor`, and the temporaries that are computed among its loops for it alone."""
    members, every = {tensor}, block_sites(function.body)
    readers_of: dict[str, set[str]] = {}
    for site in every:
        for access in site.block.reads:
            readers_of.setdefault(access.tensor, set()).add(site.block.target.tensor)
    while True:
        tops = {site.path[0] for site in every if site.block.target.tensor in members}
        for site in reversed(every):
            name = site.block.target.tensor
            readers = readers_of.get(name)
            feeds_it = readers and readers <= members and function.context.tensors[name].role == "temporary"
            is_part = name.startswith(f"{tensor}_rf") or (site.path[0] in tops and site.block.scan is None)
            if name not in members and feeds_it and (is_part or _shares_loop(site, every, members)):
                members.add(name)
                break
        else:
            return members


def _shares_loop(site: Site, every: Sequence[Site], members: set[str]) -> bool:
    shared = (
        s.loops(0, len(nodes.common_path([site, s]))) for s in every if s.block.target.tensor in members
    )
    return any(not axes.is_scan(loop.axis) for loops in shared for loop in loops)


def detach(function: Function, tensor: str) -> tuple[Body, Body]:
    """The nests that compute `tensor` in full, and the function's body without them."""
    context, members = function.context, stage_of(function, tensor)
    writers = [site for site in block_sites(function.body) if site.block.target.tensor == tensor]
    if context.tensors[tensor].is_state or context.tensors[tensor].lends or context.tensors[tensor].scratch:
        raise ScheduleError(
            f"{tensor} is a scan's state, a converted operand or a cache, and those stay where they are"
        )
    if not all(site.block.target.is_plain for site in writers):
        raise ScheduleError(f"{tensor} is scattered, or is computed on a window, so it cannot be moved")
    stage = map_blocks(function.body, lambda b: b if b.target.tensor in members else None)
    rest = map_blocks(function.body, lambda b: None if b.target.tensor in members else b)
    used = {index for block in blocks_in(*stage) for index in block.indices}

    def is_foreign(axis: Axis) -> bool:
        return not any(ancestor.name in used for ancestor in axes.lineage(axis))

    shared = [loop.axis for s in writers for loop in s.loops() if not nodes.written(loop) <= members]
    if any(not is_foreign(axis) and not used.issuperset(axes.roots(axis)) for axis in shared):
        raise ScheduleError(f"{tensor} lies under a fused loop that covers more than its own indices")
    plain: dict[str, list[Axis]] = {
        root: [Index(root, root in context.scans)]
        for axis in shared
        if axes.entries_of(axis)
        for root in axes.roots(axis)
    }
    stage = _reloop(stage, {root: [] for axis in shared if is_foreign(axis) for root in axes.roots(axis)})
    return _reloop(stage, plain, lenient=True), rest


def _reloop(
    body: Body, loops: dict[str, list[Axis]], lenient: bool = False, done: frozenset[str] = frozenset()
) -> Body:
    """Replace all loops over each index in `loops` by the given axes, where the first of them stood."""
    result: list[Node] = []
    for node in body:
        if isinstance(node, Block):
            result.append(node)
            continue
        found = axes.roots(node.axis) if isinstance(node, Loop) else []
        if not any(root in loops for root in found):
            result.append(replace(node, body=_reloop(node.body, loops, lenient, done)))
            continue
        assert isinstance(node, Loop)
        if not lenient and not all(root in loops for root in found):
            raise ScheduleError(f"the fused loop {label(node.axis.name)} would be cut in two")
        new = [axis for root in found if root not in done for axis in loops.get(root, [])]
        if _leaves_to_sibling(node.axis, new):
            result += _reloop(node.body, loops, lenient, done)
            continue
        result += nodes.nest(
            [Loop(axis, ()) for axis in new], *_reloop(node.body, loops, lenient, done | set(found))
        )
    return tuple(result)


def _leaves_to_sibling(old: Axis, new: Sequence[Axis]) -> bool:
    """Whether `new` is the inner part of a split like that of `old`, and belongs in that one's place."""
    match old, new:
        case Part(ours, True), [Part(theirs, False)]:
            return isinstance(ours.parent, Index) and ours.factor == theirs.factor
    return False


def compute_root(function: Function, tensor: str) -> Function:
    """Outside all loops but those of a scan, and in front of the first reader."""
    context = function.context.copy()
    writer = next(s for s in block_sites(function.body) if s.block.target.tensor == tensor)
    steps = [
        depth for depth, node in enumerate(writer.above) if isinstance(node, Loop) and axes.is_scan(node.axis)
    ]
    stage, rest = detach(function, tensor)
    stage = _reloop(stage, {root: [] for root in context.scans})
    indices = {index for block in blocks_in(*stage) for index in block.indices} - context.scans
    twins = context.twins(
        index
        for index in sorted(indices)
        if not any(
            index == s.loop.axis.name and isinstance(s.loop.axis, Part) for s in nodes.loop_sites(stage)
        )
    )
    stage = tuple(nodes.substitute(node, twins) for node in stage)
    path = writer.path[: steps[-1] + 1] if steps else ()
    return replace(function, context=context, body=_before_readers(rest, path, stage, tensor))


def _before_readers(body: Body, path: nodes.Path, stage: Body, tensor: str) -> Body:
    siblings = nodes.body_at(body, path)
    first = next((n for n, node in enumerate(siblings) if tensor in nodes.read(node)), len(siblings))
    return nodes.with_body(body, path, (*siblings[:first], *stage, *siblings[first:]))


def compute_at(function: Function, tensor: str, site: Site) -> Function:
    """Compute, in each iteration of the loop at `site`, the part of `tensor` that the iteration reads."""
    context, name = function.context.copy(), label(site.loop.axis.name)
    if context.tensors[tensor].role != "temporary":
        raise ScheduleError(f"{tensor} is returned whole, so it cannot be computed piece by piece")
    readers = [s for s in block_sites(function.body) if any(a.tensor == tensor for a in s.block.reads)]
    if outside := [s.block.name for s in readers if not s.is_within(site.path)]:
        raise ScheduleError(f"{outside[0]} reads {tensor} and is not under the loop {name}")
    if not readers:
        raise ScheduleError(f"nothing under the loop {name} reads {tensor}")
    stage, rest = detach(function, tensor)
    moved = next(s for s in block_sites(rest) if s.block.name == readers[0].block.name).ancestor(
        len(site.above)
    )
    bindings = moved.bindings().bind(moved.loop.axis)
    target = next(block.target for block in blocks_in(*stage) if block.target.tensor == tensor)
    reads = [access for s in readers for access in s.block.reads if access.tensor == tensor]

    # The stage may come from under these very loops, so it first gets variables of its own.
    own = {axis.name for s in nodes.loop_sites(stage) for axis in axes.lineage(s.loop.axis)} - context.scans
    twins = context.twins(sorted(own))
    stage = tuple(nodes.substitute(node, twins) for node in stage)
    values, loops = _needed(notation.substitute_access(target, twins), reads, bindings, stage, context)
    stage = _reloop(stage, {root: [] for root in context.scans & bindings.known})
    stage = tuple(nodes.substitute(node, values) for node in _reloop(stage, loops))
    return replace(function, context=context, body=_before_readers(rest, moved.path, stage, tensor))


def _needed(
    target: Access, reads: Sequence[Access], bindings: Bindings, stage: Body, context: Context
) -> tuple[dict[str, Subscript], dict[str, list[Axis]]]:
    """What becomes of each index of `target`, and the loops that are left for it."""
    values: dict[str, Subscript] = {}
    loops: dict[str, list[Axis]] = {}
    looped = {root for site in nodes.loop_sites(stage) for root in axes.roots(site.loop.axis)}
    for dimension, index in enumerate(notation.free_indices(target)):
        subscripts = list(dict.fromkeys(access.subscripts[dimension] for access in reads))
        first = subscripts[0]
        if index in context.scans:
            if subscripts != [Affine.of(index)] or index not in bindings.known:
                raise ScheduleError(f"{target.tensor} belongs to the steps of a scan, and cannot leave them")
        elif index not in looped:
            continue  # it numbers the parts of a reduction, and all of them are needed
        elif len(subscripts) == 1 and bindings.knows(*notation.variables_of(first)):
            if not isinstance(first, Gather) or all(
                notation.takes_gather(e, index) for b in blocks_in(*stage) for e in b.expressions
            ):
                values[index], loops[index] = first, []
        elif (
            len(subscripts) == 1
            and isinstance(first, Affine)
            and first.plain
            and first not in values.values()
        ):
            values[index] = first
            if remaining := bindings.remaining(first.plain):
                loops[index] = remaining
        elif window := _window(subscripts, bindings, context):
            offset = context.variable(index, window[1])
            values[index], loops[index] = window[0] + Affine.of(offset), [Index(offset)]
    return values, loops


def _window(
    subscripts: Sequence[Subscript], bindings: Bindings, context: Context
) -> tuple[Affine, Affine] | None:
    """The start and length of the stretch that a stencil reads, where all of it is sure to be in bounds."""
    affine = [s for s in subscripts if isinstance(s, Affine)]
    if len(affine) < len(subscripts) or any(bindings.remaining(name) for s in affine for name in s.variables):
        return None
    free = (name for s in affine for name in bindings.separate(s)[1].names)
    if any(context.extents[name].value == 0 for name in free):
        return None
    stretch = bindings.stretch(affine, context.extents)
    return stretch and (stretch[0], Affine.of(stretch[1]))
