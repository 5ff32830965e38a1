"""PyTorch's CSR tensors."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import NDArray

from contenders import Call
from contenders.fibers import collector, fibers, runs

Array = NDArray[Any]

torch.set_grad_enabled(False)
warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")


def _tensor(operand: Any) -> torch.Tensor:
    if not sp.issparse(operand):
        return torch.from_numpy(operand)
    arrays = map(torch.from_numpy, (operand.indptr, operand.indices, operand.data))
    return torch.sparse_csr_tensor(*arrays, size=operand.shape, check_invariants=False)


def export(result: torch.Tensor) -> Any:
    if result.layout == torch.strided:
        return result.numpy()
    arrays = result.values(), result.col_indices(), result.crow_indices()
    return sp.csr_array(tuple(array.numpy() for array in arrays), tuple(result.shape))


def product(A: sp.csr_array, X: Array) -> Call:
    a, x = _tensor(A), _tensor(X)
    return lambda: a @ x


def sddmm(A: sp.csr_array, U: Array, V: Array) -> Call:
    a, u, v = map(_tensor, (A, U, V))

    def call() -> torch.Tensor:
        dots = torch.sparse.sampled_addmm(a, u, v.T, beta=0)
        dots.values().mul_(a.values())
        return dots

    return call


def mttkrp(A: sp.coo_array, B: Array, C: Array) -> Call:
    matrix, i, j = fibers(A)
    rows, collect, picks, b, c = map(_tensor, (matrix, collector(i, A.shape[0]), j, B, C))
    return lambda: collect @ (rows @ c).mul_(b.index_select(0, picks))


def rgcn(A: sp.coo_array, X: Array, W: Array) -> Call:
    matrix, relation, target = fibers(A)
    rows, collect, x, w = map(_tensor, (matrix, collector(target, A.shape[1]), X, W))
    parts = runs(relation, len(W))

    def call() -> torch.Tensor:
        sums = rows @ x
        messages = sums.new_empty(len(sums), W.shape[2])
        for part, weights in zip(parts, w, strict=True):
            torch.mm(sums[part], weights, out=messages[part])
        return collect @ messages

    return call


def attention(A: sp.csr_array, Q: Array, K: Array, V: Array) -> Call:
    a, q, k, v = map(_tensor, (A, Q, K, V))
    rows, offsets = _tensor(A.tocoo().row), _tensor(A.indptr.astype(np.int64))

    def over_rows(scores: torch.Tensor, reduction: str) -> torch.Tensor:
        return torch.segment_reduce(scores, reduction, offsets=offsets).index_select(0, rows)

    def call() -> torch.Tensor:
        weights = torch.sparse.sampled_addmm(a, q, k.T, beta=0)
        scores = weights.values()
        scores.sub_(over_rows(scores, "max")).exp_()
        scores.div_(over_rows(scores, "sum"))
        return weights @ v

    return call
