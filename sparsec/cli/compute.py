"""The commands that compute on files: `run` and `bench`."""

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import sparsec
from sparsec.cli import internals, terminal
from sparsec.cli.job import Job, named, read_job
from sparsec.cli.operands import load_operands, sources

_BENCH_SECONDS = 1.0
_FEWEST_CALLS = 3


def _destinations(items: Sequence[str], job: Job, outline: internals.Outline) -> list[tuple[str, str]]:
    """Each result with its file, which is "-" for standard output."""
    usual, found = job.results or (outline.last,), []
    for item in items:
        pair = named(item)
        if pair and ("=" in item or pair[0] in outline.assigned):
            found.append(pair)
        elif len(usual) == 1:
            found.append((usual[0], item))
        else:
            raise sparsec.Error(
                f"there are several results, so -o takes NAME=FILE, as in -o {usual[0]}={item}"
            )
    printed = [name for name in (job.results if items else usual) if name not in dict(found)]
    return [*found, *((name, "-") for name in printed)]


def _check(destinations: list[tuple[str, str]], outline: internals.Outline) -> None:
    """Mistakes in them must not cost a long computation."""
    from sparsec.interop.files.kinds import check_destination

    paths = [os.path.realpath(path) for _, path in destinations if path != "-"]
    for name, path in destinations:
        if name not in outline.assigned:
            raise sparsec.OperandError(
                f"the program does not assign {name}; it assigns {', '.join(outline.assigned)}"
            )
        if path == "-":
            continue
        check_destination(path, outline.assigned[name])
        if paths.count(os.path.realpath(path)) > 1:
            raise sparsec.OperandError(f"-o names {path} twice")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise sparsec.OperandError(f"cannot write {path}: there is no folder {folder}")


def run(arguments: argparse.Namespace) -> int:
    from sparsec.interop.files.kinds import show

    job = read_job(arguments)
    job, operands = load_operands(job, sources(job, arguments))
    outline = internals.outline(job.text, list(operands))
    destinations = _destinations(arguments.output, job, outline)
    _check(destinations, outline)
    job = replace(job, results=tuple(dict(destinations)))
    computed = internals.kernel(job, operands)(operands, threads=arguments.threads)
    results = dict(zip(job.results, computed, strict=True))
    for name, path in destinations:
        if path != "-":
            sparsec.save(path, results[name])
            continue
        if sum(other == "-" for _, other in destinations) > 1:
            print(f"# {name}")
        sys.stdout.write(show(results[name]))
    return 0


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _duration(seconds: float) -> str:
    scale, unit = next(
        (s, unit) for s, unit in ((1, "s"), (1e-3, "ms"), (1e-6, "us")) if seconds >= s or unit == "us"
    )
    return f"{seconds / scale:.{2 if seconds < 10 * scale else 1}f} {unit}"


def _timing(call: Callable[[], Any], repeat: int | None) -> str:
    times, deadline = list[float](), time.perf_counter() + _BENCH_SECONDS
    while len(times) < (repeat or _FEWEST_CALLS) or (repeat is None and time.perf_counter() < deadline):
        times.append(_seconds(call))
    return f"{_duration(statistics.median(times))} median, {_duration(min(times))} best, of {len(times)}"


def _described(operand: Any) -> str:
    if not getattr(operand, "shape", ()):
        return str(operand)
    words = [" x ".join(map(str, operand.shape)), operand.dtype.name, getattr(operand, "format", "dense")]
    return ", ".join([*words, f"{operand.nnz} entries"] if hasattr(operand, "nnz") else words)


def bench(arguments: argparse.Namespace) -> int:
    if arguments.budget is not None and not arguments.tune:
        raise sparsec.Error("--budget is the time for --tune, so pass that too")
    job = read_job(arguments)
    job, operands = load_operands(job, sources(job, arguments))
    start = time.perf_counter()
    kernel = internals.kernel(job, operands)
    call = partial(kernel, operands, threads=arguments.threads)
    call()
    facts = {f"operand {name}": _described(operand) for name, operand in operands.items()}
    facts["first call"] = f"{_duration(time.perf_counter() - start)}, with compiling"
    facts["later calls"] = _timing(call, arguments.repeat)
    if not arguments.tune:
        terminal.print_facts(facts)
        return 0
    budget = {} if arguments.budget is None else {"budget": arguments.budget}
    tuned = kernel.tune(operands, threads=arguments.threads, **budget)
    tuned(operands)
    is_same = str(tuned.schedule) == str(kernel.schedule)
    facts["tuned"] = (
        "no schedule was clearly faster" if is_same else _timing(partial(tuned, operands), arguments.repeat)
    )
    # As comments, so that all of the output can be given back with -s.
    terminal.print_facts(facts, prefix="# ")
    print(tuned.schedule)
    return 0
