"""Writes a tensor whose elements all have a place beforehand: a dense one, or one on another's pattern."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.marks import marked_source
from sparsec.analysis.outputs import border_index
from sparsec.analysis.storage import Buffer, Window
from sparsec.ir import loops as ir
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.nodes import Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Scratch, Update
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, values
from sparsec.lower.bounds import tighten_bounds
from sparsec.lower.presence import Cell, MinusZero
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.base import Around, ThreadPart, Writer, blend, is_erratic, present_value
from sparsec.lower.writers.borders import Border


class DenseWriter(Writer):
    """`output` is the caller's array, if the tensor is a result."""

    def __init__(self, buffer: Buffer, analysis: Analysis, output: Memory | None = None) -> None:
        super().__init__(buffer, analysis)
        self.output, self.windows = output, buffer.windows
        self.borders: dict[str, Border] = {}  # by block

    @contextmanager
    def whole(self, scope: Scope, site: Site) -> Iterator[None]:
        if self.name not in scope.memory:
            tighten_bounds(scope, self.buffer)
            self.allocate(scope)
        yield

    def allocate(self, scope: Scope, copies: int = 1) -> None:
        if isinstance(tensor := self.buffer.tensor, Update):
            scope.memory[self.name] = scope.memory[tensor.of]
            return
        base, leading = self._positions(scope)
        if copies > 1:
            leading.append(ir.Const(copies))

        def array(name: str, dtype: DType, windows: Sequence[Window]) -> ir.Expr:
            count = scope.size(windows, *leading) if leading or windows else None
            return self.declare(scope, name, dtype, count)

        stored = self.output.values if self.output else array(self.name, self.dtype, self.windows)
        flagged = self.buffer.flagged(self.windows)
        flags = array(f"{self.name}_present", BOOL, flagged) if self.buffer.has_flag_array else None
        scope.memory[self.name] = Memory(stored, self.windows, flags, base=base)

    def declare(self, scope: Scope, name: str, dtype: DType, count: ir.Expr | None) -> ir.Expr:
        """An array, or without a `count`, a variable."""
        if count is None:
            return scope.variable(name, ir.zero(dtype))
        return scope.allocate(name, dtype, count, zeroed=isinstance(self.buffer.tensor, Scratch))

    def _positions(self, scope: Scope) -> tuple[ir.Expr, list[ir.Expr]]:
        """The first of the borrowed positions that are held, and their number."""
        fixed, path = (
            self.buffer.fixed_levels,
            self.buffer.path(scope.analysis.writers[self.name].block.target),
        )
        if path is None or fixed == self.buffer.levels:
            return ir.ZERO, []
        parent, there = scope.position(path.prefix(fixed)), scope.has(path.prefix(fixed))
        bounds = (
            cursors.descend(scope, path, fixed - 1, position) for position in (parent.start, parent.end)
        )
        start, end = (ir.select(there, bound, ir.ZERO) for bound in bounds)
        start = scope.let(f"{self.name}_base", start) if fixed else ir.ZERO
        # A masked vector may begin at the last entry.
        return start, [end - start + (0 if self.windows else scope.unit.target.lanes(self.dtype))]

    def use_copy(self, scope: Scope, copy: ir.Expr) -> None:
        """Point a double-buffered temporary at one of its copies."""
        memory = scope.memory[self.name]

        def shifted(array: ir.Expr, windows: Sequence[Window]) -> ir.Expr:
            return scope.let(self.name, ir.address(array[copy * scope.size(windows)]))

        flags = memory.flags and shifted(memory.flags, self.buffer.flagged(self.windows))
        scope.memory[self.name] = replace(memory, values=shifted(memory.values, self.windows), flags=flags)

    def free(self, scope: Scope) -> None:
        memory = scope.memory[self.name]
        arrays = filter(None, [memory.values, memory.flags])
        scope.emit(*(ir.Free(array) for array in arrays if isinstance(array.dtype, ir.Pointer)))

    @contextmanager
    def region(self, scope: Scope, site: Site, parts: ir.Expr) -> Iterator[None]:
        blocks = (block for block in blocks_in(site.node) if block.writes == self.name)
        rows = ((block, border_index(site, block, scope.analysis)) for block in blocks)
        cut = {block.name: Border(scope, site, block, row, parts) for block, row in rows if row}
        self.borders |= cut
        yield
        for name in cut:
            self.borders.pop(name).add_carries(scope)

    def part(self, scope: Scope, site: Site, part: ThreadPart) -> Around:
        for border in self.borders.values():
            if border.site == site:
                border.begin_part(scope, part)
        return nullcontext()

    def write(self, scope: Scope, site: Site) -> None:
        block, cell = site.block, values.cell(scope, site.block.target)
        support, source = scope.context.support(block.value), nodes.split_where(block.value)[0]
        if isinstance(cell, MinusZero) and block.role != "init":
            scope.emit(*cell.store(values.combine(block.monoid, cell.value, _term(scope, block)), ir.TRUE))
        elif block.init is not None:
            value = values.choose(scope, support, source, values.value(scope, block.init))
            scope.emit(ir.Assign(cell.value, value), *cell.record(values.present(scope.child(), support)))
        elif self._blends(scope, site):
            blend(scope, block, cell)
        else:
            self.update(scope, block, cell, present_value(scope, block))

    def update(self, scope: Scope, block: Block, cell: Cell, value: ir.Expr) -> None:
        is_present = ir.Const(block.role not in ("init", "clear"), BOOL)
        if block.name in self.borders:
            scope.emit(*self.borders[block.name].update(scope, cell.value, value), *cell.record(is_present))
        elif block.atomic and block.monoid:
            self.update_atomically(scope, block.monoid, cell.value, value)
            scope.emit(*cell.record(ir.TRUE))
        else:
            scope.emit(*cell.store(values.combine(block.monoid, cell.value, value), is_present))

    def update_atomically(self, scope: Scope, monoid: Monoid, element: ir.Expr, value: ir.Expr) -> None:
        if element.scalar is BOOL:  # only one value changes anything, and all who bring it store the same
            changed = ir.Const(not monoid.identity(BOOL), BOOL)
            return scope.emit(
                *ir.when(value if changed.value else ir.negate(value), [ir.Assign(element, changed)])
            )
        seen, value = scope.variable("seen", element), scope.let("update", value)
        arguments = ir.address(element), ir.address(seen), values.combine(monoid, seen, value)
        is_done = ir.call("sc_exchange", *arguments, dtype=BOOL, of=element.scalar)
        return scope.emit(ir.While(ir.negate(is_done), ()))

    def _blends(self, scope: Scope, site: Site) -> bool:
        """Whether an absent term is replaced by the identity, rather than skipped by a branch."""
        block, support = site.block, scope.context.support(site.block.value)
        is_contended = block.atomic or block.name in self.borders
        if not block.monoid or is_contended or not values.is_harmless(scope, support):
            return False
        loop = next(reversed(site.loops()), None)
        if is_erratic(scope, site) or _folds_lanes(scope, site):
            return True
        if self.buffer.has_flag_array:  # one branch serves all lanes, unless each has a flag of its own
            flagged = (block.target.plain[dimension] for dimension in self.buffer.flags or ())
            return bool(loop and loop.mode == "vectorize" and not loop.axis.variables.isdisjoint(flagged))
        return loop is not None and loop.mode in ("vectorize", "unroll")


def _folds_lanes(scope: Scope, site: Site) -> bool:
    """Whether the innermost loop combines partial results that each have a flag of their own."""
    source, loops = site.block.value, site.loops()
    if not (site.block.reassociates and isinstance(source, Access) and loops):
        return False
    buffer, lane = scope.analysis.buffers[source.tensor], loops[-1].axis.variable
    is_flagged = buffer.has_flag_array and lane in (source.plain[d] for d in buffer.flags or ())
    return is_flagged and lane not in site.block.target.plain


def _term(scope: Scope, block: Block) -> ir.Expr:
    """What `block` adds to a sum that marks its absence."""
    if copied := marked_source(block, scope.analysis.buffers):
        return values.element(scope, copied)
    inner, support = scope.child(), scope.context.support(block.value)
    is_present = values.present(inner, support)
    value = values.value(inner, nodes.split_where(block.value)[0])
    return MinusZero.term(value, is_present, values.may_blend(scope, support, block.value))
