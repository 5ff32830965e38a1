"""Builds a sparse tensor whose pattern is not known beforehand.

Each part of the loop nest produces and counts its own entries, and is appended to the first as soon
as all parts before it are.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.analysis.outputs import Strategy, has_dense_rows, strategy
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Buffer
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Output
from sparsec.ir.dtypes import itemsize
from sparsec.ir.formats import Fields, Slot
from sparsec.ir.loops import nodes as ir
from sparsec.lower import cursors, memory, values
from sparsec.lower.scope import Memory, Scope

_RANKED = 32  # coordinates that sc_sort_touched may read, however few there are


@dataclass(frozen=True, slots=True)
class Tail:
    """The end of one part's entries, in local variables so that it can stay in registers."""

    part: ir.Expr
    count: ir.Var
    capacity: ir.Var
    coordinates: dict[int, ir.Var]
    values: ir.Var


@dataclass(frozen=True, slots=True)
class Workspace:
    """One dense row, and the list of the coordinates that were touched. It is clean between rows."""

    values: ir.Expr
    seen: ir.Expr
    touched: ir.Expr
    bitmap: ir.Expr


@dataclass(frozen=True, slots=True)
class Stream:
    buffer: Buffer
    block: Block
    strategy: Strategy
    path: AccessPath
    assembly: ir.Expr
    row_lengths: ir.Expr | None
    tail: Tail | None = None
    workspace: Workspace | None = None
    pending: ir.Var | None = (
        None  # how many coordinates the row has touched, or whether the entry has a value
    )
    total: ir.Var | None = None  # of the entry being reduced

    @property
    def name(self) -> str:
        return self.buffer.tensor.name

    @property
    def slots(self) -> tuple[Slot, ...]:
        assert self.buffer.layout is not None
        return self.buffer.layout.slots


def level_extent(scope: Scope, buffer: Buffer, slot: Slot) -> ir.Expr:
    return (
        ir.Const(slot.block)
        if slot.part == "%"
        else ir.ceiling(scope.least(buffer.tensor.shape[slot.dimension]), slot.block)
    )


def _array(function: str, dtype: str, *arguments: ir.Expr | int) -> ir.Expr:
    return ir.Call(function, tuple(ir.Const(a) if isinstance(a, int) else a for a in arguments), f"{dtype}*")


def begin(scope: Scope, buffer: Buffer) -> ir.Stmt:
    """Start on the tensor of `buffer`, and return the statement that frees it."""
    unit, name = scope.unit, buffer.tensor.name
    block, how = scope.analysis.writers[name].block, strategy(name, scope.analysis)
    holder, path = unit.var(f"{name}_assembly", "sc_assembly"), buffer.path(block.target)
    assert path is not None and buffer.layout is not None
    assembly, order = ir.address(holder), len(path.steps)
    release = ir.Do(unit.call("sc_discard", assembly))
    scope.owner.setup.append(ir.Let(holder, None, mutable=True))
    scope.owner.cleanup.append(release)
    scope.emit(
        ir.Do(
            unit.call(
                "sc_begin", assembly, (order - 1) * how.counts_rows, order, itemsize(buffer.tensor.dtype)
            )
        )
    )
    lengths = None
    if how.counts_rows:
        rows = memory.product([level_extent(scope, buffer, slot) for slot in buffer.layout.slots[:-1]])
        lengths = scope.let(
            f"{name}_lengths",
            unit.call("sc_row_lengths", assembly, rows, dtype=f"{unit.context.index_type}*"),
        )
    scope.emit(*ir.bail_unless(unit.succeeding))
    scope.streams[name] = Stream(buffer, block, how, path, assembly, lengths)
    return release


def add_parts(scope: Scope, name: str, parts: ir.Expr) -> None:
    scope.emit(
        ir.Do(scope.unit.call("sc_add_parts", scope.streams[name].assembly, parts)),
        *ir.bail_unless(scope.unit.succeeding),
    )


def open_part(scope: Scope, name: str, number: ir.Expr) -> None:
    stream, index_type = scope.streams[name], scope.unit.context.index_type
    part = scope.let(f"{name}_part", _array("sc_part", "sc_entries", stream.assembly, number))
    levels = range(len(stream.slots))[-1:] if stream.row_lengths else range(len(stream.slots))
    tail = Tail(
        part,
        scope.variable(f"{name}_count", ir.Member(part, "count")),
        scope.variable(f"{name}_capacity", ir.Member(part, "capacity")),
        {
            level: scope.variable(f"{name}_crd{level}", _array("sc_coordinates", index_type, part, level))
            for level in levels
        },
        scope.variable(f"{name}_vals", ir.Member(part, "values", f"{stream.buffer.tensor.dtype}*")),
    )
    workspace = None
    if stream.strategy.kind == "workspace":
        width = level_extent(scope, stream.buffer, stream.slots[-1])
        arrays = [
            ("row", stream.buffer.tensor.dtype, width),
            ("seen", "bool", width),
            ("touched", index_type, width + _RANKED),
            ("bitmap", "uint64", ir.Call("sc_bitmap_words", (width,))),
        ]
        workspace = Workspace(
            *(
                memory.heap(scope, f"{name}_{role}", dtype, count, zeroed=True)[0]
                for role, dtype, count in arrays
            )
        )
    scope.streams[name] = replace(stream, tail=tail, workspace=workspace)


def close_part(scope: Scope, name: str, for_good: bool = False) -> None:
    """A part that no later iteration of an outer loop opens again can be joined to the others at once."""
    stream = scope.streams[name]
    assert stream.tail is not None
    scope.emit(ir.Assign(ir.Member(stream.tail.part, "count"), stream.tail.count))
    if for_good:
        scope.emit(ir.Do(scope.unit.call("sc_close_part", stream.assembly, stream.tail.part)))


def _make_room(scope: Scope, stream: Stream, entries: ir.Expr) -> Tail:
    tail = stream.tail
    assert tail is not None
    grow = scope.unit.call("sc_grow", stream.assembly, tail.part, tail.count + entries, dtype="bool")
    reloads = [
        ir.Assign(tail.capacity, ir.Member(tail.part, "capacity")),
        *(
            ir.Assign(var, _array("sc_coordinates", var[0].dtype, tail.part, level))
            for level, var in tail.coordinates.items()
        ),
        ir.Assign(tail.values, ir.Member(tail.part, "values", tail.values.dtype)),
    ]
    scope.emit(
        ir.If(
            ir.Call("sc_unlikely", (ir.less(tail.capacity, tail.count + entries),), "bool"),
            (*ir.bail_unless(grow), *reloads),
        )
    )
    return tail


def _store_coordinates(scope: Scope, stream: Stream, at: ir.Expr, levels: int) -> None:
    assert stream.tail is not None
    for level, array in stream.tail.coordinates.items():
        if level < levels:
            scope.emit(
                ir.Assign(
                    array[at], ir.cast(cursors.wanted(scope, stream.path.prefix(level + 1)), array[0].dtype)
                )
            )


def _append(scope: Scope, stream: Stream, value: ir.Expr) -> None:
    tail = _make_room(scope, stream, ir.ONE)
    _store_coordinates(scope, stream, tail.count, len(stream.slots))
    scope.emit(ir.Assign(tail.values[tail.count], value), ir.Assign(tail.count, tail.count + 1))


def write(scope: Scope, stream: Stream, value: ir.Expr) -> None:
    monoid, workspace, pending = stream.block.monoid, stream.workspace, stream.pending
    if stream.total is not None and pending is not None:
        scope.emit(
            ir.Assign(stream.total, values.combine(scope, monoid, stream.total, value)),
            ir.Assign(pending, ir.TRUE),
        )
    elif workspace is not None and pending is not None:
        at = scope.let("column", cursors.wanted(scope, stream.path))
        updated = values.combine(scope, monoid, workspace.values[at], value)
        if monoid is not None and not monoid.ignores_zero(value.dtype):
            updated = ir.select(workspace.seen[at], updated, value)
        # The list is written every time and grows only for a new coordinate, which spares a branch.
        scope.emit(
            ir.Assign(workspace.values[at], updated),
            ir.Assign(workspace.touched[pending], ir.cast(at, workspace.touched[0].dtype)),
            ir.Assign(pending, pending + ir.negate(workspace.seen[at])),
            ir.Assign(workspace.seen[at], ir.TRUE),
        )
    else:
        _append(scope, stream, value)


def around_entry(scope: Scope, name: str, reduce: Callable[[Scope], None]) -> None:
    """Reduce one entry in a variable, and append it if anything was visited."""
    stream, inner = scope.streams[name], scope.child()
    total = inner.variable(f"{name}_entry", values.value(inner, stream.block.identity))
    pending = inner.variable(f"{name}_visited", ir.FALSE)
    inner.streams[name] = replace(stream, total=total, pending=pending)
    reduce(inner)
    inner.guard(pending)
    _append(inner, stream, total)
    scope.emit(*inner.body)


def around_row(scope: Scope, name: str, produce: Callable[[Scope], None]) -> None:
    stream, inner = scope.streams[name], scope.child()
    assert stream.tail is not None
    start = inner.unit.var(f"{name}_row_start")
    inner.emit(ir.Let(start, stream.tail.count))
    if stream.workspace is not None:
        stream = inner.streams[name] = replace(stream, pending=inner.variable(f"{name}_length", ir.ZERO))
    produce(inner)
    if stream.workspace is not None:
        _drain(inner, stream)
    if stream.row_lengths is not None and stream.tail is not None:
        row: ir.Expr = ir.ZERO
        for level, slot in enumerate(stream.slots[:-1]):
            row = row * level_extent(inner, stream.buffer, slot) + cursors.wanted(
                inner, stream.path.prefix(level + 1)
            )
        inner.emit(
            ir.Assign(
                stream.row_lengths[row], ir.cast(stream.tail.count - start, stream.row_lengths[0].dtype)
            )
        )
    scope.emit(*inner.body)


def _drain(scope: Scope, stream: Stream) -> None:
    workspace, length, last = stream.workspace, stream.pending, len(stream.slots) - 1
    assert workspace is not None and length is not None
    tail = _make_room(scope, stream, length)
    width, columns = level_extent(scope, stream.buffer, stream.slots[-1]), tail.coordinates[last]
    scope.emit(
        ir.Do(
            ir.Call(
                "sc_sort_touched",
                (workspace.touched, length, workspace.bitmap, width, columns, tail.count),
                "void",
            )
        )
    )
    at, inner = scope.unit.var("p"), scope.child()
    column = inner.let("column", ir.index(columns[at]))
    _store_coordinates(inner, stream, at, last)
    inner.emit(
        ir.Assign(tail.values[at], workspace.values[column]),
        ir.Assign(workspace.values[column], values.zero(tail.values[0].dtype)),
        ir.Assign(workspace.seen[column], ir.FALSE),
    )
    scope.emit(
        ir.For(at, tail.count, tail.count + length, inner.body), ir.Assign(tail.count, tail.count + length)
    )


def _sort(scope: Scope, stream: Stream, threads: ir.Expr) -> None:
    """Put collected entries in order, and combine those that have the same coordinates."""
    unit, assembly, monoid = scope.unit, stream.assembly, stream.block.monoid
    scope.emit(ir.Do(unit.call("sc_sort", assembly, threads)))
    if monoid is None:
        return
    scope.emit(*ir.bail_unless(unit.succeeding))
    joined, at = _array("sc_part", "sc_entries", assembly, 0), unit.var("p")
    stored = scope.let(f"{stream.name}_vals", ir.Member(joined, "values", f"{stream.buffer.tensor.dtype}*"))
    combine = ir.Assign(stored[at], values.combine(scope, monoid, stored[at - 1], stored[at]))
    end = scope.let(f"{stream.name}_end", ir.Call("sc_repeats_end", (assembly,)))
    scope.emit(
        ir.For(at, ir.ONE, end, ir.when(ir.Call("sc_repeats", (assembly, at), "bool"), [combine])),
        ir.Do(ir.Call("sc_keep_last", (assembly, threads), "void")),
    )


def finish(scope: Scope, name: str, threads: ir.Expr) -> None:
    """Join the parts, build the levels, and make the tensor readable."""
    stream, unit = scope.streams.pop(name), scope.unit
    assembly, layout, dtype = stream.assembly, stream.buffer.layout, stream.buffer.tensor.dtype
    assert layout is not None
    extents = [level_extent(scope, stream.buffer, slot) for slot in stream.slots]
    joined = _array("sc_part", "sc_entries", assembly, 0)
    scope.emit(ir.Do(unit.call("sc_join", assembly, threads)))
    if stream.strategy.kind == "collect":
        _sort(scope, stream, threads)
    if stream.row_lengths is not None:
        scope.emit(ir.Do(unit.call("sc_pack_rows", assembly)))
    elif len(extents) == 2 and has_dense_rows(layout):
        scope.emit(ir.Do(unit.call("sc_pack_sorted_rows", assembly, extents[0])))
    else:
        for level, slot in enumerate(stream.slots):
            arguments = (assembly, level, extents[level], layout.tied(level))
            scope.emit(ir.Do(unit.call(str(slot.level.packer), *arguments)))
        scope.emit(ir.Do(unit.call("sc_pack_values", assembly)))
    scope.emit(*ir.bail_unless(unit.succeeding))

    def array(role: str, level: int) -> ir.Expr:
        source = ("sc_positions", assembly) if role == "pos" else ("sc_coordinates", joined)
        return scope.let(
            f"{name}_{role}{level}", _array(source[0], f"const {unit.context.index_type}", source[1], level)
        )

    levels = tuple(
        Fields({role: array(role, n) for role in slot.level.arrays}, extents[n])
        for n, slot in enumerate(stream.slots)
    )
    result = scope.memory.get(name)
    scope.memory[name] = Memory(
        scope.let(f"{name}_vals", ir.Member(joined, "values", f"const {dtype}*")), levels=levels
    )
    if isinstance(stream.buffer.tensor, Output) and result is not None:
        unit.results.append(ir.Do(unit.call("sc_hand_over", assembly, result.values)))
