"""Rows that the border between two chunks of entries cuts in two.

Each part accumulates its first row in a carry of its own. Every other row then has one writer,
and the carries are added afterwards, in order.
"""

from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block
from sparsec.lower import partition, ranges, values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.base import ThreadPart


class Border:
    """For `block`, whose rows `index` numbers, in the parallel loop at `site`."""

    def __init__(self, scope: Scope, site: Site, block: Block, index: Variable, parts: ir.Expr) -> None:
        self.site, self.block, self.index, self.parts = site, block, index, parts
        name, dimension = block.writes, block.target.plain.index(index)
        self.within = tuple(window for window in scope.memory[name].windows if window.dimension != dimension)
        self.size = scope.let(f"{name}_row_size", scope.size(self.within))
        self.rows = scope.allocate(f"{name}_border_rows", ir.INDEX, parts)  # each part's first, or -1
        self.carries = scope.allocate(f"{name}_carries", block.target.dtype, ir.product([parts, self.size]))

    def begin_part(self, scope: Scope, part: ThreadPart) -> None:
        loop, at, probe = self.site.loop, ir.Var("p"), scope.child()
        identity = values.value(scope, self.block.identity)
        reset = ir.Assign(self.carries[part.number * self.size + at], identity)
        scope.emit(ir.For(at, ir.ZERO, self.size, (reset,)), ir.Assign(self.rows[part.number], ir.Const(-1)))
        probe.guard(ir.less(part.first, part.last))
        ranges.bind(probe, loop.axis, part.first, partition.thread_ranges(loop))
        if self.index not in probe.bindings.known:
            entries = loop.axis.entries[0]
            number = probe.least(Affine.of(entries.variable))
            probe.guard(ir.less(number, ranges.full_extent(probe, entries)))
            ranges.bind(probe, entries, number, partition.thread_ranges(loop))
        probe.emit(ir.Assign(self.rows[part.number], probe.values[self.index]))
        scope.emit(*probe.body)
        self.part, self.row = part.number, scope.let("border", self.rows[part.number])

    def update(self, scope: Scope, element: ir.Expr, value: ir.Expr) -> ir.Body:
        carry = self.carries[values.offset(scope, self.block.target, self.within, self.part)]
        is_cut = ir.equal(scope.values[self.index], self.row)
        return ir.when(is_cut, [self._add(carry, value)], [self._add(element, value)])

    def add_carries(self, scope: Scope) -> None:
        memory, part, at = scope.memory[self.block.writes], ir.Var("part"), ir.Var("p")
        place, window = next((n, w) for n, w in enumerate(memory.windows) if w not in self.within)
        inner, row = scope.size(memory.windows[place + 1 :]), self.rows[part] - scope.least(window.base)
        outer, within = (ir.quotient(at, inner), ir.remainder(at, inner)) if place else (ir.ZERO, at)
        element = memory.values[(outer * scope.least(window.size) + row) * inner + within]
        add = ir.For(at, ir.ZERO, self.size, (self._add(element, self.carries[part * self.size + at]),))
        scope.emit(ir.For(part, ir.ZERO, self.parts, ir.when(ir.less(ir.Const(-1), self.rows[part]), [add])))

    def _add(self, place: ir.Expr, value: ir.Expr) -> ir.Stmt:
        return ir.Assign(place, values.combine(self.block.monoid, place, value))
