"""Runs a call: finds its launch by signature, and answers the statuses that ask for a second try."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sparsec.backends.artifact import Artifact
from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.ir.abi import Status
from sparsec.ir.formats import Format
from sparsec.runtime import destination, inspector, pool, refills, threads
from sparsec.runtime.launch import Launch
from sparsec.runtime.operands import Value, adapt, converted
from sparsec.runtime.shortcut import Shortcut
from sparsec.runtime.signature import PROBES, is_direct, of_value
from sparsec.runtime.validation import out_of_range, validate
from sparsec.runtime.variants import Description, Family, describe

SIGNATURES = 128


@dataclass(frozen=True, slots=True)
class Request:
    """The options of one call."""

    sizes: Mapping[str, int] = field(default_factory=dict)
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    out: tuple[Any, ...] = ()
    layouts: tuple[Format | None, ...] = ()  # of those
    wide: bool = False

    @property
    def key(self) -> Hashable:
        outs = tuple(None if out is None else tuple(out.shape) for out in self.out), self.layouts
        return tuple(self.sizes.items()), tuple(self.shapes.items()), outs, self.wide


class Dispatcher:
    def __init__(
        self,
        family: Family,
        bound: Mapping[str, Value],
        patterns: Collection[str],
        required: Mapping[str, Format],
    ) -> None:
        """`patterns` names the operands of which just the pattern is bound.

        `required` has the formats that operands are converted to, if they have another.
        """
        self.family, self.bound, self.patterns, self.required = family, dict(bound), patterns, required
        self.inputs = family.program.inputs
        self.names = [name for name in self.inputs if name not in bound]
        self.is_tuple = isinstance(family.options.outputs, tuple)
        self._inspected: dict[Hashable, dict[str, Value]] = {}
        self._assembled: dict[Hashable, dict[str, Value]] = {}  # patterns of results that cannot change
        self._launches: dict[Hashable, tuple[Launch, Shortcut | None]] = {}
        self.shortcut: Shortcut | None = None  # to the latest call

    adapt = staticmethod(adapt)

    @staticmethod
    def on_host(value: Value) -> Value:
        return value

    on_target = on_host

    def destinations(self, out: Any) -> tuple[tuple[Any, ...], tuple[Format | None, ...]]:
        """What `out=` gives for each output, and the formats of those that are sparse."""
        outs = destination.destinations(out, len(self.family.outputs))
        return outs, tuple(None if item is None else destination.format_of(item) for item in outs)

    def call(self, operands: Sequence[Any], request: Request, key: Hashable, count: int | None) -> Any:
        """`operands` go with `names`. `key` stands for `request`.

        It calls itself again with operands or a request that need one conversion fewer, so that ends.
        """
        signature = [key]
        arrays: list[Any] = []
        for operand in operands:
            probe = PROBES.get(type(operand))
            if probe is None or (found := probe(operand)) is None:
                return self.call(list(self._values(operands).values()), request, key, count)
            signature.append(found[0])
            arrays += found[1]
        known = self._launches.get(tuple(signature))
        if known is None:
            return self._first_call(operands, request, tuple(signature), count)
        launch, self.shortcut = known
        if launch.refits:
            arrays = [
                array
                for value in self._fitted(launch.artifact, operands).values()
                for array in of_value(value)[1]
            ]
        if request.out:
            destination.lend(launch, arrays, dict(zip(self.family.outputs, request.out, strict=True)))
        else:
            arrays += map(launch.blank, range(len(launch.blanks)))
        if status := launch.run(arrays, threads.resolve(count)):
            operands, request = self._after(
                status, launch.artifact, launch.extents, self._values(operands), request
            )
            return self.call(operands, request, request.key, count)
        if launch.is_plain and not request.out and not self.is_tuple:
            return arrays[-1]
        stored = launch.results(arrays)
        if launch.settles is not None:
            self._assembled[launch.settles] = refills.patterns_of(stored, launch.artifact)
            self._launches.pop(tuple(signature), None)
        results = destination.deliver(launch, stored, self.family.outputs, request.out)
        return results if self.is_tuple else results[0]

    def _values(self, operands: Sequence[Any]) -> dict[str, Value]:
        return {name: self.adapt(name, operand) for name, operand in zip(self.names, operands, strict=True)}

    def _first_call(
        self, operands: Sequence[Any], request: Request, signature: tuple[Hashable, ...], count: int | None
    ) -> Any:
        given = self._values(operands)
        described, extents, asked = self._solved(given, request)
        if not all(map(is_direct, operands)) or any(
            differs(v, self.required.get(name)) for name, v in given.items()
        ):
            operands = [conformed(name, value, self.required.get(name)) for name, value in given.items()]
            return self.call(operands, request, signature[0], count)
        variant = self.family.variant(described, extents, asked, request.wide)
        artifact = self.family.artifact(variant)
        # Whichever variant assembled them, results of these extents and formats have the same patterns.
        written = tuple(output.layout for output in artifact.outputs)
        settles = (
            (tuple(extents.items()), written, variant.index_type) if self.fixes_patterns(artifact) else None
        )
        fixed = dict(self._assembled.get(settles, {}))
        if fixed:
            artifact, settles = self.family.artifact(replace(variant, refills=True)), None
            fixed = refills.with_hints(fixed, artifact)
        fixed |= self._bound_inputs(artifact)
        launch = Launch(
            artifact,
            self._fitted(artifact, operands),
            fixed,
            extents,
            self._shapes(extents),
            variant.index_type,
        )
        launch.settles = settles
        launch.refits = bool(artifact.ranges) or any(
            inspector.needs_fitting(self.inputs[name], value, artifact) for name, value in given.items()
        )
        if len(self._launches) >= SIGNATURES:
            self._launches.clear()
            self._assembled.clear()
        is_plain = launch.is_plain and not (launch.refits or request.out or self.is_tuple)
        passed = dict(zip(self.names, operands, strict=True))
        self._launches[signature] = launch, Shortcut(launch, signature[0], passed) if is_plain else None
        return self.call(operands, request, signature[0], count)

    def _solved(
        self, given: Mapping[str, Value], request: Request
    ) -> tuple[list[Description], dict[str, int], dict[str, Format]]:
        """All the operands, the extents that they and `request` give, and the formats that it asks for."""
        shapes, asked = self._demands(request)
        described = self._described(given)
        return described, self.family.solve(described, request.sizes, shapes, complete=True), asked

    def _described(self, given: Mapping[str, Value]) -> list[Description]:
        every = {**given, **self.bound}
        return [describe(tensor, every[name]) for name, tensor in self.inputs.items()]

    def _bound_inputs(self, artifact: Artifact, device: int | None = None) -> dict[str, Value]:
        """What the bound operands give. Each is repacked once for all the artifacts that want it alike."""
        inputs: dict[str, Value] = {}
        for name, value in self.bound.items():
            form = inspector.form_of(self.inputs[name], artifact), device
            if form not in self._inspected:
                made = inspector.fitted(name, self.inputs[name], value, artifact)
                self._inspected[form] = {tensor: self.on_target(own) for tensor, own in made.items()}
            inputs |= self._inspected[form]
        return inputs

    def _shapes(self, extents: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        of_tensor = self.family.extents.of_tensor
        return {
            tensor: tuple(extents[symbol] for symbol in of_tensor[tensor]) for tensor in self.family.outputs
        }

    def _demands(self, request: Request) -> tuple[dict[str, tuple[int, ...]], dict[str, Format]]:
        """The shapes and the formats that results must have."""
        program, shapes, asked = self.family.program, dict(request.shapes), {}
        for tensor, out, layout in zip(self.family.outputs, request.out, request.layouts, strict=False):
            if out is not None:
                asked[tensor] = (
                    layout if layout and not layout.is_dense else formats.dense(program.orders[tensor])
                )
                if shapes.setdefault(program.names[tensor], tuple(out.shape)) != out.shape:
                    raise ShapeError(
                        f"out= has shape {out.shape}, but shapes= asks for {shapes[program.names[tensor]]}"
                    )
        return shapes, asked

    def fixes_patterns(self, artifact: Artifact) -> bool:
        """Whether nothing that a call passes can move an entry of the results that `artifact` assembles."""
        return artifact.deciding is not None and not any(
            self.inputs[name] in artifact.deciding
            or (artifact.format_of(self.inputs[name]).is_sparse and name not in self.patterns)
            for name in self.names
        )

    def _fitted(self, artifact: Artifact, operands: Sequence[Any]) -> dict[str, Value]:
        """The inputs that the operands of a call give."""
        given, inputs = self._values(operands), dict[str, Value]()
        self._check_ranges(artifact, given)
        for name, value in given.items():
            inputs |= inspector.fitted(name, self.inputs[name], value, artifact)
        return inputs

    def _check_ranges(self, artifact: Artifact, given: Mapping[str, Value]) -> None:
        """A Python integer has to fit the types that it meets."""
        for name, value in {**given, **self.bound}.items():
            for dtype in artifact.ranges.get(self.inputs[name], ()):
                if not np.iinfo(dtype).min <= (number := value.storage.values.item()) <= np.iinfo(dtype).max:
                    raise OperandError(f"{name} is {number}, which does not fit in {dtype}")

    def _after(
        self,
        status: int,
        artifact: Artifact,
        extents: Mapping[str, int],
        given: dict[str, Value],
        request: Request,
    ) -> tuple[list[Value], Request]:
        """Raise what `status` means, or else give what to try next."""
        if status == Status.NO_MEMORY:
            if artifact.allocates:
                pool.shared().release()
            raise MemoryError("there is not enough memory for the result or a workspace")
        if status == Status.TOO_MANY and not request.wide:
            return list(given.values()), replace(request, wide=True)
        if status >= Status.UNSORTED:
            name = list(self.inputs)[status - Status.UNSORTED]
            given[name] = self._in_order(name, given, artifact, extents)
            return list(given.values()), request
        for name, value in given.items():
            if not value.storage.checked:
                validate(name, value.storage)
        if status < Status.OUTSIDE:
            raise OperandError("an operand's index arrays changed during the call")
        fault = artifact.outside[status - Status.OUTSIDE]
        held = {self.inputs[name]: value.storage for name, value in (given | self.bound).items()}
        raise out_of_range(fault, extents, self.family.program.names, held.get(fault.source or ""))

    def _in_order(
        self, name: str, given: dict[str, Value], artifact: Artifact, extents: Mapping[str, int]
    ) -> Value:
        """An unsorted operand: marked to be streamed if the program allows, and else a sorted copy."""
        value, family, outputs = given[name], self.family, artifact.outputs
        if (
            value.storage.format.repeats(0)
            and family.options.schedule is None
            and all(o.handed.is_dense for o in outputs)
        ):
            raw = replace(value, raw=True)
            described = self._described(given | {name: raw})
            variant = family.variant(described, extents, {o.tensor: o.handed for o in outputs})
            if self.inputs[name] not in family.artifact(variant).ordered:
                return raw
        return converted(name, value, value.storage.format)


def differs(value: Value, layout: Format | None) -> bool:
    """Whether `value` has to be converted. Dense arrays are taken in any order of dimensions."""
    held = value.storage.format
    return layout is not None and held != layout and not (held.is_dense and layout.is_dense)


def conformed(name: str, value: Value, layout: Format | None) -> Value:
    """`value` in the format that `formats=` or a schedule asks of it, if one does."""
    return (
        replace(converted(name, value, layout), heritable=True)
        if layout and differs(value, layout)
        else value
    )
