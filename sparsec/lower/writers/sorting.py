"""Builds a sparse tensor whose rows come in order, each as one list of terms that seldom repeat."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import dtypes, loops as ir
from sparsec.ir.dtypes import BOOL, FLOAT64
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.workspace import DenseRowWriter
from sparsec.plan.widening import is_narrow_sum


class SortingWriter(DenseRowWriter):
    """A row is appended as it comes, and sorted where it lies. Long ones and repeats take the workspace."""

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        if is_narrow_sum(self.site.block):  # no estimate tells how long a run of duplicates is
            self.summed_as = dtypes.promote(self.dtype, FLOAT64)

    @property
    def copies(self) -> bool:
        return True

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        with super().appending(scope, part):
            self.was_distinct = scope.variable(f"{self.name}_was_distinct", ir.TRUE)  # the last row
            yield

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        with super().row(scope):
            yield
            end = ir.Var(f"{self.name}_row_end")
            scope.emit(ir.Let(end, self.count), ir.Assign(self.count, self.row_start))
            self.append_in_order(scope, self.crd[self.listed[-1]], self.values, self.row_start, end)

    def append_in_order(
        self,
        scope: Scope,
        crd: ir.Expr,
        values: ir.Expr,
        start: ir.Expr,
        end: ir.Expr,
        above: Iterable[int] = (),
    ) -> None:
        """Append the terms from `start` to `end` as a row. There is room for them all.

        The levels `above` do not yet have their coordinates there.
        """
        at, stop, summed, entry = ir.Var("p"), self.count + end - start, scope.child(), scope.child()
        given = ir.address(crd[start]), ir.address(values[start]), end - start
        places = (ir.address(array[self.count]) for array in (self.crd[self.listed[-1]], self.values))
        is_sorted = ir.call("sc_sort_distinct", *given, *places, dtype=BOOL, of=self.dtype)
        outer = self.coordinates(scope, at, above)
        taken = *([ir.For(at, self.count, stop, outer)] if outer else ()), ir.Assign(self.count, stop)
        with self.summing(summed), self.expecting(summed, end - start):
            self.update(entry, ir.index(crd[at]), ir.cast(values[at], self.summed_as))
            summed.emit(ir.For(at, start, end, entry.body))
        summed.emit(ir.Assign(self.was_distinct, ir.equal(self.length, end - start)))
        scope.emit(ir.If(ir.both(self.was_distinct, is_sorted), taken, summed.body))
