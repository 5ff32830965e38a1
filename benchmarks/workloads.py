"""What is computed: each workload's program, and its operands for an input."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp
from inputs import Input, canonical, values

Operands = dict[str, Any]
BLOCK = 3


class UnsuitableInputError(Exception):
    """The workload is not defined on this input."""


def _no_options(operands: Operands) -> dict[str, Any]:
    return {}


@dataclass(frozen=True, eq=False)
class Workload:
    operation: str  # the name of the function by which a peer computes it
    program: str
    operands: Callable[[Input], Operands]
    bound: str | None = "A"  # the operand that stays the same from call to call
    options: Callable[[Operands], dict[str, Any]] = _no_options  # of `sparsec.compile`
    cancels: bool = False  # its terms have both signs, so rounding is judged against the largest value
    in_scipy: Callable[[Operands], Callable[[], Any]] | None = None  # the call, in place of `operation`


def _square(source: Input) -> sp.csr_array:
    A = source.matrix()
    if A.shape[0] != A.shape[1]:
        raise UnsuitableInputError("it is not square")
    return A


def _product(source: Input, width: int | None = None, blocked: bool = False) -> Operands:
    A = source.matrix(np.float64 if width is None else np.float32)
    if blocked:
        A.resize(tuple(size + -size % BLOCK for size in A.shape))
        A = A.tobsr((BLOCK, BLOCK))
        A.sort_indices()
    return {"A": A, "X": values(A.shape[1], *([] if width is None else [width]), dtype=A.dtype)}


def _transposed(source: Input) -> Operands:
    A = source.matrix()
    return {"A": A, "X": values(A.shape[0], dtype=A.dtype)}


def _sddmm(source: Input) -> Operands:
    A = source.matrix(np.float32)
    return {"A": A, "U": values(A.shape[0], 64), "V": values(A.shape[1], 64, seed=1)}


def _spgemm(source: Input) -> Operands:
    A = _square(source)
    return {"A": A, "B": A.copy()}


def _sum3(source: Input) -> Operands:
    A = source.matrix()
    B, C = (canonical(A[np.roll(np.arange(A.shape[0]), shift)]) for shift in (1, 7))
    return {"A": A, "B": B, "C": C}


def _triangles(source: Input) -> Operands:
    A = _square(source)
    return {"L": canonical(sp.tril(A + A.T, -1))}


def _mttkrp(source: Input) -> Operands:
    A = source.relations().transpose((1, 0, 2))
    A.sum_duplicates()
    return {"A": A, "B": values(A.shape[1], 32), "C": values(A.shape[2], 32, seed=1)}


def _rgcn(source: Input) -> Operands:
    """The values make a mean for each relation and target, since PyG's layer takes no edge weights."""
    A = source.relations()
    pairs = np.ravel_multi_index(A.coords[:2], A.shape[:2])
    _, pair, degrees = np.unique(pairs, return_inverse=True, return_counts=True)
    A.data[:] = 1 / degrees[pair]
    return {"A": A, "X": values(A.shape[2], 32), "W": values(A.shape[0], 32, 32, seed=1)}


def _attention(source: Input) -> Operands:
    A = source.matrix(np.float32)
    rows, columns = A.shape
    return {"A": A, "Q": values(rows, 32) - 1, "K": values(columns, 32, seed=1) - 1, "V": values(columns, 32)}


_SPMV, _SPMM = "Y[i] = A[i,j] * X[j]", "Y[i,k] = A[i,j] * X[j,k]"
_ATTENTION = """
    S[i,j] = sum(k, Q[i,k] * K[j,k]) where A[i,j]
    m[i] = max(j, S[i,j] where A[i,j])
    E[i,j] = exp(S[i,j] - m[i]) where A[i,j]
    z[i] = sum(j, E[i,j])
    Y[i,f] = sum(j, E[i,j] * V[j,f] / z[i] where A[i,j])
"""


def spmm(width: int) -> Workload:
    return Workload("product", _SPMM, partial(_product, width=width))


WORKLOADS = {
    "spmv": Workload("product", _SPMV, _product),
    "spmv-transposed": Workload("transposed_product", "Y[j] = A[i,j] * X[i]", _transposed),
    "spmm32": spmm(32),
    "spmm128": spmm(128),
    "bsr-spmv": Workload("block_product", _SPMV, partial(_product, blocked=True)),
    "bsr-spmm": Workload("block_product", _SPMM, partial(_product, width=64, blocked=True)),
    "sddmm": Workload("sddmm", "S[i,j] = A[i,j] * U[i,k] * V[j,k]", _sddmm),
    "spgemm": Workload("spgemm", "C[i,k] = A[i,j] * B[j,k]", _spgemm, bound=None),
    "sum3": Workload("sum3", "D[i,j] = A[i,j] + B[i,j] + C[i,j]", _sum3, bound=None),
    "triangles": Workload("triangles", "t = L[i,j] * L[i,k] * L[k,j]", _triangles, bound=None),
    "mttkrp": Workload("mttkrp", "M[i,r] = A[i,j,k] * B[j,r] * C[k,r]", _mttkrp),
    "rgcn": Workload("rgcn", "Y[i,o] = A[r,i,j] * X[j,f] * W[r,f,o]", _rgcn),
    "attention": Workload("attention", _ATTENTION, _attention),
}
