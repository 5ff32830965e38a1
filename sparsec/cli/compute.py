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

from sparsec.cli import terminal
from sparsec.cli.compiling import kernel_for, program_of
from sparsec.cli.job import Job, named, read_job
from sparsec.cli.operands import load_operands
from sparsec.errors import Error, OperandError
from sparsec.interop.files.tensors import save
from sparsec.ir.notation.program import Program

_BENCH_SECONDS = 1.0
_FEWEST_CALLS = 3


def _destinations(items: Sequence[str], job: Job, program: Program) -> list[tuple[str, str]]:
    """Each result with its file, which is "-" for standard output."""
    usual, found = job.results or (program.result,), []
    for item in items:
        pair = named(item)
        if pair and ("=" in item or pair[0] in program.assigned):
            found.append(pair)
        elif len(usual) == 1:
            found.append((usual[0], item))
        else:
            raise Error(f"there are several results, so -o takes NAME=FILE, as in -o {usual[0]}={item}")
    printed = [name for name in (job.results if items else usual) if name not in dict(found)]
    return [*found, *((name, "-") for name in printed)]


def _check(destinations: list[tuple[str, str]], program: Program) -> None:
    """Raise if a result cannot go to its file, before a long computation is wasted."""
    from sparsec.interop.files.kinds import check_destination

    paths = [os.path.realpath(path) for _, path in destinations if path != "-"]
    for name, path in destinations:
        if name not in program.assigned:
            assigned = ", ".join(program.assigned)
            raise OperandError(f"the program does not assign {name}; it assigns {assigned}")
        if path == "-":
            continue
        check_destination(path, program.orders[program.assigned[name]])
        if paths.count(os.path.realpath(path)) > 1:
            raise OperandError(f"-o names {path} twice")
        if not os.path.isdir(folder := os.path.dirname(path) or "."):
            raise OperandError(f"cannot write {path}: there is no folder {folder}")


def run(arguments: argparse.Namespace) -> int:
    from sparsec.interop.files.kinds import show

    job, operands = load_operands(read_job(arguments), arguments)
    program = program_of(job, operands)
    destinations = _destinations(arguments.output, job, program)
    _check(destinations, program)
    job = replace(job, results=tuple(dict(destinations)))
    computed = kernel_for(job, operands)(operands, threads=arguments.threads)
    results = dict(zip(job.results, computed, strict=True))
    for name, path in destinations:
        if path != "-":
            save(path, results[name])
            continue
        if sum(other == "-" for _, other in destinations) > 1:
            print(f"# {name}")
        sys.stdout.write(show(results[name]))
    return 0


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "us")
    return f"{seconds / scale:.{2 if seconds < 10 * scale else 1}f} {unit}"


def _timing(call: Callable[[], Any], repeat: int | None) -> str:
    times, deadline = list[float](), time.perf_counter() + _BENCH_SECONDS
    while len(times) < (repeat or _FEWEST_CALLS) or (repeat is None and time.perf_counter() < deadline):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return f"{_duration(statistics.median(times))} median, {_duration(min(times))} best, of {len(times)}"


def _described(operand: Any) -> str:
    if not getattr(operand, "shape", ()):
        return str(operand)
    words = [" x ".join(map(str, operand.shape)), operand.dtype.name, getattr(operand, "format", "dense")]
    return ", ".join([*words, f"{operand.nnz} entries"] if hasattr(operand, "nnz") else words)


def bench(arguments: argparse.Namespace) -> int:
    if arguments.budget is not None and not arguments.tune:
        raise Error("--budget is the time for --tune, so pass that too")
    job, operands = load_operands(read_job(arguments), arguments)
    start = time.perf_counter()
    kernel = kernel_for(job, operands)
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
    facts["tuned"] = "no schedule was clearly faster"
    if str(tuned.schedule) != str(kernel.schedule):
        facts["tuned"] = _timing(partial(tuned, operands), arguments.repeat)
    # As comments, so that all of the output can be given back with -s.
    terminal.print_facts(facts, prefix="# ")
    print(tuned.schedule)
    return 0
