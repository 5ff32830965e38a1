"""Connected components and shortest paths as loops that end when nothing changes, checked against SciPy."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components, dijkstra

import sparsec

# A[i,j] is the length of the edge between i and j. Each node takes the lowest label beside it, and then that
# label's own label, which shortens long chains. In the end a component's label is its lowest node.
COMPONENTS = """
    label[i] = i
    changed = 1
    while changed:
        lowest[i] = minimum(label[i], min(j, label[j] where stored(A[i,j])))
        changed = any(i, lowest[i] != label[i])
        label[i] = lowest[lowest[i]]
"""
# Only the nodes that came closer in one pass offer their edges in the next.
PATHS = """
    distance[i] = 0 if i == source else inf
    closer[i] = i == source
    while any(i, closer[i]):
        offer[j] = min(i, distance[i] + A[i,j] where closer[i] & stored(A[i,j]))
        closer[j] = offer[j] < distance[j]
        distance[j] min= offer[j]
"""


def with_sparsec(A: sp.csr_array, source: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    return sparsec.evaluate(COMPONENTS, A=A), sparsec.evaluate(PATHS, A=A, source=source)


def with_scipy(A: sp.csr_array, source: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    _, component = connected_components(A, directed=False)
    _, lowest = np.unique(component, return_index=True)
    return lowest[component], dijkstra(A, indices=source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a square matrix: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=100_000, help="nodes to generate when there is no file")
    parser.add_argument("--source", type=int, help="by default, the node with the most edges")
    args = parser.parse_args()

    if args.file:
        A = sparsec.load(args.file, format="csr")
    else:
        A = sp.random_array((args.size, args.size), density=min(1, 2 / args.size), format="csr", rng=0)
    A = abs(A).astype(np.float64)
    A = A.maximum(A.T)
    nodes = A.shape[0]
    source = int(np.diff(A.indptr).argmax()) if args.source is None else args.source
    if not 0 <= source < nodes:
        parser.error(f"--source must be from 0 to {nodes - 1}")

    (label, distance), (their_label, their_distance) = with_sparsec(A, source), with_scipy(A, source)
    if not np.array_equal(label, their_label) or not np.allclose(distance, their_distance, rtol=1e-9, atol=0):
        raise SystemExit("sparsec and SciPy disagree")
    components, reached = len(np.unique(label)), np.isfinite(distance).sum()
    print(f"{nodes} nodes, {components} components, {reached} reached from {source}: agrees with SciPy")
    for name, call in ("sparsec", lambda: with_sparsec(A, source)), ("SciPy", lambda: with_scipy(A, source)):
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=3)):9.3f} ms")


if __name__ == "__main__":
    main()
