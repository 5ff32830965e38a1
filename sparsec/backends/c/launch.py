"""The back end for the CPU: calls the C function of an artifact on NumPy's arrays."""

import math
import mmap
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from sparsec.backends.artifact import Result
from sparsec.backends.c import pool, toolchain
from sparsec.backends.c.interrupts import interruptible
from sparsec.backends.c.loader import BYTES, NULL, from_buffer, load, pointer
from sparsec.backends.c.threads import default, resolve
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend, Launch, LaunchSpec, Run
from sparsec.formats.storage import Storage
from sparsec.ir.abi import ENTRY_POINT, Parameter
from sparsec.ir.target import Target

_INTERRUPT = Parameter("interrupt")


def _caller(function: Callable[..., int], arguments: Sequence[Any], arrays: Sequence[int]) -> Run:
    """Calls `function` with `arguments`, but with a call's arrays at the positions `arrays` and threads last.

    It is written out as `function(c0, c1, from_buffer(BYTES, arrays[0]), ..., threads)`, because a loop
    over the arguments adds a twentieth to a small call.
    """
    scope = {f"c{n}": pointer(c) if isinstance(c, np.ndarray) else c for n, c in enumerate(arguments)}
    texts = [*scope]
    for number, position in enumerate(arrays):
        texts[position] = f"from_buffer(BYTES, arrays[{number}])"
    texts[-1] = "default.count if threads is None else resolve(threads)"
    scope.update(function=function, from_buffer=from_buffer, BYTES=BYTES, default=default, resolve=resolve)
    run: Run = eval(f"lambda arrays, threads: function({', '.join(texts)})", scope)
    return run


class CpuLaunch(Launch):
    def __init__(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> None:
        super().__init__(spec, inputs)
        artifact, parameters = spec.artifact, spec.artifact.parameters
        kinds = ["pointer" if parameter.is_pointer else "int64" for parameter in parameters]
        function = load(artifact.code, ENTRY_POINT, kinds, support=artifact.support)
        self.constants[Parameter("allocator")] = pool.shared().allocator if artifact.allocates else NULL
        positions = [parameters.index(parameter) for parameter in self.passed]

        def caller(flag: object) -> Run:
            constants = self.constants | {_INTERRUPT: flag}
            return _caller(function, [constants.get(parameter) for parameter in parameters], positions)

        self.run = interruptible(caller) if _INTERRUPT in parameters else caller(None)

    def can_write(self, out: Array, others: Sequence[Array]) -> bool:
        is_apart = not any(np.may_share_memory(out, array) for array in others)
        return is_apart and out.flags.aligned and not _is_mapped(out)

    def copy(self, array: Array, dtype: str, threads: int | None) -> Array:
        if array.nbytes < pool.POOLED_BYTES or array.dtype != dtype:
            return array.astype(dtype)
        return pool.shared().copy(array, resolve(threads))

    def _allocator(self, output: Result, shape: tuple[int, ...]) -> Callable[[], Array]:
        if output.is_assembled:  # into `pos` and `crd` for each level, and the values
            return partial(pool.shared().descriptors, 2 * len(output.layout.slots) + 1)
        return _allocator_of(shape, output.dtype)

    def _assembled(self, output: Result, written: pool.Descriptors) -> Storage:
        layout, index_type = output.layout, self.spec.index_type
        *indices, values = written.taken([*[index_type] * (len(written) - 1), output.dtype])
        pairs = [{"pos": pos, "crd": crd} for pos, crd in zip(indices[::2], indices[1::2], strict=True)]
        levels = tuple({f: pairs[n][f] for f in slot.level.arrays} for n, slot in enumerate(layout.slots))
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
