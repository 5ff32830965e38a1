"""Turns C source into a callable, and passes memory between NumPy and C.

This uses cffi's back end directly, as the modules that cffi generates do. It reads simple C types by
itself, whereas `cffi.FFI` would import pycparser and add some 35 ms to every process.
"""

import hashlib
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import _cffi_backend
import numpy as np
import numpy.typing as npt

from sparsec import cache
from sparsec.backends.c import toolchain
from sparsec.errors import ToolchainError

_Library: TypeAlias = Any  # cffi's stubs leave its methods untyped.

_ffi = _cffi_backend.FFI()
_C_TYPES = {"int": "int", "int64": "int64_t", "pointer": "void *"}
_VOID_POINTER = _ffi.typeof("void *")

# Unloading the last kernel, even at exit, would unload OpenMP from under its idle threads.
_OPEN_FLAGS = os.RTLD_NOW | os.RTLD_LOCAL | os.RTLD_NODELETE

# The process's own namespace has the `free` that matches a kernel's `malloc`, even a preloaded one.
_process: _Library = _cffi_backend.load_library(None)
_free = _process.load_function(_ffi.typeof("void(*)(void *)"), "free")

NULL: object = _ffi.NULL

BYTES = _ffi.typeof("char[]")
from_buffer: Callable[[Any, npt.NDArray[Any]], object] = _cffi_backend.from_buffer  # type: ignore[assignment]

pointer: Callable[[npt.NDArray[Any]], object] = partial(from_buffer, BYTES)
"""The argument for a "pointer" parameter. The array must be C-contiguous, and is kept alive by it."""

_libraries: dict[str, _Library] = {}
_building: dict[str, threading.Lock] = {}
_warned: dict[str, str] = {}

# The threads that held these locks do not exist in a forked child.
os.register_at_fork(after_in_child=_building.clear)


def load(
    source: str, name: str, parameters: Sequence[str], result: str = "int", support: Sequence[str] = ()
) -> Callable[..., Any]:
    """The function `name` of the C `source`, built unless it is cached. Calls release the GIL.

    Each parameter is "int64" or "pointer", and the result "int" or one of those. Each string in `support`
    is a translation unit that is compiled once and linked into every library that names it. Its symbols
    are hidden: `source` can call them, `name` cannot be one, and each library has its own static data.
    """
    tools = toolchain.current()
    key = _key(tools, source, *support)
    if key not in _libraries:
        with _building.setdefault(key, threading.Lock()):
            if key not in _libraries:
                _libraries[key] = _open_or_build(tools, key, source, support)
                # setdefault picks one winner among the threads that load different kernels at once.
                if (message := tools.shortcomings()) and _warned.setdefault(message, key) == key:
                    warnings.warn(message, RuntimeWarning, stacklevel=2)
    listed = ", ".join(_C_TYPES[kind] for kind in parameters) or "void"
    signature = _ffi.typeof(f"{_C_TYPES[result]}(*)({listed})")
    try:
        function: Callable[..., Any] = _libraries[key].load_function(signature, name)
    except AttributeError:
        raise ToolchainError(
            f"{tools.command[0]} did not export {name}; is it a C compiler, and are symbols visible?"
        ) from None
    return function


@lru_cache(maxsize=256)
def _key(tools: toolchain.Toolchain, *sources: str) -> str:
    return hashlib.sha256("\0".join([repr(tools), *sources]).encode()).hexdigest()


def at(address: int) -> Any:
    """The argument for a "pointer" parameter that points to `address`."""
    return _ffi.cast(_VOID_POINTER, int(address))


def adopt(
    address: int, count: int, dtype: npt.DTypeLike, free: Callable[[Any], object] | None = None
) -> npt.NDArray[Any]:
    """A writable array over memory that goes to `free`, libc's by default, when its last view dies."""
    free = free or _free
    if count == 0:
        if address:
            free(at(address))
        return np.empty(0, dtype)
    return np.frombuffer(owned(at(address), int(count) * np.dtype(dtype).itemsize, free), dtype)


def owned(memory: Any, size: int, free: Callable[[Any], object]) -> Any:
    """A buffer of `size` bytes at the pointer `memory`, which goes to `free` when the buffer dies."""
    if not memory:
        raise MemoryError(f"Unable to allocate {size:,} bytes.")
    return _ffi.buffer(_ffi.gc(memory, free), size)


def _open_or_build(tools: toolchain.Toolchain, key: str, source: str, support: Sequence[str]) -> _Library:
    if path := cache.fetch_library(key):
        # If it was evicted just now, or a library that it needs has changed, it is built anew.
        with suppress(ToolchainError):
            return _open(path)
    image = tools.build(source, support)
    path = cache.store_library(key, image)
    try:
        return _open(path)
    except ToolchainError:
        if path.exists():
            raise
    return _open(cache.store_library(key, image))  # Another process cleared the cache in between.


def _open(path: Path) -> _Library:
    try:
        return _cffi_backend.load_library(str(path), _OPEN_FLAGS)
    except OSError as error:
        advice = "If its folder is mounted noexec, set SPARSEC_CACHE_DIR to one that is not."
        raise ToolchainError(f"A compiled kernel cannot be loaded: {error}. {advice}") from None
