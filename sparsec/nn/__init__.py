"""Graph layers on NumPy arrays. Each is index notation, compiled like any other."""

from sparsec.nn.graph import RelationalGraph
from sparsec.nn.layers import rgcn

__all__ = ["RelationalGraph", "rgcn"]
