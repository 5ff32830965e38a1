"""The parameters of a program, and what is worked out from them before any loop."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sparsec.analysis.domains import Analysis
from sparsec.analysis.outputs import strategy
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.abi import Parameter, hint_parameters, pattern_input
from sparsec.ir.blocks.axes import THREADS
from sparsec.ir.blocks.tensors import Declaration, Input, Output
from sparsec.ir.formats import Fields
from sparsec.ir.loops.stages import Host
from sparsec.lower.bounds import most_iterations
from sparsec.lower.scope import Memory, Scope, Unit


@frozen(slots=True)
class Lowered:
    module: ir.Module
    parameters: Mapping[ir.Var, Parameter]
    host: Host | None = None  # which launches the stages on a GPU


class Signature:
    """`symbols` are the extents that the caller passes. With `refills`, so are the results' patterns."""

    def __init__(self, unit: Unit, symbols: Sequence[str], refills: bool = False) -> None:
        self.top, self.variables = Scope(unit), dict[Parameter, ir.Var]()
        self.top.values["threads"] = ir.THREADS
        for symbol in symbols:
            self.top.values[symbol] = self.declare(Parameter("extent", symbol), symbol)
        self.inputs = unit.analysis.passed
        self.untrusted = [t for t in self.inputs if not t.traits.checked and t.layout.is_sparse]
        for tensor in self.inputs:
            self.top.memory[tensor.name] = self._input(tensor)
        results = (tensor for tensor in self.top.context.tensors.values() if isinstance(tensor, Output))
        self.outputs = {tensor.name: self._output(tensor, refills) for tensor in results}

    @property
    def parameters(self) -> dict[ir.Var, Parameter]:
        return {var: parameter for parameter, var in self.variables.items()}

    def declare(self, parameter: Parameter, name: str, dtype: ir.Type = ir.INDEX) -> ir.Var:
        return self.variables.setdefault(parameter, ir.Var(name, dtype))

    def length(self, tensor: Declaration, level: int) -> ir.Var:
        """How many coordinates the arrays of a level really hold."""
        return self.declare(Parameter("length", tensor.name, level), f"{tensor.name}_length{level}")

    def _input(self, tensor: Input) -> Memory:
        name, has_levels = tensor.name, not tensor.layout.is_dense and not tensor.pattern
        levels = tuple(self._level(tensor, name, n) for n in range(len(tensor.layout.slots)) if has_levels)
        suffix = "_vals" if levels and tensor.has_gaps else "" if tensor.shape else "_value"
        pointer = ir.Pointer(tensor.dtype, is_const=True)
        stored = self.declare(Parameter("values", name), name + suffix, pointer)
        windows = self.top.analysis.buffers[name].windows
        return Memory(stored if tensor.shape else self.top.let(name, stored[0]), windows, levels=levels)

    def _output(self, tensor: Output, refills: bool) -> Memory:
        name, context = tensor.name, self.top.context
        if tensor.is_assembled and not refills:
            return Memory(self.declare(Parameter("result", name), name, ir.Pointer(ir.Struct("sc_array"))))
        numbers = range(len(tensor.layout.slots) if tensor.is_assembled else 0)
        levels, hints = tuple(self._level(tensor, pattern_input(name), number) for number in numbers), None
        spelling = name if tensor.layout.is_dense else f"{name}_vals"
        stored = self.declare(Parameter("values", name), spelling, ir.Pointer(tensor.dtype))
        if levels and _writes_in_one_sequence(name, self.top.analysis):
            array, room = hint_parameters(name)
            places = self.declare(array, f"{name}_places", ir.Pointer(context.index_type))
            start = ir.call(
                "sc_hints_in", places, self.declare(room, f"{name}_room"), dtype=ir.Struct("sc_hints")
            )
            hints = ir.address(self.top.variable(f"{name}_hints", start))
        return Memory(stored, levels=levels, hints=hints)

    def _level(self, tensor: Declaration, passed_as: str, number: int) -> Fields:
        name, slot, named = tensor.name, tensor.layout.slots[number], dict[str, ir.Expr]()
        for role in slot.level.arrays:
            dtype = self.top.context.index_type
            if isinstance(tensor, Input):
                is_coordinate = role == "crd" and slot.level.is_packed
                dtype = tensor.coordinate_type(slot.dimension) if is_coordinate else tensor.index_type
            parameter = Parameter("array", passed_as, number, role, dtype)
            named[role] = self.declare(parameter, f"{name}_{role}{number}", ir.Pointer(dtype, is_const=True))
        for role in slot.level.numbers:
            named[role] = self.declare(Parameter("number", passed_as, number, role), f"{name}_{role}{number}")
        if slot.level.arrays and isinstance(tensor, Input) and not tensor.traits.checked:
            self.length(tensor, number)
        return Fields(named, self.top.extent(tensor, slot))

    def counted(self, within: Scope, by_lengths: bool = False) -> Scope:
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
        for symbol, axis in scope.context.bounds.items():
            scope.values[symbol] = scope.let(symbol, most_iterations(scope, axis))
        return scope


def _writes_in_one_sequence(name: str, analysis: Analysis) -> bool:
    """Whether a refill has to find its entries, and comes to them in one order on any number of threads."""
    variables = (variable for loop in analysis.writers[name].loops() for variable in loop.axis.variables)
    by_threads = any(analysis.context.extents[variable] == THREADS for variable in variables)
    return strategy(name, analysis).takes_any_order and not by_threads
