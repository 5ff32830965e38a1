"""What has to be checked of operands that the caller may have corrupted, and of subscripts read from data."""

from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial

from sparsec.analysis.domains import Analysis
from sparsec.analysis.streaming import can_stream, visits_every_entry
from sparsec.ir import algebra, loops as ir
from sparsec.ir.blocks.nodes import read
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.dtypes import BOOL, DType
from sparsec.ir.formats import Validation
from sparsec.ir.loops import visit
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.lower import values
from sparsec.lower.scope import Scope
from sparsec.lower.signature import Signature

_STRETCH = 4096  # entries


def with_untrusted(module: ir.Module, signature: Signature, on_gpu: bool = False) -> ir.Module:
    """`module` with the ways to validate each operand, among which the pass `checks` chooses."""
    scope, found = signature.top, []
    is_serial = on_gpu or _runs_alone(scope.analysis)
    for tensor in signature.untrusted:
        name, levels = tensor.name, scope.memory[tensor.name].levels
        is_read = name in read(*scope.analysis.function.body)
        needs_order = is_read and (name in scope.unit.merged or not can_stream(name, scope.analysis))
        is_streamed = is_read and not needs_order and not on_gpu
        is_read_whole = is_streamed and visits_every_entry(name, scope.analysis)
        arrays = frozenset(array for fields in levels for array in fields.named.values())
        extents = {fields["crd"]: fields.extent for fields in levels if "crd" in fields.named}
        validation = {depth: _validation(signature, tensor, depth, on_gpu) for depth in ir.Depth}
        if is_serial:
            validation = {d: visit.specialise(body, {ir.THREADS: ir.ONE}) for d, body in validation.items()}
        found.append(ir.Untrusted(name, arrays, extents, needs_order, is_read_whole, validation))
    return replace(module, untrusted=tuple(found), checks_late=bool(scope.context.faults))


def _runs_alone(analysis: Analysis) -> bool:
    """Threads that woke just to validate would then spin beside the one that works."""
    return not analysis.function.has_threads and any(map(analysis.runs_alone, analysis.function.outermost))


def _validation(signature: Signature, tensor: Input, depth: ir.Depth, on_gpu: bool) -> ir.Body:
    levels, layout = signature.top.memory[tensor.name].levels, tensor.layout
    is_ordered = depth is ir.Depth.ORDER and not tensor.is_raw
    unsorted = ir.UNSORTED + list(signature.top.context.inputs).index(tensor.name)
    body, parents = list[ir.Stmt](), ir.index(1)
    for number, (slot, fields) in enumerate(zip(layout.slots, levels, strict=True)):
        ascends = is_ordered and not layout.repeats(number) and not slot.level.follows_parent
        length = signature.length(tensor, number) if slot.level.arrays else ir.ZERO
        status = unsorted if ascends else ir.NO_STATUS
        demands = Validation(parents, length, depth is not ir.Depth.POSITIONS, status)
        statements = slot.level.validate(fields, demands)
        body += [*statements, ir.STOP_IF_FAILED] if visit.contains(statements, ir.Do) else statements
        parents = slot.level.first(fields, parents)
    if is_ordered and layout.repeats(0):
        arrays = [fields["crd"] for fields in levels]
        sweep = partial(_runs_ascend, arrays, unsorted)
        body += sweep(ir.Strided, ir.ONE, parents) if on_gpu else _in_stretches(sweep, parents)
    return tuple(body)


def _in_stretches(sweep: Callable[[type[ir.For], ir.Expr, ir.Expr], ir.Body], count: ir.Expr) -> ir.Body:
    """Threads share a sweep from the second of `count` entries on. Each gives up soon after a fault."""
    team, part, first, last, stretch = map(ir.Var, ("team", "part", "first", "last", "stretch"))
    body = (
        ir.Let(first, ir.call("sc_share", count - 1, part, team) + 1),
        ir.Let(last, ir.call("sc_share", count - 1, part + 1, team) + 1),
        ir.For(
            stretch, first, last, sweep(ir.For, stretch, ir.minimum(stretch + _STRETCH, last)), step=_STRETCH
        ),
    )
    wanted = ir.call("sc_team", ir.THREADS, ir.quotient(count, 3))
    return ir.Let(team, wanted), ir.Parallel(part, team, team, False, body=body)


def _runs_ascend(
    arrays: list[ir.Expr], unsorted: ir.Expr, loop: type[ir.For], first: ir.Expr, last: ir.Expr
) -> ir.Body:
    """Entries that lie in runs are ordered by all their coordinates together. The loop has no branch."""
    at, falls = ir.Var("p"), ir.Var("falls", DType.UINT32)
    rises: ir.Expr = ir.apply(algebra.LESS, arrays[-1][at - 1], arrays[-1][at])
    for array in reversed(arrays[:-1]):
        ties = ir.apply(algebra.AND, ir.equal(array[at - 1], array[at]), rises)
        rises = ir.apply(algebra.OR, ir.apply(algebra.LESS, array[at - 1], array[at]), ties)
    update = ir.Assign(falls, ir.apply(algebra.OR, falls, ir.cast(ir.negate(rises), falls.dtype)))
    start = ir.Let(falls, ir.zero(falls.scalar), mutable=True)
    return start, loop(at, first, last, (update,)), ir.Check(ir.cast(falls, BOOL), unsorted)


def refuse_empty_gathers(scope: Scope) -> None:
    """A subscript that is out of range is read as 0, so an empty dimension has to be refused first."""
    for number, fault in enumerate(scope.context.faults):
        shapes = [scope.context[access].shape for access in nodes.accesses(fault.source)]
        shapes = shapes or [tuple(scope.context.extents[index] for index in nodes.free_indices(fault.source))]
        if any(fault.extent in shape for shape in shapes):  # where it is empty, there is no subscript
            continue
        is_used = (ir.less(ir.ZERO, scope.least(extent)) for shape in shapes for extent in shape)
        if (is_empty := ir.both(ir.less(scope.least(fault.extent), ir.ONE), *is_used)) != ir.FALSE:
            scope.emit(ir.Check(is_empty, ir.OUTSIDE + number))


def report_faults(scope: Scope, computed: Container[str]) -> None:
    """Of the flags that are `computed`."""
    for number, fault in enumerate(scope.context.faults):
        if fault.flag in computed and fault.flag not in scope.unit.settled:
            scope.emit(ir.Check(values.element(scope, Access(fault.flag, (), BOOL)), ir.OUTSIDE + number))
