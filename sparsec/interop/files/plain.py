"""Reads plain rows of numbers with SciPy's Matrix Market parser, which is ten times as fast as NumPy's.

That parser drops the rest of a line without a word: `1.5D3` is 1.5 to it, and `1,5` is 1. So it gets
only text that has been found plain, under a header that is written here.
"""

import io
import re
from typing import Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from sparsec.formats.storage import Entries
from sparsec.interop.files.text import Text

_BLOCK_BYTES = 1 << 17  # The passes over a block stay in the processor's cache.
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)
E_EXPONENTS = bytes.maketrans(b"dD", b"ee")  # in place of Fortran's
_ONE_TO_A_LINE = bytes.maketrans(b"dD \t,;", b"ee\n\n\n\n")
_NEGATIVE_ZERO = re.compile(rb"-[0.]++(?!\d)")

# These match outlines, in which every run of digits is one 0.
_REAL = rb"(?:-?+(?:0\.?+0?+|\.0)(?:[ed][-+]?+0)?+|-?inf(?:inity)?|nan)"
_VALUES = {"pattern": [], "integer": [rb"-?0"], "real": [_REAL], "complex": [_REAL, _REAL]}


class _Joined:
    """A header and then the lines of a text, as a stream that copies neither."""

    def __init__(self, header: str, data: bytes, start: int = 0) -> None:
        self._header, self._body = io.BytesIO(f"%%MatrixMarket matrix {header}\n".encode()), io.BytesIO(data)
        self._body.seek(start)

    def read(self, size: int = -1) -> bytes:
        return self._header.read(size) or self._body.read(size)


def _parsed(stream: Any) -> Any:
    try:
        return scipy.io.mmread(stream, spmatrix=False)
    except (ValueError, OverflowError):
        return None  # The thorough reader finds the cause, or that there is none.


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


def plain_entries(text: Text, field: str, shape: tuple[int, ...], count: int) -> Entries | None:
    """The `count` entries of a matrix, if they are plain and in range."""
    if not count or _plain_rows(text, rb"[ \t]++".join([b"0", b"0", *_VALUES[field]])) != count:
        return None
    data = text.data.translate(E_EXPONENTS) if text.has(b"dD") else text.data
    matrix = _parsed(_Joined(f"coordinate {field} general\n{shape[0]} {shape[1]} {count}", data, text.start))
    return None if matrix is None else Entries(shape, matrix.coords, matrix.data)


def plain_table(text: Text, delimiter: bytes | None, width: int) -> NDArray[np.float64] | None:
    """Rows of `width` real numbers, if they are plain."""
    between = rb"[ \t]*+%s[ \t]*+" % delimiter if delimiter else rb"[ \t]++"
    rows = _plain_rows(text, rb"%s(?:%s%s){%d}+" % (_REAL, between, _REAL, width - 1))
    # SciPy adds each value to a zero, which loses the sign of -0.
    if not rows or _NEGATIVE_ZERO.search(text.data, text.start):
        return None
    data = text.data.translate(_ONE_TO_A_LINE)
    column = _parsed(_Joined(f"array real general\n{rows * width} 1", data, text.start))
    return None if column is None else np.reshape(column, (rows, width))
