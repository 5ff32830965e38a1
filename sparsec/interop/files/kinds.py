"""Picks the reader or the writer for a file."""

import io
import os
from typing import Any

from sparsec.errors import OperandError, ShapeError
from sparsec.formats.format import CSC, CSR
from sparsec.formats.storage import Entries, Storage
from sparsec.interop.files import binary, market, rows, streams
from sparsec.interop.files.content import Content, as_dense
from sparsec.interop.files.text import Text
from sparsec.runtime.operands import adapt, canonical, entries_of
from sparsec.runtime.tensor import Tensor, as_scipy, dense_view, scipy_format

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}
_SUFFIXES = (".mtx", ".mm", ".tns", ".npz", ".npy", *_DELIMITERS)
_ADVICE = f"its name must end in one of {', '.join(_SUFFIXES)}, perhaps followed by .gz or .bz2"


def _suffix(path: str) -> str:
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in streams.COMPRESSIONS else suffix


def read(path: str, ndim: int | None) -> Any:
    """The `Content` or the checked SciPy array in a file. A Matrix Market banner overrides its suffix."""
    suffix = _suffix(path)
    with streams.reading(path) as file:
        if suffix in (".npy", ".npz"):
            return (binary.read_npy if suffix == ".npy" else binary.read_npz)(path, file)
        # A pipe cannot be read again, and a compressed file would be unpacked again.
        if suffix in (".mtx", ".mm") and isinstance(file, io.BufferedReader) and file.seekable():
            if (content := market.read_plain(path, file)) is not None:
                return content
            file.seek(0)
        data = file.read()
    is_known = suffix in ("", *_SUFFIXES)
    text = Text.of(path, data) if is_known or b"\0" not in data else None
    if text and (suffix in (".mtx", ".mm") or market.banner(text)):
        return market.read(text)
    if not text or not is_known:
        raise OperandError(f"cannot tell what kind of file {path} is: {_ADVICE}")
    return rows.read_frostt(text) if suffix == ".tns" else rows.read_dense(text, ndim)


def check_destination(path: str, order: int) -> None:
    """Raise unless a file of this name can hold a tensor of this order."""
    suffix = _suffix(path)
    if suffix not in _SUFFIXES:
        raise OperandError(f"cannot tell what kind of file to write to {path}: {_ADVICE}")
    if suffix == ".npz" and path.lower().endswith(streams.COMPRESSIONS):
        raise OperandError(f"cannot write {path}: a .npz file is compressed already")
    if suffix == ".tns" and not order:
        raise ShapeError(f"{path} cannot hold a scalar; use .npy or .txt")
    if suffix in (".mtx", ".mm", *_DELIMITERS) and order > 2:
        raise ShapeError(f"{path} cannot hold a tensor of {order} dimensions; use .tns, .npz or .npy")


def _canonical(tensor: Any) -> Storage:
    storage = adapt("the tensor", tensor).storage
    if storage.checked:
        return storage
    if storage.format in (CSR, CSC) and hasattr(tensor, "sum_duplicates"):  # SciPy sorts these much faster.
        binary.checked("the tensor", tensor)
        copy = tensor.copy()
        copy.has_canonical_format = copy.has_sorted_indices = False
        copy.sum_duplicates()
        return adapt("the tensor", copy).storage
    return canonical("the tensor", storage, storage.format)


def _content(storage: Storage) -> Content:
    return dense_view(storage) if storage.format.is_dense else entries_of("the tensor", storage)


def write(path: str, tensor: Any) -> None:
    storage, suffix = _canonical(tensor), _suffix(path)
    check_destination(path, len(storage.shape))
    with streams.writing(path) as file:
        if suffix == ".npz" and not storage.format.is_dense:
            binary.write_npz(file, as_scipy(storage) if scipy_format(storage) else Tensor(storage).to_scipy())
        elif suffix in (".npz", ".npy"):
            (binary.write_npz if suffix == ".npz" else binary.write_npy)(file, as_dense(_content(storage)))
        elif suffix in _DELIMITERS:
            rows.write_dense(file, _content(storage), _DELIMITERS[suffix])
        else:
            (rows.write_frostt if suffix == ".tns" else market.write)(file, _content(storage))


def show(tensor: Any) -> str:
    """A tensor for a person to read, as the kind of text that suits it."""
    content, file = _content(_canonical(tensor)), io.BytesIO()
    if len(content.shape) > 2:
        rows.write_frostt(file, content)
    elif isinstance(content, Entries):
        market.write(file, content)
    else:
        rows.write_dense(file, content, " ", with_note=False)
    return file.getvalue().decode()
