"""Nodes of the loop IR, and constructors that fold constants as they build.

A type is a NumPy name, that with `xN` for a vector or `*` for a pointer, or a runtime struct.
Index arithmetic is always int64.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import reduce

from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import Number

INDEX = "int64"


class Expr:
    __slots__ = ()
    dtype: str

    def __add__(self, other: Expr | int) -> Expr:
        return _from_terms(_terms(other, 1, _terms(self, 1, {})))

    def __sub__(self, other: Expr | int) -> Expr:
        return _from_terms(_terms(other, -1, _terms(self, 1, {})))

    def __mul__(self, other: Expr | int) -> Expr:
        other = index(other)
        for a, b in ((self, other), (other, self)):
            if isinstance(b, Const):
                return _from_terms(_terms(a, int(b.value.real), {}))
        return Op("multiply", (self, other), INDEX)

    def __getitem__(self, offset: Expr | int) -> Load:
        return Load(self, index(offset), self.dtype.removeprefix("const ").removesuffix("*"))


@dataclass(frozen=True, slots=True)
class Const(Expr):
    value: Number
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Var(Expr):
    name: str  # a wish, made unique by what follows `#`; the printer chooses the final name
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Builtin(Expr):
    """A thread's place along an axis of a GPU's grid."""

    name: str
    dtype: str = "uint32"


@dataclass(frozen=True, slots=True)
class Load(Expr):
    array: Expr
    offset: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Op(Expr):
    """An operator of the algebra, or one of the loop IR's own.

    Those are `select` (condition first; it evaluates one branch), `blend` (it may evaluate both),
    `both` and `either` (short-circuit), `quotient` and `remainder` (of non-negative integers),
    `address`, `lanes` (builds a vector), `splat`, `fold:OP` (combines a vector's lanes), `mark` (turns
    +0.0 into -0.0) and `is_marked` (anything but +0.0).
    """

    name: str
    arguments: tuple[Expr, ...]
    dtype: str


@dataclass(frozen=True, slots=True)
class Call(Expr):
    function: str
    arguments: tuple[Expr, ...]
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Member(Expr):
    owner: Expr
    name: str
    dtype: str = INDEX


@dataclass(frozen=True, slots=True)
class Let:
    """Declares a variable. One that is not mutable is dropped if nothing reads it."""

    var: Var
    value: Expr | None  # None zeroes a struct
    mutable: bool = False


@dataclass(frozen=True, slots=True)
class Array:
    var: Var
    size: int
    shared: bool = False  # by the threads of a block on a GPU


@dataclass(frozen=True, slots=True)
class Assign:
    target: Expr
    value: Expr


@dataclass(frozen=True, slots=True)
class Do:
    call: Expr


@dataclass(frozen=True, slots=True)
class For:
    """`mode` is "unroll", "vector" (independent iterations), "fold" (any order), or empty.

    On a GPU, it may be the axis whose threads share the iterations, or "grid" for all threads.

    A vector loop makes at `most` so many trips, where that is known. The iterations from `stop` up
    to `reach` may be computed too, if what they would store is thrown away.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Body
    mode: str = ""
    step: int = 1
    most: int | None = None
    reach: Expr | None = None


@dataclass(frozen=True, slots=True)
class While:
    condition: Expr
    body: Body
    mode: str = ""


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True)
class Jump:
    """`break`, `continue`, or `bail`: give up on the enclosing part or kernel, and clean up."""

    kind: str


@dataclass(frozen=True, slots=True)
class Section:
    title: str
    body: Body


@dataclass(frozen=True, slots=True)
class Parallel:
    """Runs `body` for each part. Each thread runs `setup` first and `cleanup` last."""

    part: Var
    parts: Expr
    threads: Expr
    dynamic: bool
    setup: Body
    body: Body
    cleanup: Body


Stmt = Let | Array | Assign | Do | For | While | If | Jump | Section | Parallel
Body = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Routine:
    """A function whose body is a user's own C."""

    name: str
    parameters: tuple[Var, ...]
    result: str
    code: str

    @staticmethod
    def of(operator: Operator, dtype: str) -> Routine:
        parameters = tuple(Var(name, dtype) for name in operator.parameters)
        return Routine(f"sc_user_{operator.name}_{dtype}", parameters, dtype, operator.code)


@dataclass(frozen=True, slots=True)
class Procedure:
    """One entry point. It returns the `status` of its `context`."""

    name: str
    title: tuple[str, ...]
    parameters: tuple[Var, ...]
    context: Var
    body: Body
    cleanup: Body
    routines: tuple[Routine, ...]
    index_type: str  # of the sparse tensors that it assembles


@dataclass(frozen=True, slots=True)
class Kernel:
    """One stage on a GPU, for thread blocks of the shape `block`."""

    name: str
    title: str
    parameters: tuple[Var, ...]
    body: Body
    block: tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class Module:
    title: tuple[str, ...]
    kernels: tuple[Kernel, ...]
    routines: tuple[Routine, ...]


TRUE, FALSE, ZERO, ONE = Const(True, "bool"), Const(False, "bool"), Const(0), Const(1)
END = Const(2**63 - 1)  # the head of an exhausted cursor


def index(value: Expr | int) -> Expr:
    """`value` for use in index arithmetic."""
    if isinstance(value, int):
        return Const(value)
    return value if value.dtype == INDEX else cast(value, INDEX)


def constant(value: Expr) -> int | None:
    return int(value.value.real) if isinstance(value, Const) else None


def _terms(value: Expr | int, scale: int, into: dict[Expr, int]) -> dict[Expr, int]:
    match index(value):
        case Const(number):
            into[ONE] = into.get(ONE, 0) + scale * int(number.real)
        case Op("add" | "subtract" as name, (a, b), "int64"):
            _terms(b, scale if name == "add" else -scale, _terms(a, scale, into))
        case Op("multiply", (a, Const(number)), "int64"):
            _terms(a, scale * int(number.real), into)
        case atom:
            into[atom] = into.get(atom, 0) + scale
    return into


def terms(value: Expr) -> dict[Expr, int]:
    """`value` as a sum of multiples. The constant is the multiple of `ONE`."""
    return {atom: scale for atom, scale in _terms(value, 1, {}).items() if scale}


def _from_terms(found: dict[Expr, int]) -> Expr:
    result: Expr | None = None
    for atom, scale in sorted(found.items(), key=lambda term: (term[0] == ONE, term[1] < 0)):
        size = scale if result is None else abs(scale)
        term = (
            Const(size) if atom == ONE else atom if size == 1 else Op("multiply", (atom, Const(size)), INDEX)
        )
        if scale:
            result = term if result is None else Op("add" if scale > 0 else "subtract", (result, term), INDEX)
    return result or ZERO


def cast(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Op("cast", (value,), dtype)


def minus_zero(dtype: str) -> Expr:
    """A negation, because Const(-0.0) would equal Const(0.0) and be simplified as it is."""
    return Op("negative", (Const(0.0, dtype),), dtype)


def address(value: Expr) -> Expr:
    return Op("address", (value,), f"{value.dtype}*")


def quotient(value: Expr, divisor: Expr | int) -> Expr:
    n, d = constant(value), constant(index(divisor))
    if d and all(scale % d == 0 for scale in terms(value).values()):
        return _from_terms({atom: scale // d for atom, scale in terms(value).items()})
    return Const(n // d) if n is not None and d else Op("quotient", (value, index(divisor)), INDEX)


def remainder(value: Expr, divisor: Expr | int) -> Expr:
    n, d = constant(value), constant(index(divisor))
    if d == 1:
        return ZERO
    return Const(n % d) if n is not None and d else Op("remainder", (value, index(divisor)), INDEX)


def ceiling(value: Expr, divisor: int) -> Expr:
    """`value / divisor` rounded up. For a negative value it is only sure not to be positive."""
    exact = all(scale % divisor == 0 for scale in terms(value).values())
    return quotient(value if exact else value + (divisor - 1), divisor)


def _extreme(name: str, pick: Callable[[int, int], int], a: Expr, b: Expr) -> Expr:
    difference = constant(a - b)
    if difference is None:
        return Op(name, (a, b), INDEX)
    return a if pick(difference, 0) == difference else b


def minimum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("minimum", min, a, b), values)


def maximum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme("maximum", max, a, b), values)


def less(a: Expr, b: Expr) -> Expr:
    difference = constant(a - b) if END not in (a, b) else None
    return Op("less", (a, b), "bool") if difference is None else Const(difference < 0, "bool")


def equal(a: Expr, b: Expr) -> Expr:
    return TRUE if a == b else Op("equal", (a, b), "bool")


_OPPOSITE = {"less": "greater_equal", "greater_equal": "less", "equal": "not_equal"}


def negate(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return Const(not condition.value, "bool")
    if isinstance(condition, Op) and condition.name in _OPPOSITE and "int" in condition.arguments[0].dtype:
        return replace(condition, name=_OPPOSITE[condition.name])
    return Op("invert", (condition,), "bool")


def _logical(name: str, neutral: Const, conditions: Iterable[Expr]) -> Expr:
    parts = [condition for condition in dict.fromkeys(conditions) if condition != neutral]
    if negate(neutral) in parts:
        return negate(neutral)
    return reduce(lambda a, b: Op(name, (a, b), "bool"), parts) if parts else neutral


def both(*conditions: Expr) -> Expr:
    return _logical("both", TRUE, conditions)


def either(*conditions: Expr) -> Expr:
    return _logical("either", FALSE, conditions)


def select(condition: Expr, chosen: Expr, otherwise: Expr, name: str = "select") -> Expr:
    if isinstance(condition, Const) or chosen == otherwise:
        return otherwise if condition == FALSE else chosen
    return Op(name, (condition, chosen, otherwise), chosen.dtype)


def when(condition: Expr, body: Iterable[Stmt], otherwise: Iterable[Stmt] = ()) -> Body:
    if isinstance(condition, Const):
        return tuple(body if condition.value else otherwise)
    return (If(condition, tuple(body), tuple(otherwise)),)


def bail_unless(condition: Expr) -> Body:
    return when(negate(condition), [Jump("bail")])
