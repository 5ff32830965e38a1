"""A scheduled function becomes one procedure for a CPU."""

from collections.abc import Sequence

from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import Assembly, strategy
from sparsec.analysis.partials import find_partials
from sparsec.analysis.patterns import settled_flags
from sparsec.analysis.storage import Buffer
from sparsec.errors import ScheduleError
from sparsec.ir import loops as ir
from sparsec.ir.abi import ENTRY_POINT, Parameter
from sparsec.ir.blocks.nodes import GRID_AXES, loop_sites
from sparsec.ir.blocks.tensors import Input, Ranked, Shared, Sorted
from sparsec.ir.variant import Variant
from sparsec.lower.alignment import align_operands
from sparsec.lower.nest import Nests
from sparsec.lower.repeat import lower_all
from sparsec.lower.scope import Unit
from sparsec.lower.signature import Lowered, Signature
from sparsec.lower.validation import refuse_empty_gathers, with_untrusted
from sparsec.lower.writers.append import AppendWriter
from sparsec.lower.writers.base import Writer
from sparsec.lower.writers.blocked import BlockAppendWriter, BlockDealWriter, BlockWorkspaceWriter
from sparsec.lower.writers.collect import CollectWriter
from sparsec.lower.writers.counted import CountedWriter, DealWriter, MergingDealWriter
from sparsec.lower.writers.dense import DenseWriter
from sparsec.lower.writers.partials import PartialsWriter
from sparsec.lower.writers.ranked import RankedWorkspaceWriter, RankedWriter
from sparsec.lower.writers.refill import RefillWriter
from sparsec.lower.writers.sorted import SortedWriter
from sparsec.lower.writers.sorting import SortingWriter
from sparsec.lower.writers.workspace import TermsWriter

_ASSEMBLERS = {
    Assembly.APPEND: AppendWriter,
    Assembly.COUNT: CountedWriter,
    Assembly.WORKSPACE: TermsWriter,
    Assembly.SORT: SortingWriter,
    Assembly.BLOCK_APPEND: BlockAppendWriter,
    Assembly.BLOCK_DEAL: BlockDealWriter,
    Assembly.BLOCK_WORKSPACE: BlockWorkspaceWriter,
    Assembly.DEAL: DealWriter,
    Assembly.DEAL_AND_MERGE: MergingDealWriter,
    Assembly.COLLECT: CollectWriter,
}

_RANKERS: dict[Assembly, type[AppendWriter]] = {
    Assembly.APPEND: RankedWriter,
    Assembly.WORKSPACE: RankedWorkspaceWriter,
}


def lower_for_cpu(analysis: Analysis, symbols: Sequence[str], variant: Variant) -> Lowered:
    """`symbols` are the extents that the caller passes."""
    _check_supported(analysis)
    blocks = [site.block for site in analysis.sites]
    settled = settled_flags(blocks, analysis.context) if variant.refills else frozenset()
    unit = Unit(analysis, variant.target, find_partials(analysis), settled=settled)
    signature = Signature(unit, symbols, variant.refills)
    if variant.is_long:
        signature.variables[Parameter("interrupt")] = ir.INTERRUPT
    allocator = ir.Pointer(ir.Struct("sc_allocator"), is_const=True)
    signature.declare(Parameter("allocator"), "allocator", allocator)
    signature.variables[Parameter("threads")] = ir.THREADS

    scope, nests = signature.counted(signature.top), Nests(_writers(signature, variant.refills))
    refuse_empty_gathers(scope)
    align_operands(scope)
    lower_all(scope, nests)
    for writer in nests.writers.values():
        writer.hand_over(scope)

    entry = ir.Procedure(ENTRY_POINT, tuple(signature.parameters), ir.STATUS, signature.top.body + scope.body)
    module = ir.Module((entry,), tuple(nests.functions.values()), variant.target, analysis.context.index_type)
    return Lowered(with_untrusted(module, signature), signature.parameters)


def _writers(signature: Signature, refills: bool) -> dict[str, Writer]:
    analysis, outputs = signature.top.analysis, signature.outputs
    buffers = {name: b for name, b in analysis.buffers.items() if not isinstance(b.tensor, Input)}
    dense = {n: DenseWriter(b, analysis, outputs.get(n)) for n, b in buffers.items() if not b.is_assembled}

    def writer(name: str, buffer: Buffer) -> Writer:
        if partials := signature.top.unit.partials.get(name):
            return PartialsWriter(buffer, analysis, dense[partials.host] if partials.host else None)
        if isinstance(buffer.tensor, Sorted):
            return SortedWriter(buffer, analysis)
        if name in dense:
            return dense[name]
        if refills and name in outputs:
            return RefillWriter(buffer, analysis, outputs[name])
        assemblers = _RANKERS if isinstance(buffer.tensor, Ranked) else _ASSEMBLERS
        return assemblers[strategy(name, analysis).kind](buffer, analysis, outputs.get(name))

    return {name: writer(name, buffer) for name, buffer in buffers.items()}


def _check_supported(analysis: Analysis) -> None:
    is_bound = any(site.loop.mode in GRID_AXES for site in loop_sites(analysis.function.body))
    is_shared = any(isinstance(tensor, Shared) for tensor in analysis.context.tensors.values())
    if is_bound or is_shared:
        raise ScheduleError('bind and scope="shared" are for a GPU; compile with target="cuda"')
