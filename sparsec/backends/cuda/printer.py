"""A module of kernels as one CUDA translation unit, which NVRTC and nvcc both take as it is."""

import re
from collections.abc import Iterator
from itertools import count
from math import prod

from sparsec.backends.c.names import Names, comment
from sparsec.backends.c.printer import Printer, indented, routine_text, signature_lines
from sparsec.backends.c.support import support_code
from sparsec.ir.loops import nodes as ir

_COUNTS = {"blockIdx": "gridDim", "threadIdx": "blockDim"}
# Device code has C's library under its own names, and none of GCC's built-ins.
_SPELLINGS = (
    (r'__builtin_nanf?\(""\)', "SC_NAN"),
    (r"__builtin_inff?\(\)", "SC_INFINITY"),
    (r"\b__builtin_(?=[a-z0-9]+\()", "::"),  # which no operand's name can hide
    (r"\brestrict\b", "__restrict__"),
    (r"(?m)^static inline\b", "static __device__ inline"),
)


def print_cuda(module: ir.Module) -> str:
    code = [*map(routine_text, module.routines), *("\n".join(_kernel(kernel)) for kernel in module.kernels)]
    definitions = support_code(_spelled("\n".join(["SC_TYPES", *code])), dialect="cuda")
    return "\n\n".join(["\n".join(map(comment, module.title)), *map(_spelled, [*definitions, *code])]) + "\n"


def _spelled(text: str) -> str:
    for pattern, replacement in _SPELLINGS:
        text = re.sub(pattern, replacement, text)
    return text


def _kernel(kernel: ir.Kernel) -> Iterator[str]:
    names = Names()
    yield comment(f"{kernel.title}, in blocks of {' x '.join(map(str, kernel.block))} threads.")
    yield f'extern "C" __global__ __launch_bounds__({prod(kernel.block)})'
    # Other threads change what a stage writes, so only its operands are promised to stay as they are.
    yield from signature_lines(
        f"void {kernel.name}", kernel.parameters, names, lambda v: v.dtype.startswith("const")
    )
    yield from indented(_DevicePrinter(names, "", count(1)).body(kernel.body))
    yield "}"


class _DevicePrinter(Printer):
    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        if statement == ir.Jump("bail"):
            yield "return;"
        elif isinstance(statement, ir.Array) and statement.shared:
            yield from (f"__shared__ {line}" for line in super().statement(statement))
        else:
            yield from super().statement(statement)

    def stride(self, loop: ir.For) -> tuple[ir.Expr, str] | None:
        kind, _, axis = loop.mode.partition(".")
        if loop.mode == "grid":
            return loop.start + ir.Call("sc_thread", ()), "sc_threads()"
        if kind in _COUNTS:
            return loop.start + ir.Call("sc_place", (ir.Builtin(loop.mode),)), f"{_COUNTS[kind]}.{axis}"
        return None
