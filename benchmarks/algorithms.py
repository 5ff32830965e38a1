"""Whole algorithms as one call, against the usual way to run each with SciPy."""

from collections.abc import Callable
from typing import Any

import numpy as np
import report
import scipy.sparse as sp
from contenders import OURS, REFERENCE
from inputs import Input, canonical, values
from race import Settings, race
from scipy.sparse.csgraph import dijkstra
from scipy.sparse.linalg import cg, spsolve_triangular
from worker import started
from workloads import Operands, UnsuitableInputError, Workload

Call = Callable[[], Any]
SWEEP = "x[i] = (b[i] - sum(j, A[i,j] * x[j] where j != i)) / A[i,i]"
GRADIENTS = """
    x[i] = 0 * b[i]; r[i] = b[i]; p[i] = b[i]; rr = b[i] * b[i]; goal = 1e-16 * rr
    while rr > goal:
        q[i] = A[i,j] * p[j]
        step = rr / sum(i, p[i] * q[i])
        x[i] += step * p[i]; r[i] -= step * q[i]
        before = rr; rr = r[i] * r[i]
        p[i] = r[i] + rr / before * p[i]
    solution[i] = x[i]
"""
RANKS = """
    degree[j] = sum(i, A[i,j]); p[i] = b[i]; moved = inf
    while moved > 1e-8 * size:
        q[i] = 0.85 * A[i,j] * (p[j] / degree[j]) + 0.15 * b[i]
        moved = sum(i, abs(q[i] - p[i]))
        p[i] = q[i]
"""
SEARCH = """
    new[i] = i == source; hops[i] = int64(new[i]); depth = 1
    while any(i, new[i]):
        depth += 1
        new[j] = any(i, new[i] & stored(A[i,j])) where hops[j] == 0
        hops[j] += depth * new[j]
"""


def _undirected(source: Input) -> sp.csr_array:
    A = source.matrix()
    if A.shape[0] != A.shape[1]:
        raise UnsuitableInputError("it is not square")
    return canonical(A + A.T)


def _system(source: Input) -> Operands:
    """Symmetric, and diagonally dominant by a little."""
    S = _undirected(source)
    return {"A": canonical(sp.diags_array(1.05 * S.sum(1) + 1) - S), "b": values(S.shape[0], dtype=float)}


def _lower_system(source: Input) -> Operands:
    system = _system(source)
    return system | {"A": canonical(sp.tril(system["A"]))}


def _walk(source: Input) -> Operands:
    A = _undirected(source)
    return {"A": A, "b": values(A.shape[0], dtype=float), "size": float(A.shape[0])}


def _graph(source: Input) -> Operands:
    return {"A": _undirected(source), "source": 0}


def _factors(source: Input) -> Operands:
    A = source.matrix()
    if (np.bincount(A.indices).astype(float) ** 2).sum() > 2e8:
        raise UnsuitableInputError("SciPy would have to store too large a product")
    return {"A": A, "B": canonical(A.T)}


def _solve(operands: Operands) -> Call:
    return lambda: spsolve_triangular(operands["A"], operands["b"])


def _sweep_twice(operands: Operands) -> Call:
    A, b = operands["A"], operands["b"]
    lower, upper = sp.tril(A, format="csr"), sp.triu(A, format="csr")

    def call() -> Any:
        x = spsolve_triangular(lower, b)
        return x + spsolve_triangular(upper, b - A @ x, lower=False)

    return call


def _iterate(operands: Operands) -> Call:
    return lambda: cg(operands["A"], operands["b"], rtol=1e-8)[0]


def _rank(operands: Operands) -> Call:
    A, b = operands["A"], operands["b"]

    def call() -> Any:
        p, moved, weights = b, np.inf, 0.85 / np.maximum(A.sum(0), 1e-300)
        while moved > 1e-8 * len(b):
            before, p = p, A @ (weights * p) + 0.15 * b
            moved = abs(p - before).sum()
        return p

    return call


def _search(operands: Operands) -> Call:
    return lambda: np.nan_to_num(dijkstra(operands["A"], indices=0, unweighted=True) + 1, posinf=0)


def _nearest(operands: Operands) -> Call:
    def call() -> Any:
        C = operands["A"] @ operands["B"]
        for row in np.split(C.data, C.indptr[1:-1]):
            if len(row) > 10:
                row[row < np.partition(row, -10)[-10]] = 0
        C.eliminate_zeros()
        return C

    return call


ALGORITHMS = {
    "triangular solve": Workload("", f"for i: {SWEEP.replace('!=', '<')}", _lower_system, in_scipy=_solve),
    "symmetric Gauss-Seidel": Workload(
        "", f"for i: {SWEEP}; for reversed(i): {SWEEP}", _system, in_scipy=_sweep_twice
    ),
    "conjugate gradients": Workload("", GRADIENTS, _system, in_scipy=_iterate),
    "PageRank": Workload("", RANKS, _walk, in_scipy=_rank),
    "breadth-first search": Workload("", SEARCH, _graph, in_scipy=_search),
    "ten nearest": Workload(
        "", "R[i,k] = topk(k, 10, sum(j, A[i,j] * B[j,k]))", _factors, "B", in_scipy=_nearest
    ),
}


def run(settings: Settings) -> bool:
    results, failed = {}, False
    with started(REFERENCE, *OURS) as workers:
        for name, workload in ALGORITHMS.items():
            heats = (race(name, workers, workload, source, settings.turns) for source in settings.sources)
            results[name] = [heat for heat in heats if heat]
            failed |= report.failures(name, results[name])
            print(report.details(name, results[name]), flush=True)
    print(report.summary(results, "speed-up over SciPy"), flush=True)
    return failed
