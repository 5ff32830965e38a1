"""Operators, monoids and their laws: the one table from which all skipping is derived."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, TypeVar

import numpy as np

from sparsec.frozen import frozen
from sparsec.ir import dtypes
from sparsec.ir.dtypes import BOOL, DType, Number

# The types to which an operator's arguments are cast, and then the type of its result.
Signature = Sequence[DType]


@frozen(eq=False)
class _Named:
    """Compared by identity. A built-in one keeps its identity through the cache, which pickles programs."""

    name: str

    def __repr__(self) -> str:
        return self.name

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_built_in = _BUILT_IN.get((type(self), self.name)) is self
        return (_restore, (type(self), self.name)) if is_built_in else super().__reduce_ex__(protocol)


_BUILT_IN: dict[tuple[type, str], _Named] = {}
_Kind = TypeVar("_Kind", bound=_Named)


def built_in(named: _Kind) -> _Kind:
    _BUILT_IN[type(named), named.name] = named
    return named


def _restore(kind: type, name: str) -> _Named:
    return _BUILT_IN[kind, name]


@frozen(eq=False, repr=False)
class Operator(_Named):
    """An elementwise function, with all that the compiler knows about it.

    Whether it preserves zero is found by evaluating `model` on zeros, so literals take part:
    `maximum(A, 0)` is sparse and `maximum(A, 1)` is not.
    """

    arity: int
    model: Callable[..., Any] | None = None  # in NumPy; a ufunc also gives the types
    symbol: str = ""
    _: KW_ONLY
    annihilators: tuple[int, ...] = ()  # the arguments whose absence makes the result absent
    additive: tuple[int, ...] = ()  # the arguments in which it gives a sum the sum of its values
    is_monotone: bool = False  # in each argument, between the points -1, 0 and 1
    signature: Callable[..., Signature] | None = None  # from the arguments' types, if the model is no ufunc
    pull_back: Callable[..., Any] | None = None  # the derivative; see `functions.times`
    # In C it is libm's function of this name, where that takes the type, and else `sc_NAME_TYPE`.
    libm: tuple[tuple[str, tuple[DType, ...]], ...] = ()
    helpers: str = ""  # C definitions, written as those of `csrc_runtime/` are
    vector_types: tuple[DType, ...] = ()  # those for which it has a vector form
    is_costly: bool = False  # it takes tens of operations
    # A user's operator has C in place of a model, and states what a model would show.
    code: str = ""
    parameters: tuple[str, ...] = ()
    preserves_zero: bool = False
    dtype: DType | None = None

    def evaluate(self, values: Sequence[Number], types: Sequence[DType], result: DType) -> Number | None:
        """The value on constants, or None where it is not known before the kernel runs."""
        if self.model is None:
            return dtypes.convert(0, result) if self.preserves_zero and not any(values) else None
        arguments = [np.asarray(value, t.strong) for value, t in zip(values, types, strict=True)]
        try:
            with np.errstate(all="ignore"):
                return dtypes.convert(np.asarray(self.model(*arguments)).item(), result.strong)
        except ValueError:  # an integer to a negative power
            return None


@frozen(eq=False, repr=False)
class Monoid(_Named):
    """An associative, commutative operator with an identity."""

    operator: Operator
    neutral: Number  # an infinite one stands for the end of the type's range
    idempotent: bool = False
    zero_annihilates: bool = False
    repeat: Operator | None = None  # repeat(x, n) combines n copies of x

    def identity(self, dtype: str) -> Number:
        if self.neutral in (-np.inf, np.inf):
            return dtypes.bounds(dtype)[self.neutral == np.inf]
        return dtypes.convert(self.neutral, dtype)

    def ignores_zero(self, dtype: str) -> bool:
        return self.identity(dtype) == 0


def operator(name: str, arity: int, model: Any = None, symbol: str = "", **facts: Any) -> Operator:
    return built_in(Operator(name, arity, model, symbol, **facts))


_monotone = partial(operator, is_monotone=True)


def _same(x: Any) -> Any:
    return x


def _select(chosen: Any, condition: Any, otherwise: Any = 0) -> Any:
    return np.where(condition, chosen, otherwise)


def _select_signature(chosen: DType, condition: DType, otherwise: DType) -> Signature:
    common = dtypes.promote(chosen, otherwise)
    return common, BOOL, common, common


REAL_TYPES = dtypes.INTEGERS + dtypes.FLOATS

ADD = _monotone("add", 2, np.add, "+", vector_types=REAL_TYPES)
SUBTRACT = _monotone("subtract", 2, np.subtract, "-", vector_types=REAL_TYPES)
MULTIPLY = _monotone(
    "multiply", 2, np.multiply, "*", annihilators=(0, 1), additive=(0, 1), vector_types=REAL_TYPES
)
DIVIDE = _monotone("divide", 2, np.divide, "/", annihilators=(0,), additive=(0,), vector_types=dtypes.FLOATS)
FLOOR_DIVIDE = operator("floor_divide", 2, np.floor_divide, "//", annihilators=(0,))
MODULO = operator("modulo", 2, np.remainder, "%", annihilators=(0,))
POWER = _monotone("power", 2, np.power, "**", vector_types=dtypes.FLOATS)
NEGATIVE = _monotone("negative", 1, np.negative, "-", additive=(0,), vector_types=REAL_TYPES)
LESS = _monotone("less", 2, np.less, "<")
LESS_EQUAL = _monotone("less_equal", 2, np.less_equal, "<=")
GREATER = _monotone("greater", 2, np.greater, ">")
GREATER_EQUAL = _monotone("greater_equal", 2, np.greater_equal, ">=")
EQUAL = _monotone("equal", 2, np.equal, "==")
NOT_EQUAL = _monotone("not_equal", 2, np.not_equal, "!=")
AND = operator("and", 2, np.bitwise_and, "&", annihilators=(0, 1), vector_types=REAL_TYPES)
OR = operator("or", 2, np.bitwise_or, "|", vector_types=REAL_TYPES)
SHIFT = operator("shift", 2, np.right_shift, ">>")
INVERT = operator("invert", 1, np.invert, "~", vector_types=REAL_TYPES)
MAXIMUM = _monotone("maximum", 2, np.maximum, vector_types=REAL_TYPES)
MINIMUM = _monotone("minimum", 2, np.minimum, vector_types=REAL_TYPES)
ISNAN = _monotone("isnan", 1, np.isnan)
CAST = _monotone("cast", 1, _same)
# `value where condition`, and `value if condition else other`.
WHERE = _monotone(
    "where", 2, _select, annihilators=(0, 1), additive=(0,), signature=lambda t, _: (t.strong, BOOL, t.strong)
)
SELECT = operator("select", 3, _select, signature=_select_signature)
# Its argument, with absent entries as ordinary zeros.
FILLED = _monotone("filled", 1, _same, signature=lambda t: (t.strong, t.strong))
# `value`, which is zero wherever `condition` fails, and so counts as absent there.
WITHIN = _monotone("within", 2, _select, annihilators=(0, 1))
SELDOM = operator("seldom", 1, _same)  # a test, which estimates take to fail nearly everywhere
IS_ENTRY = operator("is_entry", 1)  # whether a float is anything but the padding of sliced rows
ORDINAL = operator("ordinal", 1)  # of a float: an int64 that compares as it does, unless it is NaN
# (an element of a sorted vector of int64, target): how many of all its elements are less
BISECT = operator("bisect", 2)
BUCKET = operator("bucket", 2)  # (key, count): its place in a hash table

# (index, count, value): the value at its `count` largest points along the index. It is a whole statement.
TOPK = operator("topk", 3, annihilators=(2,))
# The front end removes these. `frontend/derived.py` spells the first out, and the types decide the others.
SOFTMAX = operator("softmax", 2)  # (index, value)
FLOATING = operator("floating", 1)  # in float64, unless it is inexact already
STEADY = operator(
    "steady", 1
)  # its argument, which the result is known not to depend on, so it has no gradient
LIKE = operator("like", 2)  # the first argument, in the type of the second
UNLESS_EMPTY = operator("unless_empty", 2)  # (value, size), or NaN if that is zero
# (subscript, extent): one that counts from the end if it is negative. Typing supplies the extent.
FROM_END = operator("from_end", 2)

UNWRITTEN = (CAST, FILLED, WITHIN, SELDOM)  # the compiler puts these around what a user wrote
CONDITIONAL = (WHERE, WITHIN, SELECT)  # their second argument says whether the first is taken
ON_BOOLS = {ADD: OR, MAXIMUM: OR, MULTIPLY: AND, MINIMUM: AND}  # what arithmetic on them comes to
COMPARISONS = (LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL)
CHEAP_EXPONENTS = (-1, 0, 0.5, 1, 2, 3, 4)  # which take a few products, or one quotient or root
_ARITHMETIC = (ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, POWER)
BINARY = {op.symbol: op for op in (*_ARITHMETIC, AND, OR, *COMPARISONS)}
UNARY = {op.symbol: op for op in (NEGATIVE, INVERT)}

SUM = built_in(Monoid("sum", ADD, 0, repeat=MULTIPLY))
PROD = built_in(Monoid("prod", MULTIPLY, 1, zero_annihilates=True, repeat=POWER))
MAX = built_in(Monoid("max", MAXIMUM, -np.inf, idempotent=True))
MIN = built_in(Monoid("min", MINIMUM, np.inf, idempotent=True))
ANY = built_in(Monoid("any", OR, False, idempotent=True))
ALL = built_in(Monoid("all", AND, True, idempotent=True, zero_annihilates=True))
# The lowest coordinate. It compares as unsigned, which makes -1, "no point", its identity.
FIRST = built_in(Monoid("first", operator("first", 2, vector_types=(dtypes.INT64,)), -1, idempotent=True))

MONOIDS = {monoid.name: monoid for monoid in (SUM, PROD, MAX, MIN, ANY, ALL)}
LOCATORS = {"argmax": MAX, "argmin": MIN}
UPDATES = {"+=": SUM, "*=": PROD, "max=": MAX, "min=": MIN}
