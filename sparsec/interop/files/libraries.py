"""The libraries that own kinds of file. They are imported late, and nothing that they return is trusted."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.errors import Error, OperandError
from sparsec.runtime.operands import adapt
from sparsec.runtime.validation import corrupt, validate


def imported(module: str, package: str, path: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        advice = 'pip install "sparsec[files]" adds it'
        raise OperandError(f"reading {path} needs {package}, which cannot be imported; {advice}") from error


@contextmanager
def reporting(path: str, kind: str) -> Iterator[None]:
    """Libraries meet a damaged file with exceptions of every class, their own included."""
    try:
        yield
    except (Error, MemoryError, Warning):
        raise
    except Exception as error:
        if "allow_pickle" in str(error):
            raise OperandError(f"{path} holds Python objects, and sparsec unpickles nothing") from None
        is_name = isinstance(error, KeyError) and str(error).strip("'").isidentifier()
        cause = f"it has no array {error}" if is_name else str(error) or type(error).__name__
        raise OperandError(f"{path} is not a valid {kind} file: {cause}") from error


def checked(path: str, tensor: Any) -> Any:
    validate(path, adapt(path, tensor).storage)
    return tensor


def native(array: NDArray[Any]) -> NDArray[Any]:
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def check_integers(path: str, **arrays: NDArray[Any]) -> None:
    """SciPy would truncate fractional indices."""
    for name, array in arrays.items():
        if array.size and array.dtype.kind not in "iu":
            raise corrupt(path, f"{name} is not an array of integers")


def compressed(path: str, format: str, data: Any, indices: Any, indptr: Any, shape: Any) -> Any:
    """The checked CSR or CSC array of these parts, all of whose entries must be in use."""
    check_integers(path, indices=indices, indptr=indptr, shape=np.asarray(shape))
    if len(indptr) and indptr[-1] != len(data):
        raise corrupt(path, f"indptr ends at {indptr[-1]}, but there are {len(data)} entries")
    build: Any = sp.csr_array if format == "csr" else sp.csc_array
    return checked(path, build((native(data), native(indices), native(indptr)), tuple(map(int, shape))))
