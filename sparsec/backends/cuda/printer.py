"""A module of stages as one CUDA translation unit, which NVRTC and nvcc both take as it is."""

import re
from collections.abc import Iterator, Sequence
from math import prod

from sparsec.backends.c.names import comment
from sparsec.backends.c.printer import Code, laid_out, lay_out, own_definitions
from sparsec.backends.c.statements import Printer
from sparsec.backends.c.support import Library
from sparsec.ir import loops as ir

_COUNTS = {"blockIdx": "gridDim", "threadIdx": "blockDim"}
# Device code has C's library under its own names, and none of GCC's built-ins.
_SPELLINGS = (
    (r'__builtin_nanf?\(""\)', "SC_NAN"),
    (r"__builtin_inff?\(\)", "SC_INFINITY"),
    (r"\b__builtin_(?=[a-z0-9]+\()", "::"),  # which no operand's name can hide
    (r"\brestrict\b", "__restrict__"),
    (r"(?m)^static inline\b", "static __device__ inline"),
)


def print_cuda(module: ir.Module, title: Sequence[str]) -> Code:
    stages = [lay_out(map(_spelled, _stage(entry))) for entry in module.entries]
    library = Library(own_definitions(module, _DevicePrinter), "cuda.h")
    needed = library.needed("\n".join(["SC_TYPES", *stages]), spelled=_spelled)
    definitions = (laid_out(_spelled(definition.text)) for definition in needed)
    source = "\n\n".join([lay_out(map(comment, title)), *definitions, *stages]) + "\n"
    return Code(source)


def _spelled(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _stage(entry: ir.Procedure) -> Iterator[str]:
    qualifiers = f'extern "C" __global__ __launch_bounds__({prod(entry.block or ())}) '
    # Other threads change what a stage writes, so only its operands are promised to stay as they are.
    operands = [var for var in entry.parameters if isinstance(var.dtype, ir.Pointer) and var.dtype.is_const]
    return _DevicePrinter().function(entry, qualifiers, operands)


class _DevicePrinter(Printer):
    ALIGNED = ""
    UNROLL = "#pragma unroll"
    SCALAR = ()

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Array(shared=True):
                yield from (f"__shared__ {line}" for line in super().statement(statement))
            case ir.Strided(axis=None):
                yield from self.loop(statement, statement.start + ir.call("sc_thread"), "sc_threads()")
            case ir.Strided(axis=str(axis)):
                kind, _, name = axis.partition(".")
                first = statement.start + ir.call("sc_place", ir.Named(axis))
                yield from self.loop(statement, first, f"{_COUNTS[kind]}.{name}")
            case _:
                yield from super().statement(statement)
