"""Everyday lines as plain calls of `evaluate`, against the fastest way to write each in SciPy."""

import inspect
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import report
import scipy.sparse as sp
from contenders import EVALUATE, REFERENCE, Call
from everyday_lines import GROUPS, LINES, SAME
from forms import diagonals, shuffled
from inputs import Input, Storage, canonical, values
from race import Heat, Settings, race
from worker import started
from workloads import Operands, UnsuitableInputError, Workload

AGGREGATE = 8  # rows or columns that R and P add up into one
PAIR = (REFERENCE, EVALUATE)

_matrix = cache(Input.matrix)


def _aggregation(size: int) -> sp.csr_array:
    members = np.arange(size)
    return canonical(sp.coo_array((values(size), (members, members // AGGREGATE))))


def _makers(A: sp.csr_array, storage: Storage) -> dict[str, Callable[[], Any]]:
    (m, n), held, rng = A.shape, storage.holding, np.random.default_rng(0)
    return {
        "A": lambda: held(A),
        "B": lambda: held(canonical(A[np.roll(np.arange(m), 1)])),
        "P": lambda: held(_aggregation(n)),
        "R": lambda: held(_aggregation(m).T),
        "S": lambda: held(sp.csr_array([[2, 1], [0, 3]])),
        "Csr": lambda: held(A, "csr"),
        "Csc": lambda: held(A, "csc"),
        "Coo": lambda: held(A, "coo"),
        "Shuffled": lambda: held(shuffled(A), "coo"),
        "Dia": lambda: diagonals(A).astype(storage.dtype),
        "x": lambda: values(n, dtype=storage.dtype, seed=1),
        "b": lambda: values(m, dtype=storage.dtype, seed=2),
        "X": lambda: values(n, 16, dtype=storage.dtype),
        "g": lambda: rng.integers(GROUPS, size=m).astype(storage.index_type),
        "rows": lambda: rng.permutation(m)[::4].astype(storage.index_type),
        "columns": lambda: rng.permutation(n)[::4].astype(storage.index_type),
    }


def _operands(name: str, storage: Storage, source: Input) -> Operands:
    line, A = LINES[name], _matrix(source)
    if line.square and A.shape[0] != A.shape[1]:
        raise UnsuitableInputError("it is not square")
    makers = _makers(A, storage)
    return {operand: makers[operand]() for operand in inspect.signature(line.spellings[0]).parameters}


def _options(name: str, operands: Operands) -> dict[str, Any]:
    line = LINES[name]
    options: dict[str, Any] = {"shapes": line.shapes(*operands["A"].shape)} if line.shapes else {}
    if line.result:
        options["formats"] = {"C": operands["A"].format if line.result == SAME else line.result}
    return options


def _fastest(name: str, operands: Operands) -> Call:
    calls = [partial(spelling, **operands) for spelling in LINES[name].spellings]
    return min(calls, key=lambda call: min(timeit.repeat(call, number=1)))


def _workload(name: str, storage: Storage) -> Workload:
    """It holds the line's name, since a lambda cannot be sent to a worker."""
    return Workload(
        name,
        LINES[name].program,
        partial(_operands, name, storage),
        options=partial(_options, name),
        cancels=LINES[name].cancels,
        in_scipy=partial(_fastest, name),
    )


def _summary(results: Mapping[str, Sequence[Heat]]) -> str:
    rows = [["everyday speed-up over SciPy", "lines", report.MEAN, "at worst", "worst line"]]
    for source, heats in results.items():
        ratios = {heat.input: ratio for heat in heats if (ratio := heat.ratio(*PAIR))}
        worst = min(ratios, key=ratios.__getitem__, default="-")
        mean = report.mean_cell(ratios.values())
        rows.append([source, str(len(ratios)), mean, report.cell(ratios.get(worst)), worst])
    return report.table(rows)


def run(settings: Settings) -> bool:
    results: dict[str, list[Heat]] = {}
    failed = False
    with started(*PAIR) as workers:
        for source in settings.sources:
            heats = results[source.name] = []
            for name in settings.lines:
                if heat := race(name, workers, _workload(name, settings.storage), source, settings.turns):
                    failed |= report.failures(name, [heat])
                    heats.append(replace(heat, input=name))
            print(report.comparison(f"everyday, {source.name}", heats, PAIR, [PAIR]), flush=True)
    print(_summary(results), flush=True)
    return failed
