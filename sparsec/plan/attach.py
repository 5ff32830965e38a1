"""Moves the loops that compute a temporary under a loop of its readers, or out to the root."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks import nodes as tree
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Index, Part
from sparsec.ir.blocks.nodes import Body, Function, Loop, Node, Site, blocks_in, sites_using
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Carried, Partial, Pinned, Scratch, Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Subscript

_Loops = dict[Variable, list[Axis]]  # the axes that are to run for each index


def stage_of(function: Function, tensor: str) -> set[str]:
    """`tensor`, and the temporaries that are computed among its loops for it alone."""
    members = {tensor}
    while found := next(_feeders(function, tensor, members), None):
        members.add(found)
    return members


def _feeders(function: Function, tensor: str, members: set[str]) -> Iterator[str]:
    """The further temporaries that belong to the stage of `tensor`, which has `members` so far."""
    own = [site for site in sites_using(function.body, members) if site.block.writes in members]
    for name in dict.fromkeys(access.tensor for site in own for access in site.block.reads):
        declared = function.context.tensors[name]
        is_movable = isinstance(declared, Temporary) and not (
            isinstance(declared, Pinned) or declared.is_state
        )
        if name in members or not is_movable:
            continue
        uses = sites_using(function.body, {name})
        if all(site.block.writes in members for site in uses if site.block.reads_of(name)):
            is_ours = isinstance(declared, Partial) and declared.of == tensor
            if is_ours or any(_lies_among(site, own) for site in uses if site.block.writes == name):
                yield name


def _lies_among(site: Site, others: Sequence[Site]) -> bool:
    if site.block.sequence is None and any(site.address[0] == other.address[0] for other in others):
        return True
    shared = (other.loops(0, len(tree.common_address([site, other]))) for other in others)
    return any(not loop.is_sequential for loops in shared for loop in loops)


def detach(function: Function, tensor: str) -> tuple[Body, Body]:
    """The nests that compute `tensor` in full, and the function's body without them."""
    context, members = function.context, stage_of(function, tensor)
    writers = [site for site in sites_using(function.body, {tensor}) if site.block.writes == tensor]
    declared = context.tensors[tensor]
    if declared.is_pinned or isinstance(declared, Scratch | Carried):
        raise ScheduleError(
            f"{tensor} is what a scan or a loop carries, a topk, a converted operand or a cache, and those "
            "stay where they are"
        )
    if not all(site.block.target.is_plain for site in writers):
        raise ScheduleError(f"{tensor} is scattered, or is computed on a window, so it cannot be moved")
    stage, rest = tree.partition(function.body, members)
    used = {index for block in blocks_in(*stage) for index in block.indices}

    def is_foreign(axis: Axis) -> bool:
        return not any(ancestor.variable in used for ancestor in axis.lineage)

    shared = [loop.axis for s in writers for loop in s.loops() if not tree.written(loop) <= members]
    if any(not is_foreign(axis) and not used.issuperset(axis.roots) for axis in shared):
        raise ScheduleError(f"{tensor} lies under a fused loop that covers more than its own indices")
    plain: _Loops = {root: [Index(root)] for axis in shared if axis.entries for root in axis.roots}
    stage = reloop(stage, {root: [] for axis in shared if is_foreign(axis) for root in axis.roots})
    return reloop(stage, plain, lenient=True), rest


def reloop(body: Body, loops: _Loops, lenient: bool = False, done: frozenset[Variable] = frozenset()) -> Body:
    """Replace all loops over each index in `loops` by the given axes, where the first of them stood."""
    result: list[Node] = []
    for node in body:
        if isinstance(node, Block):
            result.append(node)
            continue
        found = node.axis.roots if isinstance(node, Loop) else []
        if not any(root in loops for root in found):
            result.append(replace(node, body=reloop(node.body, loops, lenient, done)))
            continue
        assert isinstance(node, Loop)
        if not lenient and not all(root in loops for root in found):
            raise ScheduleError(f"the fused loop {node.axis.name} would be cut in two")
        new = [axis for root in found if root not in done for axis in loops.get(root, [])]
        if _leaves_to_sibling(node.axis, new):
            result += reloop(node.body, loops, lenient, done)
            continue
        inner = reloop(node.body, loops, lenient, done | set(found))
        result += tree.nest([Loop(axis, ()) for axis in new], *inner)
    return tuple(result)


def _leaves_to_sibling(old: Axis, new: Sequence[Axis]) -> bool:
    """Whether `new` is the inner part of a split like that of `old`, and belongs in that one's place."""
    match old, new:
        case Part(ours, True), [Part(theirs, False)]:
            return isinstance(ours.parent, Index) and (ours.factor, ours.parts) == (
                theirs.factor,
                theirs.parts,
            )
    return False


def compute_root(function: Function, tensor: str) -> Function:
    """Outside all loops but those of a scan, and in front of the first reader."""
    context = function.context.copy()
    writer = next(s for s in sites_using(function.body, {tensor}) if s.block.writes == tensor)
    steps = [len(outer.above) for outer in writer.loop_sites() if outer.loop.is_sequential]
    stage, rest = detach(function, tensor)
    stage = reloop(stage, {index: [] for index in context.extents if index.is_sequential})
    halves = {s.loop.axis.variable for s in tree.loop_sites(stage) if isinstance(s.loop.axis, Part)}
    indices = dict.fromkeys(index for block in blocks_in(*stage) for index in block.own_indices)
    twins = context.twins(index for index in indices if index not in halves)
    stage = tuple(tree.substitute(node, twins) for node in stage)
    address = writer.address[: steps[-1] + 1] if steps else ()
    return replace(function, context=context, body=_before_readers(rest, address, stage, tensor))


def _before_readers(body: Body, address: tree.Address, stage: Body, tensor: str) -> Body:
    siblings = tree.body_at(body, address)
    first = next((n for n, node in enumerate(siblings) if tensor in tree.read(node)), len(siblings))
    return tree.with_body(body, address, (*siblings[:first], *stage, *siblings[first:]))


def compute_at(function: Function, tensor: str, site: Site) -> Function:
    """Compute, in each iteration of the loop at `site`, the part of `tensor` that the iteration reads."""
    context, name = function.context.copy(), site.loop.axis.name
    if not isinstance(context.tensors[tensor], Temporary):
        raise ScheduleError(f"{tensor} is returned whole, so it cannot be computed piece by piece")
    readers = [s for s in sites_using(function.body, {tensor}) if s.block.reads_of(tensor)]
    if outside := [s.block.name for s in readers if not s.is_within(site.address)]:
        raise ScheduleError(f"{outside[0]} reads {tensor} and is not under the loop {name}")
    if not readers:
        raise ScheduleError(f"nothing under the loop {name} reads {tensor}")
    stage, rest = detach(function, tensor)
    reader = next(other for other in sites_using(rest, {tensor}) if other.block.name == readers[0].block.name)
    moved = reader.ancestor(len(site.above))
    bindings = moved.bindings().bind(moved.loop.axis)
    target = next(block.target for block in blocks_in(*stage) if block.writes == tensor)
    reads = [access for s in readers for access in s.block.reads if access.tensor == tensor]

    # The stage may come from under these very loops, so it first gets variables of its own.
    own = dict.fromkeys(axis.variable for s in tree.loop_sites(stage) for axis in s.loop.axis.lineage)
    twins = context.twins(variable for variable in own if not variable.is_sequential)
    stage = tuple(tree.substitute(node, twins) for node in stage)
    values, loops = _needed(nodes.substitute_access(target, twins), reads, bindings, stage, context)
    stage = reloop(stage, {index: [] for index in bindings.known if index.is_sequential})
    stage = tuple(tree.substitute(node, values) for node in reloop(stage, loops))
    return replace(function, context=context, body=_before_readers(rest, moved.address, stage, tensor))


def _needed(
    target: Access, reads: Sequence[Access], bindings: Bindings, stage: Body, context: Context
) -> tuple[dict[Variable, Subscript], _Loops]:
    """What becomes of each index of `target`, and the loops that are left for it."""
    values: dict[Variable, Subscript] = {}
    loops: dict[Variable, list[Axis]] = {}
    looped = {root for site in tree.loop_sites(stage) for root in site.loop.axis.roots}
    for dimension, index in enumerate(nodes.free_indices(target)):
        subscripts = list(dict.fromkeys(access.subscripts[dimension] for access in reads))
        first = subscripts[0]
        if index.is_sequential:
            if subscripts != [Affine.of(index)] or index not in bindings.known:
                raise ScheduleError(f"{target.tensor} belongs to the steps of a scan, and cannot leave them")
        elif index not in looped:
            continue  # it numbers the parts of a reduction, and all of them are needed
        elif len(subscripts) == 1 and bindings.knows(*nodes.variables_of(first)):
            expressions = (expression for block in blocks_in(*stage) for expression in block.expressions)
            if not isinstance(first, Gather) or all(nodes.takes_gather(e, index) for e in expressions):
                values[index], loops[index] = first, []
        elif (
            not subscripts[1:] and isinstance(first, Affine) and first.plain and first not in values.values()
        ):
            values[index] = first
            if remaining := bindings.remaining(first.plain):
                loops[index] = remaining
            elif fused := _fused_entries(first.plain, reads, bindings):  # one loop runs for all its indices
                loops[index] = bindings.remaining(fused.variable) if fused.roots[0] is first.plain else []
        elif window := _window(subscripts, bindings, context):
            offset = context.variable(index.name, window[1])
            values[index], loops[index] = window[0] + Affine.of(offset), [Index(offset)]
    return values, loops


def _fused_entries(index: Variable, reads: Sequence[Access], bindings: Bindings) -> Entries | None:
    """The entries that are being split into chunks, if `index` is among theirs and all `reads` have those."""
    parents = (split.parent for split in bindings.splits.values())
    fused = (axis for axis in parents if isinstance(axis, Entries) and index in axis.roots)
    plain = (axis for axis in fused if all(isinstance(own, Index) for own in axis.axes))
    return next((axis for axis in plain if all(set(axis.roots) <= set(read.plain) for read in reads)), None)


def _window(
    subscripts: list[Subscript], bindings: Bindings, context: Context
) -> tuple[Affine, Affine] | None:
    """The start and length of the stretch that a stencil reads, where all of it is sure to be in bounds."""
    affine = [s for s in subscripts if isinstance(s, Affine)]
    if len(affine) < len(subscripts) or any(bindings.remaining(name) for s in affine for name in s.variables):
        return None
    free = (name for s in affine for name in bindings.separate(s)[1].variables)
    if any(context.extents[name].value == 0 for name in free):
        return None
    stretch = bindings.stretch(affine, context.extents)
    return stretch and (stretch[0], Affine.of(stretch[1]))
