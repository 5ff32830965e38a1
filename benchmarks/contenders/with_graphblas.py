"""SuiteSparse:GraphBLAS. It may defer work, so each call waits for its result."""

from typing import Any

import graphblas as gb
import scipy.sparse as sp
from numpy.typing import NDArray

from contenders import Call


def export(result: Any) -> Any:
    if result.ndim == 0:
        return result.get(0.0)
    return result.to_dense(0) if result.ndim == 1 else gb.io.to_scipy_sparse(result)


def product(A: sp.csr_array, X: NDArray[Any]) -> Call:
    a, x = gb.io.from_scipy_sparse(A), (gb.Vector if X.ndim == 1 else gb.Matrix).from_dense(X)
    return lambda: (a @ x).new().wait()


def transposed_product(A: sp.csr_array, X: NDArray[Any]) -> Call:
    a, x = gb.io.from_scipy_sparse(A), gb.Vector.from_dense(X)
    return lambda: (x @ a).new().wait()


def spgemm(A: sp.csr_array, B: sp.csr_array) -> Call:
    a, b = map(gb.io.from_scipy_sparse, (A, B))
    return lambda: (a @ b).new().wait()


def sum3(A: sp.csr_array, B: sp.csr_array, C: sp.csr_array) -> Call:
    a, b, c = map(gb.io.from_scipy_sparse, (A, B, C))
    return lambda: a.ewise_add(b).new().ewise_add(c).new().wait()


def triangles(L: sp.csr_array) -> Call:
    lower = gb.io.from_scipy_sparse(L)
    return lambda: (lower @ lower).new(mask=lower.S).ewise_mult(lower).new().reduce_scalar().new().wait()
