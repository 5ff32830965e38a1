"""The slow, thorough check of index arrays, which names the first bad position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsec.artifact import Outside
from sparsec.errors import OperandError
from sparsec.formats.storage import Storage
from sparsec.runtime.tensor import dense_view


def check_range(name: str, what: str, array: Any, extent: int) -> None:
    bad = np.flatnonzero((array < 0) | (array >= extent))
    if len(bad):
        raise OperandError(f"{name} is corrupt: {what}[{bad[0]}] is {array[bad[0]]}, outside [0, {extent})")


def validate(name: str, storage: Storage) -> None:
    """Raise unless every position and coordinate of an unchecked operand is in range."""
    is_coordinate_list = all(not slot.level.is_dense for slot in storage.format.slots)
    count = 1
    for number, (fields, extent) in enumerate(zip(storage.levels, storage.extents, strict=True)):
        if "pos" in fields:
            pos = fields["pos"]
            if pos[0] != 0:
                raise OperandError(f"{name} is corrupt: indptr[0] is {pos[0]}, not 0")
            for bad, fault in (
                (pos > len(fields["crd"]), f"past the {len(fields['crd'])} stored entries"),
                (np.r_[False, pos[1:] < pos[:-1]], "less than the one before"),
            ):
                if bad.any():
                    raise OperandError(
                        f"{name} is corrupt: indptr[{bad.argmax()}] is {pos[bad.argmax()]}, {fault}"
                    )
            count = int(pos[-1])
        if "crd" in fields:
            check_range(
                name, f"coords[{number}]" if is_coordinate_list else "indices", fields["crd"][:count], extent
            )


def out_of_range(
    fault: Outside, extents: Mapping[str, int], names: Mapping[str, str], source: Storage | None
) -> OperandError:
    """The error for a gather or scatter, with the first bad position if `source` holds the subscripts."""
    extent = extents[fault.extent] if isinstance(fault.extent, str) else fault.extent
    tensor = names.get(fault.tensor, fault.tensor)
    message = f"{fault.subscript} is out of range as a subscript of {tensor}: it must lie in [0, {extent})"
    if source is not None and source.format.is_dense:
        array = dense_view(source)
        for position in np.argwhere((array < 0) | (array >= extent))[:1]:
            where = ",".join(map(str, position))
            message += f", but {names[str(fault.source)]}[{where}] is {array[tuple(position)]}"
    return OperandError(message)
