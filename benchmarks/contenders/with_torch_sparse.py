"""RGCN as one would write it for speed in `torch.sparse`. PyG's layer visits all nodes for each relation."""

import warnings
from typing import Any

import torch
import torch_geometric.nn

from contenders import Call, training_step

warnings.filterwarnings("ignore", "Sparse")

export = training_step.export


def _on_pairs(
    layer: Any, edge_index: torch.Tensor, edge_type: torch.Tensor, nodes: int
) -> training_step.Forward:
    """A mean for each (relation, target) pair that has edges, a product for each relation, and a scatter."""
    pairs, pair, degrees = torch.unique(edge_type * nodes + edge_index[1], True, True, True)
    at, shape = torch.stack([pair, edge_index[0]]), (len(pairs), nodes)
    means = torch.sparse_coo_tensor(at, 1 / degrees[pair], shape).coalesce().to_sparse_csr()
    lengths, targets = torch.bincount(pairs // nodes, minlength=layer.num_relations).tolist(), pairs % nodes

    def forward(x: torch.Tensor) -> torch.Tensor:
        messages = map(torch.mm, (means @ x).split(lengths), layer.weight.unbind())
        return torch.addmm(layer.bias, x, layer.root).index_add(0, targets, torch.cat(list(messages)))

    return forward


def training(name: str, **operands: Any) -> Call | None:
    if name != "RGCNConv":
        return None
    return training_step.prepare(torch_geometric.nn, _on_pairs, name, **operands)
