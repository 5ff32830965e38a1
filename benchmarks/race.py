"""Checks and times the contenders on one workload and input."""

import statistics
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from contenders import OURS, REFERENCE, is_bound
from inputs import Input
from worker import ContenderError, Worker

TURN_SECONDS = 0.04


@dataclass(frozen=True)
class Heat:
    input: str
    seconds: Mapping[str, float]
    failures: Mapping[str, str]

    def speedup(self, contender: str) -> float | None:
        """Over the fastest peer. Bound peers count only against a contender that is bound too."""
        rivals = [
            seconds
            for peer, seconds in self.seconds.items()
            if peer not in OURS and (is_bound(contender) or not is_bound(peer))
        ]
        return min(rivals) / self.seconds[contender] if rivals and contender in self.seconds else None


def race(workers: Mapping[str, Worker], workload: str, source: Input, turns: int) -> Heat:
    """Contenders take short turns in rotation, so that a change in the machine's speed meets them all."""
    try:
        expected = workers[REFERENCE].load(workload, source)
    except ContenderError as error:
        return Heat(source.name, {}, {REFERENCE: str(error)})
    assert expected is not None
    running, failures = [REFERENCE], {}
    for name in (name for name in workers if name != REFERENCE):
        try:
            digest = workers[name].load(workload, source)
        except ContenderError as error:
            failures[name] = str(error)
            continue
        if digest is None:
            continue
        if digest.shape == expected.shape and np.allclose(digest, expected, rtol=1e-3):
            running.append(name)
        else:
            failures[name] = "its result differs from SciPy's"
    times = defaultdict(list)
    for name in running * turns:
        try:
            if name not in failures:
                times[name].append(workers[name].measure(TURN_SECONDS))
        except ContenderError as error:
            failures[name] = str(error)
    medians = {name: statistics.median(times[name]) for name in running if name not in failures}
    return Heat(source.name, medians, failures)
