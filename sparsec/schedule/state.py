"""A loop nest in the middle of being scheduled, and the names by which steps address its parts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace
from functools import cached_property

from sparsec.analysis.domains import Analysis
from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir.affine import Variable
from sparsec.ir.blocks import nodes as tree
from sparsec.ir.blocks.nodes import Body, Function, Loop, Node, Site, blocks_in, loop_sites, read
from sparsec.ir.blocks.plan import Block, Context, no_such_block
from sparsec.ir.blocks.tensors import Copy
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.references import original


@frozen
class State:
    function: Function
    later: frozenset[str] = frozenset()  # blocks that are made by steps further on in the text
    # A loop that a block has come to share still answers to its old name: (block, that name) -> variable.
    aliases: Mapping[tuple[str, str], Variable] = field(default_factory=dict)

    @property
    def context(self) -> Context:
        return self.function.context

    @property
    def body(self) -> Body:
        return self.function.body

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.function)

    def with_body(self, body: Body, context: Context | None = None) -> State:
        return replace(self, function=replace(self.function, body=body, context=context or self.context))

    def replacing(self, site: Site, *new: Node, context: Context | None = None) -> State:
        return self.with_body(tree.replaced(self.body, site.address, *new), context)

    @cached_property
    def _nests(self) -> dict[str, int]:
        """The first outermost nest that holds each block."""
        return {b.name: n for n, node in reversed(list(enumerate(self.body))) for b in blocks_in(node)}

    def block(self, name: str) -> Site:
        if (number := self._nests.get(name)) is None:
            raise no_such_block(name, blocks_in(*self.body))
        sites = self.function.contents(Site(self.body[number], (number,), ())).blocks
        return next(site for site in sites if site.block.name == name)

    def as_read(self, name: str, site: Site) -> str:
        """`name`, or if the node at `site` reads only a copy of that tensor, the copy."""
        name, used = original(name, self.context), read(site.node)
        lineage = [name]
        for tensor in self.context.tensors.values():
            if isinstance(tensor, Copy) and tensor.original in lineage:
                lineage.append(tensor.name)
        return next((copy for copy in lineage if copy in used), name)

    def loop(self, reference: LoopName) -> Site:
        """The loop `j` or `T.j`. Loops of the compiler's helper blocks yield to the others."""
        name, owner = reference.name, self.block(reference.block) if reference.block else None
        every = owner.loop_sites() if owner else loop_sites(self.body)
        found = [site for site in every if self._answers(site.loop, name)]
        if owner and len(found) > 1:  # a loop of its own hides one of the reader that it is computed under
            used = [site for site in found if not site.loop.axis.variables.isdisjoint(owner.block.indices)]
            found = (used or found)[-1:]
        found = [site for site in found if any(map(self._is_main, blocks_in(site.node)))] or found
        if len(found) > 1:
            choices = " or ".join(f"{blocks_in(site.node)[-1].name}.{name}" for site in found)
            raise ScheduleError(f"several loops are named {name}; write {choices}")
        if not found:
            names = ", ".join(dict.fromkeys(site.loop.axis.name for site in every)) or "none"
            whose = f" of {reference.block}" if owner else ""
            raise ScheduleError(f"there is no loop {reference}; the loops{whose} are {names}")
        return found[0]

    def _answers(self, loop: Loop, name: str) -> bool:
        aliases = (self.aliases.get((block.name, name)) for block in blocks_in(loop))
        return loop.axis.name == name or loop.axis.variable in aliases

    def _is_main(self, block: Block) -> bool:
        return block.role == "compute" and block.name not in self.later

    def owners(self, reference: LoopName) -> list[Site]:
        """The block that `reference` names, or else those whose results outlive an iteration of its loop."""
        address, analysis = self.loop(reference).address, self.analysis
        if reference.block:
            return [self.block(reference.block)]
        inside = (s for s in analysis.sites if s.is_within(address) and s.block.computes)
        return [site for site in inside if not analysis.is_private(site.block.writes, address)]

    def check_new(self, site: Site, *names: str) -> None:
        """New loops in place of `site` must not take the name of another loop of the same blocks."""
        taken = {loop.axis.name for loop in (*site.loops(), *(s.loop for s in loop_sites(site.loop.body)))}
        for number, name in enumerate(names):
            if "." in name:
                raise ScheduleError(f"a new loop's name has no dot, unlike {name}")
            if name in taken or name in names[:number]:
                raise ScheduleError(f"{name} cannot name a new loop here: it is in use")


def outside_tiles(site: Site) -> Loop:
    """The loop at `site`, which a step may change only if no intrinsic stands for it."""
    if any(loop.intrinsic for loop in (*site.loops(), site.loop)):
        raise ScheduleError(f"{site.loop.axis.name} is part of a tensorized tile")
    return site.loop
