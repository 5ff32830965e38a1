"""Training steps of a layer with the interface of PyG's."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from numpy.typing import NDArray

from contenders import Call

Array = NDArray[Any]
Forward = Callable[[torch.Tensor], torch.Tensor]


def on_edge_index(layer: Any, edge_index: torch.Tensor, edge_type: torch.Tensor, nodes: int) -> Forward:
    types = [edge_type] if hasattr(layer, "num_relations") else []
    return lambda x: layer(x, edge_index, *types)


def prepare(
    library: ModuleType,
    on_graph: Callable[..., Forward],
    name: str,
    options: dict[str, Any],
    graphs: list[tuple[Array, int]],
    X: Array,
    dY: Array,
) -> Call:
    """The call takes a step on each graph, and returns the last output and its gradients.

    `on_graph` may prepare a graph. That is timed, unless the graph is the only one.
    """
    torch.manual_seed(0)  # which gives every library the same weights
    layer = getattr(library, name)(**options)
    parameters = [parameter for _, parameter in sorted(layer.named_parameters())]
    # Given an upstream gradient, autograd first imports SymPy, whose memory belongs to no layer.
    torch.autograd.grad(2 * parameters[0], parameters[0], parameters[0].detach())
    prepared: list[Forward] = []

    def step(edges: Array, nodes: int) -> list[torch.Tensor]:
        if len(graphs) > 1 or not prepared:
            prepared[:] = [on_graph(layer, torch.from_numpy(edges[:2]), torch.from_numpy(edges[2]), nodes)]
        x = torch.from_numpy(X[:nodes]).requires_grad_()
        y = prepared[0](x)
        return [y.detach(), *torch.autograd.grad(y, [x, *parameters], torch.from_numpy(dY[:nodes]))]

    def call() -> list[torch.Tensor]:
        for graph in graphs[:-1]:
            step(*graph)
        return step(*graphs[-1])

    return call


def export(result: torch.Tensor | list[torch.Tensor]) -> Any:
    return [tensor.numpy() for tensor in result] if isinstance(result, list) else result.numpy()
