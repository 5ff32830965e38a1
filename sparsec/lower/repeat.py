"""Lowers the outermost nests in order, and the `while` loops around them."""

from dataclasses import replace

from sparsec.analysis.repetition import Repeated, nests_in
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site, blocks_in, used, written
from sparsec.ir.blocks.tensors import Temporary, Update
from sparsec.lower.nest import Nests
from sparsec.lower.scope import Scope
from sparsec.lower.validation import report_faults
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.dense import DenseWriter


def lower_all(scope: Scope, nests: Nests) -> None:
    """Each temporary is freed after the last nest or loop that uses it."""
    items = scope.analysis.arranged
    last_use = {name: item for item in items for site in nests_in(item) for name in _needed(scope, site)}
    for item in items:
        _lower(scope, item, nests)
        for name, writer in nests.writers.items():
            tensor = writer.buffer.tensor
            is_over = last_use[name] is item and item is not items[-1] and name in scope.memory
            is_own = isinstance(tensor, Temporary) and not (tensor.outlives_loops or tensor.step is not None)
            if is_over and is_own and not writer.buffer.scope:
                writer.free(scope)
    report_faults(scope, scope.memory)


def _needed(scope: Scope, site: Site) -> set[str]:
    return used(site.node).union(*(scope.context.tensors[name].needs for name in written(site.node)))


def _lower(scope: Scope, item: Site | Repeated, nests: Nests) -> None:
    if isinstance(item, Repeated):
        return _lower_loop(scope, item, nests)
    if len(scope.analysis.function.body) > 1:
        scope.emit(*(ir.Comment(str(block)) for block in blocks_in(item.node) if block.role == "compute"))
    return nests.lower_node(scope, item)


def _lower_loop(scope: Scope, repeated: Repeated, nests: Nests) -> None:
    """A dense array has two buffers, which trade places; unless each pass overwrites it."""
    pairs = [pair for pair in repeated.loop.carried if _holder(scope, pair[1]) != pair[0]]
    pointers: dict[str, ir.Var] = {}
    for current, following in pairs:
        if isinstance(writer := nests.writers[following], DenseWriter) and writer.buffer.tensor.shape:
            writer.allocate(scope)
            for name in (current, following):
                pointers[name] = scope.variable(f"{name}_array", scope.memory[name].values)
                scope.memory[name] = replace(scope.memory[name], values=pointers[name])

    inner = scope.child()
    for name, pointer in pointers.items():  # threads then take a constant, and need not read the variable
        inner.emit(ir.Let(fixed := ir.Var(name, pointer.dtype), pointer))
        inner.memory[name] = replace(inner.memory[name], values=fixed)
    for item in repeated.body:
        _lower(inner, item, nests)
    report_faults(inner, inner.memory.keys() - scope.memory.keys())
    for current, following in pairs:
        ours, theirs = nests.writers[current], nests.writers[following]
        if isinstance(ours, AppendWriter) and isinstance(theirs, AppendWriter):
            ours.take_over(inner, theirs)
            continue
        inner.emit(ir.Assign(scope.memory[current].values, inner.memory[following].values))
        if following in pointers:
            inner.emit(ir.Assign(pointers[following], inner.memory[current].values))
    scope.emit(ir.While(scope.memory[repeated.loop.condition].values, inner.body))


def _holder(scope: Scope, name: str) -> str:
    """The tensor in whose memory `name` lies."""
    tensor = scope.context.tensors[name]
    return _holder(scope, tensor.of) if isinstance(tensor, Update) else name
