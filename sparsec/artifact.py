"""What compiling one variant leaves behind: all that is needed to call it, and nothing of the compiler."""

from dataclasses import dataclass

from sparsec.abi import Parameter
from sparsec.formats.format import Format


@dataclass(frozen=True, slots=True)
class Output:
    tensor: str
    dtype: str
    layout: Format  # in which the kernel writes it
    handed: Format  # in which the caller gets it
    pattern: str | None  # the operand whose index arrays it shares


@dataclass(frozen=True, slots=True)
class Outside:
    """What to say when a gather or scatter is out of range."""

    subscript: str
    source: str | None  # the tensor that holds the subscript as it is
    tensor: str
    extent: str | int


@dataclass(frozen=True, slots=True)
class Artifact:
    source: str
    parameters: tuple[Parameter, ...]
    allocates: bool
    checks_late: bool  # it may find an operand corrupt after it has begun to write
    formats: dict[str, Format]  # that each input must have
    outputs: tuple[Output, ...]
    ordered: frozenset[str]  # the unchecked inputs that must be sorted and free of duplicates
    outside: tuple[Outside, ...]
    ranges: dict[str, set[str]]  # Python int operand -> the types that it has to fit
    schedule: str
    explanation: str
    loops: dict[str, tuple[str, ...]]  # of each block, outermost first
