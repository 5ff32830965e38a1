"""Finds the OpenMP that another library has loaded, whose threads kernels can then use.

Those threads spin for milliseconds after each parallel loop, so any others would fight them for the cores.
"""

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

_FUNCTIONS = ("GOMP_parallel", "omp_get_thread_num", "omp_get_num_threads", "omp_get_max_threads")
_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def functions_behind(library: str) -> list[Any]:
    """The members of `openmp` in team.c, from what the loaded `library` links to; none if that is unsafe."""
    if sys.platform == "linux":
        with suppress(OSError, AttributeError):
            loaded = ctypes.CDLL(library, os.RTLD_NOLOAD)
            return [] if _may_be_inherited() else [getattr(loaded, name) for name in _FUNCTIONS]
    return []


def _may_be_inherited() -> bool:
    """GNU OpenMP does not survive `fork`: a child would wait forever for the threads that its parent had."""
    flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
    if flags and not flags & _FORKED_WITHOUT_EXEC:  # some sandboxes report no flags
        return False
    ours, parents = (Path(f"/proc/{pid}/maps").read_bytes() for pid in ("self", os.getppid()))
    is_forked_from_parent = not flags or ours.split()[0] == parents.split()[0]  # an orphan has another
    return b"libgomp" in parents or not is_forked_from_parent
