"""The parameters of a program, and what is worked out from them before any loop."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import strategy
from sparsec.ir.abi import Parameter, Status, hint_parameters, pattern_input
from sparsec.ir.blocks.axes import Entries
from sparsec.ir.blocks.tensors import Input, Output
from sparsec.ir.formats import Fields
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation import nodes
from sparsec.ir.target import Target
from sparsec.ir.variant import Operand
from sparsec.lower import assembly, gate, ranges
from sparsec.lower.scope import Memory, Owner, Scope, Unit


class Signature:
    """`symbols` are the extents that the caller passes. With `refills`, so are the results' patterns."""

    def __init__(
        self, analysis: Analysis, symbols: Sequence[str], target: Target, refills: bool = False
    ) -> None:
        unit, context = Unit(analysis, target), analysis.context
        self.top, self.parameters = Scope(unit, Owner()), dict[Parameter, ir.Var]()
        self.top.values = {s: self.declare(Parameter("extent", s), s) for s in symbols} | {
            "threads": unit.threads
        }
        self.inputs = [tensor for tensor in context.tensors.values() if isinstance(tensor, Input)]
        for tensor in self.inputs:
            self.top.memory[tensor.name] = self._input(tensor)
        for name, tensor in ((name, t) for name, t in context.tensors.items() if isinstance(t, Output)):
            if tensor.is_assembled and not refills:
                self.top.memory[name] = Memory(self.declare(Parameter("result", name), name, "sc_array*"))
                continue
            own = Input(**vars(tensor), source=None, traits=Operand(name, "", None, context.index_type, True))
            levels = self._levels(own, pattern_input(name)) if tensor.is_assembled else ()
            spelling = name if tensor.layout.is_dense else f"{name}_vals"
            self.top.memory[name] = Memory(
                self.declare(Parameter("values", name), spelling, f"{tensor.dtype}*")
            )
            if levels:
                hints = self._hints(name) if strategy(name, analysis).kind == "collect" else None
                unit.refilled[name] = replace(self.top.memory[name], levels=levels, hints=hints)

    def declare(self, parameter: Parameter, name: str, dtype: str = ir.INDEX) -> ir.Var:
        return self.parameters.setdefault(parameter, self.top.unit.var(name, dtype))

    def length(self, tensor: Input, level: int) -> ir.Var:
        return self.declare(Parameter("length", tensor.name, level), f"{tensor.name}_length{level}")

    def _hints(self, result: str) -> ir.Expr:
        array, room = hint_parameters(result)
        index_type = self.top.unit.context.index_type
        passed = (
            self.declare(array, f"{result}_places", f"{index_type}*"),
            self.declare(room, f"{result}_room"),
        )
        return ir.address(self.top.variable(f"{result}_hints", ir.Call("sc_hints_in", passed, "sc_hints")))

    def _levels(self, tensor: Input, passed_as: str) -> tuple[Fields, ...]:
        name, levels = tensor.name, []
        for number, slot in enumerate(
            () if tensor.layout.is_dense or tensor.pattern else tensor.layout.slots
        ):
            named: dict[str, ir.Expr] = {}
            for field in slot.level.arrays:
                is_coordinate = field == "crd" and slot.level.is_packed
                dtype = tensor.coordinate_type(slot.dimension) if is_coordinate else tensor.index_type
                parameter = Parameter("array", passed_as, number, field, dtype)
                named[field] = self.declare(parameter, f"{name}_{field}{number}", f"const {dtype}*")
            for field in slot.level.numbers:
                named[field] = self.declare(
                    Parameter("number", passed_as, number, field), f"{name}_{field}{number}"
                )
            if (
                slot.level.arrays
                and not getattr(tensor, "traits", Operand("", "", None, checked=True)).checked
            ):
                self.length(tensor, number)
            levels.append(
                Fields(named, assembly.level_extent(self.top, self.top.analysis.buffers[name], slot))
            )
        return tuple(levels)

    def _input(self, tensor: Input) -> Memory:
        name, levels = tensor.name, self._levels(tensor, tensor.name)
        suffix = "_vals" if levels and tensor.partial else "" if tensor.shape else "_value"
        stored = self.declare(Parameter("values", name), name + suffix, f"const {tensor.dtype}*")
        return Memory(stored if tensor.shape else self.top.let(name, stored[0]), levels=levels)

    def bounded(self, within: Scope, by_lengths: bool = False) -> Scope:
        """A scope that knows how many positions each level has, and the extents that follow from that.

        The lengths of the arrays bound the same numbers, for a host that cannot read those.
        """
        scope = within.child()
        for tensor in self.inputs:
            memory, counts = scope.memory[tensor.name], [ir.index(1)]
            for number, (slot, fields) in enumerate(zip(tensor.layout.slots, memory.levels, strict=False)):
                is_listed = by_lengths and "crd" in slot.level.arrays
                count = self.length(tensor, number) if is_listed else slot.level.first(fields, counts[-1])
                counts.append(scope.let(f"{tensor.name}_count{number}", count))
            scope.memory[tensor.name] = replace(memory, counts=tuple(counts[1:]))
        for symbol, axis in scope.analysis.context.bounds.items():
            scope.values[symbol] = scope.let(symbol, ranges.natural(scope, axis, most_entries(scope)))
        return scope

    def vet(self, scope: Scope, tensor: Input, coordinates: bool, is_ordered: bool) -> None:
        lengths = {
            p.level: var for p, var in self.parameters.items() if p.kind == "length" and p.name == tensor.name
        }
        unsorted = Status.UNSORTED + self.inputs.index(tensor)
        gate.vet(scope, tensor, lengths, coordinates, unsorted * (is_ordered and not tensor.is_raw))

    @property
    def unchecked(self) -> list[Input]:
        return [
            tensor
            for tensor in self.inputs
            if not getattr(tensor, "traits", Operand("", "", None, checked=True)).checked
            and tensor.layout.is_sparse
        ]


def most_entries(scope: Scope) -> Callable[[Entries], ir.Expr]:
    """Gives a bound on the entries that an axis counts, which holds wherever its loop stands."""

    def bound(entries: Entries) -> ir.Expr:
        path, most = scope.analysis.path(entries.access), ir.index(1)
        if (
            len(entries.axes) > 1
            and path is not None
            and isinstance(scope.unit.context.tensors[path.owner], Input)
        ):
            return scope.memory[path.owner].counts[entries.level]
        for axis in entries.axes:
            most = most * ranges.natural(scope, axis, bound)
        return most

    return bound


def guard_gathers(scope: Scope) -> None:
    """A subscript that is out of range is read as 0, so an empty dimension has to be refused first."""
    context = scope.unit.context
    for number, fault in enumerate(context.faults):
        extents = (
            extent
            for access in nodes.accesses(fault.source)
            for extent in context.tensors[access.tensor].shape
        )
        used = (ir.less(ir.ZERO, scope.least(extent)) for extent in extents)
        is_empty = ir.both(ir.less(scope.least(fault.extent), ir.ONE), *used)
        gate.fail(scope, is_empty, ir.Const(Status.OUTSIDE + number))
