"""A scheduled function becomes one procedure: parameters, the gate, the loops, and the results."""

from collections.abc import Sequence
from dataclasses import dataclass

from sparsec import limits
from sparsec.analysis.domains import Analysis
from sparsec.analysis.partials import find_partials
from sparsec.errors import NotationError, ScheduleError
from sparsec.ir.abi import ENTRY_POINT, Parameter, Status
from sparsec.ir.blocks.nodes import GRID_AXES, loop_sites, read
from sparsec.ir.blocks.tensors import Shared
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit
from sparsec.ir.target import Target
from sparsec.lower import gate
from sparsec.lower.nest import lower_body
from sparsec.lower.signature import Signature, guard_gathers
from sparsec.passes.simplify import simplify
from sparsec.passes.vectorize import vectorize


@dataclass(frozen=True, slots=True)
class Lowered:
    procedure: ir.Procedure
    parameters: tuple[Parameter, ...]
    ordered: frozenset[str]  # the unchecked operands that must be canonical
    checks_late: bool  # it may find an operand corrupt after it has begun to write


def lower(
    analysis: Analysis, symbols: Sequence[str], target: Target, title: Sequence[str], refills: bool
) -> Lowered:
    """`symbols` are the extents that the caller passes. With `refills`, so are the results' patterns."""
    _check_for_cpu(analysis)
    signature, context = Signature(analysis, symbols, target, refills), analysis.context
    top, unit, parameters = signature.top, signature.top.unit, signature.parameters
    signature.declare(Parameter("allocator"), "allocator", "const sc_allocator*")
    parameters[Parameter("threads")] = unit.threads
    unit.shares = find_partials(analysis)

    main = signature.bounded(top)
    guard_gathers(main)
    lower_body(main, analysis.function.body, (), ())
    for number, fault in enumerate(context.faults):
        gate.fail(main, main.memory[fault.flag].values, ir.Const(Status.OUTSIDE + number))
    main.emit(*unit.results)
    body = simplify(main.body)
    if sum(1 for _ in visit.statements(body)) > limits.C_STATEMENTS:
        raise NotationError(
            f"the kernel would have more than {limits.C_STATEMENTS:,} statements; split the program"
        )

    checks_late = bool(context.faults)
    ordered, used = set[str](), read(*analysis.function.body)
    for tensor in signature.unchecked:
        is_ordered = tensor.name in used and gate.needs_order(top, tensor, body)
        ordered |= {tensor.name} if is_ordered else set()
        checked = gate.checked_in_loops(top, tensor, body) if tensor.name in used and not is_ordered else None
        signature.vet(top, tensor, checked is None, is_ordered)
        body, checks_late = checked or body, checks_late or checked is not None
    body = simplify((*top.owner.setup, *top.body, *vectorize(body, target, unit.var)))
    if any(unit.threads in visit.walk(*visit.expressions(statement)) for statement in visit.statements(body)):
        body = (ir.Assign(unit.threads, ir.Call("sc_threads", (unit.threads,))), *body)
    procedure = ir.Procedure(
        ENTRY_POINT,
        tuple(title),
        tuple(parameters.values()),
        unit.status,
        body,
        tuple(top.owner.cleanup),
        tuple(unit.routines.values()),
        context.index_type,
    )
    return Lowered(procedure, tuple(parameters), frozenset(ordered), checks_late)


def _check_for_cpu(analysis: Analysis) -> None:
    is_bound = any(site.loop.mode in GRID_AXES for site in loop_sites(analysis.function.body))
    is_shared = any(isinstance(tensor, Shared) for tensor in analysis.context.tensors.values())
    if is_bound or is_shared or any(site.block.atomic for site in analysis.sites):
        raise ScheduleError('bind, atomic and scope="shared" are for a GPU; compile with target="cuda"')
