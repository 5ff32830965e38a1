"""Builds a sparse tensor whose entries the loops produce in order.

Each part of the nest appends to arrays of its own, and is joined to the first as soon as all parts before it
are. `csrc_runtime/assembly.h` keeps the parts and packs the levels.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext

from sparsec.analysis.domains import Analysis
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Current
from sparsec.ir.dtypes import BOOL
from sparsec.ir.formats import Fields
from sparsec.ir.notation import nodes
from sparsec.lower import cursors, values
from sparsec.lower.presence import Flagged
from sparsec.lower.scope import Memory, Scope
from sparsec.lower.writers.base import (
    Around,
    Parts,
    ThreadPart,
    Writer,
    blend,
    is_cheap,
    is_erratic,
    present_value,
)


class AppendWriter(Writer):
    """`result` is where the caller gets the arrays, if the tensor is a result."""

    parts = Parts.SMALL

    def __init__(self, buffer: Buffer, analysis: Analysis, result: Memory | None = None) -> None:
        super().__init__(buffer, analysis)
        self.site, self.result = analysis.writers[self.name], result
        self.is_parallel = any(loop.mode == "parallel" for loop in self.site.loops(len(buffer.scope)))
        self.has_room = False  # for all that the innermost loop can append
        self.index_type, self.indices = analysis.context.index_type, ir.Pointer(analysis.context.index_type)
        path = buffer.path(self.site.block.target)
        assert path is not None and buffer.layout is not None
        self.path, self.layout = path, buffer.layout
        self.slots = self.layout.slots  # that lead to an entry
        self.entry_size = 1  # elements
        self.reduced: Flagged | None = None  # the entry that a loop is reducing

    @contextmanager
    def whole(self, scope: Scope, site: Site) -> Iterator[None]:
        with self.assembling(scope):
            yield
        self._make_readable(scope)

    @contextmanager
    def assembling(self, scope: Scope) -> Iterator[None]:
        holder, levels = ir.Var(f"{self.name}_assembly", ir.Struct("sc_assembly")), len(self.slots)
        self.assembly = ir.address(holder)
        self.extents = [scope.extent(self.buffer.tensor, slot) for slot in self.slots]
        # Where rows are dense, their lengths say all there is to say of the levels above the last.
        self.listed = range(levels - 1 if self.strategy.counts_rows else 0, levels)
        sizes = ir.Const(self.listed.start, meaning="first_level"), ir.Const(levels, meaning="levels")
        scope.emit(ir.Resource(holder, self.do("sc_discard").call))
        scope.emit(self.do("sc_begin", *sizes, ir.SizeOf(self.dtype) * self.entry_size))
        if self.strategy.counts_rows:
            scope.emit(self.do("sc_count_rows", ir.product(self.extents[:-1])))
        scope.emit(ir.STOP_IF_FAILED)
        lengths = ir.call("sc_row_lengths", self.assembly, dtype=self.indices)
        self.lengths = scope.let(f"{self.name}_lengths", lengths)
        with nullcontext() if self.is_parallel else self.serial(scope):
            yield
        self.pack(scope, ir.THREADS if self.is_parallel else ir.ONE)
        scope.emit(ir.STOP_IF_FAILED)

    def serial(self, scope: Scope) -> Around:
        """Around a nest that has no parallel loop, and so is one part."""
        return self.appending(scope, ir.ZERO)

    def region(self, scope: Scope, site: Site, parts: ir.Expr) -> Around:
        scope.emit(self.do("sc_add_parts", parts), ir.STOP_IF_FAILED)
        return nullcontext()

    @contextmanager
    def part(self, scope: Scope, site: Site, part: ThreadPart) -> Iterator[None]:
        with self.appending(scope, part.number):
            yield
        if not site.loops(len(self.buffer.scope)):  # no later iteration of an outer loop adds to it
            scope.emit(self.do("sc_close_part", self.entries))

    @contextmanager
    def appending(self, scope: Scope, part: ir.Expr) -> Iterator[None]:
        """The end of the part's entries is kept in local variables, so that it can stay in registers."""
        self.entries = scope.let(f"{self.name}_part", self.numbered_part(part))
        self.count = scope.variable(f"{self.name}_count", ir.Member(self.entries, "count"))
        self.capacity = scope.variable(f"{self.name}_capacity", ir.Member(self.entries, "capacity"))
        self.name_arrays(scope.variable)
        yield
        scope.emit(ir.Assign(ir.Member(self.entries, "count"), self.count))

    def name_arrays(self, name: Callable[[str, ir.Expr], ir.Expr]) -> None:
        arrays = {level: self.array("crd", level, self.entries) for level in self.listed}
        self.crd = {level: name(f"{self.name}_crd{level}", array) for level, array in arrays.items()}
        self.values = name(f"{self.name}_vals", self._values(self.entries))

    @contextmanager
    def row(self, scope: Scope) -> Iterator[None]:
        self.row_start = ir.Var(f"{self.name}_row_start")
        scope.emit(ir.Let(self.row_start, self.count))
        yield
        if self.strategy.counts_rows:
            length = ir.cast(self.count - self.row_start, self.index_type)
            scope.emit(ir.Assign(self.lengths[self.row_number(scope)], length))

    def row_number(self, scope: Scope) -> ir.Expr:
        """Of the row that the loops have reached, where rows are dense."""
        row: ir.Expr = ir.ZERO
        for level, extent in enumerate(self.extents[:-1]):
            row = row * extent + cursors.wanted(scope, self.path.prefix(level + 1))
        return row

    @contextmanager
    def run(self, scope: Scope, site: Site, most: ir.Expr, may_skip: bool) -> Iterator[None]:
        """The loop that produces the entries makes room for them all at once."""
        is_innermost = len(site.address) == self.strategy.element_depth
        if is_innermost:
            self.make_room(scope, most)
            self.has_room = True
        yield
        self.has_room &= not is_innermost

    @contextmanager
    def entry(self, scope: Scope) -> Iterator[None]:
        """Reduce it in a variable, and append it if anything was visited."""
        total = scope.variable(f"{self.name}_entry", values.value(scope, self.site.block.identity))
        self.reduced = entry = Flagged(total, scope.variable(f"{self.name}_visited", ir.FALSE))
        yield
        self.reduced, inner = None, scope.child()
        inner.guard(entry.is_present)
        self.append(inner, total)
        scope.emit(*inner.body)

    def write(self, scope: Scope, site: Site) -> None:
        block = site.block
        if self.reduced and is_erratic(scope, site):
            blend(scope, block, self.reduced)
        elif self.reduced:
            total = values.combine(block.monoid, self.reduced.value, present_value(scope, block))
            scope.emit(*self.reduced.store(total, ir.TRUE))
        elif self.has_room and (guess := _speculated(scope, block)):
            self.append(scope, *guess)
        else:
            self.append(scope, present_value(scope, block))

    def append(self, scope: Scope, value: ir.Expr, is_kept: ir.Expr = ir.ONE) -> None:
        if not self.has_room:
            self.make_room(scope, ir.ONE)
        scope.emit(*self.coordinates(scope, self.count, self.listed))
        scope.emit(ir.Assign(self.values[self.count], value), ir.Assign(self.count, self.count + is_kept))

    def claim(self, scope: Scope) -> ir.Expr:
        """Adds the entry that the loops have reached, and gives the position for its value."""
        if not self.has_room:
            self.make_room(scope, ir.ONE)
        place = ir.Var("place")
        scope.emit(ir.Let(place, self.count), *self.coordinates(scope, place, self.listed))
        scope.emit(ir.Assign(self.count, self.count + 1))
        return place

    def coordinates(self, scope: Scope, position: ir.Expr, levels: Iterable[int]) -> ir.Body:
        """Stores those that the loops have reached."""
        wanted = {level: cursors.wanted(scope, self.path.prefix(level + 1)) for level in levels}
        return tuple(ir.Assign(self.crd[n][position], ir.cast(c, self.index_type)) for n, c in wanted.items())

    def make_room(self, scope: Scope, more: ir.Expr) -> None:
        has_grown = ir.call("sc_grow", ir.CONTEXT, self.assembly, self.entries, self.count + more, dtype=BOOL)
        grow = (
            ir.Check(ir.negate(has_grown)),
            ir.Assign(self.capacity, ir.Member(self.entries, "capacity")),
            *(ir.Assign(array, self.array("crd", level, self.entries)) for level, array in self.crd.items()),
            ir.Assign(self.values, self._values(self.entries)),
        )
        scope.emit(ir.If(ir.apply(ir.UNLIKELY, ir.less(self.capacity, self.count + more)), grow))

    def put_in_order(self, scope: Scope, threads: ir.Expr) -> None:
        """Once all parts are joined."""

    def pack(self, scope: Scope, threads: ir.Expr) -> None:
        """Join the parts, and build the levels."""
        scope.emit(self.do("sc_join", threads))
        self.put_in_order(scope, threads)
        if self.strategy.counts_rows:
            scope.emit(self.do("sc_pack_rows"))
        elif len(self.extents) == 2 and self.layout.has_dense_rows:
            scope.emit(self.do("sc_pack_sorted_rows", self.extents[0]))
        else:
            for n, slot in enumerate(self.layout.slots):
                number, tied = ir.Const(n, meaning="level"), ir.Const(self.layout.tied(n), meaning="tied")
                scope.emit(self.do(str(slot.level.packer), number, self.extents[n], tied))
            scope.emit(self.do("sc_pack_values"))

    def _make_readable(self, scope: Scope) -> None:
        is_exchanged = self.buffer.tensor.is_state or isinstance(self.buffer.tensor, Current)
        name, levels = scope.variable if is_exchanged else scope.let, []
        for level, slot in enumerate(self.layout.slots):
            arrays = {
                role: name(f"{self.name}_{role}{level}", self.array(role, level))
                for role in slot.level.arrays
            }
            levels.append(Fields(arrays, scope.extent(self.buffer.tensor, slot)))
        scope.memory[self.name] = Memory(
            name(f"{self.name}_vals", self._values(self.numbered_part(ir.ZERO))), levels=tuple(levels)
        )

    def take_over(self, scope: Scope, following: "AppendWriter") -> None:
        """A state becomes its next value, which gets the old arrays to use again."""
        old, new = scope.memory[self.name], scope.memory[following.name]
        scope.emit(ir.do("sc_exchange", self.assembly, following.assembly), ir.Assign(old.values, new.values))
        for ours, theirs in zip(old.levels, new.levels, strict=True):
            scope.emit(*(ir.Assign(array, theirs[role]) for role, array in ours.named.items()))

    def joined_values(self, scope: Scope) -> ir.Expr:
        return scope.let(f"{self.name}_vals", self._values(self.numbered_part(ir.ZERO)))

    def free(self, scope: Scope) -> None:
        scope.emit(self.do("sc_discard"))

    def hand_over(self, scope: Scope) -> None:
        if self.result:
            scope.emit(self.do("sc_hand_over", self.result.values))

    def do(self, function: str, *arguments: ir.Expr) -> ir.Do:
        return ir.do(function, ir.CONTEXT, self.assembly, *arguments)

    def numbered_part(self, number: ir.Expr) -> ir.Expr:
        return ir.call("sc_part", self.assembly, number, dtype=ir.Pointer(ir.Struct("sc_entries")))

    def array(self, role: str, level: int, entries: ir.Expr | None = None) -> ir.Expr:
        if role == "pos":
            return ir.call("sc_positions", self.assembly, level, dtype=self.indices)
        return ir.call("sc_coordinates", entries or self.numbered_part(ir.ZERO), level, dtype=self.indices)

    def _values(self, entries: ir.Expr) -> ir.Expr:
        return ir.Member(entries, "values", ir.Pointer(self.dtype))


def _speculated(scope: Scope, block: Block) -> tuple[ir.Expr, ir.Expr] | None:
    """The value and its presence, if that depends on data and the value can be computed either way.

    Then every entry is written, and only those that are present are counted, which spares a branch.
    """
    support, source = scope.context.support(block.value), nodes.split_where(block.value)[0]
    if not (is_cheap(block) and values.is_harmless(scope, support)):
        return None
    inner = scope.child()
    is_present = values.present(inner, support)
    if is_present == ir.TRUE:
        return None
    return values.value(inner, source), ir.index(scope.let("is_kept", is_present))
