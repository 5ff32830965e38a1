"""A text file as numbered lines. It stays in bytes, so comments may be in any encoding."""

import codecs
import io
import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from sparsec.errors import OperandError
from sparsec.frozen import frozen
from sparsec.interop.files.content import Content, reshaped, retyped
from sparsec.ir import dtypes

# A spreadsheet's `#N/A`, `#DIV/0!` and `50%` are cells to be refused, not comments to be skipped.
_COMMENT = re.compile(
    rb"""\#(?!N/A|[A-Z/0]+[!?]).*
       | %(?: (?<![^\n]%) | (?<![\d.]%)(?![,;")]) | (?=[ \t]*[A-Za-z%]) ).*""",
    re.VERBOSE,
)
_PLAIN = {"\N{MINUS SIGN}": b"-", "\N{NO-BREAK SPACE}": b" ", "\f": b" ", "\r\n": b"\n", "\r": b"\n"}
_NOTE = re.compile(
    rb"^[ \t]*[#%%]+ *sparsec: *(%s), shape \(((?:\d{1,19},? ?)*+)\)[ \t]*$"
    % "|".join(dtypes.SUPPORTED).encode(),
    re.MULTILINE,
)


@frozen(slots=True)
class Line:
    number: int
    content: bytes  # without its comment and its outer blanks
    start: int
    end: int


@frozen(slots=True)
class Text:
    """The lines of `data` from the offset `start` on. No edit adds or removes a line."""

    path: str
    data: bytes
    start: int = 0
    is_ended: bool = True  # the file itself ended its last line

    @staticmethod
    def of(path: str, data: bytes) -> "Text":
        """The content of a file, with plain line ends, blanks and minus signs."""
        if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            data = data.decode("utf-16", "replace").encode()
        data = data.removeprefix(codecs.BOM_UTF8)
        for odd, plain in _PLAIN.items():
            if odd.encode()[0] in data:  # One byte is found many times faster than several.
                data = data.replace(odd.encode(), plain)
        is_ended = data.endswith(b"\n")
        text = Text(path, data if is_ended else data + b"\n", 0, is_ended)
        if (offset := data.find(0)) >= 0:
            raise text.error_at(offset, "this is not text: it holds a zero byte")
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

    def at(self, offset: int) -> "Text":
        return replace(self, start=offset)

    def after(self, line: Line | None) -> "Text":
        """The text below `line`, if any, from the first line that is not empty or a comment."""
        below = self._lines_from(line.end if line else self.start)
        return self.at(next((found.start for found in below if found.content), len(self.data)))

    @property
    def body(self) -> bytes:
        return self.data[self.start :]

    def stream(self) -> io.BytesIO:
        """The body, without a copy."""
        stream = io.BytesIO(self.data)
        stream.seek(self.start)
        return stream

    def with_body(self, body: bytes) -> "Text":
        return replace(self, data=self.data[: self.start] + body)

    def without_comments(self) -> "Text":
        return self.with_body(_COMMENT.sub(b"", self.body)) if self.has(b"#%") else self

    def error(self, number: int, cause: str) -> OperandError:
        return OperandError(f"{self.path}, line {number}: {cause}")

    def error_at(self, offset: int, cause: str) -> OperandError:
        return self.error(self.number_at(offset), cause)


@frozen(slots=True)
class Note:
    """The comment in which a text file records a type or a shape that its numbers do not tell."""

    dtype: str
    shape: tuple[int, ...]
    place: str = ""  # its file and line

    def __str__(self) -> str:
        return f"sparsec: {self.dtype}, shape {self.shape}"

    def apply(self, content: Content) -> Content:
        """`content` in the noted type and shape, from which its own may differ only in extents of 1."""
        shape = content.shape
        both_empty = math.prod(shape) == math.prod(self.shape) == 0
        if not both_empty and [n for n in shape if n != 1] != [n for n in self.shape if n != 1]:
            raise OperandError(f"{self.place}: this gives the shape {self.shape}, but the data has {shape}")
        return retyped(reshaped(content, self.shape), self.dtype, self.place)


def find_note(text: Text) -> Note | None:
    """The note among the lines before `text`."""
    if (found := _NOTE.search(text.data, 0, text.start)) is None:
        return None
    shape = tuple(map(int, re.findall(rb"\d+", found[2])))
    return Note(found[1].decode(), shape, f"{text.path}, line {text.number_at(found.start())}")


def shown(content: bytes) -> str:
    """A piece of a file, fit for a message."""
    return repr(content[:40].decode(errors="replace") + ("..." if len(content) > 40 else ""))


def counted(number: int, one: str, several: str = "") -> str:
    return f"{number} {one if number == 1 else several or one + 's'}"
