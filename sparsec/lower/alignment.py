"""Operands that are read from an aligned copy. Only a call can tell whether it needs one."""

from dataclasses import replace

from sparsec.ir import loops as ir
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.dtypes import BOOL
from sparsec.ir.target import LINE_BYTES
from sparsec.lower.scope import Scope


def align_operands(scope: Scope) -> None:
    for tensor in (tensor for tensor in scope.analysis.passed if tensor.is_aligned):
        scope.memory[tensor.name] = replace(scope.memory[tensor.name], values=_aligned(tensor, scope))


def _aligned(tensor: Input, scope: Scope) -> ir.Expr:
    name, memory, size = tensor.name, scope.memory[tensor.name], tensor.dtype.itemsize
    count, row = scope.size(memory.windows), scope.size(memory.windows[-1:])
    test = ir.call("sc_straddles", memory.values, row * size, scope.unit.target.vector_bytes, dtype=BOOL)
    straddles = scope.let(f"{name}_straddles", test)
    room = scope.allocate(
        f"{name}_room", tensor.dtype, ir.select(straddles, count + LINE_BYTES // size, ir.ZERO)
    )
    arguments = (
        room,
        memory.values,
        count * size,
        ir.THREADS if scope.analysis.function.has_threads else ir.ONE,
    )
    copy = ir.call("sc_aligned_copy", *arguments, dtype=memory.values.dtype)
    return scope.let(f"{name}_aligned", ir.select(straddles, copy, memory.values))
