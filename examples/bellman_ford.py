"""Shortest paths as a min-plus scan over the stored edges, checked against SciPy's Dijkstra."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.csgraph import dijkstra

import sparsec

# A[i,j] is the length of the edge from i to j. Without `where`, a missing edge would have length 0.
PROGRAM = """
    D[0,j] = start[j]
    D[t+1,j] = minimum(D[t,j], min(i, D[t,i] + A[i,j] where stored(A[i,j])))
    distance[j] = D[-1,j]
"""
STEPS_PER_CALL = 8


def distances(relax: sparsec.Kernel, nodes: int, source: int) -> NDArray[np.float64]:
    """A scan has a fixed length, so it is repeated until nothing changes."""
    known = np.full(nodes, np.inf)
    known[source] = 0
    while not np.array_equal(shorter := relax(start=known), known):
        known = shorter
    return known


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a square matrix: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=20_000, help="nodes to generate when there is no file")
    parser.add_argument("--source", type=int, default=0)
    args = parser.parse_args()

    if args.file:
        A = sp.load_npz(args.file) if args.file.suffix == ".npz" else scipy.io.mmread(args.file)
    else:
        A = sp.random_array((args.size, args.size), density=min(1, 8 / args.size), rng=0)
    A = abs(sp.csr_array(A)).astype(np.float64)
    nodes = A.shape[0]

    relax = sparsec.compile(PROGRAM, A=A, sizes={"t": STEPS_PER_CALL}).bind(A=A)

    found = distances(relax, nodes, args.source)
    if not np.allclose(found, dijkstra(A, indices=args.source), rtol=1e-9, atol=0):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{nodes} nodes, {A.nnz} edges, {np.isfinite(found).sum()} nodes reached: agrees with SciPy")
    calls = {
        "sparsec": lambda: distances(relax, nodes, args.source),
        "SciPy": lambda: dijkstra(A, indices=args.source),
    }
    for name, call in calls.items():
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=5)):9.3f} ms")


if __name__ == "__main__":
    main()
