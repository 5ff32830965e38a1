"""Calls on CUDA tensors: the kernel for the GPU, its operands there, and the constants that stay there."""

import weakref
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from typing import Any

import torch
from numpy.typing import NDArray

from sparsec.backends.cuda.pytorch import Guest
from sparsec.errors import OperandError
from sparsec.runtime.operands import adapt, map_arrays
from sparsec.runtime.state import KernelState
from sparsec.runtime.tensor import Tensor
from sparsec.runtime.variants import Family
from sparsec.torch.tensors import HALVES, as_tensor, beneath_transforms

# Of each constant that cannot change, by its id. A stream has copies of its own, since torch reuses freed
# memory as soon as the stream that allocated it is done with it.
_copies: dict[int, dict[Hashable, Any]] = {}


def _copies_of(constant: Any) -> dict[Hashable, Any]:
    if id(constant) not in _copies:
        weakref.finalize(constant, _copies.pop, id(constant), None)
    return _copies.setdefault(id(constant), {})


def _kept(constant: Any, place: Hashable, upload: Callable[[], Any]) -> Any:
    if place not in (copies := _copies_of(constant)):
        copies[place] = upload()
    return copies[place]


def read_only(array: NDArray[Any]) -> NDArray[Any]:
    """Makes a private array read-only, so that a GPU can keep a copy for as long as it lives."""
    array.flags.writeable = False
    _copies_of(array)
    return array


def beside(array: NDArray[Any], tensor: torch.Tensor) -> torch.Tensor:
    """A `read_only` array on the device of `tensor`. The result must not be written."""
    return _uploaded(array, tensor.device) if tensor.is_cuda else torch.tensor(array)


def _uploaded(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    def upload() -> torch.Tensor:
        with torch.inference_mode(False):  # so that a later step of training can save it
            return torch.tensor(array, device=device)

    place = device, torch.cuda.current_stream(device).cuda_stream
    found: torch.Tensor = _kept(array, place, lambda: beneath_transforms(upload))
    return found


def on_one_device(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """`tensors`, of which one is on a GPU. As in torch, those without dimensions may come from the CPU."""
    first, device = next((name, tensor.device) for name, tensor in tensors.items() if tensor.is_cuda)
    moved = {name: t if t.is_cuda or t.ndim else t.to(device) for name, t in tensors.items()}
    for name, tensor in moved.items():
        if tensor.device != device:
            raise OperandError(
                f"{name} is on {tensor.device}, but {first} is on {device}; move one with .to()"
            )
    return moved


def kernel_for_gpu(kernel: KernelState) -> KernelState:
    family = kernel.family
    if not family.backend.on_host:
        return kernel
    if "cuda" not in kernel.plans:
        other = Family(family.text, family.passed, replace(family.options, target="cuda"))
        kernel.plans["cuda"] = KernelState(other, bound=kernel.bound, defaults=kernel.defaults)
    found: KernelState = kernel.plans["cuda"]
    return found


def run(
    kernel: KernelState, operands: Mapping[str, Any], options: Mapping[str, Any]
) -> tuple[torch.Tensor, ...]:
    """The results of a kernel for the GPU, computed on torch's current stream and in torch's memory."""
    device = next(operand.device for operand in operands.values() if isinstance(operand, torch.Tensor))
    with Guest(device) as guest:
        passed = {
            name: _readable(operand)
            if isinstance(operand, torch.Tensor)
            else _resident(name, operand, kernel, guest)
            for name, operand in operands.items()
        }
        returned = kernel.call(passed, options)
    return tuple(_result(result, device) for result in (returned if type(returned) is tuple else (returned,)))


def _resident(name: str, constant: Any, kernel: KernelState, guest: Guest) -> Any:
    """A constant that may change is left for each call to upload."""
    if not isinstance(constant, Tensor) and id(constant) not in _copies:
        return constant

    def upload() -> Any:
        value = adapt(name, constant)
        return replace(
            value, storage=map_arrays(value.storage, kernel.family.backend.upload), library="torch"
        )

    return _kept(constant, (guest.number, guest.stream), upload)


def _readable(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach().float() if tensor.dtype in HALVES else tensor
    if tensor.layout is torch.strided:
        return tensor.contiguous() if 0 in tensor.stride() else tensor  # as the cotangent of a sum has
    if tensor.layout is not torch.sparse_coo or tensor.is_coalesced():
        return tensor
    # sparsec would sort it on the host. Torch would wrap a corrupt index around, which the kernel must see.
    at = tensor._indices()
    is_corrupt = (at.lt(0) | at.ge(at.new_tensor(tensor.shape)[:, None])).any()
    return tensor if is_corrupt else tensor.detach().coalesce()


def _result(result: Any, device: torch.device) -> torch.Tensor:
    """A format that torch lacks has come back to the host, to be converted there."""
    if not isinstance(result, torch.Tensor):
        return as_tensor(result).to(device)
    return result.to_sparse().to_sparse_csr() if result.layout is torch.sparse_bsr else result
