"""How many processors this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available() -> int:
    """By its affinity, and by the quotas of its control groups."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *_quotas()])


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
