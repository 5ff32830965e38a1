"""Loads the operands that a command names."""

import argparse
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from sparsec.cli.compiling import program_of
from sparsec.cli.job import Job, named
from sparsec.errors import OperandError, ShapeError
from sparsec.interop.files.content import cast
from sparsec.interop.files.request import Request
from sparsec.interop.files.tensors import load_requested
from sparsec.runtime.options import dtype_name


def _sources(job: Job, arguments: argparse.Namespace) -> dict[str, str]:
    """The file or the number of each operand. Those of an einsum may also go by position."""
    found: dict[str, str] = {}
    for item in (*arguments.operands, *arguments.input):
        pair = None if job.is_einsum and os.path.exists(item) else named(item)
        if pair is None and not job.is_einsum:
            raise OperandError(f"an operand is given as NAME=FILE or NAME=NUMBER, not as {item!r}")
        name, source = pair or (next(f"in{n}" for n in range(len(found) + 1) if f"in{n}" not in found), item)
        if name in found:
            raise OperandError(f"{name} is given twice")
        if not source:
            raise OperandError(f"{name}= must be followed by a file or a number")
        found[name] = source
    return found


def _check_names(given: Sequence[str], wanted: Sequence[str]) -> None:
    for name in given:
        if name not in wanted:
            listed = ", ".join(wanted) or "none"
            raise OperandError(f"{name} is not an operand of this program, whose operands are {listed}")
    if missing := [name for name in wanted if name not in given]:
        pairs = " ".join(f"{name}=FILE" for name in missing)
        raise OperandError(f"the operand {missing[0]} is missing; pass {pairs}")


def _number(text: str) -> Any:
    for kind in (int, float, complex):
        with suppress(ValueError):
            return kind(text)
    return None


def _file_options(arguments: argparse.Namespace, names: Sequence[str]) -> dict[str, dict[str, Any]]:
    """What the flags say about the file of each operand."""
    options: dict[str, dict[str, Any]] = {name: {} for name in names}
    said: list[tuple[str, str, str, Any]] = []
    for item in arguments.variable:
        if (pair := named(item)) is None:
            raise OperandError(f"--variable takes NAME=VARIABLE, as in A=Problem.A, not {item!r}")
        said.append(("--variable", pair[0], "variable", pair[1]))
    for flag, items, option, value in (
        ("--edges", arguments.edges, "edges", True),
        ("--one-based", arguments.one_based, "one_based", True),
        ("--zero-based", arguments.zero_based, "one_based", False),
    ):
        said += [(flag, name.strip(), option, value) for item in items for name in item.split(",")]
    for flag, name, option, value in said:
        if name not in options:
            raise OperandError(f"{flag} takes an operand's name, one of {', '.join(names)}, not {name!r}")
        if options[name].setdefault(option, value) != value:
            raise OperandError(f"{flag} contradicts another flag for {name}")
    return options


def _operand(
    name: str, source: str, order: int | None, format: str | None, dtype: str | None, options: dict[str, Any]
) -> Any:
    number = None if os.path.exists(source) else _number(source)
    if number is None:
        request = Request(
            os.path.expanduser(source), dtype and dtype_name(dtype), order, operand=name, **options
        )
        return load_requested(request, format)
    if order or options:
        why = "has subscripts" if order else "has flags that are for files"
        raise ShapeError(f"{name} {why}, so it takes a file, not the number {source}")
    if dtype is None:
        return number
    array = np.asarray(number)  # of objects, for an integer beyond 64 bits
    return cast(array.astype(float) if array.dtype == object else array, dtype_name(dtype), name)[()]


def load_operands(job: Job, arguments: argparse.Namespace) -> tuple[Job, dict[str, Any]]:
    """The job in index notation, and its operands in the formats and types that it asks for."""
    given, subscripts = _sources(job, arguments), []
    if job.is_einsum:
        orders = {f"in{n}": order for n, order in enumerate(job.einsum_orders())}
    else:
        program = program_of(job, given)
        orders = {name: program.orders[tensor] for name, tensor in program.inputs.items()}
        subscripts = [name for name, tensor in program.inputs.items() if tensor in program.index_tensors]
    _check_names(list(given), list(orders))
    # A file does not always tell that its numbers are integers, or that none of them is absent.
    formats = dict.fromkeys(subscripts, "dense") | job.formats
    dtypes = dict.fromkeys(subscripts, "int64") | job.dtypes
    options = _file_options(arguments, list(orders))
    for name in subscripts:  # A table of subscripts may well list edges, and needs no warning.
        if orders[name]:
            options[name].setdefault("edges", False)
    operands = {
        name: _operand(name, given[name], order, formats.get(name), dtypes.get(name), options[name])
        for name, order in orders.items()
    }
    if job.is_einsum:
        operands = {name: v if hasattr(v, "shape") else np.asarray(v) for name, v in operands.items()}
    return job.as_notation(list(operands.values())), operands
