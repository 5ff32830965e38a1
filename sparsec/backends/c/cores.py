"""How many processors this process may keep busy."""

import ctypes
import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available() -> int:
    """By its affinity, and by the quotas of its control groups."""
    return min([_allowed(), *_quotas()])


def _allowed() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(os.getpid()))
    if sys.platform == "win32":
        own, every, this_process = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_void_p(-1)
        ctypes.windll.kernel32.GetProcessAffinityMask(this_process, ctypes.byref(own), ctypes.byref(every))
        if 0 < own.value < every.value:  # a mask covers 64 processors at most, so a full one says nothing
            return own.value.bit_count()
    return os.cpu_count() or 1


@cache
def _quotas() -> list[int]:
    found = []
    for folder in _groups():
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # without a limit, the quota is "max" or -1
                quota, period = (int(word) for name in files for word in (folder / name).read_bytes().split())
                if quota > 0:
                    found.append(math.ceil(quota / period))
    return found


def _groups() -> Iterator[Path]:
    """The folders of the groups that share out its time, and of all above them, whether they exist or not."""
    with suppress(OSError):
        for line in os.fsdecode(_MEMBERSHIPS.read_bytes()).splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):  # version 2 names none
                group = Path(name.lstrip("/"))
                yield from (_GROUPS / controllers / above for above in (group, *group.parents))
