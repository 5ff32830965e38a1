"""Builds a sparse tensor whose entries come in any order: they are listed, and sorted afterwards."""

from sparsec.ir import dtypes, loops as ir
from sparsec.ir.dtypes import BOOL, FLOAT64
from sparsec.lower import values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.plan.widening import is_narrow_sum


class CollectWriter(AppendWriter):
    def put_in_order(self, scope: Scope, threads: ir.Expr) -> None:
        """Entries with the same coordinates are combined into the last of them."""
        scope.emit(ir.do("sc_sort", ir.CONTEXT, self.assembly, threads))
        if self.site.block.monoid is not None:
            scope.emit(ir.STOP_IF_FAILED)
            at, stored = ir.Var("p"), self.joined_values(scope)
            end = scope.let(f"{self.name}_end", ir.call("sc_repeats_end", self.assembly))
            scope.emit(ir.For(at, ir.ONE, end, ir.when(self._repeats(at), self._combine(scope, stored, at))))
            scope.emit(ir.do("sc_keep_last", self.assembly, threads))

    def _repeats(self, at: ir.Expr) -> ir.Expr:
        return ir.call("sc_repeats", self.assembly, at, dtype=BOOL)

    def _combine(self, scope: Scope, stored: ir.Expr, at: ir.Expr) -> ir.Body:
        """No estimate tells how long a run of duplicates is, so they are summed in double precision."""
        block = self.site.block
        if not is_narrow_sum(block):
            return (ir.Assign(stored[at], values.combine(block.monoid, stored[at - 1], stored[at])),)
        wide = dtypes.promote(self.dtype, FLOAT64)
        total, goes_on = (
            scope.variable(f"{self.name}_total", ir.zero(wide)),
            ir.both(ir.less(ir.ONE, at), self._repeats(at - 1)),
        )
        before = ir.select(goes_on, total, ir.cast(stored[at - 1], wide))
        add = ir.Assign(total, values.combine(block.monoid, before, ir.cast(stored[at], wide)))
        return add, ir.Assign(stored[at], ir.cast(total, self.dtype))
