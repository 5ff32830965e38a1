"""Value types, named as NumPy names them."""

from typing import Any

import numpy as np

Number = bool | int | float | complex

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
FLOATS = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
SUPPORTED = ("bool", *INTEGERS, *FLOATS, *COMPLEX)
INEXACT = FLOATS + COMPLEX

# Python scalars and literals are weak: they take the type of what they meet, else this one.
WEAK = {"int": "int64", "float": "float64", "complex": "complex128"}


def of_number(value: Number) -> str:
    """The type of a Python scalar. As in NumPy, a bool is not weak."""
    return next(kind.__name__ for kind in (bool, int, float, complex) if isinstance(value, kind))


def strong(dtype: str) -> str:
    return WEAK.get(dtype, dtype)


def itemsize(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def promote(*dtypes: str) -> str:
    samples: dict[str, Any] = {"int": 0, "float": 0.0, "complex": 0j}
    return np.result_type(*(samples.get(dtype, dtype) for dtype in dtypes)).name


def convert(value: Number, dtype: str) -> Number:
    """`value` as NumPy's `astype` would leave it."""
    if dtype not in (*COMPLEX, "bool"):
        value = value.real
    with np.errstate(all="ignore"):
        converted: Number = np.asarray(value).astype(dtype).item()
    return converted


def bounds(dtype: str) -> tuple[Number, Number]:
    """The least and the greatest value, in the order that `maximum` uses."""
    if dtype == "bool":
        return False, True
    if dtype in COMPLEX:
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if dtype in FLOATS:
        return -np.inf, np.inf
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
