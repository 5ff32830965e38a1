"""What the flags of a command say about a program, in sparsec's spelling or in TACO's."""

import argparse
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sparsec.errors import Error, NotationError, ShapeError
from sparsec.frozen import frozen

# TACO means C's types. NumPy agrees on the others, such as short, long and double.
_C_TYPES = {
    "float": "float32",
    "int": "int32",
    "uint": "uint32",
    "char": "int8",
    "uchar": "uint8",
    "complexfloat": "complex64",
    "complexdouble": "complex128",
}
_PAIR = re.compile(r"\s*([^\W\d]\w*)\s*([=:])\s*(.*?)\s*", re.DOTALL)


@frozen(slots=True)
class Job:
    text: str  # index notation, or einsum subscripts
    formats: dict[str, str]
    dtype: str | None
    dtypes: dict[str, str]
    schedule: str | None
    extents: dict[str, tuple[int, ...]]  # of indices and of tensors
    results: tuple[str, ...]
    passed: tuple[str, ...]  # operands that the text alone does not show to be such
    target: str

    @property
    def is_einsum(self) -> bool:
        return not re.search(r"[=\[(]", self.text) and ("," in self.text or "->" in self.text)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for `sparsec.compile` that need no look at the program."""
        return {
            "formats": self.formats,
            "dtype": self.dtype,
            "schedule": self.schedule,
            "outputs": self.results or None,
            "target": self.target,
        }

    def einsum_orders(self) -> list[int | None]:
        """The order of each operand of an einsum, or None where `...` leaves it open."""
        terms = self.text.partition("->")[0].split(",")
        return [None if "..." in term else len("".join(term.split())) for term in terms]

    def as_notation(self, operands: Sequence[Any] | None = None) -> "Job":
        """This job with its einsum subscripts, if it has any, translated to index notation."""
        if not self.is_einsum:
            return self
        from sparsec.frontend.einsum import translate

        if operands is not None:
            # As in NumPy, all operands take one type before anything is multiplied.
            dtype = self.dtype or np.result_type(*(operand.dtype for operand in operands), np.bool_).name
            text = translate(self.text.strip(), [[size == 1 for size in a.shape] for a in operands])
            return replace(self, text=text, dtype=dtype.replace("float16", "float32"))
        if None in (orders := self.einsum_orders()):
            raise NotationError("without operands, nothing tells what '...' stands for; write the labels")
        return replace(self, text=translate(self.text.strip(), [[False] * (order or 0) for order in orders]))


def named(item: str) -> tuple[str, str] | None:
    """`A=csr`, or TACO's `A:csr`, as a name and a value."""
    found = _PAIR.fullmatch(item)
    return None if found is None else (found[1], found[3])


def _pairs(items: Iterable[str], flag: str, shape: str) -> dict[str, str]:
    pairs = {}
    for item in items:
        if (pair := named(item)) is None:
            raise Error(f"{flag} takes {shape}, not {item!r}")
        pairs[pair[0]] = pair[1]
    return pairs


def _names(items: Iterable[str]) -> tuple[str, ...]:
    return tuple(name.strip() for item in items for name in item.split(","))


def _types(items: Iterable[str]) -> tuple[str | None, dict[str, str]]:
    common, own = None, {}
    for item in items:
        if found := _PAIR.fullmatch(item):
            own[found[1]] = _C_TYPES.get(found[3], found[3]) if found[2] == ":" else found[3]
        else:
            common = item
    return common, own


def _extents(name: str, text: str) -> tuple[int, ...]:
    numbers = [number.strip() for number in text.split(",")]
    if not all(number.isdecimal() and len(number) < 20 for number in numbers):
        raise ShapeError(f"the size of {name} must be a non-negative integer, not {text!r}")
    return tuple(map(int, numbers))


def _read(path: str) -> str:
    source = "standard input" if path == "-" else path
    try:
        if path == "-":
            return (sys.stdin.read() if sys.stdin else "").removeprefix("\N{BYTE ORDER MARK}")
        with open(path, encoding="utf-8-sig") as file:
            return file.read()
    except OSError as error:
        raise Error(f"cannot read {source}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Error(f"cannot read {source}: it is not UTF-8 text") from None


def _text(argument: str, sign: str) -> str:
    """The content of the file that `argument` names. One that has `sign` in it is the text itself."""
    if argument == "-" or argument.startswith("@"):
        return _read(argument.removeprefix("@"))
    is_path = os.path.exists(argument) or re.fullmatch(r"[\w./~-]*(/|\w\.\w)[\w./~-]*", argument)
    return _read(argument) if is_path and sign not in argument else argument


def read_job(arguments: argparse.Namespace) -> Job:
    steps = arguments.schedule
    if sum(item in ("-", "@-") for item in (arguments.program, *steps)) > 1:
        raise Error("standard input can give the program or one schedule, not both")
    sizes = _pairs(arguments.size, "-n", "INDEX=EXTENT or TENSOR=EXTENT,EXTENT")
    dtype, dtypes = _types(arguments.type)
    if (text := _text(arguments.program, "=")).isalpha():
        raise NotationError(f"{text} is neither a program nor a file; einsum subscripts need ',' or '->'")
    return Job(
        text=text,
        formats=_pairs(arguments.format, "-f", "NAME=FORMAT, as in A=csr"),
        dtype=dtype,
        dtypes=dtypes,
        schedule="\n".join(_text(item, "(") for item in steps) if steps else None,
        extents={name: _extents(name, text) for name, text in sizes.items()},
        results=_names(arguments.results),
        passed=_names(arguments.passed),
        target=arguments.target,
    )
