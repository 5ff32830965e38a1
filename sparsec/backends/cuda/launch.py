"""The back end for NVIDIA GPUs: sizes the temporaries, and launches each stage on CuPy's current stream."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsec.backends.artifact import Result
from sparsec.backends.cuda import arrays, driver
from sparsec.backends.cuda.driver import cupy
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend, Launch, LaunchSpec
from sparsec.formats.storage import Storage
from sparsec.ir import loops as ir
from sparsec.ir.abi import Parameter
from sparsec.ir.loops.stages import Repeat, Stage
from sparsec.ir.target import Target

_Step = Callable[[dict[Parameter, Any]], None]  # runs a stage, or a loop of them, with these arguments

_OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "product": operator.mul,
    "quotient": operator.floordiv,
    "minimum": min,
    "maximum": max,
}


def _evaluate(node: ir.Expr, known: Mapping[ir.Expr, int]) -> int:
    if isinstance(node, ir.Op):
        operation = _OPERATIONS[node.operator.name]
        return operation(*(_evaluate(argument, known) for argument in node.arguments))
    return int(node.value.real) if isinstance(node, ir.Const) else known[node]


class CudaLaunch(Launch):
    def __init__(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> None:
        super().__init__(spec, inputs)
        host, parameters = spec.artifact.host, spec.artifact.parameters
        assert host is not None
        constants = self.constants | {
            parameters[place]: size for place, size in self.size_arguments(inputs).items()
        }
        known: dict[ir.Expr, int] = {var: constants[p] for var, p in host.numbers.items() if p in constants}
        for let in host.lets:
            known[let.var] = _evaluate(let.value, known)
        self._constants: dict[Parameter, Any] = {
            p: c if p.is_pointer else np.int64(c) for p, c in constants.items()
        }
        self._temporaries = [(t, max(1, _evaluate(t.count, known))) for t in host.temporaries]
        self._host = host
        self._steps = [self._step(stage, known) for stage in host.stages]

    def _step(self, stage: Stage | Repeat, known: Mapping[ir.Expr, int]) -> _Step:
        if isinstance(stage, Stage):
            function = driver.function(self.artifact.code, stage.name)
            grid = tuple(max(1, _evaluate(extent, known)) for extent in stage.grid)
            parameters = self._host.signatures[stage.name]
            return lambda arguments: function(grid, stage.block, tuple(arguments[p] for p in parameters))
        count, body = _evaluate(stage.count, known), [self._step(inner, known) for inner in stage.stages]

        def repeat(arguments: dict[Parameter, Any]) -> None:
            for iteration in range(count):
                arguments[stage.step] = np.int64(iteration)
                for step in body:
                    step(arguments)

        return repeat

    def run(self, arrays: Sequence[Array], threads: int | None) -> int:
        """Arrays on the host are uploaded. If the program cannot fail, this does not wait for the GPU."""
        arguments = self._constants | dict(zip(self.passed, map(cupy().asarray, arrays), strict=True))
        arguments |= {t.parameter: _empty((count,), t.dtype) for t, count in self._temporaries}
        if self._host.can_fail:
            arguments[Parameter("status")] = cupy().zeros(1, np.int32)
        for step in self._steps:
            step(arguments)
        return int(arguments[Parameter("status")].item()) if self._host.can_fail else 0

    def can_write(self, out: Array, others: Sequence[Array]) -> bool:
        return not any(arrays.overlaps(out, a) for a in others if not isinstance(a, np.ndarray))

    def copy(self, array: Array, dtype: str, threads: int | None) -> Array:
        return cupy().asarray(array).astype(np.dtype(dtype))

    def _allocator(self, output: Result, shape: tuple[int, ...]) -> Callable[[], Array]:
        return partial(_empty, shape, output.dtype)


def _empty(shape: tuple[int, ...], dtype: str) -> Array:
    if math.prod(shape) >= 2**58:
        raise MemoryError(f"a result or workspace would have the shape {shape}")
    return cupy().empty(shape, np.dtype(dtype))


class CudaBackend(Backend):
    on_host = False
    device = staticmethod(driver.current_device)
    library_of = staticmethod(arrays.library_of)
    unwrap = staticmethod(arrays.unwrap)
    wrap = staticmethod(arrays.wrap)
    shares_memory = staticmethod(arrays.shares_memory)

    def target(self) -> Target:
        return Target()

    def launch(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> Launch:
        return CudaLaunch(spec, inputs)

    def upload(self, array: Array) -> Array:
        copy = cupy().asarray(array)
        cupy().cuda.get_current_stream().synchronize()  # it is kept, and later calls may use other streams
        return copy

    def download(self, array: Array) -> Array:
        return cupy().asnumpy(array)
