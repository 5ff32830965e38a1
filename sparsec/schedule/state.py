"""A function in the middle of being scheduled, and the names by which steps address it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from sparsec.analysis.domains import Analysis
from sparsec.definitions import Definition
from sparsec.errors import ScheduleError
from sparsec.ir.affine import label
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Body, Function, Loop, Site, block_sites, blocks_in, loop_sites, read
from sparsec.ir.blocks.plan import Block, Context
from sparsec.plan.rewrites import operand_of


@dataclass(frozen=True)
class State:
    function: Function
    definitions: tuple[Definition, ...] = ()
    unborn: frozenset[str] = frozenset()  # blocks of precompute steps that stand later in the schedule
    aliases: Mapping[tuple[str, str], str] = field(
        default_factory=dict
    )  # (block, its old loop name) -> variable

    @property
    def context(self) -> Context:
        return self.function.context

    @property
    def body(self) -> Body:
        return self.function.body

    @cached_property
    def analysis(self) -> Analysis:
        return Analysis(self.function)

    def with_body(self, body: Body, context: Context | None = None) -> "State":
        return replace(self, function=replace(self.function, body=body, context=context or self.context))

    def _is_main(self, block: Block) -> bool:
        return block.role == "compute" and block.name not in self.unborn

    def block(self, name: str) -> Site:
        for site in block_sites(self.body):
            if site.block.name == name:
                return site
        names = ", ".join(block.name for block in blocks_in(*self.body))
        raise ScheduleError(f"there is no block {name}; the blocks are {names}")

    def tensor(self, name: str) -> str:
        if name not in self.context.tensors:
            raise ScheduleError(
                f"there is no tensor {name}; the tensors are {', '.join(self.context.tensors)}"
            )
        return name

    def as_read(self, name: str, site: Site) -> str:
        """`name`, or if the node at `site` reads only a copy of that tensor, the copy."""
        name = operand_of(name, self.context) or name
        used, copy = read(site.node), name
        while copy not in used and f"{copy}_copy" in self.context.tensors:
            copy = f"{copy}_copy"
        return copy if copy in used else name

    def _answers(self, site: Site, name: str) -> bool:
        axis = site.loop.axis
        return label(axis.name) == name or any(
            self.aliases.get((b.name, name)) == axis.name for b in blocks_in(site.node)
        )

    def loop(self, reference: str) -> Site:
        """The loop `j` or `T.j`. Loops of the compiler's helper blocks yield to the others."""
        owner, _, name = reference.rpartition(".")
        every = loop_sites(self.body)
        if owner:
            block = self.block(owner)
            every = [site for site in every if block.is_within(site.path)]
        found = [site for site in every if self._answers(site, name)]
        if owner and len(found) > 1:  # a loop of its own hides one of the reader that it is computed under
            used = [s for s in found if any(a.name in block.block.indices for a in axes.lineage(s.loop.axis))]
            found = (used or found)[-1:]
        found = [site for site in found if any(map(self._is_main, blocks_in(site.node)))] or found
        if len(found) > 1:
            choices = " or ".join(f"{blocks_in(site.node)[-1].name}.{name}" for site in found)
            raise ScheduleError(f"several loops are named {name}; write {choices}")
        if not found:
            names = ", ".join(dict.fromkeys(label(site.loop.axis.name) for site in every)) or "none"
            raise ScheduleError(
                f"there is no loop {reference}; the loops{f' of {owner}' * bool(owner)} are {names}"
            )
        return found[0]

    def owners(self, reference: str) -> list[Site]:
        """The block that `reference` names, or else the blocks whose results outlive an iteration of
        its loop.
        """
        site, owner = self.loop(reference), reference.rpartition(".")[0]
        if owner:
            return [self.block(owner)]
        inside = [
            s for s in self.analysis.sites if s.is_within(site.path) and s.block.role in ("compute", "helper")
        ]
        return [s for s in inside if not self.analysis.is_private(s.block.target.tensor, site.path)]

    def check_new(self, site: Site, *names: str) -> None:
        """New loops in place of `site` must not take the name of another loop of the same blocks."""
        around = [*site.loops(), *(s.loop for s in loop_sites(site.loop.body))]
        taken = {label(loop.axis.name) for loop in around if isinstance(loop, Loop)}
        for number, name in enumerate(names):
            if "." in name or name in taken or name in names[:number]:
                raise ScheduleError(
                    f"{name} cannot name a new loop here: it is in use"
                    if "." not in name
                    else f"a new loop's name has no dot, unlike {name}"
                )
