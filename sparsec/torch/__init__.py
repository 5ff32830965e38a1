"""sparsec on PyTorch's tensors, on the CPU or on an NVIDIA GPU, with autograd."""

from sparsec.torch.attention import GATConv, GATv2Conv
from sparsec.torch.convolutions import GCNConv, SAGEConv
from sparsec.torch.functions import einsum, evaluate
from sparsec.torch.layers import RGCNConv
from sparsec.torch.matrices import adjacency, incidence, occupied

__all__ = [
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "RGCNConv",
    "SAGEConv",
    "adjacency",
    "einsum",
    "evaluate",
    "incidence",
    "occupied",
]
