"""A schedule that is being chosen. Rules propose steps, which are then verified and priced."""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from sparsec.analysis.cost import Estimator
from sparsec.analysis.domains import Analysis
from sparsec.analysis.graph import iteration_graph
from sparsec.analysis.streaming import can_stream
from sparsec.analysis.work import iterations
from sparsec.errors import ScheduleError
from sparsec.ir.affine import Variable, numbered
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, loop_sites
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Declaration
from sparsec.ir.variant import Variant
from sparsec.schedule.apply import Scheduled
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.ordering import Ordering, best_ordering
from sparsec.schedule.state import State
from sparsec.schedule.step import Step
from sparsec.schedule.steps.loops import reorder
from sparsec.tuning import Style

LARGE = 4096  # entries, elements or iterations; with fewer, no rule would gain what a call costs
CLEAR_GAIN = 3  # times; less is within the error of estimates
# Vector lanes and partial results add short loops, which cost far less than their iterations suggest.
_DEARER = 16
_NEGLIGIBLE = 2**14  # iterations


@dataclass
class Draft:
    scheduled: Scheduled
    variant: Variant
    _estimated: tuple[Plan, Estimator] | None = None  # of a plan's plain nest, once that has been asked for
    least_work: float = math.inf  # of the nests that have led to this one, from the plain nest on
    spared: frozenset[str] = frozenset()  # the blocks that rules no longer look at

    def after(self, *steps: Step) -> Draft | None:
        """Another draft with `steps` applied; or None if one is refused, or leads to what cannot run well."""
        starts = [number for number, step in enumerate(steps) if not (number and step.definition.only_marks)]
        scheduled = self.scheduled
        try:
            for start, stop in pairwise([*starts, len(steps)]):
                scheduled = scheduled.then(*steps[start:stop])
        except ScheduleError:
            return None
        draft = replace(self, scheduled=scheduled)
        if not draft.is_viable():
            return None
        if scheduled.rewritten is None or all(step.definition.only_marks for step in steps):
            return draft
        if self.least_work == math.inf:
            self.least_work = iterations(self.scheduled.loops.analysis, self.estimator)
        work = iterations(draft.scheduled.loops.analysis, self.estimator)
        draft.least_work = min(self.least_work, work)
        return draft if work <= _DEARER * self.least_work + _NEGLIGIBLE else None

    def by_rule(self, rule: Callable[[Block, Draft], tuple[Step, ...]], block: Block) -> Draft:
        """With the steps that `rule` finds for `block`. Plans that are priced share most blocks."""
        sizes = tuple(self.plan_estimator().entries(access.tensor) for access in block.reads)
        steps = self.plan.context.recall((rule, sizes), (block,), partial(rule, block, self))
        return (self.after(*steps) if steps else None) or self

    def attempt(self, *steps: Step) -> bool:
        """Apply all of `steps`, or none."""
        if draft := self.after(*steps):
            self.scheduled, self.least_work = draft.scheduled, draft.least_work

        return draft is not None

    def is_viable(self) -> bool:
        if loops := self.scheduled.rewritten:  # an unsorted operand should not have to be sorted
            return all(
                can_stream(t.name, loops.analysis) for t in self.plan.context.inputs.values() if t.is_raw
            )
        # A GPU assembles nothing, and its threads cannot count off the distinct rows of a coordinate list.
        tensors = self.with_formats.tensors if self.variant.device else {}
        borrowed = (tensor.pattern for tensor in tensors.values() if tensor.pattern)
        counts_runs = any(tensors[pattern.owner].layout.repeats(pattern.levels - 1) for pattern in borrowed)
        return not counts_runs and not any(
            tensor.format and tensor.is_assembled for tensor in tensors.values()
        )

    @property
    def style(self) -> Style:
        return self.variant.style

    # While the plan is being chosen.

    @property
    def plan(self) -> Plan:
        return self.scheduled.plan

    @property
    def with_formats(self) -> Context:
        """The plan's declarations, once every tensor has been given a format."""
        return self.scheduled.ordered[0]

    def plan_estimator(self) -> Estimator:
        return self._estimator_for(self.plan.context)

    def _estimator_for(self, context: Context) -> Estimator:
        facts = context, self.variant, self.plan.blocks
        return context.recall(Estimator, facts, lambda: Estimator(*facts))

    def orderings(self, names: Iterable[str]) -> tuple[list[Ordering], Estimator]:
        """The best order of each of these blocks' loops, and the estimates once all formats are chosen."""
        context, blocks = self.with_formats, {block.name: block for block in self.plan.blocks}
        estimator = self._estimator_for(context)

        def ordering(block: Block) -> Ordering:
            return context.recall(
                Ordering,
                (block, estimator),
                lambda: best_ordering(iteration_graph(block, context), estimator),
            )

        return [ordering(blocks[name]) for name in names], estimator

    def cost(self, names: Container[str] | None = None) -> float:
        """Of these blocks, or of all."""
        chosen = (block.name for block in self.plan.blocks if names is None or block.name in names)
        return sum(ordering.cost for ordering in self.orderings(chosen)[0])

    def share(self, cost: float, names: Container[str]) -> float:
        """How much of the `cost` of this plan, once contracted, is due to these blocks.

        Contraction may gain more on others, so their share is taken to be at least a quarter.
        """
        own = self.cost(names)
        return min(own, cost * max(own / self.cost(), 1 / 4))

    # Once it has loops.

    @property
    def state(self) -> State:
        return self.scheduled.loops.state

    @property
    def analysis(self) -> Analysis:
        return self.state.analysis

    @property
    def tensors(self) -> Mapping[str, Declaration]:
        return self.state.context.tensors

    @property
    def blocks(self) -> list[Block]:
        return [block for block in blocks_in(*self.state.body) if block.name not in self.spared]

    @property
    def estimator(self) -> Estimator:
        if self._estimated is None or self._estimated[0] is not self.plan:
            blocks = [graph.block for graph in self.scheduled.loops.graphs]
            self._estimated = self.plan, Estimator(self.state.context, self.variant, blocks)
        return self._estimated[1].within(self.state.context)

    @property
    def newest(self) -> str:
        """The temporary that the latest step made."""
        return next(reversed(self.state.context.tensors))

    def halves(self, site: Site, loop: Loop) -> tuple[str, str]:
        """Names for the two parts of `loop`, which lies around the block at `site`."""
        taken = {other.loop.axis.name for other in loop_sites((site.ancestor(0).node,))}
        stem = f"{loop.axis.name}_" if "_" in loop.axis.name else loop.axis.name
        return numbered(f"{stem}o", taken), numbered(f"{stem}i", taken)

    def ref(self, site: Site, loop: Loop | Variable | str) -> LoopName:
        """How a step names a loop around the block at `site`."""
        block, name = site.block.name, loop.axis.name if isinstance(loop, Loop) else str(loop)
        alike = [other for other in site.loops() if other.axis.name == name]
        if isinstance(loop, Loop) and alike[1:] and alike[-1].axis != loop.axis:
            # A loop from the block's reader is named like one of its own, and so goes by its old name.
            aliases = (key for key, now in self.state.aliases.items() if now is loop.axis.variable)
            name = next((old for owner, old in aliases if owner == block), name)
        return LoopName(name, block)

    def in_order(self, site: Site, loops: Iterable[Loop | Variable | str]) -> Step:
        return reorder(*(self.ref(site, loop) for loop in loops))
