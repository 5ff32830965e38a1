"""What users define for themselves and pass as `definitions=[...]`."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from sparsec.errors import Error, NotationError, ScheduleError
from sparsec.ir import algebra, dtypes
from sparsec.ir.dtypes import DType, Number


def _check_name(name: object, what: str, error: type[Error] = NotationError) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise error(f"{what} must be an ASCII identifier, not {name!r}")


def _check_code(code: object, what: str, error: type[Error] = NotationError) -> None:
    if not isinstance(code, str) or not code.strip():
        raise error(f"{what} must be C text, not {code!r}")


def numpy_name(dtype: Any) -> str:
    """NumPy's name for `dtype`, or its `repr` if it is no type."""
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError, SyntaxError):
        return repr(dtype)


def _set_dtype(definition: "Definition", error: type[Error] = NotationError) -> None:
    """Replace the `dtype` of `definition` with its name."""
    name = None if definition.dtype is None else numpy_name(definition.dtype)
    if name is not None and name not in dtypes.SUPPORTED:
        raise error(f"the dtype of {definition.name} is {name}; use one of {', '.join(dtypes.SUPPORTED)}")
    object.__setattr__(definition, "dtype", name)


@dataclass(frozen=True)
class Function:
    """An elementwise function, from a C expression over `parameters` and its laws.

    `preserves_zero` promises that it gives zero when all arguments are zero. `annihilators` names
    the parameters that make it zero on their own. Arguments are cast to `dtype`, which is also the
    result's; by default that is their common type.
    """

    name: str
    code: str
    parameters: tuple[str, ...] = ("x",)
    _: KW_ONLY
    preserves_zero: bool = False
    annihilators: tuple[str, ...] = ()
    dtype: Any = None

    def __post_init__(self) -> None:
        _check_name(self.name, "a Function's name")
        _check_code(self.code, f"the code of {self.name}")
        object.__setattr__(self, "parameters", tuple(self.parameters))
        object.__setattr__(self, "annihilators", tuple(self.annihilators))
        _set_dtype(self)
        for parameter in self.parameters:
            _check_name(parameter, f"a parameter of {self.name}")
        if not self.parameters or len(set(self.parameters)) < len(self.parameters):
            raise NotationError(f"{self.name} needs one or more parameters, with distinct names")
        if unknown := [name for name in self.annihilators if name not in self.parameters]:
            raise NotationError(f"the annihilator {unknown[0]!r} is not a parameter of {self.name}")


@dataclass(frozen=True)
class Monoid:
    """A reduction, from an associative and commutative C expression over `x` and `y`.

    Entries that are not stored count as zeros. They can be skipped when the identity is zero, when
    the monoid is `idempotent`, or when `zero_annihilates`; otherwise each is visited.
    """

    name: str
    code: str
    identity: Number
    _: KW_ONLY
    idempotent: bool = False
    zero_annihilates: bool = False
    dtype: Any = None

    def __post_init__(self) -> None:
        _check_name(self.name, "a Monoid's name")
        _check_code(self.code, f"the code of {self.name}")
        _set_dtype(self)
        if isinstance(self.identity, np.generic):
            object.__setattr__(self, "identity", self.identity.item())
        if not isinstance(self.identity, int | float | complex):
            raise NotationError(f"the identity of {self.name} must be a number, not {self.identity!r}")


@dataclass(frozen=True)
class Intrinsic:
    """A micro-kernel for `tensorize`: C statements that compute `expression` on one dense tile.

    The C sees a pointer for each tensor of `expression`, an extent for each index, and a stride
    `A_m` for each tensor `A` and index `m` of it. `update` adds to the result tile. Give either
    `init`, which resets the tile, or `compute`, which overwrites it with the first contribution.
    `extents` and `dtype` restrict the tiles that match.
    """

    name: str
    expression: str
    _: KW_ONLY
    update: str
    init: str | None = None
    compute: str | None = None
    extents: Mapping[str, int] | tuple[tuple[str, int], ...] = ()
    dtype: Any = None

    def __post_init__(self) -> None:
        _check_name(self.name, "an Intrinsic's name", ScheduleError)
        if (self.init is None) == (self.compute is None):
            raise ScheduleError(f"the intrinsic {self.name} needs exactly one of init= and compute=")
        for code in (self.update, self.compute if self.init is None else self.init):
            _check_code(code, f"the code of {self.name}", ScheduleError)
        object.__setattr__(self, "extents", tuple(sorted(dict(self.extents).items())))
        _set_dtype(self, ScheduleError)


Definition = Function | Monoid | Intrinsic


def checked(definitions: Iterable[Definition] | None) -> tuple[Definition, ...]:
    """The `definitions` option as a tuple, with each name defined once."""
    if definitions is not None and not isinstance(definitions, Iterable):
        raise NotationError("definitions= takes a list of Function, Monoid and Intrinsic values")
    values = tuple(definitions or ())
    for number, value in enumerate(values):
        if not isinstance(value, Function | Monoid | Intrinsic):
            raise NotationError(f"definitions= takes Function, Monoid and Intrinsic values, not {value!r}")
        if any(value.name == earlier.name and value != earlier for earlier in values[:number]):
            raise NotationError(f"{value.name} is defined twice")
    return values


def operator_of(function: Function) -> algebra.Operator:
    return algebra.Operator(
        function.name,
        len(function.parameters),
        annihilators=tuple(map(function.parameters.index, function.annihilators)),
        code=function.code,
        parameters=function.parameters,
        preserves_zero=function.preserves_zero or bool(function.annihilators),
        dtype=function.dtype and DType(function.dtype),
    )


def monoid_of(monoid: Monoid) -> algebra.Monoid:
    combine = operator_of(Function(monoid.name, monoid.code, ("x", "y"), dtype=monoid.dtype))
    return algebra.Monoid(monoid.name, combine, monoid.identity, monoid.idempotent, monoid.zero_annihilates)
