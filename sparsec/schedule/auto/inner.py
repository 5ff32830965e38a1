"""One block as the rules for innermost loops see it."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from sparsec.analysis import regions
from sparsec.analysis.domains import Domain
from sparsec.analysis.storage import Buffer
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, loop_sites
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import LEAST_LANES
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.step import Step
from sparsec.schedule.steps.loops import split

SMALL_BLOCK = 64  # dense iterations that are worth writing out


@frozen
class Nest:
    """One block, and the loops around it that hold nothing else."""

    draft: Draft
    site: Site

    @staticmethod
    def of(draft: Draft, block: str) -> Nest:
        return Nest(draft, draft.state.block(block))

    @property
    def now(self) -> Nest:
        """The same block, after the steps that have been taken since."""
        return Nest.of(self.draft, self.block.name)

    @property
    def block(self) -> Block:
        return self.site.block

    @property
    def buffer(self) -> Buffer:
        """Of the block's target."""
        return self.draft.analysis.target(self.block)

    @cached_property
    def own(self) -> list[Loop]:
        found: list[Loop] = []
        for node in reversed(self.site.above):
            if not isinstance(node, Loop) or len(blocks_in(node)) > 1 or node.is_sequential:
                break
            found.insert(0, node)
        return found

    @property
    def lanes(self) -> int:
        return self.draft.variant.target.lanes(self.block.target.dtype)

    @property
    def registers(self) -> int:
        return self.draft.variant.target.vector_registers

    @property
    def scatters(self) -> bool:
        return regions.scatters(self.block.target, self.draft.state.context)

    def ref(self, loop: Loop | str) -> LoopName:
        return self.draft.ref(self.site, loop)

    def in_order(self, loops: Iterable[Loop]) -> Step:
        return self.draft.in_order(self.site, loops)

    def split(self, loop: Loop, factor: int) -> tuple[Step, LoopName, LoopName]:
        """The step, and the names of the loops that it makes."""
        outer, inner = self.draft.halves(self.site, loop)
        return split(self.ref(loop), outer, inner, factor), self.ref(outer), self.ref(inner)

    def domain(self, loop: Loop) -> Domain:
        return self.draft.analysis.domain(self.site.ancestor(self.site.depth_of(loop.axis)))

    def kind(self, loop: Loop) -> str:
        return self.domain(loop).kind

    def extent(self, loop: Loop) -> int | None:
        return self.draft.state.context.extents[loop.axis.variable].value

    def is_spatial(self, loop: Loop) -> bool:
        return regions.is_spatial(loop.axis, self.block.target, self.draft.state.context)

    def stores_along(self, loop: Loop) -> bool:
        """Whether each iteration has a place of its own, in an array that is there before the loop."""
        return self.is_spatial(loop) and not self.buffer.is_assembled

    def moves_target(self, loop: Loop) -> bool:
        return loop.axis.moves(self.block.target)

    def is_dense(self, loop: Loop) -> bool:
        """Whether the loop is a range that no sparse level depends on."""
        before, paths = (
            self.site.bindings(self.site.depth_of(loop.axis)),
            self.draft.analysis.paths(self.block),
        )
        pending = (step for path in paths for step in path.trimmed().steps[len(path.known(before).steps) :])
        sparse = {variable for step in pending for variable in nodes.variables_of(step.subscript)}
        is_whole = self.kind(loop) == "range" and not self.domain(loop).limits.is_thin
        return is_whole and not loop.axis.entries and sparse.isdisjoint(loop.axis.roots)

    def has_followers(self, loop: Loop) -> bool:
        """Whether cursors move along with it. In chunks or lanes, each entry would search instead."""
        site = self.site.ancestor(self.site.depth_of(loop.axis))
        return bool(self.draft.analysis.followers(site, self.domain(loop).sole, site.bindings()))

    def is_flat(self, loop: Loop) -> bool:
        """Whether the loop runs through the entries of several rows, and does not heed where those end."""
        fused = next((entries for entries in loop.axis.entries if len(entries.axes) > 1), None)
        path = fused and self.draft.analysis.path(fused.access)
        return bool(fused and path and self.draft.analysis.ignores_rows(fused.roots[:-1], path, [self.block]))

    def is_list(self, loop: Loop) -> bool:
        """Whether the loop runs through a list of coordinates, in which each entry names its own row."""
        fused = (entries.access for entries in loop.axis.entries if len(entries.axes) > 1)
        return any(self.draft.tensors[access.tensor].layout.repeats(0) for access in fused)

    def is_contiguous(self, loop: Loop, access: Access) -> bool:
        tensor = self.draft.tensors[access.tensor]
        slots = list(tensor.layout.slots)
        while tensor.layout.is_dense and slots[1:] and tensor.shape[slots[-1].dimension].value == 1:
            slots.pop()  # a single column lies as a vector does
        last = access.subscripts[slots[-1].dimension] if slots else None
        return isinstance(last, Affine) and any(last.coefficient(root) == 1 for root in loop.axis.roots)

    def suits_vectors(self, loop: Loop) -> bool:
        is_short = (self.extent(loop) or LEAST_LANES) < LEAST_LANES
        if is_short or (loop.mode == "parallel" and len(self.own) > 1):
            return False
        moved = filter(loop.axis.moves, nodes.accesses(self.block.target, self.block.value))
        return self.is_dense(loop) and all(self.is_contiguous(loop, access) for access in moved)

    def length(self, loop: Loop) -> float:
        """The iterations of one run of the loop."""
        value, sole = self.block.value, self.domain(loop).sole
        by_path = {self.draft.analysis.path(access): access for access in nodes.accesses(value)}
        driver = by_path.get(sole.path, value) if sole else value
        outside, estimator = self.site.bindings(self.site.depth_of(loop.axis)), self.draft.estimator
        known = (
            [i for i in nodes.free_indices(driver) if b.knows(i)] for b in (outside, outside.bind(loop.axis))
        )
        before, after = (estimator.points(driver, indices) for indices in known)
        return after / before


def is_tiled(site: Site) -> bool:
    """Whether a rule has given vectors to the nest around `site`. To move its blocks would undo that."""
    return any(inner.loop.mode == "vectorize" for inner in loop_sites((site.ancestor(0).node,)))
