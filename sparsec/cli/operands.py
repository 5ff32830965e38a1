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
from sparsec.interop.files.tensors import load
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


def _operand(name: str, source: str, order: int | None, format: str | None, dtype: str | None) -> Any:
    number = None if os.path.exists(source) else _number(source)
    if number is None:
        return load(os.path.expanduser(source), format, dtype=dtype, ndim=order)
    if order:
        raise ShapeError(f"{name} has subscripts, so it takes a file, not the number {source}")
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
    operands = {
        name: _operand(name, given[name], order, formats.get(name), dtypes.get(name))
        for name, order in orders.items()
    }
    if job.is_einsum:
        operands = {name: v if hasattr(v, "shape") else np.asarray(v) for name, v in operands.items()}
    return job.as_notation(list(operands.values())), operands
