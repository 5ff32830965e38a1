"""Plays the host's part of a program: sizes the temporaries and launches each stage on the current stream."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from sparsec.backends.artifact import Artifact, Result
from sparsec.cuda import driver
from sparsec.formats.storage import Storage
from sparsec.ir.abi import Parameter
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops.stages import Repeat, Stage
from sparsec.runtime.launch import contents
from sparsec.runtime.operands import Value

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "sc_product": operator.mul,
    "quotient": operator.floordiv,
    "minimum": min,
    "maximum": max,
}


def _evaluate(node: ir.Expr, known: Mapping[ir.Expr, int]) -> int:
    if isinstance(node, ir.Op | ir.Call):
        operation = _OPERATIONS[node.name if isinstance(node, ir.Op) else node.function]
        return operation(*(_evaluate(argument, known) for argument in node.arguments))
    return int(node.value.real) if isinstance(node, ir.Const) else known[node]


class DeviceLaunch:
    """One variant, for operands of one signature. It holds the bound operands, on the GPU."""

    def __init__(
        self,
        artifact: Artifact,
        given: Mapping[str, Value],
        fixed: Mapping[str, Value],
        extents: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
    ) -> None:
        assert artifact.host is not None
        self.artifact, self.host = artifact, artifact.host
        self.extents, self.shapes, self.fixed = extents, shapes, fixed
        passed = {Parameter("extent", symbol): size for symbol, size in extents.items()}
        passed |= _arguments({**given, **fixed})
        numbers = {parameter: number for parameter, number in passed.items() if not parameter.is_pointer}
        self._constants = {parameter: np.int64(number) for parameter, number in numbers.items()} | {
            parameter: array for parameter, array in _arguments(fixed).items() if parameter.is_pointer
        }
        known: dict[ir.Expr, int] = {var: numbers[p] for var, p in self.host.numbers.items() if p in numbers}
        for let in self.host.lets:
            known[let.var] = _evaluate(let.value or ir.ZERO, known)
        self._temporaries = [
            (t.parameter, max(1, _evaluate(t.count, known)), t.dtype) for t in self.host.temporaries
        ]
        self._steps = [self._prepared(stage, known) for stage in self.host.stages]

    def _prepared(
        self, stage: Stage | Repeat, known: Mapping[ir.Expr, int]
    ) -> Callable[[dict[Parameter, Any]], None]:
        if isinstance(stage, Stage):
            function = driver.function(self.artifact.source, stage.name)
            grid = tuple(max(1, _evaluate(extent, known)) for extent in stage.grid)
            return lambda arguments: function(
                grid, stage.block, tuple(arguments[p] for p in stage.parameters)
            )
        count, inner = _evaluate(stage.count, known), [self._prepared(own, known) for own in stage.stages]

        def repeat(arguments: dict[Parameter, Any]) -> None:
            for step in range(count):
                arguments[stage.step] = np.int64(step)
                for launch in inner:
                    launch(arguments)

        return repeat

    def blank(self, output: Result, given: Mapping[str, Value], into: Any = None) -> Storage:
        """The storage of a result, whose values are yet to be written: `into`, or else a new array."""
        shape, layout = self.shapes[output.tensor], output.layout
        if output.pattern is None:
            values = _empty((shape[d] for d in layout.dimensions), output.dtype) if into is None else into
            return Storage(layout, shape, ({},) * len(shape), values)
        owner = {**given, **self.fixed}[output.pattern].storage
        tail = [shape[slot.dimension] for slot in layout.slots[len(owner.levels) :]]
        values = _empty([owner.values.size * math.prod(tail)], output.dtype)
        return Storage(layout, shape, (*owner.levels, *[{}] * len(tail)), values, owner.index_type)

    def run(self, given: Mapping[str, Value], results: Mapping[str, Storage]) -> int:
        """The status. If the program cannot fail, this returns without waiting for the GPU."""
        arguments = self._constants | {p: array for p, array in _arguments(given).items() if p.is_pointer}
        arguments |= {Parameter("values", name): storage.values for name, storage in results.items()}
        arguments |= {parameter: _empty([count], dtype) for parameter, count, dtype in self._temporaries}
        if self.host.can_fail:
            arguments[Parameter("status")] = driver.cupy().zeros(1, np.int32)
        for launch in self._steps:
            launch(arguments)
        return int(arguments[Parameter("status")].item()) if self.host.can_fail else 0


def trimmed(storage: Storage) -> Storage:
    """Without the room that an operand's arrays may have past its last entry."""
    for number, fields in enumerate(storage.levels):
        if "pos" in fields and not storage.checked and (count := int(fields["pos"][-1])) < len(fields["crd"]):
            levels = (
                *storage.levels[:number],
                fields | {"crd": fields["crd"][:count]},
                *storage.levels[number + 1 :],
            )
            return replace(
                storage,
                levels=levels,
                values=storage.values.reshape(len(fields["crd"]), -1)[:count].reshape(-1),
            )
    return storage


def _arguments(inputs: Mapping[str, Value]) -> dict[Parameter, Any]:
    return {
        parameter: content
        for name, value in inputs.items()
        for parameter, content in contents(name, value.storage)
    }


def _empty(shape: Iterable[int], dtype: str) -> Any:
    sizes = tuple(shape)
    if math.prod(sizes) >= 2**58:
        raise MemoryError(f"a result or workspace would have the shape {sizes}")
    return driver.cupy().empty(sizes, dtype)
