"""Builds a blocked tensor one row of blocks at a time."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.lower import cursors, values
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.base import present_value
from sparsec.lower.writers.workspace import WorkspaceWriter


class BlockWorkspaceWriter(WorkspaceWriter):
    """It assembles a matrix whose entries are whole blocks. Only at the end are their levels told apart."""

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.sides = [slot.block for slot in self.layout.slots[2:]]
        self.slots, self.entry_size = self.layout.slots[:2], math.prod(self.sides)

    @contextmanager
    def assembling(self, scope: Scope) -> Iterator[None]:
        with super().assembling(scope):
            yield
        levels = ir.Const(len(self.layout.slots), meaning="levels")
        scope.emit(self.do("sc_open_blocks", levels, ir.Const(self.entry_size, meaning="elements")))

    @contextmanager
    def entry(self, scope: Scope) -> Iterator[None]:
        yield
        inner = scope.child()
        inner.guard(values.present(inner, scope.context.support(self.site.block.value)))
        inner.emit(*self.touch(self._column(inner)))
        scope.emit(*inner.body)

    def _column(self, scope: Scope) -> ir.Expr:
        return scope.let("column", cursors.wanted(scope, self.path.prefix(2)))

    def write(self, scope: Scope, site: Site) -> None:
        value = present_value(scope, site.block)
        place = column = self._column(scope)
        for length, side in enumerate(self.sides, 3):
            place = place * side + cursors.wanted(scope, self.path.prefix(length))
        element = self.dense[place]
        scope.emit(ir.Assign(element, values.combine(site.block.monoid, element, value)))
        if self.strategy.element_depth is None:
            scope.emit(*self.touch(column))

    def moved(self, at: ir.Expr, column: ir.Expr) -> ir.Body:
        size, within = self.entry_size, ir.Var("element")
        held = self.dense[column * size + within]
        move = ir.Assign(self.values[at * size + within], held), ir.Assign(held, ir.zero(self.dtype))
        return ir.For(within, ir.ZERO, ir.Const(size), move), ir.Assign(self.seen[column], ir.FALSE)
