"""Keeps the largest entries of each row. A row is appended whole, and then cut down in place."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir import loops as ir
from sparsec.ir.blocks.tensors import Ranked
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation.nodes import Access
from sparsec.lower import values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.workspace import WorkspaceWriter


class RankedWriter(AppendWriter):
    """For entries that come in order."""

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        tensor = self.buffer.tensor
        assert isinstance(tensor, Ranked)
        with super().row(scope):
            yield
            length = self.count - self.row_start
            self.make_room(scope, length + ir.Named("SC_RANKING_ROOM"))
            zeros = self._points(scope, tensor) - length if tensor.counts_zeros else ir.ZERO
            row = self.crd[self.listed[-1]], self.values, self.row_start, self.count
            end = ir.call("sc_keep_largest", *row, values.value(scope, tensor.count), zeros, of=self.dtype)
            scope.emit(ir.Assign(self.count, end))

    def _points(self, scope: Scope, tensor: Ranked) -> ir.Expr:
        if tensor.points is None:
            return self.extents[-1]
        subscripts = tuple(self.site.block.target.subscripts[dimension] for dimension in tensor.along)
        return values.element(scope, Access(tensor.points, subscripts, INT64))


class RankedWorkspaceWriter(WorkspaceWriter, RankedWriter):
    """For entries that are summed in a dense row first."""
