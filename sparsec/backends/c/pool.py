"""Memory for large results and for what kernels allocate, reused after it is freed."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.c import loader
from sparsec.backends.c.threads import connected
from sparsec.cache import remembered

_INT64 = np.dtype(np.int64)
POOLED_BYTES = 2**18  # NumPy allocates smaller results faster

# A first call waits for this code, whose time goes to libc however well it is optimised.
_QUICK_TO_BUILD = """
#ifndef __clang__
#pragma GCC optimize("O1")
#endif
"""

_ENTRY_POINTS = """
static sc_pool pool;
static const sc_allocator allocator = {sc_pool_resize, &pool};

const void *sparsec_allocator(void) { return &allocator; }

void *sparsec_allocate(int64_t bytes) { return sc_pool_resize(&pool, 0, bytes); }

int sparsec_release(void) { return sc_pool_empty(&pool), 0; }

int sparsec_copy(void *to, void *from, int64_t bytes, int64_t threads) {
  return sc_copy(to, from, bytes, threads), 0;
}

int sparsec_widen(void *to, void *from, int64_t bytes, int64_t threads) {
  return sc_widen(to, from, bytes, threads), 0;
}

int sparsec_differ(void *first, void *second, int64_t bytes, int64_t threads) {
  return sc_differ(first, second, bytes, threads);
}

int sparsec_free(void *data) { return sc_pool_resize(&pool, data, 0), 0; }
"""


class Pool:
    def __init__(self) -> None:
        self._allocate = _function("sparsec_allocate", ("int64",), "pointer")
        self.allocator = _function("sparsec_allocator", (), "pointer")()
        self._free = _function("sparsec_free", ("pointer",))
        self.release = _function("sparsec_release", ())  # all that it keeps

    def adopt(self, address: int, count: int, dtype: Any) -> NDArray[Any]:
        """An array over memory that a kernel got from this pool, and that returns to it."""
        return loader.adopt(address, count, dtype, self._free)

    def descriptors(self, count: int) -> "Descriptors":
        found = Descriptors((count, 2), _INT64)
        found.fill(0)
        found.pool = self
        return found

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        size = math.prod(shape) * dtype.itemsize
        return np.ndarray(shape, dtype, loader.owned(self._allocate(size), size, self._free))

    def copy(self, array: NDArray[Any], threads: int, widens: bool = False) -> NDArray[Any]:
        """Of a contiguous `array`. If it `widens`, that is from uint16 to int32."""
        copy = self.empty(array.shape, np.dtype(np.int32) if widens else array.dtype)
        name = "sparsec_widen" if widens else "sparsec_copy"
        function = _function(name, ("pointer", "pointer", "int64", "int64"))
        function(loader.pointer(copy), loader.pointer(array), array.nbytes, threads)
        return copy


def differ(first: NDArray[Any], second: NDArray[Any], threads: int) -> bool:
    """Whether the bytes of two contiguous arrays of one size do."""
    function = _function("sparsec_differ", ("pointer", "pointer", "int64", "int64"))
    return bool(function(loader.pointer(first), loader.pointer(second), first.nbytes, threads))


class Descriptors(np.ndarray[Any, np.dtype[np.int64]]):
    """The addresses and lengths of the arrays that a kernel assembles.

    They own that memory until it is taken, since Ctrl-C is raised just as the kernel returns.
    """

    pool: Pool | None = None  # a view owns nothing

    def taken(self, dtypes: Sequence[str]) -> list[NDArray[Any]]:
        assert self.pool is not None
        adopt, rows, self.pool = self.pool.adopt, self.tolist(), None
        return [adopt(address, count, dtype) for (address, count), dtype in zip(rows, dtypes, strict=True)]

    def __del__(self) -> None:
        if self.pool is not None and self.any():
            self.taken(["int8"] * len(self))


def _source() -> str:
    from sparsec.backends.c.printer import with_support

    return _QUICK_TO_BUILD + with_support(_ENTRY_POINTS)


@cache
def _function(name: str, parameters: tuple[str, ...], result: str = "int") -> Callable[..., Any]:
    return connected(remembered(("pool",), _source)).pinned().function(name, parameters, result)


@cache
def shared() -> Pool:
    """It is built on first need, so that a small first call does not wait for it."""
    return Pool()
