"""The `.smtx` files of the Deep Learning Matrix Collection: three lines that give a CSR pattern."""

import re

import numpy as np

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.interop.files.runs import Run, coordinates, numbers, plain_numbers
from sparsec.interop.files.text import Line, Text, shown

_SIZES = re.compile(rb"(\d{1,19})[ \t,]+(\d{1,19})[ \t,]+(\d{1,19})")


def read(text: Text) -> Entries:
    lines = text.lines()
    if (first := next(lines, None)) is None or (sizes := _SIZES.fullmatch(first.content)) is None:
        number, content = (first.number, first.content) if first else (1, b"")
        raise text.error(number, f"{shown(content)} should give the rows, columns, entries")
    height, width, count = map(int, sizes.groups())
    if width > limits.EXTENT:
        raise text.error(first.number, f"the size {width} is too large")
    pointers = _run(text, next(lines, None), "row pointer", height + 1)
    indices = _run(text, next(lines, None), "column index", count)
    if extra := next(lines, None):
        raise text.error(extra.number, "the file should end after its line of column indices")
    return Entries((height, width), coordinates(pointers, indices, width, 0), np.ones(count))


def _run(text: Text, line: Line | None, what: str, count: int) -> Run:
    content = line.content if line else b""

    def error(_: int, cause: str) -> OperandError:
        return text.error_at(line.start if line else len(text.data) - 1, cause)

    if (values := plain_numbers(content, True)) is None:
        values = numbers(content.split(), True, error)
    if len(values) != count:
        raise error(0, f"the sizes call for {count} numbers, each a {what}, but there are {len(values)}")
    return Run(values, what, error)
