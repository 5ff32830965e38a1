"""Resident memory as Linux counts it, which includes what C allocates."""

import ctypes
import gc
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

_STATUS, _RESET = Path("/proc/self/status"), Path("/proc/self/clear_refs")
_RESET_PEAK = "5"  # see proc(5)
MEASURABLE = _RESET.exists()


class Footprint(NamedTuple):
    added: int  # bytes by which a call raised the resident memory at its peak, its result included
    result: int


def _peak() -> int:
    line = next(line for line in _STATUS.read_text().splitlines() if line.startswith("VmHWM:"))
    return 1024 * int(line.split()[1])


def added_peak(call: Callable[[], Any]) -> tuple[int, Any]:
    """The most bytes that were resident during the call beyond those before it, and its result."""
    gc.collect()
    # glibc keeps what building the operands freed, and the call could use that unseen.
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    _RESET.write_text(_RESET_PEAK)
    before = _peak()
    result = call()
    return max(0, _peak() - before), result


def size(result: Any) -> int:
    """The bytes of an array, a sparse matrix with its indices, or a list of those."""
    if isinstance(result, list):
        return sum(map(size, result))
    if sp.issparse(result):
        indices = result.coords if result.format == "coo" else (result.indices, result.indptr)
        return size([result.data, *indices])
    return np.asarray(result).nbytes
