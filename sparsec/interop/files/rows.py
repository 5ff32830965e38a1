"""Files that are plain rows of numbers: dense text or CSV, and FROSTT's lists of entries."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.interop.files.content import Content, as_dense
from sparsec.interop.files.dialect import check_header, find_dialect, split_header
from sparsec.interop.files.request import Request
from sparsec.interop.files.table import Table, read_table
from sparsec.interop.files.text import Note, Text, counted, find_note
from sparsec.runtime.budget import warn

_CELLS_AT_ONCE = 1 << 16
# As SNAP, KONECT and people write it. The edges of a histogram's bins are others.
_SAYS_EDGES = re.compile(
    rb"""^[ \t]*[#%].*(?: (?<!bin[ _])\bedges\b | edge[ _-]?list | FromNodeId | directed\ (?:graph|network) )
       | ^%[ ](?:a?sym|bip)[ ](?:unweighted|positive|posweighted|weighted|signed|multi\w+)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


def labelled_table(text: Text, is_column: bool = False, advice: str = "") -> tuple[Table, Note | None, bool]:
    """The rows, the note above them, and whether the first column only numbers the rows."""
    header, body = split_header(text)
    table, note = read_table(find_dialect(body, is_column)), find_note(body)
    if not len(table.values) and (note is None or header):
        raise text.error(header.line.number if header else 1, f"the file holds no numbers{advice}")
    if header:
        check_header(header, table.dialect, table.values.shape[1])
    return table, note, bool(header and not header.names[0])


def read_dense(text: Text, request: Request) -> Content:
    """The array in a dense text. A single row or column is a vector, unless `ndim` is 2."""
    table, note, has_labels = labelled_table(text, is_column=request.ndim == 1)
    array = np.ascontiguousarray(table.numbers(slice(int(has_labels), None), request))
    if note:
        return note.apply(array)
    if request.edges is None:
        _warn_of_edges(table.text, array, request)
    return array.reshape(-1) if 1 in array.shape and request.ndim != 2 else array


def _warn_of_edges(body: Text, array: NDArray[Any], request: Request) -> None:
    if not 2 <= array.shape[1] <= 4 or not (said := _SAYS_EDGES.search(body.data, 0, body.start)):
        return
    nodes = array[:, :2].real
    if ((nodes >= 0) & (nodes == np.trunc(nodes))).all():
        silence = "" if request.operand else ", or edges=False for the table"
        advice = f"pass {request.spelled('edges=True')} for the adjacency matrix{silence}"
        cause = f"this says that the file lists edges, but it is read as a dense table; {advice}"
        warn(str(body.error_at(said.start(), cause)), UserWarning)


def _sizes(text: Text) -> tuple[tuple[int, ...], int | None, Text] | None:
    """The shape, the number of entries and the rest of the text, if two first lines announce those.

    The first gives the order, and perhaps the number of entries. The second gives the shape.
    """
    lines = list(islice(text.lines(), 3))
    if len(lines) < 3:
        return None
    first, second, third = (line.content.split() for line in lines)
    if not all(word.isdigit() and len(word) < 19 for word in first + second):
        return None
    if len(first) > 2 or not int(first[0]) == len(second) == len(third) - 1:
        return None
    return tuple(map(int, second)), int(first[1]) if first[1:] else None, text.at(lines[1].end)


def read_frostt(text: Text, request: Request) -> Content:
    shape, count, body = _sizes(text) or (None, None, text)
    table, note, has_labels = labelled_table(body)
    if count is not None:
        table.check_count(count, text.line(0).number)
    shape = note.shape if note else shape
    if note and note.shape and not len(table.values):
        return Entries(note.shape, [np.zeros(0, np.int64)] * len(note.shape), np.zeros(0, note.dtype))
    order = table.values.shape[1] - 1 - has_labels
    if note and (len(note.shape) != order or not order):
        indices = counted(order, "index", "indices")
        raise OperandError(f"{note.place}: this gives the shape {shape}, but the entries have {indices}")
    if not 1 <= order <= limits.ORDER:
        raise table.error(0, f"an entry has 1 to {limits.ORDER} indices and then a value, not {order}")
    coordinates = [
        table.coordinates(n + has_labels, f"mode {n + 1} index", shape[n] if shape else None)
        for n in range(order)
    ]
    shape = shape or tuple(int(indices.max()) + 1 for indices in coordinates)
    entries = Entries(shape, coordinates, np.ascontiguousarray(table.numbers(slice(-1, None), request)[:, 0]))
    return note.apply(entries) if note else entries


def _spelled(values: NDArray[Any]) -> list[str]:
    """Each value as the shortest text that reads back exactly."""
    numbers = (values.astype(np.uint8) if values.dtype == bool else values).ravel().tolist()
    return [repr(z).strip("()") for z in numbers] if values.dtype.kind == "c" else list(map(repr, numbers))


def _write_rows(file: IO[bytes], blocks: Sequence[NDArray[Any]], delimiter: str) -> None:
    """Write the rows of the matrices `blocks`, side by side."""
    step = max(1, _CELLS_AT_ONCE // sum(block.shape[1] for block in blocks))
    for start in range(0, len(blocks[0]), step):
        cells = [iter(_spelled(block[start : start + step])) for block in blocks]
        columns = [source for source, block in zip(cells, blocks, strict=True) for _ in range(block.shape[1])]
        file.write("\n".join([*map(delimiter.join, zip(*columns, strict=True)), ""]).encode())


def _write_note(file: IO[bytes], values: NDArray[Any], shape: tuple[int, ...], shape_is_told: bool) -> None:
    if not shape_is_told or values.dtype.name not in ("float64", "complex128"):
        file.write(f"# {Note(values.dtype.name, shape)}\n".encode())


def write_dense(file: IO[bytes], content: Content, delimiter: str, with_note: bool = True) -> None:
    array = as_dense(content)
    if with_note:
        is_told = array.size > 0 if array.ndim == 1 else min(array.shape, default=0) > 1
        _write_note(file, array, array.shape, is_told)
    if array.size:
        _write_rows(file, [array.reshape((*array.shape, 1, 1)[:2])], delimiter)


def write_frostt(file: IO[bytes], content: Content) -> None:
    if not isinstance(content, Entries):
        kept = (content != 0) | np.signbit(content.real) | np.signbit(content.imag)
        content = Entries(content.shape, np.nonzero(kept), content[kept])
    reach = tuple(int(indices.max(initial=-2)) + 1 for indices in content.coordinates)
    _write_note(file, content.values, content.shape, reach == content.shape)
    _write_rows(file, [np.stack(content.coordinates, axis=1) + 1, content.values[:, None]], " ")
