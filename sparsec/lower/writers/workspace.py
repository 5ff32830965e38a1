"""Builds a sparse tensor whose rows come in order, but not the entries within a row."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.dtypes import BOOL, UINT64
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, values
from sparsec.lower.presence import Flagged
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import present_value

_RANKED = ir.Named("SC_MOST_RANKED")  # coordinates that sorting may read, however few there are


class WorkspaceWriter(AppendWriter):
    """Each row is summed in a dense one, with a list of the coordinates touched. All is zero between rows."""

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.summed_as = self.dtype

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        width = self.extents[-1]
        with super().appending(scope, part):
            self.dense = scope.allocate(f"{self.name}_row", self.summed_as, width, zeroed=True)
            self.seen = scope.allocate(f"{self.name}_seen", BOOL, width, zeroed=True)
            listed, words = width + _RANKED, ir.call("sc_bitmap_words", width)
            self.touched = scope.allocate(f"{self.name}_touched", self.index_type, listed, zeroed=True)
            self.bitmap = scope.allocate(f"{self.name}_bitmap", UINT64, words, zeroed=True)
            yield

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        with super().row(scope):
            self.length = scope.variable(f"{self.name}_length", ir.ZERO)
            yield
            self._drain(scope)

    def write(self, scope: Scope, site: Site) -> None:
        value, is_copy = present_value(scope, site.block), isinstance(site.block.value, Access)
        self.update(scope, cursors.wanted(scope, self.path), value, keeps_sign=is_copy)

    def update(self, scope: Scope, column: ir.Expr, value: ir.Expr, keeps_sign: bool) -> None:
        monoid, column = self.site.block.monoid, scope.let("column", column)
        cell = Flagged(self.dense[column], self.seen[column])
        updated = values.combine(monoid, cell.value, value)
        # Added to the zero that is there, a copied -0.0 would lose its sign.
        if monoid and (not monoid.ignores_zero(self.dtype) or keeps_sign):
            updated = ir.select(cell.is_present, updated, value)
        # The list is written every time and grows only for a new coordinate, which spares a branch.
        scope.emit(
            ir.Assign(cell.value, updated),
            ir.Assign(self.touched[self.length], ir.cast(column, self.index_type)),
            ir.Assign(self.length, self.length + ir.negate(cell.is_present)),
            *cell.record(ir.TRUE),
        )

    def _drain(self, scope: Scope) -> None:
        """Append the row, and leave the workspace zero."""
        self.make_room(scope, self.length)
        columns, end = self.crd[self.listed[-1]], self.count + self.length
        touched = self.touched, self.length, self.bitmap, self.extents[-1]
        scope.emit(ir.do("sc_sort_touched", *touched, columns, self.count))
        at, column = ir.Var("p"), ir.Var("column")
        move = (
            ir.Let(column, ir.index(columns[at])),
            *self.coordinates(scope, at, self.listed[:-1]),
            ir.Assign(self.values[at], ir.cast(self.dense[column], self.dtype)),
            *Flagged(self.dense[column], self.seen[column]).store(ir.zero(self.summed_as), ir.FALSE),
        )
        scope.emit(ir.For(at, self.count, end, move), ir.Assign(self.count, end))
