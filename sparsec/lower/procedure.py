"""A scheduled function becomes one procedure: parameters, the gate, the loops, and the results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sparsec import limits
from sparsec.abi import ENTRY_POINT, Parameter, Status, pattern_input
from sparsec.blocks.axes import Entries
from sparsec.blocks.domains import Analysis
from sparsec.blocks.nodes import read
from sparsec.errors import NotationError
from sparsec.formats.levels.base import Fields
from sparsec.loops import nodes as ir
from sparsec.loops.simplify import simplify
from sparsec.loops.vectorize import vectorize
from sparsec.lower import assembly, gate, ranges
from sparsec.lower.nest import lower_body
from sparsec.lower.scope import Memory, Owner, Scope, Unit
from sparsec.notation import nodes
from sparsec.notation.affine import Affine
from sparsec.plan.nodes import Tensor
from sparsec.target import Target

_Declare = Callable[[Parameter, str, str], ir.Var]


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
    unit, context = Unit(analysis, target), analysis.context
    top, parameters = Scope(unit, Owner()), dict[Parameter, ir.Var]()

    def declare(parameter: Parameter, name: str, dtype: str = ir.INDEX) -> ir.Var:
        return parameters.setdefault(parameter, unit.var(name, dtype))

    top.values = {symbol: declare(Parameter("extent", symbol), symbol) for symbol in symbols} | {
        "threads": unit.threads
    }
    inputs = [tensor for tensor in context.tensors.values() if tensor.role == "input"]
    for tensor in inputs:
        top.memory[tensor.name] = _input(top, tensor, declare)
    for name, tensor in context.tensors.items():
        if tensor.role == "output" and tensor.is_assembled and refills:
            levels = _levels(
                top, replace(tensor, index_type=context.index_type), pattern_input(name), declare
            )
            top.memory[name] = Memory(declare(Parameter("values", name), f"{name}_vals", f"{tensor.dtype}*"))
            unit.refilled[name] = replace(top.memory[name], levels=levels)
        elif tensor.role == "output" and analysis.buffers[name].is_assembled:
            top.memory[name] = Memory(declare(Parameter("result", name), name, "sc_array*"))
        elif tensor.role == "output":
            top.memory[name] = Memory(
                declare(
                    Parameter("values", name), f"{name}_vals" if tensor.pattern else name, f"{tensor.dtype}*"
                )
            )
    declare(Parameter("allocator"), "allocator", "const sc_allocator*")
    parameters[Parameter("threads")] = unit.threads

    main = top.child()
    for tensor in inputs:
        _count_positions(main, tensor)
    _guard_gathers(main)
    for symbol, axis in analysis.function.bounds.items():
        main.values[symbol] = main.let(
            symbol, ranges.natural(main, axis, lambda entries: _most_entries(main, entries))
        )
    lower_body(main, analysis.function.body, (), ())
    for number, fault in enumerate(context.faults):
        gate.fail(main, main.memory[fault.flag].values, ir.Const(Status.OUTSIDE + number))
    main.emit(*unit.results)
    body = simplify(main.body)
    if sum(1 for _ in ir.statements(body)) > limits.C_STATEMENTS:
        raise NotationError(
            f"the kernel would have more than {limits.C_STATEMENTS:,} statements; split the program"
        )

    checks_late = bool(context.faults)
    ordered, used = set[str](), read(*analysis.function.body)
    for number, tensor in enumerate(inputs):
        if tensor.checked or not tensor.layout.is_sparse:
            continue
        is_ordered = tensor.name in used and gate.needs_order(top, tensor, body)
        ordered |= {tensor.name} if is_ordered else set()
        checked = gate.checked_in_loops(top, tensor, body) if tensor.name in used and not is_ordered else None
        lengths = {
            p.level: var for p, var in parameters.items() if p.kind == "length" and p.name == tensor.name
        }
        gate.vet(
            top,
            tensor,
            lengths,
            checked is None,
            (Status.UNSORTED + number) * (is_ordered and not tensor.raw),
        )
        body, checks_late = checked or body, checks_late or checked is not None
    body = simplify((*top.owner.setup, *top.body, *vectorize(body, target, unit.var)))
    if any(unit.threads in ir.walk(*ir.expressions(statement)) for statement in ir.statements(body)):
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


def _levels(scope: Scope, tensor: Tensor, passed_as: str, declare: _Declare) -> tuple[Fields, ...]:
    name, levels = tensor.name, []
    for number, slot in enumerate(() if tensor.layout.is_dense or tensor.pattern else tensor.layout.slots):
        named: dict[str, ir.Expr] = {}
        for field in slot.level.arrays:
            dtype = (
                tensor.coordinate_type(slot.dimension)
                if field == "crd" and slot.level.is_packed
                else tensor.index_type
            )
            parameter = Parameter("array", passed_as, number, field, dtype)
            named[field] = declare(parameter, f"{name}_{field}{number}", f"const {dtype}*")
        for field in slot.level.numbers:
            named[field] = declare(
                Parameter("number", passed_as, number, field), f"{name}_{field}{number}", ir.INDEX
            )
        if slot.level.arrays and not tensor.checked:
            declare(Parameter("length", passed_as, number), f"{name}_length{number}", ir.INDEX)
        levels.append(Fields(named, assembly.level_extent(scope, scope.analysis.buffers[name], slot)))
    return tuple(levels)


def _input(scope: Scope, tensor: Tensor, declare: _Declare) -> Memory:
    name, levels = tensor.name, _levels(scope, tensor, tensor.name, declare)
    suffix = "_vals" if levels and tensor.partial else "" if tensor.shape else "_value"
    stored = declare(Parameter("values", name), name + suffix, f"const {tensor.dtype}*")
    return Memory(stored if tensor.shape else scope.let(name, stored[0]), levels=levels)


def _count_positions(scope: Scope, tensor: Tensor) -> None:
    memory, counts = scope.memory[tensor.name], [ir.index(1)]
    for number, (slot, fields) in enumerate(zip(tensor.layout.slots, memory.levels, strict=False)):
        counts.append(scope.let(f"{tensor.name}_count{number}", slot.level.first(fields, counts[-1])))
    scope.memory[tensor.name] = replace(memory, counts=tuple(counts[1:]))


def _most_entries(scope: Scope, entries: Entries) -> ir.Expr:
    """A bound on the entries that an axis counts, which holds wherever its loop stands."""
    route, most = scope.analysis.route(entries.access), ir.index(1)
    if (
        len(entries.axes) > 1
        and route is not None
        and scope.unit.context.tensors[route.owner].role == "input"
    ):
        return scope.memory[route.owner].counts[entries.level]
    for axis in entries.axes:
        most = most * ranges.natural(scope, axis, lambda inner: _most_entries(scope, inner))
    return most


def _guard_gathers(scope: Scope) -> None:
    """A subscript that is out of range is read as 0, so an empty dimension has to be refused first."""
    context = scope.unit.context
    for number, fault in enumerate(context.faults):
        extents: list[Affine] = [
            extent
            for access in nodes.accesses(fault.source)
            for extent in context.tensors[access.tensor].shape
        ]
        used = (ir.less(ir.ZERO, scope.least(extent)) for extent in extents)
        gate.fail(
            scope,
            ir.both(ir.less(scope.least(fault.extent), ir.ONE), *used),
            ir.Const(Status.OUTSIDE + number),
        )
