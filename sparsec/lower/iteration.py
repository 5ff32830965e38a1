"""Lowers one loop: a range, a segment or a merge, with its tail, its threads and its pipeline."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from sparsec.analysis.domains import Traversal
from sparsec.analysis.outputs import border_index
from sparsec.analysis.storage import Buffer
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Part
from sparsec.ir.blocks.nodes import Address, Body, Group, Loop, Site, blocks_in, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.lower import (
    assembly,
    borders,
    cursors,
    lookups,
    memory,
    overrun,
    partition,
    ranges,
    shares,
    tails,
    threads,
    values,
)
from sparsec.lower.cursors import Cursor
from sparsec.lower.merge import merge
from sparsec.lower.prefetch import prefetch
from sparsec.lower.scope import Owner, Position, Scope

_MODES = {"vectorize": "vector", "unroll": "unroll"}
_PARTS_PER_THREAD = 16


class LowerBody(Protocol):
    def __call__(
        self, scope: Scope, body: Body, address: Address, above: tuple[Loop | Group, ...], only: slice = ...
    ) -> None: ...


class Iteration:
    """A counted loop runs a counter: the coordinate of a range, or the position of a segment."""

    def __init__(self, scope: Scope, site: Site, lower_body: LowerBody) -> None:
        self.scope, self.site, self.loop, self.axis = scope, site, site.loop, site.loop.axis
        self.lower_body, analysis = lower_body, scope.analysis
        self.needed = analysis.needed(site)
        self.domain = analysis.domain(site, self.needed)
        self.paths = analysis.paths(self.loop)
        self.pipelined: list[Buffer] = [
            b for b in analysis.buffers.values() if b.scope == site.address and b.tensor.double_buffered
        ]
        after = scope.bindings.bind(self.axis)
        traversals = (
            analysis.traversal(path, self.axis, scope.bindings)
            for path in self.paths
            if path.owner not in written(self.loop)
        )
        self.followers = [
            traversal
            for traversal in dict.fromkeys(traversals)
            if traversal
            and traversal != self.domain.sole
            and not traversal.path.last.level.is_dense
            and traversal.path.last.is_known(after)
        ]

    def lower(self) -> None:
        scope, sole = self.scope, self.domain.sole
        if (grid := scope.unit.grid) and grid.folded(self.site):
            threads.shuffle(scope, grid, self.site)
            return scope.emit(*self._turn(scope, ir.ZERO, []))
        start, stop = shares.first_turn(scope, self.loop), ranges.stop(scope, self.axis)
        if sole is None:
            stop = ir.minimum(stop, *(values.value(scope, limit) for limit in self.domain.limits))
        else:
            start, end = cursors.segment(scope, sole.path)
            end = scope.let(cursors.name_of(sole.path, "p", "_end"), end)
            if not self._sees_whole(sole):
                start = scope.let(
                    cursors.name_of(sole.path, "p", "_start"),
                    cursors.find(scope, sole.path, start, end, cursors.lowest(scope, sole, ir.ZERO)),
                )
                end = scope.let(
                    cursors.name_of(sole.path, "p", "_stop"),
                    cursors.find(scope, sole.path, start, end, cursors.lowest(scope, sole, stop)),
                )
            stop = end
        stop = scope.let(f"{self.axis.variable}_stop", stop)
        collides = any(known.collides for name, known in scope.refills.items() if name in written(self.loop))
        if grid and (axis := grid.bound.get(self.site.address)):
            counter = scope.unit.var(cursors.name_of(sole.path, "p") if sole else self.axis.variable)
            return scope.emit(ir.For(counter, start, stop, self._turn(scope, counter, []), axis))
        if self.loop.mode == "parallel" and not collides:
            return self._parallel(scope.let("start", start), stop)
        return self._run(scope, start, stop)

    def _sees_whole(self, traversal: Traversal) -> bool:
        """Whether every entry of the walk's segment is in range. A window or a tail would leave some out."""
        scope, axis = self.scope, self.axis
        if not traversal.is_plain:
            return False
        if isinstance(axis, Part) and not axis.is_outer:
            return traversal.path.last.part == "%" and axis.split.outer in scope.bindings.known
        if isinstance(axis, Part):
            return bool(traversal.path.last.part) and scope.least(Affine.of(axis.split.inner)) == ir.ZERO
        return ranges.stop(scope, axis) == scope.fields(traversal.path).extent

    def _enter(
        self,
        scope: Scope,
        iteration: ir.Expr,
        arrive: Callable[[Scope], None],
        body: Body | None = None,
        only: slice = slice(None),
    ) -> None:
        inner, body = scope.child(), body or self.loop.body
        ranges.bind(inner, self.axis, iteration, partition.thread_shares(self.loop))
        arrive(inner)
        shares.pick(inner, self.loop)
        cursors.resolve(inner, self.paths)
        for tensor, distance in self.loop.prefetches:
            prefetch(inner, self.loop, tensor, distance)
        if not all(isinstance(node, Block) for node in body):
            inner.guard(values.condition(inner, self.needed))
        if not any(loop.mode == "vectorize" for loop in (*self.site.loops(), self.loop)):
            values.hoist(inner, self.loop)
        self.lower_body(inner, body, self.site.address, (*self.site.above, self.loop), only)
        scope.emit(*inner.body)

    def _turn(
        self,
        scope: Scope,
        counter: ir.Expr,
        followers: list[Cursor],
        body: Body | None = None,
        only: slice = slice(None),
    ) -> ir.Body:
        """One iteration of a counted loop."""
        inner, sole, iteration = scope.child(), self.domain.sole, counter
        if sole is not None:
            iteration = inner.let(
                self.axis.variable,
                cursors.coordinate_at(inner, sole.path, counter) - inner.least(sole.offset),
            )
            inner.positions[sole.path] = Position(counter, counter + 1)
        for cursor in followers:
            cursor.seek(inner, iteration)

        def arrive(at: Scope) -> None:
            for cursor in followers:
                cursor.arrive(at)

        self._enter(inner, iteration, arrive, body, only)
        return inner.body

    def _run(self, scope: Scope, start: ir.Expr, stop: ir.Expr) -> None:
        loop, sole = self.loop, self.domain.sole
        if self.domain.kind == "merge":
            merged = merge(
                scope, self.axis.variable, self.domain.drivers, self.followers, start, stop, self._enter
            )
            return scope.emit(replace(merged, mode=_MODES.get(loop.mode, "")))
        counter = scope.unit.var(cursors.name_of(sole.path, "p") if sole else self.axis.variable)
        if self.pipelined:
            return self._pipeline(scope, counter, start, stop)
        outer, scope = scope, scope.child()
        followers = []
        if loop.mode != "vectorize":  # cursors and trackers carry state from one iteration to the next
            followers = [Cursor.open(scope, traversal, ir.ZERO) for traversal in self.followers]
            ranges.track_rows(scope, self.axis, start)
        if followers and sole:  # they only move forward
            scope.unit.merged.add(sole.path.owner)
        if loop.first:
            first, empty = scope.child(), scope.child()
            first.emit(
                ir.Section("The first visit overwrites.", self._turn(first, start, followers, loop.first))
            )
            self._count(first, counter, start + 1, stop, followers)
            self.lower_body(empty, loop.otherwise, (*self.site.address, -1), self.site.above)
            scope.emit(*ir.when(ir.less(start, stop), first.body, empty.body))
        elif not loop.mode and not followers and (lookup := lookups.lookup_at(scope, self.site)):
            walking = scope.child()
            self._count(walking, counter, start, stop, [])
            is_skewed, galloping = lookups.gallop(scope, lookup, lambda at, turn: self._turn(at, turn, []))
            scope.emit(*ir.when(ir.Call("sc_unlikely", (is_skewed,), "bool"), galloping, walking.body))
        else:
            self._count(scope, counter, start, stop, followers)
        return outer.emit(*scope.body)

    def _count(
        self, scope: Scope, counter: ir.Var, start: ir.Expr, stop: ir.Expr, followers: list[Cursor]
    ) -> None:
        """The loop itself."""
        mode, axis = _MODES.get(self.loop.mode, ""), self.axis
        block = self.loop.body[0]
        if (
            len(self.loop.body) == 1
            and isinstance(block, Block)
            and block.reassociates
            and axis.variable not in block.target.plain
            and mode != "vector"
        ):
            mode = "fold" if not mode and axis.variable in block.indices else mode
        if (
            isinstance(axis, Part)
            and not axis.is_outer
            and mode == "unroll"
            and ir.constant(stop) is None
            and axis.split.factor
            and not self.domain.sole
        ):
            # A constant bound with an early exit still unrolls, which keeps a tile in registers.
            leave = ir.when(ir.negate(ir.less(counter, stop)), [ir.Jump("break")])
            return scope.emit(
                ir.For(
                    counter,
                    start,
                    ir.Const(axis.split.factor),
                    leave + self._turn(scope, counter, followers),
                    mode,
                )
            )
        if self.domain.sole or not tails.has_tail(scope, self.loop):
            return self._emit_for(scope, counter, start, stop, followers, mode)
        assert isinstance(axis, Part)
        covers_all = start == ir.ZERO and not self.domain.limits and self.loop.mode != "parallel"

        def turn(at: Scope, tile: ir.Expr) -> ir.Body:
            return self._turn(at, tile, followers)

        def count(at: Scope, end: ir.Expr) -> None:
            self._emit_for(at, counter, start, end, followers, mode)

        if covers_all and tails.can_stride(scope, self.site):
            return tails.stride(scope, self.loop, turn)
        return tails.peel(scope, axis, start, None if covers_all else stop, count, turn)

    def _emit_for(
        self, scope: Scope, counter: ir.Var, start: ir.Expr, stop: ir.Expr, followers: list[Cursor], mode: str
    ) -> None:
        trips = ir.constant(stop - start)
        if trips == 1:
            scope.emit(ir.Section("", self._turn(scope, start, followers)))
        elif trips is None or trips > 0:
            loop = ir.For(counter, start, stop, self._turn(scope, counter, followers), mode)
            if mode == "vector" and trips is None:
                most = scope.unit.context.extents[self.axis.variable].value
                loop = replace(loop, most=most, reach=overrun.reach(scope, self.site, self.domain.sole))
            scope.emit(loop)

    def _pipeline(self, scope: Scope, counter: ir.Var, start: ir.Expr, stop: ir.Expr) -> None:
        """Each turn fills the next iteration's copies, and then runs the readers of this one's."""
        names = {buffer.tensor.name for buffer in self.pipelined}
        cut = 1 + max(n for n, node in enumerate(self.loop.body) if names & written(node))
        outer, scope = scope, scope.child()
        start = scope.let("start", start)
        for buffer in self.pipelined:
            memory.allocate(scope, buffer, copies=2)
        body: list[ir.Stmt] = []
        for at, only, runs in (
            (counter + 1, slice(cut), ir.less(counter + 1, stop)),
            (counter, slice(cut, None), ir.less(start - 1, counter)),
        ):
            half = scope.child()
            for buffer in self.pipelined:
                memory.use_copy(half, buffer, ir.remainder(at, 2))
            half.emit(*self._turn(half, at, [], only=only))
            body += ir.when(runs, half.body)
        scope.emit(ir.For(counter, start - 1, stop, tuple(body)))
        outer.emit(*scope.body)

    def _parallel(self, start: ir.Expr, stop: ir.Expr) -> None:
        scope, unit, axis = self.scope, self.scope.unit, self.axis
        is_share = isinstance(axis, Part) and axis.is_outer and axis.split.factor is None
        work = partition.workload(scope, self.loop, axis, self.domain.sole, self.domain.kind != "merge")
        amount = work.before(stop) - work.before(start)
        grain = work.grain * shares.weight(scope, self.loop)
        if isinstance(axis, Part) and is_share:
            whole = partition.workload(scope, self.loop, axis.split.parent)
            amount, grain = (
                whole.before(ranges.stop(scope, axis.split.parent)) - whole.before(ir.ZERO),
                whole.grain,
            )
        streams = [name for name in scope.streams if name in written(self.loop)]
        team = scope.let("team", ir.Call("sc_team", (unit.threads, amount, grain)))
        dynamic = not is_share and (work.is_rough or bool(streams))
        parts = scope.let(
            "parts", ir.select(ir.less(ir.ONE, team), team * _PARTS_PER_THREAD, ir.ONE) if dynamic else team
        )
        for name in streams:
            assembly.add_parts(scope, name, parts)
        cut = [
            borders.allocate(scope, block, index, parts)
            for block in blocks_in(self.loop)
            if not scope.analysis.is_private(block.target.tensor, self.site.address)
            and block.target.tensor not in streams
            and (index := border_index(self.site, block, scope.analysis))
        ]

        part, inner = unit.var("part"), replace(scope.child(), owner=Owner())
        first, last = partition.share(inner, work, start, stop, part, parts)
        for name in streams:
            assembly.open_part(inner, name, part)
        for border in cut:
            borders.open_part(inner, border, self.loop, part, first, last)
        self._run(inner, first, last)
        for name in streams:
            assembly.close_part(inner, name, not self.site.loops(len(scope.analysis.buffers[name].scope)))
        region = ir.Parallel(
            part, parts, team, dynamic, tuple(inner.owner.setup), inner.body, tuple(inner.owner.cleanup)
        )
        scope.emit(region)
        if any(
            isinstance(statement, ir.Jump) and statement.kind == "bail"
            for statement in visit.statements(inner.body)
        ):
            scope.emit(*ir.bail_unless(unit.succeeding))
        for border in cut:
            borders.fix_up(scope, border, parts)
