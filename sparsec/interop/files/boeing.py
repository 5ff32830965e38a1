"""Harwell-Boeing and Rutherford-Boeing files: CSC in Fortran's fields of fixed width.

`scipy.io.hb_read` takes no symmetric, pattern, complex or rectangular type, no right-hand side, no `D`
exponent and no fields that touch, which leaves out nearly all files of the collections.
"""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.frozen import frozen
from sparsec.interop.files.content import is_triangle, unfolded
from sparsec.interop.files.runs import Run, coordinates, numbers, plain_numbers
from sparsec.interop.files.text import Text, shown

TYPE = "[rcipq][urshz][ae]"
_HEADER = re.compile(
    rb"""^[ \t]*(?P<cards>\d{1,14}(?:[ \t]+\d{1,14}){3,4})\s*\n
    [ \t]*(?P<type>%s)(?P<sizes>(?:[ \t]+\d{1,19}){3,4})\s*\n
    [ \t]*(?P<formats>\(.*)\n"""
    % TYPE.encode(),
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_HEADER_BYTES = 4096
_FORMAT = re.compile(
    rb"\((?:(-?\d{1,3})P,?)?([1-9]\d{0,3})?\(?(I|E[SN]?|[DFG])([1-9]\d?)(?:\.(\d+)(?:E\d)?)?\)?\)"
)
# A sign right after an exponent starts a number, even where a writer has overrun its field.
_TOUCHING = re.compile(rb"-(?:(?<=[ED][-+]\d\d-)|(?<=[ED][-+]\d{3}-)|(?<=(?:INF|NAN)-))")
_SYMMETRIES = {"s": "symmetric", "h": "hermitian", "z": "skew-symmetric"}


@frozen(slots=True)
class _Format:
    scale: int
    repeat: int
    is_integer: bool
    width: int
    decimals: int


@frozen(slots=True)
class _Lines:
    """The lines of data that are not blank, with their numbers. Each run takes what it needs."""

    text: Text
    remaining: Iterator[tuple[int, bytes]]

    def run(self, format: _Format, count: int, what: str) -> Run:
        needed = -(-count // format.repeat)
        taken = list(islice(self.remaining, min(needed, len(self.text.data))))
        if len(taken) < needed:
            raise self.text.error_at(len(self.text.data) - 1, f"the file ends before its last {what}")

        def error(place: int, cause: str) -> OperandError:
            return self.text.error(taken[min(place // format.repeat, needed - 1)][0], cause)

        lines = [line for _, line in taken]
        cells = b"\n".join(lines)
        # Many writers separate numbers by blanks, and do not keep to the width that they announce.
        values = plain_numbers(cells, format.is_integer)
        if values is None or len(values) != count:
            if len(fields := _fields(lines, format, count)) > count:
                raise error(count, f"this goes on after the last {what}")
            cells = b"\n".join(fields)
            values = None if b" " in cells or b"\t" in cells else plain_numbers(cells, format.is_integer)
            if values is None or len(values) != count:
                values = numbers(fields, format.is_integer, error)
        run = Run(values, what, error)
        _check_one_reading(run, cells, format)
        if taken and not self.text.is_ended and taken[-1][0] == self.text.data.count(b"\n"):
            _check_whole(run, lines, format)
        return run


def _width(first: bytes, format: _Format, count: int) -> int:
    """`scipy.io.hb_write` makes real fields one narrower than it announces."""
    is_narrow = not format.is_integer and len(first) == min(count, format.repeat) * (format.width - 1)
    return format.width - is_narrow


def _fields(lines: list[bytes], format: _Format, count: int) -> list[bytes]:
    """The first `count` fields of `lines`, and any later ones that are not blank."""
    joined = b" ".join(lines)
    if len(words := joined.split()) == count or len(words := _TOUCHING.sub(b" -", joined).split()) == count:
        return words
    width = _width(lines[0], format, count)
    # This drops the serial number that a punched card has beyond its fields.
    fields = np.strings.strip(np.array(lines, f"S{width * format.repeat}").view(f"S{width}")).tolist()
    return [*fields[:count], *filter(None, fields[count:])]


def _check_one_reading(run: Run, cells: bytes, format: _Format) -> None:
    """Fortran scales a number that lacks a point or an exponent, and readers in other languages do not."""
    lacks_point = format.decimals and cells.count(b".") < len(run.values)
    lacks_exponent = format.scale and sum(map(cells.count, b"EeDd")) < len(run.values)
    if format.is_integer or not (lacks_point or lacks_exponent):
        return
    words = re.sub(rb"(?<=[EeDd]) ", b"+", cells).split()
    is_ordinary = np.isfinite(run.values) & (run.values != 0)
    if lacks_point:
        is_bare = np.array([b"." not in word for word in words])
        run.check(is_ordinary & is_bare, "has no decimal point, so its format would scale it; write one")
    if lacks_exponent:
        is_bare = np.array([not re.search(rb"[\d.][-+EeDdQq]", word) for word in words])
        run.check(is_ordinary & is_bare, "has no exponent, so the P of its format would scale it; write one")


def _check_whole(run: Run, lines: list[bytes], format: _Format) -> None:
    """A file that is cut inside its last number still has the right count of them."""
    fields = (len(run.values) - 1) % format.repeat + 1
    if len(lines[-1]) < fields * _width(lines[0], format, len(run.values)):
        raise run.error(len(run.values), "the last line is cut short; if it is whole, add a line end")


def is_boeing(text: Text) -> bool:
    return bool(_HEADER.search(text.data, 0, _HEADER_BYTES))


def _formats(text: Text, header: re.Match[bytes], count: int) -> list[_Format]:
    line, found = header["formats"].upper().replace(b" ", b""), []
    for number in range(count):
        if (match := _FORMAT.match(line)) is None or (number < 2 and match[3] != b"I"):
            what = ("pointers", "indices", "values")[number]
            cause = f"{shown(line)} should give the Fortran format of the {what}"
            raise text.error_at(
                header.start("formats"), f"{cause}, such as {'(5E16.8)' if number > 1 else '(16I5)'}"
            )
        scale, repeat, letter, width, decimals = match.groups()
        found.append(
            _Format(int(scale or 0), int(repeat or 1), letter == b"I", int(width), int(decimals or 0))
        )
        line = line[match.end() :].lstrip()
    return found


def read(text: Text) -> Entries:
    """The matrix. Right-hand sides, which may follow it, are left alone."""
    if (header := _HEADER.search(text.data, 0, _HEADER_BYTES)) is None:
        lines = "a title, the counts of lines, a type such as RSA with the sizes, and Fortran formats"
        raise text.error(1, f"a Harwell-Boeing or Rutherford-Boeing file starts with four lines: {lines}")
    field, structure, storage = tuple(header["type"].decode().lower())
    height, width, count = map(int, header["sizes"].split()[:3])
    symmetry, number = _SYMMETRIES.get(structure), text.number_at(header.start("type"))
    if storage == "e":
        raise text.error(number, "this holds element matrices; only an assembled matrix can be read")
    if field == "q":
        raise text.error(number, "the values are in another file; for the pattern, change the type's Q to P")
    if height > limits.EXTENT:
        raise text.error(number, f"the size {height} is too large")
    if symmetry and height != width:
        raise text.error(number, f"the shape is {height, width}, but only a square matrix can be {symmetry}")

    formats = _formats(text, header, 2 if field == "p" else 3)
    numbered = enumerate(map(bytes.rstrip, text.at(header.end()).stream()), text.number_at(header.end()))
    body = _Lines(text, (pair for pair in numbered if pair[1]))
    if has_sides := any(map(int, header["cards"].split()[4:])):
        next(body.remaining, None)  # the line that describes them
    pointers, indices = (
        body.run(formats[0], width + 1, "column pointer"),
        body.run(formats[1], count, "row index"),
    )
    columns, rows = coordinates(pointers, indices, height, 1)
    values = (
        np.ones(count) if field == "p" else body.run(formats[2], count * (1 + (field == "c")), "value").values
    )
    if field in "rc":
        values = values.astype(np.float64, copy=False).view(np.complex128 if field == "c" else np.float64)
    if not has_sides and (
        extra := next((n for n, line in body.remaining if line[:1] not in b"%#\x1a"), None)
    ):
        raise text.error(extra, f"line {number} announces {count} entries, but the file goes on after them")

    entries = Entries((height, width), [rows, columns], values)
    if symmetry and not is_triangle(rows, columns):
        cause = f"the matrix is {symmetry}, but has entries on both sides of its diagonal"
        raise text.error(number, f"{cause}; if both are whole, make the type's second letter U")
    return unfolded(entries, symmetry, f"{text.path}, line {number}") if symmetry else entries
