"""Rows of numbers in a text. Whatever is wrong with one is reported with its line."""

import io
import re
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.frozen import frozen
from sparsec.interop.files.dialect import Dialect
from sparsec.interop.files.plain import E_EXPONENTS, plain_table
from sparsec.interop.files.request import Request
from sparsec.interop.files.text import Text, counted, shown
from sparsec.ir import dtypes
from sparsec.runtime.budget import warn

_EXACT = 2**53  # Below this, a float64 holds every integer.
_DIGITS_AND_GAPS = bytes.maketrans(b"123456789\t\n,;+-", b"000000000      ")
_LONG_INTEGER = b" " + b"0" * len(str(_EXACT))  # how one starts, after that translation
_UNSIGNED = rb"(?:(?:\d+\.?\d*|\.\d+)(?:[ed][-+]?\d+)?|inf(?:inity)?|nan)"
_REAL = re.compile(rb"[-+]?" + _UNSIGNED, re.IGNORECASE)
_COMPLEX = re.compile(rb"(\()?[-+]?%s(?:(?:[-+]%s)?(?-i:j))?(?(1)\))" % (_UNSIGNED, _UNSIGNED), re.IGNORECASE)


@frozen(slots=True)
class Table:
    dialect: Dialect
    values: NDArray[Any]  # float64 or complex128, with a row for each line

    @property
    def text(self) -> Text:
        return self.dialect.text

    def error(self, row: int, cause: str) -> OperandError:
        return self.text.error(self.text.line(row).number, cause)

    def _cell(self, row: int, column: int) -> str:
        return shown(self.dialect.cells(self.text.line(row))[column])

    def _cells(self, columns: slice) -> list[bytes]:
        return [cell for line in self.text.lines() for cell in self.dialect.cells(line)[columns]]

    def integers(self, column: int, what: str) -> NDArray[Any]:
        """A column, exactly: in int64, or in uint64 if only that holds it."""
        values = self.values[:, column]
        for row in np.flatnonzero(~np.isfinite(values) | (values != np.trunc(values.real)))[:1]:
            raise self.error(row, f"{what} must be an integer, not {self._cell(row, column)}")
        if np.abs(values).max(initial=0) < _EXACT:
            return values.real.astype(np.int64)
        cells = self._cells(slice(column, column + 1))
        exact = [
            int(Decimal(cell.translate(E_EXPONENTS).decode()) if _REAL.fullmatch(cell) else value.real)
            for cell, value in zip(cells, values, strict=True)
        ]
        if (array := _in_64_bits(exact)) is None:
            row = next(row for row, number in enumerate(exact) if not -(2**63) <= number < 2**63)
            raise self.error(row, f"{self._cell(row, column)} does not fit in int64")
        return array

    def numbers(self, columns: slice, request: Request) -> NDArray[Any]:
        """Columns as floats; or as integers, if all are written so and floats might round some."""
        values = self.values[:, columns]
        if values.dtype.kind != "f" or -_EXACT < values.min(initial=0) <= values.max(initial=0) < _EXACT:
            return values
        if _LONG_INTEGER not in (b" " + self.text.body).translate(_DIGITS_AND_GAPS):
            return values
        cells = self._cells(columns)
        written = {n: Decimal(cell.decode()) for n, cell in enumerate(cells) if cell.lstrip(b"+-").isdigit()}
        if (
            len(written) == len(cells)
            and (exact := _in_64_bits(list(map(int, written.values())))) is not None
        ):
            return exact.reshape(values.shape)
        if request.dtype not in dtypes.INEXACT:
            self._warn_of_rounding(written, values, request)
        return values

    def _warn_of_rounding(self, written: dict[int, Decimal], values: NDArray[Any], request: Request) -> None:
        floats = values.ravel().tolist()
        if (
            place := next((n for n, number in written.items() if number != Decimal(floats[n])), None)
        ) is None:
            return
        is_long = not -(2**63) <= written[place] < 2**64
        cause = (
            "is too long for 64 bits" if is_long else "shares no 64-bit integer type with the other numbers"
        )
        rounding = f"so it is rounded to the float64 {floats[place]!r}"
        advice = f"pass {request.spelled('dtype=float')} if you mean that"
        message = f"the integer {shown(str(written[place]).encode())} {cause}, {rounding}; {advice}"
        warn(str(self.error(place // values.shape[1], message)), UserWarning)

    def coordinates(self, column: int, what: str, extent: int | None) -> NDArray[Any]:
        """A column of indices that count from 1, made to count from 0."""
        indices, last = self.integers(column, f"the {what}"), limits.EXTENT if extent is None else extent
        for row in np.flatnonzero((indices < 1) | (indices > last))[:1]:
            rule = "indices start at 1" if indices[row] < 1 else f"the last is {last}"
            raise self.error(row, f"the {what} {indices[row]} is out of range: {rule}")
        return indices.astype(np.int64, copy=False) - 1

    def check_count(self, count: int, number: int) -> None:
        """Raise unless there are `count` rows, as line `number` has announced."""
        found, entries = len(self.values), counted(count, "entry", "entries")
        if found > count:
            cause = f"line {number} announces {entries}, but there are {found}; this is the first extra"
            raise self.error(count, cause)
        if found < count:
            raise self.text.error(number, f"this announces {entries}, but the file ends after {found}")


def _in_64_bits(numbers: list[int]) -> NDArray[Any] | None:
    for dtype in (np.int64, np.uint64):
        if np.iinfo(dtype).min <= min(numbers) and max(numbers) <= np.iinfo(dtype).max:
            return np.array(numbers, dtype)
    return None


def read_table(dialect: Dialect, fields: tuple[str, ...] = ()) -> Table:
    """Parse rows that hold the real numbers named in `fields`, or else as many numbers as the first row."""
    text, delimiter = dialect.text, dialect.delimiter
    if (first := next(text.lines(), None)) is None:
        return Table(dialect, np.zeros((0, len(fields))))
    width = len(fields or dialect.cells(first))
    is_complex = not fields and text.has(b"j")
    values: NDArray[Any] | None = plain_table(text, delimiter, width)
    if values is None:
        values = _parsed(dialect, is_complex)
    if values is None or values.shape[1] != width:
        rule = f"an entry has {width}: {', '.join(fields)}" if fields else f"line {first.number} has {width}"
        raise _first_fault(dialect, width, rule, _COMPLEX if is_complex else _REAL)
    return Table(dialect, values)


def _parsed(dialect: Dialect, is_complex: bool) -> NDArray[Any] | None:
    """The rows as NumPy reads them, in more spellings than are plain; None at a fault."""
    body, delimiter = dialect.text.body.translate(E_EXPONENTS), dialect.delimiter
    if delimiter:  # Spreadsheets pad rows, and whole empty ones, with separators.
        body = b"\n".join(line.rstrip(b" \t" + delimiter) for line in body.split(b"\n"))
    dtype = complex if is_complex else float
    gap = delimiter.decode() if delimiter else None
    try:
        return np.loadtxt(io.BytesIO(body), dtype, comments=None, delimiter=gap, ndmin=2, encoding="ascii")
    except ValueError:
        return None


def _first_fault(dialect: Dialect, width: int, rule: str, number: re.Pattern[bytes]) -> OperandError:
    text = dialect.text
    for line in text.lines():
        cells = dialect.cells(line)
        for column, cell in enumerate(cells, 1):
            if not cell:
                cause = f"column {column} is empty; write 0 or nan, whichever is meant"
                return text.error(line.number, cause)
            if not number.fullmatch(cell):
                return text.error(line.number, f"{shown(cell)} in column {column} is not a number")
        if len(cells) != width:
            return text.error(line.number, f"this has {counted(len(cells), 'number')}, but {rule}")
    stray = re.compile(rb"[^\s\w.+()%s-]" % (dialect.delimiter or b"")).search(text.data, text.start)
    return text.error_at(stray.start() if stray else text.start, "this is not a row of numbers")
