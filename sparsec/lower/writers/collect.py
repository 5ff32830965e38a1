"""Builds a sparse tensor whose entries come in any order: they are listed, and sorted afterwards."""

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.lower import values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.append import AppendWriter


class CollectWriter(AppendWriter):
    def put_in_order(self, scope: Scope, threads: ir.Expr) -> None:
        """Entries with the same coordinates are combined into the last of them."""
        monoid, at = self.site.block.monoid, ir.Var("p")
        scope.emit(ir.do("sc_sort", ir.CONTEXT, self.assembly, threads))
        if monoid is not None:
            scope.emit(ir.STOP_IF_FAILED)
            stored, repeats = self.joined_values(scope), ir.call("sc_repeats", self.assembly, at, dtype=BOOL)
            end = scope.let(f"{self.name}_end", ir.call("sc_repeats_end", self.assembly))
            combine = ir.Assign(stored[at], values.combine(monoid, stored[at - 1], stored[at]))
            scope.emit(ir.For(at, ir.ONE, end, ir.when(repeats, [combine])))
            scope.emit(ir.do("sc_keep_last", self.assembly, threads))
