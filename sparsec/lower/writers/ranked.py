"""Keeps the largest entries of each row. A row is appended whole, and then cut down in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.tensors import Ranked
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation.nodes import Access
from sparsec.lower import values
from sparsec.lower.presence import Cell, Flagged, PlusZero
from sparsec.lower.scope import Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.workspace import WorkspaceWriter

_ROOM = ir.Named("SC_RANKING_ROOM")
_FULL = 4  # a row with entries in one of so many columns is faster to scan than to list


class RankedWriter(AppendWriter):
    """For entries that come in order."""

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        tensor = self.buffer.tensor
        assert isinstance(tensor, Ranked)
        with super().row(scope):
            self.most = scope.let(f"{self.name}_most", values.value(scope, tensor.count))
            yield
            zeros = self._points(scope, tensor) - self.offered() if tensor.counts_zeros else ir.ZERO
            self.make_room(scope, self.count - self.row_start + _ROOM)
            row = self.crd[self.listed[-1]], self.values, self.row_start, self.count
            scope.emit(
                ir.Assign(self.count, ir.call("sc_keep_largest", *row, self.most, zeros, of=self.dtype))
            )

    def offered(self) -> ir.Expr:
        """How many entries the row had."""
        return self.count - self.row_start

    def _points(self, scope: Scope, tensor: Ranked) -> ir.Expr:
        if tensor.points is None:
            return self.extents[-1]
        subscripts = tuple(self.site.block.target.subscripts[dimension] for dimension in tensor.along)
        return values.element(scope, Access(tensor.points, subscripts, INT64))


class RankedWorkspaceWriter(WorkspaceWriter, RankedWriter):
    """For entries that are summed in a dense row. Only a shortlist of them is put in order."""

    holds_opposites = False

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        with super().appending(scope, part):
            self.usual = scope.variable(f"{self.name}_usual_length", ir.ZERO)
            yield

    @contextmanager
    def summing(self, scope: Scope) -> Iterator[None]:
        """Each column is listed once: as it comes or, if the recent rows were full, by a scan at the end."""
        width, column = self.extents[-1], ir.Var("column")
        with super().summing(scope):
            self.is_full = scope.let(f"{self.name}_is_full", ir.less(width, self.usual * _FULL))
            yield
            scan = ir.For(column, ir.ZERO, width, self.listing(column, self._cell(column).is_present))
            scope.emit(*ir.when(self.is_full, (scan,)))
            scope.emit(ir.Assign(self.usual, ir.quotient(self.usual * 3 + self.length, 4)))

    def _cell(self, column: ir.Expr) -> Cell:
        total = self.dense[column]
        return PlusZero(total) if self.dtype.is_float else Flagged(total, self.seen[column])

    def update(self, scope: Scope, column: ir.Expr, value: ir.Expr) -> None:
        monoid, cell = self.site.block.monoid, self._cell(column := scope.let("column", column))
        updated = values.combine(monoid, cell.value, value)
        if monoid and not monoid.ignores_zero(self.dtype):
            updated = ir.select(cell.is_present, updated, value)
        scope.emit(ir.If(ir.negate(self.is_full), self.listing(column, ir.negate(cell.is_present))))
        scope.emit(*cell.store(updated, ir.TRUE))

    def offered(self) -> ir.Expr:
        return self.entries_in_row

    def drain(self, scope: Scope) -> None:
        self.entries_in_row, at, column = ir.Var(f"{self.name}_offered"), ir.Var("p"), ir.Var("column")
        self.make_room(scope, self.length * 2 + _ROOM)
        cell, zero = self._cell(column), ir.zero(self.dtype)
        total = (
            ir.apply(algebra.ADD, cell.value, zero) if self.dtype.is_float else cell.value
        )  # drops the mark
        move = ir.Let(column, ir.index(self.terms[at])), ir.Assign(self.values[self.count + at], total)
        row = self.values, self.count, self.count + self.length
        shortlist = ir.call("sc_shortlist", *row, self.most, self.terms, self.dense, of=self.dtype)
        scope.emit(ir.For(at, ir.ZERO, self.length, (*move, *cell.store(zero, ir.FALSE))))
        scope.emit(ir.Let(self.entries_in_row, self.length), ir.Assign(self.length, shortlist))
        super().drain(scope)
