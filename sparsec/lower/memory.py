"""Storage for dense temporaries, and for those on another tensor's pattern."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.analysis.storage import Buffer, Window
from sparsec.ir.blocks.tensors import Output, Scratch
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.lower import cursors, threads, values
from sparsec.lower.scope import Memory, Scope

_STACK_BYTES = 16 * 1024


def product(sizes: Sequence[ir.Expr]) -> ir.Expr:
    """A product that saturates, so that an absurd size fails to allocate instead of wrapping."""
    result: ir.Expr = ir.ONE
    for size in sizes:
        a, b = ir.constant(result), ir.constant(size)
        result = (
            result * size
            if 1 in (a, b) or (a is not None and b is not None and a * b < 2**62)
            else ir.Call("sc_product", (result, size))
        )
    return result


def heap(
    scope: Scope, name: str, dtype: str, count: ir.Expr, zeroed: bool = False
) -> tuple[ir.Expr, ir.Stmt]:
    """A pointer to `count` elements, and the statement that frees them.

    The buffer belongs to the thread and only grows, so a loop allocates next to never. If `zeroed`,
    it is zero when new, and its user must leave it so.
    """
    unit, holder = scope.unit, scope.unit.var(f"{name}_buffer", "sc_buffer")
    release = ir.Do(unit.call("sc_release", ir.address(holder)))
    scope.owner.setup.append(ir.Let(holder, None, mutable=True))
    scope.owner.cleanup.append(release)
    function = "sc_reserve_zeroed" if zeroed else "sc_reserve"
    pointer = unit.var(name, f"{dtype}*")
    scope.emit(
        ir.Let(pointer, unit.call(function, ir.address(holder), count, itemsize(dtype), dtype=pointer.dtype))
    )
    scope.emit(*ir.bail_unless(pointer))
    return pointer, release


def _array(
    scope: Scope, name: str, dtype: str, sizes: Sequence[ir.Expr], zeroed: bool, releases: list[ir.Stmt]
) -> ir.Expr:
    if not sizes:
        return scope.variable(name, values.zero(dtype))
    count = ir.constant(product(sizes))
    if count is not None and count * itemsize(dtype) <= _STACK_BYTES and not zeroed:
        pointer = scope.unit.var(name, f"{dtype}*")
        scope.emit(ir.Array(pointer, max(1, count)))
        return pointer
    found, release = heap(scope, name, dtype, product(sizes), zeroed)
    releases.append(release)
    return found


def _positions(scope: Scope, buffer: Buffer) -> tuple[ir.Expr, list[ir.Expr]]:
    """The first of the borrowed positions that are held, and their number."""
    path = scope.analysis.path(scope.analysis.writers[buffer.tensor.name].block.target)
    if path is None or buffer.fixed_levels == buffer.levels:
        return ir.ZERO, []
    parent = scope.position(path.prefix(buffer.fixed_levels))
    there = scope.unless_known(parent.present)
    start, end = (
        ir.select(there, cursors.descend(scope, path, buffer.fixed_levels - 1, p), ir.ZERO)
        for p in (parent.start, parent.end)
    )
    start = scope.let(f"{buffer.tensor.name}_base", start) if buffer.fixed_levels else ir.ZERO
    # A masked vector may begin at the last entry.
    return start, [end - start + (0 if buffer.windows else scope.unit.target.lanes(buffer.tensor.dtype))]


def allocate(scope: Scope, buffer: Buffer, copies: int = 1) -> list[ir.Stmt]:
    """Declare the storage of `buffer`, and return the statements that free it."""
    tensor, releases = buffer.tensor, list[ir.Stmt]()
    base, leading = _positions(scope, buffer)
    leading += [ir.Const(copies)] * (copies > 1)

    def array(name: str, dtype: str, windows: Sequence[Window]) -> ir.Expr:
        sizes = [*leading, *(scope.least(w.size) for w in windows)]
        if grid := scope.unit.grid:
            return threads.array(scope, grid, buffer, name, dtype, product(sizes) if sizes else None)
        return _array(scope, name, dtype, sizes, isinstance(tensor, Scratch), releases)

    stored = (
        scope.memory[tensor.name].values
        if isinstance(tensor, Output)
        else array(tensor.name, tensor.dtype, buffer.windows)
    )
    flags = array(f"{tensor.name}_present", "bool", buffer.flag_windows) if buffer.has_flag_array else None
    scope.memory[tensor.name] = Memory(stored, flags, base=base)
    return releases


def use_copy(scope: Scope, buffer: Buffer, copy: ir.Expr) -> None:
    """Point a double-buffered temporary at one of its copies."""
    memory = scope.memory[buffer.tensor.name]

    def shifted(array: ir.Expr, windows: Sequence[Window]) -> ir.Expr:
        return scope.let(
            buffer.tensor.name, ir.address(array[copy * product([scope.least(w.size) for w in windows])])
        )

    flags = memory.flags and shifted(memory.flags, buffer.flag_windows)
    scope.memory[buffer.tensor.name] = replace(
        memory, values=shifted(memory.values, buffer.windows), flags=flags
    )
