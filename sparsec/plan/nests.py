"""A plan becomes the plain loop nest."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from sparsec import limits
from sparsec.analysis.graph import IterationGraph, iteration_graph
from sparsec.analysis.streaming import is_linear
from sparsec.errors import NotationError
from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.blocks.axes import Axis, Index, Part, Split
from sparsec.ir.blocks.nodes import Body, Function, Loop, Node, Site, nest, sites_using
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.plan.attach import compute_at
from sparsec.plan.conversions import copy_block, in_loop_order, redirect
from sparsec.plan.layouts import choose_layout


def ordered_graphs(plan: Plan) -> tuple[Context, list[IterationGraph]]:
    """Give every tensor a format, and break each cycle of a graph with a transposed copy."""
    context, graphs = plan.context.copy(), list[IterationGraph]()

    def add(block: Block) -> None:
        graph = iteration_graph(block, context)
        order, losers = graph.order
        indices = list(dict.fromkeys(vertex.index for vertex in reversed(order)))[::-1]
        for access in losers[:1]:
            layout = in_loop_order(access, indices, context)
            if layout == context[access].format:
                break  # no order of levels suits these subscripts, so its entries are searched for
            writer = next((g.block for g in reversed(graphs) if g.block.writes == access.tensor), None)
            copy = copy_block(access, layout, writer, context)
            add(copy)
            return add(redirect(block, access.__eq__, copy.name))
        if _may_add_up(block, context):
            graph = replace(graph, block=replace(block, monoid=algebra.SUM))  # duplicates mean their sum
        if block.role == "init":
            tensor = context.tensors[block.writes]
            context.update(tensor.name, format=tensor.format or formats.dense(len(tensor.shape)))
        elif not any(g.block.writes == block.writes for g in graphs):
            choose_layout(block, indices, context)
        graphs.append(graph)
        return None

    for name, tensor in list(context.tensors.items()):
        if tensor.is_state and tensor.format is None:
            context.update(name, format=formats.dense(len(tensor.shape)))
    for block in plan.blocks:
        add(block)
    return context, graphs


def split_axis(split: Split, context: Context) -> tuple[Part, Part]:
    """The two parts of `split`, with their extents declared."""
    outer, whole = Part(split, True), context.extents[split.parent.variable]
    context.extents[split.inner] = whole if split.factor is None else Affine.of(split.factor)
    if split.factor is None:
        context.extents[split.outer] = split.count
    elif whole.value is not None:
        context.extents[split.outer] = Affine.of(-(-whole.value // split.factor))
    else:
        declare_bound(outer, context)
    return outer, outer.sibling


def declare_bound(axis: Axis, context: Context) -> None:
    taken = {name for extent in context.extents.values() for name in extent.symbols}
    taken |= {name for t in context.tensors.values() for extent in t.shape for name in extent.symbols}
    symbol = numbered(f"n_{axis.name}", taken | set(context.bounds))
    context.bounds, context.extents[axis.variable] = {**context.bounds, symbol: axis}, Affine.of(symbol)


def _loops(graph: IterationGraph, context: Context) -> list[Loop]:
    halves: dict[tuple[Variable, str], Axis] = {}
    for index, size in graph.blocking.items():
        split = Split(Index(index), Variable(f"{index}_outer"), Variable(f"{index}_inner"), size)
        halves[index, "//"], halves[index, "%"] = split_axis(split, context)
    order = [vertex for vertex in graph.order[0] if not vertex.index.is_sequential]
    if len(order) > limits.LOOP_DEPTH:
        raise NotationError(
            f"{graph.block.name} needs more than {limits.LOOP_DEPTH} nested loops; split the statement"
        )
    return [Loop(halves.get((vertex.index, vertex.part), Index(vertex.index)), ()) for vertex in order]


def _in_sequential_loops(nests: Sequence[tuple[Block, Body]]) -> Body:
    """Put the blocks of the same sequential variables under their loops. Others among them go in front."""
    last = {block.sequences: number for number, (block, _) in enumerate(nests)}
    places = [last[block.sequences] if block.sequence else number for number, (block, _) in enumerate(nests)]
    ordered = [nests[number] for number in sorted(range(len(nests)), key=places.__getitem__)]
    body: list[Node] = []
    for variables, members in groupby(ordered, key=lambda entry: entry[0].sequences):
        inner = (node for _, built in members for node in built)
        body += nest([Loop(Index(variable), ()) for variable in variables], *inner)
    return tuple(body)


def plain_nest(context: Context, graphs: Sequence[IterationGraph]) -> Function:
    """One nest for each block. A reduction inside an expression shares the leading loops of its reader."""
    context = context.copy()
    body = _in_sequential_loops([(g.block, nest(_loops(g, context), g.block)) for g in graphs])
    function = Function(context, body)
    for graph in reversed(graphs):
        is_fused = graph.block.inside is not None and not context[graph.block.target].is_assembled_in_blocks
        if is_fused and (site := shared_loop(function, graph.block.writes)):
            function = compute_at(function, graph.block.writes, site)
    return function


def shared_loop(function: Function, tensor: str) -> Site | None:
    """The innermost loop of the readers of `tensor` up to which they and its producer run in step."""
    every = sites_using(function.body, {tensor})
    producer = next(site for site in reversed(every) if site.block.writes == tensor)
    reads = [(site, access) for site in every for access in site.block.reads if access.tensor == tensor]
    if not reads or not producer.block.target.is_plain:
        return None
    alike = (d for d, _ in enumerate(reads[0][1].plain) if len({a.subscripts[d] for _, a in reads}) == 1)
    same = {producer.block.target.plain[dimension]: reads[0][1].plain[dimension] for dimension in alike}
    reader, found = reads[0][0], None
    own = [loop.axis for loop in producer.loops() if not _is_whole_sequence(loop)]
    for depth, node in enumerate(reader.above):
        site = reader.ancestor(depth)
        if not isinstance(node, Loop) or not all(other.is_within(site.address) for other, _ in reads):
            break
        if _is_whole_sequence(node):
            if node.axis.variable not in producer.block.sequences:
                break
            continue
        if not own or _signature(own.pop(0), same) != _signature(node.axis, None):
            break
        found = site
    return found


def _is_whole_sequence(loop: Loop) -> bool:
    return isinstance(loop.axis, Index) and loop.is_sequential


def _signature(axis: Axis, renamed: Mapping[Variable | None, Variable | None] | None) -> tuple[object, ...]:
    if isinstance(axis, Part):
        return (*_signature(axis.split.parent, renamed), axis.split.factor, axis.is_outer)
    return (axis.variable if renamed is None else renamed.get(axis.variable),)


def _may_add_up(block: Block, context: Context) -> bool:
    """Whether a block copies some entries of an unsorted operand, and may so add them up as they come.

    A dense sum loses the sign of a stored zero, so there it only spares a slice the sorting of the whole.
    """
    read, _ = nodes.split_where(block.value)
    if block.monoid or block.init != block.identity or not isinstance(read, Access):
        return False
    is_worth = context[block.target].has_gaps or not read.is_plain
    return context[read].is_raw and is_linear(block.value, read, context) and is_worth
