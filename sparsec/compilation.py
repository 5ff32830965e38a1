"""What each pass made of one variant of a program: as text for people, and as an artifact for the runtime."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from textwrap import indent

from sparsec.analysis.cost import Estimator
from sparsec.analysis.domains import Analysis
from sparsec.analysis.expenses import expenses
from sparsec.analysis.outputs import strategy
from sparsec.analysis.patterns import deciding_operands
from sparsec.analysis.printer import show_function
from sparsec.backends.artifact import Artifact, Outside, Result
from sparsec.backends.c.printer import Code, print_c
from sparsec.frontend.types import Typed
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.abi import pattern_input
from sparsec.ir.blocks.plan import Fault, Plan
from sparsec.ir.blocks.tensors import Declaration, Input, Output, Temporary
from sparsec.ir.formats import Format
from sparsec.ir.loops.printer import show_module, verify
from sparsec.ir.notation import nodes
from sparsec.ir.notation.printer import show, show_statements
from sparsec.ir.variant import Variant
from sparsec.lower.signature import Lowered
from sparsec.schedule.apply import Scheduled

# The stages before the passes on the loop IR, with how each is shown.
BEFORE_PASSES: dict[str, Callable[["Compilation"], str]] = {
    "notation": lambda c: "\n".join(show_statements(c.typed.statements, c.typed.loops)),
    "plan": lambda c: "\n".join(map(str, c.plan.blocks)),
    "graph": lambda c: "\n".join(map(str, c.scheduled.loops.graphs)),
    "schedule": lambda c: "\n".join(map(str, c.scheduled.steps)),
    "blocks": lambda c: show_function(c.scheduled.loops.state.function),
    "inits": lambda c: show_function(c.analysis.function),
    "lowered": lambda c: show_module(c.lowered.module),
}


@frozen(slots=True)
class Compilation:
    variant: Variant
    typed: Typed
    plan: Plan
    formats: Mapping[str, Format]  # in which each result is handed over
    scheduled: Scheduled
    analysis: Analysis  # of the scheduled nest, with its inits placed
    lowered: Lowered
    modules: Mapping[str, ir.Module]  # after each pass on the loop IR
    code: Code

    @property
    def module(self) -> ir.Module:
        return [*self.modules.values()][-1]

    def stage(self, name: str) -> str:
        """One of `pipeline.STAGES`, as text."""
        if name == "all":
            stages = (*BEFORE_PASSES, *self.modules, "c")
            return "\n\n".join(f"==== {stage} ====\n{self.stage(stage).rstrip()}" for stage in stages)
        if name in BEFORE_PASSES:
            return BEFORE_PASSES[name](self)
        if name == "c":
            return (
                self.code.kernel
                if self.variant.device
                else print_c(self.module, title(self.typed, self.analysis))
            )
        verify(module := self.module if name == "loops" else self.modules[name])
        return show_module(module)

    def artifact(self) -> Artifact:
        context, module = self.analysis.context, self.module
        host, parameters, sites = (
            self.lowered.host,
            self.lowered.parameters,
            self.scheduled.loops.state.analysis.sites,
        )
        results = [context.tensors[name] for name in self.variant.outputs]
        signatures = {e.name: tuple(parameters[var] for var in e.parameters) for e in module.entries}
        return Artifact(
            code=self.code.kernel,
            support=self.code.support,
            parameters=tuple(parameters.values()),
            allocates=module.allocates,
            assemblies=sum(self.analysis.buffers[name].is_assembled for name in self.analysis.writers),
            checks_late=module.checks_late,
            host=host and replace(host, signatures=signatures),
            inputs={tensor.name: tensor.source for tensor in self.analysis.passed},
            outputs=tuple(map(self._result, results)),
            deciding=_deciding(results, self.analysis),
            ordered=module.ordered,
            outside=tuple(map(_outside, context.faults)),
            ranges=self.typed.ranges,
            expenses=expenses(self.analysis, self.typed.statements, self.plan.context, self.variant),
            schedule=self.stage("schedule"),
            loops={site.block.name: tuple(loop.axis.name for loop in site.loops()) for site in sites},
        )

    def _result(self, tensor: Declaration) -> Result:
        pattern = tensor.pattern.owner if tensor.pattern else None
        if tensor.is_assembled and self.variant.refills:
            pattern = pattern_input(tensor.name)
        return Result(tensor.name, tensor.dtype, tensor.layout, self.formats[tensor.name], pattern)

    def explanation(self) -> str:
        analysis, blocks = self.analysis, [graph.block for graph in self.scheduled.loops.graphs]
        estimator = Estimator(analysis.context, self.variant, blocks)
        estimates = (f"{b}  # about {estimator.points(b.value, b.indices):.2g} updates" for b in blocks)
        stored = (b.tensor for b in analysis.buffers.values() if b.layout or isinstance(b.tensor, Output))
        computed = (tensor for tensor in stored if not isinstance(tensor, Input))
        strategies = (f"{t.name} ({t.layout}): {strategy(t.name, analysis)}" for t in computed)
        sections = {
            "Statements": self.stage("notation"),
            "Plan": "\n".join(estimates),
            "Conversions": "\n".join(analysis.context.conversions),
            "Iteration graph": self.stage("graph"),
            "Schedule": self.stage("schedule"),
            "Loops": self.stage("blocks"),
            "Output strategy": "\n".join(strategies),
        }
        return "\n".join(f"{heading}:\n{indent(text or 'none', '  ')}" for heading, text in sections.items())


def title(typed: Typed, analysis: Analysis) -> list[str]:
    """The comment at the top of the generated code."""
    tensors = (tensor for tensor in analysis.context.tensors.values() if not isinstance(tensor, Temporary))
    types = "; ".join(f"{tensor.name}: {tensor.dtype}, {tensor.layout}" for tensor in tensors)
    return [*show_statements(typed.statements, typed.loops), types]


def _deciding(results: list[Declaration], analysis: Analysis) -> frozenset[str] | None:
    """A refill starts from zeros, so the results must. If none is sorted, it would only add work."""
    writers = {tensor.name: analysis.writers[tensor.name].block for tensor in results if tensor.is_assembled}
    gains = any(strategy(name, analysis).sorts_entries for name in writers)
    if not gains or not all(nodes.is_zero(block.identity) for block in writers.values()):
        return None
    return deciding_operands(writers, [site.block for site in analysis.sites], analysis.context)


def _outside(fault: Fault) -> Outside:
    sources, extent, subscript = nodes.accesses(fault.source), fault.extent, show(fault.source, casts=False)
    is_direct = len(sources) == 1 and show(sources[0]) == subscript
    size = extent.symbols[0] if extent.symbols else extent.constant
    return Outside(subscript, sources[0].tensor if is_direct else None, fault.tensor, size, fault.repeats)
