"""Runs a call on a GPU. What has to be sorted or repacked first goes by way of the host."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from sparsec.backends.artifact import Artifact, Result
from sparsec.cuda import arrays, driver
from sparsec.cuda.launch import DeviceLaunch, trimmed
from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.formats.storage import Storage
from sparsec.ir.formats import Format
from sparsec.runtime import inspector
from sparsec.runtime.dispatch import SIGNATURES, Dispatcher, Request, conformed, differs
from sparsec.runtime.launch import as_result
from sparsec.runtime.operands import Value
from sparsec.runtime.tensor import dense_view


class DeviceDispatcher(Dispatcher):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._device_launches: dict[Hashable, DeviceLaunch] = {}

    adapt = staticmethod(arrays.adapt)
    on_host = staticmethod(arrays.on_host)
    on_target = staticmethod(arrays.on_device)

    def destinations(self, out: Any) -> tuple[tuple[Any, ...], tuple[Format | None, ...]]:
        outs = tuple(out) if isinstance(out, tuple | list) else (out,)
        dense = (
            item is None or (arrays.library_of(item) and self.adapt("out", item).storage.format.is_dense)
            for item in outs
        )
        if len(outs) != len(self.family.outputs) or not all(dense):
            raise OperandError("on a GPU, out= takes one dense CuPy array or CUDA tensor for each output")
        return outs, tuple(None if item is None else formats.dense(item.ndim) for item in outs)

    def call(self, operands: Sequence[Any], request: Request, key: Hashable, count: int | None) -> Any:
        if not self._device_launches:
            driver.check_device()
        given = self._values(operands)
        launch, inputs = self._launch(given, request, key)
        artifact = launch.artifact
        outs = dict(zip(self.family.outputs, request.out or [None] * len(self.family.outputs), strict=True))
        targets = {
            o.tensor: _destination(outs[o.tensor], o) for o in artifact.outputs if outs[o.tensor] is not None
        }
        results = {
            o.tensor: launch.blank(
                o,
                inputs,
                None if artifact.checks_late else _if_direct(targets.get(o.tensor), o, inputs, targets),
            )
            for o in artifact.outputs
        }
        if status := launch.run(inputs, results):
            hosted = {name: self._conformed(name, self.on_host(value)) for name, value in given.items()}
            again, request = self._after(status, artifact, launch.extents, hosted, request)
            return self.call(again, request, request.key, count)
        as_torch = any(value.library == "torch" for value in (given | self.bound).values())
        for name, target in targets.items():
            if target is not results[name].values:
                target[...] = dense_view(results[name])
            if arrays.library_of(outs[name]) == "torch":
                import_module("torch").from_dlpack(target)  # makes PyTorch's stream wait for CuPy's
        made = {
            o.tensor: _result(o, results[o.tensor], {**inputs, **launch.fixed}, as_torch)
            for o in artifact.outputs
            if o.tensor not in targets
        }
        returned = tuple(made.get(tensor, out) for tensor, out in outs.items())
        return returned if self.is_tuple else returned[0]

    def _conformed(self, name: str, value: Value) -> Value:
        layout = self.required.get(name)
        return conformed(name, self.on_host(value), layout) if differs(value, layout) else value

    def _inputs(self, artifact: Artifact, given: Mapping[str, Value]) -> dict[str, Value]:
        self._check_ranges(artifact, given)
        inputs: dict[str, Value] = {}
        for name, value in given.items():
            tensor = self.inputs[name]
            needs_host = inspector.needs_fitting(tensor, value, artifact)
            inputs |= (
                inspector.fitted(name, tensor, self.on_host(value), artifact)
                if needs_host
                else {tensor: value}
            )
        return {tensor: arrays.on_device(value) for tensor, value in inputs.items()}

    def _launch(
        self, given: Mapping[str, Value], request: Request, key: Hashable
    ) -> tuple[DeviceLaunch, dict[str, Value]]:
        """The launch for these operands, and the inputs that they give it."""
        device = driver.cupy().cuda.runtime.getDevice()
        signature = (key, device, *map(_signature, given.values()))
        if launch := self._device_launches.get(signature):
            return launch, self._inputs(launch.artifact, given)
        fitting = {name: self._conformed(name, value) for name, value in given.items()}
        described, extents, asked = self._solved(fitting, request)
        artifact = self.family.artifact(self.family.variant(described, extents, asked))
        inputs, fixed = self._inputs(artifact, fitting), self._bound_inputs(artifact, device)
        launch = DeviceLaunch(artifact, inputs, fixed, extents, self._shapes(extents))
        # The sizes of what is repacked in each call depend on more than its signature.
        if not any(
            inspector.needs_fitting(self.inputs[name], value, artifact) or value is not given[name]
            for name, value in fitting.items()
        ):
            if len(self._device_launches) >= SIGNATURES:
                self._device_launches.clear()
            self._device_launches[signature] = launch
        return launch, inputs


def _signature(value: Value) -> Hashable:
    held = value.storage
    sizes = tuple(
        field if isinstance(field, int) else len(field) for level in held.levels for field in level.values()
    )
    return (
        held.format,
        held.shape,
        value.dtype,
        held.index_type,
        sizes,
        held.checked,
        value.heritable,
        value.raw,
    )


def _destination(out: Any, output: Result) -> Any:
    array = arrays.array_of(out) if arrays.library_of(out) == "torch" else out
    if not np.can_cast(output.dtype, array.dtype) or not output.handed.is_dense:
        raise OperandError(
            f"{output.tensor} is {output.dtype} and {output.handed}, which out= cannot safely hold"
        )
    if array.size and any(
        size > 1 and not stride for size, stride in zip(array.shape, array.strides, strict=True)
    ):
        raise OperandError("out= is broadcast, so its elements share memory")
    return array


def _if_direct(target: Any, output: Result, inputs: Mapping[str, Value], targets: Mapping[str, Any]) -> Any:
    """`target`, if the stages can write straight into it."""
    if (
        target is None
        or target.dtype != output.dtype
        or not target.flags.c_contiguous
        or str(output.layout) != "dense"
    ):
        return None
    held = [value.storage for value in inputs.values()]
    others = [
        *(s.values for s in held),
        *(a for s in held for level in s.levels for a in level.values() if not isinstance(a, int)),
    ]
    others += (other for name, other in targets.items() if name != output.tensor)
    return None if any(driver.cupy().may_share_memory(target, other) for other in others) else target


def _result(output: Result, storage: Storage, inputs: Mapping[str, Value], as_torch: bool) -> Any:
    """On the GPU, unless neither CuPy nor PyTorch has a type for it."""
    if output.pattern and output.pattern in inputs and not inputs[output.pattern].storage.checked:
        storage = replace(trimmed(replace(storage, checked=False)), checked=True)
    as_matrix = any(value.is_matrix for value in inputs.values())
    result = arrays.handed(storage, as_torch, as_matrix) if output.handed == storage.format else None
    if result is not None:
        return result
    held = arrays.on_host(Value(storage, output.dtype, library="cupy")).storage
    levels = (
        {f: a if isinstance(a, int) else a.astype(held.index_type) for f, a in level.items()}
        for level in held.levels
    )
    return as_result(replace(held, levels=tuple(levels)), output.handed, as_matrix=False)
