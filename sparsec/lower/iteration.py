"""Lowers one loop: over a range, over the entries of a segment, or as a merge of several."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from sparsec.analysis.domains import Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Entries, Part
from sparsec.ir.blocks.nodes import Site, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation.nodes import Stored
from sparsec.ir.notation.support import all_of
from sparsec.lower import cursors, lookups, overrun, partition, ranges, values
from sparsec.lower.cursors import Cursor
from sparsec.lower.merge import Arrive, Merge
from sparsec.lower.pairs import PairMerge, pair_of
from sparsec.lower.parallel import lower_parallel
from sparsec.lower.prefetch import prefetch
from sparsec.lower.scope import Position, Scope
from sparsec.lower.strides import sift, strided_of
from sparsec.lower.writers import partials
from sparsec.lower.writers.base import Writer
from sparsec.lower.writers.dense import DenseWriter
from sparsec.lower.writers.grid import shuffle

_WIDEST_STENCIL = 16
_MODES = {"vectorize": ir.Mode.VECTOR, "unroll": ir.Mode.UNROLL}

LowerBody = Callable[[Scope, Sequence[Site]], None]


class Iteration:
    """A counted loop runs a counter: the coordinate of a range, or the position of a segment.

    `writers` are those of the tensors that it writes.
    """

    def __init__(self, scope: Scope, site: Site, writers: Sequence[Writer], lower_body: LowerBody) -> None:
        self.site, self.loop, self.axis, analysis = site, site.loop, site.loop.axis, scope.analysis
        self.writers, self.lower_body = writers, lower_body
        self.needed = analysis.needed(site)
        self.domain = analysis.domain(site)
        self.sole, self.paths = self.domain.sole, analysis.paths(self.loop)
        self.followers = analysis.followers(site, self.sole, scope.bindings)

    def lower(self, scope: Scope) -> None:
        grid, address = scope.unit.grid, self.site.address
        if grid and grid.folded(self.site):
            shuffle(scope, grid, self.site)
            return scope.emit(*self._iteration(scope, ir.ZERO))
        if not (grid or self.loop.otherwise or self.loop.mode):  # the loops around it may have other work
            tests = (atom for atom in self.needed.required if not isinstance(atom, AccessPath | Stored))
            scope.guard(values.condition(scope, all_of(tests)))
        if not (grid or self.loop.otherwise or self.loop.mode == "parallel"):
            scope.guard(values.condition(scope, self.domain.condition))
        start, stop = self._bounds(scope)
        stop = scope.let(f"{self._counter().name}_stop", stop)
        if grid and address in grid.bound:
            counter = self._counter()
            body = self._iteration(scope, counter)
            return scope.emit(ir.Strided(counter, start, stop, body, axis=grid.bound[address]))
        shared = [writer for writer in self.writers if not scope.analysis.is_private(writer.name, address)]
        if self.loop.mode == "parallel" and all(writer.allows_threads for writer in shared):
            bounds = scope.let("start", start), stop
            return lower_parallel(scope, self.site, self.domain, shared, bounds, self._run)
        return self._run(scope, start, stop)

    def _counter(self) -> ir.Var:
        return ir.Var(cursors.name_of(self.sole.path, "p") if self.sole else self.axis.name)

    def _bounds(self, scope: Scope) -> tuple[ir.Expr, ir.Expr]:
        sole, stop = self.sole, ranges.stop(scope, self.axis)
        if sole is None:
            limits = self.domain.limits
            starts, stops = (
                [values.value(scope, end) for end in ends] for ends in (limits.starts, limits.stops)
            )
            start = ir.maximum(partials.first_iteration(scope, self.loop), *starts)
            return scope.let(f"{self.axis.name}_start", start), ir.minimum(stop, *stops)
        start, end = cursors.segment(scope, sole.path)
        end = scope.let(cursors.name_of(sole.path, "p", "_end"), end)
        if self._sees_whole(scope, sole):
            return start, end
        start = cursors.find(scope, sole.path, start, end, cursors.lowest(scope, sole, ir.ZERO))
        start = scope.let(cursors.name_of(sole.path, "p", "_start"), start)
        return start, cursors.find(scope, sole.path, start, end, cursors.lowest(scope, sole, stop))

    def _sees_whole(self, scope: Scope, traversal: Traversal) -> bool:
        """Whether every entry of the segment is in range. A window or a tail would leave some out."""
        axis, path = self.axis, traversal.path
        if not traversal.is_plain:
            return False
        if not isinstance(axis, Part):
            return ranges.stop(scope, axis) == scope.fields(path).extent
        owner, split = scope.context.tensors[path.owner], axis.split
        dimension = owner.shape[owner.layout.slots[len(path.steps) - 1].dimension]
        if not path.last.part or scope.context.extents[split.parent.variable] != dimension:
            return False
        if axis.is_outer:
            return scope.least(Affine.of(split.inner)) == ir.ZERO
        return path.last.part == "%" and split.outer in scope.bindings.known

    def _run(self, outer: Scope, start: ir.Expr, stop: ir.Expr) -> None:
        """The iterations from `start` to `stop`, in order."""
        scope, loop = outer.child(), self.loop
        own = (w for w in self.writers if isinstance(w, DenseWriter) and w.buffer.scope == self.site.address)
        pipelined = [writer for writer in own if writer.buffer.tensor.double_buffered]
        if self.domain.kind == "merge":
            if loop.mode in _MODES:
                scope.emit(ir.Comment(f"{loop.mode}: left to the C compiler, as a merge has no known length"))
            self._merged(scope, start, stop)
        elif pipelined:
            self._pipeline(scope, pipelined, scope.let("start", start), stop)
        else:
            lookup = lookups.lookup_at(scope, self.site)
            with self._at_most(scope, stop - start if self.sole else None, may_skip=lookup is not None):
                self._counted(scope, start, stop, lookup)
        outer.emit(*scope.body)

    def _merged(self, scope: Scope, start: ir.Expr, stop: ir.Expr) -> None:
        drivers, pair = self.domain.drivers, pair_of(self.domain, self.loop)
        # The threads of a GPU would take the branches in turn.
        if pair and set(self.followers) <= set(pair) and not scope.unit.grid:
            paired = PairMerge(scope, pair, drivers.is_union, start, stop)
            with self._at_most(scope, paired.most_iterations, may_skip=not drivers.is_union):
                scope.emit(*paired.loops(scope, self._enter))
        elif (
            (strided := strided_of(self.domain)) and set(self.followers) <= {strided} and not scope.unit.grid
        ):
            cursor = Cursor.open(scope, strided, start).until(scope, stop)
            with self._at_most(scope, cursor.end - cursor.position, may_skip=False):
                scope.emit(sift(scope, self.axis.name, cursor, self._enter))
        else:
            merge = Merge(scope, self.axis.name, drivers, self.followers, start)
            with self._at_most(
                scope, merge.most_iterations, may_skip=not (drivers.is_union and merge.is_stepping)
            ):
                scope.emit(merge.loop(scope, stop, self._enter))

    @contextmanager
    def _at_most(self, scope: Scope, iterations: ir.Expr | None, may_skip: bool) -> Iterator[None]:
        """Tell the writers, where stored entries bound the length of the loop."""
        with ExitStack() as around:
            if iterations is not None:
                for writer in self.writers:
                    around.enter_context(writer.run(scope, self.site, iterations, may_skip))
            yield

    def _counted(self, scope: Scope, start: ir.Expr, stop: ir.Expr, lookup: lookups.Lookup | None) -> None:
        loop, followers = self.loop, []
        if loop.mode != "vectorize":  # cursors and rows carry state from one iteration to the next
            followers = [Cursor.open(scope, traversal, ir.ZERO) for traversal in self.followers]
            ranges.track_rows(scope, self.axis, start)
        if followers and self.sole:  # they only move forward
            scope.unit.merged.add(self.sole.path.owner)
        if self.axis.is_reversed:
            inner, step = scope.child(), ir.Var("step")
            counter = inner.let(self._counter().name, stop - 1 - step)
            inner.emit(*self._iteration(inner, counter))
            scope.emit(ir.For(step, ir.ZERO, stop - start, inner.body, _MODES.get(loop.mode, ir.Mode.SERIAL)))
        elif loop.first:
            first, empty = (
                self._iteration(scope, start, followers, self.site.children(loop.first)),
                scope.child(),
            )
            self.lower_body(empty, self.site.instead)
            rest = self._for(scope, start + 1, stop, followers)
            visits = ir.Comment("The first visit overwrites."), *first, rest
            scope.emit(*ir.when(ir.less(start, stop), visits, empty.body))
        elif not loop.mode and not followers and lookup:
            is_skewed, galloping = lookups.gallop(scope, lookup, self._iteration)
            plain = self._for(scope, start, stop, [])
            scope.emit(ir.If(ir.apply(ir.UNLIKELY, is_skewed), galloping, (plain,)))
        elif not loop.mode and not followers and (width := self._stencil()):
            # Away from the borders it has a constant length, so the C compiler settles the tests inside.
            low = values.value(scope, self.domain.limits.starts[0])
            whole = replace(self._for(scope, low, low + width, []), mode=ir.Mode.UNROLL, most=width)
            stops = (
                ranges.stop(scope, self.axis),
                *(values.value(scope, end) for end in self.domain.limits.stops),
            )
            cuts = ir.less(low, ir.ZERO), *(ir.less(end, low + width) for end in stops)
            is_inside = ir.both(*map(ir.negate, cuts))
            scope.emit(ir.If(ir.apply(ir.LIKELY, is_inside), (whole,), (self._for(scope, start, stop, []),)))
        else:
            scope.emit(self._for(scope, start, stop, followers))

    def _stencil(self) -> int | None:
        """The width of the loop's band, if that is a small constant and no other loop lies inside."""
        band = self.domain.limits
        is_innermost = all(isinstance(node, Block) for node in self.loop.body)
        fixed = band.fixed if is_innermost and self.domain.kind == "range" and len(band.starts) == 1 else None
        return fixed[1] if fixed and 1 < fixed[1] <= _WIDEST_STENCIL else None

    def _for(self, scope: Scope, start: ir.Expr, stop: ir.Expr, followers: Sequence[Cursor]) -> ir.For:
        """The loop itself, with what the passes need to know about it."""
        axis, counter, mode = self.axis, self._counter(), _MODES.get(self.loop.mode, ir.Mode.SERIAL)
        match self.loop.body:
            case (Block(reassociates=True) as block,) if (
                mode is ir.Mode.SERIAL and axis.variable in block.indices
            ):
                mode = mode if axis.variable in block.target.plain else ir.Mode.FOLD
        loop = ir.For(counter, start, stop, self._iteration(scope, counter, followers), mode)
        if mode is ir.Mode.VECTOR:
            most = scope.context.extents[axis.variable].value
            loop = replace(loop, most=most, reach=overrun.reach(scope, self.site, self.sole))
        if self.sole or not isinstance(axis, Part) or not (split := axis.split).factor:
            return loop
        if not axis.is_outer:
            return replace(loop, most=split.factor) if mode is ir.Mode.UNROLL else loop
        extent = ranges.stop(scope, split.parent)
        is_begun = split.inner in (*scope.bindings.known, *scope.bindings.splits)
        if is_begun or ranges.divides(scope, split, extent):
            return loop
        is_all = start == ir.ZERO and not self.domain.limits and self.loop.mode != "parallel"
        entries = split.parent if isinstance(split.parent, Entries) else None
        origin = ranges.span(scope, entries)[0] if entries and len(entries.axes) == 1 else None
        return ir.Tiles(**vars(loop), extent=extent, size=split.factor, is_all=is_all, origin=origin)

    def _pipeline(self, scope: Scope, writers: Sequence[DenseWriter], start: ir.Expr, stop: ir.Expr) -> None:
        """Each iteration fills the next one's copies, and then runs the readers of its own."""
        counter, children, names = self._counter(), self.site.children(), {writer.name for writer in writers}
        cut = 1 + max(n for n, node in enumerate(self.loop.body) if names & written(node))
        for writer in writers:
            writer.allocate(scope, copies=2)

        def half(at: ir.Expr, runs: ir.Expr, children: Sequence[Site]) -> ir.Body:
            inner = scope.child()
            for writer in writers:
                writer.use_copy(inner, ir.remainder(at, 2))
            return ir.when(runs, inner.body + self._iteration(inner, at, (), children))

        fill = half(counter + 1, ir.less(counter + 1, stop), children[:cut])
        use = half(counter, ir.less(start - 1, counter), children[cut:])
        scope.emit(ir.For(counter, start - 1, stop, fill + use))

    def _iteration(
        self, scope: Scope, counter: ir.Expr, followers: Sequence[Cursor] = (), children: Sequence[Site] = ()
    ) -> ir.Body:
        """The body of a counted loop, for one value of its counter."""
        inner, sole, value = scope.child(), self.sole, counter
        if sole is not None:
            coordinate = cursors.coordinate_at(inner, sole.path, counter)
            value = inner.let(self.axis.name, coordinate - inner.least(sole.offset))
            inner.positions[sole.path] = Position(counter, counter + 1)
        for cursor in followers:
            cursor.seek(inner, value)

        def arrive(at: Scope) -> None:
            for cursor in followers:
                cursor.arrive(at)

        self._enter(inner, value, arrive, children)
        return inner.body

    def _enter(self, scope: Scope, value: ir.Expr, arrive: Arrive, children: Sequence[Site] = ()) -> None:
        """Bind the axis to `value`, and lower `children`, which are by default the loop's body."""
        inner = scope.child()
        ranges.bind(inner, self.axis, value, partition.thread_ranges(self.loop))
        if self.domain.kind == "range" and self.domain.limits:
            inner.facts.update(scope.analysis.settled(self.site, self.needed))
        arrive(inner)
        partials.pick_copies(inner, self.loop)
        cursors.resolve(inner, self.paths)
        for tensor, distance in self.loop.prefetches:
            prefetch(inner, self.loop, tensor, distance, self.writers)
        if not all(isinstance(node, Block) for node in self.loop.body):
            inner.guard(values.condition(inner, self.needed))
        if not any(loop.mode == "vectorize" for loop in (*self.site.loops(), self.loop)):
            values.hoist(inner, self.loop)
        self.lower_body(inner, children or self.site.children())
        inner.emit(*ir.when(self._is_settled(inner, value), [ir.Break()]))
        scope.emit(*inner.body)

    def _is_settled(self, scope: Scope, coordinate: ir.Expr) -> ir.Expr:
        """Whether the loop is a search that has found its element, so that no later iteration matters."""
        loop, index = self.loop, self.axis.variable
        is_plain = not (loop.mode or loop.first or scope.unit.grid or self.axis.is_reversed)
        match loop.body:
            case (Block(init=None) as block,) if is_plain and block.searches(index):
                if not scope.analysis.buffers[block.writes].is_assembled:
                    found = values.cell(scope, block.target)
                    is_least = ir.equal(values.combine(block.monoid, found.value, coordinate), found.value)
                    return ir.both(found.is_present, is_least)
        return ir.FALSE
