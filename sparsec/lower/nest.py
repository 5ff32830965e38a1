"""Walks the tree of loops and blocks, allocating each temporary where it is first needed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from sparsec.analysis.storage import Buffer
from sparsec.ir.blocks.nodes import Address, Body, Group, Loop, Site, read, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input, Temporary
from sparsec.ir.loops import nodes as ir
from sparsec.lower import assembly, cursors, memory, refill, shares, speculation, threads, tiles
from sparsec.lower.iteration import Iteration
from sparsec.lower.scope import Scope
from sparsec.lower.statements import lower_block


def lower_body(
    scope: Scope, body: Body, address: Address, above: tuple[Loop | Group, ...], only: slice = slice(None)
) -> None:
    """Lower the children `only` of the node at `address`."""
    analysis, numbers = scope.analysis, range(len(body))[only]
    local = [b for b in analysis.buffers.values() if b.scope == address and not isinstance(b.tensor, Input)]
    uses = {n: read(body[n]) | written(body[n]) for n in numbers}
    releases: dict[str, list[ir.Stmt]] = {}
    for number in numbers:
        node, assembled = body[number], []
        if shares.is_needless(scope, node):
            continue
        filled = written(node) | shares.hosts(scope, node)
        for buffer in (buffer for buffer in local if buffer.tensor.name in filled):
            name, is_pipelined = (
                buffer.tensor.name,
                buffer.tensor.double_buffered and not buffer.tensor.is_state,
            )
            if name in scope.unit.refilled:
                refill.begin(scope, buffer)
            elif name not in releases and not is_pipelined:
                releases[name] = _allocate(scope, buffer)
                assembled += [name] * buffer.is_assembled
        site = Site(node, (*address, number), above)
        serial = [name for name in assembled if not _has_parallel_loop(analysis.writers[name], len(address))]
        cursors.resolve(scope, analysis.paths(node))
        inner = scope.child() if serial else scope
        for name in serial:
            assembly.open_part(inner, name, ir.ZERO)
        lower_node(inner, site)
        if (grid := scope.unit.grid) and grid.meets(address, number):
            scope.emit(threads.barrier(grid, address))
        for name in serial:
            assembly.close_part(inner, name)
        if serial:
            scope.emit(ir.Section(f"Assemble {', '.join(serial)}.", inner.body))
        for name in [b.tensor.name for b in local if b.tensor.name in scope.refills]:
            refill.finish(scope, name)
        for name in assembled:
            assembly.finish(scope, name, ir.ONE if name in serial else scope.unit.threads)
        for name in [
            name
            for name in releases
            if not address and not any(name in uses[n] for n in numbers if n > number)
        ]:
            tensor = analysis.buffers[name].tensor
            if isinstance(tensor, Temporary) and not tensor.outlives_loops and number != numbers[-1]:
                scope.emit(*releases[name])
                releases[name] = []


def _allocate(scope: Scope, buffer: Buffer) -> list[ir.Stmt]:
    if buffer.is_assembled:
        return [assembly.begin(scope, buffer)]
    if buffer.tensor.name in scope.unit.shares:
        return shares.allocate(scope, buffer)
    return memory.allocate(scope, buffer)


def _has_parallel_loop(writer: Site, depth: int) -> bool:
    return any(loop.mode == "parallel" for loop in writer.loops(depth))


def lower_node(scope: Scope, site: Site) -> None:
    """Lower a node, with what opens and closes a row or an entry of a sparse tensor around it."""
    lower: Callable[[Scope], None] = partial(_lower_plain, site=site)
    for name, stream in scope.streams.items():
        if scope.analysis.writers[name].is_within(site.address):
            depth, how = len(site.above), stream.strategy
            if depth == how.element_depth and not isinstance(site.node, Block):
                lower = partial(_wrapped, assembly.around_entry, name, lower)
            if depth == how.row_depth and (how.counts_rows or how.kind == "workspace"):
                lower = partial(_wrapped, assembly.around_row, name, lower)
    for name, known in scope.refills.items():
        is_row = known.by_rows and len(site.above) == known.strategy.row_depth
        if is_row and scope.analysis.writers[name].is_within(site.address):
            lower = partial(_wrapped, refill.around_row, name, lower)
    lower(scope)


def _wrapped(
    around: Callable[[Scope, str, Callable[[Scope], None]], None],
    name: str,
    inner: Callable[[Scope], None],
    scope: Scope,
) -> None:
    around(scope, name, inner)


def _lower_plain(scope: Scope, site: Site) -> None:
    node = site.node
    if isinstance(node, Block):
        loops = site.loops()
        inner = scope.child()
        inner.guard(threads.is_first(scope.unit.grid, site) if scope.unit.grid else ir.TRUE)
        lower_block(inner, node, loops[-1] if loops else None)
        return scope.emit(*inner.body)
    if isinstance(node, Group):
        inner = scope.child()
        lower_body(inner, node.body, site.address, (*site.above, node))
        return scope.emit(
            ir.Section(f"Block {node.name}{', a complete reduction' * node.inner_init}.", inner.body)
        )
    if speculation.applies(scope, site):
        return speculation.speculate(scope, site, lambda at: Iteration(at, site, lower_body).lower())
    if node.intrinsic is None or (node.phase == "init" and node.intrinsic.init == "built in"):
        return Iteration(scope, site, lower_body).lower()

    def remainder(rest: Scope) -> None:
        lower_body(rest, node.otherwise, (*site.address, -1), site.above)
        Iteration(rest, replace(site, node=replace(node, otherwise=())), lower_body).lower()

    return tiles.lower_tile(scope, site, remainder)
