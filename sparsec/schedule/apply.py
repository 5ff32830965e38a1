"""Applies steps one after another, and verifies the loop nest after each."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from sparsec.analysis.domains import Analysis
from sparsec.analysis.graph import IterationGraph
from sparsec.errors import FormatError, NotationError, ScheduleError
from sparsec.frozen import frozen
from sparsec.ir.blocks.plan import Context, Plan
from sparsec.ir.definitions import Definition
from sparsec.plan.nests import ordered_graphs, plain_nest
from sparsec.schedule.arguments import BLOCK, NEW_LOOP, LoopName
from sparsec.schedule.references import original
from sparsec.schedule.state import State
from sparsec.schedule.step import Step
from sparsec.schedule.verify import misordered, verify


@frozen(slots=True)
class Loops:
    graphs: Sequence[IterationGraph]  # from which the plain nest was built
    state: State
    analysis: Analysis  # of the nest with its inits placed, which is what is lowered


@frozen
class Scheduled:
    """A plan with the steps that have led to it, and to its loops."""

    plan: Plan
    definitions: tuple[Definition, ...]
    steps: tuple[Step, ...] = ()
    rewritten: Loops | None = None  # None while the nest is the plain one

    @cached_property
    def ordered(self) -> tuple[Context, list[IterationGraph]]:
        """The declarations once every tensor has a format, and the iteration graph of each block."""
        return ordered_graphs(self.plan)

    @cached_property
    def loops(self) -> Loops:
        if self.rewritten is not None:
            return self.rewritten
        state = State(plain_nest(*self.ordered))
        return Loops(self.ordered[1], state, verify(state.analysis))

    def then(self, step: Step, *marks: Step, later: frozenset[str] = frozenset()) -> Scheduled:
        """With one more step. A loop's bare name does not mean the blocks `later`, which later steps make.

        `marks` follow it, and only mark loops. Those mend nothing, so all are verified at once.
        """
        steps, loops = (*self.steps, step, *marks), None if step.definition.rewrites_plan else self.loops
        try:
            if loops is not None:
                return replace(self, steps=steps, rewritten=self._rewrite(loops, (step, *marks), later))
            assert self.rewritten is None, "the loops are built from the finished plan"
            plan = step.apply(self.plan, self.plan, self.definitions)
        except (ScheduleError, NotationError, FormatError) as error:
            raise ScheduleError(f"{step}: {error}") from None
        planned = Scheduled(plan, self.definitions, (*self.steps, step))
        return planned.then(*marks, later=later) if marks else planned

    def _rewrite(self, loops: Loops, steps: Sequence[Step], later: frozenset[str]) -> Loops:
        state = loops.state if later == loops.state.later else replace(loops.state, later=later)
        for step in steps:
            state = step.apply(state, Plan(state.context, self.plan.blocks), self.definitions)
        analysis = verify(state.analysis)
        if steps[0].definition.moves_loops and (found := misordered(analysis)):
            known = misordered(loops.analysis)
            if new := [message for key, message in found.items() if key not in known]:
                raise ScheduleError(new[0])
        return Loops(loops.graphs, state, analysis)


def apply_schedule(plan: Plan, steps: Sequence[Step], definitions: tuple[Definition, ...]) -> Scheduled:
    """A schedule has two phases: the steps on the plan, and then those on the loops that are built from it.

    Each phase keeps the order of the text, in which the two may be mixed.
    """
    scheduled, made = Scheduled(plan, definitions), dict[int, set[str]]()
    for number, step in enumerate(steps):
        if step.definition.rewrites_plan and not _names_spared_copy(step, scheduled.plan.context):
            before, scheduled = scheduled.plan.blocks, scheduled.then(step)
            made[number] = {block.name for block in scheduled.plan.blocks} - {block.name for block in before}
    for number, step in _on_loops(steps, scheduled.loops.state.context):
        later = (name for place, names in made.items() if place > number for name in names)
        scheduled = scheduled.then(step, later=frozenset(later))
    return replace(scheduled, steps=tuple(steps), rewritten=scheduled.loops)


def _names_spared_copy(step: Step, context: Context) -> bool:
    """Whether the step is on the copying of an operand that has since been bound, and so converted ahead."""
    blocks = [*step.of_kind(BLOCK), *(loop.block for loop in _loops_of(step))]
    return any(original(name, context) != name for name in blocks)


def _loops_of(step: Step) -> list[LoopName]:
    return [value for _, value in step.arguments if isinstance(value, LoopName)]


def _on_loops(steps: Sequence[Step], context: Context) -> Iterator[tuple[int, Step]]:
    """The steps on loops, less those on copies that are spared."""
    spared: set[LoopName] = set()  # the loops that the skipped steps would have made
    for number, step in enumerate(steps):
        made = map(LoopName, step.of_kind(NEW_LOOP))
        if not spared.isdisjoint(_loops_of(step)) or _names_spared_copy(step, context):
            spared.update(made)
        elif not step.definition.rewrites_plan:
            spared.difference_update(made)
            yield number, step
