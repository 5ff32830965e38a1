"""Writes a sparse result into the pattern that an earlier call assembled, and that is known to fit."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.analysis.outputs import Strategy, strategy
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Buffer
from sparsec.ir.blocks.plan import Block
from sparsec.ir.loops import nodes as ir
from sparsec.lower import cursors, memory, values
from sparsec.lower.scope import Memory, Scope


@dataclass(frozen=True, slots=True)
class Refill:
    """Where loops produce whole rows, each is summed in a dense one and read off along its pattern.

    Otherwise each entry is searched for, first where the last call found it. Neither way can write outside
    the pattern, should a mask's rounding ever differ from the first call's.
    """

    block: Block
    path: AccessPath
    strategy: Strategy
    memory: Memory
    by_rows: bool
    row: ir.Expr | None = None

    @property
    def collides(self) -> bool:
        """Whether threads, which would each have collected entries of their own, could meet on one."""
        return self.strategy.kind == "collect"


def begin(scope: Scope, buffer: Buffer) -> None:
    name = buffer.tensor.name
    block, how = scope.analysis.writers[name].block, strategy(name, scope.analysis)
    path, held = buffer.path(block.target), scope.unit.refilled[name]
    assert path is not None and buffer.layout is not None
    width = buffer.tensor.shape[buffer.layout.slots[-1].dimension]
    by_rows = how.row_depth is not None and not scope.unit.context.is_huge(width)
    if not by_rows:
        count, at = ir.index(1), scope.unit.var("p")
        for step, fields in zip(path.steps, held.levels, strict=True):
            count = step.level.first(fields, count)
        clear = ir.Assign(held.values[at], values.zero(buffer.tensor.dtype))
        scope.emit(ir.For(at, ir.ZERO, scope.let(f"{name}_count", count), (clear,)))
    scope.refills[name] = Refill(block, path, how, held, by_rows)


def finish(scope: Scope, name: str) -> None:
    scope.memory[name] = scope.refills.pop(name).memory


def _located(scope: Scope, refill: Refill) -> Scope:
    """A scope that knows the result's positions, as far as the loops have fixed them."""
    inner = scope.child()
    inner.memory[refill.path.owner] = refill.memory
    cursors.resolve(inner, [refill.path])
    return inner


def write(scope: Scope, refill: Refill, value: ir.Expr) -> None:
    inner = scope.child() if refill.row else _located(scope, refill)
    if refill.row:
        element = refill.row[cursors.wanted(inner, refill.path)]
    else:
        element = refill.memory.values[inner.position(refill.path).start]
        # A subscript that is out of range is read as 0, and has no entry. The call fails on it later.
        inner.guard(inner.position(refill.path).present)
    inner.emit(ir.Assign(element, values.combine(inner, refill.block.monoid, element, value)))
    scope.emit(*inner.body)


def around_row(scope: Scope, name: str, produce: Callable[[Scope], None]) -> None:
    refill, inner = scope.refills[name], scope.child()
    dtype, width = refill.block.target.dtype, refill.memory.levels[-1].extent
    row = memory.heap(inner, f"{name}_row", dtype, width, zeroed=True)[0]
    inner.refills[name] = replace(refill, row=row)
    produce(inner)
    drain, at = _located(inner, refill), scope.unit.var("p")
    start, end = cursors.segment(drain, refill.path)
    entry = drain.child()
    column = entry.let("column", cursors.coordinate_at(entry, refill.path, at))
    entry.emit(ir.Assign(refill.memory.values[at], row[column]), ir.Assign(row[column], values.zero(dtype)))
    drain.emit(ir.For(at, start, drain.let(f"{name}_row_end", end), entry.body))
    scope.emit(*inner.body, *drain.body)
