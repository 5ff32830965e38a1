"""The compiler: its passes, in order."""

from dataclasses import dataclass
from textwrap import indent

from sparsec.analysis.cost import Estimator
from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import strategy
from sparsec.analysis.patterns import deciding_operands
from sparsec.analysis.printer import show_function
from sparsec.backends.artifact import Artifact, Outside, Result
from sparsec.backends.c.listing import print_loops, print_stages
from sparsec.backends.c.printer import print_c
from sparsec.backends.cuda.printer import print_cuda
from sparsec.frontend.extents import Extents
from sparsec.ir.abi import pattern_input
from sparsec.ir.blocks.nodes import block_sites
from sparsec.ir.blocks.plan import Fault
from sparsec.ir.blocks.tensors import Declaration, Input, Output, Temporary
from sparsec.ir.loops.nodes import Parallel, Procedure
from sparsec.ir.loops.visit import statements
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Program, is_zero
from sparsec.ir.notation.printer import show, show_statement
from sparsec.ir.variant import Variant
from sparsec.lower.device import Staged, lower_for_device
from sparsec.lower.procedure import Lowered, lower
from sparsec.plan.build import Typed, build_plan
from sparsec.schedule.apply import Scheduled, apply_schedule
from sparsec.schedule.auto import choose_schedule
from sparsec.schedule.language import read_steps

STAGES = ("notation", "graph", "blocks", "loops", "c")


@dataclass(frozen=True, slots=True)
class Compilation:
    variant: Variant
    typed: Typed
    scheduled: Scheduled
    lowered: Lowered | Staged

    def stage(self, name: str) -> str:
        """One of the `STAGES`, as text."""
        lowered = self.lowered
        match name:
            case "notation":
                return "\n".join(map(show_statement, self.typed.statements))
            case "graph":
                return "\n".join(map(str, self.scheduled.loops.graphs))
            case "blocks":
                return show_function(self.scheduled.loops.state.function)
            case "loops":
                return (
                    print_stages(lowered.module)
                    if isinstance(lowered, Staged)
                    else print_loops(lowered.procedure)
                )
        return print_cuda(lowered.module) if isinstance(lowered, Staged) else print_c(lowered.procedure)


def compile_variant(program: Program, extents: Extents, variant: Variant) -> Compilation:
    typed, plan = build_plan(program, extents, variant)
    if variant.schedule is None:
        scheduled = choose_schedule(plan, variant)
    else:
        scheduled = apply_schedule(plan, read_steps(variant.schedule), variant.definitions)
    tensors = [t for t in scheduled.loops.analysis.context.tensors.values() if not isinstance(t, Temporary)]
    title = [
        *map(show_statement, typed.statements),
        "",
        *(f"{t.name}: {t.dtype}, {t.layout}" for t in tensors),
    ]
    symbols = [symbol for symbol in extents.symbols if symbol not in dict(variant.constants)]
    if variant.device:
        return Compilation(
            variant, typed, scheduled, lower_for_device(scheduled.loops.analysis, symbols, title)
        )
    return Compilation(
        variant,
        typed,
        scheduled,
        lower(scheduled.loops.analysis, symbols, variant.target, title, variant.refills),
    )


def artifact_of(compilation: Compilation) -> Artifact:
    scheduled, context = compilation.scheduled, compilation.scheduled.loops.analysis.context
    lowered = compilation.lowered
    results = [context.tensors[name] for name in compilation.variant.outputs]
    return Artifact(
        source=compilation.stage("c"),
        parameters=compilation.lowered.parameters,
        allocates=isinstance(lowered, Lowered) and _allocates(lowered.procedure),
        checks_late=lowered.checks_late if isinstance(lowered, Lowered) else bool(context.faults),
        host=lowered.host if isinstance(lowered, Staged) else None,
        inputs={name: tensor.source for name, tensor in context.inputs.items()},
        outputs=tuple(_output(tensor, compilation) for tensor in results),
        deciding=_deciding(results, scheduled.loops.analysis),
        ordered=compilation.lowered.ordered,
        outside=tuple(map(_outside, context.faults)),
        ranges=compilation.typed.ranges,
        schedule="\n".join(map(str, scheduled.steps)),
        explanation=_explanation(compilation),
        loops={
            s.block.name: tuple(loop.axis.name for loop in s.loops())
            for s in block_sites(scheduled.loops.state.body)
        },
    )


def _allocates(procedure: Procedure) -> bool:
    return bool(procedure.cleanup) or any(
        isinstance(s, Parallel) and s.cleanup for s in statements(procedure.body)
    )


def _output(tensor: Declaration, compilation: Compilation) -> Result:
    pattern = tensor.pattern.owner if tensor.pattern else None
    if tensor.is_assembled and compilation.variant.refills:
        pattern = pattern_input(tensor.name)
    return Result(tensor.name, tensor.dtype, tensor.layout, compilation.typed.formats[tensor.name], pattern)


def _deciding(results: list[Declaration], analysis: Analysis) -> frozenset[str] | None:
    """A refill starts from zeros, so it suits only the results that may."""
    writers = {tensor.name: analysis.writers[tensor.name].block for tensor in results if tensor.is_assembled}
    if not writers or not all(is_zero(block.identity) for block in writers.values()):
        return None
    return deciding_operands(writers, [site.block for site in analysis.sites], analysis.context)


def _outside(fault: Fault) -> Outside:
    sources, extent = nodes.accesses(fault.source), fault.extent
    is_direct = len(sources) == 1 and show(sources[0]) == show(fault.source, casts=False)
    return Outside(
        show(fault.source, casts=False),
        sources[0].tensor if is_direct else None,
        fault.tensor,
        extent.symbols[0] if extent.symbols else extent.constant,
    )


def _explanation(compilation: Compilation) -> str:
    scheduled, analysis = compilation.scheduled, compilation.scheduled.loops.analysis
    estimator = Estimator(
        analysis.context, compilation.variant, [graph.block for graph in scheduled.loops.graphs]
    )
    estimates = (
        f"{graph.block}  # about {estimator.points(graph.block.value, graph.block.indices):.2g} updates"
        for graph in scheduled.loops.graphs
    )
    computed = [
        b.tensor
        for b in analysis.buffers.values()
        if isinstance(b.tensor, Output) or (b.layout and not isinstance(b.tensor, Input))
    ]
    sections = {
        "Statements": compilation.stage("notation"),
        "Plan": "\n".join(estimates),
        "Conversions": "\n".join(analysis.context.conversions),
        "Iteration graph": compilation.stage("graph"),
        "Schedule": "\n".join(map(str, scheduled.steps)),
        "Loops": compilation.stage("blocks"),
        "Output strategy": "\n".join(
            f"{t.name} ({t.layout}): {strategy(t.name, analysis)}" for t in computed
        ),
    }
    return "\n".join(f"{title}:\n{indent(text or 'none', '  ')}" for title, text in sections.items())
