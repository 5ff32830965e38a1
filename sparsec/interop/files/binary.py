"""NumPy's `.npy`, and `.npz` from NumPy, SciPy and pydata/sparse. Nothing is unpickled."""

import math
from collections.abc import Mapping
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec import limits
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries
from sparsec.interop.files.libraries import check_integers, checked, compressed, native, reporting
from sparsec.interop.files.request import Request
from sparsec.interop.files.streams import rewindable
from sparsec.runtime.budget import warn
from sparsec.runtime.validation import corrupt

_INDEX_ARRAYS = ("indices", "indptr", "row", "col", "coords", "offsets", "shape", "compressed_axes")
_SIGNS_OF_SPARSE = ({"format"}, {"coords"}, {"data", "indptr"}, {"data", "row", "col"})


def read_npy(request: Request, file: IO[bytes]) -> Any:
    with reporting(request.path, ".npy"):
        return checked(request.path, native(np.lib.format.read_array(file, allow_pickle=False)))


def read_npz(request: Request, file: IO[bytes]) -> Any:
    """The sparse array whose parts an archive holds, or else one of its arrays."""
    path = request.path
    with reporting(path, ".npz"), np.lib.npyio.NpzFile(rewindable(file), allow_pickle=False) as archive:
        names = archive.files
        is_sparse = len(names) > 1 and any(sign <= set(names) for sign in _SIGNS_OF_SPARSE)
        if request.variable is not None or not is_sparse:
            return checked(path, native(np.asarray(archive[request.choose(names)])))
        return _sparse(path, {name: native(np.asarray(archive[name])) for name in names})


def _sparse(path: str, arrays: dict[str, Any]) -> Any:
    """SciPy's `load_npz` may lack n-D COO, and that of pydata/sparse reads only its own version's files."""
    check_integers(path, **{name: arrays[name] for name in _INDEX_ARRAYS if name in arrays})
    if arrays.get("fill_value", 0) != 0:
        raise OperandError(f"{path} has the fill value {arrays['fill_value']}; only zero is supported")
    if "compressed_axes" in arrays:
        return _gcxs(path, arrays)
    if "format" not in arrays and "coords" not in arrays and "indptr" in arrays:
        return unlabelled(path, arrays)
    name = arrays["format"].astype(str).item() if "format" in arrays else "coo"
    if name == "coo":
        indices = [tuple(arrays["coords"]) if "coords" in arrays else (arrays["row"], arrays["col"])]
    elif name in ("csr", "csc", "bsr", "dia"):
        indices = [arrays[key] for key in (["offsets"] if name == "dia" else ["indices", "indptr"])]
    else:
        raise OperandError(f"{path} has the unknown format {name!r:.40}")
    build = getattr(sp, f"{name}_array")
    return checked(path, build((arrays["data"], *indices), shape=tuple(arrays["shape"].tolist())))


def unlabelled(path: str, arrays: Mapping[str, Any]) -> Any:
    """The matrix of `data`, `indices`, `indptr` and `shape`, where only the length of `indptr` tells how."""
    data, indices, indptr, shape = (arrays[name] for name in ("data", "indices", "indptr", "shape"))
    if shape.shape != (2,) or data.ndim != 1:
        raise OperandError(f"{path} holds no CSR or CSC matrix, and names no other format")
    if len(indptr) - 1 not in shape:
        raise corrupt(path, f"indptr has {len(indptr)} elements, for the shape {tuple(shape.tolist())}")
    matrix = compressed(path, "csr" if len(indptr) - 1 == shape[0] else "csc", data, indices, indptr, shape)
    if shape[0] == shape[1] and (matrix != matrix.T).nnz:
        doubt = "does not say whether its square matrix is CSR or CSC, so it is read as CSR"
        warn(f"{path} {doubt}; if it was CSC, this is its transpose. save_npz records which", UserWarning)
    return matrix


def _gcxs(path: str, arrays: Mapping[str, Any]) -> Any:
    """A CSR matrix whose rows run over the compressed axes, and whose columns run over the others."""
    shape, first = tuple(arrays["shape"].tolist()), arrays["compressed_axes"].tolist()
    others = [axis for axis in range(len(shape)) if axis not in first]
    if sorted(first + others) != list(range(len(shape))) or not 0 < len(shape) <= limits.ORDER:
        raise corrupt(path, f"the compressed axes {first} do not suit the shape {shape}")
    data, indices = arrays["data"], arrays["indices"]
    if len(shape) == 2 and len(first) == 1:
        return compressed(path, ("csr", "csc")[first[0]], data, indices, arrays["indptr"], shape)
    groups = [[shape[axis] for axis in axes] for axes in (first, others)]
    indptr = arrays["indptr"] if first else np.array([0, len(data)])
    flat = compressed(path, "csr", data, indices, indptr, [math.prod(sizes) for sizes in groups]).tocoo()
    found: dict[int, Any] = {}
    for axes, sizes, places in zip((first, others), groups, flat.coords, strict=True):
        found.update(zip(axes, np.unravel_index(places, sizes) if axes else (), strict=True))
    return Entries(shape, [found[axis] for axis in range(len(shape))], flat.data)


def write_npy(file: IO[bytes], array: NDArray[Any]) -> None:
    np.lib.format.write_array(file, array, allow_pickle=False)


def write_npz(file: IO[bytes], tensor: Any) -> None:
    if isinstance(tensor, np.ndarray):
        np.savez_compressed(file, tensor)
    elif tensor.ndim == 2:
        sp.save_npz(file, tensor)
    else:  # as SciPy does where it can
        coo = tensor.tocoo()
        arrays = {"shape": coo.shape, "coords": coo.coords, "data": coo.data}
        np.savez_compressed(file, format=b"coo", **arrays, _is_array=True)
