"""Partial results, of which each thread has a copy.

The copies lie apart, since threads that write to neighbouring cache lines take them from each other.
The first is the result itself where it can be, which spares one copy's memory and one pass.
"""

from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Loop, Node, blocks_in, read, used, written
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.dense import DenseWriter

_REMOTE = 4  # what an element in another core's cache costs, in elements of one's own


class PartialsWriter(DenseWriter):
    """`host` writes the tensor that holds the first copy."""

    def __init__(self, buffer: Buffer, analysis: Analysis, host: DenseWriter | None) -> None:
        super().__init__(buffer, analysis)
        self.host = host

    def allocate(self, scope: Scope, copies: int = 1) -> None:
        if self.host and self.host.name not in scope.memory:
            self.host.allocate(scope)
        apart = ir.call("sc_apart", scope.size(self.windows[1:]), ir.SizeOf(self.dtype))
        stride = scope.let(f"{self.name}_stride", apart)
        count = ir.product([ir.THREADS - 1 if self.host else ir.THREADS, stride])
        every = scope.allocate(f"{self.name}_copies", self.dtype, count)
        scope.memory[self.name] = Memory(every, self.windows, stride=stride)


def pick_copies(scope: Scope, loop: Loop) -> None:
    """Inside `loop`, point each tensor whose copies it runs through at the current one."""
    for name, partials in scope.unit.partials.items():
        if loop.axis.variable in partials.indices and name in used(loop):
            memory, number = scope.memory[name], scope.values[loop.axis.variable]
            copy = ir.address(memory.values[(number - 1 if partials.host else number) * memory.stride])
            if partials.host and name in written(loop):
                copy = ir.select(ir.equal(number, ir.ZERO), scope.memory[partials.host].values, copy)
            scope.memory[name] = replace(memory, values=scope.let(name, copy), windows=memory.windows[1:])


def initialises_host(scope: Scope, node: Node) -> bool:
    """Whether that is all that `node` does. It is needless, as a host already holds the first copy."""
    hosts = {partials.host for partials in scope.unit.partials.values()}
    return all(block.role == "init" and block.writes in hosts for block in blocks_in(node))


def first_iteration(scope: Scope, loop: Loop) -> ir.Expr:
    """A loop that combines copies into their host begins with the second."""
    hosts = {
        partials.host for partials in scope.unit.partials.values() if loop.axis.variable in partials.indices
    }
    combines = not hosts.isdisjoint(written(loop))
    return ir.ONE if combines else ir.ZERO


def weight(scope: Scope, loop: Loop) -> int:
    """How much more an iteration of `loop` costs than its arithmetic suggests."""
    return 1 if read(loop).isdisjoint(scope.unit.partials) else _REMOTE
