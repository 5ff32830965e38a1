"""What the two RGCN examples share: a graph with typed edges, the layer in SciPy, and the report."""

import argparse
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class Layer:
    A: sp.coo_array  # [relation, target, source], weighted so that each relation takes a mean
    X: Floats  # [node, input feature]
    W: Floats  # [relation, input feature, output feature]


def from_command_line(description: str | None) -> Layer:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "file", nargs="?", type=Path, help="an .npz file of src, rel, dst, num_nodes and num_relations"
    )
    parser.add_argument("--size", type=int, default=10_000, help="nodes to generate when there is no file")
    parser.add_argument("--width", type=int, default=32, help="features of a node")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    if args.file:
        with np.load(args.file) as file:
            src, rel, dst = file["src"], file["rel"], file["dst"]
            nodes, relations = int(file["num_nodes"]), int(file["num_relations"])
    else:
        nodes, relations, edges = args.size, 20, 8 * args.size
        src, rel = rng.integers(nodes, size=edges), rng.integers(relations, size=edges)
        dst = (nodes * rng.random(edges) ** 3).astype(int)  # a few nodes draw many edges

    coordinates = tuple(array.astype(np.int32) for array in (rel, dst, src))
    A = sp.coo_array((np.ones(len(src), np.float32), coordinates), (relations, nodes, nodes))
    A.sum_duplicates()
    _, pair = np.unique(A.coords[0].astype(np.int64) * nodes + A.coords[1], return_inverse=True)
    A.data /= np.bincount(pair, A.data)[pair]
    X = rng.random((nodes, args.width), np.float32)
    return Layer(A, X, rng.random((relations, args.width, args.width), np.float32))


def by_pair(A: sp.coo_array) -> tuple[sp.csr_array, NDArray[np.int32], NDArray[np.int32]]:
    """`A` with a row for each (relation, target) pair that has edges, then those relations and targets."""
    nodes = A.shape[1]
    keys, pair = np.unique(A.coords[0].astype(np.int64) * nodes + A.coords[1], return_inverse=True)
    rows = sp.csr_array((A.data, (pair.astype(np.int32), A.coords[2])), (len(keys), nodes))
    return rows, (keys // nodes).astype(np.int32), (keys % nodes).astype(np.int32)


def with_scipy(layer: Layer) -> Callable[[], Floats]:
    """Aggregate for each pair, multiply for each relation, and add the pairs up by target."""
    rows, relation, target = by_pair(layer.A)
    pairs = len(target)
    collect = sp.csr_array((np.ones(pairs, np.float32), (target, np.arange(pairs))), (len(layer.X), pairs))
    bounds = np.searchsorted(relation, np.arange(len(layer.W) + 1))

    def run() -> Floats:
        means = rows @ layer.X
        messages = np.empty_like(means)
        for weights, start, stop in zip(layer.W, bounds[:-1], bounds[1:], strict=True):
            np.matmul(means[start:stop], weights, out=messages[start:stop])
        return collect @ messages

    return run


def report(layer: Layer, with_sparsec: Callable[[], Floats]) -> None:
    """Check `with_sparsec` against SciPy, and print both times."""
    reference = with_scipy(layer)
    ours = with_sparsec()
    # Timed before SciPy's first call, after which the idle threads of BLAS spin for a while.
    seconds = min(timeit.repeat(with_sparsec, number=1, repeat=10))
    if not np.allclose(ours, reference(), rtol=1e-3):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{len(layer.X)} nodes, {len(layer.W)} relations, {layer.A.nnz} edges: agrees with SciPy")
    print(f"sparsec {1e3 * seconds:9.3f} ms")
    print(f"SciPy   {1e3 * min(timeit.repeat(reference, number=1, repeat=10)):9.3f} ms")
