"""What `bind` costs once its kernels are compiled, in plain calls of SpMV."""

import math
import statistics
import timeit

import numpy as np
import report
from contenders import Call
from inputs import Input, values
from latency import SPMV
from race import Settings

import sparsec

CALLS_PER_TURN = 20


def _row(source: Input, turns: int) -> list[str]:
    A = source.matrix()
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
    bind = max(first - bound, 0)
    paid = str(math.ceil(bind / (plain - bound))) if bound < plain else "never"
    return [source.name, *(f"{1e3 * each:.3f}" for each in (plain, bound, bind)), f"{bind / plain:.1f}", paid]


def run(settings: Settings) -> bool:
    heading = ["binding", "plain (ms)", "bound (ms)", "bind (ms)", "bind / plain", "calls until it pays"]
    print(report.table([heading, *(_row(source, settings.turns) for source in settings.sources)]), flush=True)
    return False  # a wrong result raises
