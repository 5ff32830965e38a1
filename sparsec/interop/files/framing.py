"""Checks the framing of a variable in a MAT-file of version 5 to 7, and reads none of its values.

`scipy.io.loadmat` uses the type of an element as an index into a table, unchecked. So a damaged type, or
a flag that makes it take the next matrix for numbers, ends the process with a segmentation fault.
"""

import math
import struct
import zlib
from collections.abc import Iterator

_HEADER_BYTES = 128
_MATRIX, _COMPRESSED = 14, 15
_PLAIN_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
_CHAR, _SPARSE, _OPAQUE = 4, 5, 17
_NUMERIC = range(6, 16)
_COMPLEX_FLAG = 1 << 11
_SMALL = 1 << 20  # elements that may take no room in the file, as those of a structure without fields


def verified(variable: bytes) -> bytes:
    """A MAT-file of one variable, unpacked so that SciPy need not do that again. Raises if it is damaged."""
    header = variable[:_HEADER_BYTES]
    order = "<" if header.endswith(b"IM") else ">"
    kind, content = next(_elements(memoryview(variable)[_HEADER_BYTES:], order))
    if kind == _COMPRESSED:
        variable = header + zlib.decompressobj().decompress(content)
        _, content = next(_elements(memoryview(variable)[_HEADER_BYTES:], order))
    _check_matrix(content, order)
    return variable


def _elements(data: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    offset = 0
    while offset < len(data):
        kind, size = struct.unpack_from(f"{order}II", data, offset)
        start, end = offset + 8, offset + 8 + size + -size % 8
        if kind >> 16:  # Up to four bytes lie in the tag itself.
            kind, size, start, end = kind & 0xFFFF, kind >> 16, offset + 4, offset + 8
        if start + size > min(end, len(data)):
            raise ValueError("an element is cut short")
        yield kind, data[start : start + size]
        offset = end


def _check_matrix(content: memoryview, order: str) -> None:
    if not (parts := list(_elements(content, order))):
        return
    flags, _ = struct.unpack(f"{order}II", parts[0][1])
    matlab_class, values = flags & 0xFF, 2 if flags & _COMPLEX_FLAG else 1
    # After the flags, the dimensions and the name.
    arrays = values if matlab_class in _NUMERIC else {_CHAR: 1, _SPARSE: 2 + values}.get(matlab_class)
    if arrays and len(parts) != 3 + arrays:
        raise ValueError("an array does not have the parts that its class calls for")
    if matlab_class != _OPAQUE:
        shape = struct.unpack(f"{order}{len(parts[1][1]) // 4}i", parts[1][1])
        if min(shape) < 0 or (matlab_class != _SPARSE and math.prod(shape) > max(len(content), _SMALL)):
            raise ValueError(f"an array does not hold the shape {shape}")
    for kind, part in parts:
        if kind == _MATRIX and not arrays:
            _check_matrix(part, order)
        elif kind not in _PLAIN_TYPES:
            raise ValueError(f"an element has the unknown type {kind}")
