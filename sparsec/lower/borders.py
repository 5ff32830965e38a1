"""Rows that the border between two chunks of entries cuts in two.

Each part accumulates its first row in a carry of its own. Every other row then has one writer,
and the carries are added afterwards, in order.
"""

from dataclasses import dataclass, replace

from sparsec.analysis.storage import Window
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.blocks.plan import Block
from sparsec.ir.loops import nodes as ir
from sparsec.lower import memory, partition, ranges, values
from sparsec.lower.scope import Scope


@dataclass(frozen=True, slots=True)
class Border:
    block: Block
    index: Variable
    rows: ir.Expr  # each part's first row, or -1
    carries: ir.Expr
    others: tuple[Window, ...]  # the target's windows within a row
    size: ir.Expr
    part: ir.Expr = ir.ZERO
    row: ir.Expr = ir.ZERO


def allocate(scope: Scope, block: Block, index: Variable, parts: ir.Expr) -> Border:
    name, dimension = block.target.tensor, block.target.plain.index(index)
    others = tuple(window for window in scope.analysis.buffers[name].windows if window.dimension != dimension)
    size = scope.let(f"{name}_row_size", memory.product([scope.least(window.size) for window in others]))
    rows = memory.heap(scope, f"{name}_border_rows", ir.INDEX, parts)[0]
    carries = memory.heap(scope, f"{name}_carries", block.target.dtype, memory.product([parts, size]))[0]
    return Border(block, index, rows, carries, others, size)


def open_part(scope: Scope, border: Border, loop: Loop, part: ir.Expr, start: ir.Expr, stop: ir.Expr) -> None:
    at, entries, probe = scope.unit.var("p"), loop.axis.entries[0], scope.child()
    reset = ir.Assign(border.carries[part * border.size + at], values.value(scope, border.block.identity))
    scope.emit(ir.For(at, ir.ZERO, border.size, (reset,)), ir.Assign(border.rows[part], ir.Const(-1)))
    probe.guard(ir.less(start, stop))
    ranges.bind(probe, loop.axis, start, partition.thread_shares(loop))
    if border.index not in probe.bindings.known:
        number = probe.least(Affine.of(entries.variable))
        probe.guard(ir.less(number, ranges.natural(probe, entries)))
        ranges.bind(probe, entries, number, partition.thread_shares(loop))
    probe.emit(ir.Assign(border.rows[part], probe.values[border.index]))
    scope.emit(ir.Section("", probe.body))
    scope.borders[border.block.name] = replace(border, part=part, row=scope.let("border", border.rows[part]))


def update(scope: Scope, border: Border, element: ir.Expr, value: ir.Expr) -> None:
    carry = border.carries[values.offset(scope, border.block.target, border.others, border.part)]
    updates = (
        [ir.Assign(place, values.combine(scope, border.block.monoid, place, value))]
        for place in (carry, element)
    )
    scope.emit(*ir.when(ir.equal(scope.values[border.index], border.row), *updates))


def fix_up(scope: Scope, border: Border, parts: ir.Expr) -> None:
    target, part, at = border.block.target, scope.unit.var("part"), scope.unit.var("p")
    windows = scope.analysis.buffers[target.tensor].windows
    place = next(n for n, window in enumerate(windows) if window not in border.others)
    inner = memory.product([scope.least(window.size) for window in windows[place + 1 :]])
    row = border.rows[part] - scope.least(windows[place].base)
    outer, within = (ir.quotient(at, inner), ir.remainder(at, inner)) if place else (ir.ZERO, at)
    element = scope.memory[target.tensor].values[
        (outer * scope.least(windows[place].size) + row) * inner + within
    ]
    add = ir.Assign(
        element, values.combine(scope, border.block.monoid, element, border.carries[part * border.size + at])
    )
    scope.emit(
        ir.For(
            part,
            ir.ZERO,
            parts,
            ir.when(ir.less(ir.Const(-1), border.rows[part]), [ir.For(at, ir.ZERO, border.size, (add,))]),
        )
    )
