"""k-means on the TF-IDF rows of word counts, as one program. Checked and timed against SciPy."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import norm

import sparsec

# X[i,j] counts word j in document i. The distances are written over all words, but cost only the stored ones.
# A cluster that loses all its documents keeps its centre.
PROGRAM = """
    idf[j] = log((1 + size(i)) / (1 + sum(i, X[i,j] > 0))) + 1
    T[i,j] = X[i,j] * idf[j] / sqrt(sum(k, (X[i,k] * idf[k]) ** 2))
    C[c,j] = mean(i, T[i,j] where label[i] == c)
    moved = 1
    steps = 0
    while (moved > 0) & (steps < limit):
        nearest[i] = argmin(c, sum(j, (T[i,j] - C[c,j]) ** 2))
        moved = sum(i, nearest[i] != label[i])
        label[i] = nearest[i]
        C[c,j] := mean(i, T[i,j] where label[i] == c) where any(i, label[i] == c)
        steps += 1
"""
WORDS, WORDS_PER_DOCUMENT = 5000, 60


def documents(count: int, topics: int, rng: np.random.Generator) -> sp.csr_array:
    """A third of a document's words are its topic's own, and the rest are anyone's."""
    shape, own = (count, WORDS_PER_DOCUMENT), max(1, WORDS // (10 * topics))
    topical = rng.integers(topics, size=(count, 1)) * own + rng.integers(own, size=shape)
    words = np.where(rng.random(shape) < 1 / 3, topical % WORDS, rng.integers(WORDS, size=shape))
    places = np.arange(count).repeat(WORDS_PER_DOCUMENT), words.ravel()
    return sp.csr_array((np.ones(words.size), places), shape=(count, WORDS))


def with_sparsec(X: sp.csr_array, label: NDArray, clusters: int, limit: int) -> tuple[NDArray, NDArray, int]:
    options = {"sizes": {"c": clusters}, "outputs": ["label", "C", "steps"]}
    return sparsec.evaluate(PROGRAM, X=X, label=label, limit=limit, **options)


def with_scipy(X: sp.csr_array, label: NDArray, clusters: int, limit: int) -> tuple[NDArray, NDArray]:
    count = X.shape[0]
    T = X @ sp.diags_array(np.log((1 + count) / (1 + (X > 0).sum(axis=0))) + 1)
    lengths = norm(T, axis=1)
    T = sp.diags_array(1 / np.where(lengths > 0, lengths, 1)) @ T

    def centres(label: NDArray, old: NDArray) -> NDArray[np.float64]:
        members = sp.csr_array((np.ones(count), (label, np.arange(count))), shape=(clusters, count))
        sizes = members.sum(axis=1)[:, None]
        return np.divide((members @ T).toarray(), sizes, out=old, where=sizes > 0)

    C = centres(label, np.zeros((clusters, X.shape[1])))
    for _ in range(limit):
        before, label = label, ((C**2).sum(axis=1) - 2 * (T @ C.T)).argmin(axis=1)
        C = centres(label, C)
        if np.array_equal(label, before):
            break
    return label, C


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="documents by words: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=20_000, help="rows to generate when there is no file")
    parser.add_argument("--clusters", type=int, default=8)
    parser.add_argument("--steps", type=int, default=50, help="the most passes to make")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    X = sparsec.load(args.file, format="csr") if args.file else documents(args.size, args.clusters, rng)
    X = abs(X).astype(np.float64)
    X.eliminate_zeros()
    if not 1 <= args.clusters <= X.shape[0]:
        parser.error(f"--clusters must be from 1 to {X.shape[0]}, the number of documents")
    problem = X, rng.permutation(X.shape[0]) % args.clusters, args.clusters, args.steps

    (label, C, steps), (their_label, their_C) = with_sparsec(*problem), with_scipy(*problem)
    if not np.array_equal(label, their_label) or not np.allclose(C, their_C, rtol=1e-9, atol=0):
        raise SystemExit("sparsec and SciPy disagree")
    sizes = np.bincount(label, minlength=args.clusters).tolist()
    print(f"{X.shape[0]} documents, {steps} passes, clusters of {sizes}: agrees with SciPy")
    for name, call in ("sparsec", lambda: with_sparsec(*problem)), ("SciPy", lambda: with_scipy(*problem)):
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=3)):9.3f} ms")


if __name__ == "__main__":
    main()
