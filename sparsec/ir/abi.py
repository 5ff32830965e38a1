"""The calling convention of a kernel: its parameters and the statuses that it returns."""

import dataclasses
from enum import IntEnum
from typing import Literal

from sparsec.frozen import frozen
from sparsec.ir.formats import Composite, Format

ENTRY_POINT = "sparsec_kernel"
_Data = Literal["extent", "array", "number", "length", "values"]


class Status(IntEnum):
    """As in csrc_runtime/context.h."""

    OK = 0
    NO_MEMORY = 1
    CORRUPT = 2  # an operand's index arrays are out of range
    TOO_MANY = 3  # a result has too many entries for 32-bit positions
    INTERRUPTED = 4
    OUTSIDE = 1000  # plus the number of a gather or scatter whose subscript was out of range
    UNSORTED = 2000  # plus the number of an operand that has to be made canonical


@frozen(slots=True)
class Parameter:
    """One argument, in the order of the C signature.

    `name` is the symbol of an extent, or else a tensor. A level has the "array"s and "number"s that
    its kind declares, and a "length" of its coordinates if it is to be validated. A "result" is an
    array of `sc_array`, which receives a tensor that the kernel assembles. A kernel that may run long
    stops once the flag "interrupt" is raised. The stages on a GPU
    also take the "status", each "temporary" and the "step" of a scan from their host.
    """

    kind: _Data | Literal["result", "interrupt", "allocator", "threads", "status", "temporary", "step"]
    name: str = ""
    level: int = 0
    field: str = ""
    dtype: str = dataclasses.field(default="", compare=False)  # of an "array"

    @property
    def is_pointer(self) -> bool:
        return self.kind in ("array", "values", "result", "interrupt", "allocator", "status", "temporary")


@frozen(slots=True)
class Source:
    """Where an input of a kernel comes from: `operand` in `format`, or one `component` of that."""

    operand: str
    format: Format | Composite
    component: str = ""


def pattern_input(result: str) -> str:
    """The name under which a kernel that refills `result` takes its index arrays."""
    return f"{result}#pattern"


def hint_parameters(result: str) -> tuple[Parameter, Parameter]:
    """An array in which such a kernel notes, for its next call, where it found each entry; and its length."""
    name = pattern_input(result)
    return Parameter("array", name, field="hints"), Parameter("number", name, field="room")
