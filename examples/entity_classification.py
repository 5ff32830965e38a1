"""Trains a two-layer RGCN to classify nodes that have no features, and prints its test accuracy."""

import argparse
import pkgutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

# These compute the same function, and start from the same weights for one seed.
LAYERS = {
    "sparsec": "sparsec.torch:RGCNConv",
    "pyg": "torch_geometric.nn:RGCNConv",
    "pyg-fast": "torch_geometric.nn:FastRGCNConv",
}
ARRAYS = ("src", "rel", "dst", "num_nodes", "num_relations", "train_idx", "train_y", "test_idx", "test_y")


@dataclass(frozen=True)
class Task:
    nodes: int
    relations: int
    edge_index: torch.Tensor
    edge_type: torch.Tensor
    train_idx: torch.Tensor
    train_y: torch.Tensor
    test_idx: torch.Tensor
    test_y: torch.Tensor


class Classifier(torch.nn.Module):
    def __init__(self, conv: type[torch.nn.Module], task: Task, hidden: int, bases: int | None) -> None:
        super().__init__()
        self.first = conv(task.nodes, hidden, task.relations, num_bases=bases)
        self.second = conv(hidden, int(task.train_y.max()) + 1, task.relations, num_bases=bases)

    def forward(self, edge_index: torch.Tensor, edge_type: torch.Tensor) -> torch.Tensor:
        return self.second(self.first(None, edge_index, edge_type).relu(), edge_index, edge_type)


def generated(nodes: int, classes: int = 4) -> dict[str, np.ndarray]:
    """A node's class is its number modulo `classes`. Of three relations, the first links within a class."""
    rng = np.random.default_rng(0)
    src, dst = rng.integers(nodes // classes * classes, size=(2, 12 * nodes))
    rel = rng.integers(3, size=len(src))
    dst = np.where(rel == 0, dst - dst % classes + src % classes, dst)
    train, test = np.array_split(rng.permutation(nodes), [nodes * 4 // 5])
    values = src, rel, dst, nodes, 3, train, train % classes, test, test % classes
    return dict(zip(ARRAYS, values, strict=True))


def with_inverse_edges(arrays: dict[str, np.ndarray]) -> Task:
    src, rel, dst, nodes, relations, *labels = (torch.as_tensor(arrays[name]).long() for name in ARRAYS)
    edge_index = torch.stack([torch.cat([src, dst]), torch.cat([dst, src])])
    return Task(int(nodes), 2 * int(relations), edge_index, torch.cat([rel, rel + relations]), *labels)


def show_progress(label: str, done: int, total: int, loss: float) -> None:
    if sys.stderr.isatty():
        line = f"{label} [{'#' * (30 * done // total):30}] {done}/{total}, loss {loss:.4f}"
        print(f"\r\033[K{line if done < total else ''}", end="", file=sys.stderr, flush=True)


def train_and_test(model: Classifier, task: Task, epochs: int, label: str) -> float:
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for epoch in range(epochs):
        optimizer.zero_grad()
        scores = model(task.edge_index, task.edge_type)
        loss = torch.nn.functional.cross_entropy(scores[task.train_idx], task.train_y)
        loss.backward()
        optimizer.step()
        show_progress(label, epoch + 1, epochs, loss.item())
    with torch.no_grad():
        predicted = model(task.edge_index, task.edge_type)[task.test_idx].argmax(1)
    return (predicted == task.test_y).double().mean().item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help=f"an .npz with {', '.join(ARRAYS)}")
    parser.add_argument("--size", type=int, default=2000, help="nodes to generate when there is no file")
    parser.add_argument("--layer", nargs="+", choices=LAYERS, default=["sparsec"], help="whose RGCNConv")
    parser.add_argument("--seed", type=int, default=0, help="of the first run")
    parser.add_argument("--runs", type=int, default=1, help="for each layer, with consecutive seeds")
    parser.add_argument("--epochs", type=int, default=50)
    parser.add_argument("--hidden", type=int, default=16)
    parser.add_argument("--bases", type=int, help="by default each relation has a full weight")
    args = parser.parse_args()

    try:
        convs = {name: pkgutil.resolve_name(LAYERS[name]) for name in args.layer}
        task = with_inverse_edges(np.load(args.file) if args.file else generated(args.size))
    except (ImportError, OSError, KeyError) as error:
        parser.error(str(error))
    print(
        f"{task.nodes} nodes, {task.relations} relations, {len(task.edge_type)} edges with the inverse ones"
    )
    for name, conv in convs.items():
        accuracies = []
        for seed in range(args.seed, args.seed + args.runs):
            torch.manual_seed(seed)
            model, label = Classifier(conv, task, args.hidden, args.bases), f"{name}, seed {seed}"
            start = time.perf_counter()
            accuracies.append(train_and_test(model, task, args.epochs, label))
            print(f"{label}: test accuracy {accuracies[-1]:.1%} in {time.perf_counter() - start:.1f} s")
        if args.runs > 1:
            print(
                f"{name}: mean {np.mean(accuracies):.1%}, standard deviation {np.std(accuracies, ddof=1):.1%}"
            )


if __name__ == "__main__":
    main()
