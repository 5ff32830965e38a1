"""`einsum` and `evaluate` on torch tensors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from sparsec.errors import Error, OperandError
from sparsec.ir.definitions import numpy_name
from sparsec.runtime.arguments import ShapeAndType, plain_state, read_arguments, read_einsum
from sparsec.runtime.options import DEFAULT_OPTIONS, compile_options
from sparsec.runtime.state import KernelState, cached_state
from sparsec.torch.autograd import apply, eager
from sparsec.torch.tensors import HALVES, check, dtype_name, holds_tensors

_CALL_OPTIONS = frozenset(DEFAULT_OPTIONS)
_SIMPLE_OPTIONS = _CALL_OPTIONS | {
    "dtype",
    "formats",
    "outputs",
    "schedule",
}  # which change no word's meaning
_HALVES = {"float16": torch.float16, "bfloat16": torch.bfloat16}


@eager
def evaluate(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
    """`sparsec.evaluate`, with autograd and without `out`. What is not a torch tensor is a constant."""
    options = {name: keywords[name] for name in keywords if name in _SIMPLE_OPTIONS}
    given = {name: operand for name, operand in keywords.items() if name not in options}
    is_usual = operands is None or (type(operands) is dict and not given)
    given = dict(operands) if is_usual and operands else given
    # A training step has little time to spare, so the usual calls are not read word by word.
    if is_usual and type(program) is str and (kernel := _usual_kernel(program, *given)):
        if options.keys() <= _CALL_OPTIONS:
            return apply(kernel, given, options)
        passed = kernel.family.passed
    else:
        passed, given, options = read_arguments(program, operands, keywords)
        _refuse_out(options.pop("out", None))
        _check_target(options.get("target"), given)
    asked = options.get("dtype")
    options["dtype"] = _computed_in(asked)
    if isinstance(options.get("dtypes"), Mapping):
        options["dtypes"] = {name: _computed_in(dtype) for name, dtype in options["dtypes"].items()}
    return _narrowed(apply(cached_state(program, passed, compile_options(options)), given, options), asked)


def _usual_kernel(program: str, *names: str) -> KernelState | None:
    try:
        return plain_state(program, *names)
    except Error:  # which an option may yet prevent
        return None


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
    kernel, given = read_einsum(subscripts, operands, _computed_in(dtype), format, schedule, _inspect)
    return _narrowed(apply(kernel, given, {"threads": threads}), dtype)


def _inspect(name: str, operand: Any) -> ShapeAndType | None:
    check(name, operand)
    if not isinstance(operand, torch.Tensor):
        return None
    return tuple(operand.shape), np.dtype(dtype_name(operand.dtype))


def _half(dtype: Any) -> torch.dtype | None:
    """The 16-bit type that `dtype` names, if it does."""
    if dtype is None or isinstance(dtype, torch.dtype):
        return dtype if dtype in HALVES else None
    return _HALVES.get(dtype if isinstance(dtype, str) and dtype in _HALVES else numpy_name(dtype))


def _computed_in(dtype: Any) -> Any:
    dtype = _half(dtype) or dtype
    return dtype_name(dtype) if isinstance(dtype, torch.dtype) else dtype


def _narrowed(returned: Any, dtype: Any) -> Any:
    """What was computed in float32, in the 16-bit type that was asked for."""
    if (half := _half(dtype)) is None:
        return returned
    if isinstance(returned, tuple):
        return tuple(_narrowed(result, half) for result in returned)
    return returned.to(half) if returned.dtype is torch.float32 else returned


def _check_target(target: Any, operands: Mapping[str, Any]) -> None:
    is_on_gpu = any(isinstance(operand, torch.Tensor) and operand.is_cuda for operand in operands.values())
    if isinstance(target, str) and target == ("cpu" if is_on_gpu else "cuda"):
        raise OperandError(
            f"target={target!r} is not where the tensors are; sparsec.torch runs on their device, "
            "so move them with .to()"
        )


def _refuse_out(out: Any) -> None:
    if out is not None:
        raise OperandError("sparsec.torch takes no out=, which autograd could not follow; use the result")
