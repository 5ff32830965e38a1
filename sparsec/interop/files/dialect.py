"""Finds how a table is punctuated: its header, its separator, its quotes and its decimal mark."""

import csv
import re

from sparsec.frozen import frozen
from sparsec.interop.files.text import Line, Text, counted, shown

# What starts as a number does, or stands for a missing one, is data and must not pass for a name.
_DATA = re.compile(r"\W{0,2}\d.*|[-+]?(?:nan|inf|infinity)|#.*|n/?a|null|none|true|false|\W", re.I)
_BLANK_BETWEEN = re.compile(rb"[\dnf][ \t]+[-+\dni]", re.I)
_EMPTY_CELL = re.compile(rb'^""$', re.M)  # as pandas writes a missing value in a table of one column
_DECIMAL_COMMA = re.compile(rb"(?<![^\s;])[-+]?(?![1-9]\d{0,2},\d{3}(?![^\s;]))\d*,\d")
_NOT_ONE_NUMBER = re.compile(rb"^(?![ \t]*(?:[-+]?\d+(?:,\d+)?(?:[eE][-+]?\d+)?[ \t]*)?$)", re.M)


@frozen(slots=True)
class Dialect:
    """`text` has only rows, with decimal points and no quotes. With no `delimiter`, blanks separate cells."""

    text: Text
    delimiter: bytes | None

    def cells(self, line: Line) -> list[bytes]:
        content = line.content.rstrip(b" \t" + (self.delimiter or b""))
        return [cell.strip() for cell in content.split(self.delimiter)]


@frozen(slots=True)
class Header:
    line: Line
    names: list[bytes]
    is_exact: bool  # its names are delimited or quoted, so that there is one for each column


def split_header(text: Text) -> tuple[Header | None, Text]:
    """The last of the leading lines that hold only words, and the text from the first line of data."""
    header = None
    for line in text.lines():
        is_delimited = bool(re.search(rb"[,;\t]", re.sub(rb'"[^"]*"', b"", line.content)))
        gap = rb"[,;\t]" if is_delimited else rb" +"
        content = line.content.rstrip(b",; \t")
        # Looking for quotes from each gap takes time with the square of the width.
        outside_quotes = rb'(?=(?:[^"]*"[^"]*")*[^"]*$)' if b'"' in content else b""
        names = [name.strip(b' "') for name in re.split(gap + outside_quotes, content)]
        # pandas and R leave the corner above row labels empty, and pandas numbers its columns.
        has_corner = names == [b"", *(b"%d" % number for number in range(len(names) - 1))]
        has_data = any(_DATA.fullmatch(name.decode(errors="ignore")) for name in names)
        if has_data and (header or not has_corner):
            break
        header = Header(line, names, len(names) > 1 and (is_delimited or b'"' in content))
    return header, text.after(header.line if header else None)


def find_dialect(text: Text, is_column: bool = False) -> Dialect:
    """The separator of the rows in `text`. With `is_column`, `1,5` on each of several lines is one number."""
    text = text.without_comments()
    if text.has(b'"') and (missing := _EMPTY_CELL.search(text.data, text.start)):
        raise text.error_at(missing.start(), "the cell is empty; write 0 or nan, whichever is meant")
    if (first := next(text.lines(), None)) is None:
        return Dialect(text, None)
    unquoted = re.sub(rb'"[^"]*"', b"0", first.content)
    is_spaced = bool(_BLANK_BETWEEN.search(unquoted))
    if text.has(b";") and (b";" in unquoted or not (is_spaced or b"," in unquoted)):
        return Dialect(_with_points(_unquoted(text, ";"), is_certain=True), b";")
    if is_spaced or not text.has(b","):
        bare = text.with_body(text.body.replace(b'"', b" ")) if text.has(b'"') else text
        return Dialect(_with_points(bare), None)
    if text.has(b'"'):
        return Dialect(_with_points(_unquoted(text, ",")), b";")
    if is_column and next(text.at(first.end).lines(), None) and is_comma_column(text):
        return Dialect(_with_points(text), None)
    return Dialect(text, b",")


def is_comma_column(text: Text) -> bool:
    """Whether every line could be one number with a decimal comma."""
    return not _NOT_ONE_NUMBER.search(text.data, text.start)


def _unquoted(text: Text, delimiter: str) -> Text:
    """The same cells without quotes, and with semicolons between them."""
    if not text.has(b'"'):
        return text
    rows = []
    for number, line in enumerate(text.body.decode("latin-1").split("\n"), text.number_at(text.start)):
        try:
            cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error:
            raise text.error(number, "its quotes do not enclose whole cells") from None
        rows.append(";".join(cell.replace(";", ":") for cell in cells))
    return text.with_body("\n".join(rows).encode("latin-1"))


def _with_points(text: Text, is_certain: bool = False) -> Text:
    """`text` with its decimal commas as points. Unless `is_certain`, raises if they could mark thousands."""
    if not text.has(b","):
        return text
    comma = text.data.find(b",", text.start)
    cell = _cell_at(text, comma)
    if (point := text.data.find(b".", text.start)) >= 0:
        elsewhere = f", and line {text.number_at(point)} has a point"
        other = " and a point" if _cell_at(text, point) == cell else elsewhere
        raise text.error_at(comma, f"{shown(cell)} has a comma{other}; use one decimal mark and no other")
    if not is_certain and not _DECIMAL_COMMA.search(text.data, text.start):
        advice = "write a decimal point, or no mark"
        raise text.error_at(comma, f"the comma in {shown(cell)} could mark decimals or thousands; {advice}")
    return text.with_body(text.body.replace(b",", b"."))


def _cell_at(text: Text, offset: int) -> bytes:
    before = max(text.data.rfind(mark, 0, offset) for mark in b" \t\n;")
    return re.split(rb"[\s;]", text.data[before + 1 : offset + 40])[0]


def check_header(header: Header, dialect: Dialect, width: int) -> None:
    """Raise if the header does not name `width` columns, since then it or the rows have been misread."""
    is_one_name = len(header.names) == 1 and dialect.delimiter == b"," and is_comma_column(dialect.text)
    if len(header.names) != width and (header.is_exact or is_one_name):
        cause = f"the header names {counted(len(header.names), 'column')}, but the rows have {width}"
        fix = "if those are decimal commas, write points" if is_one_name else "mend the header or remove it"
        raise dialect.text.error(header.line.number, f"{cause}; {fix}")
