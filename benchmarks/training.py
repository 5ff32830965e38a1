"""A training step of each graph layer beside PyG's, on a fixed graph and on a new sample in every step."""

from functools import partial
from itertools import product
from typing import Any

import numpy as np
import report
from inputs import Input, values
from numpy.typing import NDArray
from race import Entry, Heat, Settings, race, weigh
from worker import Worker, started
from workloads import Operands, UnsuitableInputError, Workload

PYG, OURS = "pyg", "sparsec-torch"
PEERS = (PYG, "pyg-sparse", "torch-sparse")
WIDTH, HEADS = 64, 8
LAYERS: dict[str, dict[str, Any]] = {
    "GCNConv": {"out_channels": WIDTH},
    "SAGEConv": {"out_channels": WIDTH},
    "GATConv": {"out_channels": WIDTH // HEADS, "heads": HEADS},
    "GATv2Conv": {"out_channels": WIDTH // HEADS, "heads": HEADS},
    "RGCNConv": {"out_channels": WIDTH},
}
SAMPLES = 16  # more than a layer keeps, so each is new whenever its turn comes
SEEDS, FAN_OUT = 400, 10


def _edges(source: Input, is_relational: bool) -> tuple[NDArray[Any], int, int]:
    """Sources, targets and relations, and the numbers of nodes and relations. Each edge also runs back."""
    graph = source.typed_pattern()
    (relation, target, origin), (relations, nodes, origins) = graph.coords, graph.shape
    if nodes != origins:
        raise UnsuitableInputError("it is not square")
    edges = np.hstack([[origin, target, relation], [target, origin, relation + relations]], dtype=np.int64)
    if not is_relational:  # PyG reads loops and parallel edges differently in a sparse adjacency
        _, firsts = np.unique(edges[0] * nodes + edges[1], return_index=True)
        edges = edges[:, firsts[edges[0, firsts] != edges[1, firsts]]]
    return edges, nodes, 2 * relations


def _sample(edges: NDArray[Any], nodes: int, rng: np.random.Generator) -> tuple[NDArray[Any], int]:
    """About `FAN_OUT` edges into each of some seeds and of their neighbours, with the nodes renumbered."""
    degrees = np.bincount(edges[1], minlength=nodes)
    edges = edges[:, rng.random(edges.shape[1]) * degrees[edges[1]] < FAN_OUT]
    reached = np.zeros(nodes, bool)
    reached[rng.choice(nodes, SEEDS)] = True
    for _ in range(2):
        taken = edges[:, reached[edges[1]]]
        reached[taken[0]] = True
    return np.vstack([(reached.cumsum() - 1)[taken[:2]], taken[2]]), int(reached.sum())


def _operands(source: Input, layer: str, is_sampled: bool) -> Operands:
    edges, nodes, relations = _edges(source, layer == "RGCNConv")
    rng = np.random.default_rng(0)
    graphs = [_sample(edges, nodes, rng) for _ in range(SAMPLES)] if is_sampled else [(edges, nodes)]
    extras = {"RGCNConv": {"num_relations": relations}, "GCNConv": {"cached": not is_sampled}}
    options = {"in_channels": WIDTH, **LAYERS[layer], **extras.get(layer, {})}
    # Values of both signs, since long sums of positive ones would all look alike to the check.
    X, dY = (values(max(count for _, count in graphs), WIDTH, seed=seed) - 1 for seed in range(2))
    return {"name": layer, "options": options, "graphs": graphs, "X": X, "dY": dY}


def _row(heat: Heat, entries: dict[str, Entry], is_sampled: bool) -> tuple[list[str], float | None]:
    """The cells of one input, and the speed-up over the fastest peer."""
    steps = SAMPLES if is_sampled else 1
    times = [
        report.cell(1e3 * heat.seconds[name] / steps if name in heat.seconds else None) for name in entries
    ]
    fastest = min(heat.seconds.keys() - {OURS}, key=heat.seconds.__getitem__, default=PYG)
    speedup, weighed = heat.ratio(fastest, OURS), () if is_sampled else (fastest, OURS)
    memory = (report.megabytes(weigh(heat, name, entries[name])) for name in weighed)
    return [heat.input, *times, report.cell(speedup), *memory], speedup


def _table(workers: list[Worker], layer: str, is_sampled: bool, settings: Settings) -> bool:
    title = f"{layer}, {'sampled' if is_sampled else 'fixed'}"
    workload = Workload("training", "", partial(_operands, layer=layer, is_sampled=is_sampled), cancels=True)
    memory = [] if is_sampled else ["fastest peer (MB)", "sparsec (MB)"]
    rows = [[title, *(f"{worker.contender} (ms)" for worker in workers), "speed-up", *memory]]
    speedups, failed = [], False
    for source in settings.sources:
        if heat := race(title, workers, workload, source, settings.turns):
            entries = {worker.contender: Entry(worker, workload, source) for worker in workers}
            row, speedup = _row(heat, entries, is_sampled)
            rows.append(row)
            speedups.append(speedup)
            failed |= report.failures(title, [heat])
    rows.append([report.MEAN, *[""] * len(workers), report.mean_cell(speedups), *[""] * len(memory)])
    print(report.table(rows), flush=True)
    return failed


def run(settings: Settings) -> bool:
    with started(*PEERS, OURS) as workers:
        tables = product(settings.layers, (False, True))
        failed = [_table(workers, layer, is_sampled, settings) for layer, is_sampled in tables]
    return any(failed)
