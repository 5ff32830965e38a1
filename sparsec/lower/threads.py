"""What a GPU's threads need besides their loops: shared arrays, barriers, shuffles and atomic updates."""

from dataclasses import replace
from math import prod

from sparsec.analysis.grid import LANES, Grid, is_thread
from sparsec.analysis.storage import Buffer
from sparsec.errors import ScheduleError
from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.nodes import Address, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Scratch
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.lower import values
from sparsec.lower.scope import Scope

_LOCAL_BYTES = 16 * 1024
SHARED_BYTES = 48 * 1024


def place(axis: str) -> ir.Expr:
    return ir.Call("sc_place", (ir.Builtin(axis),))


def array(scope: Scope, grid: Grid, buffer: Buffer, name: str, dtype: str, size: ir.Expr | None) -> ir.Expr:
    """Storage inside a stage. Threads that outer loops tell apart get a shared copy each."""
    tensor, count = buffer.tensor, 1 if size is None else ir.constant(size)
    if (
        count is None
        or isinstance(tensor, Scratch)
        or count * itemsize(dtype) > max(_LOCAL_BYTES, SHARED_BYTES * grid.is_shared(tensor.name))
    ):
        raise ScheduleError(
            f"on a GPU, {tensor.name} must have a small constant size where it is; fix its extents with "
            "examples or sizes=, split its loops, or move it out with compute_root"
        )
    if not grid.is_shared(tensor.name):
        if size is None:
            return scope.variable(name, values.zero(dtype))
        scope.emit(ir.Array(pointer := scope.unit.var(name, f"{dtype}*"), max(1, count)))
        return pointer
    apart = [axis for axis in grid.taken(buffer.scope) if is_thread(axis)]
    copy = ir.index(0)
    for axis in apart:
        copy = copy * grid.sizes[axis] + place(axis)
    whole = scope.unit.var(f"{name}_all" if apart else name, f"{dtype}*")
    scope.emit(ir.Array(whole, max(1, count) * prod(grid.sizes[axis] for axis in apart), shared=True))
    return scope.let(name, ir.address(whole[copy * count])) if apart else whole


def barrier(grid: Grid, address: Address) -> ir.Stmt:
    """For all the threads that run the body of the node at `address` together."""
    if any(map(is_thread, grid.taken(address))):
        return ir.Do(ir.Call("sc_sync_lanes", (ir.Const(grid.sizes[LANES]),), "void"))
    return ir.Do(ir.Call("__syncthreads", (), "void"))


def is_first(grid: Grid, site: Site) -> ir.Expr:
    """Whether this is the one thread that writes for all that reach the block at `site` together."""
    return ir.both(*(ir.equal(place(axis), ir.ZERO) for axis in grid.idle(site)))


def shuffle(scope: Scope, grid: Grid, site: Site) -> None:
    """Leave in each lane the combination of the partial results of all. `site` is the loop over those."""
    block, width = blocks_in(site.node)[0], grid.sizes[LANES]
    partials = block.reads[0]
    held = [(values.element(scope, partials), block.monoid), (values.flag(scope, partials), algebra.ANY)]
    for distance in (2**power for power in reversed(range(width.bit_length() - 1))):
        for own, monoid in held:
            if own is not None:
                other = ir.Call(
                    f"sc_shuffle_{own.dtype}", (own, ir.Const(distance), ir.Const(width)), own.dtype
                )
                scope.emit(ir.Assign(own, values.combine(scope, monoid, own, other)))


def is_contended(scope: Scope, tensor: str) -> bool:
    """Whether other threads can reach `tensor`. A GPU has no atomics on a thread's own memory."""
    grid = scope.unit.grid
    return grid is not None and (grid.is_global(tensor) or grid.is_shared(tensor))


def spread(body: ir.Body) -> ir.Body:
    """Share independent iterations among all threads, numbered so that neighbours write side by side."""
    return tuple(
        replace(_collapsed(s), mode="grid") if isinstance(s, ir.For) else visit.map_bodies(s, spread)
        for s in body
    )


def _collapsed(loop: ir.For) -> ir.For:
    match loop.body:
        case (ir.For(start=ir.ZERO, step=1) as inner,) if loop.start == ir.ZERO and loop.step == 1:
            if loop.var not in visit.walk(inner.stop):
                places = {
                    loop.var: ir.quotient(loop.var, inner.stop),
                    inner.var: ir.remainder(loop.var, inner.stop),
                }
                body = visit.substitute_body(inner.body, places)
                return _collapsed(replace(loop, stop=loop.stop * inner.stop, body=body))
    return loop


def update(scope: Scope, block: Block, element: ir.Expr, value: ir.Expr) -> None:
    """Combine `value` into `element`, which other threads are updating too."""
    monoid: Monoid | None = block.monoid
    if element.dtype == "bool":  # only one value changes anything, and all who bring it store the same
        assert monoid is not None
        changed = ir.Const(not monoid.identity("bool"), "bool")
        scope.emit(*ir.when(value if changed.value else ir.negate(value), [ir.Assign(element, changed)]))
    elif monoid == algebra.SUM:
        adding = "atomicAdd" if element.dtype in dtypes.FLOATS else f"sc_atomic_add_{element.dtype}"
        scope.emit(ir.Do(ir.Call(adding, (ir.address(element), value), "void")))
    else:
        seen, value = scope.variable("seen", element), scope.let("update", value)
        arguments = (ir.address(element), ir.address(seen), values.combine(scope, monoid, seen, value))
        scope.emit(ir.While(ir.negate(ir.Call(f"sc_exchange_{element.dtype}", arguments, "bool")), ()))
