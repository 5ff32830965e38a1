"""Any kernel as a node of PyTorch's autograd graph, in both modes and under `torch.func`.

A derivative of a kernel is a kernel, and so is a batch of it. Each rule therefore applies the same
`Function` again, and the rules compose to any depth.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from sparsec.errors import OperandError
from sparsec.runtime.state import KernelState
from sparsec.torch import gpu
from sparsec.torch.calls import Call, kinds
from sparsec.torch.tensors import COMPRESSED, as_constant, check, is_readable

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")
_Tensors = tuple[Tensor, ...]
_Dimensions = Sequence[int | None]  # along which each tensor holds a batch, if it does

# Torch leaves these untyped.
_disable: Callable[..., Any] = torch.compiler.disable
_unpack_dual: Callable[..., Any] = unpack_dual


def eager(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Keeps `torch.compile` out of sparsec. `torch.compiler.disable` alone would import the tracer."""

    @wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if torch.compiler.is_compiling():
            untraced: Callable[_Arguments, _Result] = _disable(function)
            return untraced(*arguments, **keywords)
        return function(*arguments, **keywords)

    return call


class SparsecKernel(torch.autograd.Function):
    """Takes a `Call` and its tensors, and gives a tuple."""

    @staticmethod
    def forward(*arguments: Any) -> _Tensors:
        call: Call = arguments[0]
        return call.run(arguments[1:])

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: _Tensors) -> None:
        ctx.call, *tensors = inputs
        # The type of a dense result, and the pattern of a sparse one.
        ctx.results = [r.dtype if r.layout is torch.strided else r.detach() for r in output]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)

    @staticmethod
    @eager
    def backward(ctx: Any, *cotangents: Tensor | None) -> Any:
        call, tensors, needs = ctx.call, ctx.saved_tensors, ctx.needs_input_grad
        outputs, given = call.kernel.family.outputs, dict[int, Tensor]()
        for position, cotangent in enumerate(cotangents):
            if cotangent is not None:
                readable = _readable(cotangent, ctx.results[position])
                first = outputs.index(outputs[position])  # a result may be asked for twice
                given[first] = given[first] + readable if first in given else readable
        gradients: list[Tensor | None] = [None] * len(tensors)
        if given:
            wanted = kinds(tensors, needs[1:])
            tensors += tuple(given.values())
            run = _apply if _is_followed(tensors) else _unrecorded
            for part in call.backward(tuple(given), wanted):
                for position, found in zip(part.gradients, run(part, *tensors), strict=True):
                    gradients[position] = found
        return None, *gradients

    @staticmethod
    @eager
    def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
        if any(isinstance(result, Tensor) for result in ctx.results):
            raise OperandError("torch has no forward mode for a sparse result; ask for the format 'dense'")
        given = {position: tangent for position, tangent in enumerate(tangents[1:]) if tangent is not None}
        wanted = {
            n: dtype for n, dtype in enumerate(ctx.results) if dtype.is_floating_point or dtype.is_complex
        }
        if not wanted:
            return (None,) * len(ctx.results)
        outputs = ctx.call.kernel.family.outputs
        found = _apply(ctx.call.forward(list(given), wanted), *ctx.saved_tensors, *given.values())
        changes = dict(zip(dict.fromkeys(outputs[position] for position in wanted), found, strict=True))
        return tuple(map(changes.get, outputs))

    @staticmethod
    @eager
    def vmap(info: Any, in_dims: _Dimensions, call: Call, *tensors: Tensor) -> tuple[_Tensors, _Dimensions]:
        pairs, size = list(zip(tensors, in_dims[1:], strict=True)), info.batch_size
        family, moved = call.kernel.family, [n for n, (_, along) in enumerate(pairs) if along is not None]

        def member(number: int) -> _Tensors:
            return _apply(call, *(_member(tensor, along, number) for tensor, along in pairs))

        # Only a call tells whether the results of a program that a user wrote are dense.
        members = [] if family.options.imposed else [member(0)]
        seen = [*(tensors[position] for position in moved), *(members[0] if members else ())]
        is_dense = all(tensor.layout is torch.strided for tensor in seen)
        is_dense &= all(layout.is_dense for _, layout in family.options.imposed)
        if is_dense and (whole := call.batched(moved, size)):
            results = _apply(whole, *(t if d is None else t.movedim(d, -1).contiguous() for t, d in pairs))
            orders = (family.program.orders[tensor] for tensor in family.outputs)
            return results, tuple(n if r.ndim > n else None for r, n in zip(results, orders, strict=True))
        members += map(member, range(len(members), max(size, 1)))
        return tuple(_stacked(each, size) for each in zip(*members, strict=True)), (0,) * len(family.outputs)


class SparsecCall(SparsecKernel):
    """The same with no `setup_context`, for which torch would bind a signature in each call."""

    setup_context = staticmethod(torch.autograd.Function.setup_context)

    @staticmethod
    def forward(*arguments: Any) -> _Tensors:
        results = SparsecKernel.forward(*arguments[1:])
        SparsecKernel.setup_context(arguments[0], arguments[1:], results)
        return results


_plainly: Callable[..., _Tensors] = SparsecCall.apply
_transformably: Callable[..., _Tensors] = SparsecKernel.apply


def _apply(call: Call, *tensors: Tensor) -> _Tensors:
    with suppress(RuntimeError):  # by which `torch.func` refuses it; any other will come again
        return _plainly(call, *tensors)
    return _transformably(call, *tensors)


def _is_followed(tensors: _Tensors) -> bool:
    """Whether autograd, in either mode, may want to differentiate what is computed from `tensors`."""
    dense = (tensor for tensor in tensors if tensor.layout is torch.strided)
    return torch.is_grad_enabled() or any(_unpack_dual(tensor).tangent is not None for tensor in dense)


def _unrecorded(call: Call, *tensors: Tensor) -> _Tensors:
    """Spares the usual backward pass the cost of a `Function`, which is more than a small kernel's."""
    try:
        return call.run(tensors)
    except RuntimeError:  # the wrappers of `torch.func` have no memory to read
        return _apply(call, *tensors)


def _readable(cotangent: Tensor, result: Tensor | torch.dtype) -> Tensor:
    """Autograd chooses a cotangent's layout. That of a sparse embedding, for one, has dense dimensions."""
    if cotangent.layout is not torch.strided:
        return cotangent if is_readable(cotangent) else cotangent.to_dense()
    if isinstance(result, Tensor) and 0 in cotangent.stride():
        # `.sum()` expands one number to the dense shape, for which there may be no memory.
        at = result.to_sparse().indices()
        return torch.sparse_coo_tensor(at, cotangent[tuple(at)], cotangent.shape, check_invariants=False)
    return cotangent


def _member(tensor: Tensor, along: int | None, number: int) -> Tensor:
    """Zeros stand in for the member of an empty batch, whose results need their shapes and types."""
    if along is None:
        return tensor
    return tensor.select(along, number) if tensor.shape[along] else tensor.sum(along, dtype=tensor.dtype)


def _stacked(members: Sequence[Tensor], size: int) -> Tensor:
    """Of the sparse layouts, torch stacks only COO."""
    stack = torch.stack([m if m.layout is torch.strided else m.to_sparse() for m in members])
    return stack if size else stack.narrow_copy(0, 0, 0)


def apply(kernel: KernelState, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """Call `kernel`. Operands that are not torch tensors are constants. CUDA tensors take it to their GPU."""
    tensors, constants = dict[str, Tensor](), dict[str, Any]()
    for name, operand in operands.items():
        check(name, operand)
        (tensors if isinstance(operand, Tensor) else constants)[name] = operand
    for tensor in tensors.values():
        if tensor.is_cuda:
            kernel, tensors = gpu.kernel_for_gpu(kernel), gpu.on_one_device(tensors)
            break
    try:
        call = Call(kernel, tuple(tensors), constants, options, is_recorded=torch.is_grad_enabled())
        results = _apply(call, *tensors.values())
    except RuntimeError as error:
        # This is how `torch.func` says that it cannot wrap a CSR or CSC tensor, be it an operand or a result.
        if "do not have strides" not in str(error):
            raise
        for name in [name for name, tensor in tensors.items() if tensor.layout in COMPRESSED]:
            constants[name] = as_constant(name, tensors.pop(name))
        results = _apply(Call(kernel, tuple(tensors), constants, options, gives_coo=True), *tensors.values())
    return results if kernel.family.returns_tuple else results[0]
