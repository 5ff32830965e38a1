"""sparsec on PyTorch's CPU tensors, with autograd."""

from sparsec.torch.functions import einsum, evaluate
from sparsec.torch.layers import RGCNConv

__all__ = ["RGCNConv", "einsum", "evaluate"]
