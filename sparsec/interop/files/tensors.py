"""`load` and `save`. The readers and writers, and `scipy.io` with them, are imported at the first call."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.errors import Error, FormatError, OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.parser import AnySparse, parse_choice
from sparsec.formats.storage import Entries, pack
from sparsec.interop.files.content import Content, as_coo, cast, reshaped, retyped
from sparsec.interop.files.request import Request
from sparsec.ir.formats import Format
from sparsec.runtime.operands import adapt, canonical, entries_of
from sparsec.runtime.options import dtype_name
from sparsec.runtime.tensor import as_object

_MANY_ROWS = 2**26  # CSR takes memory for every row, however few the entries


def load(
    path: str | os.PathLike[str],
    format: str | None = None,
    *,
    dtype: Any = None,
    ndim: int | None = None,
    edges: bool | None = None,
    one_based: bool | None = None,
    variable: str | None = None,
) -> Any:
    """Read a tensor from a file, which may be compressed.

    The kinds are Matrix Market, FROSTT, `.npz`, `.npy`, CSV and text, MATLAB's and Octave's, Harwell-Boeing
    and Rutherford-Boeing, svmlight, `.h5ad`, 10x's `.h5`, and `.smtx`. The result is an `ndarray`, a SciPy
    sparse array, or a `Tensor` if SciPy lacks `format`. With `ndim=1`, a matrix of one row or one column is
    read as a vector. `variable` picks one of a file's arrays by name.

    With `edges=True`, lines of `from to [weight]` are read as an adjacency matrix. Nodes count from 0,
    unless `one_based` is true.
    """
    name, dtype = _name(path), None if dtype is None else dtype_name(dtype)
    if ndim is not None and (not isinstance(ndim, int | np.integer) or ndim < 0):
        raise ShapeError(f"ndim= takes a number of dimensions, not {ndim!r:.40}")
    for option, value in (("edges", edges), ("one_based", one_based)):
        if value is not None and not isinstance(value, bool | np.bool_):
            raise OperandError(f"{option}= takes True or False, not {value!r:.40}")
    if not isinstance(variable, str | None):
        raise OperandError(f"variable= takes a name, not {variable!r:.40}")
    return load_requested(Request(name, dtype, ndim, edges, one_based, variable), format)


def load_requested(request: Request, format: str | None) -> Any:
    from sparsec.interop.files import kinds

    name, dtype = _name(request.path), request.dtype
    ndim = _order_of(format) if request.ndim is None else request.ndim
    with _room_for(name):
        content = kinds.read(replace(request, ndim=ndim))
        if sp.issparse(content):
            matrix: Any = content
            if format in (None, matrix.format) and format != "bsr" and ndim in (None, matrix.ndim):
                matrix.data = cast(matrix.data, dtype or matrix.dtype.name, name)
                return matrix
            content = entries_of(name, adapt(name, matrix).storage)
        content = _with_order(name, retyped(content, dtype, name) if dtype else content, ndim)
        return _in_format(name, content, _layout(name, content, format))


def save(path: str | os.PathLike[str], tensor: Any) -> None:
    """Write a tensor as the kind of file that `path` names. The file appears whole or not at all."""
    from sparsec.interop.files import kinds

    if isinstance(tensor, str | os.PathLike):
        raise OperandError("save takes the path first, and then the tensor")
    name = _name(path)
    with _room_for(name):
        kinds.write(name, tensor)


def _name(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise OperandError(f"the path must be a string or a Path, not {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise OperandError(f"the path {name!r} holds a zero byte")
    return name


@contextmanager
def _room_for(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ValueError, OverflowError) as error:
        # NumPy refuses the most absurd sizes before it asks for the memory.
        is_size = not isinstance(error, ValueError) or re.search("too big|Maximum allowed", str(error))
        if isinstance(error, Error) or not is_size:
            raise
        raise OperandError(
            f"{name} needs more memory than there is; a sparse tensor takes least in the format coo, "
            "and in a .mtx, .tns or .npz file"
        ) from None


def _order_of(format: str | None) -> int | None:
    """1 for a format of vectors, such as "s", and 2 for one of matrices."""

    def suits(order: int) -> bool:
        try:
            return bool(parse_choice(format, order, ""))
        except FormatError:
            return False

    orders = [order for order in (1, 2) if format is not None and suits(order)]
    return orders[0] if len(orders) == 1 else None


def _with_order(name: str, content: Content, ndim: int | None) -> Content:
    shape = content.shape
    if ndim is None or ndim == len(shape):
        return content
    long = tuple(size for size in shape if size != 1)
    if len(long) > min(ndim, 1) or max(ndim, len(shape)) > 2:
        wanted = {0: "a scalar", 1: "a vector", 2: "a matrix"}.get(ndim, f"one of {ndim} dimensions")
        raise ShapeError(f"{name} holds a tensor of shape {shape}, but {wanted} is wanted")
    return reshaped(content, (*long, 1, 1)[:ndim])


def _layout(name: str, content: Content, format: str | None) -> Format:
    order = len(content.shape)
    usual = AnySparse(order) if isinstance(content, Entries) else formats.dense(order)
    choice = usual if format is None else parse_choice(format, order, name)
    if not isinstance(choice, AnySparse):
        return choice
    count = len(content.values) if isinstance(content, Entries) else content.size
    return choice.resolved(order > 0 and content.shape[0] > max(_MANY_ROWS, 16 * count))


def _in_format(name: str, content: Content, layout: Format) -> Any:
    if not isinstance(content, Entries):
        if layout == formats.dense(content.ndim):
            return content[()] if not content.ndim else content
        storage = canonical(name, adapt(name, content).storage, layout)
    elif layout in (formats.CSR, formats.CSC):  # SciPy packs these many times faster.
        return as_coo(content).asformat(str(layout))
    elif layout == formats.coo(2) and content.shape[0] <= len(content.values):
        return as_coo(content).tocsr().tocoo()
    else:
        storage = pack(content, layout)
    return as_object(storage)
