"""The functions that the notation calls by name. One call of `define` is all that adds one."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from sparsec import resources
from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Operator
from sparsec.ir.dtypes import WEAK_INT, DType
from sparsec.ir.notation.nodes import Expr
from sparsec.ir.notation.untyped import call, scaled, where

FUNCTIONS = {op.name: op for op in (algebra.MAXIMUM, algebra.MINIMUM, algebra.ISNAN)}

# From the adjoint of a function's result, its argument and its result, to the adjoint of its argument.
PullBack = Callable[[Expr, Expr, Expr], Expr]


class _Function(Operator):
    """A class of this module, so that unpickling a cached program that calls one defines them all."""


def define(name: str, model: Callable[..., Any], **facts: Any) -> Operator:
    """Add a function. `facts` are those of `Operator`; with no `pull_back`, one of one argument is flat."""
    resources.note_definition()
    FUNCTIONS[name] = algebra.built_in(_Function(name, facts.pop("arity", 1), model, **facts))
    return FUNCTIONS[name]


def times(derivative: Callable[[Expr, Expr], Expr | float], symbol: str = "*") -> PullBack:
    """The chain rule for `y = f(x)`, given `derivative(x, y)`; or with the symbol "/", its reciprocal."""
    return lambda adjoint, x, y: scaled(adjoint, symbol, derivative(x, y))


def libm(name: str) -> tuple[tuple[str, tuple[DType, ...]], ...]:
    """For a function that C has for floats, and with a leading `c` for complex numbers."""
    return (name, dtypes.FLOATS), (f"c{name}", dtypes.COMPLEX)


def _elementary(
    name: str, pull_back: PullBack, has_complex: bool = True, is_monotone: bool = True
) -> Operator:
    """libm has it, and `csrc_runtime/functions.h` its vector form."""
    spellings = libm(name) if has_complex else libm(name)[:1]
    facts = {"libm": spellings, "vector_types": dtypes.FLOATS, "is_costly": True, "is_monotone": is_monotone}
    return define(name, getattr(np, name), pull_back=pull_back, **facts)


def _unchanged(adjoint: Expr, x: Expr, y: Expr) -> Expr:
    return adjoint


def _to_part(dtype: DType) -> algebra.Signature:
    return dtype.strong, dtype.part


SIGN = define("sign", np.sign, is_monotone=True, vector_types=dtypes.FLOATS)
ABS = define(
    "abs",
    np.abs,
    is_monotone=True,
    pull_back=times(lambda x, y: call(SIGN, x)),
    libm=(("fabs", dtypes.FLOATS),),
    vector_types=algebra.REAL_TYPES,
)
SQRT = define(
    "sqrt", np.sqrt, pull_back=times(lambda x, y: call("*", 2, y), "/"), libm=libm("sqrt"), is_monotone=True
)
EXP = _elementary("exp", times(lambda x, y: y))
EXPM1 = _elementary("expm1", times(lambda x, y: call("+", y, 1)), has_complex=False)
LOG = _elementary("log", times(lambda x, y: x, "/"))
LOG1P = _elementary("log1p", times(lambda x, y: call("+", x, 1), "/"), has_complex=False)
SIN: Operator = _elementary("sin", times(lambda x, y: call(COS, x)), is_monotone=False)
COS: Operator = _elementary(
    "cos", times(lambda x, y: call(algebra.NEGATIVE, call(SIN, x))), is_monotone=False
)
TANH = _elementary("tanh", times(lambda x, y: call("-", 1, call("*", y, y))))
SIGMOID = define(
    "sigmoid",
    lambda x: 1 / (1 + np.exp(-x)),
    is_monotone=True,
    signature=lambda dtype: dtypes.resolve(np.exp, [dtype]),
    pull_back=times(lambda x, y: call("*", y, call("-", 1, y))),
    vector_types=dtypes.FLOATS,
    is_costly=True,
)
RELU = define(
    "relu",
    lambda x: np.maximum(x, 0),
    is_monotone=True,
    signature=lambda dtype: [dtypes.promote(dtype, WEAK_INT)] * 2,
    pull_back=lambda adjoint, x, y: where(adjoint, call(">", y, 0)),
    vector_types=algebra.REAL_TYPES,
)
_additive = partial(define, additive=(0,))
CONJ = _additive("conj", np.conj, pull_back=_unchanged, libm=(("conj", dtypes.COMPLEX),))
REAL = _additive("real", np.real, signature=_to_part, pull_back=_unchanged, libm=(("creal", dtypes.COMPLEX),))
IMAG = _additive("imag", np.imag, signature=_to_part, libm=(("cimag", dtypes.COMPLEX),))


def _real(dtype: DType) -> algebra.Signature:
    """Of a function that takes integers as floats, and has no complex form."""
    return dtypes.resolve(np.cbrt, [dtype])


def _common(*types: DType) -> algebra.Signature:
    return [dtypes.promote(*types)] * (len(types) + 1)


def _rounding(name: str, ufunc: np.ufunc) -> Operator:
    """An integer stays as it is."""

    def signature(dtype: DType) -> algebra.Signature:
        return _real(dtype) if dtype.strong.is_inexact else [dtype.strong] * 2

    spelling = ((ufunc.__name__, dtypes.FLOATS),)
    return define(name, ufunc, signature=signature, libm=spelling, is_monotone=True)


def _logarithm(name: str, base: float) -> Operator:
    pull_back = times(lambda x, y: call("*", x, math.log(base)), "/")
    return define(
        name, getattr(np, name), pull_back=pull_back, libm=libm(name)[:1], is_monotone=True, is_costly=True
    )


def _gaussian(x: Expr, rate: float, height: float) -> Expr:
    return call("*", height, call(EXP, call("*", -rate, call("*", x, x))))


def _gelu_slope(x: Expr, y: Expr) -> Expr:
    share = call("*", 0.5, call("+", 1, call(ERF, call("*", x, math.sqrt(0.5)))))
    return call("+", share, call("*", x, _gaussian(x, 0.5, 1 / math.sqrt(2 * math.pi))))


FLOOR, CEIL, ROUND = _rounding("floor", np.floor), _rounding("ceil", np.ceil), _rounding("round", np.rint)
LOG2, LOG10 = _logarithm("log2", 2), _logarithm("log10", 10)
ISFINITE, ISINF = define("isfinite", np.isfinite), define("isinf", np.isinf)
ERF = define(
    "erf",
    math.erf,
    is_monotone=True,
    signature=_real,
    pull_back=times(lambda x, y: _gaussian(x, 1, 2 / math.sqrt(math.pi))),
    libm=libm("erf")[:1],
    is_costly=True,
)
ELU = define(
    "elu",
    lambda x: np.where(x > 0, x, np.expm1(x)),
    is_monotone=True,
    signature=_real,
    pull_back=times(lambda x, y: call("+", call(algebra.MINIMUM, y, 0), 1)),
    vector_types=dtypes.FLOATS,
    is_costly=True,
)
GELU = define(
    "gelu",
    lambda x: x * math.erfc(-x * math.sqrt(0.5)) / 2,
    signature=_real,
    pull_back=times(_gelu_slope),
    is_costly=True,
)
CLIP = define(
    "clip",
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    arity=3,
    is_monotone=True,
    signature=_common,
    vector_types=algebra.REAL_TYPES,
)
LEAKY_RELU = define(
    "leaky_relu",
    lambda x, slope: np.where(x > 0, x, x * slope),
    arity=2,
    annihilators=(0,),
    signature=lambda x, slope: [dtypes.promote(x, slope, WEAK_INT)] * 3,
    vector_types=algebra.REAL_TYPES,
)
