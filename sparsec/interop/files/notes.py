"""The comment in which a text file records a type or a shape that its numbers do not tell."""

import math
import re
from dataclasses import dataclass

from sparsec.errors import OperandError
from sparsec.interop.files.content import Content, reshaped, retyped
from sparsec.interop.files.text import Text
from sparsec.ir import dtypes

_NOTE = re.compile(
    rb"^[ \t]*[#%%]+ *sparsec: *(%s), shape \(((?:\d{1,19},? ?)*+)\)[ \t]*$"
    % "|".join(dtypes.SUPPORTED).encode(),
    re.MULTILINE,
)


@dataclass(frozen=True, slots=True)
class Note:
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
    found = _NOTE.search(text.data, 0, text.start)
    if found is None:
        return None
    shape = tuple(map(int, re.findall(rb"\d+", found[2])))
    return Note(found[1].decode(), shape, f"{text.path}, line {text.number_at(found.start())}")
