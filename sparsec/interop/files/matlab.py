"""MATLAB's binary MAT-files, through `scipy.io.loadmat`, or from version 7.3 through h5py."""

import io
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from sparsec.errors import OperandError
from sparsec.interop.files import framing, hdf5
from sparsec.interop.files.libraries import checked, native, reporting
from sparsec.interop.files.request import Request

_USUAL = ["Problem.A"]  # the matrix in a file of the SuiteSparse collection
_OCTAVES_OWN = (b"Octave-1-", b"\x89HDF")


def read(request: Request, file: Any) -> Any:
    path = request.path
    if file.read(16).startswith(_OCTAVES_OWN):
        raise OperandError(
            f"{path} is in a binary form that MATLAB lacks; use Octave's save -v7 or save -text"
        )
    with reporting(path, "MATLAB"):
        version, _ = scipy.io.matlab.matfile_version(file)
        if version == 2:
            return hdf5.read_matlab(request, file, _USUAL)
        # The other variables may be large, or of a kind that SciPy cannot read.
        wanted = request.variable or request.operand
        arrays = _loaded(file, version, wanted) if wanted else {}
        arrays = arrays if wanted in arrays else _loaded(file, version)
        array = arrays[name := request.choose(arrays, _USUAL)]
        # MATLAB stores whole numbers in the narrowest type that holds them, whatever their class.
        if isinstance(array, np.ndarray):
            if array.dtype.kind in "iu":
                array = _loaded(file, version, name, as_class=True)[name]
            return checked(path, np.ascontiguousarray(native(array)))
        is_narrowed = array.dtype.kind in "iu" and array.dtype.itemsize < 8
        array.data = array.data.astype(np.float64) if is_narrowed else native(array.data)
        return checked(path, array).tocsc()


def _loaded(file: Any, version: int, wanted: str | None = None, as_class: bool = False) -> dict[str, Any]:
    """The arrays of the variable that holds `wanted`, or of all. `as_class` makes complex ones real."""
    names = None if wanted is None else [wanted.partition(".")[0]]
    variables: dict[str, Any] = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are of arrays other than the one that is returned.
        for part in _verified_parts(file, names) if version else [file]:
            found = scipy.io.loadmat(part, spmatrix=False, mat_dtype=as_class, variable_names=names)
            variables |= {
                name: _with_logical(value, part) if version else value for name, value in found.items()
            }
    return dict(_arrays((name, value) for name, value in variables.items() if not name.startswith("__")))


def _with_logical(value: Any, part: Any) -> Any:
    """`loadmat` gives bytes for the sparse bools that `savemat` writes, and `mat_dtype` leaves them so."""
    is_bytes = bool(sp.issparse(value)) and value.dtype == np.uint8
    if is_bytes and scipy.io.whosmat(part)[0][2] == "logical":
        value.data = value.data.astype(bool)
    return value


def _verified_parts(file: Any, names: list[str] | None) -> Iterator[Any]:
    """A file for each of these variables, or for each of all."""
    for name, part in scipy.io.matlab.varmats_from_mat(file):
        if name and (names is None or name in names):
            try:
                verified = framing.verified(part.getvalue())
            except ValueError as error:
                raise ValueError(f"in the variable {name!r:.80}, {error}") from None
            yield io.BytesIO(verified)


def _arrays(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The numeric variables, and such fields of structures, as `s.field`."""
    for name, value in variables:
        if isinstance(value, str):  # what SciPy puts in the place of a variable that it cannot read
            raise ValueError(f"{name}: {value}")
        if sp.issparse(value) or (type(value) is np.ndarray and value.dtype.kind in "biufc"):
            yield name, value
        elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
            yield from _arrays((f"{name}.{field}", value[field].item()) for field in value.dtype.names)
