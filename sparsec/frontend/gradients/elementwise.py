"""How an adjoint passes through each elementwise function. At kinks, the choices are PyTorch's."""

from sparsec.errors import NotationError, pointing
from sparsec.ir import algebra, dtypes
from sparsec.ir.algebra import Operator
from sparsec.ir.notation.nodes import Apply, Expr, Literal

_FLAT = (*algebra.COMPARISONS, algebra.AND, algebra.OR, algebra.INVERT, algebra.ISNAN, algebra.IMAG)


def call(operator: Operator | str, *arguments: Expr | float) -> Expr:
    """An untyped application, of an operator or of the one with that symbol or name."""
    if isinstance(operator, str):
        operator = algebra.BINARY.get(operator) or algebra.FUNCTIONS[operator]
    parts = (Literal(a, dtypes.of_number(a)) if isinstance(a, int | float) else a for a in arguments)
    return Apply(operator, tuple(parts))


def cast(value: Expr, dtype: str) -> Expr:
    return Apply(algebra.CAST, (value,), dtype)


def where(value: Expr, *conditions: Expr) -> Expr:
    for condition in conditions:
        value = call(algebra.WHERE, value, condition)
    return value


def unmasked(value: Expr) -> tuple[Expr, list[Expr]]:
    """What lies beneath the `where`s at the top of `value`, and their conditions."""
    if isinstance(value, Apply) and value.operator == algebra.WHERE:
        inner, conditions = unmasked(value.arguments[0])
        return inner, [*conditions, value.arguments[1]]
    return value, []


def scaled(adjoint: Expr, symbol: str, factor: Expr | float) -> Expr:
    """Masks stay on the outside, so that a masked adjoint is zero even where its factor is not finite."""
    value, conditions = unmasked(adjoint)
    return where(call(symbol, value, factor), *conditions)


def passes(node: Apply, number: int) -> bool:
    """Whether `node` changes smoothly with its argument `number`."""
    if node.operator in (algebra.WHERE, algebra.SELECT):
        return number != 1
    if node.operator == algebra.CAST:
        return node.dtype in dtypes.INEXACT
    return node.operator not in _FLAT and node.operator != algebra.FUNCTIONS["sign"]


def pull_back(node: Apply, number: int, adjoint: Expr, result: Expr) -> Expr:
    """The adjoint of the argument `number`. `result` has the value of `node`, and may be cheaper."""
    operator, x, other = node.operator, node.arguments[number], node.arguments[-1 - number]
    match "" if operator.code else operator.name, number:
        case ("add" | "cast" | "conj" | "real", _) | ("subtract", 0):
            return adjoint
        case "subtract" | "negative", _:
            return scaled(adjoint, "*", -1)
        case "multiply", _:
            return scaled(adjoint, "*", other)
        case "divide", 0:
            return scaled(adjoint, "/", other)
        case "divide", _:
            return scaled(scaled(scaled(adjoint, "*", -1), "*", result), "/", x)
        case "power", 0:
            lower = (
                call("-", other, 1)
                if not isinstance(other, Literal)
                else Literal(other.value - 1, other.dtype)
            )
            masks = [] if isinstance(other, Literal) and other.value else [other]
            return where(scaled(scaled(adjoint, "*", other), "*", call("**", x, lower)), *masks)
        case "power", _:
            return where(scaled(scaled(adjoint, "*", result), "*", call("log", other)), other)
        case "where" | "select", 0:
            return where(adjoint, node.arguments[1])
        case "select", _:
            return where(adjoint, call(algebra.INVERT, cast(node.arguments[1], "bool")))
        case "relu", _:
            return where(adjoint, call(">", result, 0))
        case "maximum" | "minimum" as name, _:
            # The type is the narrowest, so that it widens nothing.
            ties = call("+", cast(call("==", x, other), "float32"), 1)
            return where(scaled(adjoint, "/", ties), call(">=" if name == "maximum" else "<=", x, other))
        case "abs", _:
            return scaled(adjoint, "*", call("sign", x))
        case "sqrt", _:
            return scaled(adjoint, "/", call("*", 2, result))
        case "exp", _:
            return scaled(adjoint, "*", result)
        case "expm1", _:
            return scaled(adjoint, "*", call("+", result, 1))
        case "log", _:
            return scaled(adjoint, "/", x)
        case "log1p", _:
            return scaled(adjoint, "/", call("+", x, 1))
        case "sin", _:
            return scaled(adjoint, "*", call("cos", x))
        case "cos", _:
            return scaled(adjoint, "*", call(algebra.NEGATIVE, call("sin", x)))
        case "tanh", _:
            return scaled(adjoint, "*", call("-", 1, call("*", result, result)))
        case "sigmoid", _:
            return scaled(adjoint, "*", call("*", result, call("-", 1, result)))
    message = f"{operator.name} is defined in C, so it cannot be differentiated; write it in the notation"
    raise NotationError(pointing(message, node.span))
