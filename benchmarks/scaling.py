"""How the time of a plain call grows with the entries, and what memory it adds on the larger input."""

import statistics
import timeit

import numpy as np
import report
from contenders import PLAIN, REFERENCE
from inputs import Input
from memory import Footprint, size
from race import Entry, Settings, compare, weigh
from worker import started
from workloads import WORKLOADS, Workload

SMALL, LARGE = "small", "large"
WARM_UP = Input("stencil", 400)
PAGE = 4096
COPIES = 41
HEADING = [
    "scaling",
    "small (ms)",
    "large (ms)",
    "large / small",
    "for a copy",
    "added (MB)",
    "result (MB)",
    "added / result",
]


def _memory_cells(footprint: Footprint | None) -> list[str]:
    if footprint is None:
        return ["-"] * 3
    # Memory comes in pages, so a ratio to a scalar would say nothing.
    ratio = footprint.added / footprint.result if footprint.result >= PAGE else None
    return [report.megabytes(footprint), report.cell(footprint.result / 1e6), report.cell(ratio)]


def _copy_seconds(workload: Workload, source: Input) -> float:
    """Of a plain copy of as many bytes as the operands have, into pages that are there."""
    data = np.ones(sum(map(size, workload.operands(source).values())), np.uint8)
    copy = data.copy()
    return statistics.median(timeit.repeat(lambda: np.copyto(copy, data), number=1, repeat=COPIES))


def run(settings: Settings) -> bool:
    rows, failed = [HEADING], False
    # Each row starts a process, so every workload on every generated input takes minutes.
    sources = settings.sources if settings.chosen else [Input("power-law", settings.rows)]
    with started(REFERENCE, PLAIN, PLAIN) as (reference, first, second):
        for name, workload in WORKLOADS.items():
            for source in sources:
                small, large = source.tenfold()
                entries = {SMALL: Entry(first, workload, small), LARGE: Entry(second, workload, large)}
                if heat := compare(name, reference, entries, source, settings.turns):
                    times = [report.milliseconds(heat, each) for each in entries]
                    memory = _memory_cells(weigh(heat, LARGE, entries[LARGE], WARM_UP))
                    copying = _copy_seconds(workload, large) / _copy_seconds(workload, small)
                    growth = map(report.cell, (heat.ratio(LARGE, SMALL), copying))
                    rows.append([f"{name}, {source.name}", *times, *growth, *memory])
                    failed |= report.failures(name, [heat])
    print(report.table(rows), flush=True)
    return failed
