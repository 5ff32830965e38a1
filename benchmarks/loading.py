"""`sparsec.load` against `scipy.io.mmread`, on Matrix Market files of each kind."""

import statistics
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import report
import scipy.io
import scipy.sparse as sp
from race import Settings

import sparsec

# From a matrix, what is written and the options for that.
KINDS: dict[str, Callable[[sp.csr_array], tuple[Any, dict[str, str]]]] = {
    "real": lambda A: (A, {}),
    "real, by columns": lambda A: (A.tocsc(), {}),
    "symmetric": lambda A: (sp.block_array([[None, A], [A.T, None]]), {"symmetry": "symmetric"}),
    "pattern": lambda A: (A, {"field": "pattern"}),
    "integer": lambda A: ((1000 * A).astype(int), {}),
    "complex": lambda A: (A * (1 + 0.3j), {}),
    "array": lambda A: (A.data[:, None], {}),
}


def _speed_up(path: Path, turns: int) -> float:
    """`mmread` leaves its entries as they are listed, where `load` gives CSR."""
    calls = (lambda: scipy.io.mmread(path, spmatrix=False)), (lambda: sparsec.load(path))
    theirs, ours = (call() for call in calls)
    assert not (theirs != ours).sum(), f"{path.name} is misread"
    rounds = [[timeit.timeit(call, number=1) for call in calls] for _ in range(turns)]
    their_time, our_time = map(statistics.median, zip(*rounds, strict=True))
    return float(their_time / our_time)


def run(settings: Settings) -> bool:
    rows = [["load: speed-up over mmread", *KINDS]]
    with tempfile.TemporaryDirectory() as folder:
        for source in settings.sources:
            rows.append([source.name])
            for kind, written in KINDS.items():
                matrix, options = written(source.matrix())
                path = Path(folder, f"{kind}.mtx")
                scipy.io.mmwrite(path, matrix, **{"symmetry": "general", **options})
                rows[-1].append(f"{_speed_up(path, settings.turns):.2f}")
    print(report.table(rows), flush=True)
    return False  # a wrong result raises
