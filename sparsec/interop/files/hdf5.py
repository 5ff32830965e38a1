"""HDF5 files, through h5py: AnnData's `.h5ad`, the `.h5` of 10x Genomics, and those of MATLAB 7.3."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from sparsec.errors import OperandError
from sparsec.interop.files.binary import unlabelled
from sparsec.interop.files.libraries import check_integers, checked, compressed, imported, native, reporting
from sparsec.interop.files.request import Request, listed
from sparsec.interop.files.streams import rewindable
from sparsec.runtime.validation import corrupt

_PARTS = ("data", "indices", "indptr")
_MATLAB_NUMBERS = {
    "double",
    "single",
    "logical",
    *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)),
}


@contextmanager
def _opened(path: str, file: IO[bytes], kind: str) -> Iterator[Any]:
    h5py = imported("h5py", "h5py", path)
    with reporting(path, kind), h5py.File(rewindable(file), "r") as root:
        yield root


def _is_group(node: Any) -> bool:
    return hasattr(node, "visititems")


def _nodes(root: Any) -> dict[str, Any]:
    """Every group and dataset by its path, other than through a link."""
    found: dict[str, Any] = {}
    root.visititems(found.__setitem__)
    return found


def _is_numeric(node: Any) -> bool:
    return hasattr(node, "shape") and node.dtype.kind in "biufc"


def _check_inside(path: str, dataset: Any) -> None:
    """Where another file that holds values is missing, HDF5 gives zeros."""
    if dataset.is_virtual or dataset.external:
        raise OperandError(f"{path} keeps the values of {dataset.name} in other files, which are not read")


def _array(path: str, dataset: Any) -> NDArray[Any]:
    _check_inside(path, dataset)
    return native(np.asarray(dataset[()]))


def _word(node: Any, attribute: str) -> str:
    value = node.attrs.get(attribute, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def read(request: Request, file: IO[bytes]) -> Any:
    """A group that holds the parts of a sparse matrix, or a dataset of numbers."""
    path = request.path
    with _opened(path, file, "HDF5") as root:
        nodes = {"/": root} | _nodes(root)
        groups = {name: node for name, node in nodes.items() if _is_group(node) and set(_PARTS) <= set(node)}
        parts = {f"{name}/{part}".lstrip("/") for name in groups for part in (*_PARTS, "shape")}
        arrays = groups | {
            name: node for name, node in nodes.items() if _is_numeric(node) and name not in parts
        }
        if not {"obs", "var"} <= set(root):
            # 10x has its counts in `matrix`, or before Cell Ranger 3 in a group for each genome.
            usual = list(groups) if len(groups) == 1 else []
        elif "X" in arrays or request.variable is not None or request.operand in arrays:
            usual = ["X"]
        else:
            advice = f"pick one of {listed(arrays)} with {request.spelled('variable=')}"
            raise OperandError(f"{path} has no X; {advice}" if arrays else f"{path} has no X")
        node = arrays[request.choose(arrays, usual)]
        return _sparse(path, node) if _is_group(node) else checked(path, _array(path, node))


def _sparse(path: str, group: Any) -> Any:
    if {"encoding-type", "h5sparse_format"} & set(group.attrs):
        return _from_anndata(path, group)
    parts = {name: _array(path, group[name]) for name in _PARTS}
    shape = _array(path, group["shape"]) if "shape" in group else np.asarray(group.attrs["shape"])
    if "barcodes" in group:
        return compressed(path, "csc", **parts, shape=shape)
    return unlabelled(path, parts | {"shape": shape})


def _from_anndata(path: str, group: Any) -> Any:
    """Only this element is read: the rest of the file may be larger."""
    anndata = imported("anndata.io", "anndata", path)
    for name in _PARTS:
        _check_inside(path, group[name])
    check_integers(path, indices=group["indices"], indptr=group["indptr"])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that a file is of an old version
        matrix = anndata.read_elem(group)
    if matrix.nnz != len(group["data"]):
        raise corrupt(path, f"indptr ends at {matrix.nnz}, but there are {len(group['data'])} entries")
    return compressed(path, matrix.format, matrix.data, matrix.indices, matrix.indptr, matrix.shape)


def read_matlab(request: Request, file: IO[bytes], usual: list[str]) -> Any:
    """A variable of a MAT-file of version 7.3, which `scipy.io.loadmat` leaves to h5py."""
    path = request.path
    with _opened(path, file, "MATLAB") as root:
        arrays = {
            name.replace("/", "."): node
            for name, node in _nodes(root).items()
            if not name.startswith("#") and _word(node, "MATLAB_class") in _MATLAB_NUMBERS
        }
        node = arrays[request.choose(arrays, usual)]
        dtype = np.dtype(_word(node, "MATLAB_class").replace("logical", "bool"))
        if "MATLAB_sparse" in node.attrs:
            starts = _array(path, node["jc"])
            data = _matlab_values(path, node["data"], dtype) if "data" in node else np.zeros(0, dtype)
            rows = _array(path, node["ir"]) if "ir" in node else np.zeros(0, np.int64)
            shape = (int(node.attrs["MATLAB_sparse"]), len(starts) - 1)
            return compressed(path, "csc", data, rows, starts, shape)
        if node.attrs.get("MATLAB_empty", 0):  # The dataset then holds the shape.
            return np.zeros(0, dtype).reshape(_array(path, node).ravel().tolist())
        return checked(path, np.ascontiguousarray(_matlab_values(path, node, dtype).T))


def _matlab_values(path: str, dataset: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    stored = _array(path, dataset)
    if not stored.dtype.names:
        return stored.astype(dtype, copy=False)
    values = stored["real"].astype(np.result_type(dtype, np.complex64))
    values.imag = stored["imag"]
    return values
