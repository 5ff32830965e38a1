"""Checks and times the contenders side by side."""

import statistics
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from contenders import OURS, is_bound
from inputs import Input, Storage
from memory import Footprint
from worker import ContenderError, Digest, Worker, started
from workloads import UnsuitableInputError, Workload

TURN_SECONDS = 0.04
PATIENCE_SECONDS = 5  # a contender whose calls have taken this long in all gets no more turns


@dataclass(frozen=True)
class Settings:
    sources: Sequence[Input]
    chosen: bool  # whether the command named them
    rows: int
    turns: int
    lines: Sequence[str]  # those of `everyday` to run
    storage: Storage  # of their operands
    layers: Sequence[str]  # those of `training` to run


class Entry(NamedTuple):
    worker: Worker
    workload: Workload
    source: Input


@dataclass(frozen=True)
class Heat:
    input: str
    seconds: Mapping[str, float]
    failures: dict[str, str]

    def ratio(self, name: str, baseline: str) -> float | None:
        """The time of one entry over that of another, if both finished."""
        finished = name in self.seconds and baseline in self.seconds
        return self.seconds[name] / self.seconds[baseline] if finished else None

    def speedup(self, contender: str) -> float | None:
        """Over the fastest peer. Bound peers count only against a contender that is bound too."""
        rivals = [
            seconds
            for peer, seconds in self.seconds.items()
            if peer not in OURS and (is_bound(contender) or not is_bound(peer))
        ]
        return min(rivals) / self.seconds[contender] if rivals and contender in self.seconds else None


def _agree(digest: Digest, expected: Digest, cancels: bool) -> bool:
    return len(digest) == len(expected) and all(
        a.shape == b.shape and np.allclose(a, b, 1e-3, 1e-4 * abs(b).max(initial=0) if cancels else 1e-8)
        for a, b in zip(digest, expected, strict=True)
    )


def _heat(reference: Worker, entries: Mapping[str, Entry], source: Input, turns: int) -> Heat:
    tasks = dict.fromkeys(entry[1:] for entry in entries.values())
    try:
        expected = {task: reference.load(*task) for task in tasks}
    except ContenderError as error:
        return Heat(source.name, {}, {reference.contender: str(error)})
    running, failures = [], {}
    for name, (worker, workload, given) in entries.items():
        wanted = expected[workload, given]
        assert wanted is not None
        try:
            digest = wanted if worker is reference else worker.load(workload, given)
        except ContenderError as error:
            failures[name] = str(error)
            continue
        if digest is None:
            continue
        if _agree(digest, wanted, workload.cancels):
            running.append(name)
        else:
            failures[name] = f"its result differs from that of {reference.contender}"
    times = defaultdict(list)
    for name in running * turns:
        try:
            if name not in failures and sum(times[name]) < PATIENCE_SECONDS:
                times[name].append(entries[name].worker.measure(TURN_SECONDS))
        except ContenderError as error:
            failures[name] = str(error)
    medians = {name: statistics.median(times[name]) for name in running if name not in failures}
    return Heat(source.name, medians, failures)


def compare(
    title: str, reference: Worker, entries: Mapping[str, Entry], source: Input, turns: int
) -> Heat | None:
    """Check each entry against the reference, then time those that pass. None if the input does not suit.

    Entries take short turns in rotation, so that a change in the machine's speed meets them all.
    """
    try:
        return _heat(reference, entries, source, turns)
    except UnsuitableInputError as error:
        print(f"{title} skips {source.name}: {error}", file=sys.stderr)
        return None


def race(title: str, workers: Sequence[Worker], workload: Workload, source: Input, turns: int) -> Heat | None:
    """Several contenders on one task. The first is the reference."""
    entries = {worker.contender: Entry(worker, workload, source) for worker in workers}
    return compare(title, workers[0], entries, source, turns)


def weigh(heat: Heat, name: str, entry: Entry, warm_up: Input | None = None) -> Footprint | None:
    """The memory of an entry that finished, in a fresh process. A failure joins those of the heat.

    The race has left the kernels in the cache on disk.
    """
    if name not in heat.seconds:
        return None
    with started(entry.worker.contender) as (worker,):
        try:
            if warm_up is not None:
                worker.load(entry.workload, warm_up)
            return worker.footprint(entry.workload, entry.source)
        except ContenderError as error:
            heat.failures[name] = str(error)
            return None
