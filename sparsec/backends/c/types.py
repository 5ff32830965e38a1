"""Types and numbers as C."""

import math

from sparsec.ir import dtypes, loops as ir
from sparsec.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, Number

_SCALARS = {BOOL: "bool", FLOAT32: "float", FLOAT64: "double"}
_SCALARS |= {dtype: f"{dtype}_t" for dtype in dtypes.INTEGERS}
_SCALARS |= {dtype: f"{_SCALARS[dtype.part]} _Complex" for dtype in dtypes.COMPLEX}


def c_type(dtype: ir.Type) -> str:
    match dtype:
        case ir.Pointer(element, is_const):
            return f"{'const ' if is_const else ''}{c_type(element)} *"
        case ir.Vector():
            return f"sc_{dtype}"
        case ir.Struct(name):
            return name
    return _SCALARS[dtype]


def declaration(dtype: ir.Type, name: str) -> str:
    return f"{c_type(dtype)}{name}" if isinstance(dtype, ir.Pointer) else f"{c_type(dtype)} {name}"


def libm_suffix(dtype: DType) -> str:
    return "f" if dtype.part is FLOAT32 else ""


def number(value: Number, dtype: DType) -> str:
    """A literal that has exactly this value in this type."""
    if dtype is BOOL:
        return "true" if value else "false"
    if dtype.is_complex:
        return f"sc_make_{dtype}({number(value.real, dtype.part)}, {number(value.imag, dtype.part)})"
    if dtype.is_float:
        real, suffix = float(value.real), libm_suffix(dtype)
        if math.isfinite(real):
            return f"{real!r}{suffix}"
        if math.isnan(real):
            return f'__builtin_nan{suffix}("")'
        return f"{'-' if real < 0 else ''}__builtin_inf{suffix}()"
    whole = int(value.real)
    named = {(INT64, 2**63 - 1): "INT64_MAX", (INT64, -(2**63)): "INT64_MIN", (INT32, -(2**31)): "INT32_MIN"}
    return named.get((dtype, whole)) or f"{whole}{ {UINT64: 'ull', DType.UINT32: 'u'}.get(dtype, '') }"
