"""The `casting=` and `order=` of `numpy.einsum`."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from sparsec.errors import CastingError, OperandError
from sparsec.runtime.budget import warn
from sparsec.runtime.operands import Value

_RULES = ("no", "equiv", "safe", "same_kind", "unsafe")


def warn_of_lossy_casts(operands: Mapping[str, Any], dtype: Any) -> None:
    """Without a rule, `dtype=` casts anything. Rounding to a narrower type of one kind is what it is for."""
    for name, operand in operands.items():
        if operand.dtype != dtype and not np.can_cast(operand.dtype, dtype, "same_kind"):
            message = f"dtype= casts {name} from {operand.dtype} to {dtype}, which may change its values"
            warn(f'{message}; pass casting="unsafe" if you mean that', UserWarning)


def check_casts(operands: Mapping[str, Any], dtype: Any, out: Any, rule: Any) -> None:
    """Raise unless `rule` allows every cast that NumPy would make. That reads `out` too."""
    if str(rule) not in _RULES:
        raise OperandError(f"casting= takes one of {', '.join(map(repr, _RULES))}, not {rule!r:.40}")
    types = {name: np.dtype(operand.dtype) for name, operand in operands.items()}
    if isinstance(own := getattr(out, "dtype", None), np.dtype) and own.kind in "biufc":
        types["out="] = own
    common = np.result_type(*types.values()) if dtype is None else np.dtype(dtype)
    casts = [(name, own, common) for name, own in types.items()]
    casts += [("the result", common, types["out="])] if "out=" in types else []

    for name, source, target in casts:
        if not np.can_cast(source, target, rule):
            raise CastingError(f"{name} cannot be cast from {source} to {target} under casting={rule!r}")


def narrows(out: Any, dtype: Any) -> bool:
    """Whether `out` is an array that a kernel would refuse to write a result of `dtype` to."""
    return type(out) is np.ndarray and out.dtype.kind in "biufc" and not np.can_cast(dtype, out.dtype)


def cast_into(out: Any, result: Any) -> Any:
    if not out.flags.writeable:
        raise OperandError("out= is read-only")

    np.copyto(out, result, casting="unsafe")
    return out


def layout_of(order: Any, operands: Mapping[str, Any]) -> Literal["C", "F", "K"]:
    """The order that a new dense result is to have."""
    letter = order.upper() if isinstance(order, str) else order
    if not isinstance(letter, str) or letter not in ("C", "F", "A", "K"):
        raise OperandError(f"order= takes 'C', 'F', 'A' or 'K', not {order!r:.40}")
    if letter == "A":
        return "F" if all(map(_is_fortran, operands.values())) else "C"
    return "C" if letter == "C" else "F" if letter == "F" else "K"


def _is_fortran(operand: Any) -> bool:
    if isinstance(operand, np.ndarray):
        return operand.flags.f_contiguous
    return len(operand.storage.shape if isinstance(operand, Value) else operand.shape) < 2
