"""Item-to-item recommendations from each item's nearest neighbours, checked and timed against SciPy."""

import argparse
import timeit
from itertools import pairwise
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import norm

import sparsec

# R[u,i] is user u's rating of item i. S keeps each item's nearest others by cosine, and `best` each user's
# highest scores among the items that they have not rated. Neither product is ever stored whole.
PROGRAM = """
    N[u,i] = R[u,i] / sqrt(sum(v, R[v,i] ** 2))
    S[i,j] = topk(j, neighbours, sum(u, N[u,i] * N[u,j]) where j != i)
    best[u,j] = topk(j, count, sum(i, R[u,i] * S[i,j]) where ~stored(R[u,j]))
"""
RATINGS_PER_USER = 20


def ratings(users: int, rng: np.random.Generator) -> sp.csr_array:
    """Each user rates items near a taste of their own."""
    items = max(50, users // 10)
    near = rng.integers(items, size=(users, 1)) + rng.normal(0, 100, (users, RATINGS_PER_USER)).astype(int)
    places = np.arange(users).repeat(RATINGS_PER_USER), near.ravel() % items
    return sp.csr_array((rng.uniform(1, 5, near.size), places), shape=(users, items))


def largest(A: sp.csr_array, count: int) -> sp.csr_array:
    """The largest entries of each row."""
    A = A.copy()
    for start, end in pairwise(A.indptr):
        row = A.data[start:end]
        row[np.argsort(-row)[count:]] = 0
    A.eliminate_zeros()
    return A


def cosines(R: sp.csr_array) -> sp.csr_array:
    lengths = norm(R, axis=0)
    N = R @ sp.diags_array(1 / np.where(lengths > 0, lengths, 1))
    S = (N.T @ N).tocsr()
    return S - sp.diags_array(S.diagonal())


def scores(R: sp.csr_array, S: sp.csr_array) -> sp.csr_array:
    everything = R @ S
    return everything - everything * (R != 0)


def is_top(found: sp.csr_array, whole: sp.csr_array, count: int) -> bool:
    """Rounding may break a tie either way, so any entries will do that add up to as much as the largest."""
    are_entries = abs(found - whole * (found != 0)).max() <= 1e-9 * whole.max()
    are_few = (found != 0).sum(axis=1).max() <= count
    are_largest = np.allclose(found.sum(axis=1), largest(whole, count).sum(axis=1), rtol=1e-9, atol=0)
    return are_entries and are_few and are_largest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="users by items: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=20_000, help="users to generate when there is no file")
    parser.add_argument("--neighbours", type=int, default=20, help="similar items to keep for each item")
    parser.add_argument("--count", type=int, default=5, help="items to recommend to each user")
    args = parser.parse_args()

    R = sparsec.load(args.file, format="csr") if args.file else ratings(args.size, np.random.default_rng(0))
    R = abs(R).astype(np.float64)
    R.eliminate_zeros()
    operands = {"R": R, "neighbours": args.neighbours, "count": args.count}
    options = {"outputs": ["S", "best"]}

    S, best = sparsec.evaluate(PROGRAM, operands, **options)
    if not is_top(S, cosines(R), args.neighbours) or not is_top(best, scores(R, S), args.count):
        raise SystemExit("sparsec and SciPy disagree")
    first = best[[0]].nonzero()[1].tolist()
    print(f"{R.shape[0]} users, {R.nnz} ratings, user 0 is offered {first}: agrees with SciPy")
    calls = {
        "sparsec": lambda: sparsec.evaluate(PROGRAM, operands, **options),
        "SciPy": lambda: largest(scores(R, largest(cosines(R), args.neighbours)), args.count),
    }
    for name, call in calls.items():
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=3)):9.3f} ms")


if __name__ == "__main__":
    main()
