"""The types and expressions of the loop IR, and constructors that fold constants as they build."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import field, replace
from functools import reduce

from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Operator, operator
from sparsec.ir.dtypes import BOOL, INT64, DType, Number


@frozen(slots=True)
class Vector:
    element: DType
    lanes: int

    def __str__(self) -> str:
        return f"{self.element}x{self.lanes}"


@frozen(slots=True)
class Pointer:
    element: Type
    is_const: bool = False

    def __str__(self) -> str:
        return f"{self.element}*"


@frozen(slots=True)
class Struct:
    """A type of the support library."""

    name: str

    def __str__(self) -> str:
        return self.name


Type = DType | Vector | Pointer | Struct
INDEX, VOID = INT64, Struct("void")  # index arithmetic is 64-bit, whatever the stored width


class Expr:
    """Its arithmetic operators are for indices. They keep sums in a normal form, so equal terms cancel."""

    __slots__ = ()
    dtype: Type

    @property
    def scalar(self) -> DType:
        """The type, or that of the elements that it holds or points to."""
        dtype = self.dtype.element if isinstance(self.dtype, Pointer | Vector) else self.dtype
        assert isinstance(dtype, DType)
        return dtype

    def __add__(self, other: Expr | int) -> Expr:
        return _from_terms(_terms(other, 1, _terms(self, 1, {})))

    def __sub__(self, other: Expr | int) -> Expr:
        return _from_terms(_terms(other, -1, _terms(self, 1, {})))

    def __mul__(self, other: Expr | int) -> Expr:
        other = index(other)
        for a, b in ((self, other), (other, self)):
            if isinstance(b, Const):
                return _from_terms(_terms(a, int(b.value.real), {}))
        return Op(algebra.MULTIPLY, (self, other), INDEX)

    def __getitem__(self, offset: Expr | int) -> Load:
        return Load(self, index(offset), self.scalar)


@frozen(slots=True)
class Const(Expr):
    value: Number
    dtype: DType = INDEX
    meaning: str = field(default="", compare=False)  # for the reader of a call, where it would be a riddle


@frozen(slots=True)
class Named(Expr):
    """A constant of the support library, or a GPU thread's place along an axis."""

    name: str
    dtype: Type = INDEX


@frozen(slots=True)
class SizeOf(Expr):
    of: DType
    dtype: Type = INDEX


@frozen(slots=True, eq=False)
class Var(Expr):
    """Compared by identity. The name is a wish, and the printer chooses the final one."""

    name: str
    dtype: Type = INDEX


@frozen(slots=True)
class Load(Expr):
    """An element, or with a vector type, several that lie side by side."""

    array: Expr
    offset: Expr
    dtype: Type


@frozen(slots=True)
class Op(Expr):
    operator: Operator
    arguments: tuple[Expr, ...]
    dtype: Type


@frozen(slots=True)
class Call(Expr):
    """Of a function of the support library or of the module, or with `of`, of its form for that type."""

    function: str
    arguments: tuple[Expr, ...]
    dtype: Type = INDEX
    of: Type | None = None


@frozen(slots=True)
class Member(Expr):
    owner: Expr
    name: str
    dtype: Type = INDEX


# The loop IR's own operators, besides those of the algebra.
CHOOSE = operator("choose", 3)  # (condition, chosen, otherwise), which evaluates just one of the two
BLEND = operator("blend", 3)  # the same, but it may evaluate both
BOTH, EITHER = operator("both", 2), operator("either", 2)  # they short-circuit
LIKELY, UNLIKELY = operator("likely", 1), operator("unlikely", 1)
QUOTIENT, REMAINDER = operator("quotient", 2), operator("remainder", 2)  # of integers that are not negative
PRODUCT = operator("product", 2)  # of sizes; it saturates, so that an absurd one fails to allocate
ADDRESS = operator("address", 1)
AGGREGATE = operator("aggregate", 0)  # a vector or a struct of these elements; all zero without any
SPLAT = operator("splat", 1)  # a vector with the argument in each lane
# (array, start, end, target): the first position whose coordinate is at least `target`, else `end`.
SEARCH, SEEK = operator("search", 4), operator("seek", 4)  # by bisection, and by galloping
# (part, parts, start, stop, total, v, work): where `part` begins, if `work` of the total comes before `v`.
BOUNDARY = operator("boundary", 7)
# Presence that is kept in the sign of zero; see `lower/presence.py`.
MARK, IS_MARKED, IS_SUMMED = operator("mark", 1), operator("is_marked", 1), operator("is_summed", 1)
TERM = operator("term", 1, vector_types=dtypes.FLOATS)

TRUE, FALSE, ZERO, ONE = Const(True, BOOL), Const(False, BOOL), Const(0), Const(1)
END = Const(2**63 - 1)  # the head of an exhausted cursor
CONTEXT = Var("context", Pointer(Struct("sc_context")))  # holds the status and the allocator
THREADS = Var("threads")
INTERRUPT = Var("interrupt", Pointer(Struct("sc_flag"), is_const=True))


def index(value: Expr | int) -> Expr:
    """`value` for use in index arithmetic."""
    return Const(value) if isinstance(value, int) else cast(value, INDEX)


def constant(value: Expr) -> int | None:
    return int(value.value.real) if isinstance(value, Const) else None


def zero(dtype: DType) -> Const:
    return Const(dtypes.convert(0, dtype), dtype)


def is_op(node: Expr | None, *operators: Operator) -> bool:
    return isinstance(node, Op) and node.operator in operators


def apply(operator: Operator, *arguments: Expr) -> Op:
    """An operator whose result is a bool if it compares, and else has the type of its first argument."""
    return Op(operator, arguments, BOOL if operator in algebra.COMPARISONS else arguments[0].dtype)


def call(function: str, *arguments: Expr | int, dtype: Type = INDEX, of: Type | None = None) -> Call:
    return Call(function, tuple(Const(a) if isinstance(a, int) else a for a in arguments), dtype, of)


def _terms(value: Expr | int, scale: int, into: dict[Expr, int]) -> dict[Expr, int]:
    match index(value):
        case Const(number):
            into[ONE] = into.get(ONE, 0) + scale * int(number.real)
        case Op(algebra.ADD | algebra.SUBTRACT as sign, (a, b)):
            _terms(b, scale if sign is algebra.ADD else -scale, _terms(a, scale, into))
        case Op(algebra.MULTIPLY, (a, Const(number))):
            _terms(a, scale * int(number.real), into)
        case atom:
            into[atom] = into.get(atom, 0) + scale
    return into


def terms(value: Expr) -> dict[Expr, int]:
    """`value` as a sum of multiples. The constant is the multiple of `ONE`."""
    return {atom: scale for atom, scale in _terms(value, 1, {}).items() if scale}


def _from_terms(found: dict[Expr, int]) -> Expr:
    result: Expr | None = None
    for atom, scale in sorted(found.items(), key=lambda term: (term[0] is ONE, term[1] < 0)):
        size = ((scale if result is None else abs(scale)) + 2**63) % 2**64 - 2**63  # as int64 wraps
        if atom is ONE:
            atom = Const(size)
        elif size != 1:
            atom = Op(algebra.MULTIPLY, (atom, Const(size)), INDEX)
        if scale:
            sign = algebra.ADD if scale > 0 else algebra.SUBTRACT
            result = atom if result is None else Op(sign, (result, atom), INDEX)
    return result or ZERO


def cast(value: Expr, dtype: Type) -> Expr:
    return value if value.dtype == dtype else Op(algebra.CAST, (value,), dtype)


def minus_zero(dtype: DType) -> Expr:
    """A negation, because Const(-0.0) would equal Const(0.0) and be simplified as it is."""
    return apply(algebra.NEGATIVE, Const(0.0, dtype))


def address(value: Expr) -> Expr:
    return Op(ADDRESS, (value,), Pointer(value.dtype))


def divides(divisor: int, value: Expr) -> bool:
    return all(scale % divisor == 0 for scale in terms(value).values())


def quotient(value: Expr, divisor: Expr | int) -> Expr:
    n, d = constant(value), constant(index(divisor))
    if d and divides(d, value):
        return _from_terms({atom: scale // d for atom, scale in terms(value).items()})
    return Const(n // d) if n is not None and d else Op(QUOTIENT, (value, index(divisor)), INDEX)


def remainder(value: Expr, divisor: Expr | int) -> Expr:
    n, d = constant(value), constant(index(divisor))
    if d == 1:
        return ZERO
    return Const(n % d) if n is not None and d else Op(REMAINDER, (value, index(divisor)), INDEX)


def ceiling(value: Expr, divisor: int) -> Expr:
    """`value / divisor` rounded up. For a negative value it is only sure not to be positive."""
    return quotient(value if divides(divisor, value) else value + (divisor - 1), divisor)


def product(sizes: Iterable[Expr]) -> Expr:
    def times(a: Expr, b: Expr) -> Expr:
        is_small = isinstance(a, Const) and isinstance(b, Const) and abs(a.value * b.value) < 2**62
        is_safe = is_small or ONE in (a, b)
        return a * b if is_safe else apply(PRODUCT, a, b)

    return reduce(times, sizes, index(1))


def _extreme(extreme: Operator, a: Expr, b: Expr) -> Expr:
    difference = constant(a - b)
    if difference is None:
        return Op(extreme, (a, b), INDEX)
    return a if (difference <= 0) == (extreme is algebra.MINIMUM) else b


def minimum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme(algebra.MINIMUM, a, b), values)


def maximum(*values: Expr) -> Expr:
    return reduce(lambda a, b: _extreme(algebra.MAXIMUM, a, b), values)


def _is_capped(value: Expr, bound: Expr) -> bool:
    """Whether `value` is a minimum with a constant that does not exceed the constant `bound`."""
    if not (isinstance(value, Op) and isinstance(bound, Const) and value.operator is algebra.MINIMUM):
        return False
    caps = (side.value.real for side in value.arguments if isinstance(side, Const))
    return value.dtype is INDEX and any(cap <= bound.value.real for cap in caps)


def less(a: Expr, b: Expr) -> Expr:
    if _is_capped(b, a):
        return FALSE
    difference = constant(a - b) if END not in (a, b) else None
    return apply(algebra.LESS, a, b) if difference is None else Const(difference < 0, BOOL)


def equal(a: Expr, b: Expr) -> Expr:
    return TRUE if a == b else apply(algebra.EQUAL, a, b)


def is_outside(coordinate: Expr, extent: Expr) -> Expr:
    """Of a vector, whether any of its lanes is."""
    lanes = coordinate.dtype if isinstance(coordinate.dtype, Vector) else None
    return TRUE if extent == ZERO else call("sc_outside", coordinate, extent, dtype=BOOL, of=lanes)


_OPPOSITE = {algebra.LESS: algebra.GREATER_EQUAL, algebra.GREATER_EQUAL: algebra.LESS}
_OPPOSITE[algebra.EQUAL] = algebra.NOT_EQUAL


def negate(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return Const(not condition.value, BOOL)
    if (
        isinstance(condition, Op)
        and condition.operator in _OPPOSITE
        and condition.arguments[0].scalar.is_integer
    ):
        return replace(condition, operator=_OPPOSITE[condition.operator])
    return Op(algebra.INVERT, (condition,), BOOL)


def _logical(connective: Operator, neutral: Const, conditions: Iterable[Expr]) -> Expr:
    parts = [condition for condition in dict.fromkeys(conditions) if condition != neutral]
    if negate(neutral) in parts:
        return negate(neutral)
    return reduce(lambda a, b: Op(connective, (a, b), BOOL), parts) if parts else neutral


def both(*conditions: Expr) -> Expr:
    return _logical(BOTH, TRUE, conditions)


def either(*conditions: Expr) -> Expr:
    return _logical(EITHER, FALSE, conditions)


def select(condition: Expr, chosen: Expr, otherwise: Expr, may_blend: bool = False) -> Expr:
    if isinstance(condition, Const) or chosen == otherwise:
        return otherwise if condition == FALSE else chosen
    return Op(BLEND if may_blend else CHOOSE, (condition, chosen, otherwise), chosen.dtype)


def refold(node: Expr) -> Expr:
    """`node` as the constructors would build it, now that its operands have changed."""
    if not isinstance(node, Op) or isinstance(node.dtype, Vector) or not node.arguments:
        return node
    operator, (a, *rest) = node.operator, node.arguments
    if operator in (BOTH, EITHER):
        return _logical(operator, TRUE if operator is BOTH else FALSE, node.arguments)
    if operator in (CHOOSE, BLEND):
        return select(a, rest[0], rest[1], operator is BLEND)
    if operator in (LIKELY, UNLIKELY) and isinstance(a, Const):
        return a
    if a.dtype is INDEX and operator in _ARITHMETIC:
        return _ARITHMETIC[operator](a, rest[0])
    if operator is algebra.LESS and _is_capped(rest[0], a):
        return FALSE
    # Values may wrap, so nothing is concluded from a difference here.
    numbers = [part.value for part in node.arguments if isinstance(part, Const) and part.dtype is INDEX]
    if len(numbers) == len(node.arguments) and operator.model:
        value = operator.evaluate(numbers, [INDEX] * len(numbers), node.scalar)
        return node if value is None else Const(value, node.scalar)
    return node


_ARITHMETIC = {
    algebra.ADD: Expr.__add__,
    algebra.SUBTRACT: Expr.__sub__,
    algebra.MULTIPLY: Expr.__mul__,
    QUOTIENT: quotient,
    REMAINDER: remainder,
}
