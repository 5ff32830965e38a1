"""One training step of a layer with the interface of PyG's `RGCNConv`."""

from typing import Any

import torch
from numpy.typing import NDArray

from contenders import Call

Array = NDArray[Any]


def prepare(
    layer_type: type[torch.nn.Module], edges: Array, X: Array, dY: Array, parameters: dict[str, Array]
) -> Call:
    """The call returns the output, and the gradients of the input and of each parameter."""
    relations, *widths = parameters["weight"].shape
    layer = layer_type(*widths, relations, aggr="mean")
    layer.load_state_dict({name: torch.from_numpy(array) for name, array in parameters.items()})
    edge_index, edge_type, upstream = map(torch.from_numpy, (edges[:2], edges[2], dY))
    x = torch.from_numpy(X).requires_grad_()
    leaves = [x, *map(layer.get_parameter, parameters)]
    # Given an upstream gradient, autograd first imports SymPy, whose memory belongs to neither layer.
    torch.autograd.grad(2 * layer.bias, layer.bias, layer.bias.detach())

    def call() -> list[torch.Tensor]:
        y = layer(x, edge_index, edge_type)
        return [y.detach(), *torch.autograd.grad(y, leaves, upstream)]

    return call


def export(result: torch.Tensor | list[torch.Tensor]) -> Any:
    return [tensor.numpy() for tensor in result] if isinstance(result, list) else result.numpy()
