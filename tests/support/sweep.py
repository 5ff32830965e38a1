"""Runs many generated cases and reports every failure, crashes and hangs included.

python tests/support/sweep.py expressions 0 2000 --jobs 2
python tests/support/sweep.py schedules --show 417
"""

import argparse
import faulthandler
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parents[1])

from support.bindings import Binding
from support.checks import MismatchError
from support.costs import Costing
from support.devices import EmulatedTrial
from support.einsums import einsum_case
from support.expressions import expression_case
from support.rehearsals import REHEARSALS
from support.scaled import Scaled
from support.schedules import Trial
from support.streams import Stream

SUBJECTS = {
    "expressions": expression_case,
    "einsum": einsum_case,
    "schedules": Trial,
    "bindings": Binding,
    "streams": Stream,
    "costs": Costing,
    "cuda": EmulatedTrial,
    "scaled": Scaled,
    **REHEARSALS,
}
SEEDS_PER_PROCESS = 50


@dataclass
class Outcome:
    seed: int
    subject: str = ""
    error: str | None = None
    cause: str = ""  # alike for failures that are probably one fault
    proposed: Counter = field(default_factory=Counter)
    accepted: Counter = field(default_factory=Counter)


def _explain(error, frames):
    """A short account of an exception, and its cause."""
    message = "\n".join(f"{type(error).__name__}: {error}".strip().splitlines()[:12])[:1500]
    if isinstance(error, MismatchError):
        return message, re.sub(r"\d+", "N", str(error).partition(" ")[2].partition(":")[0])
    stack = traceback.extract_tb(error.__traceback__)
    place = f"{Path(stack[-1].filename).name}:{stack[-1].lineno}"
    return "".join(traceback.format_list(stack[-frames:])) + message, f"{type(error).__name__} at {place}"


def attempt(kind, seed, announce, frames=3):
    """Run one seed. `announce` hears what is about to be tried, in case the process does not survive."""
    outcome, subject = Outcome(seed), None
    try:
        subject = SUBJECTS[kind](seed)
        announce(str(subject))
        if isinstance(subject, Trial):
            outcome.proposed, outcome.accepted = subject.proposed, subject.accepted
            subject.check(lambda: announce(str(subject)))
            subject.check_replay(lambda: announce(str(subject)))
        else:
            subject.check()
    except Exception as error:
        outcome.subject = str(subject)
        outcome.error, outcome.cause = _explain(error, frames)
    return outcome, subject


def _serve(kind, seeds, pipe):
    # Its own process group, so that a hung C compiler is ended together with it.
    os.setpgrp()
    for seed in seeds:
        pipe.send(attempt(kind, seed, pipe.send)[0])


class Worker:
    """A process that runs a batch of seeds, and the seeds that it has not answered for yet."""

    def __init__(self, kind, seeds):
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe(duplex=False)
        self.seeds, self.subject, self.since = list(seeds), "", time.monotonic()
        self.process = context.Process(target=_serve, args=(kind, seeds, theirs))
        self.process.start()
        theirs.close()
        self.ended = False

    def poll(self, timeout):
        """The next outcome, if there is one yet."""
        try:
            while self.pipe.poll():
                message = self.pipe.recv()
                if isinstance(message, Outcome):
                    self.seeds.pop(0)
                    self.subject, self.since = "", time.monotonic()
                    return message
                self.subject = message
        except EOFError:
            self.process.join()
            code = self.process.exitcode
            return self._lost(f"the process died: {signal.strsignal(-code) if code < 0 else f'exit {code}'}")
        if time.monotonic() - self.since > timeout:
            return self._lost(f"no answer in {timeout} s")
        return None

    def _lost(self, reason):
        self.end()
        return Outcome(self.seeds.pop(0), self.subject, reason, reason)

    def end(self):
        if self.seeds and self.process.is_alive():
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join()
        self.pipe.close()
        self.ended = True


def outcomes(kind, seeds, jobs, timeout):
    waiting, workers = list(seeds), []
    batch = max(1, min(SEEDS_PER_PROCESS, len(waiting) // jobs))
    try:
        while waiting or workers:
            while waiting and len(workers) < jobs:
                workers.append(Worker(kind, waiting[:batch]))
                del waiting[:batch]
            wait([worker.pipe for worker in workers], 1)
            for worker in list(workers):
                if outcome := worker.poll(timeout):
                    yield outcome
                if worker.ended or not worker.seeds:
                    workers.remove(worker)
                    waiting[:0] = worker.seeds
                    if not worker.ended:
                        worker.end()
    finally:
        for worker in workers:
            worker.end()


def sweep(kind, seeds, jobs, timeout, per_cause):
    causes, proposed, accepted = defaultdict(list), Counter(), Counter()
    for outcome in outcomes(kind, seeds, jobs, timeout):
        proposed += outcome.proposed
        accepted += outcome.accepted
        if outcome.error:
            causes[outcome.cause].append(outcome.seed)
            if per_cause is None or len(causes[outcome.cause]) <= per_cause:
                print(f"--- seed {outcome.seed}\n{outcome.subject}\n{outcome.error}\n", flush=True)
    if proposed:
        print("accepted:", ", ".join(f"{step} {accepted[step]}/{n}" for step, n in sorted(proposed.items())))
    for cause, failed in sorted(causes.items(), key=lambda item: -len(item[1])):
        print(f"{len(failed):5} x {cause}; seeds {' '.join(map(str, sorted(failed)[:8]))}")
    failures = sum(map(len, causes.values()))
    print(f"{len(seeds) - failures} passed, {failures} failed")
    return failures


def show(kind, seed):
    faulthandler.enable()
    subject = SUBJECTS[kind](seed)
    case = getattr(subject, "case", subject)
    # Before the run, which may crash.
    print(f"{case}\n{case.details()}", flush=True)
    heard = [None]

    def announce(text):
        last_line = text.rpartition("\n")[2]
        if isinstance(subject, Trial) and last_line != heard[-1]:
            heard.append(last_line)
            print("trying", last_line, flush=True)

    outcome, subject = attempt(kind, seed, announce, frames=50)
    print(getattr(subject, "case", subject).actual_values(), flush=True)
    if case.program is not None:
        try:
            print(subject.compile().explain())
        except Exception as error:
            print(f"explain() raised {type(error).__name__}")
    print(outcome.error or "passed")
    return outcome.error is not None


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=SUBJECTS)
    parser.add_argument("start", type=int, nargs="?", default=0)
    parser.add_argument("count", type=int, nargs="?", default=100)
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--step", type=int, default=1, help="between seeds; 8 keeps to one expression family")
    parser.add_argument("--timeout", type=float, default=60, help="seconds for one seed")
    parser.add_argument("--per-cause", type=int, metavar="N", help="report only N failures of each cause")
    parser.add_argument("--show", type=int, metavar="SEED", help="run one seed and print its values")
    options = parser.parse_args()
    if options.show is not None:
        return show(options.kind, options.show)
    # Imported once here, not once in each worker.
    import sparsec  # noqa: F401

    seeds = range(options.start, options.start + options.count * options.step, options.step)
    return sweep(options.kind, seeds, options.jobs, options.timeout, options.per_cause) > 0


if __name__ == "__main__":
    sys.exit(main())
