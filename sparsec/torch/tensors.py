"""Torch tensors as operands, and results as torch tensors. Both share memory where they can."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from sparsec.errors import OperandError
from sparsec.ir import dtypes
from sparsec.runtime.operands import Value, _sparse
from sparsec.runtime.tensor import Tensor

HALVES = (torch.float16, torch.bfloat16)

_SUPPORTED = frozenset((*HALVES, *(getattr(torch, name) for name in dtypes.SUPPORTED)))
_FORMATS = {torch.sparse_csr: "csr", torch.sparse_csc: "csc", torch.sparse_coo: "coo"}


def dtype_name(dtype: torch.dtype) -> str:
    """Kernels compute with 16-bit floats in float32."""
    return "float32" if dtype in HALVES else str(dtype).removeprefix("torch.")


def holds_tensors(given: Any) -> bool:
    return isinstance(given, list | tuple) and any(
        isinstance(item, torch.Tensor) or holds_tensors(item) for item in given
    )


def check(name: str, operand: Any) -> None:
    if isinstance(operand, torch.Tensor):
        _check_tensor(name, operand)
    elif holds_tensors(operand):
        raise OperandError(f"{name} is a list of tensors, which would lose their gradients; use torch.stack")


def _check_tensor(name: str, tensor: torch.Tensor) -> None:
    if not tensor.is_cpu:
        raise OperandError(f"{name} is on the device {tensor.device}, and sparsec.torch takes CPU tensors")
    if tensor.dtype not in _SUPPORTED:
        raise OperandError(f"{name} is {tensor.dtype}, which is not supported; convert it with .to()")
    if tensor.is_nested:
        raise OperandError(f"{name} is a nested tensor; pad it, or pass its parts one by one")
    if not is_readable(tensor):
        raise OperandError(
            f"{name} is a {tensor.layout} tensor of shape {tuple(tensor.shape)}; pass one that is dense, "
            "or CSR, CSC or COO with no batch or dense dimensions"
        )


def is_readable(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided or (
        tensor.layout in _FORMATS and 0 < tensor.sparse_dim() == tensor.ndim
    )


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    return (tensor.detach().float() if tensor.dtype in HALVES else tensor).numpy(force=True)


def compressed_indices(tensor: torch.Tensor) -> tuple[NDArray[Any], NDArray[Any]]:
    """SciPy's `indptr` and `indices`."""
    if tensor.layout is torch.sparse_csr:
        return as_array(tensor.crow_indices()), as_array(tensor.col_indices())
    return as_array(tensor.ccol_indices()), as_array(tensor.row_indices())


def as_operand(name: str, tensor: torch.Tensor) -> NDArray[Any] | Value:
    """Of a tensor that passed `check`. Torch trusts index arrays, so the kernel checks them as SciPy's."""
    if tensor.layout is torch.strided:
        return as_array(tensor)
    tensor = tensor.detach()
    fields = SimpleNamespace(format=_FORMATS[tensor.layout], shape=tuple(tensor.shape))
    if fields.format == "coo":
        fields.coords, fields.data = tuple(as_array(tensor._indices())), as_array(tensor._values())
    else:
        (fields.indptr, fields.indices), fields.data = compressed_indices(tensor), as_array(tensor.values())
    return _sparse(name, fields)


def as_tensor(result: Any) -> torch.Tensor:
    """A sparse format that torch lacks becomes CSR, or COO at orders other than 2."""
    if isinstance(result, Tensor):
        result = result.toarray() if result._storage.format.is_dense else result.to_scipy()
    if isinstance(result, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(result))
    return _sparse_tensor(result.tocsr() if result.format == "bsr" else result)


def _sparse_tensor(matrix: Any) -> torch.Tensor:
    values = torch.from_numpy(matrix.data)
    if matrix.format == "coo":
        indices = torch.from_numpy(np.stack(matrix.coords, dtype=np.int64))
        return torch.sparse_coo_tensor(
            indices, values, matrix.shape, is_coalesced=True, check_invariants=False
        )
    return torch.sparse_compressed_tensor(
        torch.from_numpy(matrix.indptr),
        torch.from_numpy(matrix.indices),
        values,
        matrix.shape,
        layout=torch.sparse_csr if matrix.format == "csr" else torch.sparse_csc,
        check_invariants=False,
    )
