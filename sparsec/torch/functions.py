"""`einsum` and `evaluate` on torch tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sparsec.errors import OperandError
from sparsec.runtime.arguments import ShapeAndType, read_arguments, read_einsum
from sparsec.runtime.options import compile_options
from sparsec.runtime.state import cached_state
from sparsec.torch.autograd import apply, eager
from sparsec.torch.tensors import check, dtype_name, holds_tensors


@eager
def evaluate(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
    """`sparsec.evaluate`, with autograd and without `out`. What is not a torch tensor is a constant."""
    passed, given, options = read_arguments(program, operands, keywords)
    _refuse_out(options.pop("out", None))
    options["dtype"] = _named(options.get("dtype"))
    if isinstance(options.get("dtypes"), Mapping):
        options["dtypes"] = {name: _named(dtype) for name, dtype in options["dtypes"].items()}
    return apply(cached_state(program, passed, compile_options(options)), given, options)


@eager
def einsum(
    subscripts: Any,
    *operands: Any,
    out: None = None,
    dtype: Any = None,
    format: str | None = None,
    schedule: Any = None,
    threads: int | None = None,
    optimize: Any = None,
) -> Any:
    """`sparsec.einsum`, with autograd and without `out`. What is not a torch tensor is a constant."""
    _refuse_out(out)
    if len(operands) == 1 and holds_tensors(operands[0]):
        operands = tuple(operands[0])  # torch.einsum's other spelling
    kernel, given = read_einsum(subscripts, operands, _named(dtype), format, schedule, _inspect)
    return apply(kernel, given, {"threads": threads})


def _inspect(name: str, operand: Any) -> ShapeAndType | None:
    check(name, operand)
    if not isinstance(operand, torch.Tensor):
        return None
    return tuple(operand.shape), np.dtype(dtype_name(operand.dtype))


def _named(dtype: Any) -> Any:
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise OperandError("sparsec.torch takes no out=, which autograd could not follow; use the result")
