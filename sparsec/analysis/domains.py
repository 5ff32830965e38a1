"""The domain of a loop: an and/or formula over the levels that it can walk.

The schedule's checks and the lowering both ask here, so they cannot disagree.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from sparsec.analysis.paths import Route
from sparsec.analysis.presence import with_flags
from sparsec.analysis.storage import Buffer, allocate
from sparsec.formats.locality import Locality
from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Axis, Bindings, is_scan
from sparsec.ir.blocks.nodes import Function, Node, Path, Site, block_sites, blocks_in, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Stored
from sparsec.ir.notation.support import Formula, Support, all_of, any_of

# Atoms are routes, `Stored` for the flag of a temporary, and tests of values.
Presence = Formula[Route | Expr]
ANYWHERE: Presence = all_of([])
_BOUNDS = (algebra.LESS, algebra.LESS_EQUAL, algebra.GREATER, algebra.GREATER_EQUAL, algebra.EQUAL)


@dataclass(frozen=True, slots=True)
class Walk:
    """A cursor over the last level of `route`.

    Iteration `v` concerns the coordinates `(offset + stride * v + r) // block`, for `r` from `low`
    to `high`: the range that inner loops have yet to add.
    """

    route: Route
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


@dataclass(frozen=True, slots=True)
class Below:
    """The iterations before `limit`, or if `only_last`, just the last of those."""

    limit: Expr
    only_last: bool = False


@dataclass(frozen=True, slots=True)
class Whenever:
    """Every iteration, or none, by a condition that was settled outside the loop."""

    condition: Route | Expr


Driver = Walk | Below | Whenever


@dataclass(frozen=True, slots=True)
class Domain:
    drivers: Formula[Driver]
    limits: tuple[Expr, ...] = ()

    @property
    def sole(self) -> Walk | None:
        """The one level whose entries are the iterations, if there is one."""
        only = self.drivers.parts[0] if len(self.drivers.parts) == 1 else None
        return only if isinstance(only, Walk) and only.is_exact and not only.route.last.repeats else None

    @property
    def kind(self) -> Literal["range", "segment", "merge"]:
        return "range" if self.drivers.always else "segment" if self.sole else "merge"


class Analysis:
    """The storage and the domains of one function."""

    def __init__(self, function: Function) -> None:
        self.function, self.context = function, function.context
        self.sites = block_sites(function.body)
        self.writers = {s.block.target.tensor: s for s in self.sites if s.block.role in ("compute", "helper")}

    @cached_property
    def buffers(self) -> dict[str, Buffer]:
        return with_flags(self.function, allocate(self.function))

    def route(self, access: Access) -> Route | None:
        return self.buffers[access.tensor].route(access)

    def routes(self, *within: Node) -> list[Route]:
        every = (access for block in blocks_in(*within) for access in nodes.accesses(*block.expressions))
        return list(dict.fromkeys(route for access in every if (route := self.route(access))))

    def locality(self, route: Route) -> Locality:
        """Of the last level of `route`."""
        known = self.context.tensors[route.owner].localities
        return known[len(route.steps) - 1] if known else "scattered"

    def is_private(self, tensor: str, path: Path) -> bool:
        """Whether each iteration of the loop at `path` has a `tensor` of its own."""
        return self.buffers[tensor].scope[: len(path)] == path

    def presence(self, formula: Support) -> Presence:
        def atom(test: Expr) -> Expr | Presence:
            if not isinstance(test, Stored):
                return test
            return all_of(
                [self._pattern(test.access), *[test] * (self.buffers[test.access.tensor].flags is not None)]
            )

        return formula.map(atom)

    def _pattern(self, access: Access) -> Presence:
        route = self.route(access)
        return all_of([route.trimmed()]) if route and route.trimmed().steps else ANYWHERE

    def home(self, block: Block) -> Presence:
        """Where the target has room."""
        return ANYWHERE if self.buffers[block.target.tensor].is_assembled else self._pattern(block.target)

    def needed(self, site: Site) -> Presence:
        """Where the body of the loop at `site` has an effect, in terms that hold before that body runs."""
        blocks = [b for b in blocks_in(site.node) if not self.is_private(b.target.tensor, site.path)]
        changing = written(site.node)
        return any_of(self._active(block, site.path, changing) for block in blocks)

    def _active(self, block: Block, path: Path, changing: set[str]) -> Presence:
        fills = self.function.inits_placed and block.init is not None
        return all_of([self.home(block), ANYWHERE if fills else self._foreseen(block, path, changing)])

    def _foreseen(self, block: Block, path: Path, changing: set[str]) -> Presence:
        """Where a block's value can be present. A temporary's domain is its producer's."""

        def atom(test: Expr) -> Expr | Presence:
            inner = [a for a in nodes.accesses(test) if a.tensor in changing]
            if not inner:
                return self.presence(all_of([test]))
            if not isinstance(test, Stored) or inner != [test.access]:
                return ANYWHERE
            producer = self.writers[test.access.tensor].block
            same = producer.target == test.access and self.is_private(test.access.tensor, path)
            return (
                all_of([self.home(producer), self._foreseen(producer, path, changing)]) if same else ANYWHERE
            )

        return self.context.support(block.value).map(atom)

    def domain(self, site: Site, needed: Presence | None = None) -> Domain:
        axis, before = site.loop.axis, site.bindings()
        needed = self.needed(site) if needed is None else needed
        if is_scan(axis):  # every step writes its slices
            return Domain(all_of([]))
        drivers: Formula[Driver] = needed.map(lambda atom: self._driver(atom, axis, before))
        if drivers.is_union:
            return Domain(drivers)
        # What the whole formula requires is tested outside the loop, or ends it.
        ends = [part for part in drivers.parts if isinstance(part, Below) and not part.only_last]
        kept = (part for part in drivers.parts if part not in ends and not isinstance(part, Whenever))
        return Domain(all_of(kept), tuple(end.limit for end in ends))

    def _driver(self, atom: Route | Expr, axis: Axis, before: Bindings) -> Driver | Formula[Driver]:
        if isinstance(atom, Route):
            known = atom.known(before)
            walk = self.walk(atom, axis, before)
            if walk is not None and not walk.route.last.level.is_dense:
                return walk
            return Whenever(known.trimmed()) if known.trimmed().steps else all_of([])
        if before.knows(*nodes.free_indices(atom)):
            return Whenever(atom)
        for left, right in (
            (nodes.children(atom), nodes.children(atom)[::-1]) if nodes.is_call(atom, *_BOUNDS) else ()
        ):
            assert isinstance(atom, Apply)
            is_upper = (left is atom.arguments[0]) == (atom.operator in (algebra.LESS, algebra.LESS_EQUAL))
            is_equal = atom.operator == algebra.EQUAL
            if (
                left == Coordinate(Affine.of(axis.name))
                and before.knows(*nodes.free_indices(right))
                and (is_upper or is_equal)
            ):
                limit = nodes.apply(algebra.MINIMUM, right, Coordinate(self.context.extents[axis.name]))
                inclusive = atom.operator not in (algebra.LESS, algebra.GREATER)
                return Below(
                    nodes.apply(algebra.ADD, limit, nodes.literal(1, "int64")) if inclusive else limit,
                    is_equal,
                )
        return all_of([])

    def walk(self, route: Route, axis: Axis, before: Bindings) -> Walk | None:
        """How a loop over `axis` moves along the first level of `route` that is not yet fixed."""
        length = len(route.known(before).steps) + 1
        if length > len(route.steps):
            return None
        step, bindings = route.steps[length - 1], before.opening(axis)
        half = step.half(bindings)
        if not isinstance(step.subscript, Affine) or (step.part == "%" and half is None):
            return None
        offset, free = bindings.separate(Affine.of(half) if half else step.subscript)
        stride = free.coefficient(axis.name)
        rest = free - Affine.of(axis.name) * stride
        if stride <= 0 or not all(name in self.context.extents for name in rest.names):
            return None
        return Walk(
            route.prefix(length), stride, offset, *rest.span(self.context.extents), 1 if half else step.block
        )

    def skips(self, site: Site, block: Block) -> bool:
        """Whether the loop at `site` passes over elements that the target of `block` has room for."""
        return replace(self.domain(site), limits=()) != self.domain(site, self.home(block)) or bool(
            self.domain(site).limits
        )
