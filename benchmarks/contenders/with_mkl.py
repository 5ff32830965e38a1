"""MKL's sparse BLAS through ctypes. The bound forms use its inspector, `mkl_sparse_optimize`.

Its sparse products are left as it returns them, with unsorted rows.
"""

import ctypes
import weakref
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from contenders import MKL_LIBRARY, Call

# From mkl_spblas.h.
ZERO_BASED, AS_IS, TRANSPOSED, GENERAL, ROW_MAJOR = 0, 10, 11, 20, 101
EXPECTED_CALLS = 100_000

_library = ctypes.CDLL(str(MKL_LIBRARY))


class _Description(ctypes.Structure):
    _fields_ = (("type", ctypes.c_int), ("mode", ctypes.c_int), ("diag", ctypes.c_int))


def _invoke(name: str, *arguments: Any) -> None:
    if status := getattr(_library, f"mkl_sparse_{name}")(*arguments):
        raise RuntimeError(f"mkl_sparse_{name} returned status {status}")


def _pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class _Handle:
    """A `sparse_matrix_t`, which keeps alive the SciPy matrix whose arrays it borrows."""

    def __init__(self, borrowed: Any = None) -> None:
        self._as_parameter_, self._borrowed = ctypes.c_void_p(), borrowed
        self.address = ctypes.byref(self._as_parameter_)
        weakref.finalize(self, _library.mkl_sparse_destroy, self._as_parameter_)


def _letter(A: Any) -> str:
    return "d" if A.dtype == np.float64 else "s"


def _wrap(A: Any) -> _Handle:
    handle, sizes = _Handle(A), A.shape
    if A.format == "bsr":
        block = A.blocksize[0]
        sizes = ROW_MAJOR, A.shape[0] // block, A.shape[1] // block, block
    arrays = map(_pointer, (A.indptr, A.indptr[1:], A.indices, A.data))
    _invoke(f"{_letter(A)}_create_{A.format}", handle.address, ZERO_BASED, *sizes, *arrays)
    return handle


def export(result: Any) -> Any:
    if not isinstance(result, _Handle):
        return result
    base, rows, columns = (ctypes.c_int() for _ in range(3))
    starts, ends, indices = (ctypes.POINTER(ctypes.c_int)() for _ in range(3))
    data = ctypes.POINTER(ctypes.c_double)()
    _invoke("d_export_csr", result, *map(ctypes.byref, (base, rows, columns, starts, ends, indices, data)))
    indptr = np.array([0, *ends[: rows.value]])
    arrays = (np.ctypeslib.as_array(pointer, (indptr[-1],)).copy() for pointer in (data, indices))
    return sp.csr_array((*arrays, indptr), (rows.value, columns.value))


def product(A: Any, X: NDArray[Any], operation: int = AS_IS, inspect: bool = False) -> Call:
    handle, general, real = _wrap(A), _Description(GENERAL), np.ctypeslib.as_ctypes_type(A.dtype)
    shape, width = (A.shape[operation == TRANSPOSED], *X.shape[1:]), X.shape[1:]
    kind, layout = ("mm", (ROW_MAJOR,)) if width else ("mv", ())
    if inspect:
        _invoke(f"set_{kind}_hint", handle, operation, general, *layout, *width, EXPECTED_CALLS)
        _invoke("optimize", handle)
    x = X.ctypes.data_as(ctypes.c_void_p)  # keeps X alive
    arguments = operation, real(1), handle, general, *layout, x, *width, *width, real(0)
    multiply = partial(_invoke, f"{_letter(A)}_{kind}", *arguments)

    def call() -> NDArray[Any]:
        Y = np.empty(shape, X.dtype)
        multiply(_pointer(Y), *width)
        return Y

    return call


block_product = product
block_product_bound = product_bound = partial(product, inspect=True)
transposed_product = partial(product, operation=TRANSPOSED)
transposed_product_bound = partial(transposed_product, inspect=True)


def spgemm(A: sp.csr_array, B: sp.csr_array) -> Call:
    a, b = _wrap(A), _wrap(B)

    def call() -> _Handle:
        result = _Handle()
        _invoke("spmm", AS_IS, a, b, result.address)
        return result

    return call


def _add(a: _Handle, b: _Handle) -> _Handle:
    result = _Handle()
    _invoke("d_add", AS_IS, a, ctypes.c_double(1), b, result.address)
    return result


def sum3(A: sp.csr_array, B: sp.csr_array, C: sp.csr_array) -> Call:
    a, b, c = map(_wrap, (A, B, C))
    return lambda: _add(_add(a, b), c)
