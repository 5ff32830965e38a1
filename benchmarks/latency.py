"""Fixed costs: of one call on a tiny matrix, and of the first call in a new process."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit

import numpy as np
import report
import scipy.sparse as sp
from race import Settings

import sparsec

SPMV = "y[i] = A[i,j] * x[j]"
CALLS_PER_TURN = 2000
FIRST_CALL = f"""
import numpy as np, scipy.sparse as sp, sparsec
sparsec.evaluate({SPMV!r}, A=sp.eye_array(20, format="csr"), x=np.ones(20))
"""


def small_calls(turns: int) -> dict[str, float]:
    """Seconds for a 20 x 20 SpMV. SciPy's come first."""
    A, x = sp.random_array((20, 20), density=0.2, format="csr", rng=0), np.ones(20)
    kernel = sparsec.compile(SPMV, A=A, x=x)
    bound, y = kernel.bind(A=A), np.zeros(20)
    calls = {
        "A @ x": lambda: A @ x,
        "Kernel": lambda: kernel(A=A, x=x),
        "bound Kernel": lambda: bound(x=x),
        "bound Kernel, out=": lambda: bound(x=x, out=y),
        "einsum": lambda: sparsec.einsum("ij,j->i", A, x),
    }
    for call in calls.values():
        np.testing.assert_allclose(call(), A @ x)
    rounds = [
        {name: timeit.timeit(call, number=CALLS_PER_TURN) for name, call in calls.items()}
        for _ in range(turns)
    ]
    return {name: statistics.median(times[name] for times in rounds) / CALLS_PER_TURN for name in calls}


def _process_seconds(code: str, cache: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"SPARSEC_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - start


def first_calls(turns: int) -> dict[str, float]:
    """Seconds from the start of a process to its end. Importing SciPy comes first."""
    scripts = {
        "import scipy.sparse": "import scipy.sparse",
        "first SpMV, cold cache": FIRST_CALL,
        "first SpMV, warm cache": FIRST_CALL,
    }
    rounds = []
    for _ in range(turns):
        with tempfile.TemporaryDirectory() as cache:
            rounds.append({name: _process_seconds(code, cache) for name, code in scripts.items()})
    return {name: statistics.median(times[name] for times in rounds) for name in scripts}


def run(settings: Settings) -> bool:
    for title, unit, scale, measure in (
        ("20 x 20 SpMV", "microseconds", 1e6, small_calls),
        ("new process", "milliseconds", 1e3, first_calls),
    ):
        times = measure(settings.turns)
        baseline = next(iter(times.values()))
        rows = (
            [name, f"{scale * seconds:.1f}", f"{seconds / baseline:.2f}"] for name, seconds in times.items()
        )
        print(report.table([[title, unit, "ratio"], *rows]), flush=True)
    return False  # a wrong result raises
