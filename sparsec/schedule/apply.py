"""Applies a schedule step by step, and verifies the function after each."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.graph import Graph
from sparsec.definitions import Definition
from sparsec.errors import FormatError, NotationError, ScheduleError
from sparsec.formats.parser import parse_format
from sparsec.ir.blocks.plan import Context, Plan
from sparsec.plan import rewrites, slices
from sparsec.plan.nests import ordered_graphs, plain_nest
from sparsec.schedule import blockize, loops, reductions, stages, threads
from sparsec.schedule.language import Step
from sparsec.schedule.state import State
from sparsec.schedule.verify import misordered, verify

_PLAN_STEPS = ("precompute", "convert", "compute_inline", "distribute", "slice_rows")
_BLOCK_STEPS = ("compute_at", "compute_root", "double_buffer")  # their first argument names a block
_NEW_LOOPS = {"split": slice(1, 3), "fuse": slice(2, 3)}  # the arguments that name one
_LOOP_STEPS: dict[str, Callable[..., State]] = {
    step.__name__: step
    for step in (
        *(
            loops.split,
            loops.fuse,
            loops.reorder,
            loops.parallel,
            loops.vectorize,
            loops.unroll,
            loops.prefetch,
        ),
        *(reductions.rfactor, reductions.cache_write, reductions.decompose_reduction),
        *(blockize.blockize, blockize.tensorize, threads.bind, threads.atomic),
        *(
            stages.compute_at,
            stages.compute_root,
            stages.compute_with,
            stages.cache_read,
            stages.double_buffer,
        ),
    )
}


@dataclass(frozen=True, slots=True)
class Scheduled:
    graphs: Sequence[Graph]
    state: State
    analysis: Analysis  # of the function with its inits placed
    steps: tuple[Step, ...]

    def then(self, step: Step) -> "Scheduled":
        """With one more step on its loops."""
        with _blamed(step):
            state = _LOOP_STEPS[step.name](self.state, *step.arguments, **dict(step.keywords))
            analysis = verify(state.function)
            if step.name in ("reorder", "compute_at", "compute_with"):
                known = misordered(self.state.analysis)
                for key, message in misordered(state.analysis).items():
                    if key not in known:
                        raise ScheduleError(message)
        return Scheduled(self.graphs, state, analysis, (*self.steps, step))


@contextmanager
def _blamed(step: Step) -> Iterator[None]:
    try:
        yield
    except (ScheduleError, NotationError, FormatError) as error:
        raise ScheduleError(f"{step}: {error}") from None


def rewrite(plan: Plan, step: Step, definitions: Sequence[Definition]) -> Plan:
    """Apply one of the steps that change which blocks there are."""
    subject = str(step.arguments[0])
    with _blamed(step):
        if step.name == "precompute":
            return rewrites.precompute(plan, *rewrites.read_statement(subject, plan.context, definitions))
        if step.name == "distribute":
            return rewrites.distribute(plan, subject)
        if step.name == "slice_rows":
            return slices.slice_rows(plan, subject, int(step.arguments[1]))
        name, access = (
            rewrites.read_access(subject, plan.context) if step.name == "convert" else (subject, None)
        )
        if name not in plan.context.tensors:
            raise ScheduleError(
                f"there is no tensor {name}; the tensors are {', '.join(plan.context.tensors)}"
            )
        if step.name == "compute_inline":
            return rewrites.inline(plan, name)
        layout = parse_format(step.arguments[1], len(plan.context.tensors[name].shape), name)
        return rewrites.convert(plan, name, access, layout)


def start(plan: Plan, definitions: Sequence[Definition], steps: Sequence[Step] = ()) -> Scheduled:
    """The plain nest of `plan`, to which `steps` led."""
    context, graphs = ordered_graphs(plan)
    state = State(plain_nest(context, graphs), tuple(definitions))
    return Scheduled(graphs, state, verify(state.function), tuple(steps))


def apply_schedule(plan: Plan, steps: Sequence[Step], definitions: Sequence[Definition]) -> Scheduled:
    """Steps on the plan go first, wherever they stand, since the loops are built from their outcome."""
    born: dict[str, int] = {}
    for number, step in enumerate(steps):
        if step.name in _PLAN_STEPS:
            before = {block.name for block in plan.blocks}
            plan = rewrite(plan, step, definitions)
            born |= {block.name: number for block in plan.blocks if block.name not in before}
    scheduled = start(plan, definitions)
    for number, step in _loop_steps(steps, scheduled.state.context):
        unborn = frozenset(name for name, birth in born.items() if birth > number)
        scheduled = replace(scheduled, state=replace(scheduled.state, unborn=unborn)).then(step)
    return replace(scheduled, steps=tuple(steps))


def _loop_steps(steps: Sequence[Step], context: Context) -> Iterator[tuple[int, Step]]:
    """The steps on loops, less those on the copying of an operand that is bound, and so converted before."""
    spared: set[str] = set()  # loops that the skipped steps would have made
    for number, step in enumerate(steps):
        subject = str(step.arguments[0])
        block = subject if step.name in _BLOCK_STEPS else subject.rpartition(".")[0]
        made = {str(name) for name in step.arguments[_NEW_LOOPS.get(step.name, slice(0))]}
        if subject in spared or rewrites.operand_of(block, context):
            spared |= made
        elif step.name not in _PLAN_STEPS:
            spared -= made
            yield number, step
