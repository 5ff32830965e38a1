"""sparsec on PyTorch's tensors, on the CPU or on an NVIDIA GPU, with autograd."""

from importlib import import_module as _import_module

from sparsec.backends.c.threads import share_with as _share_with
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

_share_with(str(_import_module("torch._C").__file__))
