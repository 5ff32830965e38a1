"""Any kernel as a node of PyTorch's autograd graph."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch import Tensor

from sparsec.backends.exchange import from_torch
from sparsec.errors import OperandError
from sparsec.runtime import vjp
from sparsec.runtime.state import KernelState
from sparsec.torch.tensors import as_array, as_operand, as_tensor, check, is_readable

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Gradients = Sequence[Tensor | None]


@dataclass(frozen=True, slots=True)
class _Call:
    """All of a call but its tensors, which autograd has to see as arguments."""

    kernel: KernelState
    names: tuple[str, ...]
    constants: Mapping[str, Any]
    options: Mapping[str, Any]

    def arguments(self, tensors: Sequence[Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
        operands = dict(zip(self.names, map(as_operand, tensors), strict=True))
        threads = self.options.get("threads")
        options = {**self.options, "threads": torch.get_num_threads() if threads is None else threads}
        return {**self.constants, **operands}, options

    def run(self, tensors: Sequence[Tensor]) -> Any:
        results = self.kernel.call(*self.arguments(tensors))
        return tuple(map(as_tensor, results)) if isinstance(results, tuple) else as_tensor(results)

    def gradients(self, tensors: Sequence[Tensor], cotangents: _Gradients, wrt: list[str]) -> _Gradients:
        operands, options = self.arguments(tensors)
        given = tuple(None if c is None else as_operand(c) for c in cotangents)
        cotangent = given if self.kernel.family.returns_tuple else given[0]
        found = vjp.gradients(self.kernel, cotangent, operands, wrt, options)
        gradients = {name: as_tensor(gradient) for name, gradient in found.items()}
        for name, gradient in gradients.items():
            _check_order(name, tensors[self.names.index(name)], gradient)
        return tuple(map(gradients.get, self.names))


def _check_order(name: str, operand: Tensor, gradient: Tensor) -> None:
    """Torch gives a compressed tensor's values their gradients in sorted order, whatever their own."""
    indices = (from_torch(tensor.detach(), as_array).indices for tensor in (operand, gradient))
    if operand.layout in (torch.sparse_csr, torch.sparse_csc) and not np.array_equal(*indices):
        raise OperandError(
            f"{name} has unsorted or repeated indices, with which torch would misplace its gradient; "
            "sort them, or pass a COO tensor"
        )


def _readable(cotangent: Tensor | None, sparse_result: Tensor | None) -> Tensor | None:
    """Autograd chooses a cotangent's layout. That of a sparse embedding, for one, has dense dimensions."""
    if cotangent is None:
        return None
    if sparse_result is not None and cotangent.layout is torch.strided and 0 in cotangent.stride():
        # `.sum()` expands one number to the dense shape, for which there may be no memory.
        at = sparse_result.to_sparse().indices()
        return torch.sparse_coo_tensor(at, cotangent[tuple(at)], cotangent.shape, check_invariants=False)
    return cotangent if is_readable(cotangent) else cotangent.to_dense()


class SparsecKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> Any:
        returned = call.run(tensors)
        results = returned if isinstance(returned, tuple) else (returned,)
        ctx.call = call
        ctx.sparse_results = [None if r.layout is torch.strided else r.detach() for r in results]
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return returned

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        call = ctx.call
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * len(ctx.needs_input_grad)
        wrt = [name for name, needed in zip(call.names, ctx.needs_input_grad[1:], strict=True) if needed]
        readable = map(_readable, cotangents, ctx.sparse_results)
        return None, *_apply_gradient(call, wrt, *ctx.saved_tensors, *readable)


class SparsecGradient(torch.autograd.Function):
    """Ties gradients to all that they depend on, so that a second derivative fails instead of being zero.

    Torch's `once_differentiable` ties them to the cotangents alone, which are often constant.
    """

    @staticmethod
    def forward(ctx: Any, call: _Call, wrt: list[str], *tensors: Any) -> Any:
        ctx.set_materialize_grads(False)
        return call.gradients(tensors[: len(call.names)], tensors[len(call.names) :], wrt)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        raise OperandError(
            "sparsec.torch has first derivatives only; a gradient cannot be differentiated again"
        )


# Torch leaves these untyped.
_apply_kernel: Callable[..., Any] = SparsecKernel.apply
_apply_gradient: Callable[..., Any] = SparsecGradient.apply
_disable: Callable[..., Any] = torch.compiler.disable


def apply(kernel: KernelState, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """Call `kernel`. Operands that are not torch tensors are constants."""
    for name, operand in operands.items():
        check(name, operand)
    tensors = {name: operand for name, operand in operands.items() if isinstance(operand, Tensor)}
    constants = {name: operand for name, operand in operands.items() if name not in tensors}
    return _apply_kernel(_Call(kernel, tuple(tensors), constants, options), *tensors.values())


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps `torch.compile` out of sparsec. `torch.compiler.disable` alone would import the tracer."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if torch.compiler.is_compiling():
            untraced: Callable[_Arguments, _Result] = _disable(function)
            return untraced(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call
