"""Walks the tree of loops and blocks, and lets each tensor's writer put its code around the nodes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from sparsec.analysis.marks import ignores_sign_of_zero
from sparsec.analysis.tiles import BUILT_IN
from sparsec.ir import algebra, dtypes, loops as ir
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.nodes import Group, Loop, Node, Site, blocks_in, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Carried
from sparsec.ir.definitions import Intrinsic
from sparsec.lower import cursors, values
from sparsec.lower.iteration import Iteration
from sparsec.lower.presence import Cell, MinusZero
from sparsec.lower.scope import Scope
from sparsec.lower.tiles import lower_tile
from sparsec.lower.writers import partials
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import Writer
from sparsec.lower.writers.grid import barrier


class Nests:
    def __init__(self, writers: Mapping[str, Writer]) -> None:
        self.writers = writers
        self.carried = [writer for writer in writers.values() if isinstance(writer.buffer.tensor, Carried)]
        self.functions: dict[str, ir.Procedure] = {}  # the users' intrinsics that are called

    def lower_body(self, scope: Scope, children: Sequence[Site]) -> None:
        for site in children:
            self.lower_node(scope, site)
            if (grid := scope.unit.grid) and grid.meets(site.address[:-1], site.address[-1]):
                scope.emit(barrier(grid, site.address[:-1]))
        for writer in self.carried if children else ():
            if (
                isinstance(tensor := writer.buffer.tensor, Carried)
                and writer.buffer.scope == children[0].address[:-1]
            ):
                state = self.writers[tensor.into]
                assert isinstance(state, AppendWriter) and isinstance(writer, AppendWriter)
                state.take_over(scope, writer)

    def lower_node(self, scope: Scope, site: Site) -> None:
        if partials.initialises_host(scope, site.node):
            return
        depth, targets = len(site.above), written(site.node)
        writers = [writer for name, writer in self.writers.items() if name in targets]
        with ExitStack() as around:
            for writer in writers:
                if depth == len(writer.buffer.scope):
                    around.enter_context(writer.whole(scope, site))
                if depth == writer.strategy.row_depth:
                    around.enter_context(writer.row(scope))
                if depth == writer.strategy.element_depth and not isinstance(site.node, Block):
                    around.enter_context(writer.entry(scope))
            cursors.resolve(scope, scope.analysis.paths(site.node))

            def lower() -> None:
                scope.emit(*self._statements(scope.child(), site, writers))

            for writer in writers:
                if depth == len(writer.buffer.scope):
                    writer.rehearse(scope, lower)
            lower()

    def _statements(self, scope: Scope, site: Site, writers: Sequence[Writer]) -> ir.Body:
        match node := site.node:
            case Block():
                scope.guard(values.condition(scope, scope.analysis.home(node)))
                writers[0].write(scope, site)
            case Group():
                kind = ", a complete reduction" if node.inner_init else ""
                scope.emit(ir.Comment(f"Block {node.name}{kind}."))
                self.lower_body(scope, site.children())
            case Loop(intrinsic=Intrinsic() as intrinsic) if (
                node.phase != "init" or intrinsic not in BUILT_IN.values()
            ):
                if function := lower_tile(scope, site, partial(self._remainder, site=site, writers=writers)):
                    self.functions[function.name] = function
            case Loop():
                Iteration(scope, site, writers, self.lower_body).lower(scope)
        if total := _marked_sum(scope, site):
            return (ir.Sum(total.value, isinstance(total, MinusZero), scope.body),)
        return scope.body

    def _remainder(self, scope: Scope, site: Site, writers: Sequence[Writer]) -> None:
        """A tile that is too small for its intrinsic runs as plain loops."""
        self.lower_body(scope, site.instead)
        plain = replace(site, node=replace(site.loop, otherwise=()))
        Iteration(scope, plain, writers, self.lower_body).lower(scope)


def _marked_sum(scope: Scope, site: Site) -> Cell | None:
    """The total, if a loop at `site` adds up one whole index into a register, and marks would slow that."""
    index = site.node.axis.roots if isinstance(site.node, Loop) else []
    is_whole = len(index) == 1 and not any(index[0] in outer.axis.roots for outer in site.loops())
    if not is_whole or not _is_serial(site.node, index):
        return None
    (block,) = blocks_in(site.node)
    memory = scope.memory.get(block.writes)
    marked = {a.tensor for a in (block.target, *block.reads) if scope.analysis.buffers[a.tensor].mark == "-0"}
    is_in_register = memory is not None and memory.values.dtype in dtypes.FLOATS and memory.flags is None
    if marked and is_in_register and block.monoid is algebra.SUM and block.init is None:
        is_signless = all(ignores_sign_of_zero(block, name) for name in marked)
        return values.cell(scope, block.target) if is_signless else None
    return None


def _is_serial(node: Node, index: list[Variable]) -> bool:
    """Whether `node` is one block, in loops over `index` alone that run in order."""
    if not isinstance(node, Loop):
        return isinstance(node, Block)
    is_plain = node.mode in ("", "unroll") and not (node.first or node.otherwise or node.intrinsic)
    return is_plain and node.axis.roots == index and len(node.body) == 1 and _is_serial(node.body[0], index)
