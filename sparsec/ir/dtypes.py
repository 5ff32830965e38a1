"""The types of values, named as NumPy names them."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

Number = bool | int | float | complex


class DType(StrEnum):
    """Each type is one object. Its text is NumPy's name for it, so NumPy takes it as a dtype."""

    BOOL = "bool"
    INT8, INT16, INT32, INT64 = "int8", "int16", "int32", "int64"
    UINT8, UINT16, UINT32, UINT64 = "uint8", "uint16", "uint32", "uint64"
    FLOAT32, FLOAT64 = "float32", "float64"
    COMPLEX64, COMPLEX128 = "complex64", "complex128"
    # Python scalars and literals are weak: they take the type of what they meet.
    WEAK_INT, WEAK_FLOAT, WEAK_COMPLEX = "int", "float", "complex"
    UNTYPED = ""  # of an expression that the front end has yet to type

    @cached_property
    def is_integer(self) -> bool:
        return self in INTEGERS

    @cached_property
    def is_float(self) -> bool:
        return self in FLOATS

    @cached_property
    def is_complex(self) -> bool:
        return self in COMPLEX

    @cached_property
    def is_inexact(self) -> bool:
        return self in INEXACT

    @cached_property
    def is_real(self) -> bool:
        """Whether it is an integer or a float, which are the types that vectors can hold."""
        return self.is_integer or self.is_float

    @cached_property
    def is_weak(self) -> bool:
        return self in WEAK

    @cached_property
    def strong(self) -> DType:
        """The type in which a value is stored if it meets no other."""
        return strong(self)

    @cached_property
    def itemsize(self) -> int:
        return np.dtype(self).itemsize

    @cached_property
    def bits(self) -> DType:
        """The signed integer of the same width."""
        return DType(f"int{8 * self.itemsize}")

    @cached_property
    def part(self) -> DType:
        """The type of the real part."""
        return DType(np.zeros(0, self.strong).real.dtype.name)


BOOL, INT8, INT32, INT64, UINT64 = DType.BOOL, DType.INT8, DType.INT32, DType.INT64, DType.UINT64
FLOAT32, FLOAT64, WEAK_INT, UNTYPED = DType.FLOAT32, DType.FLOAT64, DType.WEAK_INT, DType.UNTYPED

INTEGERS = tuple(DType(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64))
FLOATS = (FLOAT32, FLOAT64)
COMPLEX = (DType.COMPLEX64, DType.COMPLEX128)
INEXACT = FLOATS + COMPLEX
SUPPORTED = (BOOL, *INTEGERS, *INEXACT)
WEAK = {WEAK_INT: INT64, DType.WEAK_FLOAT: FLOAT64, DType.WEAK_COMPLEX: DType.COMPLEX128}


def of_number(value: Number) -> DType:
    """The type of a Python scalar. As in NumPy, a bool is not weak."""
    return next(DType(kind.__name__) for kind in (bool, int, float, complex) if isinstance(value, kind))


@cache
def strong(name: str) -> DType:
    return WEAK.get(DType(name)) or DType(name)


def promote(*dtypes: str) -> DType:
    samples: dict[str, Any] = {"int": 0, "float": 0.0, "complex": 0j}
    return DType(np.result_type(*(samples.get(dtype, dtype) for dtype in dtypes)).name)


def resolve(ufunc: Any, types: Sequence[DType]) -> list[DType]:
    """The types in which NumPy takes the arguments of `ufunc`, and then its result's; or a TypeError."""
    if all(t.is_weak for t in types):
        types = [t.strong for t in types]
    python: dict[str, type] = {"int": int, "float": float, "complex": complex}
    found = ufunc.resolve_dtypes((*(python.get(t) or np.dtype(t) for t in types), None))
    return [FLOAT32 if dtype == np.float16 else DType(dtype.name) for dtype in found]


def convert(value: Number, dtype: str) -> Number:
    """`value` as NumPy's `astype` would leave it."""
    if type(value) is int and value in (0, 1):  # most are identities, and NumPy takes microseconds
        return _identities(dtype)[value]
    if dtype not in (*COMPLEX, BOOL):
        value = value.real
    with np.errstate(all="ignore"):
        converted: Number = np.asarray(value).astype(dtype).item()
    return converted


@cache
def _identities(dtype: str) -> list[Number]:
    found: list[Number] = np.arange(2).astype(dtype).tolist()
    return found


def bounds(dtype: str) -> tuple[Number, Number]:
    """The least and the greatest value, in the order that `maximum` uses."""
    if dtype == BOOL:
        return False, True
    if dtype in COMPLEX:
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if dtype in FLOATS:
        return -np.inf, np.inf
    return int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)


@lru_cache(maxsize=256)
def name_of(dtype: np.dtype[Any]) -> str:
    """`dtype.name`, which NumPy works out in Python each time."""
    return dtype.name
