"""Expressions of the loop IR as C."""

import math
from enum import IntEnum

from sparsec.backends.c.names import Names
from sparsec.backends.c.types import c_type, libm_suffix, number
from sparsec.ir import algebra, dtypes, loops as ir
from sparsec.ir.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from sparsec.ir.loops import visit


class Binding(IntEnum):
    """How tightly C holds an expression together."""

    TERNARY, OR, AND, BITS, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(9)


_Text = tuple[str, Binding]
_INFIX = {
    ir.EITHER: ("||", Binding.OR),
    ir.BOTH: ("&&", Binding.AND),
    **{op: (op.symbol, Binding.BITS) for op in (algebra.OR, algebra.AND, algebra.SHIFT)},
    **{op: (op.symbol, Binding.COMPARISON) for op in algebra.COMPARISONS},
    **{op: (op.symbol, Binding.SUM) for op in (algebra.ADD, algebra.SUBTRACT)},
    **{op: (op.symbol, Binding.PRODUCT) for op in (algebra.MULTIPLY, algebra.DIVIDE)},
    ir.QUOTIENT: ("/", Binding.PRODUCT),
    ir.REMAINDER: ("%", Binding.PRODUCT),
}
# C has no order on complex numbers, and multiplies and divides them slowly.
_OWN_FOR_COMPLEX = {algebra.MULTIPLY, algebra.DIVIDE, *algebra.COMPARISONS} - {
    algebra.EQUAL,
    algebra.NOT_EQUAL,
}
_UNTYPED = (ir.LIKELY, ir.UNLIKELY, ir.PRODUCT)


def function_name(node: ir.Op) -> str:
    """Of the C function that computes `node`, if C has no operator for it."""
    operator, first = node.operator, node.arguments[0]
    if operator.code:
        return f"sc_user_{operator.name}_{node.dtype}"
    if operator in _UNTYPED:
        return f"sc_{operator.name}"
    if name := next((name for name, types in operator.libm if first.dtype in types), None):
        return f"__builtin_{name}{libm_suffix(first.scalar)}"
    dtype = node.dtype if operator in (ir.SPLAT, ir.BLEND) else first.dtype
    return f"sc_{operator.name}_{dtype.element if isinstance(dtype, ir.Pointer) else dtype}"


def converted(node: ir.Expr) -> ir.Expr:
    """Without a widening to int64 at its top, for places where C widens by itself."""
    match node:
        case ir.Op(algebra.CAST, (value,), ir.INDEX) if value.dtype in (BOOL, INT32, DType.UINT16):
            return value
    return node


def _is_literal(node: ir.Expr) -> bool:
    """Whether it is made of constants alone, which C may take as ints whatever their type."""
    return all(isinstance(part, ir.Const | ir.Named | ir.Op) for part in visit.walk(node))


def is_zero(node: ir.Expr) -> bool:
    """Whether all its bits are."""
    match node:
        case ir.Op(ir.SPLAT | ir.AGGREGATE, elements):
            return all(map(is_zero, elements))
    return isinstance(node, ir.Const) and node.value == 0 and "-" not in str(node.value)


class Expressions:
    def __init__(self, names: Names) -> None:
        self.names = names

    def text(self, node: ir.Expr, context: Binding = Binding.TERNARY) -> str:
        text, binding = self._text(node)
        return f"({text})" if binding < context else text

    def initialiser(self, node: ir.Expr) -> str:
        if isinstance(node, ir.Op) and node.operator in (ir.AGGREGATE, ir.SPLAT) and is_zero(node):
            return "{0}"
        if isinstance(node, ir.Op) and node.operator is ir.AGGREGATE:
            return f"{{{', '.join(map(self.text, node.arguments))}}}"
        return self.text(converted(node))

    def _call(self, function: str, *arguments: ir.Expr) -> _Text:
        def argument(node: ir.Expr) -> str:
            meaning = node.meaning if isinstance(node, ir.Const) else ""
            return f"/*{meaning}=*/{self.text(node)}" if meaning else self.text(converted(node))

        return f"{function}({', '.join(map(argument, arguments))})", Binding.ATOM

    def _element(self, node: ir.Load) -> str:
        return f"{self.text(node.array, Binding.ATOM)}[{self.text(converted(node.offset))}]"

    def _text(self, node: ir.Expr) -> _Text:
        match node:
            case ir.Const(value, dtype):
                text = number(value, dtype)
                return text, Binding.UNARY if text.startswith("-") else Binding.ATOM
            case ir.Var():
                return self.names.given[node], Binding.ATOM
            case ir.Named(name):
                return name, Binding.ATOM
            case ir.SizeOf(of):
                return f"sizeof({c_type(of)})", Binding.ATOM
            case ir.Load(dtype=ir.Vector()):
                return f"*({c_type(node.dtype)} *)&{self._element(node)}", Binding.UNARY
            case ir.Load(array, offset) if array.dtype == ir.Pointer(BOOL, is_const=True):
                return self._call("sc_truth", array, offset)
            case ir.Load():
                return self._element(node), Binding.ATOM
            case ir.Member(ir.Op(ir.ADDRESS, (owner,)), name):
                return f"{self.text(owner, Binding.ATOM)}.{name}", Binding.ATOM
            case ir.Member(owner, name):
                return f"{self.text(owner, Binding.ATOM)}->{name}", Binding.ATOM
            case ir.Call(function, arguments, _, of):
                return self._call(f"{function}_{of}" if of else function, *arguments)
        assert isinstance(node, ir.Op)
        return self._operation(node)

    def _operation(self, node: ir.Op) -> _Text:
        is_vector, cast = isinstance(node.dtype, ir.Vector), f"({c_type(node.dtype)})"
        match node.operator, node.arguments:
            case ir.ADDRESS, (place,):
                text = self._element(place) if isinstance(place, ir.Load) else self.text(place)
                return f"&{text}", Binding.UNARY
            case operator, _ if operator is ir.AGGREGATE or (operator is ir.SPLAT and is_zero(node)):
                return cast + self.initialiser(node), Binding.UNARY
            case algebra.CAST, (value,) if is_vector:
                return f"__builtin_convertvector({self.text(value)}, {c_type(node.dtype)})", Binding.ATOM
            case algebra.CAST, (value,) if node.dtype is BOOL:
                return f"{self.text(value, Binding.SUM)} != 0", Binding.COMPARISON
            case algebra.CAST, (value,):
                return cast + self.text(value, Binding.UNARY), Binding.UNARY
            case ir.BLEND, (mask, chosen, otherwise) if is_vector and is_zero(otherwise):
                return self._call(f"sc_masked_{node.dtype}", mask, chosen)
            case operator, _ if operator is ir.CHOOSE or (operator is ir.BLEND and not is_vector):
                return self._choice(node)
            case algebra.INVERT, (value,) if node.dtype is BOOL:
                return f"!{self.text(value, Binding.UNARY)}", Binding.UNARY
            case algebra.NEGATIVE | algebra.INVERT as operator, (value,):
                return _wrapping(operator.symbol + self.text(value, Binding.ATOM), Binding.UNARY, node.dtype)
        dtype = node.arguments[0].dtype
        operator = algebra.ON_BOOLS.get(node.operator, node.operator) if dtype is BOOL else node.operator
        if operator in _INFIX and not (dtype in dtypes.COMPLEX and operator in _OWN_FOR_COMPLEX):
            return self._infix(node, *_INFIX[operator])
        return self._call(function_name(node), *node.arguments)

    def _choice(self, node: ir.Op) -> _Text:
        """A choice that is hard to predict is made without a branch."""
        test, chosen, otherwise = node.arguments
        is_flag = isinstance(test, ir.Load) or ir.is_op(test, ir.IS_MARKED, ir.IS_SUMMED)
        if node.dtype in dtypes.FLOATS:
            is_named = node.operator is ir.CHOOSE and isinstance(test, ir.Var)
            may_load = is_named and is_zero(otherwise)
            if may_load and isinstance(chosen, ir.Load) and isinstance(chosen.array.dtype, ir.Pointer):
                return self._call(f"sc_load_if_{node.dtype}", test, chosen.array, chosen.offset)
            if node.operator is ir.BLEND and is_flag and is_zero(otherwise):
                return self._call(f"sc_keep_if_{node.dtype}", test, chosen)
        is_real = isinstance(node.dtype, DType) and node.dtype.is_real
        is_marking = is_flag and node.dtype in dtypes.FLOATS and otherwise == ir.minus_zero(node.scalar)
        if node.operator is ir.BLEND and is_real and (is_marking or _would_branch(test, chosen, otherwise)):
            return self._call(f"sc_pick_{node.dtype}", test, chosen, otherwise)
        text = f"{self.text(test, Binding.OR)} ? {self._typed(chosen)} : {self._typed(otherwise)}"
        return text, Binding.TERNARY

    def _typed(self, node: ir.Expr) -> str:
        """With the type of a wide constant spelled out, since C would take it as an int."""
        if node.dtype is INT64 and _is_literal(node) and node not in (ir.ZERO, ir.END):
            return f"(int64_t){self.text(node, Binding.UNARY)}"
        return self.text(node, Binding.OR)

    def _infix(self, node: ir.Op, symbol: str, binding: Binding) -> _Text:
        left, right = _operands(node, binding)
        if node.dtype is INT64 and isinstance(left, ir.Const | ir.Op) and _is_literal(node):
            return (
                f"(int64_t){self.text(left, Binding.UNARY)} {symbol} {self.text(right, Binding.UNARY)}",
                binding,
            )
        # Mixed logical, bitwise and comparison operators get parentheses, as compilers ask.
        wary = {
            Binding.OR: Binding.COMPARISON,
            Binding.AND: Binding.COMPARISON,
            Binding.BITS: Binding.PRODUCT,
        }
        inner = wary.get(binding, Binding(binding + 1))
        is_repeated = ir.is_op(left, node.operator) and binding is not Binding.COMPARISON
        is_chain = binding >= Binding.SUM or is_repeated
        sides = [self.text(left, binding if is_chain else inner), self.text(right, inner)]
        if binding in (Binding.BITS, Binding.COMPARISON):
            sides = [f"({side})" if side.startswith("!") else side for side in sides]
        text = f"{sides[0]} {symbol} {sides[1]}"
        if binding is Binding.COMPARISON and isinstance(node.dtype, ir.Vector) and node.scalar.itemsize == 1:
            # Clang compares bytes into plain chars, which on Arm are unsigned and would widen to 255.
            return f"({c_type(node.dtype)})({text})", Binding.UNARY
        return _wrapping(text, binding, node.dtype)


def _would_branch(test: ir.Expr, chosen: ir.Expr, otherwise: ir.Expr) -> bool:
    """Whether data decides between two cheap values, and C compilers would jump to the one that is needed.

    They do if both take arithmetic, if one takes a load that the test does not, or if one is an infinity
    with which a maximum need not compare.
    """
    if not all(map(_is_cheap, visit.walk(chosen, otherwise))):
        return False
    is_idle = isinstance(otherwise, ir.Const) and math.isinf(otherwise.value.real)
    loads = {part for part in visit.walk(chosen) if isinstance(part, ir.Load)}.difference(visit.walk(test))
    is_forked = is_idle or (isinstance(chosen, ir.Op) and (isinstance(otherwise, ir.Op) or bool(loads)))
    comparisons = (part for part in visit.walk(test) if ir.is_op(part, *algebra.COMPARISONS))
    return is_forked and any(isinstance(part, ir.Load) for part in visit.walk(*comparisons))


def _is_cheap(node: ir.Expr) -> bool:
    match node:
        case ir.Op(algebra.POWER, (_, exponent)):
            return isinstance(exponent, ir.Const) and exponent.value == 2
        case ir.Op(operator):
            return not (operator.is_costly or operator.code or node.scalar.is_complex)
    return not isinstance(node, ir.Call)  # such as that of a gather


def _operands(node: ir.Op, binding: Binding) -> tuple[ir.Expr, ir.Expr]:
    """Without a conversion that the type of the other operand brings about by itself."""

    def bare(side: ir.Expr) -> ir.Expr:
        is_splat = isinstance(side, ir.Op) and side.operator is ir.SPLAT and side.scalar.itemsize >= 4
        is_promoted = ir.is_op(side, algebra.CAST) and (visit.operands(side)[0].dtype, side.dtype) == (
            INT64,
            FLOAT64,
        )
        return visit.operands(side)[0] if is_splat or is_promoted else converted(side)

    left, right = node.arguments
    if not isinstance(node.dtype, ir.Vector) and (_is_literal(left) or _is_literal(right)):
        return left, right
    compares_indices = binding is Binding.COMPARISON and left.dtype is INT64
    if compares_indices and BOOL not in (bare(left).dtype, bare(right).dtype):
        return bare(left), bare(right)
    return (bare(left), right) if bare(right) is right else (left, bare(right))


def _wrapping(text: str, binding: Binding, dtype: ir.Type) -> _Text:
    """C computes narrow integers as int; NumPy wraps them after every operation."""
    if isinstance(dtype, DType) and dtype.is_integer and dtype.itemsize < 4:
        return f"({c_type(dtype)})({text})", Binding.UNARY
    return text, binding
