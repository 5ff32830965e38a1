"""Lets the calls that come from another library run on the threads of its OpenMP.

Those threads spin for milliseconds after each parallel loop, so any others would fight them for the cores.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from sparsec.backends.c.loader import addresses
from sparsec.forks import after_fork

_Result = TypeVar("_Result")

_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "omp_get_max_threads")
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


TABLE = np.zeros(len(_FUNCTIONS) + 1, np.uintp)  # `openmp` in team.c, which reads it where it lies


def adopt(library: str) -> None:
    """Find the OpenMP that the loaded `library` links to, unless it has none or that is unsafe."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            loaded = ctypes.CDLL(library, os.RTLD_NOLOAD)
            if not _may_be_inherited():
                TABLE[:-1] = addresses(getattr(loaded, name) for name in _FUNCTIONS)


def borrowing(call: Callable[..., _Result], *arguments: Any) -> _Result:
    """`call(*arguments)`, whose kernels use those threads. Of callers that overlap, only the latest's do."""
    TABLE[-1] = threading.get_ident()
    try:
        return call(*arguments)
    finally:
        TABLE[-1] = 0


def _may_be_inherited() -> bool:
    """GNU OpenMP does not survive `fork`: a child would wait forever for the threads that its parent had."""
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    if flags and not flags & _FORKED_WITHOUT_EXEC:  # some sandboxes report no flags
        return False
    ours, parents = (Path(f"/proc/{pid}/maps").read_bytes() for pid in ("self", os.getppid()))
    is_forked_from_parent = not flags or ours.split()[0] == parents.split()[0]  # an orphan has another
    return b"libgomp" in parents or not is_forked_from_parent


after_fork(lambda: TABLE.fill(0))
