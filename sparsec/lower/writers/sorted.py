"""Turns a vector of keys into the order that sorts them."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site, blocks_in
from sparsec.ir.dtypes import UINT64
from sparsec.lower.scope import Scope
from sparsec.lower.writers.dense import DenseWriter


class SortedWriter(DenseWriter):
    @contextmanager
    def whole(self, scope: Scope, site: Site) -> Iterator[None]:
        with super().whole(scope, site):
            yield
        if any(block.writes == self.name and block.computes for block in blocks_in(site.node)):
            count = scope.least(self.buffer.tensor.shape[0])
            scratch = scope.allocate(f"{self.name}_scratch", UINT64, ir.product([count, ir.Const(4)]))
            scope.emit(ir.do("sc_argsort", scope.memory[self.name].values, count, scratch), ir.Free(scratch))
