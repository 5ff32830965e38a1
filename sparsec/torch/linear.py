"""The dense projections of the layers, with PyTorch Geometric's initial values and lazy widths."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, UninitializedParameter

from sparsec.errors import OperandError, ShapeError


def glorot(matrices: Tensor) -> None:
    bound = math.sqrt(6 / sum(matrices.shape[-2:]))
    torch.nn.init.uniform_(matrices, -bound, bound)


class Linear(torch.nn.Module):
    """With `in_channels=-1`, the first input or `state_dict` gives the width. `reads` names the input."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool, is_glorot: bool, reads: str = "x"):
        super().__init__()
        self.in_channels, self.out_channels = in_channels, out_channels
        self.is_glorot, self.reads = is_glorot, reads
        self.weight: Any = (
            Parameter(torch.empty(out_channels, in_channels)) if in_channels > 0 else UninitializedParameter()
        )
        self.bias: Parameter | None
        self.register_parameter("bias", Parameter(torch.zeros(out_channels)) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        if self.in_channels < 0:
            return
        bound = 1 / math.sqrt(self.in_channels)
        if self.is_glorot:
            glorot(self.weight)
        else:
            torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    @property
    def has_hooks(self) -> bool:
        return bool(
            self._forward_pre_hooks or self._forward_hooks or self._backward_pre_hooks or self._backward_hooks
        )

    def weight_for(self, x: Tensor) -> Tensor:
        """The weight, once `x` is known to fit it."""
        if self.in_channels < 0 < x.shape[1]:
            self._materialize(x.shape[1])
            self.reset_parameters()
        weight: Tensor = self.weight
        if x.shape[1] != self.in_channels:
            raise ShapeError(f"{self.reads} has {x.shape[1]} columns, but the layer takes {self.in_channels}")
        if x.is_cuda is not weight.is_cuda:
            raise OperandError(
                f"{self.reads} is on {x.device}, but the layer is on {weight.device}; move one"
            )
        if x.dtype != weight.dtype and not _autocasts(x, weight):
            raise OperandError(f"{self.reads} is {x.dtype}, but the layer is {weight.dtype}; convert one")
        return weight

    def forward(self, x: Tensor) -> Tensor:
        return torch.nn.functional.linear(x, self.weight_for(x), self.bias)

    def _materialize(self, in_channels: int) -> None:
        self.in_channels = in_channels
        with torch.inference_mode(False):  # a model that is evaluated first can still be trained
            self.weight.materialize((self.out_channels, in_channels))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A weight without a shape cannot be detached.
        save: Any = super()._save_to_state_dict
        save(destination, prefix, keep_vars or self.in_channels < 0)

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *others: Any) -> None:
        weight = state_dict.get(f"{prefix}weight")
        if self.in_channels < 0 and isinstance(weight, UninitializedParameter):
            return
        if self.in_channels < 0 and isinstance(weight, Tensor):
            self._materialize(weight.shape[-1])
        load: Any = super()._load_from_state_dict
        load(state_dict, prefix, *others)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


def is_bare(module: torch.nn.Module) -> bool:
    """Whether its weight tells all. Pruning and norms work by hooks, and adapters replace the module."""
    return type(module) is Linear and not module.has_hooks and "forward" not in vars(module)


def _autocasts(*tensors: Tensor) -> bool:
    are_narrow = all(tensor.is_floating_point() and tensor.dtype != torch.float64 for tensor in tensors)
    return are_narrow and torch.is_autocast_enabled(tensors[0].device.type)
