"""Octave's text files, in which comments give each variable's name, type and sizes."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.frozen import frozen
from sparsec.interop.files.content import Content, cast
from sparsec.interop.files.dialect import find_dialect
from sparsec.interop.files.request import Request
from sparsec.interop.files.table import Table, read_table
from sparsec.interop.files.text import Text, counted

_START = re.compile(rb"name: *(\S+)[ \t]*\n\s*[#%] *type: *(?:global )?(.*)\n")
_SIZE = re.compile(rb"\s*[#%] *(nnz|rows|columns|length|ndims: *\d+[ \t]*\n):?((?:[ \t]*\d{1,19})+)[ \t]*\n")
_READABLE = re.compile(
    r"(?:sparse (?:complex |bool )?|(?:float )?(?:complex )?(?:diagonal )?|bool |u?int(?:8|16|32|64) )matrix"
    r"|(?:(?:float )?(?:complex )?|u?int(?:8|16|32|64) )scalar|bool"
)
_CONTAINERS = ("cell", "struct", "scalar struct", "class")
_UNEXPANDED = ("range", "double_range", "permutation matrix")
_NO_PAIRS = bytes.maketrans(b"(,)", b"   ")


@frozen(slots=True)
class _Variable:
    name: str
    type: str
    sizes: dict[str, tuple[int, ...]]
    text: Text
    offset: int  # of its name
    body: slice

    def error(self, cause: str) -> OperandError:
        return self.text.error_at(self.offset, f"{self.name} {cause}")

    def size(self, key: str) -> int:
        if len(self.sizes.get(key, ())) != 1:
            raise self.error(f"is a {self.type}, but its header does not give its {key}")
        return self.sizes[key][0]

    @property
    def shape(self) -> tuple[int, ...]:
        is_scalar = self.type.endswith(("scalar", "bool"))
        shape = self.sizes.get("ndims") or (
            (1, 1) if is_scalar else (self.size("rows"), self.size("columns"))
        )
        if max(shape) > limits.EXTENT or len(shape) > limits.ORDER:
            raise self.error(f"has the shape {shape}, which is too large")
        return shape


def is_octave(text: Text) -> bool:
    """A table of another program may have comments with a name and a type too."""
    line = next(text.lines(), None)
    if not _START.search(text.data, 0, line.start if line else len(text.data)):
        return False
    first = next(_listed(text))
    if text.data.find(b"Created by Octave", 0, first.offset) >= 0:
        return True
    is_sized = bool(first.sizes.keys() & {"columns", "ndims"})
    return is_sized and bool(_READABLE.fullmatch(first.type) or first.type in _CONTAINERS)


def _listed(text: Text) -> Iterator[_Variable]:
    starts = list(_START.finditer(text.data))
    ends = [text.data.rfind(b"\n", 0, start.start()) + 1 for start in starts[1:]]
    for start, end in zip(starts, [*ends, len(text.data)], strict=True):
        sizes, offset = {}, start.end()
        while found := _SIZE.match(text.data, offset):
            sizes[found[1].partition(b":")[0].decode()] = tuple(map(int, found[2].split()))
            offset = found.end()
        name, kind = (word.decode(errors="replace").strip() for word in start.groups())
        yield _Variable(name, kind, sizes, text, start.start(), slice(offset, end))


def _arrays(text: Text) -> dict[str, _Variable]:
    """The numeric variables, and such fields of structures, as `s.field`. Members follow their container."""
    found: dict[str, _Variable] = {}
    owners: list[str | None] = []  # for each member to come, its structure's name; None in other containers
    for variable in _listed(text):
        owner = owners.pop() if owners else ""
        name = None if owner is None else owner + variable.name
        if variable.type in _CONTAINERS:
            count = (
                math.prod(variable.shape) if variable.type == "cell" else variable.sizes.get("length", [0])[0]
            )
            prefix = f"{name}." if name and variable.type == "scalar struct" else None
            owners += [prefix] * min(count, len(text.data))
        elif name and (_READABLE.fullmatch(variable.type) or variable.type in _UNEXPANDED):
            found[name] = variable  # As in Octave, the last of one name wins.
    return found


def read(text: Text, request: Request) -> Content:
    arrays = _arrays(text)
    variable = arrays[request.choose(arrays)]
    if variable.type in _UNEXPANDED:
        raise variable.error(f"is saved as a {variable.type}, not as its elements; use Octave's save -v7")
    body = Text(text.path, text.data[: variable.body.stop], variable.body.start)
    if body.has(b"(A"):  # NA is the NaN that stands for a missing value.
        body = body.with_body(re.sub(rb"NA\b", b"NaN", body.body.translate(_NO_PAIRS)))
    return _sparse(variable, body) if "sparse" in variable.type else _dense(variable, body, request)


def _complex(parts: NDArray[Any]) -> NDArray[Any]:
    return np.ascontiguousarray(parts).view(np.complex128)


def _sparse(variable: _Variable, body: Text) -> Entries:
    parts = ("real part", "imaginary part") if "complex" in variable.type else ("value",)
    names, shape = ("row index", "column index"), variable.shape
    if len(shape) != 2:
        raise variable.error("is sparse, so it must have rows and columns")
    table = read_table(find_dialect(body), (*names, *parts))
    table.check_count(variable.size("nnz"), body.number_at(variable.offset))
    coordinates = [table.coordinates(n, name, shape[n]) for n, name in enumerate(names)]
    values = (_complex if len(parts) == 2 else np.ascontiguousarray)(table.values[:, 2:])[:, 0]
    return Entries(shape, coordinates, cast(values, "bool", body.path) if "bool" in variable.type else values)


def _elements(variable: _Variable, table: Table, request: Request) -> NDArray[Any]:
    if "complex" in variable.type:
        if table.values.shape[1] % 2:
            raise table.error(0, "a real part lacks its imaginary part")
        return _complex(table.values)
    if "int" in variable.type and "ndims" in variable.sizes and table.values.shape[1] == 1:
        return cast(table.integers(0, "the value"), variable.type.split()[0], request.path)
    return table.numbers(slice(None), request)


def _dense(variable: _Variable, body: Text, request: Request) -> Content:
    """As in other dense text, a single row or column is a vector unless a matrix is wanted."""
    shape, values = variable.shape, _elements(variable, read_table(find_dialect(body)), request)
    count = min(shape) if "diagonal" in variable.type else math.prod(shape)
    if values.size != count:
        raise variable.error(f"should have {counted(count, 'value')}, but has {values.size}")
    if "diagonal" in variable.type:
        return Entries(shape, [np.arange(count)] * 2, values.ravel())
    array = np.ascontiguousarray(values.reshape(shape, order="F" if "ndims" in variable.sizes else "C"))
    return array.reshape(-1) if array.ndim == 2 and 1 in shape and request.ndim != 2 else array
