"""The domain of a loop: an and/or formula over the levels that it can traverse.

The schedule's checks and the lowering both ask here, so they cannot disagree.
"""

from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import field
from functools import cached_property
from typing import Any, Literal, TypeVar

from sparsec.analysis.paths import AccessPath
from sparsec.analysis.presence import with_flags
from sparsec.analysis.repetition import Place, Repeated, arranged, lasting, places
from sparsec.analysis.storage import Buffer, allocate
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Index, Part
from sparsec.ir.blocks.nodes import Address, Function, Loop, Node, Site, blocks_in, tensors_in, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Stored
from sparsec.ir.notation.support import Formula, Support, all_of, any_of
from sparsec.ir.variant import Locality

# Atoms are access paths, `Stored` for the flag of a temporary, and tests of values.
Presence = Formula[AccessPath | Expr]
_Answer = TypeVar("_Answer")
ANYWHERE: Presence = all_of([])
LONG_TILE = 64  # iterations; a shorter tile gains more from a constant length than from a band's limits


@frozen(slots=True)
class Traversal:
    """A cursor over the last level of `path`.

    Iteration `v` concerns the coordinates `(offset + stride * v + r) // block`, for `r` from `low`
    to `high`: the range that inner loops have yet to add.
    """

    path: AccessPath
    stride: int
    offset: Affine
    low: Affine
    high: Affine
    block: int

    @property
    def is_exact(self) -> bool:
        """Whether entries and iterations correspond one to one."""
        return self.stride == self.block == 1 and self.low == self.high == Affine()

    @property
    def is_plain(self) -> bool:
        """Whether the loop's variable is the coordinate itself."""
        return self.is_exact and self.offset == Affine()


@frozen(slots=True)
class Whenever:
    """Every iteration, or none, by a condition that was settled outside the loop."""

    condition: AccessPath | Expr


Driver = Traversal | Band | Whenever


@frozen(slots=True)
class Domain:
    drivers: Formula[Driver]
    limits: Band = Band()
    condition: Presence = field(default=ANYWHERE, compare=False)  # without which the loop need not run

    @property
    def sole(self) -> Traversal | None:
        """The one level whose entries are the iterations, if there is one."""
        only = self.drivers.parts[0] if len(self.drivers.parts) == 1 else None
        return only if isinstance(only, Traversal) and only.is_exact and not only.path.last.repeats else None

    @property
    def kind(self) -> Literal["range", "segment", "merge"]:
        return "range" if self.drivers.always else "segment" if self.sole else "merge"

    @property
    def is_whole(self) -> bool:
        """Whether the loop visits every value of its axis."""
        return self.drivers.always and not self.limits


class Analysis:
    """The storage and the domains of one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.context = function, function.context
        self.sites = [site for nest in function.outermost for site in function.contents(nest).blocks]
        self.writers = {s.block.writes: s for s in self.sites if s.block.computes}
        # By a node's address and id, which stays its own while it is held here.
        self._findings: dict[tuple[Address, int], tuple[Node, dict[Hashable, Any]]] = {}

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return with_flags(self.sites, allocate(self.function), self.context)

    def about(self, site: Site, question: Hashable, answer: Callable[[], _Answer]) -> _Answer:
        """`answer()`, which may depend only on the node at `site`, its buffers and the axes around it.

        It is worked out once for all the functions that agree on those, so a step costs what it changes.
        """
        if (held := self._findings.get(key := (site.address, id(site.node)))) is None:
            axes = [loop.axis for loop in site.loops()]
            counted = (entries.access.tensor for axis in axes for entries in axis.entries)
            subjects = site.node, *axes, *map(self.buffers.get, (*counted, *tensors_in(site.node)))
            place = self.function.inits_placed, site.address
            held = self._findings[key] = site.node, self.context.recall(place, subjects, dict)
        if question not in (findings := held[1]):
            findings[question] = answer()
        known: _Answer = findings[question]
        return known

    @cached_property
    def passed(self) -> list[Input]:
        """The inputs, but for checked operands of which only components are read."""
        inputs, used = self.context.inputs.values(), {a.tensor for s in self.sites for a in s.block.reads}
        used |= {tensor.pattern.owner for tensor in self.context.tensors.values() if tensor.pattern}
        in_parts = {tensor.source.operand for tensor in inputs if tensor.source.component} - used
        return [tensor for tensor in inputs if tensor.name not in in_parts or not tensor.traits.checked]

    @cached_property
    def places(self) -> dict[str, Place]:
        return places((site.block for site in self.sites), self.context)

    def places_in(self, nest: Site) -> set[Place]:
        """Of the tensors that an outermost nest computes for others. It may run only if they agree."""
        every = (lasting(name, self.context) for name in written(nest.node))
        return {self.places.get(name, ()) for name in every if not self.buffers[name].scope} or {()}

    def runs_alone(self, nest: Site) -> bool:
        """Whether an outermost nest is a recurrence or a step from a frontier, which no threads can share."""
        if not isinstance(nest.node, Loop):
            return False
        frontiers = (b for b in blocks_in(nest.node) if b.writes in self.context.frontiers and b.summed)
        return nest.loop.is_recurrent or any(self.context.follows_frontier(b.value) for b in frontiers)

    @cached_property
    def arranged(self) -> tuple[Site | Repeated, ...]:
        """The outermost nests in the order in which they run, inside their `while` loops."""
        return arranged([(nest, max(self.places_in(nest), key=len)) for nest in self.function.outermost])

    def target(self, block: Block) -> Buffer:
        return self.buffers[block.writes]

    def depth(self, block: Block) -> int:
        """How many nodes enclose the allocation of the block's target."""
        return len(self.target(block).scope)

    @cached_property
    def _writes(self) -> dict[str, list[Site]]:
        found: dict[str, list[Site]] = {}
        for site in self.sites:
            found.setdefault(site.block.writes, []).append(site)
        return found

    def writes(self, tensor: str) -> list[Site]:
        """All the blocks that write `tensor`, its inits too."""
        return self._writes.get(tensor, [])

    def readers(self, tensor: str) -> list[Site]:
        return [site for site in self.sites if site.block.reads_of(tensor)]

    def path(self, access: Access) -> AccessPath | None:
        if (buffer := self.buffers[access.tensor]).layout is None:
            return None
        return self.context.recall(AccessPath, (buffer, access), lambda: buffer.path(access))

    def paths(self, *within: Node) -> list[AccessPath]:
        every = (access for block in blocks_in(*within) for access in block.accesses)
        return list(dict.fromkeys(path for access in every if (path := self.path(access))))

    def unordered(self, reads: Iterable[Access]) -> set[Variable]:
        """The indices that a raw operand among `reads` gives in any order, and perhaps more than once."""
        raw = (self.path(access) for access in reads if self.context[access].is_raw)
        return {index for path in raw if path for index in path.sparse_variables}

    def locality(self, path: AccessPath) -> Locality:
        """Of the last level of `path`."""
        owner = self.context.tensors[path.owner]
        known = owner.traits.localities if isinstance(owner, Input) else ()
        return known[len(path.steps) - 1] if known else "scattered"

    def is_private(self, tensor: str, address: Address) -> bool:
        """Whether each iteration of the loop at `address` has a `tensor` of its own."""
        return self.buffers[tensor].scope[: len(address)] == address

    def ignores_rows(self, rows: Collection[Variable], path: AccessPath, blocks: Iterable[Block]) -> bool:
        """Whether `blocks` use the indices `rows` only on their way to an entry of `path`."""
        for block in blocks:
            coordinates = (node for node in nodes.walk(*block.expressions) if isinstance(node, Coordinate))
            used = {*nodes.free_indices(*coordinates)}
            for access in block.accesses:
                used.update(nodes.free_indices(access) if self.path(access) != path else ())
            if not used.isdisjoint(rows) or self.target(block).is_assembled:
                return False
        return True

    def presence(self, formula: Support) -> Presence:
        def atom(test: Expr) -> Expr | Presence:
            if not isinstance(test, Stored):
                return test
            pattern, has_flags = (
                self._pattern(test.access),
                self.buffers[test.access.tensor].flags is not None,
            )
            return all_of([pattern, test] if has_flags else [pattern])

        return formula.map(atom)

    def _pattern(self, access: Access) -> Presence:
        path = self.path(access)
        return all_of([path]) if path and (path := path.trimmed()).steps else ANYWHERE

    def home(self, block: Block) -> Presence:
        """The points at which the block's target has an element: all, unless it borrows a pattern."""
        return ANYWHERE if self.buffers[block.writes].is_assembled else self._pattern(block.target)

    def needed(self, site: Site) -> Presence:
        """Where the body of the loop at `site` has an effect, in terms that hold before that body runs."""
        return self.about(site, Analysis.needed, lambda: self._needed(site))

    def _needed(self, site: Site) -> Presence:
        if site.loop.is_sequential:  # every step writes its states, wherever those have room
            return all_of(self.home(b) for b in blocks_in(site.node) if self.context[b.target].is_state)
        blocks = [b for b in blocks_in(site.node) if not self.is_private(b.writes, site.address)]
        changing = written(site.node)
        return any_of(self._active(block, site.address, changing) for block in blocks)

    def _active(self, block: Block, address: Address, changing: set[str]) -> Presence:
        fills = self.function.inits_placed and block.init is not None
        return all_of(
            [self.home(block), ANYWHERE if fills else self._where_present(block, address, changing)]
        )

    def _where_present(self, block: Block, address: Address, changing: set[str]) -> Presence:
        """Where a block's value can be present. For a tensor that is `changing`, its producer tells."""

        def atom(test: Expr) -> Expr | Presence:
            inner = [a for a in nodes.accesses(test) if a.tensor in changing]
            if not inner:
                return self.presence(all_of([test]))
            if not isinstance(test, Stored) or inner != [test.access]:
                return ANYWHERE
            producer = self.writers[test.access.tensor].block
            same = producer.target == test.access and self.is_private(test.access.tensor, address)
            if not same:
                return ANYWHERE
            return all_of([self.home(producer), self._where_present(producer, address, changing)])

        return self.context.support(block.value).map(atom)

    def domain(self, site: Site, needed: Presence | None = None) -> Domain:
        """For the points that are `needed`; by default, those at which its body has an effect."""
        return self.about(site, needed, lambda: self._domain(site, needed or self.needed(site)))

    def _domain(self, site: Site, needed: Presence) -> Domain:
        axis, before = site.loop.axis, site.bindings()
        drivers: Formula[Driver] = needed.map(lambda atom: self._driver(atom, axis, before))
        settled: dict[Driver, AccessPath | Expr] = {
            d: d.condition for d in drivers.atoms() if isinstance(d, Whenever)
        }
        # In `(A[i,j] + (i == j)) * X[j,k]`, the union is decided before the loop over k, which is so a range.
        unions = [drivers] if drivers.is_union else [p for p in drivers.parts if isinstance(p, Formula)]
        decided = [union for union in unions if union.parts and all(d in settled for d in union.atoms())]
        condition: Presence = all_of(union.map(settled.__getitem__) for union in decided)
        if drivers in decided:
            return Domain(all_of([]), condition=condition)
        if drivers.is_union:
            hull = _hull(drivers)
            return Domain(all_of([]), hull) if hull else Domain(drivers)
        # What the whole formula requires is tested outside the loop, or ends it.
        limits = Band.common(part for part in drivers.parts if isinstance(part, Band))
        kept = [
            part for part in drivers.parts if not isinstance(part, Band | Whenever) and part not in decided
        ]
        # A segment is read to its end, unless so little of it is wanted that a search pays.
        owners = (self.context.tensors[part.path.owner] for part in kept if isinstance(part, Traversal))
        is_thin = limits.is_thin and not limits.spans_an_extent
        if kept and is_thin and not any(owner.is_raw for owner in owners):
            return Domain(all_of([*kept, limits]), condition=condition)
        return Domain(all_of(kept), limits, condition)

    def _driver(self, atom: AccessPath | Expr, axis: Axis, before: Bindings) -> Driver | Formula[Driver]:
        if isinstance(atom, AccessPath):
            known = atom.known(before)
            traversal = self.traversal(atom, axis, before)
            if traversal is not None and not traversal.path.last.level.is_dense:
                return traversal
            return Whenever(known.trimmed()) if known.trimmed().steps else all_of([])
        if before.knows(*nodes.free_indices(atom)):
            return Whenever(atom)
        is_tile = (
            isinstance(axis, Part) and not axis.is_outer and (axis.split.factor or LONG_TILE) >= LONG_TILE
        )
        is_whole = isinstance(axis.parents[0] if is_tile else axis, Index)
        if not is_whole or not before.bind(axis).knows(*axis.roots, *nodes.free_indices(atom)):
            return all_of([])
        first, _ = before.opening(axis).separate(Affine.of(axis.roots[0]))
        return bounds.band(axis.roots[0], atom).counted_from(first) or all_of([])

    def settled(self, site: Site, needed: Presence) -> list[Expr]:
        """The tests that hold in every iteration of a range, since its limits see to them."""
        axis, tests = site.loop.axis, (atom for atom in needed.required if not isinstance(atom, AccessPath))
        limiting = (test for test in tests if isinstance(self._driver(test, axis, site.bindings()), Band))
        return [test for test in limiting if bounds.is_exact(axis.roots[0], test)]

    def traversal(self, path: AccessPath, axis: Axis, before: Bindings) -> Traversal | None:
        """How a loop over `axis` moves along the first level of `path` that is not yet fixed."""
        length = len(path.known(before).steps) + 1
        if length > len(path.steps):
            return None
        step, bindings = path.steps[length - 1], before.opening(axis)
        half = step.half(bindings)
        if not isinstance(step.subscript, Affine) or (step.part == "%" and half is None):
            return None
        offset, free = bindings.separate(Affine.of(half) if half else step.subscript)
        stride = free.coefficient(axis.variable)
        rest = free - Affine.of(axis.variable) * stride
        if stride <= 0 or not all(variable in self.context.extents for variable in rest.variables):
            return None
        low, high = rest.span(self.context.extents)
        return Traversal(path.prefix(length), stride, offset, low, high, 1 if half else step.block)

    def followers(self, site: Site, sole: Traversal | None, before: Bindings) -> list[Traversal]:
        """The sparse levels, but for its `sole` driver, whose cursors can move along with a loop."""
        axis, changing = site.loop.axis, written(site.node)
        if axis.is_reversed:  # they only move forward
            return []
        after = before.bind(axis)
        paths = (path for path in self.paths(site.node) if path.owner not in changing)
        every = dict.fromkeys(filter(None, (self.traversal(path, axis, before) for path in paths)))
        sparse = (t for t in every if t != sole and not t.path.last.level.is_dense)
        return [traversal for traversal in sparse if traversal.path.last.is_known(after)]

    def skips(self, site: Site, block: Block) -> bool:
        """Whether the loop at `site` passes over elements that the target of `block` has room for."""
        domain = self.domain(site)
        return bool(domain.limits) or domain != self.domain(site, self.home(block))


def _hull(union: Formula[Driver]) -> Band | None:
    """One band around those of `union`, if they lie side by side as the points of a stencil do."""
    groups = [part.parts if isinstance(part, Formula) else (part,) for part in union.parts]
    bands = [Band.common(band for band in group if isinstance(band, Band)).fixed for group in groups]
    ends = [band for band in bands if band is not None]
    if not ends or len(ends) < len(bands) or any((start - ends[0][0]).value is None for start, _ in ends):
        return None
    start = min((start for start, _ in ends), key=lambda start: start.constant)
    width = max(other.constant + length for other, length in ends) - start.constant
    is_compact = width <= 2 * sum(length for _, length in ends)
    return Band((Coordinate(start),), (Coordinate(start + width),)) if is_compact else None
