"""The flags of each command, and their help."""

import argparse
import math
from collections.abc import Callable
from typing import NoReturn

import sparsec
from sparsec.cli import compute, installation, show
from sparsec.cli.internals import STAGES

_SUMMARIES = {
    "run": "compute a program on files",
    "explain": "show the plan of a program, or its iteration graph",
    "bench": "time a program on files, and search for its best schedule",
    "doctor": "report the C compiler, OpenMP, the vector width and the cache",
    "cache": "list or clear the kernel cache",
}
COMMANDS = tuple(_SUMMARIES)

_FORMATS = """
formats:
  dense, csr, csc, coo, "bsr(2,3)", dcsr, csf, ell, dia; TACO's levels, as in
  ds or ds:1,0; or "(i, j) -> (i: dense, j: compressed)"
"""
_FILES = """
files:
  .mtx, .tns, .npz, .npy, .csv, .tsv and .txt, also with .gz or .bz2
"""
_EXAMPLES = {
    "": [
        'sparsec "y[i] = A[i,j] * x[j]" -f A=csr -t float32 -s "parallel(i)"',
        'sparsec "y(i)=A(i,j)*x(j)" -f=A:ds:1,0 -t=A:float',
        'sparsec "ij,jk->ik" -f in0=csr --stage blocks',
        "sparsec spmv.txt -f A=csr -o spmv.c --header spmv.h --name spmv",
    ],
    "run": [
        'sparsec run "C[i,k] = A[i,j] * B[j,k]" A=a.mtx B=b.npz -o c.mtx',
        'sparsec run "y[i] = a * A[i,j] * x[j]" a=0.5 A=a.mtx x=x.csv -f A=ell',
        'sparsec run "ij,j->i" a.mtx x.txt',
    ],
    "explain": [
        'sparsec explain "Y[i,o] = A[i,j] * X[j,f] * W[f,o]" -f A=csr',
        'sparsec explain "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt --dot | dot -Tsvg',
    ],
    "bench": [
        'sparsec bench "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt',
        'sparsec bench "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt --tune > best.txt',
    ],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise sparsec.Error(f"{message}; see `{self.prog} --help`")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < len(text.lstrip("0")) < 10:
        raise argparse.ArgumentTypeError(f"{text!r} is not a count from 1 to 999999999")
    return int(text)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return seconds


def _new(command: str, action: Callable[[argparse.Namespace], int], usage: str, notes: str = "") -> _Parser:
    examples = "".join(f"  {line}\n" for line in _EXAMPLES.get(command, ()))
    summary = _SUMMARIES.get(command, "compile sparse tensor algebra, and print its C")
    listing = "" if command else "".join(f"  {name:9}{text}\n" for name, text in _SUMMARIES.items())
    parser = _Parser(
        prog=f"sparsec {command}".strip(),
        usage=f"%(prog)s {usage}".strip(),
        description=f"{summary[0].upper()}{summary[1:]}." + (listing and f"\n\nother commands:\n{listing}"),
        epilog=(examples and f"examples:\n{examples}") + notes,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(command=action)
    return parser


def _add_program(parser: _Parser) -> None:
    parser.add_argument(
        "program",
        metavar="PROGRAM",
        help='index notation, such as "y[i] = A[i,j] * x[j]"; einsum subscripts, whose tensors are '
        "in0, in1, ... and out; a file that holds either; or - for standard input",
    )
    for flags, metavar, text in (
        (["-f", "--format"], "NAME=FORMAT", "a tensor's format; an operand is dense, or as its file has it"),
        (
            ["-t", "--type"],
            "[NAME=]DTYPE",
            "the type of all values, or of one operand; NAME:TYPE takes C's names",
        ),
        (["-n", "-d", "--size"], "NAME=EXTENT", "an index's extent, or a tensor's shape as in Y=10,8"),
        (["-s", "--schedule"], "STEPS", 'schedule steps, a file of them, or -; "" is the plain loop nest'),
        (["--results"], "NAME,...", "the tensors to compute; by default the last statement's"),
    ):
        parser.add_argument(*flags, action="append", default=[], metavar=metavar, help=text)
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu", help="cuda is for NVIDIA GPUs")


def _add_operands(parser: _Parser) -> None:
    _add_program(parser)
    parser.add_argument(
        "operands",
        nargs="*",
        default=[],
        metavar="NAME=FILE",
        help="an operand's file, or a scalar's value; an einsum also takes bare files, in order",
    )
    parser.add_argument(
        "-i", dest="input", action="append", default=[], metavar="NAME:FILE", help="the same, as in TACO"
    )


def _add_threads(parser: _Parser) -> None:
    parser.add_argument("--threads", type=_count, metavar="N", help="the most threads to use")


def _dump() -> _Parser:
    parser = _new("", show.dump, "PROGRAM [options]\n       sparsec COMMAND [--help] ...", _FORMATS)
    parser.add_argument("--version", action="version", version=f"sparsec {sparsec.__version__}")
    _add_program(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to standard output")
    parser.add_argument("--stage", choices=STAGES, default="c", help="what to print; c by default")
    group = parser.add_argument_group("exporting a function that needs no Python")
    group.add_argument("--name", help="the function's name; by default the header's")
    group.add_argument("--header", metavar="FILE", help="write its documented prototype here")
    group.add_argument(
        "--index-type", choices=("int32", "int64"), default="int32", help="of sparse tensors' indices"
    )
    return parser


def _run() -> _Parser:
    parser = _new("run", compute.run, "PROGRAM NAME=FILE ... [options]", _FILES + _FORMATS)
    _add_operands(parser)
    parser.add_argument(
        "-o",
        "--output",
        action="append",
        default=[],
        metavar="[NAME=]FILE",
        help="save the result, or any tensor that the program assigns, instead of printing it",
    )
    _add_threads(parser)
    return parser


def _explain() -> _Parser:
    parser = _new("explain", show.explain, "PROGRAM [NAME=FILE ...] [options]", _FILES + _FORMATS)
    _add_operands(parser)
    parser.add_argument("--graph", action="store_true", help="show only the iteration graph")
    parser.add_argument(
        "--dot", "--graphviz", action="store_true", help="show that graph in Graphviz's language"
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to standard output")
    return parser


def _bench() -> _Parser:
    parser = _new("bench", compute.bench, "PROGRAM NAME=FILE ... [options]", _FILES + _FORMATS)
    _add_operands(parser)
    _add_threads(parser)
    parser.add_argument(
        "--repeat", type=_count, metavar="N", help="calls to time; by default a second's worth"
    )
    parser.add_argument("--tune", action="store_true", help="print the best schedule, ready for -s")
    parser.add_argument("--budget", type=_seconds, metavar="SECONDS", help="for that search; 10 by default")
    return parser


def _doctor() -> _Parser:
    return _new("doctor", installation.doctor, "", "The status is 1 if kernels cannot be built.")


def _cache() -> _Parser:
    parser = _new("cache", installation.cache, "[list | clear]", "SPARSEC_CACHE_DIR moves the cache.")
    parser.add_argument(
        "action", nargs="?", choices=("list", "clear"), default="list", help="list by default"
    )
    return parser


def parser_for(command: str | None) -> argparse.ArgumentParser:
    builders = {"run": _run, "explain": _explain, "bench": _bench, "doctor": _doctor, "cache": _cache}
    return builders.get(command or "", _dump)()
