"""Notation as text."""

from collections.abc import Iterable, Iterator, Sequence

from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.dtypes import Number
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Literal, Reduce, Size, Stored
from sparsec.ir.notation.program import Statement, WhileLoop

_WHERE, _SELECT, _COMPARE, _SUM, _PRODUCT, _UNARY, _POWER, _ATOM = 0, 1, 2, 5, 6, 7, 8, 9
_PRECEDENCE = {"|": 3, "&": 4, "+": _SUM, "-": _SUM, "**": _POWER}
_PRECEDENCE |= dict.fromkeys(["*", "/", "//", "%"], _PRODUCT)


def show(node: Expr, context: int = _WHERE, *, casts: bool = True) -> str:
    """`node` as text, in parentheses if it binds more loosely than `context`."""
    text, precedence = _text(node, casts)
    return f"({text})" if precedence < context else text


def show_statement(statement: Statement) -> str:
    operator, head = "=", ""
    if statement.is_recurrence:
        order = (f"reversed({v})" if v.is_reversed else v.name for v in statement.sequences)
        head = f"for {', '.join(order)}: "
    elif statement.previous is not None or statement.combiner not in (None, algebra.SUM):
        operator = next(text for text, monoid in algebra.UPDATES.items() if monoid == statement.combiner)
    return f"{head}{show(statement.target)} {operator} {show(statement.value)}"


def show_statements(statements: Iterable[Statement], loops: Sequence[WhileLoop]) -> Iterator[str]:
    """A line for each, and one for each value that a loop hands to its next pass."""
    opened: list[WhileLoop] = []

    def line(text: str) -> str:
        return "    " * len(opened) + text

    def leave(inside: Sequence[WhileLoop]) -> Iterator[str]:
        while opened and opened[-1] not in inside:
            yield from (line(f"{current} <- {following}") for current, following in opened[-1].carried)
            opened.pop()

    for statement in statements:
        name = statement.target.tensor
        inside = [loop for loop in loops if name in loop.tensors]
        yield from leave(inside)
        for loop in inside[len(opened) :]:
            yield line(f"while {loop.condition}:")
            opened.append(loop)
        yield line(show_statement(statement))

    yield from leave(())


def _number(value: Number) -> tuple[str, int]:
    if isinstance(value, complex) and value.imag and value.real:
        return f"{value.real!r} {'-' if value.imag < 0 else '+'} {abs(value.imag)!r}j", _SUM
    text = f"{value.imag!r}j" if value.imag else repr(value.real)
    return text, _UNARY if text.startswith("-") else _ATOM


def _text(node: Expr, casts: bool) -> tuple[str, int]:
    match node:
        case Literal():
            return _number(node.value)
        case Coordinate():
            return str(node.value), _ATOM if str(node.value).isidentifier() else _SUM
        case Access():
            parts = [str(s) if isinstance(s, Affine) else show(s.index, casts=False) for s in node.subscripts]
            return (f"{node.tensor}[{','.join(parts)}]" if parts else node.tensor), _ATOM
        case Size():
            return f"size({node.index})", _ATOM
        case Stored():
            return f"stored({show(node.access)})", _ATOM
        case Reduce():
            name = f"arg{node.monoid.name}" if node.locates else node.monoid.name
            return f"{name}({', '.join(map(str, node.indices))}, {show(node.body, casts=casts)})", _ATOM
    return _application(node, casts)


def _application(node: Apply, casts: bool) -> tuple[str, int]:
    def part(number: int, context: int) -> str:
        return show(node.arguments[number], context, casts=casts)

    operator = node.operator
    if operator is algebra.WHERE:
        # A condition is tested against zero anyway, so its cast to bool would only be noise.
        return f"{part(0, _WHERE)} where {show(node.arguments[1], _SELECT, casts=False)}", _WHERE
    if operator is algebra.SELECT:
        return f"{part(0, _COMPARE)} if {part(1, _COMPARE)} else {part(2, _SELECT)}", _SELECT
    if operator is algebra.FROM_END:
        return _text(node.arguments[0], casts)
    if operator in algebra.UNWRITTEN and (not casts or node.arguments[0] in node.arguments[1:]):
        return _text(node.arguments[0], casts)
    if not operator.symbol:
        name = node.dtype if operator is algebra.CAST else operator.name
        return f"{name}({', '.join(part(n, _WHERE) for n in range(operator.arity))})", _ATOM
    if operator.arity == 1:
        return f"{operator.symbol}{part(0, _UNARY)}", _UNARY
    own = _PRECEDENCE.get(operator.symbol, _COMPARE)
    left = own + (own in (_COMPARE, _POWER))
    return f"{part(0, left)} {operator.symbol} {part(1, _UNARY if own == _POWER else own + 1)}", own
