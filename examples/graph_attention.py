"""An attention layer of one's own, by scaled dot products, in index notation. Checked against torch."""

import argparse

import torch

from sparsec.torch import adjacency, evaluate

# Node i attends to each j that has an edge to it. A[i,j] is the logarithm of the number of those edges, so
# each of them counts. S and P have A's pattern: nothing is nodes x nodes, or edges x features.
ATTENTION = """
    S[i,j,h] = sum(f, Q[i,h,f] * K[j,h,f]) * scale where stored(A[i,j])
    P[i,j,h] = softmax(j, S[i,j,h] + A[i,j] where stored(A[i,j]))
    Y[i,h,f] = sum(j, P[i,j,h] * V[j,h,f])
"""


class DotProductAttention(torch.nn.Module):
    def __init__(self, width_in: int, width_out: int, heads: int) -> None:
        super().__init__()
        self.heads, self.scale = heads, width_out**-0.5
        self.projections = torch.nn.ModuleList(torch.nn.Linear(width_in, heads * width_out) for _ in "QKV")

    def project(self, x: torch.Tensor) -> list[torch.Tensor]:
        return [projection(x).unflatten(1, (self.heads, -1)) for projection in self.projections]

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        A = adjacency(edge_index, len(x), "log_count", dtype=x.dtype, layer=self)
        Q, K, V = self.project(x)
        return evaluate(ATTENTION, A=A, Q=Q, K=K, V=V, scale=self.scale).flatten(1)


def edge_by_edge(layer: DotProductAttention, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
    """The usual way, which holds rows of features for each edge."""
    (Q, K, V), (j, i) = layer.project(x), edge_index
    E = ((Q[i] * K[j]).sum(2, keepdim=True) * layer.scale).exp()
    shares = E / E.new_zeros(len(x), layer.heads, 1).index_add(0, i, E)[i]
    return torch.zeros_like(V).index_add(0, i, shares * V[j]).flatten(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="nodes to generate")
    nodes = parser.parse_args().size

    torch.manual_seed(0)
    edge_index = torch.randint(nodes, (2, 8 * nodes))
    layer = DotProductAttention(32, 8, heads=4).double()
    x = torch.randn(nodes, 32, dtype=torch.float64, requires_grad=True)

    ours, theirs = (
        (y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]))
        for y in (layer(x, edge_index), edge_by_edge(layer, x, edge_index))
    )
    torch.testing.assert_close(ours, theirs)
    print(f"{nodes} nodes, {edge_index.shape[1]} edges, forward and backward: agrees with PyTorch")


if __name__ == "__main__":
    main()
