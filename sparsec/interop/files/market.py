"""Matrix Market files."""

import io
import math
import os
import re
from collections.abc import Iterable
from itertools import chain
from typing import IO, Any

import numpy as np
import scipy.io
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.frozen import frozen
from sparsec.interop.files.content import Content, as_coo, is_triangle, mirrored, reshaped, retyped, unfolded
from sparsec.interop.files.dialect import find_dialect
from sparsec.interop.files.plain import blocks_of, plain_entries
from sparsec.interop.files.table import Table, read_table
from sparsec.interop.files.text import Note, Text, find_note, shown

_BANNER = re.compile(rb"^[ \t]*%+[ \t]*MatrixMarket[ \t]+(.*)", re.IGNORECASE | re.MULTILINE)
_WORDS = {
    "object": ("matrix", "vector"),
    "format": ("coordinate", "array"),
    "field": ("real", "integer", "complex", "pattern", "double", "unsigned-integer"),
    "symmetry": ("general", "symmetric", "skew-symmetric", "hermitian"),
}
_SYNONYMS = {"double": "real", "unsigned-integer": "integer"}
_VALUES = {"real": ["value"], "integer": ["value"], "complex": ["real part", "imaginary part"], "pattern": []}
_INDICES = (), ("index",), ("row index", "column index")
_DTYPES = {"real": "float64", "integer": "int64", "complex": "complex128"}


@frozen(slots=True)
class _Header:
    is_array: bool
    field: str
    symmetry: str
    shape: tuple[int, ...]
    count: int  # of the lines of data
    line: int  # that gives the sizes

    @property
    def indexed(self) -> tuple[int, ...]:
        """The extents of the indices that a line of data begins with."""
        return () if self.is_array else self.shape

    @property
    def is_folded(self) -> bool:
        """Whether it lists the entries of one triangle."""
        return not self.is_array and self.symmetry != "general"


def banner(text: Text) -> re.Match[bytes] | None:
    first = next(text.lines(), None)
    return _BANNER.search(text.data, 0, first.start if first else len(text.data))


def _banner_words(text: Text) -> list[str]:
    if (found := banner(text)) is None:
        raise text.error(1, "a banner such as '%%MatrixMarket matrix coordinate real general' is missing")
    words = re.split(rb"[%#]", found[1])[0].lower().split()[: len(_WORDS)]
    number = text.number_at(found.start())
    if len(words) != len(_WORDS):
        raise text.error(number, f"the banner must give four words: the {', '.join(_WORDS)}")
    for word, (what, choices) in zip(words, _WORDS.items(), strict=True):
        if word.decode("latin-1") not in choices:
            raise text.error(number, f"the {what} is {shown(word)}, and must be one of {', '.join(choices)}")
    if words[1:3] == [b"array", b"pattern"]:
        raise text.error(number, "an array has values, so its field cannot be pattern")
    return [_SYNONYMS.get(word.decode(), word.decode()) for word in words]


def _header(text: Text) -> tuple[_Header, Text]:
    """What the banner and the line of sizes say, and the text from the first line of data."""
    kind, layout, field, symmetry = _banner_words(text)
    line = next(text.lines(), None)
    dimensions = ["rows", "columns"] if kind == "matrix" else ["length"]
    names = dimensions if layout == "array" else [*dimensions, "entries"]
    if line is None:
        raise text.error_at(len(text.data) - 1, f"the file ends before its {', '.join(names)}")
    words = re.findall(rb"[^\s,;]+", line.content)
    if len(words) != len(names) or not all(re.fullmatch(rb"\+?\d{1,19}", word) for word in words):
        raise text.error(line.number, f"{shown(line.content)} should give the {', '.join(names)}")
    sizes = tuple(map(int, words))
    shape = sizes[: len(dimensions)]
    if max(sizes) > limits.EXTENT:
        raise text.error(line.number, f"the size {max(sizes)} is too large")
    if symmetry != "general" and shape != (shape[0], shape[0]):
        raise text.error(line.number, f"the shape is {shape}, but only a square matrix can be {symmetry}")
    side = shape[0] - (symmetry == "skew-symmetric")
    values = math.prod(shape) if symmetry == "general" else side * (side + 1) // 2
    count = values if layout == "array" else sizes[-1]
    return _Header(layout == "array", field, symmetry, shape, count, line.number), text.after(line)


def _values(table: Table, field: str) -> NDArray[Any]:
    if field == "pattern":
        return np.ones(len(table.values))
    if field == "integer":
        return table.integers(table.values.shape[1] - 1, "in an integer file, the value")
    if field == "complex":
        return np.ascontiguousarray(table.values[:, -2:]).view(np.complex128)[:, 0]
    return np.ascontiguousarray(table.values[:, -1])


def _plain(blocks: Iterable[bytes], size: int, header: _Header) -> Entries | None:
    """As `_listed`, if all lines are plain."""
    width, dtype = len(_VALUES[header.field]), "int64" if header.field == "integer" else "float64"
    if (found := plain_entries(blocks, size, header.count, header.indexed, width, dtype)) is None:
        return None
    coordinates, values = found
    values = values.view(_DTYPES[header.field])[:, 0] if width else np.ones(header.count)
    return Entries(header.shape, list(coordinates), values)


def _listed(text: Text, header: _Header) -> Entries:
    """The entries as the file lists them: an array's without coordinates, and a symmetric matrix's once."""
    text = text.without_comments()
    if entries := _plain(blocks_of(text.stream()), len(text.data), header):
        return entries
    names = _INDICES[len(header.indexed)]
    fields = (*names, *_VALUES[header.field])
    table = read_table(find_dialect(text, is_column=len(fields) == 1), fields)
    table.check_count(header.count, header.line)
    coordinates = [table.coordinates(n, name, header.shape[n]) for n, name in enumerate(names)]
    return Entries(header.shape, coordinates, _values(table, header.field))


def _array(values: NDArray[Any], header: _Header, place: str) -> NDArray[Any]:
    if header.symmetry == "general":
        return np.ascontiguousarray(values.reshape(header.shape, order="F"))
    columns, rows = np.triu_indices(header.shape[0], int(header.symmetry == "skew-symmetric"))
    array = np.zeros(header.shape, values.dtype)
    array[columns, rows] = mirrored(values, header.symmetry, place)
    array[rows, columns] = values
    return array


def _is_two_sided(listed: Entries, header: _Header) -> bool:
    return header.is_folded and not is_triangle(*listed.coordinates)


def _refuse_twins(text: Text, header: _Header, rows: NDArray[Any], columns: NDArray[Any]) -> None:
    """An entry that is given on both sides might be meant once or twice, so it is refused."""
    low, high, is_upper = np.minimum(rows, columns), np.maximum(rows, columns), rows < columns
    order = np.lexsort((high, low))
    a, b = order[:-1], order[1:]
    twins = (low[a] == low[b]) & (high[a] == high[b]) & (is_upper[a] != is_upper[b])
    for first, second in zip(a[twins][:1], b[twins][:1], strict=True):
        entry = f"entry ({rows[second] + 1}, {columns[second] + 1})"
        cause = f"{entry} mirrors the one on line {text.line(first).number}"
        rule = f"a {header.symmetry} file holds only one triangle"
        advice = "if both are there, write general in the banner"
        raise text.error(text.line(second).number, f"{cause}, but {rule}; {advice}")


def _content(listed: Entries, body: Text, header: _Header) -> Content:
    content: Content = listed
    place = f"{body.path}, line {header.line}"
    if header.is_array:
        content = _array(listed.values, header, place)
    elif header.is_folded:
        content = unfolded(listed, header.symmetry, place)
    note = find_note(body)
    return note.apply(content) if note else content


def read(text: Text) -> Content:
    header, body = _header(text)
    listed = _listed(body, header)
    if _is_two_sided(listed, header):
        _refuse_twins(body, header, *listed.coordinates)
    return _content(listed, body, header)


def read_plain(path: str, file: IO[bytes]) -> Content | None:
    """The matrix in a file of plain entries, whose text is never held whole. None leaves it to `read`."""
    blocks = blocks_of(file)
    try:
        header, body = _header(Text.of(path, next(blocks, b"")))
    except OperandError:  # The header may go on beyond the first block.
        return None
    listed = _plain(chain([body.body], blocks), os.fstat(file.fileno()).st_size, header)
    if listed is None or _is_two_sided(listed, header):
        return None
    return _content(listed, body, header)


def write(file: IO[bytes], content: Content) -> None:
    values = content.values if isinstance(content, Entries) else content
    field = {"f": "real", "c": "complex"}.get(values.dtype.kind, "integer")
    note = Note(values.dtype.name, content.shape)
    # Values are widened, since the short spelling of a float32 is another number to other readers.
    wide = "uint64" if note.dtype == "uint64" and values.max(initial=0) >= 2**63 else _DTYPES[field]
    matrix = retyped(reshaped(content, (*content.shape, 1, 1)[:2]), wide, "")
    layout, sizes = "array", matrix.shape
    if isinstance(matrix, Entries):
        layout, sizes = "coordinate", (*sizes, values.size)
    file.write(f"%%MatrixMarket matrix {layout} {field} general\n".encode())
    if note.dtype != _DTYPES[field] or len(note.shape) != 2:
        file.write(f"% {note}\n".encode())
    file.write(f"{' '.join(map(str, sizes))}\n".encode())
    if values.size:
        file.write(_body(matrix))


def _body(matrix: Content) -> memoryview:
    """The lines of data as SciPy writes them, without its header, which can name the wrong field."""
    buffer = io.BytesIO()
    scipy.io.mmwrite(buffer, as_coo(matrix) if isinstance(matrix, Entries) else matrix, symmetry="general")
    buffer.seek(0)
    while buffer.readline().startswith(b"%"):
        pass
    return buffer.getbuffer()[buffer.tell() :]
