"""Picks the reader or the writer for a file."""

import io
import os
import re
from collections.abc import Callable
from dataclasses import replace
from typing import IO, Any

from sparsec.errors import OperandError, ShapeError
from sparsec.formats.format import CSC, CSR
from sparsec.formats.storage import Entries, Storage
from sparsec.interop.files import (
    binary,
    boeing,
    dlmc,
    edges,
    hdf5,
    market,
    matlab,
    octave,
    rows,
    streams,
    svmlight,
)
from sparsec.interop.files.content import Content, as_dense
from sparsec.interop.files.libraries import checked
from sparsec.interop.files.request import Request
from sparsec.interop.files.text import Text
from sparsec.runtime.operands import adapt, canonical, entries_of
from sparsec.runtime.tensor import Tensor, as_scipy, dense_view, scipy_format

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}
_SUFFIXES = (".mtx", ".mm", ".tns", ".npz", ".npy", *_DELIMITERS)
_ADVICE = f"its name must end in one of {', '.join(_SUFFIXES)}, perhaps followed by .gz or .bz2"
_TABLES = ("", *_DELIMITERS)
_HDF5 = (".h5", ".hdf5", ".h5ad")
_SVMLIGHT = (".svm", ".svmlight", ".libsvm")
_BOEING = re.compile(rf"\.(?:hb|rb|{boeing.TYPE})")
_READ_ONLY = (".mat", *_HDF5, ".smtx", *_SVMLIGHT)
_HEAD_BYTES = 1024


def _suffix(path: str) -> str:
    stem, suffix = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if suffix in streams.COMPRESSIONS else suffix


def read(request: Request) -> Any:
    """The `Content` or the checked SciPy array in a file."""
    path, suffix = request.path, _suffix(request.path)
    with streams.reading(path) as file:
        if suffix in (".mat", *_HDF5):
            file = streams.rewindable(file)
        if reader := _binary_reader(suffix, file):
            _check_options(request, "not text", has_variables=suffix != ".npy")
            return reader(request, file)
        if suffix in (".mtx", ".mm") and streams.is_on_disk(file):
            if (content := market.read_plain(path, file)) is not None:
                _check_options(request, "in Matrix Market")
                return content
            file.seek(0)
        data = file.read()
    is_known = request.edges or suffix in ("", *_SUFFIXES, *_READ_ONLY) or _BOEING.fullmatch(suffix)
    if not is_known and b"\0" in data:
        raise _unknown(request)
    return _read_text(Text.of(path, data), suffix, request)


def _binary_reader(suffix: str, file: IO[bytes]) -> Callable[[Request, IO[bytes]], Any] | None:
    if suffix not in (".mat", *_HDF5):
        return {".npy": binary.read_npy, ".npz": binary.read_npz}.get(suffix)
    # Octave's `save` and MATLAB's `save -ascii` write text under these names too.
    is_text = b"\0" not in file.read(_HEAD_BYTES)
    file.seek(0)
    return None if is_text else matlab.read if suffix == ".mat" else hdf5.read


def _read_text(text: Text, suffix: str, request: Request) -> Any:
    """A header that names its kind counts for more than the suffix."""
    if market.banner(text) or (suffix in (".mtx", ".mm") and not request.edges):
        _check_options(request, "in Matrix Market")
        return market.read(text)
    if octave.is_octave(text):
        _check_options(request, "Octave's text", has_variables=True)
        return octave.read(text, request)
    if request.edges:
        _check_options(replace(request, edges=None, one_based=None), "a list of edges")
        return edges.read(text, request)
    if _BOEING.fullmatch(suffix) or boeing.is_boeing(text):
        _check_options(request, "in Harwell-Boeing or Rutherford-Boeing")
        return boeing.read(text)
    if suffix in _SVMLIGHT or (
        suffix not in (".csv", ".tsv", ".tns", ".smtx") and svmlight.is_svmlight(text)
    ):
        return svmlight.read(text, request)
    if suffix in (".tns", ".smtx"):
        _check_options(request, f"a {suffix} file")
        return rows.read_frostt(text, request) if suffix == ".tns" else dlmc.read(text)
    if suffix in _HDF5 or (suffix == ".mat" and text.data.startswith(b"MATLAB ")):
        raise OperandError(f"{text.path} is not a valid {suffix} file: it is cut short, or only text")
    if suffix not in (*_TABLES, ".mat"):
        raise _unknown(request)
    _check_options(request, "a table")
    return rows.read_dense(text, request)


def _unknown(request: Request) -> OperandError:
    suffixes = ", ".join([*_SUFFIXES, *_READ_ONLY, ".hb", ".rb"])
    return OperandError(
        f"cannot tell what kind of file {request.path} is: its name must end in one of {suffixes}, perhaps "
        f"followed by .gz or .bz2; for a list of edges, pass {request.spelled('edges=True')}"
    )


def _check_options(request: Request, kind: str, has_variables: bool = False) -> None:
    """An option that the file has no use for shows that it is not what the caller takes it for."""
    edges = request.spelled("edges=True")
    if request.edges:
        option, use = edges, "text with an edge on each line"
    elif request.one_based is not None:
        option, use = request.spelled("one_based="), f"svmlight files, and lists of edges with {edges}"
    elif request.variable is not None and not has_variables:
        option, use = request.spelled("variable="), "files that name their arrays"
    else:
        return
    raise OperandError(f"{option} is for {use}, but {request.path} is {kind}")


def check_destination(path: str, order: int) -> None:
    """Raise unless a file of this name can hold a tensor of this order."""
    suffix = _suffix(path)
    if suffix in _READ_ONLY or _BOEING.fullmatch(suffix):
        raise OperandError(f"cannot write {path}: sparsec only reads that kind of file; {_ADVICE}")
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
        checked("the tensor", tensor)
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
