"""Builds a sparse tensor whose rows come in order, but not the entries within a row."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.dtypes import BOOL, INT32
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, values
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import present_value


class DenseRowWriter(AppendWriter):
    """It can sum a row in a dense one. All is zero between rows.

    A row lists the columns of its terms until those are many, and then raises their flags. From both,
    `csrc_runtime/workspace.h` makes the order of its entries.
    """

    # Entries that leave together. Clearing one holds up the load of the next column, unless that came first.
    group = 4  # for no more does sc_order_row pad the list

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis, result)
        self.summed_as = self.dtype
        # Whether the loop around an update has chosen between the list and the flags.
        self.is_expected = False

    @property
    def copies(self) -> bool:
        """Whether the terms are copies of other entries, so that their zeros have to keep their signs."""
        return False

    @property
    def holds_opposites(self) -> bool:
        """If the row holds each sum negated, its +0.0 stands for -0.0, which leaves any addend unchanged."""
        return self.copies and self.site.block.monoid is algebra.SUM and self.summed_as.is_inexact

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        name, width = self.name, self.extents[-1]
        with super().appending(scope, part):
            self.dense = scope.allocate(f"{name}_row", self.summed_as, width, zeroed=True)
            self.seen = scope.allocate(f"{name}_seen", BOOL, width, zeroed=True)  # dead, unless it is read
            self.terms = scope.allocate(f"{name}_terms", self.index_type, ir.call("sc_terms_room", width))
            self.flags = scope.allocate(f"{name}_flags", INT32, ir.call("sc_flags_room", width), zeroed=True)
            order = ir.call("sc_open_order", self.terms, self.flags, width, dtype=ir.Struct("sc_row_order"))
            self.order = ir.address(scope.variable(f"{name}_order", order))
            yield

    @contextmanager
    def summing(self, scope: Scope) -> Iterator[None]:
        """Around the updates of one row."""
        self.length = scope.variable(f"{self.name}_length", ir.ZERO)
        self.lists_all = scope.variable(f"{self.name}_lists_all", ir.TRUE)
        yield
        self.drain(scope)

    @contextmanager
    def expecting(self, scope: Scope, most: ir.Expr) -> Iterator[None]:
        """Around `most` updates, which are either all listed or all flagged."""
        fits = ir.negate(ir.less(ir.call("sc_most_terms", self.extents[-1]), self.length + most))
        scope.emit(ir.Assign(self.lists_all, ir.both(self.lists_all, fits)))
        self.is_expected = True
        yield
        self.is_expected = False

    def update(self, scope: Scope, column: ir.Expr, value: ir.Expr) -> None:
        monoid, column = self.site.block.monoid, scope.let("column", column)
        total, is_seen = self.dense[column], self.seen[column]
        updated = values.combine(monoid, total, value)
        if self.holds_opposites:
            updated = ir.apply(algebra.NEGATIVE, ir.apply(algebra.SUBTRACT, value, total))
        elif monoid and not monoid.ignores_zero(self.dtype):
            updated = ir.select(is_seen, updated, value)
        scope.emit(ir.Assign(total, updated), ir.Assign(is_seen, ir.TRUE))
        with nullcontext() if self.is_expected else self.expecting(scope, ir.ONE):
            flagging = ir.Assign(self.flags[column], ir.Const(1, INT32))
            scope.emit(ir.If(self.lists_all, self.listing(column), (flagging,)))

    def listing(self, column: ir.Expr, is_new: ir.Expr = ir.ONE) -> ir.Body:
        place = ir.Assign(self.terms[self.length], ir.cast(column, self.index_type))
        return place, ir.Assign(self.length, self.length + is_new)

    def moved(self, at: ir.Expr, column: ir.Expr) -> ir.Body:
        """Takes one entry from the workspace to the position `at`."""
        total = self.dense[column]
        value = ir.apply(algebra.NEGATIVE, total) if self.holds_opposites else total
        take = ir.Assign(self.values[at], ir.cast(value, self.dtype))
        return take, ir.Assign(total, ir.zero(self.summed_as))

    def drain(self, scope: Scope) -> None:
        """Append the row, and leave the workspace zero. The last group may write past the row's end."""
        scope.emit(ir.Assign(self.length, ir.call("sc_order_row", self.order, self.length, self.lists_all)))
        self.make_room(scope, self.length + (self.group - 1))
        at, end, group = ir.Var("p"), self.count + self.length, scope.child()
        listed = (self.terms[at - self.count + n] for n in range(self.group))
        columns = [group.let(f"column{n}", ir.index(column)) for n, column in enumerate(listed)]
        for n, column in enumerate(columns):
            group.emit(ir.Assign(self.crd[self.listed[-1]][at + n], ir.cast(column, self.index_type)))
            group.emit(*self.coordinates(scope, at + n, self.listed[:-1]), *self.moved(at + n, column))
            group.emit(ir.Assign(self.seen[column], ir.FALSE))
        scope.emit(ir.For(at, self.count, end, group.body, step=self.group), ir.Assign(self.count, end))


class WorkspaceWriter(DenseRowWriter):
    """Every row passes through the dense one."""

    @property
    def copies(self) -> bool:
        return isinstance(self.site.block.value, Access)

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        with super().row(scope), self.summing(scope):
            yield

    def write(self, scope: Scope, site: Site) -> None:
        if (
            site.block.monoid in (algebra.SUM, algebra.ANY)
            and self.summed_as is BOOL
            and site.block.target.is_plain
        ):
            self._skip_settled(scope, site.block)
        value = present_value(scope, site.block)
        self.update(scope, cursors.wanted(scope, self.path), value)

    def _skip_settled(self, scope: Scope, block: Block) -> None:
        """A bool that is true stays so. One branch on that and the first test is seldom mispredicted."""
        first = values.present(trial := scope.child(), scope.context.support(block.value))
        while isinstance(first, ir.Op) and first.operator is ir.BOTH:
            first = first.arguments[0]
        if first != ir.TRUE and not trial.body:
            is_settled = self.dense[cursors.wanted(scope, self.path)]
            scope.guard(ir.less(ir.index(is_settled), ir.index(first)))  # compilers would branch twice on &
            scope.assume(first)


class TermsWriter(WorkspaceWriter):
    """It notes repeated terms too, so each innermost loop chooses between the list and the flags."""

    @contextmanager
    def run(self, scope: Scope, site: Site, most: ir.Expr, may_skip: bool) -> Iterator[None]:
        """Flags cost a scan of the whole row, which only iterations that are sure to run can repay."""
        is_innermost = self.strategy.row_depth != len(site.address) == len(self.site.above)
        with (
            super().run(scope, site, most, may_skip),
            self.expecting(scope, most) if is_innermost and not may_skip else nullcontext(),
        ):
            yield
