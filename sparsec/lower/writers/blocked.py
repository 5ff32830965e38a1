"""Builds a blocked tensor as a matrix whose entries are whole blocks. Their levels are added at the end."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import copies_blocks
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.lower import cursors, values
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import present_value
from sparsec.lower.writers.counted import DealWriter
from sparsec.lower.writers.workspace import WorkspaceWriter


class BlockAppendWriter(AppendWriter):
    """The blocks come in order, each once."""

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.slots = self.layout.slots[:2]
        self.sides = [slot.block for slot in self.layout.slots[2:]]
        self.entry_size = math.prod(self.sides)

    @contextmanager
    def assembling(self, scope: Scope) -> Iterator[None]:
        with super().assembling(scope):
            yield
        levels = ir.Const(len(self.layout.slots), meaning="levels")
        scope.emit(self.do("sc_open_blocks", levels, ir.Const(self.entry_size, meaning="elements")))

    @contextmanager
    def entry(self, scope: Scope) -> Iterator[None]:
        self.block, inner = scope.variable(f"{self.name}_block", ir.ZERO), scope.child()
        inner.guard(values.present(inner, scope.context.support(self.site.block.value)))
        inner.emit(ir.Assign(self.block, self.opened(inner)))
        scope.emit(*inner.body)
        yield

    def opened(self, scope: Scope) -> ir.Expr:
        """The position of the block that the loops have reached. If it is new, it starts as zeros."""
        place = self.claim(scope)
        self.clear(scope, place)
        return place

    def clear(self, scope: Scope, place: ir.Expr) -> None:
        # Any number can be added to -0.0 and keep its sign.
        keeps_signs = self.dtype.is_inexact and copies_blocks(self.site.block, scope.analysis)
        zero = ir.minus_zero(self.dtype) if keeps_signs else ir.zero(self.dtype)
        start = scope.let("start", place * self.entry_size)
        scope.emit(_each(ir.Const(self.entry_size), lambda at: ir.Assign(self.values[start + at], zero)))

    def write(self, scope: Scope, site: Site) -> None:
        value = present_value(scope, site.block)
        place = self.opened(scope) if self.strategy.element_depth is None else self.block
        for length, side in enumerate(self.sides, 3):
            place = place * side + cursors.wanted(scope, self.path.prefix(length))
        scope.emit(
            ir.Assign(self.values[place], values.combine(site.block.monoid, self.values[place], value))
        )


class BlockDealWriter(BlockAppendWriter, DealWriter):
    """Their rows come in any order, as in a transpose."""

    def clear(self, scope: Scope, place: ir.Expr) -> None:
        if not self.is_counting:
            super().clear(scope, place)

    def write(self, scope: Scope, site: Site) -> None:
        if not self.is_counting:
            super().write(scope, site)

    def places(self, scope: Scope) -> list[ir.Load]:
        return []


class BlockWorkspaceWriter(BlockAppendWriter, WorkspaceWriter):
    """The blocks of a row come in any order, and again.

    A dense row of blocks could dwarf the entries. So a row's blocks are appended as they are first met, the
    workspace holds their numbers, and they are put in order when the row is through.
    """

    group = 1

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.summed_as = self.index_type

    def opened(self, scope: Scope) -> ir.Expr:
        column, new = scope.let("column", cursors.wanted(scope, self.path.prefix(2))), scope.child()
        self.make_room(new, self.length + 1)
        self.clear(new, self.count + self.length)
        new.emit(ir.Assign(self.dense[column], ir.cast(self.length, self.index_type)))
        new.emit(ir.Assign(self.seen[column], ir.TRUE), *self.listing(column))
        scope.emit(ir.If(ir.negate(self.seen[column]), new.body))
        return self.count + self.dense[column]

    def drain(self, scope: Scope) -> None:
        start, count = self.count * self.entry_size, scope.let("elements", self.length * self.entry_size)
        self.unsorted = scope.allocate(f"{self.name}_unsorted", self.dtype, count)
        scope.emit(_each(count, lambda at: ir.Assign(self.unsorted[at], self.values[start + at])))
        super().drain(scope)

    def moved(self, at: ir.Expr, column: ir.Expr) -> ir.Body:
        size, source = self.entry_size, ir.Var("source")
        move = _each(
            ir.Const(size), lambda n: ir.Assign(self.values[at * size + n], self.unsorted[source + n])
        )
        return ir.Let(source, ir.index(self.dense[column]) * size), move


def _each(count: ir.Expr, statement: Callable[[ir.Expr], ir.Stmt]) -> ir.For:
    element = ir.Var("element")
    return ir.For(element, ir.ZERO, count, (statement(element),))
