"""`einsum` and `evaluate` on torch tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sparsec import api
from sparsec.errors import OperandError
from sparsec.runtime.operands import adapt
from sparsec.runtime.options import CALL_OPTIONS, compile_options
from sparsec.torch.autograd import apply, eager
from sparsec.torch.tensors import check, dtype_name, holds_tensors


@eager
def evaluate(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
    """`sparsec.evaluate`, with autograd and without `out`. What is not a torch tensor is a constant."""
    passed, given, options = api._arguments(program, operands, keywords)
    _refuse_out(options.pop("out", None))
    options["dtype"] = _named(options.get("dtype"))
    if isinstance(options.get("dtypes"), Mapping):
        options["dtypes"] = {name: _named(dtype) for name, dtype in options["dtypes"].items()}
    kernel = api._cached(program, passed, compile_options(options))
    return apply(kernel, given, {name: options[name] for name in CALL_OPTIONS if name in options})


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
    if not isinstance(subscripts, str):
        from sparsec.frontend.einsum import from_sublists

        subscripts, operands = from_sublists((subscripts, *operands))
    if len(operands) == 1 and holds_tensors(operands[0]):
        operands = tuple(operands[0])  # torch.einsum's other spelling
    if not operands:
        raise OperandError("einsum needs at least one operand")
    given = {f"in{number}": operand for number, operand in enumerate(operands)}
    options = compile_options({"formats": {"out": format}, "schedule": schedule, "dtype": _named(dtype)})
    kinds = tuple(_kind(name, operand) for name, operand in given.items())
    kernel = api._einsum_kernel(subscripts, kinds, options.dtype, format, options.schedule)
    return apply(kernel, given, {"threads": threads})


def _kind(name: str, operand: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
    check(name, operand)
    if isinstance(operand, torch.Tensor):
        return tuple(operand.shape), np.dtype(dtype_name(operand.dtype))
    storage = adapt(name, operand).storage
    return storage.shape, storage.values.dtype


def _named(dtype: Any) -> Any:
    return str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise OperandError("sparsec.torch takes no out=, which autograd could not follow; use the result")
