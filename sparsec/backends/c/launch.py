"""The back end for the CPU: calls the C function of an artifact on NumPy's arrays."""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsec.backends.artifact import Result
from sparsec.backends.c import pool, toolchain
from sparsec.backends.c.loader import BYTES, NULL, from_buffer, load, pointer
from sparsec.backends.c.threads import default, resolve
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend, Launch, LaunchSpec
from sparsec.formats.storage import Storage
from sparsec.ir.abi import ENTRY_POINT, Parameter
from sparsec.ir.target import Target


class CpuLaunch(Launch):
    def __init__(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> None:
        super().__init__(spec, inputs)
        artifact, parameters = spec.artifact, spec.artifact.parameters
        kinds = ["pointer" if parameter.is_pointer else "int64" for parameter in parameters]
        self._function: Callable[..., int] = load(artifact.code, ENTRY_POINT, kinds, support=artifact.support)
        allocator = pool.shared().allocator if artifact.allocates else NULL
        constants = map((self.constants | {Parameter("allocator"): allocator}).get, parameters)
        # All arguments, with gaps for the arrays of a call and for its threads, which come last.
        self._arguments: list[Any] = [pointer(c) if isinstance(c, np.ndarray) else c for c in constants]
        self._gaps = [*enumerate(map(parameters.index, self.passed))]

    def run(self, arrays: Sequence[Array], threads: int | None) -> int:
        arguments = self._arguments.copy()
        for number, gap in self._gaps:
            arguments[gap] = from_buffer(BYTES, arrays[number])
        arguments[-1] = default.count if threads is None else resolve(threads)
        return self._function(*arguments)

    def can_write(self, out: Array, others: Sequence[Array]) -> bool:
        return (
            out.flags.aligned and not any(np.may_share_memory(out, a) for a in others) and not _is_mapped(out)
        )

    def copy(self, array: Array, dtype: str) -> Array:
        copy = _allocator_of(array.shape, dtype)()
        np.copyto(copy, array)
        return copy

    def _allocator(self, output: Result, shape: tuple[int, ...]) -> Callable[[], Array]:
        if output.is_assembled:  # into `pos` and `crd` for each level, and the values
            return partial(pool.shared().descriptors, 2 * len(output.layout.slots) + 1)
        return _allocator_of(shape, output.dtype)

    def _assembled(self, output: Result, written: pool.Descriptors) -> Storage:
        layout, index_type = output.layout, self.spec.index_type
        *indices, values = written.taken([*[index_type] * (len(written) - 1), output.dtype])
        levels = tuple(
            {f: indices[2 * n + (f == "crd")] for f in slot.level.arrays}
            for n, slot in enumerate(layout.slots)
        )
        return Storage(layout, self.spec.shapes[output.tensor], levels, values, index_type)


def _allocator_of(shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
    is_large = math.prod(shape) * np.dtype(dtype).itemsize >= pool.POOLED_BYTES
    return partial(pool.shared().empty if is_large else np.empty, shape, np.dtype(dtype))


def _is_mapped(array: Any) -> bool:
    """Whether `array` lies in a file or in shared memory, which an operand may map at another address."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


class CpuBackend(Backend):
    def target(self) -> Target:
        return toolchain.target()

    def launch(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> Launch:
        return CpuLaunch(spec, inputs)

    def release_memory(self) -> None:
        pool.shared().release()
