"""Times candidate schedules on real operands."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sparsec.tuning import ALTERNATIVES, Style

_TURN_SECONDS = 0.01
_TURNS = 5
_CLEAR_GAIN = 0.97  # a smaller one is as likely to be noise

Run = Callable[[], Any]


def _seconds(run: Run) -> float:
    """The fastest call of one short turn."""
    best, deadline = float("inf"), time.perf_counter() + _TURN_SECONDS
    while best == float("inf") or time.perf_counter() < deadline:
        start = time.perf_counter()
        run()
        best = min(best, time.perf_counter() - start)
    return best


def _beats(challenger: Run, holder: Run, deadline: float) -> bool:
    """Turns alternate, so that drift in the machine's speed hits both alike."""
    challenger()
    turns = [
        (_seconds(challenger), _seconds(holder))
        for n in range(_TURNS)
        if n == 0 or time.perf_counter() < deadline
    ]
    return min(ours for ours, _ in turns) < _CLEAR_GAIN * min(theirs for _, theirs in turns)


def _show_progress(done: int, total: int) -> None:
    if sys.stderr is not None and sys.stderr.isatty():
        bar = f"tuning [{'#' * (24 * done // total):24}] {done}/{total}" if done < total else ""
        print(f"\r\033[K{bar}", end="", file=sys.stderr, flush=True)


def fastest_schedule(
    schedule_of: Callable[[Style], str], runner: Callable[[str], Run], first: str, budget: float
) -> str:
    """Starting from the schedule `first`, change one choice at a time and keep what is faster."""
    deadline, style, best, tried = time.perf_counter() + budget, Style(), first, {first}
    holder = runner(first)
    holder()
    changes: list[dict[str, Any]] = [
        {},
        *({name: value} for name, values in ALTERNATIVES.items() for value in values),
    ]
    try:
        for number, change in enumerate(changes):
            _show_progress(number, len(changes))
            if time.perf_counter() > deadline:
                break
            text = schedule_of(replace(style, **change))
            if text not in tried and _beats(challenger := runner(text), holder, deadline):
                style, best, holder = replace(style, **change), text, challenger
            tried.add(text)
    finally:
        _show_progress(len(changes), len(changes))
    return best
