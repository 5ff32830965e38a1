"""A sparse matrix, stored as one file for each block of rows, times a dense one, on Dask."""

import argparse
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import scipy.sparse as sp

import sparsec


def generate(folder: Path, size: int, count: int = 8) -> list[Path]:
    paths = [folder / f"rows{number}.npz" for number in range(count)]
    for number, (path, rows) in enumerate(zip(paths, np.array_split(np.arange(size), count), strict=True)):
        block = sp.random_array((len(rows), size), density=min(1, 20 / size), format="csr", rng=number)
        sp.save_npz(path, block, compressed=False)
    return paths


def load(path: Path) -> sp.csr_array:
    return sp.csr_array(sp.load_npz(path), dtype=np.float64)


def lazy_block(path: Path) -> da.Array:
    """Only the shape is read here. A worker reads the entries."""
    with np.load(path) as file:
        shape = tuple(file["shape"].tolist())
    return da.from_delayed(dask.delayed(load)(path.resolve()), shape, meta=sp.csr_array((0, 0)))


def main(stack: ExitStack) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="SciPy .npz files of real values, top rows first")
    parser.add_argument("--size", type=int, default=100_000, help="rows to generate when there are no files")
    parser.add_argument("--width", type=int, default=32, help="columns of the dense matrix")
    parser.add_argument("--workers", type=int, help="processes of a local cluster; by default, threads run")
    args = parser.parse_args()

    paths = args.files or generate(Path(stack.enter_context(tempfile.TemporaryDirectory())), args.size)
    if args.workers:
        from distributed import Client

        stack.enter_context(Client(n_workers=args.workers, host="127.0.0.1", dashboard_address=None))

    A = da.concatenate([lazy_block(path) for path in paths])
    X = da.random.default_rng(0).random((A.shape[1], args.width), chunks=-1)
    Y = sparsec.einsum("ij,jk->ik", A, X)  # lazy, with a chunk for each file

    start = time.perf_counter()
    computed = Y.compute()
    seconds = time.perf_counter() - start

    dense = X.compute()
    for path, rows in zip(paths, np.split(computed, np.cumsum(A.chunks[0])[:-1]), strict=True):
        block = load(path)
        # Rounding errors scale with the terms of a sum, which can be far larger than the sum itself.
        if not np.all(abs(rows - block @ dense) <= 1e-12 * (abs(block) @ dense)):
            raise SystemExit(f"sparsec and SciPy disagree on {path}")
    print(f"{A.shape[0]} x {A.shape[1]} in {len(paths)} files, times {args.width} columns: agrees with SciPy")
    print(f"{1e3 * seconds:.0f} ms, with reading the files and compiling")


if __name__ == "__main__":
    with ExitStack() as resources:
        main(resources)
