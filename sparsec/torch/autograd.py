"""Any kernel as a node of PyTorch's autograd graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sparsec.errors import OperandError
from sparsec.runtime.kernel import Kernel
from sparsec.torch.tensors import as_operand, as_tensor, check


@dataclass(frozen=True, slots=True)
class _Call:
    """All of a call but its tensors, which autograd has to see as arguments."""

    kernel: Kernel
    names: tuple[str, ...]
    constants: Mapping[str, Any]
    options: Mapping[str, Any]

    def arguments(self, tensors: Sequence[torch.Tensor]) -> tuple[dict[str, Any], dict[str, Any]]:
        operands = {name: as_operand(name, t) for name, t in zip(self.names, tensors, strict=True)}
        threads = self.options.get("threads")
        options = {**self.options, "threads": torch.get_num_threads() if threads is None else threads}
        return {**self.constants, **operands}, options

    def run(self, tensors: Sequence[torch.Tensor]) -> Any:
        results = self.kernel._run(*self.arguments(tensors))
        return tuple(map(as_tensor, results)) if isinstance(results, tuple) else as_tensor(results)

    def gradients(
        self, tensors: Sequence[torch.Tensor], cotangents: Sequence[torch.Tensor | None], wrt: list[str]
    ) -> dict[str, torch.Tensor]:
        operands, options = self.arguments(tensors)
        given = tuple(None if c is None else as_operand("the gradient of a result", c) for c in cotangents)
        cotangent = given if isinstance(self.kernel._family.options.outputs, tuple) else given[0]
        found = self.kernel.vjp(cotangent, operands, wrt=wrt, **options)
        return {name: as_tensor(gradient) for name, gradient in found.items()}


class SparsecKernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: torch.Tensor) -> Any:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return call.run(tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> Any:
        call = ctx.call
        if torch.is_grad_enabled():
            raise OperandError(
                "sparsec.torch has first derivatives only, so create_graph=True cannot be used"
            )
        wrt = [name for name, needed in zip(call.names, ctx.needs_input_grad[1:], strict=True) if needed]
        is_used = any(cotangent is not None for cotangent in cotangents)
        found = call.gradients(ctx.saved_tensors, cotangents, wrt) if is_used else {}
        return None, *map(found.get, call.names)


def apply(kernel: Kernel, operands: Mapping[str, Any], options: Mapping[str, Any] | None = None) -> Any:
    """Call `kernel`. Operands that are not torch tensors are constants."""
    tensors = {name: operand for name, operand in operands.items() if isinstance(operand, torch.Tensor)}
    for name, tensor in tensors.items():
        check(name, tensor)
    constants = {name: operand for name, operand in operands.items() if name not in tensors}
    call = _Call(kernel, tuple(tensors), constants, options or {})
    return SparsecKernel.apply(call, *tensors.values())  # type: ignore[no-untyped-call]
