"""The Poisson equation by finite elements and CG with an ILU(0) preconditioner, checked against SciPy."""

import argparse
import timeit
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray
from scipy.sparse.linalg import spsolve

import sparsec

# Triangle e has the nodes t[e,a], at the points p. Its stiffness is the products of its sides, over 4 areas.
# The equation is -div grad u = f, with u = 0 at the fixed nodes.
ASSEMBLE = """
    side[e,a,d] = p[t[e, (a + 2) % 3], d] - p[t[e, (a + 1) % 3], d]
    area[e] = abs(side[e,0,0] * side[e,1,1] - side[e,0,1] * side[e,1,0]) / 2
    A[t[e,a], t[e,b]] = side[e,a,d] * side[e,b,d] / (4 * area[e])
    A[i,j] := (i == j) where fixed[i] | fixed[j]
    load[t[e,a]] = f[t[e,a]] * area[e] / 3
    load[i] := 0 where fixed[i]
"""
# F holds both factors on A's pattern: L, whose diagonal is 1, below the diagonal, and U in the rest.
SOLVE = """
    for i, j: F[i,j] = (
        (A[i,j] - sum(k, F[i,k] * F[k,j] where (k < i) & (k < j))) / (F[j,j] if j < i else 1)
        where stored(A[i,j])
    )
    u[i] = 0
    p[i] = 0
    r[i] = load[i]
    rz = 1
    steps = 0
    goal = tolerance ** 2 * sum(i, load[i] ** 2)
    while sum(i, r[i] ** 2) > goal:
        for i: y[i] = r[i] - sum(j, F[i,j] * y[j] where j < i)
        for reversed(i): z[i] = (y[i] - sum(j, F[i,j] * z[j] where j > i)) / F[i,i]
        before = rz
        rz = r[i] * z[i]
        p[i] = z[i] + rz / before * p[i]
        q[i] = A[i,j] * p[j]
        alpha = rz / sum(i, p[i] * q[i])
        u[i] += alpha * p[i]
        r[i] -= alpha * q[i]
        steps += 1
"""


def unit_square(nodes: int) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.bool_]]:
    """The points, triangles and boundary of a mesh of about that many nodes."""
    side = max(3, round(nodes**0.5))
    grid = np.mgrid[:side, :side].reshape(2, -1).T
    fixed = ((grid == 0) | (grid == side - 1)).any(axis=1)
    # Off a regular grid, no two triangles are alike.
    shift = np.random.default_rng(0).uniform(-0.2, 0.2, grid.shape) * ~fixed[:, None]
    corners = np.flatnonzero((grid < side - 1).all(axis=1))
    triangles = corners[:, None, None] + np.array([[0, side, side + 1], [0, side + 1, 1]])
    return (grid + shift) / (side - 1), triangles.reshape(-1, 3), fixed


def with_sparsec(p: NDArray, t: NDArray, fixed: NDArray, f: NDArray) -> tuple[NDArray[np.float64], int]:
    shapes = {"A": (len(p), len(p)), "load": (len(p),)}
    A, load = sparsec.evaluate(
        ASSEMBLE, p=p, t=t, fixed=fixed, f=f, shapes=shapes, formats={"A": "csr"}, outputs=["A", "load"]
    )
    return sparsec.evaluate(SOLVE, A=A, load=load, tolerance=1e-10, outputs=["u", "steps"])


def with_scipy(p: NDArray, t: NDArray, fixed: NDArray, f: NDArray) -> NDArray[np.float64]:
    """SciPy has no ILU(0), so this solves directly. The stiffness comes from the gradients of the basis."""
    corners = np.dstack([np.ones(t.shape), p[t]])
    area, gradients = abs(np.linalg.det(corners)) / 2, np.linalg.inv(corners)[:, 1:]
    stiffness = np.einsum("e,eda,edb->eab", area, gradients, gradients)
    places = t.repeat(3, axis=1).ravel(), np.tile(t, 3).ravel()
    A = sp.csr_array((stiffness.ravel(), places), shape=(len(p), len(p)))
    load = f * np.bincount(t.ravel(), area.repeat(3) / 3, len(p))
    u = np.zeros(len(p))
    u[~fixed] = spsolve(A[~fixed][:, ~fixed], load[~fixed])
    return u


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path, help="a NumPy .npz of points, triangles and fixed")
    parser.add_argument("--size", type=int, default=40_000, help="nodes to generate when there is no file")
    args = parser.parse_args()

    if args.file:
        with np.load(args.file) as mesh:
            p, t, fixed = mesh["points"].astype(np.float64), mesh["triangles"], mesh["fixed"].astype(bool)
    else:
        p, t, fixed = unit_square(args.size)
    problem = p, t, fixed, np.ones(len(p))

    u, steps = with_sparsec(*problem)
    if not np.allclose(u, with_scipy(*problem), rtol=0, atol=1e-7 * abs(u).max()):
        raise SystemExit("sparsec and SciPy disagree")
    print(f"{len(p)} nodes, {len(t)} triangles, {steps} steps of CG, peak {u.max():.4f}: agrees with SciPy")
    for name, call in ("sparsec", lambda: with_sparsec(*problem)), ("SciPy", lambda: with_scipy(*problem)):
        print(f"{name:7} {1e3 * min(timeit.repeat(call, number=1, repeat=3)):9.3f} ms")


if __name__ == "__main__":
    main()
