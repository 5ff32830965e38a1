"""Writes a sparse result into the pattern that an earlier call assembled, and that is known to fit."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.lower import cursors, values
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.base import Around, Writer, present_value


class RefillWriter(Writer):
    """Where loops produce whole rows, each is summed in a dense one and read off along its pattern.

    Otherwise each entry is searched for once, and later calls recall its place. Neither way can write outside
    the pattern, should a mask's rounding ever differ from the first call's.
    """

    def __init__(self, buffer: Buffer, analysis: Analysis, output: Memory) -> None:
        super().__init__(buffer, analysis)
        path = buffer.path(analysis.writers[self.name].block.target)
        assert path is not None
        self.path, self.output = path, output
        width = buffer.tensor.shape[buffer.tensor.layout.slots[-1].dimension]
        has_rows = self.strategy.row_depth is not None and not buffer.tensor.layout.is_blocked
        self.is_by_rows = has_rows and not analysis.context.is_huge(width)
        # Threads that would each have collected entries of their own could meet on one.
        self.allows_threads = not self.strategy.takes_any_order

    @contextmanager
    def whole(self, scope: Scope, site: Site) -> Iterator[None]:
        if not self.is_by_rows:
            count, at = ir.index(1), ir.Var("p")
            for step, fields in zip(self.path.steps, self.output.levels, strict=True):
                count = step.level.first(fields, count)
            clear = ir.Assign(self.output.values[at], ir.zero(self.dtype))
            scope.emit(ir.For(at, ir.ZERO, scope.let(f"{self.name}_count", count), (clear,)))
        yield
        scope.memory[self.name] = self.output

    def row(self, scope: Scope) -> Around:
        return self._dense_row(scope) if self.is_by_rows else nullcontext()

    @contextmanager
    def _dense_row(self, scope: Scope) -> Iterator[None]:
        width = self.output.levels[-1].extent
        self.dense = scope.allocate(f"{self.name}_row", self.dtype, width, zeroed=True)
        yield
        drain, at, column = scope.child(), ir.Var("p"), ir.Var("column")
        self._locate(drain)
        start, end = cursors.segment(drain, self.path)
        move = (
            ir.Let(column, cursors.coordinate_at(drain, self.path, at)),
            ir.Assign(self.output.values[at], self.dense[column]),
            ir.Assign(self.dense[column], ir.zero(self.dtype)),
        )
        drain.emit(ir.For(at, start, drain.let(f"{self.name}_row_end", end), move))
        scope.emit(*drain.body)

    def _locate(self, scope: Scope) -> None:
        """Find the result's positions, as far as the loops have fixed them."""
        scope.memory[self.name] = self.output
        cursors.resolve(scope, [self.path])

    def _place(self, scope: Scope) -> ir.Expr:
        """The position of the entry, or -1. No operand can move it, so what one call finds serves all."""
        search, hints = scope.child(), self.output.hints
        self._locate(search)
        found = ir.select(search.position(self.path).present, search.position(self.path).start, ir.Const(-1))
        if hints is None:
            scope.emit(*search.body)
            return scope.let("place", found)
        place = scope.variable("place", ir.call("sc_recall", hints))
        search.emit(ir.Assign(place, found), ir.do("sc_remember", hints, place))
        scope.emit(
            ir.If(ir.apply(ir.UNLIKELY, ir.less(place, ir.ZERO)), search.body), ir.do("sc_next_hint", hints)
        )
        return place

    def write(self, scope: Scope, site: Site) -> None:
        value = present_value(scope, site.block)
        if self.is_by_rows:
            element = self.dense[cursors.wanted(scope, self.path)]
        else:
            place = self._place(scope)
            # A subscript that is out of range is read as 0, and has no entry. The call fails on it later.
            scope.guard(ir.negate(ir.less(place, ir.ZERO)))
            element = self.output.values[place]
        scope.emit(ir.Assign(element, values.combine(site.block.monoid, element, value)))
