"""A graph attention (GAT) layer for PyTorch, written in index notation and checked against plain torch."""

import argparse

import torch

from sparsec.torch import evaluate

# Node i attends to each j with a stored A[i,j]. S and E have A's pattern, so nothing is nodes x nodes.
ATTENTION = """
    S[i,j] = maximum(own[i] + other[j], 0.2 * (own[i] + other[j])) where stored(A[i,j])
    top[i] = max(j, S[i,j] where stored(A[i,j]))
    E[i,j] = exp(S[i,j] - top[i]) where stored(A[i,j])
    total[i] = sum(j, E[i,j])
    Y[i,f] = sum(j, E[i,j] * H[j,f] / total[i] where stored(A[i,j]))
"""


class GraphAttention(torch.nn.Module):
    def __init__(self, width_in: int, width_out: int) -> None:
        super().__init__()
        self.project = torch.nn.Linear(width_in, width_out, bias=False)
        self.score = torch.nn.Linear(width_out, 2, bias=False)

    def forward(self, x: torch.Tensor, A: torch.Tensor) -> torch.Tensor:
        H = self.project(x)
        own, other = self.score(H).T
        return evaluate(ATTENTION, A=A, H=H, own=own, other=other)


def edge_by_edge(layer: GraphAttention, x: torch.Tensor, A: torch.Tensor) -> torch.Tensor:
    """The usual way, which holds a row of features for each edge."""
    H, (i, j) = layer.project(x), A.indices()
    own, other = layer.score(H).T
    E = torch.nn.functional.leaky_relu(own[i] + other[j], 0.2).exp()
    shares = E / torch.zeros_like(own).index_add(0, i, E)[i]
    return torch.zeros_like(H).index_add(0, i, shares[:, None] * H[j])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="nodes to generate")
    nodes = parser.parse_args().size

    torch.manual_seed(0)
    edges = torch.randint(nodes, (2, 8 * nodes))
    A = torch.sparse_coo_tensor(
        edges, torch.ones(8 * nodes), (nodes, nodes), check_invariants=True
    ).coalesce()
    layer = GraphAttention(32, 16).double()
    x = torch.randn(nodes, 32, dtype=torch.float64, requires_grad=True)

    ours, theirs = (
        (y, *torch.autograd.grad(y.square().sum(), [x, *layer.parameters()]))
        for y in (layer(x, A), edge_by_edge(layer, x, A))
    )
    torch.testing.assert_close(ours, theirs)
    print(f"{nodes} nodes, {len(A.values())} edges, forward and backward: agrees with PyTorch")


if __name__ == "__main__":
    main()
