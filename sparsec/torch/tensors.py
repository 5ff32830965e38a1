"""Torch tensors as operands, and results as torch tensors. Both share memory where they can."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from sparsec.backends.exchange import SparseArrays, from_torch, to_torch
from sparsec.errors import OperandError
from sparsec.ir import dtypes
from sparsec.runtime.tensor import Tensor, storage_of

HALVES = (torch.float16, torch.bfloat16)
COMPRESSED = (torch.sparse_csr, torch.sparse_csc)

_Found = TypeVar("_Found")
_SUPPORTED = frozenset((*HALVES, *(getattr(torch, name) for name in dtypes.SUPPORTED)))


def dtype_name(dtype: torch.dtype) -> str:
    """Kernels compute with 16-bit floats in float32."""
    return "float32" if dtype in HALVES else str(dtype).removeprefix("torch.")


def holds_tensors(given: Any) -> bool:
    items = given if isinstance(given, list | tuple) else ()
    return any(isinstance(item, torch.Tensor) or holds_tensors(item) for item in items)


def check(name: str, operand: Any) -> None:
    if isinstance(operand, torch.Tensor):
        _check_tensor(name, operand)
    elif isinstance(operand, list | tuple) and holds_tensors(operand):
        raise OperandError(f"{name} is a list of tensors, which would lose their gradients; use torch.stack")


def _check_tensor(name: str, tensor: torch.Tensor) -> None:
    if not (tensor.is_cpu or tensor.is_cuda):
        taken = "sparsec.torch takes CPU and CUDA tensors"
        raise OperandError(f"{name} is on the device {tensor.device}, and {taken}")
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
    layout = tensor.layout
    if layout is torch.sparse_coo:
        return 0 < tensor.sparse_dim() == tensor.ndim
    # Under `torch.func`, a compressed tensor answers for its attributes, but for none of its methods.
    return layout is torch.strided or (layout in COMPRESSED and tensor.ndim == 2)


def as_array(tensor: torch.Tensor) -> NDArray[Any]:
    """The numbers of a dense tensor, which autograd does not follow. It also works under `torch.func`."""
    try:
        return _numbers(tensor)
    except RuntimeError:  # a transform wraps each tensor that it meets, and a wrapper has no memory
        return beneath_transforms(_numbers, tensor.detach())


def as_constant(name: str, tensor: torch.Tensor) -> Any:
    """Of a CSR or CSC tensor under `torch.func`, which can neither wrap it nor pass it to a `Function`."""
    if tensor.requires_grad:
        raise OperandError(
            f"{name} is a {tensor.layout} tensor that requires grad, which torch.func cannot follow; "
            "detach it beforehand, or pass a COO tensor"
        )
    return tensor if tensor.is_cuda else beneath_transforms(lambda: as_operand(tensor))


def beneath_transforms(read: Callable[..., _Found], *tensors: torch.Tensor) -> _Found:
    """`read(*tensors)`, with the wrappers of `torch.func` taken off and its transforms suspended."""
    found: list[_Found] = []
    _read(lambda *plain: found.append(read(*plain)), *tensors)
    return found[0]


def _numbers(tensor: torch.Tensor) -> NDArray[Any]:
    return (tensor.detach().float() if tensor.dtype in HALVES else tensor).numpy(force=True)


class _Reader(torch.autograd.Function):
    """Torch runs the `forward` of a `Function` beneath all transforms."""

    @staticmethod
    def forward(work: Callable[..., None], *tensors: torch.Tensor) -> None:
        work(*tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: None) -> None:
        pass

    @staticmethod
    def vmap(*arguments: Any) -> Any:
        raise OperandError("vmap cannot go over a layer's edges or node indices; join the graphs into one")


_read: Callable[..., None] = _Reader.apply


def as_operand(tensor: torch.Tensor) -> NDArray[Any] | SparseArrays:
    """Of a tensor that passed `check`. Torch trusts index arrays, so the kernel checks them as SciPy's."""
    return _numbers(tensor) if tensor.layout is torch.strided else from_torch(tensor.detach(), _numbers)


def as_tensor(result: Any) -> torch.Tensor:
    """A sparse format that torch lacks becomes CSR, or COO at orders other than 2."""
    if type(result) is np.ndarray:
        return torch.from_numpy(result)
    if isinstance(result, Tensor):
        result = result.toarray() if storage_of(result).format.is_dense else result.to_scipy()
    if isinstance(result, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(result))
    sparse: torch.Tensor = to_torch(result.tocsr() if result.format == "bsr" else result, torch.from_numpy)
    return sparse
