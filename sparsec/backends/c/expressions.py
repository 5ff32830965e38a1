"""Types, numbers and expressions of the loop IR as C."""

import math
import re

from sparsec.backends.c.names import Names
from sparsec.ir import dtypes
from sparsec.ir.dtypes import Number, itemsize
from sparsec.ir.loops import nodes as ir

_SCALARS = {
    "bool": "bool",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
}
_SCALARS |= {name: f"{name}_t" for name in dtypes.INTEGERS}

_TERNARY, _OR, _AND, _BITS, _COMPARE, _SUM, _PRODUCT, _UNARY, _ATOM = range(9)
_INFIX = {
    "either": ("||", _OR), "both": ("&&", _AND), "or": ("|", _BITS), "and": ("&", _BITS),
    "equal": ("==", _COMPARE), "not_equal": ("!=", _COMPARE), "less": ("<", _COMPARE),
    "less_equal": ("<=", _COMPARE), "greater": (">", _COMPARE), "greater_equal": (">=", _COMPARE),
    "add": ("+", _SUM), "subtract": ("-", _SUM), "multiply": ("*", _PRODUCT), "divide": ("/", _PRODUCT),
    "quotient": ("/", _PRODUCT), "remainder": ("%", _PRODUCT),
}  # fmt: skip
_ON_BOOL = {"add": "or", "maximum": "or", "multiply": "and", "minimum": "and"}
_LIBM = {"abs": "fabs", "power": "pow"} | {
    name: name for name in ("sqrt", "exp", "expm1", "log", "log1p", "sin", "cos", "tanh")
}
_COMPLEX_LIBM = {"abs": "cabs", "power": "cpow", "conj": "conj", "real": "creal", "imag": "cimag"}
_COMPLEX_LIBM |= {name: f"c{name}" for name in ("sqrt", "exp", "log", "sin", "cos", "tanh")}


def vector_parts(dtype: str) -> tuple[str, int] | None:
    """The element type and the number of lanes of a vector type."""
    found = re.fullmatch(r"([a-z]+\d+)x(\d+)", dtype)
    return (found[1], int(found[2])) if found and found[1] in _SCALARS else None


def c_type(dtype: str) -> str:
    if dtype.startswith("const "):
        return f"const {c_type(dtype[6:])}"
    if dtype.endswith("*"):
        return f"{c_type(dtype[:-1])} *"
    return f"sc_{dtype}" if vector_parts(dtype) else _SCALARS.get(dtype, dtype)


def declaration(dtype: str, name: str) -> str:
    return f"{c_type(dtype)}{'' if dtype.endswith('*') else ' '}{name}"


def number(value: Number, dtype: str) -> str:
    """A literal that has exactly this value in this type."""
    if dtype == "bool":
        return "true" if value else "false"
    if dtype in dtypes.COMPLEX:
        part = "float32" if dtype == "complex64" else "float64"
        return f"sc_make_{dtype}({number(value.real, part)}, {number(value.imag, part)})"
    if dtype in dtypes.FLOATS:
        real, suffix = float(value.real), "f" * (dtype == "float32")
        if math.isfinite(real):
            return f"{real!r}{suffix}"
        return (
            f'__builtin_nan{suffix}("")' if math.isnan(real) else f"{'-' * (real < 0)}__builtin_inf{suffix}()"
        )
    whole = int(value.real)
    if dtype == "int64" and abs(whole) >= 2**63 - 1:
        return "INT64_MAX" if whole > 0 else f"(-INT64_MAX - {-whole - 2**63 + 1})"
    return (
        f"{whole}{'ull' if dtype == 'uint64' else 'u' * (dtype == 'uint32')}"
        if whole != -(2**31) or dtype != "int32"
        else "INT32_MIN"
    )


class Expressions:
    def __init__(self, names: Names) -> None:
        self.names = names

    def text(self, node: ir.Expr, context: int = _TERNARY) -> str:
        text, precedence = self._text(node)
        return f"({text})" if precedence < context else text

    def _call(self, function: str, arguments: tuple[ir.Expr, ...]) -> tuple[str, int]:
        return f"{function}({', '.join(self.text(_widened(a)) for a in arguments)})", _ATOM

    def _element(self, node: ir.Load) -> str:
        return f"{self.text(node.array, _ATOM)}[{self.text(_widened(node.offset))}]"

    def _text(self, node: ir.Expr) -> tuple[str, int]:
        match node:
            case ir.Const():
                text = number(node.value, node.dtype)
                return text, _UNARY if text.startswith("-") else _ATOM
            case ir.Var():
                return self.names.given[node], _ATOM
            case ir.Builtin():
                return node.name, _ATOM
            case ir.Load() if (node.array.dtype, node.dtype) == ("const bool*", "bool"):
                return self._call("sc_truth", (node.array, node.offset))
            case ir.Load():
                element = self._element(node)
                return (
                    (f"*({c_type(node.dtype)} *)&{element}", _UNARY)
                    if vector_parts(node.dtype)
                    else (element, _ATOM)
                )
            case ir.Member():
                member = f"{self.text(node.owner, _ATOM)}->{node.name}"
                return (
                    (f"({c_type(node.dtype)}){member}", _UNARY)
                    if node.dtype.endswith("*")
                    else (member, _ATOM)
                )
            case ir.Call():
                text = self._call(node.function, node.arguments)[0]
                return (
                    (f"({c_type(node.dtype)}){text}", _UNARY)
                    if node.function.startswith("sc_reserve")
                    else (text, _ATOM)
                )
        assert isinstance(node, ir.Op)
        return self._operation(node)

    def _operation(self, node: ir.Op) -> tuple[str, int]:
        name, arguments, first = node.name, node.arguments, node.arguments[0]
        is_vector = vector_parts(node.dtype) is not None
        if name == "address":
            return (
                f"&{self._element(first) if isinstance(first, ir.Load) else self.text(first, _UNARY)}",
                _UNARY,
            )
        if name == "lanes":
            return f"({c_type(node.dtype)}){{{', '.join(map(self.text, arguments))}}}", _UNARY
        if name == "cast":
            if is_vector:
                return f"__builtin_convertvector({self.text(first)}, {c_type(node.dtype)})", _ATOM
            if node.dtype == "bool":
                return f"{self.text(first, _SUM)} != 0", _COMPARE
            return f"({c_type(node.dtype)}){self.text(first, _UNARY)}", _UNARY
        if name == "select" or (name == "blend" and not is_vector):
            return self._select(node)
        if name.startswith("fold:"):
            return self._call(f"sc_fold_{name[5:]}_{first.dtype}", arguments)
        if first.dtype == "bool":
            if name == "invert":
                return f"!{self.text(first, _UNARY)}", _UNARY
            name = _ON_BOOL.get(name, name)
        if name == "invert" and first.dtype.endswith("*"):
            return f"!{self.text(first, _UNARY)}", _UNARY
        if name in ("negative", "invert"):
            return self._narrowed(
                f"{'-' if name == 'negative' else '~'}{self.text(first, _ATOM)}", _UNARY, node.dtype
            )
        is_own = first.dtype in dtypes.COMPLEX and name.startswith(("less", "greater", "multiply"))
        if name in _INFIX and not is_own:
            return self._infix(node, *_INFIX[name])
        return self._function(name, node)

    def _select(self, node: ir.Op) -> tuple[str, int]:
        test, chosen, otherwise = node.arguments
        is_zero = isinstance(otherwise, ir.Const) and otherwise.value == 0
        # Choosing between two addresses needs no branch, which matters in a merge.
        if (
            isinstance(chosen, ir.Load)
            and isinstance(test, ir.Var)
            and is_zero
            and node.name == "select"
            and node.dtype in dtypes.FLOATS
        ):
            return self._call(f"sc_load_if_{node.dtype}", (test, chosen.array, chosen.offset))
        is_flag = isinstance(test, ir.Load) or (
            isinstance(test, ir.Op) and test.name in ("is_marked", "is_summed")
        )
        if is_flag and node.name == "blend" and node.dtype in dtypes.FLOATS:
            if is_zero:
                return self._call(f"sc_keep_if_{node.dtype}", (test, chosen))
            if otherwise == ir.minus_zero(node.dtype):
                return self._call(f"sc_sum_if_{node.dtype}", (test, chosen))
        return f"{self.text(test, _OR)} ? {self._typed(chosen)} : {self._typed(otherwise)}", _TERNARY

    def _typed(self, node: ir.Expr) -> str:
        """With the type of a wide constant spelled out, since C would take it as an int."""
        is_wide = (
            isinstance(node, ir.Const)
            and node.dtype == "int64"
            and node != ir.ZERO
            and abs(node.value) < 2**31
        )
        return f"(int64_t){self.text(node, _UNARY)}" if is_wide else self.text(node, _OR)

    def _infix(self, node: ir.Op, symbol: str, precedence: int) -> tuple[str, int]:
        left, right = node.arguments
        # Mixed logical, bitwise and comparison operators get parentheses, as compilers ask.
        context = (
            precedence
            if precedence >= _SUM
            else _COMPARE
            if precedence < _BITS
            else _SUM + (precedence == _BITS)
        )
        same = isinstance(left, ir.Op) and left.name == node.name and precedence != _COMPARE
        if (
            precedence == _COMPARE
            and not any(isinstance(side, ir.Const) for side in node.arguments)
            and left.dtype == ir.INDEX
        ):
            left, right = _widened(left), _widened(right)
        if node.dtype == ir.INDEX and isinstance(left, ir.Const) and isinstance(right, ir.Const):
            return f"{self._typed(left)} {symbol} {self.text(right, _UNARY)}", precedence
        sides = [
            self.text(left, precedence if same else context),
            self.text(right, max(context, precedence + 1)),
        ]
        if precedence in (_BITS, _COMPARE):
            sides = [f"({side})" if side.startswith("!") else side for side in sides]
        return self._narrowed(f"{sides[0]} {symbol} {sides[1]}", precedence, node.dtype)

    @staticmethod
    def _narrowed(text: str, precedence: int, dtype: str) -> tuple[str, int]:
        """C computes narrow integers as int; NumPy wraps them after every operation."""
        if dtype in dtypes.INTEGERS and itemsize(dtype) < 4:
            return f"({c_type(dtype)})({text})", _UNARY
        return text, precedence

    def _function(self, name: str, node: ir.Op) -> tuple[str, int]:
        first, dtype = (
            node.arguments[0],
            node.dtype if name in ("splat", "blend") else node.arguments[0].dtype,
        )
        suffix = "f" * (dtype in ("float32", "complex64"))
        if dtype in dtypes.COMPLEX:
            builtin = _COMPLEX_LIBM.get(name) if name != "power" else None
            return self._call(
                f"__builtin_{builtin}{suffix}" if builtin else f"sc_{name}_{dtype}", node.arguments
            )
        if name in ("real", "conj") or (dtype == "bool" and name == "abs"):
            return self._text(first)
        if dtype in dtypes.FLOATS and name in (*_LIBM, "isnan"):
            return self._call(
                f"__builtin_{_LIBM[name]}{suffix}" if name in _LIBM else "sc_isnan_" + dtype, node.arguments
            )
        return self._call(f"sc_{name}_{dtype}", node.arguments)


def _widened(node: ir.Expr) -> ir.Expr:
    """Without a cast to int64 at its top, for places where C widens by itself."""
    if (
        isinstance(node, ir.Op)
        and node.name == "cast"
        and node.dtype == ir.INDEX
        and node.arguments[0].dtype == "int32"
    ):
        return node.arguments[0]
    return node
