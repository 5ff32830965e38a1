"""Keeps the largest entries of each row. They form a heap at the end of the arrays, with the least on top."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.tensors import Ranked
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import Around
from sparsec.lower.writers.workspace import WorkspaceWriter


class RankedWriter(AppendWriter):
    """For entries that come in order."""

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        tensor = self.buffer.tensor
        assert isinstance(tensor, Ranked)
        with super().row(scope):
            self.most = scope.let(f"{self.name}_most", values.value(scope, tensor.count))
            self.kept = scope.variable(f"{self.name}_kept", ir.ZERO)
            self.offered = scope.variable(f"{self.name}_offered", ir.ZERO)
            self.least = scope.variable(
                f"{self.name}_least", values.value(scope, nodes.identity(algebra.MAX, self.dtype))
            )
            yield
            zeros = self._points(scope, tensor) - self.offered if tensor.counts_zeros else ir.ZERO
            left = ir.call("sc_close_heap", *self._heap(), self.most, zeros, of=self.dtype)
            end, at = scope.let(f"{self.name}_end", self.count + left), ir.Var("p")
            scope.emit(ir.For(at, self.count, end, self.coordinates(scope, at, self.listed[:-1])))
            scope.emit(ir.Assign(self.count, end))

    def run(self, scope: Scope, site: Site, most: ir.Expr) -> Around:  # type: ignore[override]
        """Few of the entries will need room."""
        return nullcontext()

    def append(self, scope: Scope, value: ir.Expr, is_kept: ir.Expr = ir.ONE) -> None:
        self.offer(scope, cursors.wanted(scope, self.path), value)

    def offer(self, scope: Scope, column: ir.Expr, value: ir.Expr) -> None:
        value, inner = scope.let("candidate", value), scope.child()
        inner.guard(ir.apply(ir.UNLIKELY, ir.negate(ir.apply(algebra.LESS, value, self.least))))
        self.make_room(inner, self.kept + 1)
        arguments = *self._heap(), self.most, column, value
        inner.emit(ir.Assign(self.kept, ir.call("sc_offer", *arguments, of=self.dtype)))
        is_full = ir.both(ir.equal(self.kept, self.most), ir.less(ir.ZERO, self.kept))
        inner.emit(*ir.when(is_full, [ir.Assign(self.least, self.values[self.count])]))
        scope.emit(ir.Assign(self.offered, self.offered + 1), *inner.body)

    def _heap(self) -> tuple[ir.Expr, ...]:
        return self.crd[self.listed[-1]], self.values, self.count, self.kept

    def _points(self, scope: Scope, tensor: Ranked) -> ir.Expr:
        if tensor.points is None:
            return self.extents[-1]
        subscripts = tuple(self.site.block.target.subscripts[dimension] for dimension in tensor.along)
        return values.element(scope, Access(tensor.points, subscripts, INT64))


class RankedWorkspaceWriter(WorkspaceWriter, RankedWriter):
    """For entries that are summed in a dense row. Only those that are kept are then sorted."""

    def drain(self, scope: Scope) -> None:
        inner, at = scope.child(), ir.Var("p")
        column = inner.let("column", ir.index(self.touched[at]))
        value = inner.let("total", self.dense[column])
        inner.emit(*self.cleared(column))
        self.offer(inner, column, value)
        scope.emit(ir.For(at, ir.ZERO, self.length, inner.body))
