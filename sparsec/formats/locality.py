"""How well a level's coordinates can be foreseen from the ones before them.

They are "local" if they stay close to earlier ones, as a mesh's do and a social graph's do not, and
"regular" if the steps between them repeat as well, as a stencil's do.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats.storage import Storage
from sparsec.ir.variant import Locality

_WINDOW = 1024  # entries
_WINDOWS = 8
_MOST_RUNS = 0.2  # for each entry; up to about here, requesting rows ahead costs more than it saves
_HISTORY = 8  # steps
_MOST_HISTORIES = 0.6  # for each entry; up to about here, branches that follow the steps are predicted


def localities(storage: Storage) -> tuple[Locality, ...]:
    """Of each level, or none if all are scattered.

    They go by a sample, which need not have been checked, and they only decide about speed.
    """
    found = tuple(_locality(fields.get("crd")) for fields in storage.levels)
    return () if set(found) <= {"scattered"} else found


def _locality(coordinates: Any) -> Locality:
    if not isinstance(coordinates, np.ndarray) or len(coordinates) < _WINDOW * _WINDOWS:
        return "scattered"
    starts = np.linspace(0, len(coordinates) - _WINDOW, _WINDOWS, dtype=np.int64)
    windows = np.array([coordinates[start : start + _WINDOW] for start in starts], np.int64)
    if _groups(windows, apart=1) > _MOST_RUNS:
        return "scattered"
    histories = np.lib.stride_tricks.sliding_window_view(np.diff(windows), _HISTORY, axis=1)
    hashes = histories @ 181 ** np.arange(_HISTORY)
    return "regular" if _groups(hashes, apart=0) <= _MOST_HISTORIES else "local"


def _groups(rows: NDArray[Any], apart: int) -> float:
    """For each number, how many groups a row falls into, at gaps wider than `apart`."""
    return float(np.mean(np.diff(np.sort(rows)) > apart))
