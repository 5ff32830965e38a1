"""Reads plain rows of numbers with SciPy's Matrix Market parser, which is ten times as fast as NumPy's.

That parser drops the rest of a line without a word: `1.5D3` is 1.5 to it, and `1,5` is 1. So it gets
only text that has been found plain, under a header that is written here.
"""

import io
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from sparsec.formats.storage import Entries
from sparsec.interop.files.cursors import count_entries
from sparsec.interop.files.text import Text

_BLOCK_BYTES = 1 << 17  # The passes over a block stay in the processor's cache.
_LINES_BYTES = 1 << 19  # `count_entries` makes many passes over an eighth of this.
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
E_EXPONENTS = bytes.maketrans(b"dD", b"ee")  # in place of Fortran's
_ONE_TO_A_LINE = bytes.maketrans(b"dD \t,;", b"ee\n\n\n\n")
_NEGATIVE_ZERO = re.compile(rb"-[0.]++(?!\d)")

# This matches outlines, in which every run of digits is one 0.
_REAL = rb"(?:-?+(?:0\.?+0?+|\.0)(?:[ed][-+]?+0)?+|-?inf(?:inity)?|nan)"


class _Joined(io.RawIOBase):
    """Pieces of text as one stream."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._piece = pieces, io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._piece.readinto(buffer)) and (piece := next(self._pieces, None)) is not None:
            self._piece = io.BytesIO(piece)
        return size


def _parsed(header: str, body: Iterable[bytes]) -> Any:
    joined = _Joined(chain([f"%%MatrixMarket matrix {header}\n".encode()], body))
    try:
        # SciPy asks for 1 KiB at a time, which the buffer serves without running any Python.
        return scipy.io.mmread(io.BufferedReader(joined, _BLOCK_BYTES), spmatrix=False)
    except (ValueError, OverflowError):
        return None  # The thorough reader finds the cause, or that there is none.


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """The rest of a file, in blocks of whole lines."""
    while block := file.read(_LINES_BYTES) + file.readline():
        yield block if block.endswith(b"\n") else block + b"\n"


def _plain_rows(text: Text, row: bytes) -> int:
    """The number of lines that are not empty, if each matches `row` once its runs of digits are 0; else 0."""
    pattern = re.compile(rb"[ \t]*+" + row + rb"[ \t]*+", re.IGNORECASE)
    everything, start, count = np.frombuffer(text.data, np.uint8), text.start, 0
    while start < len(everything):
        end = text.data.find(b"\n", start + _BLOCK_BYTES) + 1 or len(everything)
        block = everything[start:end]
        digits = block - ord("0") < 10
        kept = np.ones(len(block), bool)
        np.logical_not(digits[1:] & digits[:-1], out=kept[1:])
        lines = block.compress(kept).tobytes().translate(_ZEROS)[:-1].split(b"\n")
        outlines = set(lines)
        blank = {outline for outline in outlines if not outline.strip(b" \t")}
        if not all(map(pattern.fullmatch, outlines - blank)):
            return 0
        start, count = end, count + len(lines) - sum(map(lines.count, blank))
    return count


def plain_entries(blocks: Iterable[bytes], field: str, shape: tuple[int, ...], count: int) -> Entries | None:
    """The `count` entries of a matrix, if they are plain and in range.

    A block is checked when the parser asks for it, while the parser's threads work on earlier ones.
    """
    total = None

    def checked() -> Iterator[bytes]:
        nonlocal total
        seen = 0
        for block in blocks:
            lines = block.translate(E_EXPONENTS) if b"d" in block or b"D" in block else block
            if (found := count_entries(lines, field)) is None:
                return
            seen += found
            yield lines
        total = seen

    matrix = _parsed(f"coordinate {field} general\n{shape[0]} {shape[1]} {count}", checked())
    return None if matrix is None or total != count else Entries(shape, matrix.coords, matrix.data)


def plain_table(text: Text, delimiter: bytes | None, width: int) -> NDArray[np.float64] | None:
    """Rows of `width` real numbers, if they are plain."""
    between = rb"[ \t]*+%s[ \t]*+" % delimiter if delimiter else rb"[ \t]++"
    rows = _plain_rows(text, rb"%s(?:%s%s){%d}+" % (_REAL, between, _REAL, width - 1))
    # SciPy adds each value to a zero, which loses the sign of -0.
    if not rows or _NEGATIVE_ZERO.search(text.data, text.start):
        return None
    cells = (block.translate(_ONE_TO_A_LINE) for block in blocks_of(text.stream()))
    column = _parsed(f"array real general\n{rows * width} 1", cells)
    return None if column is None else np.reshape(column, (rows, width))
