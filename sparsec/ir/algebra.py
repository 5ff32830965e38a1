"""Operators, monoids and their laws: the one table from which all skipping is derived."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sparsec.ir import dtypes
from sparsec.ir.dtypes import Number


@dataclass(frozen=True, slots=True)
class Operator:
    """An elementwise function.

    `annihilators` lists the arguments whose absence makes the result absent, whatever the others
    hold. Whether the function preserves zero is found by evaluating `model` on zeros, so it needs
    no entry, and literals take part: `maximum(A, 0)` is sparse and `maximum(A, 1)` is not.
    """

    name: str
    arity: int
    model: Callable[..., Any] | None = field(default=None, compare=False, repr=False)
    annihilators: tuple[int, ...] = ()
    symbol: str = ""
    # A user's operator has C in place of a model, and states what a model would show.
    code: str = ""
    parameters: tuple[str, ...] = ()
    preserves_zero: bool = False
    dtype: str | None = None

    def evaluate(self, values: Sequence[Number], types: Sequence[str], result: str) -> Number | None:
        """The value on constants, or None where it is not known before the kernel runs."""
        if self.model is None:
            return dtypes.convert(0, result) if self.preserves_zero and not any(values) else None
        arguments = [np.asarray(value, dtypes.strong(t)) for value, t in zip(values, types, strict=True)]
        try:
            with np.errstate(all="ignore"):
                return dtypes.convert(np.asarray(self.model(*arguments)).item(), dtypes.strong(result))
        except ValueError:  # an integer to a negative power
            return None


@dataclass(frozen=True, slots=True)
class Monoid:
    """An associative, commutative operator with an identity."""

    name: str
    operator: Operator
    neutral: Number | str  # a number, or the "least" or "greatest" value of the type
    idempotent: bool = False
    zero_annihilates: bool = False
    repeat: Operator | None = None  # repeat(x, n) combines n copies of x

    def identity(self, dtype: str) -> Number:
        if isinstance(self.neutral, str):
            return dtypes.bounds(dtype)[self.neutral == "greatest"]
        return dtypes.convert(self.neutral, dtype)

    def ignores_zero(self, dtype: str) -> bool:
        return self.identity(dtype) == 0


def _same(x: Any) -> Any:
    return x


def _relu(x: Any) -> Any:
    return np.maximum(x, 0)


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def _select(chosen: Any, condition: Any, otherwise: Any = 0) -> Any:
    return np.where(condition, chosen, otherwise)


ADD = Operator("add", 2, np.add, symbol="+")
SUBTRACT = Operator("subtract", 2, np.subtract, symbol="-")
MULTIPLY = Operator("multiply", 2, np.multiply, annihilators=(0, 1), symbol="*")
DIVIDE = Operator("divide", 2, np.divide, annihilators=(0,), symbol="/")
POWER = Operator("power", 2, np.power, symbol="**")
NEGATIVE = Operator("negative", 1, np.negative, symbol="-")
LESS = Operator("less", 2, np.less, symbol="<")
LESS_EQUAL = Operator("less_equal", 2, np.less_equal, symbol="<=")
GREATER = Operator("greater", 2, np.greater, symbol=">")
GREATER_EQUAL = Operator("greater_equal", 2, np.greater_equal, symbol=">=")
EQUAL = Operator("equal", 2, np.equal, symbol="==")
NOT_EQUAL = Operator("not_equal", 2, np.not_equal, symbol="!=")
AND = Operator("and", 2, np.bitwise_and, annihilators=(0, 1), symbol="&")
OR = Operator("or", 2, np.bitwise_or, symbol="|")
INVERT = Operator("invert", 1, np.invert, symbol="~")
MAXIMUM = Operator("maximum", 2, np.maximum)
MINIMUM = Operator("minimum", 2, np.minimum)
ISNAN = Operator("isnan", 1, np.isnan)
RELU = Operator("relu", 1, _relu)
SIGMOID = Operator("sigmoid", 1, _sigmoid)
REAL = Operator("real", 1, np.real)
IMAG = Operator("imag", 1, np.imag)
CAST = Operator("cast", 1, _same)
WHERE = Operator("where", 2, _select, annihilators=(0, 1))  # value where condition
SELECT = Operator("select", 3, _select)  # value if condition else other
FILLED = Operator("filled", 1, _same)  # its argument, with absent entries as ordinary zeros
IS_ENTRY = Operator("is_entry", 1)  # whether a float is anything but the padding of sliced rows

COMPARISONS = (LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL)
BINARY = {op.symbol: op for op in (ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, AND, OR, *COMPARISONS)}
UNARY = {op.symbol: op for op in (NEGATIVE, INVERT)}
FUNCTIONS = {
    op.name: op
    for op in (
        *(
            Operator(name, 1, getattr(np, name))
            for name in ("abs", "sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sign", "conj")
        ),
        *(SIGMOID, RELU, REAL, IMAG, ISNAN, MAXIMUM, MINIMUM),
    )
}

# The functions that cost tens of operations, and so gain from a vector even if it is half empty.
COSTLY = ("exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid")

SUM = Monoid("sum", ADD, 0, repeat=MULTIPLY)
PROD = Monoid("prod", MULTIPLY, 1, zero_annihilates=True, repeat=POWER)
MAX = Monoid("max", MAXIMUM, "least", idempotent=True)
MIN = Monoid("min", MINIMUM, "greatest", idempotent=True)
ANY = Monoid("any", OR, False, idempotent=True)
ALL = Monoid("all", AND, True, idempotent=True, zero_annihilates=True)
# The lowest coordinate. It compares as unsigned, which makes -1, "no point", its identity.
FIRST = Monoid("first", Operator("first", 2), -1, idempotent=True)

MONOIDS = {monoid.name: monoid for monoid in (SUM, PROD, MAX, MIN, ANY, ALL)}
LOCATORS = {"argmax": MAX, "argmin": MIN}
UPDATES = {"+=": SUM, "*=": PROD, "max=": MAX, "min=": MIN}
