"""Builds a sparse tensor whose rows come in order, but not the entries within a row."""

from collections.abc import Iterator
from contextlib import contextmanager

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, values
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import present_value

_RANKED = ir.Named("SC_MOST_RANKED")  # coordinates that sorting may read, however few there are


class WorkspaceWriter(AppendWriter):
    """Each row is summed in a dense one. All is zero between rows.

    Short rows list the coordinates that they touch, and sort those. Long ones mark them, and scan the marks.
    """

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.summed_as = self.dtype

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        width = self.extents[-1]

        def zeros(role: str, dtype: DType, count: ir.Expr) -> ir.Expr:
            return scope.allocate(f"{self.name}_{role}", dtype, count, zeroed=True)

        with super().appending(scope, part):
            self.dense = zeros("row", self.summed_as, width)
            self.seen = zeros("seen", BOOL, width)
            self.marks = zeros("marks", DType.UINT8, ir.call("sc_mark_room", width))
            self.touched = zeros("touched", self.index_type, width + _RANKED)
            self.usual = scope.variable(f"{self.name}_usual_length", ir.ZERO)
            yield

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        with super().row(scope), self.summing(scope):
            yield

    @contextmanager
    def summing(self, scope: Scope) -> Iterator[None]:
        """Around the updates of one row."""
        self.length = scope.variable(f"{self.name}_length", ir.ZERO)
        self.is_marking = scope.let(f"{self.name}_is_marking", self.marks_pay())
        yield
        scope.emit(*ir.when(self.is_marking, self.list_marks()))
        scope.emit(ir.Assign(self.usual, ir.quotient(self.usual * 3 + self.length, 4)))
        self.drain(scope)

    def write(self, scope: Scope, site: Site) -> None:
        if (
            site.block.monoid in (algebra.SUM, algebra.ANY)
            and self.summed_as is BOOL
            and site.block.target.is_plain
        ):
            self._skip_settled(scope, site.block)
        value, is_copy = present_value(scope, site.block), isinstance(site.block.value, Access)
        self.update(scope, cursors.wanted(scope, self.path), value, keeps_sign=is_copy)

    def _skip_settled(self, scope: Scope, block: Block) -> None:
        """A bool that is true stays so. One branch on that and the first test is seldom mispredicted."""
        first = values.present(trial := scope.child(), scope.context.support(block.value))
        while isinstance(first, ir.Op) and first.operator is ir.BOTH:
            first = first.arguments[0]
        if first != ir.TRUE and not trial.body:
            is_settled = self.dense[cursors.wanted(scope, self.path)]
            scope.guard(ir.less(ir.index(is_settled), ir.index(first)))  # compilers would branch twice on &
            scope.assume(first)

    def update(self, scope: Scope, column: ir.Expr, value: ir.Expr, keeps_sign: bool) -> None:
        monoid, column = self.site.block.monoid, scope.let("column", column)
        total, is_seen = self.dense[column], self.seen[column]
        updated = values.combine(monoid, total, value)
        # Added to the zero that is there, a copied -0.0 would lose its sign.
        if monoid and (not monoid.ignores_zero(self.dtype) or keeps_sign):
            is_marked = ir.call("sc_has_mark", self.marks, column, dtype=BOOL)
            updated = ir.select(ir.select(self.is_marking, is_marked, is_seen), updated, value)
        listing = *self.listing(column, ir.negate(is_seen)), ir.Assign(is_seen, ir.TRUE)
        marking = ir.do("sc_set_mark", self.marks, column)
        scope.emit(ir.Assign(total, updated), ir.If(self.is_marking, (marking,), listing))

    def listing(self, column: ir.Expr, is_new: ir.Expr) -> ir.Body:
        """The list is written every time and grows only for a new coordinate, which spares a branch."""
        place = ir.Assign(self.touched[self.length], ir.cast(column, self.index_type))
        return place, ir.Assign(self.length, self.length + is_new)

    def marks_pay(self) -> ir.Expr:
        return ir.call("sc_marks_pay", self.usual, self.extents[-1], dtype=BOOL)

    def list_marks(self) -> ir.Body:
        scan = ir.call("sc_scan_marks", self.marks, 0, self.extents[-1], self.touched)
        return (ir.Assign(self.length, scan),)

    def moved(self, at: ir.Expr, column: ir.Expr) -> ir.Body:
        """Takes one entry from the workspace to the position `at`."""
        total = self.dense[column]
        take = ir.Assign(self.values[at], ir.cast(total, self.dtype))
        return take, ir.Assign(total, ir.zero(self.summed_as))

    def drain(self, scope: Scope) -> None:
        """Append the row, and leave the workspace zero."""
        self.make_room(scope, self.length)
        columns, end = self.crd[self.listed[-1]], self.count + self.length
        listed = self.touched, self.length, self.seen, self.marks, columns, self.count
        sort = ir.call("sc_sort_touched", *listed, dtype=self.indices)
        ordered = scope.let(f"{self.name}_sorted", ir.select(self.is_marking, self.touched, sort))
        at, column = ir.Var("p"), ir.Var("column")
        move = (
            ir.Let(column, ir.index(ordered[at - self.count])),
            ir.Assign(columns[at], ir.cast(column, self.index_type)),
            *self.coordinates(scope, at, self.listed[:-1]),
            *self.moved(at, column),
        )
        scope.emit(ir.For(at, self.count, end, move), ir.Assign(self.count, end))
