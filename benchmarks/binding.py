"""What `bind` costs once its kernels are compiled, in plain calls of SpMV."""

import math
import statistics
import timeit
from typing import Any

import numpy as np
import report
import scipy.sparse as sp
from contenders import Call
from inputs import Input, canonical, values
from latency import SPMV
from numpy.typing import NDArray
from race import Settings

import sparsec

CALLS_PER_TURN = 20
BLOCK = 3
SYMMETRIC_SCALE = 4
DRAINING = 8  # bindings that use up the memory which earlier ones have freed


def _in_blocks(source: Input) -> sp.csr_array:
    """Each entry of a smaller input becomes a full block, which the format does not tell."""
    return canonical(sp.kron(source.tenfold()[0].matrix(), np.ones((BLOCK, BLOCK)), "csr"))


def _symmetric(rows: int) -> sp.csr_array:
    """A mesh with 49 entries a row. At the usual scale, it outgrows the caches."""
    stencil = Input("stencil", SYMMETRIC_SCALE * rows).matrix()
    wide = stencil @ stencil @ stencil
    return canonical(wide + wide.T)


def _copy_seconds(A: sp.csr_array, turns: int) -> float:
    """Of its arrays, into memory that has been used before. No binding can cost less."""
    pairs = [(array.copy(), array) for array in (A.indptr, A.indices, A.data)]
    return statistics.median(timeit.repeat(lambda: [np.copyto(*p) for p in pairs], number=1, repeat=turns))


def _first_binding(kernel: sparsec.Kernel, A: sp.csr_array, x: NDArray[Any], turns: int) -> float:
    """While the earlier bindings live on, each has to take fresh pages."""
    kept: list[sparsec.Kernel] = []

    def call() -> None:
        kept.append(kernel.bind(A=A))
        kept[-1](x=x)

    return statistics.median(timeit.repeat(call, number=1, repeat=DRAINING + turns)[DRAINING:])


def _row(name: str, A: sp.csr_array, turns: int) -> list[str]:
    x = values(A.shape[1], dtype=A.dtype)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    bound_kernel = kernel.bind(A=A)
    # A binding is timed with its first call, so that work which is put off until then counts.
    calls: list[tuple[Call, int]] = [
        (lambda: kernel(A=A, x=x), CALLS_PER_TURN),
        (lambda: bound_kernel(x=x), CALLS_PER_TURN),
        (lambda: kernel.bind(A=A)(x=x), 1),
    ]
    for call, _ in calls * 2:  # a second call may compile other kernels than the first
        np.testing.assert_allclose(call(), A @ x)
    rounds = [[timeit.timeit(call, number=count) / count for call, count in calls] for _ in range(turns)]
    plain, bound, first = map(statistics.median, zip(*rounds, strict=True))
    bind, fresh = (max(both - bound, 0) for both in (first, _first_binding(kernel, A, x, turns)))
    paid = str(math.ceil(bind / (plain - bound))) if bound < plain else "never"
    times = (f"{1e3 * each:.3f}" for each in (plain, bound, bind))
    return [name, *times, *(f"{cost / plain:.1f}" for cost in (_copy_seconds(A, turns), bind, fresh)), paid]


def run(settings: Settings) -> bool:
    times = ["plain (ms)", "bound (ms)", "bind (ms)"]
    rows = [["binding", *times, "copy / plain", "bind / plain", "on fresh pages", "calls until it pays"]]
    rows += (_row(source.name, source.matrix(), settings.turns) for source in settings.sources)
    rows += (_row(f"{s.name} in blocks", _in_blocks(s), settings.turns) for s in settings.sources[:2])
    rows.append(_row("symmetric", _symmetric(settings.rows), settings.turns))
    print(report.table(rows), flush=True)
    return False  # a wrong result raises
