"""Lets threadpoolctl, where it is installed, limit kernels that have not been loaded yet.

It finds OpenMP only among the libraries that are loaded, and the first kernel is what loads that.
So sparsec answers for a library that is always there.
"""

import os
from contextlib import suppress
from contextvars import ContextVar

requested: ContextVar[int] = ContextVar("threads", default=0)  # by each thread for itself; 0 for no limit


def _usual() -> int:
    """The count that OpenMP starts with."""
    first = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    if first.isdecimal() and int(first):
        return int(first)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


with suppress(ImportError):
    from threadpoolctl import LibController, register

    class _Controller(LibController):  # type: ignore[misc]
        user_api, internal_api, filename_prefixes = "openmp", "sparsec", ("_cffi_backend",)

        def get_num_threads(self) -> int:
            return requested.get() or _usual()

        def set_num_threads(self, num_threads: int) -> None:
            requested.set(0 if num_threads == _usual() else max(1, int(num_threads)))

        def get_version(self) -> None:
            return None

    register(_Controller)
