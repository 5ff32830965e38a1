"""A plan that the planner is considering, with the public steps that lead to it."""

from __future__ import annotations

from dataclasses import dataclass

from sparsec.analysis.cost import Estimator
from sparsec.analysis.graph import iteration_graph
from sparsec.errors import ScheduleError
from sparsec.ir.blocks.plan import Block, Plan
from sparsec.ir.variant import Variant
from sparsec.plan.nests import ordered_graphs
from sparsec.schedule.apply import rewrite
from sparsec.schedule.auto.ordering import Ordering, best_ordering
from sparsec.schedule.language import Schedule, Step


@dataclass(frozen=True, slots=True)
class Proposal:
    plan: Plan
    variant: Variant
    steps: tuple[Step, ...] = ()

    def block(self, name: str) -> Block:
        return next(block for block in self.plan.blocks if block.name == name)

    def estimator(self) -> Estimator:
        return Estimator(self.plan.context, self.variant, self.plan.blocks)

    def then(self, schedule: Schedule) -> Proposal:
        plan = self.plan
        for step in schedule._steps:
            plan = rewrite(plan, step, self.variant.definitions)
        return Proposal(plan, self.variant, (*self.steps, *schedule._steps))

    def attempt(self, schedule: Schedule) -> Proposal | None:
        """None if a step is refused, or leads to what the target cannot run."""
        try:
            proposal = self.then(schedule)
        except ScheduleError:
            return None
        return proposal if not self.variant.device or _suits_device(proposal.plan) else None

    def orderings(self, names: list[str]) -> tuple[list[Ordering], Estimator]:
        """The best order of each of these blocks' loops, and the estimates once all formats are chosen."""
        context = ordered_graphs(self.plan)[0]
        estimator = Estimator(context, self.variant, self.plan.blocks)
        return [best_ordering(iteration_graph(self.block(n), context), estimator) for n in names], estimator


def _suits_device(plan: Plan) -> bool:
    """A GPU assembles nothing, and its threads cannot count off the distinct rows of a coordinate list."""
    tensors = ordered_graphs(plan)[0].tensors
    borrowed = (tensor.pattern for tensor in tensors.values() if tensor.pattern)
    return not any(tensor.format and tensor.is_assembled for tensor in tensors.values()) and not any(
        tensors[pattern.owner].layout.repeats(pattern.levels - 1) for pattern in borrowed
    )
