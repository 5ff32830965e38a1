"""How many threads a kernel may use, and the pool in `csrc_runtime/team.c` that it gets them from."""

import ctypes
import os
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from sparsec import resources
from sparsec.backends.c import cores, loader, openmp
from sparsec.errors import OperandError
from sparsec.forks import after_fork

LIMIT = max(64, 4 * (os.cpu_count() or 1))  # each thread of a team may get memory, so a count is not trusted

_INTEGERS = (int, np.integer)
# The members of `services` in team.c, but for the last.
_SERVICES = (
    *("PyGILState_Ensure", "PyGILState_Release", "PyThread_start_new_thread"),
    *("PyThread_allocate_lock", "PyThread_acquire_lock", "PyThread_release_lock"),
    "PyThread_get_thread_ident",
)
# Each library gets the pool's address, so that none has to be linked to it.
_SOCKET = """
void (*sparsec_team)(void (*)(void *, int64_t), void *, int64_t);

int sparsec_connect(void *pool) { return *(void **)&sparsec_team = pool, 0; }
"""


class _Default(threading.local):
    """The count for calls that give none. As in OpenMP, threadpoolctl sets it for one thread."""

    count = 1


default = _Default()


def resolve(threads: int | None) -> int:
    """The count to pass to a kernel."""
    if threads is None:
        return default.count
    if not isinstance(threads, _INTEGERS) or isinstance(threads, bool) or threads < 1:
        raise OperandError(f"threads must be a positive integer, or None for the default, not {threads!r}.")
    return min(int(threads), LIMIT)


def with_socket(source: str) -> str:
    return source + _SOCKET


def connected(source: str, support: Sequence[str] = ()) -> loader.Library:
    """As `loader.library`, for C that may call `sc_run_team`."""
    library = loader.library(with_socket(source), support)
    if not library.is_connected:
        library.function("sparsec_connect", ["pointer"])(team().address)
        library.is_connected = True
    _count_cores()
    return library


class _Team:
    def __init__(self) -> None:
        library = loader.library(resources.runtime_source("team.c")).pinned()
        self._open = library.function("sparsec_open_team", ["pointer", "pointer"], "pointer")
        self.resize = library.function("sparsec_size_team", ["int64", "int64"])
        if sys.platform == "win32":
            yields = ctypes.windll.kernel32.SwitchToThread
        else:
            yields = ctypes.CDLL(None).sched_yield
        self._services = loader.addresses([*(getattr(ctypes.pythonapi, name) for name in _SERVICES), yields])
        self.address = self.open()

    def open(self) -> object:
        return self._open(loader.pointer(self._services), loader.pointer(openmp.TABLE))


_teams: list[_Team] = []  # at most one, since opening it again would abandon its threads
_opening = threading.Lock()


def team() -> _Team:
    """The pool, built on first need. It starts a thread only when a kernel has work for one."""
    with _opening:
        if not _teams:
            _teams.append(_Team())
    return _teams[0]


def _count_cores() -> None:
    """Works out the default anew, since the affinity may have changed."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    asked = min(int(first), LIMIT) if first.isdecimal() else 0
    _Default.count = asked or cores.available()
    for pool in _teams:
        pool.resize(_Default.count, not asked)


def _start_afresh() -> None:
    """A forked child has none of its parent's threads."""
    global _opening
    _opening = threading.Lock()
    for pool in _teams:
        pool.open()


_count_cores()
after_fork(_start_afresh)

with suppress(ImportError):
    from threadpoolctl import LibController, register

    class _Controller(LibController):  # type: ignore[misc]
        """Lets threadpoolctl limit kernels. They count as OpenMP's users do, and not as BLAS.

        It looks only among the libraries that are loaded, which the pool may not be yet. So this answers for
        one that is always there.
        """

        user_api, internal_api, filename_prefixes = "openmp", "sparsec", ("_cffi_backend",)

        def get_num_threads(self) -> int:
            return default.count

        def set_num_threads(self, num_threads: int) -> None:
            default.count = resolve(max(1, int(num_threads)))
            if default.count == _Default.count:  # as when a context is left; the default is followed again
                del default.count

        def get_version(self) -> None:
            return None

    register(_Controller)
