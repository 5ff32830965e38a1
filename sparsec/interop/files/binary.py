"""NumPy's `.npy` and SciPy's `.npz`. Nothing is unpickled, and nothing is trusted."""

import io
import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.errors import Error, OperandError
from sparsec.runtime.operands import adapt
from sparsec.runtime.validation import validate

_INDEX_ARRAYS = ("indices", "indptr", "row", "col", "coords", "offsets", "shape")
_DAMAGE = (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError, SyntaxError, AttributeError)


@contextmanager
def _reporting(path: str, kind: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except (*_DAMAGE, tokenize.TokenError, zipfile.BadZipFile) as error:
        if "allow_pickle" in str(error):
            raise OperandError(f"{path} holds Python objects, and sparsec unpickles nothing") from None
        cause = f"it has no array {error}" if isinstance(error, KeyError) else error
        raise OperandError(f"{path} is not a valid {kind} file: {cause}") from None


def checked(path: str, tensor: Any) -> Any:
    validate(path, adapt(path, tensor).storage)
    return tensor


def _native(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def read_npy(path: str, file: IO[bytes]) -> Any:
    with _reporting(path, ".npy"):
        return checked(path, _native(np.lib.format.read_array(file, allow_pickle=False)))


def read_npz(path: str, file: IO[bytes]) -> Any:
    """A sparse array as SciPy saves it; `coords`, `data` and `shape` as pydata/sparse does; or one array."""
    with _reporting(path, ".npz"):
        seekable = file if file.seekable() else io.BytesIO(file.read())
        with np.lib.npyio.NpzFile(seekable, allow_pickle=False) as archive:
            arrays = {name: _native(np.asarray(archive[name])) for name in archive.files}
        if len(arrays) == 1:
            return checked(path, *arrays.values())
        if "format" not in arrays and "coords" not in arrays:
            found = f"its arrays are {', '.join(arrays) or 'none'}"
            raise OperandError(f"{path} holds neither a sparse array nor a single dense one; {found}")
        return checked(path, _sparse(path, arrays))


def _sparse(path: str, arrays: dict[str, Any]) -> Any:
    """The SciPy array in an archive. `load_npz` would truncate fractional indices, and may lack n-D COO."""
    for name in _INDEX_ARRAYS:
        if name in arrays and arrays[name].size and arrays[name].dtype.kind not in "iu":
            raise OperandError(f"{path} is corrupt: {name} is not an array of integers")
    if arrays.get("fill_value", 0) != 0:
        raise OperandError(f"{path} has the fill value {arrays['fill_value']}; only zero is supported")
    name = arrays["format"].astype(str).item() if "format" in arrays else "coo"
    if name == "coo":
        indices = [tuple(arrays["coords"]) if "coords" in arrays else (arrays["row"], arrays["col"])]
    elif name in ("csr", "csc", "bsr", "dia"):
        indices = [arrays[key] for key in (["offsets"] if name == "dia" else ["indices", "indptr"])]
    else:
        raise OperandError(f"{path} has the unknown format {name!r:.40}")
    return getattr(sp, f"{name}_array")((arrays["data"], *indices), shape=tuple(arrays["shape"].tolist()))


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
