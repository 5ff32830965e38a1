"""Reads plain rows of numbers with SciPy's Matrix Market parser, which is ten times as fast as NumPy's.

That parser drops the rest of a line without a word: `1.5D3` is 1.5 to it, and `1,5` is 1. So it gets
only text that has been found plain, under a header that is written here.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from sparsec.formats.storage import Entries
from sparsec.frozen import frozen
from sparsec.interop.files.cursors import count_entries, count_rows
from sparsec.interop.files.text import Text

_LINES_BYTES = 1 << 18  # A block and its flags stay in the processor's cache while they are checked.
E_EXPONENTS = bytes.maketrans(b"dD", b"ee")  # in place of Fortran's
_ONE_TO_A_LINE = bytes.maketrans(b" \t,;", b"\n\n\n\n")
_NEGATIVE_ZERO = re.compile(rb"-[0.]++(?!\d)")


@frozen(slots=True)
class _Stream:
    pieces: Iterator[bytes]

    def read(self, size: int) -> bytes:
        """The next piece, whole: SciPy asks for 1 KiB at a time, but takes what it gets without a copy."""
        return next(filter(None, self.pieces), b"")


def _parsed(header: str, body: Iterable[bytes]) -> Any:
    stream: Any = _Stream(chain([f"%%MatrixMarket matrix {header}\n".encode()], body))
    try:
        return scipy.io.mmread(stream, spmatrix=False)
    except (ValueError, OverflowError):
        return None  # The thorough reader finds the cause, or that there is none.


def blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """The rest of a file, in blocks of whole lines."""
    while block := file.read(_LINES_BYTES) + file.readline():
        yield block if block.endswith(b"\n") else block + b"\n"


def _with_e_exponents(block: bytes) -> bytes:
    return block.translate(E_EXPONENTS) if b"d" in block or b"D" in block else block


def plain_entries(blocks: Iterable[bytes], field: str, shape: tuple[int, ...], count: int) -> Entries | None:
    """The `count` entries of a matrix, if they are plain and in range.

    A block is checked when the parser asks for it, while the parser's threads work on earlier ones.
    """
    total = None

    def checked() -> Iterator[bytes]:
        nonlocal total
        seen = 0
        for lines in map(_with_e_exponents, blocks):
            if (found := count_entries(lines, field)) is None:
                return
            seen += found
            yield lines
        total = seen

    matrix = _parsed(f"coordinate {field} general\n{shape[0]} {shape[1]} {count}", checked())
    return None if matrix is None or total != count else Entries(shape, matrix.coords, matrix.data)


def plain_table(text: Text, delimiter: bytes | None, width: int) -> NDArray[np.float64] | None:
    """Rows of `width` real numbers, if they are plain."""
    rows = 0
    for lines in map(_with_e_exponents, blocks_of(text.stream())):
        if (found := count_rows(lines, delimiter, width)) is None:
            return None
        rows += found
    cells: Iterable[bytes] = map(_with_e_exponents, blocks_of(text.stream()))
    if width > 1:
        cells = (lines.translate(_ONE_TO_A_LINE) for lines in cells)
    column = _parsed(f"array real general\n{rows * width} 1", cells) if rows else None
    # SciPy adds each value to a zero, which loses the sign of -0.
    if column is None or (not column.all() and _NEGATIVE_ZERO.search(text.data, text.start)):
        return None
    return np.reshape(column, (rows, width))
