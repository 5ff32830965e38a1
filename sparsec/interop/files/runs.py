"""Runs of numbers that fill lines, and the matrix that a run of pointers and one of indices describe."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.errors import OperandError
from sparsec.frozen import frozen
from sparsec.interop.files.plain import plain_table
from sparsec.interop.files.text import Text, shown

_ONE_TO_A_LINE = bytes.maketrans(b" \t", b"\n\n")
_INTEGER = re.compile(rb"[-+]?\d{1,30}")
# Fortran may leave out the letter of an exponent, or put a blank for its plus sign.
_REAL = re.compile(
    rb"([-+]?(?:\d+\.?\d*|\.\d+))(?:[edq] ?([-+]?\d+)|([-+]\d+))?|[-+]?(?:inf(?:inity)?|nan)", re.IGNORECASE
)
_EXACT = 2**53


@frozen(slots=True)
class Run:
    values: NDArray[Any]
    what: str  # one of them is
    error: Callable[[int, str], OperandError]  # names the line of a value

    def check(self, is_bad: NDArray[np.bool_], rule: str) -> None:
        for place in np.flatnonzero(is_bad)[:1]:
            raise self.error(int(place), f"the {self.what} {self.values[place]} {rule}")


def plain_numbers(cells: bytes, is_integer: bool) -> NDArray[Any] | None:
    """Numbers with blanks or line ends between them, if all are plain. This is the fast way."""
    column = plain_table(Text("", cells.translate(_ONE_TO_A_LINE) + b"\n"), None, 1)
    if column is None or not is_integer:
        return None if column is None else column[:, 0]
    is_exact = not cells.translate(None, b"0123456789- \t\n") and np.abs(column).max() < _EXACT
    return column[:, 0].astype(np.int64) if is_exact else None


def numbers(
    cells: Iterable[bytes], is_integer: bool, error: Callable[[int, str], OperandError]
) -> NDArray[Any]:
    """Numbers in any spelling, one by one."""
    found: list[float] = []
    for place, cell in enumerate(cells):
        if (match := (_INTEGER if is_integer else _REAL).fullmatch(cell)) is None:
            cause = f"{shown(cell)} is not {'an integer' if is_integer else 'a number'}"
            raise error(place, cause if cell else "a number is missing")
        if not is_integer:
            found.append(float(b"%se%s" % (match[1], match[2] or match[3] or b"0") if match[1] else cell))
        elif -(2**63) <= int(cell) < 2**63:
            found.append(int(cell))
        else:
            raise error(place, f"{shown(cell)} does not fit in int64")
    return np.array(found, np.int64 if is_integer else np.float64)


def coordinates(pointers: Run, indices: Run, extent: int, first: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each entry, the segment that it lies in and its index, from 0. The runs count from `first`."""
    starts, end = pointers.values, len(indices.values) + first
    pointers.check(starts[:1] != first, f"comes first, so it should be {first}")
    pointers.check(np.r_[False, starts[1:] < starts[:-1]], "is less than the one before")
    pointers.check((np.arange(len(starts)) == len(starts) - 1) & (starts != end), f"should be {end}, the end")
    is_outside = (indices.values < first) | (indices.values >= extent + first)
    indices.check(is_outside, f"is out of range: they run from {first} to {extent + first - 1}")
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts)), indices.values - first
