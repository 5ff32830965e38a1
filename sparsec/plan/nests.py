"""A plan becomes the plain loop nest."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from sparsec import limits
from sparsec.analysis.graph import Graph, iteration_graph
from sparsec.errors import NotationError
from sparsec.formats import format as formats
from sparsec.ir.affine import Affine, label, numbered
from sparsec.ir.blocks.axes import Axis, Index, Part, Split
from sparsec.ir.blocks.nodes import Body, Function, Loop, Node, Site, block_sites, nest
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.plan.attach import compute_at
from sparsec.plan.conversions import copy_block, in_loop_order, redirect
from sparsec.plan.layouts import choose_layout


def ordered_graphs(plan: Plan) -> tuple[Context, list[Graph]]:
    """Give every tensor a format, and break each cycle of a graph with a transposed copy."""
    context, graphs = plan.context.copy(), list[Graph]()

    def add(block: Block) -> None:
        graph = iteration_graph(block, context)
        order, losers = graph.order()
        indices = list(dict.fromkeys(vertex.index for vertex in reversed(order)))[::-1]
        for access in losers[:1]:
            layout = in_loop_order(access, indices, context)
            if layout == context.tensors[access.tensor].format:
                break  # no order of levels suits these subscripts, so its entries are searched for
            writer = next((g.block for g in reversed(graphs) if g.block.target.tensor == access.tensor), None)
            copy = copy_block(access, layout, writer, context)
            add(copy)
            return add(redirect(block, access.__eq__, copy.name))
        if block.role == "init":
            context.update(
                block.target.tensor,
                format=context.tensors[block.target.tensor].format
                or formats.dense(len(block.target.subscripts)),
            )
        elif not any(g.block.target.tensor == block.target.tensor for g in graphs):
            choose_layout(block, indices, context)
        graphs.append(graph)
        return None

    for name, tensor in list(context.tensors.items()):
        if tensor.is_state and tensor.format is None:
            context.update(name, format=formats.dense(len(tensor.shape)))
    for block in plan.blocks:
        add(block)
    return context, graphs


def split_axis(split: Split, context: Context, bounds: dict[str, Axis]) -> tuple[Part, Part]:
    """The two parts of `split`, with their extents declared."""
    outer, whole = Part(split, True), context.extents[split.parent.name]
    context.extents[split.inner] = whole if split.factor is None else Affine.of(split.factor)
    if split.factor is None:
        context.extents[split.outer] = Affine.of("threads")
    elif whole.value is not None:
        context.extents[split.outer] = Affine.of(-(-whole.value // split.factor))
    else:
        declare_bound(outer, context, bounds)
    return outer, outer.sibling


def declare_bound(axis: Axis, context: Context, bounds: dict[str, Axis]) -> None:
    taken = {name for extent in context.extents.values() for name in extent.names}
    taken |= {name for tensor in context.tensors.values() for extent in tensor.shape for name in extent.names}
    symbol = numbered(f"n_{label(axis.name)}", taken | set(bounds))
    bounds[symbol], context.extents[axis.name] = axis, Affine.of(symbol)


def _loops(graph: Graph, context: Context, bounds: dict[str, Axis]) -> list[Loop]:
    halves: dict[tuple[str, str], Axis] = {}
    for index, size in graph.blocking.items():
        names = (context.variable(f"{label(index)}_{half}", Affine()) for half in ("outer", "inner"))
        halves[index, "//"], halves[index, "%"] = split_axis(
            Split(Index(index), next(names), next(names), size), context, bounds
        )
    order = [vertex for vertex in graph.order()[0] if vertex.index != graph.block.scan]
    if len(order) > limits.LOOP_DEPTH:
        raise NotationError(
            f"{graph.block.name} needs more than {limits.LOOP_DEPTH} nested loops; split the statement"
        )
    return [Loop(halves.get((vertex.index, vertex.part), Index(vertex.index)), ()) for vertex in order]


def _with_scans(nests: Sequence[tuple[Block, Body]]) -> Body:
    """Put each scan's blocks under one loop. What lies among them and does not change goes in front."""
    last = {block.scan: number for number, (block, _) in enumerate(nests) if block.scan}
    ordered = sorted(enumerate(nests), key=lambda item: (last.get(item[1][0].scan or "", item[0]), item[0]))
    body: list[Node] = []
    for scan, members in groupby((entry for _, entry in ordered), key=lambda entry: entry[0].scan):
        inner = tuple(node for _, built in members for node in built)
        body += [Loop(Index(scan, is_scan=True), inner)] if scan else inner
    return tuple(body)


def plain_nest(context: Context, graphs: Sequence[Graph]) -> Function:
    """One nest for each block. A reduction inside an expression shares the leading loops of its reader."""
    context, bounds = context.copy(), dict[str, Axis]()
    body = _with_scans([(graph.block, nest(_loops(graph, context, bounds), graph.block)) for graph in graphs])
    function = Function(context, body, bounds)
    for graph in reversed(graphs):
        if graph.block.inside is not None and (site := shared_loop(function, graph.block.target.tensor)):
            function = compute_at(function, graph.block.target.tensor, site)
    return function


def shared_loop(function: Function, tensor: str) -> Site | None:
    """The innermost loop of the readers of `tensor` up to which they and its producer run in step."""
    every = block_sites(function.body)
    producer = next(site for site in reversed(every) if site.block.target.tensor == tensor)
    reads = [(site, access) for site in every for access in site.block.reads if access.tensor == tensor]
    if not reads or not producer.block.target.is_plain:
        return None
    same: Mapping[str | None, str | None] = {
        name: reads[0][1].plain[dimension]
        for dimension, name in enumerate(producer.block.target.plain)
        if len({access.subscripts[dimension] for _, access in reads}) == 1
    }
    reader, found = reads[0][0], None
    own = [loop.axis for loop in producer.loops() if not (isinstance(loop.axis, Index) and loop.axis.is_scan)]
    for depth, node in enumerate(reader.above):
        site = reader.ancestor(depth)
        if not isinstance(node, Loop) or not all(other.is_within(site.path) for other, _ in reads):
            break
        if isinstance(node.axis, Index) and node.axis.is_scan:
            if producer.block.scan != node.axis.name:
                break
            continue
        if not own or _signature(own.pop(0), same) != _signature(node.axis, None):
            break
        found = site
    return found


def _signature(axis: Axis, renamed: Mapping[str | None, str | None] | None) -> tuple[object, ...]:
    if isinstance(axis, Part):
        return (*_signature(axis.split.parent, renamed), axis.split.factor, axis.is_outer)
    return (axis.name if renamed is None else renamed.get(axis.name),)
