"""What an exported function has to know about its kernel."""

from dataclasses import dataclass
from typing import Literal

from sparsec.ir.abi import Parameter
from sparsec.ir.formats import Format


@dataclass(frozen=True, slots=True)
class Tensor:
    key: str  # as `Parameter.name` has it
    name: str  # in the program
    role: Literal["operand", "result"]
    dtype: str
    layout: Format
    shape: tuple[str, ...]  # the symbols of its extents
    index_type: str
    is_vetted: bool = False  # the kernel checks its index arrays
    may_be_unsorted: bool = False
    pattern: str | None = None  # the key of the operand whose index arrays it shares


@dataclass(frozen=True, slots=True)
class Interface:
    source: str  # which defines `abi.ENTRY_POINT`
    statements: tuple[str, ...]
    parameters: dict[Parameter, str]  # with their names in C
    tensors: tuple[Tensor, ...]
    fixed: dict[str, int]  # the extents that are not the caller's to choose
    meanings: dict[str, str]  # of each extent
    conditions: tuple[str, ...]  # in C, that the kernel assumes of the extents
    index_type: str
    allocates: bool
    gathers: bool
