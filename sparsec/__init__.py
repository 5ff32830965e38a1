"""A sparse tensor algebra compiler: index notation on SciPy and NumPy operands becomes tuned C."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparsec.api import compile, einsum, evaluate, pattern, tensor
from sparsec.errors import (
    AllocationError,
    CastingError,
    DenseWarning,
    Error,
    FormatError,
    NotationError,
    OperandError,
    ScheduleError,
    ShapeError,
    ToolchainError,
)
from sparsec.interop.files.tensors import load, save
from sparsec.ir.definitions import Function, Intrinsic, Monoid
from sparsec.runtime.kernel import Kernel
from sparsec.runtime.tensor import Tensor

if TYPE_CHECKING:
    from sparsec.schedule.language import Schedule

__version__ = "0.1.0"

__all__ = [
    "AllocationError",
    "CastingError",
    "DenseWarning",
    "Error",
    "FormatError",
    "Function",
    "Intrinsic",
    "Kernel",
    "Monoid",
    "NotationError",
    "OperandError",
    "Schedule",
    "ScheduleError",
    "ShapeError",
    "Tensor",
    "ToolchainError",
    "compile",
    "einsum",
    "evaluate",
    "load",
    "pattern",
    "save",
    "tensor",
]


def __getattr__(name: str) -> Any:
    """`Schedule`, which brings the compiler along, and `nn` and `torch` are imported at their first use."""
    if name == "Schedule":
        return import_module("sparsec.schedule.language").Schedule
    if name not in ("nn", "torch"):
        raise AttributeError(f"module 'sparsec' has no attribute {name!r}")
    return import_module(f"sparsec.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
