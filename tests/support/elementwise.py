"""The notation's operators and functions on reference values: NumPy's, plus the rules of absence."""

import itertools
from functools import reduce

import numpy as np
from scipy import special

from support.tree import COMPARISONS
from support.values import (
    UnspecifiedError,
    Value,
    distance,
    is_inexact,
    is_tidy,
    magnitude,
    rounding,
    truth,
)

INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")
DTYPES = ("bool", *INTEGERS, "float32", "float64", "complex64", "complex128")


def _floating(function):
    return lambda x: function(x.astype(np.result_type(x, np.float32)))


TRANSCENDENTAL = {
    name: _floating(getattr(np, name))
    for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
} | {"sigmoid": _floating(lambda x: 1 / (1 + np.exp(-x)))}
FUNCTIONS = {
    "+": np.add, "-": np.subtract, "*": np.multiply, "/": np.true_divide, "**": np.power,
    "<": np.less, "<=": np.less_equal, ">": np.greater, ">=": np.greater_equal,
    "==": np.equal, "!=": np.not_equal, "&": np.bitwise_and, "|": np.bitwise_or, "~": np.invert,
    "neg": np.negative, "abs": np.abs, "sign": np.sign, "conj": np.conj, "real": np.real, "imag": np.imag,
    "isnan": np.isnan, "maximum": np.maximum, "minimum": np.minimum, "relu": lambda x: np.maximum(x, 0),
    **TRANSCENDENTAL,
    **{name: lambda x, name=name: x.astype(name) for name in DTYPES},
}  # fmt: skip
# Apart from the tables above, since what a seed draws depends on their lengths.
SPECIAL = {
    "log2": _floating(np.log2),
    "log10": _floating(np.log10),
    "erf": _floating(special.erf),
    "elu": _floating(lambda x: np.where(x > 0, x, np.expm1(x))),
    "gelu": _floating(lambda x: x * special.ndtr(x)),
}
STEPWISE = {name: getattr(np, name) for name in ("floor", "ceil", "round", "isfinite", "isinf")}
MODELS = FUNCTIONS | SPECIAL | STEPWISE | {"//": np.floor_divide, "%": np.remainder}
ZERO_PRESERVING = {"neg", "abs", "sqrt", "expm1", "log1p", "sin", "tanh", "relu", "sign"}
ZERO_PRESERVING |= {"conj", "real", "imag", *DTYPES}

# Complex numbers have no natural order, and on a branch cut the sign of an absent zero would matter.
ON_COMPLEX = {"+", "-", "*", "/", "**", "==", "!=", "neg", "abs", "conj", "real", "imag", "isnan"}
ON_COMPLEX |= {"exp", "sin", "cos", "complex64", "complex128", "isfinite", "isinf"}
# NumPy gives these different types for bool depending on how they are spelled.
NOT_ON_BOOL = {"**", "relu", "conj", "floor", "ceil", "round"}


def compute(operation, *arguments):
    if operation == "where":
        return _where(*arguments)
    if operation == "if":
        return _choose(*arguments)
    if operation == "clip":
        return compute("minimum", compute("maximum", *arguments[:2]), arguments[2])
    if operation == "leaky_relu":
        return _leaky_relu(*arguments)
    _require_defined(operation, arguments)
    try:
        data = np.asarray(MODELS[operation](*(argument.data for argument in arguments)))
    except (TypeError, ValueError, OverflowError) as error:
        raise UnspecifiedError(f"NumPy refuses {operation}: {error}") from error
    slack = _slack(operation, arguments, data)
    if operation in ("*", "/"):
        return _product(operation, *arguments, data, slack)
    if operation in ("//", "%"):
        # Whether an absent entry counts as "divided by anything" here is not said.
        slack = np.where(~arguments[0].stored & np.isnan(data), np.inf, slack)
    return Value(data, *_presence(operation, arguments, data), slack)


def _leaky_relu(x, slope):
    if x.dtype.kind != "f":
        raise UnspecifiedError("the type of leaky_relu of integers")
    return compute("+", compute("relu", x), compute("*", slope, compute("minimum", x, Value(0))))


def _require_defined(operation, arguments):
    kinds = {argument.dtype.kind for argument in arguments}
    if all(argument.weak for argument in arguments):
        raise UnspecifiedError("whether a function of weak values alone is weak")
    if "c" in kinds and operation not in ON_COMPLEX:
        raise UnspecifiedError(f"{operation} of complex numbers")
    if "c" in kinds and operation == "**" and not (type(arguments[1].data) is int and arguments[1].data > 0):
        raise UnspecifiedError("a complex power with a branch cut")
    if "b" in kinds and operation in NOT_ON_BOOL:
        raise UnspecifiedError(f"{operation} of bool")


def _either(masks):
    return reduce(np.logical_or, masks)


def _presence(operation, arguments, data):
    first, last = arguments[0], arguments[-1]
    if operation in ("+", "-"):
        return first.stored | last.stored, first.absent & last.absent
    if operation in ZERO_PRESERVING:
        return first.stored, first.absent
    if operation == "**" and last.weak and last.data > 0:
        return first.stored, first.absent
    return ~_either(~argument.stored for argument in arguments) | (data != 0), np.False_


def _product(operation, left, right, data, slack):
    if operation == "*":
        stored, absent = left.stored & right.stored, left.absent | right.absent
        singular = np.False_
    else:
        stored, absent = left.stored, left.absent
        singular = magnitude(right.data) <= 2 * right.slack
    # Factors move out of sums and duplicates are streamed, so inf times a stored value may be NaN.
    singular = singular | np.isinf(left.data) | np.isinf(right.data)
    unfixed = singular | (~stored & ~np.isfinite(data))
    slack = np.where(absent, 0.0, np.where(unfixed, np.inf, slack))
    return Value(np.where(absent, np.zeros_like(data), data), stored, absent, slack)


def _where(body, condition):
    if body.weak:
        raise UnspecifiedError("whether a masked weak value is weak")
    holds, doubtful = truth(condition)
    return Value(
        np.where(holds, body.data, np.zeros_like(body.data)),
        body.stored & holds & ~doubtful,
        body.absent | (~holds & ~doubtful),
        np.where(doubtful & ~body.absent, np.inf, np.where(holds, body.slack, 0.0)),
    )


def _choose(yes, condition, no):
    if yes.weak and no.weak:
        raise UnspecifiedError("whether a choice between weak values is weak")
    holds, doubtful = truth(condition)
    dtype = np.result_type(yes.data, no.data)
    try:
        data = np.where(holds, np.asarray(yes.data, dtype), np.asarray(no.data, dtype))
    except OverflowError as error:
        raise UnspecifiedError(str(error)) from error
    slack = np.where(holds, yes.slack, no.slack)
    if is_inexact(dtype):
        slack = slack + np.where(is_tidy(data), 0.0, rounding(data, 1))
    stored = (yes.stored & no.stored & condition.stored) | (data != 0)
    return Value(data, stored, np.False_, np.where(doubtful, np.inf, slack))


def _slack(operation, arguments, data):
    unfixed = _either(argument.unfixed for argument in arguments)
    inherited = sum(argument.slack for argument in arguments)
    first = arguments[0]
    if operation in COMPARISONS:
        gap = np.abs(np.asarray(first.data).astype(np.complex128) - arguments[1].data)
        return np.where(unfixed | ((inherited > 0) & (gap <= inherited)), np.inf, 0.0)
    if operation == "bool":
        return np.where(truth(first)[1], np.inf, 0.0)
    if operation in INTEGERS and is_inexact(first.dtype):
        limits = np.iinfo(operation)
        unfixed = unfixed | ~((first.data >= max(limits.min, -1e9)) & (first.data <= min(limits.max, 1e9)))
    slack = inherited if operation == "abs" else _sensitivity(operation, arguments, data)
    if is_inexact(data.dtype):
        slack = slack + _own_rounding(operation, arguments, data, inherited)
        unfixed = unfixed | (slack > 0.01 * (1 + magnitude(data)))
    if data.dtype.kind == "c":
        # Which part of a complex number turns NaN or inf differs between C libraries.
        unfixed = unfixed | ~np.isfinite(data)
    return np.where(unfixed, np.inf, slack)


def _sensitivity(operation, arguments, data):
    """How far the result moves when the arguments move to the ends of their slack."""
    if not any(np.any(argument.slack) for argument in arguments):
        return 0.0
    worst = 0.0
    for signs in itertools.product((-1, 1), repeat=len(arguments)):
        moved = MODELS[operation](*map(_nudge, arguments, signs))
        worst = np.maximum(worst, distance(moved, data))
    return worst


def _nudge(value, sign):
    if value.weak or not is_inexact(value.dtype):
        return value.data
    step = np.where(value.unfixed, 0.0, value.slack) * sign * (1 + 1j if value.dtype.kind == "c" else 1)
    return np.asarray(value.data + step).astype(value.dtype)


def _own_rounding(operation, arguments, data, inherited):
    first = arguments[0]
    if operation in ("sin", "cos", "gelu"):
        return rounding(data, 16) + rounding(np.asarray(first.data).astype(data.dtype), 16)
    if operation in TRANSCENDENTAL | SPECIAL or operation == "**":
        underflow = np.where(np.asarray(first.data) != 0, 1e-35, 0.0)
        return rounding(data, 32) + underflow
    if operation == "/" or (operation == "abs" and first.dtype.kind == "c"):
        return rounding(data, 8)
    exact = is_tidy(data) & (inherited == 0)
    if operation in ("+", "-"):
        # Terms may be added in another order, so it is their size that counts, not the result's.
        terms = [np.asarray(argument.data).astype(data.dtype) for argument in arguments]
        exact = exact & is_tidy(terms[0]) & is_tidy(terms[1])
        return np.where(exact, 0.0, rounding(terms[0], 4) + rounding(terms[1], 4))
    return np.where(exact, 0.0, rounding(data, 4))
