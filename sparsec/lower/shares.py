"""Storage for partial results, of which each thread has a share.

Shares lie apart, since threads that write to neighbouring cache lines take them from each other.
The first is the result itself where it can be, which spares one share's memory and one pass.
"""

from dataclasses import replace

from sparsec.analysis.storage import Buffer
from sparsec.ir.blocks.nodes import Loop, Node, blocks_in, read, written
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.lower import memory
from sparsec.lower.scope import Memory, Scope

_REMOTE = 4  # what an element in another core's cache costs, in elements of one's own


def allocate(scope: Scope, buffer: Buffer) -> list[ir.Stmt]:
    """Declare the shares of `buffer`, and return the statements that free them."""
    name, is_hosted = buffer.tensor.name, scope.unit.shares[buffer.tensor.name].host is not None
    size = memory.product([scope.least(window.size) for window in buffer.windows[1:]])
    apart = ir.Call("sc_apart", (size, ir.Const(itemsize(buffer.tensor.dtype))))
    stride = scope.let(f"{name}_stride", apart)
    count = memory.product([scope.unit.threads - int(is_hosted), stride])
    pointer, release = memory.heap(scope, f"{name}_shares", buffer.tensor.dtype, count)
    scope.memory[name] = Memory(pointer, stride=stride)
    return [release]


def pick(scope: Scope, loop: Loop) -> None:
    """Inside `loop`, point each tensor whose shares it runs through at the current one."""
    for name, shares in scope.unit.shares.items():
        if loop.axis.variable not in shares.indices or name not in read(loop) | written(loop):
            continue
        held, number = scope.memory[name], scope.values[loop.axis.variable]
        assert held.stride is not None
        share = ir.address(held.values[(number - int(shares.host is not None)) * held.stride])
        if shares.host is not None and name in written(loop):
            share = ir.select(ir.equal(number, ir.ZERO), scope.memory[shares.host].values, share)
        scope.memory[name] = replace(held, values=scope.let(name, share), picked=1)


def hosts(scope: Scope, node: Node) -> set[str]:
    """The tensors that hold a share which `node` writes."""
    return {s.host for name, s in scope.unit.shares.items() if s.host and name in written(node)}


def is_needless(scope: Scope, node: Node) -> bool:
    """Whether `node` only initialises a host, which already holds the first share."""
    every = {shares.host for shares in scope.unit.shares.values()}
    return all(block.role == "init" and block.target.tensor in every for block in blocks_in(node))


def first_turn(scope: Scope, loop: Loop) -> ir.Expr:
    """A loop that combines shares into their host begins with the second."""
    every = scope.unit.shares.values()
    return ir.index(int(any(loop.axis.variable in s.indices and s.host in written(loop) for s in every)))


def weight(scope: Scope, loop: Loop) -> int:
    """How much more an iteration of `loop` costs than its arithmetic suggests."""
    return 1 if read(loop).isdisjoint(scope.unit.shares) else _REMOTE
