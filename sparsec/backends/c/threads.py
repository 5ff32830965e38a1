"""How many threads a kernel may use.

GNU OpenMP does not survive `fork`: the child inherits the record of a thread pool but not its threads,
and waits for them forever. Any library may have started that pool, and nothing tells whether one did,
so a child that inherits the runtime stays on one thread. LLVM's and Intel's restart by themselves.
"""

import ctypes
import os
import sys
import threading
from contextlib import suppress

import numpy as np

from sparsec.errors import OperandError

# OpenMP ends the process when it cannot start a thread, so a mistaken count must not reach it.
LIMIT = max(64, 4 * (os.cpu_count() or 1))

_INTEGERS = (int, np.integer)
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


class _Default(threading.local):
    """The count for calls that give none. As in OpenMP, each thread has its own."""

    count = 0


default = _Default()


def resolve(threads: int | None) -> int:
    """The count to pass to a kernel: 0 for OpenMP's own choice, 1 for no OpenMP call at all."""
    if threads is None:
        return default.count
    if not isinstance(threads, _INTEGERS) or isinstance(threads, bool) or threads < 1:
        raise OperandError(f"threads must be a positive integer, or None for the default, not {threads!r}.")
    return 1 if _serial else min(int(threads), LIMIT)


def _usual() -> int:
    """The count that OpenMP starts with."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if first.isdecimal() and int(first):
        return int(first)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _gnu_openmp_is_loaded() -> bool:
    with suppress(OSError):
        ctypes.CDLL("libgomp.1.dylib" if sys.platform == "darwin" else "libgomp.so.1", os.RTLD_NOLOAD)
        return True
    # Wheels bundle it under other names. Such a copy serves our kernels only if its symbols are global.
    return hasattr(ctypes.CDLL(None), "GOMP_parallel")


def _is_forked() -> bool:
    """Whether this process was forked before it imported this module, so that no hook ran."""
    with suppress(OSError, ValueError, IndexError), open("/proc/self/stat", "rb") as file:
        if flags := int(file.read().rpartition(b")")[2].split()[6]):  # Some sandboxes report none.
            return bool(flags & _FORKED_WITHOUT_EXEC)
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing is None or multiprocessing.parent_process() is None:
        return False
    return bool(multiprocessing.get_start_method(allow_none=True) != "spawn")


def _before_fork() -> None:
    # Asked in the parent, since the dynamic loader's locks are not safe in the child everywhere.
    global _inherited
    _inherited = _inherited or _gnu_openmp_is_loaded()


def _after_fork() -> None:
    global _serial
    if _serial := _inherited:
        _Default.count = default.count = 1


_serial = _inherited = _is_forked() and _gnu_openmp_is_loaded()
_after_fork()
os.register_at_fork(before=_before_fork, after_in_child=_after_fork)

with suppress(ImportError):
    from threadpoolctl import LibController, register

    class _Controller(LibController):  # type: ignore[misc]
        """Lets threadpoolctl limit kernels that have not been loaded yet.

        It finds OpenMP only among the libraries that are loaded, and the first kernel is what loads that.
        So this answers for a library that is always there.
        """

        user_api, internal_api, filename_prefixes = "openmp", "sparsec", ("_cffi_backend",)

        def get_num_threads(self) -> int:
            return default.count or _usual()

        def set_num_threads(self, num_threads: int) -> None:
            # Leaving a context sets the count that it found. That hands the choice back to OpenMP.
            is_usual = num_threads == _usual() and not _serial
            default.count = 0 if is_usual else resolve(max(1, int(num_threads)))

        def get_version(self) -> None:
            return None

    register(_Controller)
