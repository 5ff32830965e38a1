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
_CROWD = 2**16  # entries
_STRIDE = 4093  # a prime, so that the sample does not fall in step with rows of one length
_HISTORY = 1, 2, 4  # steps; joining two histories of each length in turn gives those of eight
_MOST_HISTORIES = 0.6  # for each entry; up to about here, branches that follow the steps are predicted


def localities(storage: Storage) -> tuple[Locality, ...]:
    """Of each level, or none if all are scattered.

    They go by a sample, which need not have been checked, and they only decide about speed.
    """
    pairs = zip(storage.format.slots, storage.levels, strict=True)
    found: tuple[Locality, ...] = tuple(
        "regular" if slot.level.fills_diagonals else _locality(own.get("crd")) for slot, own in pairs
    )
    return () if set(found) <= {"scattered"} else found


def position_counts(storage: Storage) -> tuple[int, ...]:
    """The positions in each level; but where a sample shows most to have nothing beneath, just the others."""
    counts, count = list[int](), 1
    for fields, extent in zip(storage.levels, storage.extents, strict=True):
        if isinstance(pos := fields.get("pos"), np.ndarray) and count >= _WINDOW and len(pos) > count:
            # Multiples of the golden ratio fall in step with no pattern.
            rows = (np.arange(_WINDOW // 4) * 0.6180339887 % 1 * count).astype(np.intp)
            if (share := float(np.mean(pos[rows + 1] > pos[rows]))) < 1 / 2:
                counts[-1] = int(count * max(share, 1 / len(rows)))
        counts.append(count := len(fields["crd"]) if "crd" in fields else count * fields.get("width", extent))
    return tuple(counts)


def crowded(storage: Storage) -> tuple[int, ...]:
    """The dimensions in which a sample shows one coordinate with very many entries."""
    found, slots = set(), storage.format.slots
    for number, fields in enumerate(storage.levels):
        if repeats_often(fields.get("crd")):
            found.add(slots[number].dimension)
        pos = fields.get("pos")
        if (
            number
            and isinstance(pos, np.ndarray)
            and len(pos) > 1
            and pos[-1] >= _CROWD <= np.diff(pos).max()
        ):
            found.add(slots[number - 1].dimension)
    return tuple(sorted(found))


def longest_segments(matrix: Storage) -> tuple[int, ...]:
    """The most entries in a row of CSR or a column of CSC, on the host or a GPU. The other count is 0."""
    pos = matrix.levels[1]["pos"]
    most = max(0, int((pos[1:] - pos[:-1]).max())) if len(pos) > 1 else 0
    return (0, most) if matrix.format.slots[0].dimension else (most, 0)


def repeats_often(coordinates: Any) -> bool:
    if not isinstance(coordinates, np.ndarray) or coordinates.size < _CROWD:
        return False
    return bool(np.unique(coordinates.flat[::_STRIDE], return_counts=True)[1].max() * _STRIDE >= _CROWD)


def _locality(coordinates: Any) -> Locality:
    if not isinstance(coordinates, np.ndarray) or len(coordinates) < _WINDOW * _WINDOWS:
        return "scattered"
    starts = ((len(coordinates) - _WINDOW) * number // (_WINDOWS - 1) for number in range(_WINDOWS))
    # Narrow numbers sort faster, and their differences are right even if they wrap around.
    windows = np.array([coordinates[start : start + _WINDOW] for start in starts]).astype(np.uint32)
    if _groups(windows, apart=1) > _MOST_RUNS:
        return "scattered"
    hashes = np.diff(windows)
    for length in _HISTORY:
        hashes = hashes[:, :-length] + hashes[:, length:] * np.uint32(pow(181, length, 2**32))
    return "regular" if _groups(hashes, apart=0) <= _MOST_HISTORIES else "local"


def _groups(rows: NDArray[Any], apart: int) -> float:
    """For each number, how many groups a row falls into, at gaps wider than `apart`."""
    gaps = np.diff(np.sort(rows))
    return int(np.count_nonzero(gaps > apart)) / gaps.size
