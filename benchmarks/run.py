"""Race sparsec against SciPy, and against PyTorch, PyG, GraphBLAS and MKL where they are installed.

Every result is checked against SciPy's before it is timed, and the exit status is 1 if a contender
fails. `sparsec` calls a kernel on the SciPy operands; `sparsec-bound` binds the sparse one first.
Peers get their operands in their own types, and those of order 3 as matrices, ahead of the timing.

Beside the workloads, these studies can be named:
  algorithms  recurrences, loops and topk as one call, against SciPy
  binding     what `bind` costs in plain calls of SpMV, and after how many calls it has paid
  everyday    everyday lines as plain `evaluate`, against the fastest way to write each in SciPy
  forms       other formats, orders and types of operands, against SciPy
  latency     a call on a tiny matrix, and the first call in a new process
  loading     Matrix Market files of each kind, against `scipy.io.mmread`
  neighbours  variations on SpMM, against SpMM itself
  scaling     the time at ten times the entries, and the memory that a call adds
  refill      sparse results refilled in place, against unbound calls and SciPy
  training    forward and backward through each graph layer, on a fixed and on sampled graphs, against PyG
"""

import argparse
import sys
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import algorithms
import binding
import everyday
import forms
import latency
import loading
import neighbours
import refill
import report
import scaling
import training
from contenders import OURS, REFERENCE, installed_peers
from everyday_lines import LINES
from inputs import GENERATORS, Input, Storage
from race import Settings, race
from worker import started
from workloads import WORKLOADS

# Each prints its tables, and returns whether a contender failed.
STUDIES = {
    "algorithms": algorithms.run,
    "binding": binding.run,
    "everyday": everyday.run,
    "forms": forms.run,
    "latency": latency.run,
    "loading": loading.run,
    "neighbours": neighbours.run,
    "scaling": scaling.run,
    "refill": refill.run,
    "training": training.run,
}


def _arguments() -> argparse.Namespace:
    names, peers = [*WORKLOADS, *STUDIES], installed_peers()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"{', '.join(names)}; by default the workloads and latency"
    )
    parser.add_argument(
        "--files",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="inputs in place of generated ones: Matrix Market, SciPy .npz, or an .npz of typed edges",
    )
    parser.add_argument(
        "--inputs",
        nargs="+",
        choices=GENERATORS,
        help="which to generate; by default all, but one for scaling",
    )
    parser.add_argument("--rows", type=int, default=50_000, help="the scale of the generated inputs")
    parser.add_argument("--peers", nargs="+", choices=peers, default=peers, help="SciPy always takes part")
    parser.add_argument("--turns", type=int, default=7, help="a time is the median of this many turns")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the speed-ups, with matplotlib")
    group = parser.add_argument_group("everyday")
    group.add_argument(
        "--lines", nargs="+", choices=LINES, default=list(LINES), metavar="LINE", help=", ".join(LINES)
    )
    group.add_argument("--format", choices=("csr", "csc"), default="csr", help="where a line names none")
    group.add_argument("--dtype", choices=("float64", "float32"), default="float64")
    group.add_argument("--index-type", choices=("int32", "int64"), default="int32")
    layers = list(training.LAYERS)
    parser.add_argument_group("training").add_argument("--layers", nargs="+", choices=layers, default=layers)
    args = parser.parse_args()
    args.names = args.names or [*WORKLOADS, "latency"]
    if unknown := [name for name in args.names if name not in names]:
        parser.error(f"{unknown[0]} is not a workload or a study; choose from {', '.join(names)}")
    if missing := [file for file in args.files if not file.is_file()]:
        parser.error(f"there is no file {missing[0]}")
    if min(args.rows, args.turns) < 1:
        parser.error("--rows and --turns must be at least 1")
    if "training" in args.names and training.PYG not in peers:
        parser.error("training needs PyG: pip install torch torch-geometric")
    if args.chart and not find_spec("matplotlib"):
        parser.error("--chart needs matplotlib: pip install matplotlib")
    if args.chart and set(args.names) <= set(STUDIES):
        parser.error("--chart needs a workload, since studies are not drawn")
    return args


def _races(names: Sequence[str], peers: Sequence[str], settings: Settings, chart: Path | None) -> bool:
    results, failed = {}, False
    with started(*dict.fromkeys((REFERENCE, *peers, *OURS))) as workers:
        for name in names:
            heats = (race(name, workers, WORKLOADS[name], each, settings.turns) for each in settings.sources)
            results[name] = [heat for heat in heats if heat]
            failed |= report.failures(name, results[name])
            print(report.details(name, results[name]), flush=True)
    print(report.summary(results), flush=True)
    if chart:
        report.chart(results, chart)
    return failed


def main() -> int:
    args = _arguments()
    sources = [Input(file.stem, file=file) for file in args.files]
    sources = sources or [Input(name, args.rows) for name in args.inputs or GENERATORS]
    storage = Storage(args.format, args.dtype, args.index_type)
    chosen = bool(args.files or args.inputs)
    settings = Settings(sources, chosen, args.rows, args.turns, args.lines, storage, args.layers)
    failed = False
    if raced := [name for name in args.names if name in WORKLOADS]:
        failed |= _races(raced, args.peers, settings, args.chart)
    for name in (name for name in args.names if name in STUDIES):
        failed |= STUDIES[name](settings)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
