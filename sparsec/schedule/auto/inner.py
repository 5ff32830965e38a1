"""One block as the rules for innermost loops see it."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.analysis import regions
from sparsec.ir.affine import Affine
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.schedule.auto.draft import Draft

SMALL_BLOCK = 64  # dense iterations that are worth writing out


@dataclass(frozen=True)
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
        return Nest.of(self.draft, self.site.block.name)

    def loop(self, name: str) -> Loop:
        return next(loop for loop in self.site.loops() if loop.axis.name == name)

    @property
    def own(self) -> list[Loop]:
        found: list[Loop] = []
        for node in reversed(self.site.above):
            if not isinstance(node, Loop) or len(blocks_in(node)) > 1 or axes.is_scan(node.axis):
                break
            found.insert(0, node)
        return found

    @property
    def lanes(self) -> int:
        return self.draft.target.lanes(self.site.block.target.dtype)

    def kind(self, loop: Loop) -> str:
        return self.draft.state.analysis.domain(self.site.ancestor(self.site.above.index(loop))).kind

    def extent(self, loop: Loop) -> int | None:
        return self.draft.state.context.extents[loop.axis.name].value

    def is_spatial(self, loop: Loop) -> bool:
        return regions.is_spatial(loop.axis, self.site.block.target, self.draft.state.context)

    def moves(self, loop: Loop, access: Access) -> bool:
        return any(ancestor.name in nodes.free_indices(access) for ancestor in axes.lineage(loop.axis))

    def is_dense(self, loop: Loop) -> bool:
        """Whether the loop is a range that no sparse level depends on."""
        analysis, before = self.draft.state.analysis, self.site.bindings(self.site.above.index(loop))
        pending = (
            route.trimmed().steps[len(route.known(before).steps) :]
            for route in analysis.routes(self.site.node)
        )
        sparse = {name for steps in pending for step in steps for name in nodes.variables_of(step.subscript)}
        return (
            self.kind(loop) == "range"
            and not axes.entries_of(loop.axis)
            and not sparse & set(axes.roots(loop.axis))
        )

    def is_contiguous(self, loop: Loop, access: Access) -> bool:
        slots = self.draft.state.context.tensors[access.tensor].layout.slots
        last = access.subscripts[slots[-1].dimension] if slots else None
        return isinstance(last, Affine) and any(last.coefficient(root) == 1 for root in axes.roots(loop.axis))

    def suits_vectors(self, loop: Loop) -> bool:
        block = self.site.block
        moved = [access for access in nodes.accesses(block.target, block.value) if self.moves(loop, access)]
        if loop.mode == "parallel" and len(self.own) > 1:
            return False
        return (
            self.is_dense(loop)
            and all(self.is_contiguous(loop, access) for access in moved)
            and (self.extent(loop) or 4) >= 4
        )

    def length(self, loop: Loop) -> float:
        """The iterations of one run of the loop."""
        estimator, block = self.draft.estimator, self.site.block
        outside = self.site.bindings(self.site.above.index(loop))
        before, after = (
            [i for i in block.indices if i in b.known] for b in (outside, outside.bind(loop.axis))
        )
        walk = self.draft.state.analysis.domain(self.site.ancestor(self.site.above.index(loop))).sole
        routes = {self.draft.state.analysis.route(access): access for access in nodes.accesses(block.value)}
        driver = routes.get(walk.route, block.value) if walk else block.value
        before, after = ([i for i in known if i in nodes.free_indices(driver)] for known in (before, after))
        return estimator.points(driver, after) / estimator.points(driver, before)
