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
        return any(self.data.find(character, self.start) >= 0 for character in characters)

    def lines(self) -> Iterator[Line]:
        """Those that hold more than blanks, separators and a comment."""
        start, number = self.start, self.number_at(self.start)
        while end := self.data.find(b"\n", start) + 1:
            content = _COMMENT.sub(b"", self.data[start:end]).strip()
            if content.strip(b' \t,;"'):
                yield Line(number, content, start, end)
            start, number = end, number + 1

    def line(self, row: int) -> Line:
        return next(islice(self.lines(), row, None))

    def number_at(self, offset: int) -> int:
        return self.data.count(b"\n", 0, offset) + 1

    def at(self, offset: int) -> Text:
        return replace(self, start=offset)

    def past_comments(self) -> Text:
        """From the first line that is not empty or a comment, so that those cost no pass over the rest."""
        start = self.start
        while (end := self.data.find(b"\n", start) + 1) and not _COMMENT.sub(
            b"", self.data[start:end]
        ).strip():
            start = end
        return self.at(start)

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
    return repr(content[:40].decode(errors="replace") + "..." * (len(content) > 40))


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number} {one if number == 1 else several or one + 's'}"
