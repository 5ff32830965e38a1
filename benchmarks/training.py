"""A training step of `sparsec.torch.RGCNConv` beside PyG's: its time, and the memory that it adds."""

from functools import partial
from itertools import product

import numpy as np
import report
from inputs import Input, values
from race import Entry, Settings, race, weigh
from worker import started
from workloads import Operands, UnsuitableInputError, Workload

PYG, OURS = "pyg", "sparsec-torch"
WIDTHS = (16, 64)
HEADING = ["training", "pyg (ms)", "sparsec (ms)", "speed-up", "pyg (MB)", "sparsec (MB)", "memory ratio"]


def _layer(source: Input, width: int) -> Operands:
    """Each edge also runs backwards, under a relation of its own."""
    graph = source.typed_pattern()
    (relation, target, origin), (relations, nodes, origins) = graph.coords, graph.shape
    if nodes != origins:
        raise UnsuitableInputError("it is not square")
    edges = np.hstack([[origin, target, relation], [target, origin, relation + relations]], dtype=np.int64)
    # Values of both signs, since long sums of positive ones would all look alike to the check.
    shapes = (nodes, width), (nodes, width), (2 * relations, width, width), (width, width), (width,)
    X, dY, weight, root, bias = (values(*shape, seed=seed) - 1 for seed, shape in enumerate(shapes))
    return {"edges": edges, "X": X, "dY": dY, "parameters": {"weight": weight, "root": root, "bias": bias}}


def run(settings: Settings) -> bool:
    rows, speedups, shares, failed = [HEADING], [], [], False
    with started(PYG, OURS) as workers:
        for source, width in product(settings.sources, WIDTHS):
            workload = Workload("training", "", partial(_layer, width=width), cancels=True)
            heat = race("training", workers, workload, source, settings.turns)
            if heat is None:
                continue
            theirs, ours = (weigh(heat, each.contender, Entry(each, workload, source)) for each in workers)
            speedups.append(heat.ratio(PYG, OURS))
            shares.append(ours.added / theirs.added if ours and theirs and theirs.added else None)
            times = [*(report.milliseconds(heat, name) for name in (PYG, OURS)), report.cell(speedups[-1])]
            memory = [*map(report.megabytes, (theirs, ours)), report.cell(shares[-1])]
            rows.append([f"{source.name}, width {width}", *times, *memory])
            failed |= report.failures(f"training at width {width}", [heat])
    rows.append([report.MEAN, "", "", report.mean_cell(speedups), "", "", report.mean_cell(shares)])
    print(report.table(rows), flush=True)
    return failed
