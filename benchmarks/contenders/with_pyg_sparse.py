"""PyTorch Geometric's layers on a CSR adjacency, which its `RGCNConv` does not take."""

import warnings
from typing import Any

import torch
import torch_geometric.nn
from torch_geometric.utils import to_torch_csr_tensor

from contenders import Call, training_step

warnings.filterwarnings("ignore", "Sparse")

export = training_step.export


def _on_adjacency(layer: Any, edge_index: torch.Tensor, _: torch.Tensor, nodes: int) -> training_step.Forward:
    adj_t = to_torch_csr_tensor(edge_index.flip(0), size=nodes)
    return lambda x: layer(x, adj_t)


def training(name: str, **operands: Any) -> Call | None:
    if name == "RGCNConv":
        return None
    return training_step.prepare(torch_geometric.nn, _on_adjacency, name, **operands)
