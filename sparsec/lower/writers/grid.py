"""Writes on a GPU, where the threads of a block may share a temporary and update one element at once."""

from collections import Counter
from dataclasses import replace
from math import prod

from sparsec.analysis.grid import LANES, Grid, is_thread
from sparsec.analysis.storage import Buffer
from sparsec.errors import ScheduleError
from sparsec.ir import algebra, loops as ir
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.nodes import Address, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Scratch
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.loops import visit
from sparsec.lower import values
from sparsec.lower.presence import Cell
from sparsec.lower.scope import Scope
from sparsec.lower.writers.dense import DenseWriter

_LOCAL_BYTES = 16 * 1024
SHARED_BYTES = 48 * 1024


def _place(axis: str) -> ir.Expr:
    return ir.call("sc_place", ir.Named(axis))


class GridWriter(DenseWriter):
    def __init__(self, buffer: Buffer, grid: Grid) -> None:
        super().__init__(buffer, grid.analysis)
        self.grid = grid
        # Of partial results that lie in the lanes of a warp, each lane holds only its own.
        self.windows = tuple(w for w in buffer.windows if w.dimension != grid.lanes.get(self.name))

    def declare(self, scope: Scope, name: str, dtype: DType, count: ir.Expr | None) -> ir.Expr:
        """Threads that outer loops tell apart get a shared copy each."""
        grid, size = self.grid, ir.constant(count or ir.ONE)
        room = SHARED_BYTES if grid.is_shared(self.name) else _LOCAL_BYTES
        if size is None or isinstance(self.buffer.tensor, Scratch) or size * dtype.itemsize > room:
            raise ScheduleError(
                f"on a GPU, {self.name} must have a small constant size where it is; fix its extents with "
                "examples or sizes=, split its loops, or move it out with compute_root"
            )
        if not grid.is_shared(self.name):
            return super().declare(scope, name, dtype, count)
        apart, copy = [axis for axis in grid.taken(self.buffer.scope) if is_thread(axis)], ir.index(0)
        for axis in apart:
            copy = copy * grid.sizes[axis] + _place(axis)
        whole = ir.Var(f"{name}_all" if apart else name, ir.Pointer(dtype))
        scope.emit(ir.Array(whole, max(1, size) * prod(grid.sizes[axis] for axis in apart), shared=True))
        return scope.let(name, ir.address(whole[copy * size])) if apart else whole

    def write(self, scope: Scope, site: Site) -> None:
        """One thread writes for all that reach the block together."""
        scope.guard(ir.both(*(ir.equal(_place(axis), ir.ZERO) for axis in self.grid.idle(site))))
        super().write(scope, site)

    def update(self, scope: Scope, block: Block, cell: Cell, value: ir.Expr) -> None:
        # A GPU has no atomics on a thread's own memory.
        is_reached_by_others = self.grid.is_global(self.name) or self.grid.is_shared(self.name)
        super().update(scope, replace(block, atomic=block.atomic and is_reached_by_others), cell, value)

    def update_atomically(self, scope: Scope, monoid: Monoid, element: ir.Expr, value: ir.Expr) -> None:
        dtype = element.scalar
        if monoid is not algebra.SUM or dtype is BOOL:
            return super().update_atomically(scope, monoid, element, value)
        function = "atomicAdd" if dtype.is_float else f"sc_atomic_add_{dtype}"
        return scope.emit(ir.do(function, ir.address(element), value))


def merge_updates(stage: ir.Body) -> ir.Body:
    """Each thread adds up what it sends to one element in a row, as the entries of a sparse row do, and
    updates that once. This is for the arrays in global memory that the stage mentions nowhere else.
    """
    mentions = Counter(node for node in visit.all_nodes(stage) if isinstance(node, ir.Var))
    own = set(map(visit.declared, visit.statements(stage)))
    first, last = list[ir.Stmt](), list[ir.Stmt]()

    def deferred(update: ir.Do) -> ir.Body | None:
        match update.call:
            case ir.Call("atomicAdd", (ir.Op(arguments=(ir.Load(ir.Var() as array, offset),)), value)):
                if array in own or mentions[array] > 1:
                    return None
            case _:
                return None
        at, total = ir.Var(f"{array.name}_at"), ir.Var(f"{array.name}_pending", array.scalar)
        place, term = ir.Var("place"), ir.Var("term", array.scalar)
        flush = ir.If(ir.less(ir.Const(-1), at), (ir.do("atomicAdd", ir.address(array[at]), total),))
        first.extend(
            [ir.Let(at, ir.Const(-1), mutable=True), ir.Let(total, ir.zero(array.scalar), mutable=True)]
        )
        last.append(flush)
        added = ir.Assign(total, ir.apply(algebra.ADD, total, term))
        begun = flush, ir.Assign(at, place), ir.Assign(total, term)
        return ir.Let(place, offset), ir.Let(term, value), ir.If(ir.equal(place, at), (added,), begun)

    body = visit.expand_each(stage, ir.Do, deferred)
    return (*first, *body, *last)


def barrier(grid: Grid, address: Address) -> ir.Stmt:
    """For all the threads that run the body of the node at `address` together."""
    is_within_warp = any(map(is_thread, grid.taken(address)))
    return ir.do("sc_sync_lanes", grid.sizes[LANES]) if is_within_warp else ir.do("__syncthreads")


def shuffle(scope: Scope, grid: Grid, site: Site) -> None:
    """Leave in each lane the combination of the partial results of all. `site` is the loop over those."""
    block, width = blocks_in(site.node)[0], grid.sizes[LANES]
    cell = values.cell(scope, block.reads[0])

    def combined(monoid: Monoid | None, own: ir.Expr, distance: int) -> ir.Expr:
        other = ir.call("sc_shuffle", own, distance, width, dtype=own.dtype, of=own.dtype)
        return values.combine(monoid, own, other)

    for distance in (2**power for power in reversed(range(width.bit_length() - 1))):
        scope.emit(ir.Assign(cell.value, combined(block.monoid, cell.value, distance)))
        scope.emit(*cell.record(combined(algebra.ANY, cell.is_present, distance)))
