"""How an adjoint passes through each operator. At kinks, the choices are PyTorch's."""

from dataclasses import replace

from sparsec.errors import NotationError, pointing
from sparsec.ir import algebra
from sparsec.ir.dtypes import BOOL, FLOAT32
from sparsec.ir.notation import functions, nodes
from sparsec.ir.notation.functions import CLIP, LEAKY_RELU, LOG
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Stored
from sparsec.ir.notation.untyped import call, cast, power, scaled, where

_SMOOTH = (algebra.ADD, algebra.SUBTRACT, algebra.NEGATIVE, algebra.MULTIPLY, algebra.DIVIDE, algebra.POWER)
_PIECEWISE = (algebra.MAXIMUM, algebra.MINIMUM, algebra.MODULO, CLIP, LEAKY_RELU)
TRANSPARENT = (algebra.FILLED, algebra.FLOATING, algebra.LIKE, algebra.UNLESS_EMPTY)  # to their first


def passes(node: Apply, number: int) -> bool:
    """Whether `node` changes smoothly with its argument `number`."""
    operator = node.operator
    if operator in (algebra.WHERE, algebra.SELECT):
        return number != 1
    if operator is algebra.CAST:
        return node.dtype.is_inexact
    if operator in (*TRANSPARENT, algebra.TOPK):
        return number == (2 if operator is algebra.TOPK else 0)
    return operator in (*_SMOOTH, *_PIECEWISE) or bool(operator.pull_back or operator.code)


def smoothed(node: Expr) -> Expr:
    """With `x ** 2` for `abs(x) ** 2`, whose derivative is then a polynomial that can be multiplied out."""
    match node := nodes.map_children(node, smoothed):
        case Apply(algebra.POWER, (Apply(functions.ABS, (x,)), Literal(2 | 4) as exponent)):
            return replace(node, arguments=(x, exponent))
    return node


def pull_back(node: Apply, number: int, adjoint: Expr, result: Expr) -> Expr:
    """The adjoint of the argument `number`. `result` has the value of `node`, and may be cheaper."""
    operator, x, other = node.operator, node.arguments[number], node.arguments[-1 - number]
    if operator.pull_back is not None:
        pulled: Expr = operator.pull_back(adjoint, x, result)
        return pulled
    if operator in TRANSPARENT:
        return adjoint
    match operator, number:
        case (algebra.ADD | algebra.CAST, _) | (algebra.SUBTRACT | algebra.MODULO, 0):
            return adjoint
        case algebra.MODULO, _:
            return scaled(scaled(adjoint, "*", -1), "*", call("//", other, x))
        case algebra.TOPK, _ if isinstance(result, Access):
            return where(adjoint, Stored(result))
        case functions.LEAKY_RELU, 0:
            return scaled(
                adjoint, "*", call(algebra.SELECT, call(algebra.LIKE, 1, x), call(">", x, 0), other)
            )
        case functions.LEAKY_RELU, _:
            return where(scaled(adjoint, "*", other), call("<", other, 0))
        case functions.CLIP, _:
            value, low, high = node.arguments
            is_below, is_above = call("<", value, low), call(">", call(algebra.MAXIMUM, value, low), high)
            is_under = call(algebra.INVERT, is_above)
            taken = ([call(algebra.INVERT, is_below), is_under], [is_below, is_under], [is_above])
            return where(adjoint, *taken[number])
        case algebra.SUBTRACT | algebra.NEGATIVE, _:
            return scaled(adjoint, "*", -1)
        case algebra.MULTIPLY, _:
            return scaled(adjoint, "*", other)
        case algebra.DIVIDE, 0:
            return scaled(adjoint, "/", other)
        case algebra.DIVIDE, _:
            return scaled(scaled(scaled(adjoint, "*", -1), "*", result), "/", x)
        case algebra.POWER, 0:
            lower = (
                replace(other, value=other.value - 1) if isinstance(other, Literal) else call("-", other, 1)
            )
            masks = [] if isinstance(other, Literal) and other.value else [other]
            return where(scaled(scaled(adjoint, "*", other), "*", power(x, lower)), *masks)
        case algebra.POWER, _:
            return where(scaled(scaled(adjoint, "*", result), "*", call(LOG, other)), other)
        case algebra.WHERE | algebra.SELECT, 0:
            return where(adjoint, node.arguments[1])
        case algebra.SELECT, _:
            return where(adjoint, call(algebra.INVERT, cast(node.arguments[1], BOOL)))
        case algebra.MAXIMUM | algebra.MINIMUM, _:
            # The type is the narrowest, so that it widens nothing.
            ties = call("+", cast(call("==", x, other), FLOAT32), 1)
            wins = call(">=" if operator is algebra.MAXIMUM else "<=", x, other)
            return where(scaled(adjoint, "/", ties), wins)
    message = f"{operator.name} is defined in C, so it cannot be differentiated; write it in the notation"
    raise NotationError(pointing(message, node.span))
