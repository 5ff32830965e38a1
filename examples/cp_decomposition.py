"""The CP decomposition of a sparse tensor of order 3, by alternating least squares on MTTKRP kernels."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import sparsec

# For each factor, the product of the tensor with the other two.
MTTKRP = {
    "U": "M[i,r] = T[i,j,k] * V[j,r] * W[k,r]",
    "V": "M[j,r] = T[i,j,k] * U[i,r] * W[k,r]",
    "W": "M[k,r] = T[i,j,k] * U[i,r] * V[j,r]",
}


def generated(size: int, rank: int, rng: np.random.Generator) -> sp.coo_array:
    """A sum of `rank` outer products of sparse vectors, so a perfect fit exists."""
    U, V, W = (sp.random_array((size, rank), density=min(1, 20 / size), rng=rng) for _ in range(3))
    return sparsec.einsum("ir,jr,kr->ijk", U, V, W, format="coo")


def fits(T: sp.coo_array, factors: dict[str, np.ndarray]) -> Iterator[float]:
    """Improve `factors` in place, and after each sweep yield 1 - |T - model| / |T|."""
    # Binding repacks T once for each of the three orders in which it is read.
    kernels = {name: sparsec.compile(text, T=T).bind(T=T) for name, text in MTTKRP.items()}
    squared = sparsec.einsum("ijk,ijk", T, T)
    while True:
        for name, kernel in kernels.items():
            others = {other: F for other, F in factors.items() if other != name}
            M, gram = kernel(others), np.prod([F.T @ F for F in others.values()], axis=0)
            F = factors[name] = M @ np.linalg.pinv(gram)
        error = squared - 2 * np.sum(M * F) + np.sum(gram * (F.T @ F))
        yield 1 - np.sqrt(max(error, 0) / squared)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a sparse tensor of order 3: .tns or .npz")
    parser.add_argument("--size", type=int, default=2000, help="the extent to generate when there is no file")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--sweeps", type=int, default=20)
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    # With spare components, a random start rarely misses one of those that were planted.
    T = sparsec.load(args.file) if args.file else generated(args.size, max(1, args.rank // 2), rng)
    if T.ndim != 3:
        parser.error(f"{args.file} has order {T.ndim}, not 3")
    factors = {
        name: rng.standard_normal((size, args.rank)) for name, size in zip(MTTKRP, T.shape, strict=True)
    }
    print(f"{' x '.join(map(str, T.shape))} with {T.nnz} entries, at rank {args.rank}")
    for sweep, fit in zip(range(1, args.sweeps + 1), fits(T, factors), strict=False):
        print(f"sweep {sweep}: fit {fit:.4f}")


if __name__ == "__main__":
    main()
