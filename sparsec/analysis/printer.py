"""The block IR as text."""

from collections.abc import Iterable, Iterator

from sparsec.analysis import regions
from sparsec.analysis.domains import Analysis, Driver, Traversal
from sparsec.analysis.repetition import Repeated
from sparsec.analysis.storage import Buffer
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Fused, Part
from sparsec.ir.blocks.nodes import Address, Function, Group, Loop, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Ranked, Shared, Sorted, Temporary, Update
from sparsec.ir.notation import nodes
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.support import Formula, all_of


def show_function(function: Function) -> str:
    analysis = Analysis(function)
    aligned = (f"align {tensor.name}" for tensor in analysis.passed if tensor.is_aligned)
    return "\n".join([*aligned, *_allocations((), analysis), *_arranged(analysis.arranged, analysis)])


def _arranged(items: Iterable[Site | Repeated], analysis: Analysis) -> Iterator[str]:
    for item in items:
        if isinstance(item, Site):
            yield from _node(item, analysis)
            continue
        handed_on = (f"{current} <- {following}" for current, following in item.loop.carried)
        yield f"while {item.loop.condition}:"
        yield from (f"  {line}" for line in (*_arranged(item.body, analysis), *handed_on))


def _allocations(address: Address, analysis: Analysis) -> Iterator[str]:
    local = (buffer for buffer in analysis.buffers.values() if buffer.scope == address)
    return (_allocation(buffer) for buffer in local if isinstance(buffer.tensor, Temporary))


def _node(site: Site, analysis: Analysis) -> Iterator[str]:
    if isinstance(node := site.node, Block):
        yield from _block(site, analysis)
        return
    yield from _loop(site, analysis) if isinstance(node, Loop) else _group(site, node, analysis)
    inner = (line for child in site.children() for line in _node(child, analysis))
    yield from (f"  {line}" for line in (*_allocations(site.address, analysis), *inner))


def _allocation(buffer: Buffer) -> str:
    tensor, sizes = buffer.tensor, [str(window.size) for window in buffer.windows]
    if buffer.is_assembled and buffer.layout is not None:
        sizes = [f"{tensor.shape[slot.dimension]}: {slot.level}" for slot in buffer.layout.slots]
    elif tensor.pattern and buffer.fixed_levels < buffer.levels:
        sizes.insert(0, f"entries of {tensor.pattern.owner}{' here' if buffer.fixed_levels else ''}")
    if isinstance(tensor, Update):
        return f"{tensor.name} overwrites {tensor.of}"
    notes = {"with presence": buffer.flags is not None, "double-buffered": tensor.double_buffered}
    if isinstance(tensor, Ranked):
        notes[f"the {show(tensor.count, casts=False)} largest of each row"] = True
    notes["sorted into an order"] = isinstance(tensor, Sorted)
    shown = [note for note, holds in (*notes.items(), ("shared", isinstance(tensor, Shared))) if holds]
    return ", ".join([f"allocate {tensor.name}: {tensor.dtype}[{', '.join(sizes)}]", *shown])


def _drivers(formula: Formula[Driver]) -> str:
    def text(part: Driver | Formula[Driver]) -> str:
        if isinstance(part, Formula):
            return f"({_drivers(part)})"
        if isinstance(part, Traversal):
            return f"{part.path.owner}.{len(part.path.steps) - 1}"
        if isinstance(part, Band):
            return ":".join(", ".join(map(show, ends)) for ends in (part.starts, part.stops))
        return "all or none"

    return (" | " if formula.is_union else " & ").join(map(text, formula.parts))


def _extent(axis: Axis, analysis: Analysis) -> str:
    if isinstance(axis, Entries):
        return f"entries({axis.access.tensor}.{axis.level})"
    if isinstance(axis, Fused):
        return f"{_extent(axis.outer, analysis)} * {_extent(axis.inner, analysis)}"
    if isinstance(axis, Part) and axis.split.factor is None and not axis.is_outer:
        return f"share of {_extent(axis.split.parent, analysis)}"
    is_open = analysis.context.extents[axis.variable].value is None
    if isinstance(axis, Part) and axis.is_outer and axis.split.factor and is_open:
        return f"{_extent(axis.split.parent, analysis)} / {axis.split.factor}"
    return str(analysis.context.extents[axis.variable])


def _relations(axis: Axis, before: Bindings) -> Iterator[str]:
    """How the variables that this loop completes are recovered."""
    after = before.bind(axis)
    for ancestor in dict.fromkeys(a.split.parent if isinstance(a, Part) else a for a in axis.lineage):
        if ancestor.variable in before.known or ancestor.variable not in after.known:
            continue
        split = after.splits.get(ancestor.variable) if ancestor is not axis else None
        number = str(split.formula) if split else ancestor.name
        if names := ", ".join(parent.name for parent in ancestor.parents if not isinstance(ancestor, Part)):
            yield f"{names} = {'entry' if isinstance(ancestor, Entries) else 'unfuse'}({number})"
        elif split:
            yield f"{ancestor.name} = {number}"


def _loop(site: Site, analysis: Analysis) -> Iterator[str]:
    loop, domain = site.loop, analysis.domain(site)
    over = _extent(loop.axis, analysis) if domain.kind == "range" else _drivers(domain.drivers)
    over += f" & {_drivers(all_of([domain.limits]))}" if domain.limits else ""
    order = "reversed" if loop.axis.is_reversed else "sequential" if loop.is_sequential else ""
    marks = [mark for mark in (loop.mode, order) if mark]
    marks += [] if loop.chunk is None else [f"dynamic({loop.chunk})" if loop.chunk else "dynamic"]
    marks += [f"tensorize({loop.intrinsic.name})"] if loop.intrinsic else []
    marks += [f"prefetch({tensor}, {distance})" for tensor, distance in loop.prefetches]
    relations = "; ".join(_relations(loop.axis, site.bindings()))
    head = " ".join([*marks, f"for {loop.axis.name} in {domain.kind}({over}):"])
    yield f"{head}  # {relations}" if relations else head


def _variables(spatial: list[Variable], reduced: list[Variable]) -> str:
    kinds = {"spatial": spatial, "reduce": reduced}
    return "; ".join(f"{kind} {', '.join(map(str, names))}" for kind, names in kinds.items() if names)


def _block(site: Site, analysis: Analysis) -> Iterator[str]:
    block = site.block
    spatial = [index for index in block.indices if index in nodes.free_indices(block.target)]
    yield f"block {block.name}({_variables(spatial, [i for i in block.indices if i not in spatial])}):"
    moved = any(isinstance(node, Group) and not node.inner_init for node in site.above)
    if block.monoid is not None and block.init is not None and not moved:
        yield f"  init {show(block.target)} = {show(block.init)}"
    yield f"  {'atomic ' if block.atomic else ''}{block}"


def _region(access: Access, bindings: Bindings, analysis: Analysis) -> str:
    def stretch(subscript: nodes.Subscript, extent: Affine) -> str:
        if not isinstance(subscript, Affine):
            is_known = bindings.knows(*nodes.variables_of(subscript))
            return show(subscript.index, casts=False) if is_known else f"0:{extent}"
        known, free = bindings.separate(subscript)
        low, high = free.span(analysis.context.extents)
        return f"{known + low}:{known + high + 1}" if free.terms else str(known)

    stretches = map(stretch, access.subscripts, analysis.context[access].shape)
    return f"{access.tensor}[{', '.join(stretches)}]" if access.subscripts else access.tensor


def _group(site: Site, group: Group, analysis: Analysis) -> Iterator[str]:
    bindings = site.bindings()
    blocks = [block for block in blocks_in(group) if not analysis.is_private(block.writes, site.address)]
    every = (access for block in blocks_in(group) for access in block.reads)
    reads = [access for access in every if not analysis.is_private(access.tensor, site.address)]
    outer = [loop.axis for loop in site.loops()]

    def is_apart(axis: Axis, block: Block) -> bool:
        is_private = analysis.is_private(block.writes, site.address[: 1 + outer.index(axis)])
        return is_private or regions.is_spatial(axis, block.target, analysis.context)

    spatial = [axis.variable for axis in outer if all(is_apart(axis, block) for block in blocks)]
    reduced = [axis.variable for axis in outer if axis.variable not in spatial]
    yield f"block {group.name}({_variables(spatial, reduced)}):"
    for verb, accesses in (("reads", reads), ("writes", [block.target for block in blocks])):
        stretches = dict.fromkeys(_region(access, bindings, analysis) for access in accesses)
        yield f"  {verb} {', '.join(stretches)}"
    for block in blocks:
        if block.monoid is not None and block.init is not None and not group.inner_init:
            yield f"  init {_region(block.target, bindings, analysis)} = {show(block.init)}"
