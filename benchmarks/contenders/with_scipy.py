"""SciPy and NumPy, whose results are also the reference."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from contenders import Call
from contenders.fibers import collector, fibers, runs

Array = NDArray[Any]


def export(result: Any) -> Any:
    return result


def product(A: sp.csr_array, X: Array) -> Call:
    return lambda: A @ X


block_product = product


def scaled_product(A: sp.csr_array, X: Array, d: Array, e: Array) -> Call:
    return lambda: d[:, None] * (A @ (e[:, None] * X))


def relu_product(A: sp.csr_array, X: Array) -> Call:
    return lambda: np.maximum(A @ X, 0)


def neighbour_max(A: sp.csr_array, X: Array) -> Call:
    filled = np.diff(A.indptr) > 0

    def call() -> Array:
        Y = np.full((A.shape[0], X.shape[1]), -np.inf, X.dtype)
        Y[filled] = np.maximum.reduceat(X[A.indices], A.indptr[:-1][filled])
        return Y

    return call


def transposed_product(A: sp.csr_array, X: Array) -> Call:
    return product(A.T, X)


def left_product(A: sp.csr_array, X: Array) -> Call:
    return lambda: X @ A


def transpose(A: sp.csr_array) -> Call:
    return lambda: A.T.tocsr()


def _sampled(A: sp.csr_array, U: Array, V: Array) -> Call:
    """The values of `U @ V.T` at the entries of `A`."""
    rows = A.tocoo().row
    return lambda: np.einsum("ek,ek->e", U[rows], V[A.indices])


def sddmm(A: sp.csr_array, U: Array, V: Array) -> Call:
    dots = _sampled(A, U, V)
    return lambda: sp.csr_array((dots() * A.data, A.indices, A.indptr), A.shape)


def spgemm(A: sp.csr_array, B: sp.csr_array) -> Call:
    return lambda: A @ B


def assembly(d: Array, E: Array) -> Call:
    rows, columns = (np.broadcast_to(dofs, E.shape).ravel() for dofs in (d[:, :, None], d[:, None, :]))
    shape = (d.max() + 1,) * 2
    return lambda: sp.coo_array((E.ravel(), (rows, columns)), shape).tocsr()


def sum3(A: sp.csr_array, B: sp.csr_array, C: sp.csr_array) -> Call:
    return lambda: A + B + C


def triangles(L: sp.csr_array) -> Call:
    return lambda: (L * (L @ L)).sum()


def mttkrp(A: sp.coo_array, B: Array, C: Array) -> Call:
    rows, i, j = fibers(A)
    collect = collector(i, A.shape[0])

    def call() -> Array:
        partial = rows @ C
        partial *= B[j]
        return collect @ partial

    return call


def rgcn(A: sp.coo_array, X: Array, W: Array) -> Call:
    rows, relation, target = fibers(A)
    collect, parts = collector(target, A.shape[1]), runs(relation, len(W))

    def call() -> Array:
        sums = rows @ X
        messages = np.empty((len(sums), W.shape[2]), W.dtype)
        for part, weights in zip(parts, W, strict=True):
            np.matmul(sums[part], weights, out=messages[part])
        return collect @ messages

    return call


def attention(A: sp.csr_array, Q: Array, K: Array, V: Array) -> Call:
    dots, lengths = _sampled(A, Q, K), np.diff(A.indptr)
    starts, lengths = A.indptr[:-1][lengths > 0], lengths[lengths > 0]

    def call() -> Array:
        scores = dots()
        scores -= np.maximum.reduceat(scores, starts).repeat(lengths)
        np.exp(scores, out=scores)
        scores /= np.add.reduceat(scores, starts).repeat(lengths)
        return sp.csr_array((scores, A.indices, A.indptr), A.shape) @ V

    return call
