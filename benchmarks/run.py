"""Race sparsec against SciPy, and against PyTorch, GraphBLAS and MKL where they are installed.

Every result is checked against SciPy's before it is timed, and the exit status is 1 if a contender
fails. `sparsec` calls a kernel on the SciPy operands; `sparsec-bound` binds the sparse one first.
Peers get their operands in their own types, and those of order 3 as matrices, ahead of the timing.
"""

import argparse
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from importlib.util import find_spec
from pathlib import Path

import latency
import report
from contenders import OURS, REFERENCE, installed_peers
from inputs import GENERATORS, Input
from race import Heat, race
from worker import Worker
from workloads import WORKLOADS, UnsuitableInputError


def _arguments() -> argparse.Namespace:
    names, peers = [*WORKLOADS, "latency"], installed_peers()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(names)}; by default all"
    )
    parser.add_argument(
        "--files",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="inputs in place of generated ones: Matrix Market, SciPy .npz, or an .npz of typed edges",
    )
    parser.add_argument("--rows", type=int, default=50_000, help="the scale of the generated inputs")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers, help="SciPy always takes part")
    parser.add_argument("--turns", type=int, default=7, help="a time is the median of this many turns")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups, with matplotlib")
    args = parser.parse_args()
    args.workloads = args.workloads or names
    if unknown := [name for name in args.workloads if name not in names]:
        parser.error(f"{unknown[0]} is not a workload; choose from {', '.join(names)}")
    if missing := [file for file in args.files if not file.is_file()]:
        parser.error(f"there is no file {missing[0]}")
    if min(args.rows, args.turns) < 1:
        parser.error("--rows and --turns must be at least 1")
    if args.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install matplotlib")
    if args.chart and set(args.workloads) == {"latency"}:
        parser.error("--chart needs a workload other than latency")
    return args


def _races(
    workloads: Sequence[str], sources: Sequence[Input], peers: Sequence[str], turns: int
) -> report.Results:
    results: dict[str, list[Heat]] = {workload: [] for workload in workloads}
    with ExitStack() as stack:
        names = dict.fromkeys((REFERENCE, *peers, *OURS))
        workers = {name: stack.enter_context(closing(Worker(name))) for name in names}
        for workload, heats in results.items():
            for source in sources:
                try:
                    heats.append(race(workers, workload, source, turns))
                except UnsuitableInputError as error:
                    print(f"{workload} skips {source.name}: {error}", file=sys.stderr)
                    continue
                for name, reason in heats[-1].failures.items():
                    print(f"{name} failed at {workload} on {source.name}: {reason}", file=sys.stderr)
            print(report.details(workload, heats), flush=True)
    return results


def _print_latency(turns: int) -> None:
    for title, unit, scale, measure in (
        ("20 x 20 SpMV", "microseconds", 1e6, latency.small_calls),
        ("new process", "milliseconds", 1e3, latency.first_calls),
    ):
        times = measure(turns)
        baseline = next(iter(times.values()))
        rows = (
            [name, f"{scale * seconds:.1f}", f"{seconds / baseline:.2f}"] for name, seconds in times.items()
        )
        print(report.table([[title, unit, "ratio"], *rows]), flush=True)


def main() -> int:
    args = _arguments()
    sources = [Input(file.stem, file=file) for file in args.files]
    sources = sources or [Input(name, args.rows) for name in GENERATORS]
    results: report.Results = {}
    if raced := [name for name in args.workloads if name != "latency"]:
        results = _races(raced, sources, args.peers, args.turns)
        print(report.summary(results), flush=True)
    if args.chart:
        report.chart(results, args.chart)
    if "latency" in args.workloads:
        _print_latency(args.turns)
    return int(any(heat.failures for heats in results.values() for heat in heats))


if __name__ == "__main__":
    sys.exit(main())
