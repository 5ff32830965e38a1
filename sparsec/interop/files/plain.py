"""Reads a large text of plain numbers with the threads of `csrc_runtime/rows.h`.

NumPy's parser takes ten times as long. SciPy's is fast, but drops the rest of a line without a word: `1.5D3`
is 1.5 to it, and `1,5` is 1. A result of None leaves the text to the thorough reader, which finds any fault.
"""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from functools import cache
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.c import threads
from sparsec.backends.c.helpers import Helpers
from sparsec.errors import ToolchainError
from sparsec.formats.storage import index_type_for
from sparsec.interop.files.text import Text
from sparsec.ir.formats import positions_of

E_EXPONENTS = bytes.maketrans(b"dD", b"ee")  # in place of Fortran's

_WORTH_BUILDING = 2**17  # bytes
_WORTH_A_THREAD = 2**16  # bytes
_BLOCK_BYTES = 2**21  # which stay in the cache while they are counted and read
_POWERS = range(-280, 281)  # as SC_POWERS has it
_HELPERS = Helpers.of(count_rows="aaa", read_rows="aaannaannnaa")


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """The rest of a file, in blocks of whole lines."""
    while block := file.read(_BLOCK_BYTES) + file.readline():
        yield block if block.endswith(b"\n") else block + b"\n"


def plain_entries(
    blocks: Iterable[bytes], size: int, count: int, shape: tuple[int, ...], width: int, dtype: str
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """The coordinates and values in `size` bytes of `count` rows, each with indices and `width` numbers."""
    if not _may_hold(size, count * (len(shape) + width)):
        return None
    coordinates = np.empty((len(shape), count), index_type_for(count, shape))
    values, filled = np.empty((count, width), dtype), 0
    try:
        for block in blocks:
            lines = _Lines(block, 0, coordinates.dtype.name)
            if filled + lines.count > count or not lines.read(filled, None, shape, coordinates, values):
                return None
            filled += lines.count
    except ToolchainError:
        return None
    return (coordinates, values) if filled == count else None


def plain_table(text: Text, delimiter: bytes | None, width: int) -> NDArray[Any] | None:
    """Rows of `width` real numbers."""
    if not _may_hold(size := len(text.data) - text.start, width):
        return None
    try:
        lines = _Lines(text.data, text.start, "int32")
    except ToolchainError:
        return None
    if not (lines.count and _may_hold(size, lines.count * width)):
        return None
    values = np.empty((lines.count, width))
    return values if lines.read(0, delimiter, (), np.empty(0, np.int32), values) else None


def _may_hold(size: int, numbers: int) -> bool:
    """Whether a text repays the wait for the C compiler, and is long enough for what would be allocated."""
    return size >= max(_WORTH_BUILDING, 2 * numbers - 1)


class _Lines:
    """Whole lines, shared out among threads. `count` of them are not blank."""

    def __init__(self, data: bytes, start: int, index_type: str) -> None:
        if data.find(b"d", start) >= 0 or data.find(b"D", start) >= 0:
            data = data.translate(E_EXPONENTS)
        size = len(data) - start
        team = max(1, min(threads.resolve(None), size // _WORTH_A_THREAD))
        cuts = (data.index(b"\n", start + size * seat // team) + 1 for seat in range(1, team))
        self._text, self._bounds = (
            np.frombuffer(data, np.uint8),
            np.array([start, *cuts, len(data)], np.int64),
        )
        self._index_type, self._counts = index_type, np.empty(team, np.int64)
        self._run("count_rows", self._counts)
        self.count = int(self._counts.sum())

    def read(
        self,
        first: int,
        delimiter: bytes | None,
        shape: tuple[int, ...],
        coordinates: NDArray[Any],
        values: NDArray[Any],
    ) -> bool:
        """Fill the arrays from the row `first` on, and say whether all lines were plain."""
        places = first + positions_of(self._counts, "int64")[:-1]
        indices = len(shape), np.array(shape, np.int64), coordinates, len(values)
        numbers = values.shape[1], values.dtype.kind == "i", _powers_of_ten(), values
        self._run("read_rows", places, ord(delimiter or b"\0"), *indices, *numbers)
        return bool(places.min() >= 0)

    def _run(self, name: str, *arguments: Any) -> None:
        _HELPERS.run(name, self._index_type, len(self._counts), self._text, self._bounds, *arguments)


@cache
def _powers_of_ten() -> NDArray[Any]:
    """The table of `sc_power`."""

    def split(power: Fraction) -> tuple[int, float]:
        bits = power.numerator.bit_length() - power.denominator.bit_length() + (power >= 1)
        return int(power * Fraction(2) ** (64 - bits)), 2.0**bits

    return np.array([split(Fraction(10) ** exponent) for exponent in _POWERS], "u8, f8")
