"""PageRank as a scan: all iterations are one call into C. Checked and timed against SciPy."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import NDArray

import sparsec

# A[i,j] is the weight of the link from i to j. A page without links shares its rank with all pages.
PROGRAM = """
    degree[i] = sum(j, A[i,j])
    R[0,j] = uniform[j]
    share[i] = R[t,i] / degree[i] where degree[i] > 0
    lost = sum(i, R[t,i] where degree[i] == 0)
    R[t+1,j] = d * A[i,j] * share[i] + (d * lost + 1 - d) * uniform[j]
    rank[j] = R[-1,j]
"""
DAMPING = 0.85


def with_scipy(A: sp.csr_array, steps: int) -> NDArray[np.float64]:
    pages, degree, incoming = A.shape[0], A.sum(axis=1), A.T
    dangling = degree == 0
    scale = np.divide(1, degree, out=np.zeros(pages), where=~dangling)
    rank = np.full(pages, 1 / pages)
    for _ in range(steps):
        rank = DAMPING * (incoming @ (rank * scale)) + (DAMPING * rank[dangling].sum() + 1 - DAMPING) / pages
    return rank


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a square matrix: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=20_000, help="pages to generate when there is no file")
    parser.add_argument("--steps", type=int, default=30)
    args = parser.parse_args()

    if args.file:
        A = sp.load_npz(args.file) if args.file.suffix == ".npz" else scipy.io.mmread(args.file)
    else:
        A = sp.random_array((args.size, args.size), density=min(1, 5 / args.size), rng=0)
    A = abs(sp.csr_array(A)).astype(np.float64)
    uniform = np.full(A.shape[0], 1 / A.shape[0])

    kernel = sparsec.compile(PROGRAM, A=A, uniform=uniform, d=DAMPING, sizes={"t": args.steps})
    pagerank = kernel.bind(A=A, uniform=uniform)

    rank = pagerank(d=DAMPING)
    if not np.allclose(rank, with_scipy(A, args.steps), rtol=1e-9, atol=0):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{A.shape[0]} pages, {A.nnz} links, page {rank.argmax()} ranks first: agrees with SciPy")
    for name, call in ("sparsec", lambda: pagerank(d=DAMPING)), ("SciPy", lambda: with_scipy(A, args.steps)):
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=5)):9.3f} ms")


if __name__ == "__main__":
    main()
