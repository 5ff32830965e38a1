"""Turns C source into a callable, and passes memory between NumPy and C.

This uses cffi's back end directly, as the modules that cffi generates do. It reads simple C types by
itself, whereas `cffi.FFI` would import pycparser and add some 35 ms to every process.
"""

import ctypes
import hashlib
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import _cffi_backend
import numpy as np
import numpy.typing as npt

from sparsec import cache
from sparsec.backends.c import toolchain
from sparsec.errors import ToolchainError
from sparsec.forks import after_fork

_ffi = _cffi_backend.FFI()
_C_TYPES = {"int": "int", "int64": "int64_t", "pointer": "void *"}
_VOID_POINTER = _ffi.typeof("void *")

_OPEN_FLAGS = _ffi.RTLD_NOW | _ffi.RTLD_LOCAL

NULL: object = _ffi.NULL

BYTES = _ffi.typeof("char[]")
from_buffer: Callable[[Any, npt.NDArray[Any]], object] = _cffi_backend.from_buffer  # type: ignore[assignment]

pointer: Callable[[npt.NDArray[Any]], object] = partial(from_buffer, BYTES)
"""The argument for a "pointer" parameter. The array must be C-contiguous, and is kept alive by it."""


def _load_failure(path: Path, error: Exception) -> ToolchainError:
    reason = str(error).replace(str(path), path.name)
    if re.search("undefined symbol|symbol not found", reason, re.IGNORECASE):
        advice = "Its C needs a routine that this process lacks. Zig links none of its own: set CC to GCC."
    else:
        advice = "Set SPARSEC_CACHE_DIR to a folder that has a plain, short path and is not mounted noexec."
    return ToolchainError(f"A kernel cannot be loaded from {path.parent}: {reason}. {advice}")


class Library:
    """A loaded library. It is unloaded once neither it nor any of its functions is in use."""

    is_connected = False  # to the pool of threads

    def __init__(self, path: Path) -> None:
        self._is_pinned = False
        try:
            self._handle: Any = _cffi_backend.load_library(str(path), _OPEN_FLAGS)
        except (OSError, UnicodeError) as error:
            raise _load_failure(path, error) from None

    def function(self, name: str, parameters: Sequence[str], result: str = "int") -> Callable[..., Any]:
        """Parameters are "int64" or "pointer", the result "int" or one of those. Calls release the GIL."""
        listed = ", ".join(_C_TYPES[kind] for kind in parameters) or "void"
        try:
            bare = self._handle.load_function(_ffi.typeof(f"{_C_TYPES[result]}(*)({listed})"), name)
        except AttributeError:
            compiler = toolchain.current().command[0]
            question = "is it a C compiler, and are symbols visible?"
            raise ToolchainError(f"{compiler} did not export {name}; {question}") from None
        holding: Any = _ffi.gc(bare, lambda _: self)
        return cast(Callable[..., Any], holding)

    def pinned(self) -> "Library":
        """Keep it loaded for good, as it must be if finalizers or threads may run its code."""
        if not self._is_pinned:  # with a reference that outlasts the interpreter's own
            self._is_pinned = True
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))
        return self


_libraries: WeakValueDictionary[str, Library] = WeakValueDictionary()
_building: WeakValueDictionary[str, threading.Lock] = WeakValueDictionary()
_finding = threading.Lock()
_warned: dict[str, object] = {}


def _drop_locks() -> None:
    """The threads that held them do not exist in a forked child."""
    global _finding
    _finding = threading.Lock()
    _building.clear()


after_fork(_drop_locks)


def library(source: str, support: Sequence[str] = ()) -> Library:
    """The library of the C `source`, built unless it is cached.

    Each string in `support` is a translation unit that is compiled once and linked into every library that
    names it. Its symbols are hidden: only `source` can call them, and each library has its own static data.
    """
    tools = toolchain.current()
    key = _key(tools, source, *support)
    if found := _libraries.get(key):
        return found
    with _finding:
        building = _building.setdefault(key, threading.Lock())
    with building:
        found = _libraries[key] = _libraries.get(key) or _open_or_build(tools, key, source, support)
    # setdefault picks one winner among the threads that load different kernels at once.
    if (message := tools.shortcomings()) and _warned.setdefault(message, own := object()) is own:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return found


def is_built(source: str, support: Sequence[str] = ()) -> bool:
    """Whether `library` needs no compiler."""
    key = _key(toolchain.current(), source, *support)
    return key in _libraries or cache.fetch_library(key) is not None


def load(
    source: str, name: str, parameters: Sequence[str], result: str = "int", support: Sequence[str] = ()
) -> Callable[..., Any]:
    """One function of a `library` that stays loaded."""
    return library(source, support).pinned().function(name, parameters, result)


@lru_cache(maxsize=256)
def _key(tools: toolchain.Toolchain, *sources: str) -> str:
    return hashlib.sha256("\0".join([repr(tools), *sources]).encode()).hexdigest()


def addresses(functions: Iterable[Any]) -> npt.NDArray[np.uintp]:
    """Of functions that ctypes has found."""
    return np.array([ctypes.cast(function, ctypes.c_void_p).value for function in functions], np.uintp)


def at(address: int) -> Any:
    """The argument for a "pointer" parameter that points to `address`."""
    return _ffi.cast(_VOID_POINTER, int(address))


def adopt(address: int, count: int, dtype: npt.DTypeLike, free: Callable[[Any], object]) -> npt.NDArray[Any]:
    """A writable array over memory that goes to `free` when its last view dies."""
    if count == 0:
        if address:
            free(at(address))
        return np.empty(0, dtype)
    kind = np.dtype(dtype)
    return np.frombuffer(owned(_ffi.cast(_VOID_POINTER, address), count * kind.itemsize, free), kind)


def owned(memory: Any, size: int, free: Callable[[Any], object]) -> Any:
    """A buffer of `size` bytes at the pointer `memory`, which goes to `free` when the buffer dies."""
    if not memory:
        raise MemoryError(f"Unable to allocate {size:,} bytes.")
    return _ffi.buffer(_ffi.gc(memory, free), size)


def _open_or_build(tools: toolchain.Toolchain, key: str, source: str, support: Sequence[str]) -> Library:
    if path := cache.fetch_library(key):
        try:
            return Library(path)
        except ToolchainError:  # It was evicted just now, or a library that it needs has changed.
            if tools.absence:
                raise
    image = tools.build(source, support)
    path = cache.store_library(key, image)
    try:
        return Library(path)
    except ToolchainError:
        if path.exists():
            raise
    return Library(cache.store_library(key, image))  # Another process cleared the cache in between.
