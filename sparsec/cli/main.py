"""`sparsec PROGRAM`: prints the C that a program compiles to, or an earlier stage."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import sparsec
from sparsec.pipeline import STAGES
from sparsec.runtime.kernel import Kernel
from sparsec.runtime.options import compile_options
from sparsec.runtime.variants import Family


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="sparsec",
        description="Compile index notation to C.",
        epilog='example: sparsec "y[i] = A[i,j] * x[j]" -f A=csr -t float32 -s "parallel(i)"',
    )
    parser.add_argument("program", help='index notation, such as "y[i] = A[i,j] * x[j]"')
    parser.add_argument(
        "-f",
        "--format",
        action="append",
        default=[],
        metavar="NAME=FORMAT",
        help="a tensor's format; operands are dense by default",
    )
    parser.add_argument(
        "-t",
        "--type",
        action="append",
        default=[],
        metavar="[NAME=]DTYPE",
        help="the type of all values, or of one operand; float64 by default",
    )
    parser.add_argument(
        "-s",
        "--schedule",
        action="append",
        metavar="STEPS",
        help='schedule steps; "" is the plain nest, and by default sparsec chooses',
    )
    parser.add_argument(
        "-n",
        "--size",
        action="append",
        default=[],
        metavar="INDEX=EXTENT",
        help="an index's extent; small dense ones become constants",
    )
    parser.add_argument("-o", "--output", metavar="FILE", help="write here instead of to standard output")
    parser.add_argument("--stage", choices=STAGES, default="c", help="what to print; c by default")
    return parser


def _pairs(items: Sequence[str], flag: str, shape: str) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise sparsec.Error(f"{flag} takes {shape}, not {item!r}")
    return {name.strip(): value.strip() for name, _, value in (item.partition("=") for item in items)}


def _dump(arguments: argparse.Namespace) -> str:
    common = [item for item in arguments.type if "=" not in item]
    sizes = _pairs(arguments.size, "-n", "INDEX=EXTENT")
    options = {
        "formats": _pairs(arguments.format, "-f", "NAME=FORMAT, as in A=csr"),
        "dtypes": _pairs([item for item in arguments.type if "=" in item], "-t", "NAME=DTYPE"),
        "dtype": common[-1] if common else None,
        "schedule": None if arguments.schedule is None else "\n".join(arguments.schedule),
    }
    family = Family(arguments.program, (), compile_options(options))
    extents = {index: int(size) if size.isdecimal() else size for index, size in sizes.items()}
    variant = Kernel(family, {}, {}, {"sizes": extents})._variant()
    return family.compilation(variant).stage(arguments.stage).rstrip("\n") + "\n"


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        text = _dump(arguments)
        if arguments.output is None:
            sys.stdout.write(text)
        else:
            Path(arguments.output).write_text(text, encoding="utf-8")
    except BrokenPipeError:
        return 0
    except (sparsec.Error, OSError) as error:
        print(f"sparsec: {error}", file=sys.stderr)
        return 2
    return 0
