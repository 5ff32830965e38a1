"""Times candidate schedules on real operands."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sparsec.tuning import ALTERNATIVES, Style

_SAMPLE_SECONDS = 0.01
_SAMPLES = 5
_CLEAR_GAIN = 0.97  # a smaller one is as likely to be noise

Run = Callable[[], Any]


def _sample(run: Run) -> float:
    """The seconds of the fastest call among those that fit in `_SAMPLE_SECONDS`."""
    best, deadline = float("inf"), time.perf_counter() + _SAMPLE_SECONDS
    while best == float("inf") or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
    return best


def _beats(challenger: Run, holder: Run, deadline: float) -> bool:
    """Whether `challenger` is clearly faster. Samples alternate, so that drift hits both alike."""
    challenger()
    samples = [(_sample(challenger), _sample(holder))]
    while len(samples) < _SAMPLES and time.perf_counter() < deadline:
        samples.append((_sample(challenger), _sample(holder)))
    return min(ours for ours, _ in samples) < _CLEAR_GAIN * min(theirs for _, theirs in samples)


def fastest_schedule(
    schedule_of: Callable[[Style], str], runner: Callable[[str], Run], first: str, budget: float
) -> str:
    """Starting from the schedule `first`, change one choice at a time and keep what is faster."""
    from tqdm import tqdm

    deadline, style, best, tried = time.perf_counter() + budget, Style(), first, {first}
    holder = runner(first)
    holder()
    changes: list[dict[str, Any]] = [{}]
    changes += ({name: value} for name, values in ALTERNATIVES.items() for value in values)
    # Even a disabled bar would start a thread, and settle how multiprocessing starts its workers.
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    for change in tqdm(changes, "tuning", leave=False) if is_terminal else changes:
        if time.perf_counter() > deadline:
            break
        text = schedule_of(replace(style, **change))
        if text not in tried and _beats(challenger := runner(text), holder, deadline):
            style, best, holder = replace(style, **change), text, challenger
        tried.add(text)
    return best
