"""The back end for the CPU: calls the C function of an artifact on NumPy's arrays."""

import math
import mmap
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np

from sparsec.backends.artifact import Artifact, Result
from sparsec.backends.c import interrupts, loader, pool, toolchain
from sparsec.backends.c.loader import BYTES, NULL, Library, from_buffer, pointer
from sparsec.backends.c.threads import connected, default, resolve, team, with_socket
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend, Launch, LaunchSpec, Run
from sparsec.formats.storage import Storage
from sparsec.ir.abi import ENTRY_POINT, Parameter
from sparsec.ir.target import Target
from sparsec.ir.variant import Variant

_INTERRUPT = Parameter("interrupt")


@lru_cache(maxsize=256)
def _call_maker(count: int, arrays: tuple[int, ...]) -> Callable[..., Run]:
    """Takes a function and its `count` arguments, and gives what calls it with a call's arrays and threads.

    The arrays go to the positions `arrays`. The call is written out as `function(c0, c1, from_buffer(BYTES,
    arrays[0]), ..., threads)`, because a loop over the arguments adds a twentieth to a small one.
    """
    names = [f"c{number}" for number in range(count)]
    texts = names.copy()
    for number, position in enumerate(arrays):
        texts[position] = f"from_buffer(BYTES, arrays[{number}])"
    texts[-1] = "default.count if threads is None else resolve(threads)"
    scope = {"from_buffer": from_buffer, "BYTES": BYTES, "default": default, "resolve": resolve}
    call = f"lambda arrays, threads: function({', '.join(texts)})"
    maker: Callable[..., Run] = eval(f"lambda function, {', '.join(names)}: {call}", scope)
    return maker


class CpuLaunch(Launch):
    def __init__(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> None:
        artifact, parameters = spec.artifact, spec.artifact.parameters
        kinds = ["pointer" if parameter.is_pointer else "int64" for parameter in parameters]
        if artifact.allocates or any(_is_large(spec.shapes[o.tensor], o.dtype) for o in artifact.outputs):
            toolchain.load_early(pool.shared)  # beside the kernel
        self.library = connected(artifact.code, artifact.support)
        super().__init__(spec, inputs)
        function = self.library.function(ENTRY_POINT, kinds)
        self.constants[Parameter("allocator")] = pool.shared().allocator if artifact.allocates else NULL
        places = {parameter: place for place, parameter in enumerate(parameters)}
        make = _call_maker(len(parameters), tuple(places[parameter] for parameter in self.passed))
        self._make, self._interrupt = partial(make, function), places.get(_INTERRUPT)
        constants = map(self.constants.get, parameters)
        self._arguments = [pointer(c) if isinstance(c, np.ndarray) else c for c in constants]
        self.run = self.runner(inputs)

    def runner(self, inputs: Mapping[str, Storage]) -> Run:
        arguments = self._arguments.copy()
        for place, size in self.size_arguments(inputs).items():
            arguments[place] = size
        if (at := self._interrupt) is None:
            return self._make(*arguments)
        return interrupts.interruptible(lambda flag: self._make(*arguments[:at], flag, *arguments[at + 1 :]))

    def resized(self, spec: LaunchSpec, sparse: Mapping[str, Storage]) -> Self:
        other = super().resized(spec, sparse)
        other.run = other.runner(sparse)
        return other

    def can_write(self, out: Array, others: Sequence[Array]) -> bool:
        is_apart = not any(np.may_share_memory(out, array) for array in others)
        return is_apart and out.flags.aligned and not _is_mapped(out)

    def copy(self, array: Array, dtype: str, threads: int | None) -> Array:
        widens = array.dtype == np.uint16 and dtype == "int32"
        if array.nbytes < pool.POOLED_BYTES or not (widens or array.dtype == dtype):
            return array.astype(dtype)
        return pool.shared().copy(array, resolve(threads), widens)

    def are_equal(self, given: Array, own: Array, threads: int | None) -> bool:
        if given.nbytes < pool.POOLED_BYTES or given.shape != own.shape or not given.flags.c_contiguous:
            return super().are_equal(given, own, threads)
        alike = own if own.dtype == given.dtype else self.copy(own, given.dtype.name, threads)
        return not pool.differ(given, alike, resolve(threads))

    def _allocator(self, output: Result, shape: tuple[int, ...]) -> Callable[[], Array]:
        if output.is_assembled:  # into `pos` and `crd` for each level, and the values
            return partial(pool.shared().descriptors, 2 * len(output.layout.slots) + 1)
        return _allocator_of(shape, output.dtype)

    def taken(self, output: Result, written: pool.Descriptors) -> list[Array]:
        return written.taken([*[self.spec.index_type] * (len(written) - 1), output.dtype])


def _allocator_of(shape: tuple[int, ...], dtype: str) -> Callable[[], Array]:
    return partial(pool.shared().empty if _is_large(shape, dtype) else np.empty, shape, np.dtype(dtype))


def _is_large(shape: tuple[int, ...], dtype: str) -> bool:
    return math.prod(shape) * np.dtype(dtype).itemsize >= pool.POOLED_BYTES


def _is_mapped(array: Any) -> bool:
    """Whether `array` lies in a file or in shared memory, which an operand may map at another address."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


class CpuBackend(Backend):
    def __init__(self) -> None:
        toolchain.load_early(toolchain.target)  # while the program is parsed
        # A kernel that is bound anew in each step drops its launches, and would load their library again.
        self._recent: deque[Library] = deque(maxlen=4)

    def target(self) -> Target:
        return toolchain.target()

    def launch(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> Launch:
        launch = CpuLaunch(spec, inputs)
        self._recent.append(launch.library)
        return launch

    def warm_up(self, variant: Variant) -> None:
        toolchain.load_early(team, *([interrupts.handler] if variant.is_long else []))

    def begin_build(self, artifact: Artifact) -> bool:
        if is_missing := not loader.is_built(source := with_socket(artifact.code), artifact.support):
            toolchain.in_background(loader.library, source, artifact.support)
        return is_missing

    def release_memory(self) -> None:
        pool.shared().release()
