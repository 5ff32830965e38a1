"""A text file as numbered lines. It stays in bytes, so comments may be in any encoding."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from sparsec.errors import OperandError

# A spreadsheet's `#N/A`, `#DIV/0!` and `50%` are cells to be refused, not comments to be skipped.
_COMMENT = re.compile(
    rb"""\#(?!N/A|[A-Z/0]+[!?]).*
       | %(?: (?<![^\n]%) | (?<![\d.]%)(?![,;")]) | (?=[ \t]*[A-Za-z%]) ).*""",
    re.VERBOSE,
)
_PLAIN = {"\N{MINUS SIGN}": b"-", "\N{NO-BREAK SPACE}": b" ", "\f": b" ", "\r\n": b"\n", "\r": b"\n"}


@dataclass(frozen=True, slots=True)
class Line:
    number: int
    content: bytes  # without its comment and its outer blanks
    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Text:
    """The lines of `data` from the offset `start` on. No edit adds or removes a line."""

    path: str
    data: bytes
    start: int = 0

    @staticmethod
    def of(path: str, data: bytes) -> Text:
        """The content of a file, with plain line ends, blanks and minus signs."""
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16", "replace").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        for odd, plain in _PLAIN.items():
            if odd.encode()[0] in data:  # One byte is found many times faster than several.
                data = data.replace(odd.encode(), plain)
        text = Text(path, data if data.endswith(b"\n") else data + b"\n")
        if (offset := data.find(0)) >= 0:
            raise text.error(text.number_at(offset), "this is not text: it holds a zero byte")
        return text

    def has(self, characters: bytes) -> bool:
        """Whether any one of `characters` occurs."""
        return any(self.data.find(character, self.start) >= 0 for character in characters)

    def _lines_from(self, start: int) -> Iterator[Line]:
        number = self.number_at(start)
        while end := self.data.find(b"\n", start) + 1:
            yield Line(number, _COMMENT.sub(b"", self.data[start:end]).strip(), start, end)
            start, number = end, number + 1

    def lines(self) -> Iterator[Line]:
        """The lines that hold more than blanks, separators and a comment."""
        return (line for line in self._lines_from(self.start) if line.content.strip(b' \t,;"'))

    def line(self, row: int) -> Line:
        return next(islice(self.lines(), row, None))

    def number_at(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def at(self, offset: int) -> Text:
        return replace(self, start=offset)

    def after(self, line: Line | None) -> Text:
        """The text below `line`, if any, from the first line that is not empty or a comment."""
        below = self._lines_from(line.end if line else self.start)
        return self.at(next((found.start for found in below if found.content), len(self.data)))

    @property
    def body(self) -> bytes:
        return self.data[self.start :]

    def with_body(self, body: bytes) -> Text:
        return replace(self, data=self.data[: self.start] + body)

    def without_comments(self) -> Text:
        return self.with_body(_COMMENT.sub(b"", self.body)) if self.has(b"#%") else self

    def error(self, number: int, cause: str) -> OperandError:
        return OperandError(f"{self.path}, line {number}: {cause}")


def shown(content: bytes) -> str:
    """A piece of a file, fit for a message."""
    return repr(content[:40].decode(errors="replace") + ("..." if len(content) > 40 else ""))


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number} {one if number == 1 else several or one + 's'}"
