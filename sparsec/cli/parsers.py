"""The flags of each command, and their help."""

import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import sparsec
from sparsec.cli import compute, installation, show

COMMANDS = {
    "run": "compute a program on files",
    "explain": "show the plan of a program, or its iteration graph",
    "bench": "time a program on files, and search for its best schedule",
    "doctor": "report the C compiler, the threads, the vector width and the cache",
    "cache": "list or clear the kernel cache",
}

_FORMATS = """
formats:
  dense, sparse, csr, csc, coo, "bsr(2,3)", dcsr, csf, ell, dia; TACO's levels,
  as in ds or ds:1,0; or "(i, j) -> (i: dense, j: compressed)"
"""
_FILES_AND_FORMATS = f"""
files:
  .mtx, .tns, .npz, .npy, .csv, .tsv and .txt, also with .gz or .bz2; to read,
  also .mat, .h5, .h5ad, .hb, .rb, .svm, .smtx, Octave's text and edge lists
{_FORMATS}"""
_DUMP_NOTES = f"""examples:
  sparsec "y[i] = A[i,j] * x[j]" -f A=csr -t float32 -s "parallel(i)"
  sparsec "y(i)=A(i,j)*x(j)" -f=A:ds:1,0 -t=A:float
  sparsec "ij,jk->ik" -f in0=csr --stage blocks
  sparsec spmv.txt -f A=csr -o spmv.c --header spmv.h --name spmv
{_FORMATS}"""
_RUN_NOTES = f"""examples:
  sparsec run "C[i,k] = A[i,j] * B[j,k]" A=a.mtx B=b.npz -o c.mtx
  sparsec run "y[i] = a * A[i,j] * x[j]" a=0.5 A=a.mtx x=x.csv -f A=ell
  sparsec run "ij,j->i" a.mtx x.txt
  sparsec run "degree[i] = A[i,j]" A=graph.txt --edges A
{_FILES_AND_FORMATS}"""
_EXPLAIN_NOTES = f"""examples:
  sparsec explain "Y[i,o] = A[i,j] * X[j,f] * W[f,o]" -f A=csr
  sparsec explain "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt --dot | dot -Tsvg
{_FILES_AND_FORMATS}"""
_BENCH_NOTES = f"""examples:
  sparsec bench "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt
  sparsec bench "y[i] = A[i,j] * x[j]" A=a.mtx x=x.txt --tune > best.txt
{_FILES_AND_FORMATS}"""


_PROGRAM_HELP = """index notation, such as "y[i] = A[i,j] * x[j]"; einsum subscripts, whose tensors are
in0, in1, ... and out; a file that holds either; or - for standard input"""


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise sparsec.Error(f"{message}; see `{self.prog} --help`")


def _count(text: str) -> int:
    if not text.isdecimal() or not 0 < len(text.lstrip("0")) < 10:
        raise ArgumentTypeError(f"{text!r} is not a count from 1 to 999999999")
    return int(text)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number of seconds")


def _stage(text: str) -> str:
    from sparsec.pipeline import STAGES  # late, so that `--help` need not load the compiler

    if text not in STAGES:
        raise ArgumentTypeError(f"invalid choice: {text!r} (choose from {', '.join(STAGES)})")
    return text


def _parser(name: str, command: Callable[[Namespace], int], usage: str, notes: str) -> _Parser:
    summary = COMMANDS.get(name, "compile sparse tensor algebra, and print its C")
    parser = _Parser(f"sparsec {name}".strip(), epilog=notes, formatter_class=RawDescriptionHelpFormatter)
    parser.usage = f"%(prog)s {usage}".strip()
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    parser.set_defaults(command=command)
    return parser


def _add_program(parser: _Parser) -> None:
    parser.add_argument("program", metavar="PROGRAM", help=_PROGRAM_HELP)
    add = partial(parser.add_argument, action="append", default=[])
    add("-f", "--format", metavar="NAME=FORMAT", help="a tensor's format; otherwise dense, or the file's")
    types = "the type of all values, or of one operand; NAME:TYPE takes C's names"
    add("-t", "--type", metavar="[NAME=]DTYPE", help=types)
    add("-n", "-d", "--size", metavar="NAME=EXTENT", help="an index's extent, or a tensor's shape: Y=10,8")
    add("-s", "--schedule", metavar="STEPS", help='steps, a file of them, or -; "" is the plain loop nest')
    add("--results", metavar="NAME,...", help="the tensors to compute; by default the last statement's")
    passed = "operands that the text leaves open: the r of A[r,j], or a recurrence's old value"
    add("--pass", dest="passed", metavar="NAME,...", help=passed)
    parser.add_argument("--target", choices=("cpu", "cuda"), default="cpu", help="cuda is for NVIDIA GPUs")


def _add_program_and_operands(parser: _Parser) -> Callable[..., object]:
    """Returns the function that adds further arguments."""
    _add_program(parser)
    add = partial(parser.add_argument, default=[])
    operands = "an operand's file, or a scalar's value; an einsum also takes bare files, in order"
    add("operands", nargs="*", metavar="NAME=FILE", help=operands)
    add("-i", dest="input", action="append", metavar="NAME:FILE", help="the same, as in TACO")
    add = partial(parser.add_argument, action="append", default=[])
    add("--edges", metavar="NAME", help="this operand's file lists edges: from to [weight]")
    add("--one-based", metavar="NAME", help="its nodes, or its svmlight features, count from 1")
    add("--zero-based", metavar="NAME", help="they count from 0, as nodes do by default")
    add(
        "--variable",
        metavar="NAME=VARIABLE",
        help="which of its file's arrays; by default the one called NAME",
    )
    return parser.add_argument


def parser_for(name: str | None) -> ArgumentParser:
    """The parser of one of the `COMMANDS`, or for None that of the default command, which prints C.

    They are not argparse's subparsers, which allow neither a default command nor operands among the flags.
    """
    match name:
        case "doctor":
            return _parser(name, installation.doctor, "", "The status is 1 if kernels cannot be built.")
        case "cache":
            parser = _parser(name, installation.cache, "[list | clear]", "SPARSEC_CACHE_DIR moves the cache.")
            parser.add_argument("action", nargs="?", choices=("list", "clear"), help="list by default")
        case "run":
            parser = _parser(name, compute.run, "PROGRAM NAME=FILE ... [options]", _RUN_NOTES)
            add = _add_program_and_operands(parser)
            saves = "save the result, or any tensor that the program assigns, instead of printing it"
            add("-o", "--output", action="append", default=[], metavar="[NAME=]FILE", help=saves)
        case "explain":
            parser = _parser(name, show.explain, "PROGRAM [NAME=FILE ...] [options]", _EXPLAIN_NOTES)
            add = _add_program_and_operands(parser)
            add("--graph", action="store_true", help="show only the iteration graph")
            add("--dot", "--graphviz", action="store_true", help="show that graph for Graphviz")
        case "bench":
            parser = _parser(name, compute.bench, "PROGRAM NAME=FILE ... [options]", _BENCH_NOTES)
            add = _add_program_and_operands(parser)
            add("--repeat", type=_count, metavar="N", help="calls to time; by default for 1 s")
            add("--tune", action="store_true", help="print the best schedule, ready for -s")
            add("--budget", type=_seconds, metavar="SECONDS", help="for --tune; 10 by default")
        case _:
            parser = _default_parser()
    if name in ("run", "bench"):
        parser.add_argument("--threads", type=_count, metavar="N", help="the most threads to use")
    if name in ("explain", None):
        parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to standard output")
    return parser


def _default_parser() -> _Parser:
    parser = _parser("", show.dump, "PROGRAM [options]\n       sparsec COMMAND [--help] ...", _DUMP_NOTES)
    listing = "".join(f"  {name:9}{summary}\n" for name, summary in COMMANDS.items())
    parser.description = f"{parser.description}\n\nother commands:\n{listing}"
    parser.add_argument("--version", action="version", version=f"sparsec {sparsec.__version__}")
    _add_program(parser)
    stages = "what to print: c (the default), notation, graph, blocks, loops, another stage or pass, or all"
    parser.add_argument("--stage", type=_stage, default="c", help=stages)
    add = parser.add_argument_group("exporting a function that needs no Python").add_argument
    add("--name", help="the function's name; by default the header's")
    add("--header", metavar="FILE", help="write its documented prototype here")
    add("--index-type", choices=("int32", "int64"), default="int32", help="of sparse tensors' indices")
    return parser
