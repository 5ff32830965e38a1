"""As much of CuPy as sparsec uses, on the CPU. Its modules are compiled against `grid.h`.

As in CuPy, an array cannot be mistaken for NumPy's. A new one holds rubbish and ends at a page that
cannot be touched, so that a kernel which oversteps it crashes.
"""

import ctypes
import mmap
import re
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np

_SHOWN = ("dtype", "shape", "strides", "ndim", "size", "itemsize", "nbytes", "flags", "item")
_SHOWN += ("__dlpack__", "__dlpack_device__")

launches = []  # the name and the arguments of each
_allocators = []


class CompileException(Exception):  # noqa: N818
    pass


@contextmanager
def _using_allocator(allocator):
    _allocators.append(allocator)
    try:
        yield
    finally:
        _allocators.pop()


def _unowned(address, size, owner, device):
    """The bytes at `address`, which keep their `owner` alive."""
    fields = {"shape": (size,), "typestr": "|u1", "data": (address, False)}
    return np.asarray(SimpleNamespace(__array_interface__=fields, owner=owner)) if size else np.empty(0, "u1")


cuda = SimpleNamespace(
    Stream=SimpleNamespace(null=nullcontext()),
    get_current_stream=lambda: SimpleNamespace(synchronize=lambda: None),
    using_allocator=_using_allocator,
    UnownedMemory=_unowned,
    MemoryPointer=lambda memory, offset: memory[offset:],
    runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDevice=lambda: 0, deviceSynchronize=lambda: None),
    compiler=SimpleNamespace(CompileException=CompileException),
)


class ndarray:  # noqa: N801
    device = SimpleNamespace(id=0)

    def __init__(self, held, dtype=None, memptr=None):
        """Over a NumPy array; or as in CuPy, from a shape, a type and memory."""
        self._held = held if memptr is None else memptr.view(dtype).reshape(held)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._held.ctypes.data)

    def __getattr__(self, name):
        if name in _SHOWN:
            return getattr(self._held, name)
        if name in ("astype", "reshape", "transpose", "copy"):
            return lambda *arguments, **keywords: ndarray(getattr(self._held, name)(*arguments, **keywords))
        raise AttributeError(name)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._held)

    def __int__(self):
        return int(self._held)

    def __sub__(self, other):
        return ndarray(self._held - other._held)

    def max(self):
        return ndarray(np.asarray(self._held.max()))

    def __getitem__(self, key):
        return ndarray(self._held[(*key, ...) if isinstance(key, tuple) else (key, ...)])

    def __setitem__(self, key, value):
        self._held[key] = value._held if isinstance(value, ndarray) else value

    def get(self):
        return self._held.copy()


def empty(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    if _allocators:
        (memory := _allocators[-1](size))[:] = 1 if dtype == "bool" else 0x7B
        return ndarray(shape, dtype, memory)
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, usable + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(pages.ctypes.data + usable), mmap.PAGESIZE, 0) == 0
    pages[:usable] = 1 if dtype == "bool" else 0x7B
    return ndarray(pages[usable - size : usable].view(dtype).reshape(shape))


def zeros(shape, dtype):
    array = empty(shape, dtype)
    array[...] = 0
    return array


def asarray(array):
    if isinstance(array, ndarray):
        return array
    if array.flags.f_contiguous and not array.flags.c_contiguous:
        return asarray(array.T).transpose()
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)


def from_dlpack(tensor):
    return ndarray(np.from_dlpack(tensor))


def _word(argument):
    if isinstance(argument, ndarray):
        assert argument.flags.c_contiguous
        return argument._held.ctypes.data
    assert type(argument) is np.int64, f"a kernel was passed a {type(argument).__name__}"
    return int(argument)


class RawModule:
    def __init__(self, code, options):
        self._code, self._options, self._library = code, options, None

    def _build(self):
        entries = (
            f'extern "C" int play_{name}(unsigned *s, uint64_t *w) {{ return grid::launch({name}, s, w); }}'
            for name in re.findall(r"__global__.*\s+void (\w+)", self._code)
        )
        header = Path(__file__).parents[1] / "grid.h"
        flags = [
            "-shared",
            "-fPIC",
            "-pthread",
            "-fwrapv",
            "-ffp-contract=off",
            "-fvisibility-inlines-hidden",
        ]
        with tempfile.TemporaryDirectory() as folder:
            command = [
                "c++",
                *self._options,
                *flags,
                "-include",
                header,
                "-xc++",
                "-",
                "-o",
                f"{folder}/module",
            ]
            done = subprocess.run(
                command, input="\n".join([self._code, *entries]), capture_output=True, text=True
            )
            if done.returncode:
                raise CompileException(done.stderr)
            return ctypes.CDLL(f"{folder}/module")

    def get_function(self, name):
        self._library = self._library or self._build()

        def launch(grid, block, arguments):
            assert min(*grid, *block) > 0 and np.prod(block) <= 1024 and max(grid[1:]) < 2**16
            launches.append((name, arguments))
            # The loops stride over the grid, so a few blocks show as much as many.
            shape = np.array([*np.minimum(grid, 3), *block], np.uint32)
            words = np.array([*map(_word, arguments), 0], np.int64)
            failure = getattr(self._library, f"play_{name}")(shape.ctypes, words.ctypes)
            assert not failure, f"{name} ended with the Failure numbered {failure} in grid.h"

        return launch
