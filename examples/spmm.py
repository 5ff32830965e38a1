"""A sparse matrix times a dense one, checked and timed against SciPy."""

import argparse
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import sparsec


def load(path: Path) -> sp.csr_array:
    return sp.csr_array(sp.load_npz(path) if path.suffix == ".npz" else scipy.io.mmread(path))


def milliseconds(call: Callable[[], object]) -> float:
    return 1e3 * min(timeit.repeat(call, number=1, repeat=20))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a SciPy .npz or Matrix Market file")
    parser.add_argument("--size", type=int, default=20_000, help="rows to generate when there is no file")
    parser.add_argument("--width", type=int, default=32, help="columns of the dense matrix")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    if args.file:
        A = load(args.file)
    else:
        A = sp.random_array((args.size, args.size), density=min(1, 20 / args.size), format="csr", rng=rng)
    A = A.astype(np.complex64 if A.dtype.kind == "c" else np.float32)
    X = rng.random((A.shape[1], args.width), np.float32)

    spmm = sparsec.compile("Y[i,k] = A[i,j] * X[j,k]", A=A, X=X)

    # Rounding errors scale with the terms of a sum, which can be far larger than the sum itself.
    if not np.all(abs(spmm(A=A, X=X) - A @ X) <= 1e-4 * (abs(A) @ X)):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{A.shape[0]} x {A.shape[1]} with {A.nnz} entries, times {args.width} columns: agrees with SciPy")
    print(f"sparsec {milliseconds(lambda: spmm(A=A, X=X)):9.3f} ms")
    print(f"SciPy   {milliseconds(lambda: A @ X):9.3f} ms")


if __name__ == "__main__":
    main()
