"""MATLAB's binary MAT-files, through `scipy.io.loadmat`, or from version 7.3 through h5py."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp

from sparsec.errors import OperandError
from sparsec.interop.files import hdf5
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
        arrays = _loaded(file, variable_names=[wanted.partition(".")[0]]) if wanted else {}
        arrays = arrays if wanted in arrays else _loaded(file)
        array = arrays[name := request.choose(arrays, _USUAL)]
        # MATLAB stores whole numbers in the narrowest type that holds them, whatever their class.
        if isinstance(array, np.ndarray):
            if array.dtype.kind != "c":
                array = _loaded(file, mat_dtype=True, variable_names=[name.partition(".")[0]])[name]
            return checked(path, np.ascontiguousarray(native(array)))
        is_narrowed = array.dtype.kind in "iu" and array.dtype.itemsize < 8
        array.data = array.data.astype(np.float64) if is_narrowed else native(array.data)
        return checked(path, array).tocsc()


def _loaded(file: Any, **options: Any) -> dict[str, Any]:
    with warnings.catch_warnings():
        # Of variables that may not be the one wanted: `mat_dtype` makes complex ones real.
        warnings.simplefilter("ignore")
        variables = scipy.io.loadmat(file, spmatrix=False, **options)
    return dict(_arrays((name, value) for name, value in variables.items() if not name.startswith("__")))


def _arrays(variables: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    """The numeric variables, and such fields of structures, as `s.field`."""
    for name, value in variables:
        if isinstance(value, str):  # what SciPy puts in the place of a variable that it cannot read
            raise ValueError(f"{name}: {value}")
        if sp.issparse(value) or (type(value) is np.ndarray and value.dtype.kind in "biufc"):
            yield name, value
        elif type(value) is np.ndarray and value.dtype.names and value.size == 1:
            yield from _arrays((f"{name}.{field}", value[field].item()) for field in value.dtype.names)
