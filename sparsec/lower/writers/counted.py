"""Builds a sparse tensor in two passes: one counts its entries, and one writes each in its final place.

Nothing grows and nothing is joined. The first pass computes no values, since nothing uses them.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.lower.partition import ROW_COST, Workload
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import Around, Parts, ThreadPart, present_value
from sparsec.lower.writers.sorting import SortingWriter


class CountedWriter(AppendWriter):
    """The entries come in order, so each part of a parallel loop needs to know only where it starts."""

    parts = Parts.ANY
    is_counting = False

    def serial(self, scope: Scope) -> Around:
        return nullcontext()

    def rehearse(self, scope: Scope, lower: Callable[[], None]) -> None:
        scope.emit(ir.Comment(f"Count the entries of {self.name}."))
        self.is_counting = True
        if not self.is_parallel:
            self.prepare(scope)
        with nullcontext() if self.is_parallel else self.appending(scope, ir.ZERO):
            lower()
        self.is_counting = False
        scope.emit(self.placement(), ir.STOP_IF_FAILED, ir.Comment("Write them."))
        if not self.is_parallel:
            self.begin_filling(scope, ir.ZERO)

    def prepare(self, scope: Scope) -> None:
        """Before counting, once the number of parts is known."""

    def placement(self) -> ir.Stmt:
        return self.do("sc_place_parts")

    def region(self, scope: Scope, site: Site, parts: ir.Expr) -> Around:
        if self.is_counting:
            super().region(scope, site, parts)
            self.prepare(scope)
        return nullcontext()

    @contextmanager
    def part(self, scope: Scope, site: Site, part: ThreadPart) -> Iterator[None]:
        with self.appending(scope, part.number):
            yield

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        (self.begin_counting if self.is_counting else self.begin_filling)(scope, part)
        yield
        if self.is_counting:
            scope.emit(ir.Assign(ir.Member(self.numbered_part(part), "count"), self.count))

    def begin_counting(self, scope: Scope, part: ir.Expr) -> None:
        self.count = scope.variable(f"{self.name}_count", ir.ZERO)

    def begin_filling(self, scope: Scope, part: ir.Expr) -> None:
        self.entries = self.numbered_part(ir.ZERO)
        self.count = scope.variable(f"{self.name}_count", ir.Member(self.numbered_part(part), "start"))
        self.name_arrays(scope.let)

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        with nullcontext() if self.is_counting else super().row(scope):
            yield

    @contextmanager
    def run(self, scope: Scope, site: Site, most: ir.Expr, may_skip: bool) -> Iterator[None]:
        """No place is spare, so an entry that may be dropped must not be written."""
        yield

    def make_room(self, scope: Scope, more: ir.Expr) -> None:
        """There is room for just the entries that were counted."""

    def write(self, scope: Scope, site: Site) -> None:
        if not self.is_counting:
            return super().write(scope, site)
        present_value(scope, site.block)
        return scope.emit(ir.Assign(self.count, self.count + 1))


class DealWriter(CountedWriter):
    """The rows come in any order. Each part tallies its entries by row, which gives it a place in each.

    Parts take their places in order, so the entries of a row lie as the loops produced them.
    """

    parts = Parts.FEW

    def team(self, wanted: ir.Expr, work: ir.Expr) -> ir.Expr:
        """The tallies of all threads must not outweigh the entries."""
        return ir.minimum(wanted, ir.quotient(work, ir.product(self.extents[:-1]) + 1) + 1)

    def prepare(self, scope: Scope) -> None:
        if not self.strategy.counts_rows:
            scope.emit(self.do("sc_count_rows", self.extents[0]))
        scope.emit(self.do("sc_add_tallies"), ir.STOP_IF_FAILED)

    def placement(self) -> ir.Stmt:
        return self.do("sc_place_rows")

    def begin_counting(self, scope: Scope, part: ir.Expr) -> None:
        super().begin_counting(scope, part)
        scope.emit(ir.do("sc_clear_tallies", self.assembly, part))
        self.tallies = scope.let(
            f"{self.name}_tallies", ir.call("sc_tallies", self.assembly, part, dtype=self.indices)
        )

    def begin_filling(self, scope: Scope, part: ir.Expr) -> None:
        super().begin_filling(scope, part)
        self.tallies = scope.let(
            f"{self.name}_next", ir.call("sc_tallies", self.assembly, part, dtype=self.indices)
        )

    def places(self, scope: Scope) -> list[ir.Load]:
        subscripts = (step.subscript for step in self.path.parent.steps)
        if self.is_counting or not scope.bindings.knows(*nodes.variables_of(*subscripts)):
            return []
        row = scope.let("ahead", self.row_number(scope))
        scope.guard(ir.negate(ir.is_outside(row, ir.product(self.extents[:-1]))))
        return [array[self.tallies[row]] for array in (*self.crd.values(), self.values)]

    def claim(self, scope: Scope) -> ir.Expr:
        tally = self.tallies[self.row_number(scope)]
        place = scope.let("place", ir.index(tally))
        scope.emit(ir.Assign(tally, ir.apply(algebra.ADD, tally, ir.Const(1, self.index_type))))
        if self.is_counting:
            scope.emit(ir.Assign(self.count, self.count + 1))
        else:
            scope.emit(*self.coordinates(scope, place, self.listed))
        return place

    def write(self, scope: Scope, site: Site) -> None:
        value = present_value(scope, site.block)
        place = self.claim(scope)
        if not self.is_counting:
            scope.emit(ir.Assign(self.values[place], value))

    def pack(self, scope: Scope, threads: ir.Expr) -> None:
        """Dense rows have their positions from being placed."""
        if not self.strategy.counts_rows:
            super().pack(scope, threads)


class MergingDealWriter(DealWriter):
    """The entries of a row come in any order too, and may repeat. So the dealt rows are assembled again."""

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.merger = _RowMerger(buffer, analysis)

    def pack(self, scope: Scope, threads: ir.Expr) -> None:
        pos, crd = (scope.let(f"dealt_{role}", self.array(role, self.listed[-1])) for role in ("pos", "crd"))
        merging = scope.child()
        self._merge(merging, threads, pos, crd)
        # They often are, as when whole rows were scattered. Rows that are not dense are packed by the merger.
        segments = pos, crd, ir.product(self.extents[:-1]), self.extents[-1], threads
        are_sorted = ir.call("sc_segments_ascend", *segments, dtype=BOOL, of=self.index_type)
        scope.emit(*ir.when(ir.negate(are_sorted) if self.strategy.counts_rows else ir.TRUE, merging.body))

    def _merge(self, scope: Scope, threads: ir.Expr, pos: ir.Expr, crd: ir.Expr) -> None:
        merger, rows, part, row = self.merger, ir.product(self.extents[:-1]), ir.Var("part"), ir.Var("row")
        scope.emit(ir.Comment("Put each row in order, and combine the entries that repeat."))
        dealt = scope.let("dealt_vals", self.joined_values(scope))
        with merger.assembling(scope):
            total, before = (ROW_COST * end + pos[end] for end in (rows, row))
            work = Workload(ir.ZERO, rows, total, row, before, is_rough=False, grain=ir.ONE)
            team = scope.let("team", ir.call("sc_team", threads, total))
            parts, inner = scope.let("parts", ir.call("sc_small_parts", team)), scope.child()
            first, last = work.share(inner, part, parts)
            with merger.region(scope, self.site, parts), merger.appending(inner, part):
                inner.emit(ir.For(row, first, last, merger.merged(inner.child(), row, pos, crd, dealt)))
            inner.emit(merger.do("sc_close_part", merger.entries))
            scope.emit(ir.Parallel(part, parts, team, True, body=inner.body))
        scope.emit(ir.do("sc_exchange", self.assembly, merger.assembly))
        merger.free(scope)


class _RowMerger(SortingWriter):
    def __init__(self, buffer: Buffer, analysis: Analysis) -> None:
        super().__init__(buffer, analysis)
        self.name, self.is_parallel = f"{self.name}_merged", True

    def row_number(self, scope: Scope) -> ir.Expr:
        return self.number

    def coordinates(self, scope: Scope, position: ir.Expr, levels: Iterable[int]) -> ir.Body:
        """Rows that are not dense are those of a matrix, so their number is their coordinate."""
        return tuple(ir.Assign(self.crd[n][position], ir.cast(self.number, self.index_type)) for n in levels)

    def merged(self, scope: Scope, row: ir.Expr, pos: ir.Expr, crd: ir.Expr, values: ir.Expr) -> ir.Body:
        """The statements that append one dealt row."""
        self.number = row
        with AppendWriter.row(self, scope):
            start, end = (scope.let(name, ir.index(pos[row + n])) for n, name in enumerate(("start", "end")))
            self.make_room(scope, end - start)
            self.append_in_order(scope, crd, values, start, end, above=self.listed[:-1])
        return scope.body
