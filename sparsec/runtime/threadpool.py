"""Lets threadpoolctl, where it is installed, limit kernels that have not been loaded yet.

It finds OpenMP only among the libraries that are loaded, and the first kernel is what loads that.
So sparsec answers for a library that is always there.
"""

import os
import threading
from contextlib import suppress


class _Request(threading.local):
    threads = 0  # no limit; as in OpenMP, each thread has its own


requested = _Request()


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
            return requested.threads or _usual()

        def set_num_threads(self, num_threads: int) -> None:
            # Leaving a context sets the count that it found. That hands the choice back to OpenMP.
            requested.threads = 0 if num_threads == _usual() else max(1, int(num_threads))

        def get_version(self) -> None:
            return None

    register(_Controller)
