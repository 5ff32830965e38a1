"""Runs a call: finds its launch by signature, and answers the statuses that ask for a second try."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsec.abi import Status
from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.format import Format
from sparsec.runtime import destination, threads
from sparsec.runtime.launch import Launch
from sparsec.runtime.operands import Value, adapt, converted
from sparsec.runtime.signature import PROBES, of_value
from sparsec.runtime.tensor import dense_view
from sparsec.runtime.validation import out_of_range, validate
from sparsec.runtime.variants import Family, describe

_SIGNATURES = 128


@dataclass(frozen=True, slots=True)
class Request:
    """The options of one call."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    out: tuple[Any, ...] = ()
    wide: bool = False

    @property
    def key(self) -> Hashable:
        outs = tuple(None if out is None else (out.shape, destination.format_of(out)) for out in self.out)
        return tuple(self.sizes.items()), tuple(self.shapes.items()), outs, self.wide


class Dispatcher:
    def __init__(self, family: Family, bound: Mapping[str, Value], required: Mapping[str, Format]) -> None:
        """`required` has the formats that operands are converted to, if they have another."""
        self.family, self.bound, self.required = family, dict(bound), required
        self.names = [name for name in family.program.inputs if name not in bound]
        self.is_tuple = isinstance(family.options.outputs, tuple)
        self._repacked: dict[tuple[str, Format], Value] = {}
        self._launches: dict[Hashable, tuple[Launch, list[Any]]] = {}

    def __call__(self, operands: Sequence[Any], request: Request, key: Hashable, count: int | None) -> Any:
        """`operands` go with `names`. `key` stands for `request`."""
        signature = [key]
        arrays: list[Any] = []
        for name, operand in zip(self.names, operands, strict=False):
            probe = PROBES.get(type(operand))
            found = (probe and probe(operand)) or of_value(adapt(name, operand))
            signature.append(found[0])
            arrays += found[1]
        entry = self._launches.get(tuple(signature))
        if entry is None:
            values = list(map(adapt, self.names, operands))
            prepared = self._prepare(values, request)
            if isinstance(prepared, list):
                return self(prepared, request, key, count)
            if len(self._launches) >= _SIGNATURES:
                self._launches.clear()
            entry = self._launches[tuple(signature)] = prepared
        launch = entry[0]
        if launch.repacks or launch.artifact.ranges:
            arrays = self._fitted(launch, operands)
        arrays += entry[1]
        if request.out:
            self._lend(launch, arrays, request.out)
        else:
            for shape, dtype in launch.blanks:
                arrays.append(launch.empty(shape, dtype))
        if status := launch.run(arrays, threads.resolve(count)):
            operands, request = self._after(status, launch, list(map(adapt, self.names, operands)), request)
            return self(operands, request, request.key, count)
        if launch.is_plain and not request.out and not self.is_tuple:
            return arrays[-1]
        return self._results(launch, arrays, request.out)

    def _prepare(self, values: list[Value], request: Request) -> tuple[Launch, list[Any]] | list[Value]:
        """The launch and the arrays of the bound operands; or else the operands, converted as they
        have to be.
        """
        family, program = self.family, self.family.program
        given = dict(zip(self.names, values, strict=True))
        shapes, asked = dict(request.shapes), {}
        for tensor, out in zip(family.outputs, request.out, strict=False):
            if out is not None:
                asked[tensor] = destination.format_of(out) or formats.dense(program.orders[tensor])
                if shapes.setdefault(program.names[tensor], out.shape) != out.shape:
                    raise ShapeError(
                        f"out= has shape {out.shape}, but shapes= asks for {shapes[program.names[tensor]]}"
                    )
        every = given | self.bound
        described = [describe(tensor, every[name]) for name, tensor in program.inputs.items()]
        extents = family.solve(described, request.sizes, shapes, complete=True)
        if any(differs(value, self.required.get(name)) for name, value in given.items()):
            return [conformed(name, value, self.required.get(name)) for name, value in given.items()]
        variant = family.variant(described, extents, asked, request.wide)
        artifact = family.artifact(variant)
        for name, value in every.items():
            layout = artifact.formats[program.inputs[name]]
            if layout != value.storage.format and name not in self.bound:
                every[name] = converted(name, value, layout)
            elif layout != value.storage.format:
                if (name, layout) not in self._repacked:
                    self._repacked[name, layout] = converted(name, value, layout)
                every[name] = self._repacked[name, layout]
        result_shapes = {
            tensor: tuple(extents[symbol] for symbol in family.extents.of_tensor[tensor])
            for tensor in family.outputs
        }
        launch = Launch(
            artifact,
            {program.inputs[name]: value for name, value in every.items()},
            extents,
            result_shapes,
            variant.index_type,
        )
        launch.repacks = any(every[name] is not value for name, value in given.items())
        return launch, [array for name in self.bound for array in of_value(every[name])[1]]

    def _fitted(self, launch: Launch, operands: Sequence[Any]) -> list[Any]:
        """The operands' arrays, for a kernel that needs one repacked or a Python integer to fit a type."""
        given, arrays = dict(zip(self.names, map(adapt, self.names, operands), strict=True)), list[Any]()
        for name, value in (given | self.bound).items():
            tensor = self.family.program.inputs[name]
            for dtype in launch.artifact.ranges.get(tensor, ()):
                if not np.iinfo(dtype).min <= value.storage.values.item() <= np.iinfo(dtype).max:
                    raise OperandError(
                        f"{name} is {value.storage.values.item()}, which does not fit in {dtype}"
                    )
            if name in given:
                layout = launch.artifact.formats[tensor]
                arrays += of_value(
                    value if layout == value.storage.format else converted(name, value, layout)
                )[1]
        return arrays

    def _lend(self, launch: Launch, arrays: list[Any], outs: tuple[Any, ...]) -> None:
        chosen = dict(zip(self.family.outputs, outs, strict=True))
        for output, blank in zip(launch.artifact.outputs, launch.blanks, strict=True):
            out = chosen[output.tensor]
            if out is not None:
                destination.check(out, output)
            # A call that finds an operand corrupt leaves `out` as it was.
            is_direct = not launch.artifact.checks_late and destination.writes_directly(
                out, blank, output, arrays
            )
            arrays.append(out if is_direct else launch.empty(*blank))

    def _results(self, launch: Launch, arrays: list[Any], outs: tuple[Any, ...]) -> Any:
        stored = {
            output.tensor: (output, held)
            for output, held in zip(launch.artifact.outputs, launch.results(arrays), strict=True)
        }
        results = []
        for tensor, out in zip(self.family.outputs, outs or [None] * len(self.family.outputs), strict=True):
            output, held = stored[tensor]
            if isinstance(out, np.ndarray):
                if held.values is not out:
                    np.copyto(out, dense_view(held))
            elif out is not None:
                destination.check_pattern(out, held)
                np.copyto(out.data, held.values.reshape(out.data.shape))
            results.append(launch.handed(output, held) if out is None else out)
        return tuple(results) if self.is_tuple else results[0]

    def _after(
        self, status: int, launch: Launch, values: list[Value], request: Request
    ) -> tuple[list[Value], Request]:
        """Raise what `status` means, or else give what to try next."""
        program = self.family.program
        if status == Status.NO_MEMORY:
            raise MemoryError("there is not enough memory for the result or a workspace")
        if status == Status.TOO_MANY and not request.wide:
            return values, replace(request, wide=True)
        given = dict(zip(self.names, values, strict=True))
        for name, value in given.items():
            if not value.storage.checked:
                validate(name, value.storage)
        if status >= Status.UNSORTED:
            name = list(program.inputs)[status - Status.UNSORTED]
            given[name] = self._in_order(name, given, launch)
            return list(given.values()), request
        if status < Status.OUTSIDE:
            raise OperandError("an operand's index arrays changed during the call")
        fault = launch.artifact.outside[status - Status.OUTSIDE]
        held = {program.inputs[name]: value.storage for name, value in (given | self.bound).items()}
        raise out_of_range(fault, launch.extents, program.names, held.get(fault.source or ""))

    def _in_order(self, name: str, given: dict[str, Value], launch: Launch) -> Value:
        """An unsorted operand, marked to be streamed as it is if the program allows, and else as a
        sorted copy.
        """
        value, family = given[name], self.family
        if value.storage.format.repeats(0) and family.options.schedule is None:
            every = given | self.bound | {name: replace(value, raw=True)}
            described = [
                describe(tensor, every[operand]) for operand, tensor in family.program.inputs.items()
            ]
            asked = {
                output.tensor: output.handed for output in launch.artifact.outputs if output.handed.is_dense
            }
            if len(asked) == len(launch.artifact.outputs):
                artifact = family.artifact(family.variant(described, launch.extents, asked))
                if family.program.inputs[name] not in artifact.ordered:
                    return every[name]
        return converted(name, value, value.storage.format)


def differs(value: Value, layout: Format | None) -> bool:
    """Whether `value` has to be converted. Dense arrays are taken in any order of dimensions."""
    held = value.storage.format
    return layout is not None and held != layout and not (held.is_dense and layout.is_dense)


def conformed(name: str, value: Value, layout: Format | None) -> Value:
    return (
        replace(converted(name, value, layout), heritable=True)
        if layout and differs(value, layout)
        else value
    )
