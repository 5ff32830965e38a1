"""Trains two GraphSAGE layers on sampled neighbourhoods, a new graph in every step, to classify nodes."""

import argparse
import time
from itertools import pairwise

import numpy as np
import scipy.sparse as sp
import torch

from sparsec.torch import SAGEConv

CLASSES, WIDTH, FAN_OUT = 4, 32, 10

Block = tuple[torch.Tensor, int]  # edges, and the number of their destinations, which are the first sources


def communities(nodes: int, rng: np.random.Generator) -> tuple[sp.csr_array, np.ndarray, np.ndarray]:
    """`A[dst, src]`, features and labels. Features say little, but most neighbours share a node's label."""
    labels = np.arange(nodes) % CLASSES
    src, dst = rng.integers(nodes, size=(2, 50 * nodes))
    kept = (labels[src] == labels[dst]) | (rng.random(len(src)) < 0.05)
    A = sp.csr_array((np.ones(kept.sum()), (dst[kept], src[kept])), shape=(nodes, nodes))
    features = rng.standard_normal((nodes, WIDTH)) + np.eye(CLASSES, WIDTH)[labels]
    return A, features.astype(np.float32), labels


def sample(A: sp.csr_array, nodes: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, Block]:
    """Draws `FAN_OUT` edges into each node, with replacement. Returns the nodes, followed by the new ones."""
    starts, degrees = A.indptr[nodes], A.indptr[nodes + 1] - A.indptr[nodes]
    dst = np.flatnonzero(degrees).repeat(FAN_OUT)
    src = A.indices[starts[dst] + rng.integers(degrees[dst])]
    reached = np.concatenate([nodes, np.setdiff1d(src, nodes)])
    numbers = np.empty(A.shape[0], np.int64)
    numbers[reached] = np.arange(len(reached))
    return reached, (torch.from_numpy(np.stack([numbers[src], dst])), len(nodes))


class Model(torch.nn.Module):
    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(SAGEConv(*pair) for pair in pairwise(widths))

    def forward(self, x: torch.Tensor, blocks: list[Block]) -> torch.Tensor:
        for layer, (edge_index, destinations) in zip(self.layers, blocks, strict=True):
            x = layer((x, x[:destinations]), edge_index)
            x = x if layer is self.layers[-1] else x.relu()
        return x


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=20_000, help="nodes to generate")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch", type=int, default=256, help="labelled nodes in a step")
    args = parser.parse_args()

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    A, features, labels = communities(args.size, rng)
    x, y = torch.from_numpy(features), torch.from_numpy(labels)
    train, test = np.array_split(rng.permutation(args.size), 2)
    model = Model(WIDTH, WIDTH, CLASSES)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

    for epoch in range(1, args.epochs + 1):
        start, losses = time.perf_counter(), []
        for seeds in np.array_split(rng.permutation(train), max(1, len(train) // args.batch)):
            near, inner = sample(A, seeds, rng)
            far, outer = sample(A, near, rng)
            loss = torch.nn.functional.cross_entropy(model(x[far], [outer, inner]), y[seeds])
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {np.mean(losses):.3f}, {time.perf_counter() - start:.2f} s")

    whole = torch.from_numpy(np.stack(A.nonzero()[::-1])), args.size
    with torch.no_grad():
        right = model(x, [whole, whole]).argmax(1) == y
    print(f"test accuracy {100 * right[test].float().mean():.1f}%")


if __name__ == "__main__":
    main()
