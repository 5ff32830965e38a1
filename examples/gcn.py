"""A graph convolution (GCN) and its gradients, without PyTorch. Checked and timed against SciPy."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import sparsec

NORMALISE = """
    scale[i] = 1 / sqrt(sum(j, A[i,j]))
    N[i,j] = scale[i] * A[i,j] * scale[j]
"""
LAYER = "Y[i,o] = relu(sum(j, f, N[i,j] * X[j,f] * W[f,o]) + b[o])"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a square matrix: SciPy .npz or Matrix Market")
    parser.add_argument("--size", type=int, default=20_000, help="nodes to generate when there is no file")
    args = parser.parse_args()

    rng = np.random.default_rng(0)
    links = (
        sparsec.load(args.file)
        if args.file
        else sp.random_array((args.size,) * 2, density=min(1, 8 / args.size), rng=rng)
    )
    nodes = links.shape[0]
    A = abs(sp.csr_array(links)) + sp.eye_array(nodes)
    X, W, b, dY = (rng.standard_normal(shape) for shape in [(nodes, 32), (32, 16), 16, (nodes, 16)])

    N = sparsec.evaluate(NORMALISE, A=A)
    layer = sparsec.compile(LAYER, N=N, X=X, W=W, b=b).bind(N=N)

    def with_sparsec() -> list[np.ndarray]:
        return [layer(X=X, W=W, b=b), *layer.vjp(dY, X=X, W=W, b=b, wrt=["X", "W", "b"]).values()]

    scale = sp.diags_array(A.sum(axis=1) ** -0.5)
    M = scale @ A @ scale

    def with_scipy() -> list[np.ndarray]:
        Y = np.maximum(M @ (X @ W) + b, 0)
        passed = dY * (Y > 0)
        spread = M.T @ passed
        return [Y, spread @ W.T, X.T @ spread, passed.sum(axis=0)]

    if not all(map(np.allclose, with_sparsec(), with_scipy())):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{nodes} nodes, {A.nnz} edges, forward and backward: agrees with SciPy")
    for name, call in ("sparsec", with_sparsec), ("SciPy", with_scipy):
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=5)):9.3f} ms")


if __name__ == "__main__":
    main()
