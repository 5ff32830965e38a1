"""Gives every expression its NumPy type, with each conversion made an explicit cast."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sparsec.errors import NotationError, OperandError, pointing
from sparsec.frontend.extents import Extents
from sparsec.frontend.guards import guarded
from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, UNTYPED, WEAK_INT, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Literal, Reduce, Size, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.program import Program, Statement, WhileLoop
from sparsec.ir.variant import Variant


class Typer:
    """Types expressions over the tensors in `types`, and fixes subscripts that depend on `shapes`."""

    def __init__(
        self,
        types: Mapping[str, str],
        shapes: Mapping[str, tuple[Affine, ...]],
        sizes: Mapping[Variable, Affine] | None = None,
        overruns: bool = False,
    ) -> None:
        """`sizes` are those of the indices. With `overruns`, a guarded subscript may be out of bounds."""
        self.sizes, self.overruns = sizes or {}, overruns
        self.types = {name: DType(dtype) for name, dtype in types.items()}
        self.shapes = shapes
        self.casts: dict[str, DType] = {}  # operands that the dtype option converts
        self.ranges: dict[str, set[str]] = {}  # a scalar operand or an extent -> the types that it has to fit

    def value(self, node: Expr) -> Expr:
        """`node` with a concrete type, as it would be stored."""
        typed = self.expression(node)
        return self.cast(typed, typed.dtype.strong)

    def access(self, node: Access) -> Access:
        subscripts = tuple(map(self._subscript, node.subscripts, self.shapes[node.tensor]))
        return Access(node.tensor, subscripts, self.types[node.tensor].strong, node.span)

    def _subscript(self, subscript: nodes.Subscript, extent: Affine) -> nodes.Subscript:
        if isinstance(subscript, Affine):
            return extent + subscript if (subscript.value or 0) < 0 else subscript
        if (affine := guarded(subscript)) and not self.overruns:
            return affine
        is_number = nodes.is_call(subscript.index, algebra.FROM_END)
        index = self.value(nodes.children(subscript.index)[0] if is_number else subscript.index)
        if not index.dtype.is_integer:
            error = OperandError if nodes.accesses(index) else NotationError
            message = f"{show(subscript.index)} is a subscript, so it must hold integers, not {index.dtype}"
            raise error(pointing(message, getattr(subscript.index, "span", None)))
        index = nodes.cast(index, INT64)
        if is_number:
            index = nodes.apply(algebra.FROM_END, index, Coordinate(extent))
        return Gather(index, extent, subscript.known)

    def expression(self, node: Expr) -> Expr:
        """`node` with its type, which may be weak."""
        match node:
            case Access():
                access = self.access(node)
                if node.tensor in self.casts:
                    return nodes.cast(access, self.casts[node.tensor])
                weak = self.types[node.tensor].is_weak
                return Apply(algebra.CAST, (access,), self.types[node.tensor]) if weak else access
            case Size():
                return Apply(algebra.CAST, (Coordinate(self.sizes[node.index]),), WEAK_INT)
            case Apply(algebra.FLOATING | algebra.LIKE | algebra.UNLESS_EMPTY | algebra.TOPK):
                return self._by_types(node)
            case Apply(algebra.STEADY, (value,)):
                return self.expression(value)
            case Stored():
                return Stored(self.access(node.access))
            case Reduce():
                return self._reduction(node)
            case Apply():
                return _fold(self._application(node, list(map(self.expression, node.arguments))))
        return node

    def cast(self, node: Expr, dtype: DType, at: Apply | None = None) -> Expr:
        """Cast `node`. A weak integer has to fit, as NumPy demands."""
        if not node.dtype.is_weak:
            return nodes.cast(node, dtype)
        must_fit = node.dtype is WEAK_INT and dtype.is_integer
        if isinstance(node, Literal):
            if must_fit and not np.iinfo(dtype).min <= node.value.real <= np.iinfo(dtype).max:
                raise NotationError(
                    pointing(f"{node.value} does not fit in {dtype}", at.span if at else None)
                )
            return nodes.literal(node.value, dtype)
        assert isinstance(node, Apply)
        if node.operator is not algebra.CAST:
            return nodes.cast(replace(node, dtype=node.dtype.strong), dtype)
        if must_fit and isinstance(node.arguments[0], Access):
            self.ranges.setdefault(node.arguments[0].tensor, set()).add(dtype)
        if must_fit and isinstance(size := node.arguments[0], Coordinate) and dtype.itemsize < INT64.itemsize:
            if size.value.value is not None:
                return self.cast(Literal(size.value.value, WEAK_INT), dtype, at)
            self.ranges.setdefault(size.value.symbols[0], set()).add(dtype)
        return nodes.cast(node.arguments[0], dtype)

    def _by_types(self, node: Apply) -> Expr:
        """One of the forms whose meaning waits for types or for extents."""
        first, *others = node.arguments
        match node.operator, others:
            case algebra.FLOATING, _:
                value = self.value(first)
                return self._converted(value, value.dtype if value.dtype.is_inexact else FLOAT64)
            case algebra.LIKE, [old]:
                dtype = self.expression(old).dtype.strong
                return self._converted(self.cast(self.expression(first), dtype, node), dtype)
            case algebra.UNLESS_EMPTY, [Size(index)]:
                value = self.value(first)
                return nodes.literal(math.nan, value.dtype) if self.sizes[index].value == 0 else value
        count, body = self.expression(others[0]), self.value(others[1])
        if not count.dtype.strong.is_integer or body.dtype.is_complex:
            raise NotationError(pointing("topk takes an integer count, and values that are real", node.span))
        if isinstance(count, Literal) and count.value.real < 0:
            raise NotationError(pointing("the count of topk must not be negative", node.span))
        for passed in nodes.accesses(count):
            self.ranges.setdefault(passed.tensor, set()).add(UINT64)
        return Apply(node.operator, (first, self.cast(count, INT64, node), body), body.dtype, node.span)

    def _converted(self, value: Expr, dtype: DType) -> Expr:
        """Even an idle cast stays around a `where`, which would otherwise become the mask of a reduction."""
        is_mask = nodes.is_call(value, algebra.WHERE)
        return Apply(algebra.CAST, (value,), dtype) if is_mask else nodes.cast(value, dtype)

    def _reduction(self, node: Reduce) -> Expr:
        body = self.value(node.body)
        dtype = node.monoid.operator.dtype or body.dtype
        if node.monoid in (algebra.ANY, algebra.ALL):
            dtype = BOOL
        elif node.monoid in (algebra.SUM, algebra.PROD) and not node.implicit:
            dtype = DType(np.zeros(0, dtype).sum().dtype.name)
        return replace(node, body=_cast_beneath_mask(body, dtype), dtype=INT64 if node.locates else dtype)

    def _application(self, node: Apply, arguments: list[Expr]) -> Expr:
        operator, types = node.operator, [argument.dtype for argument in arguments]
        if operator is algebra.CAST:
            return self._converted(self.cast(arguments[0], types[0].strong), node.dtype)
        if operator in algebra.COMPARISONS and set(types) <= {*dtypes.INTEGERS, WEAK_INT}:
            return self._integer_comparison(node, arguments)
        *inputs, result = _signature(node, types)
        typed = tuple(self.cast(argument, t, node) for argument, t in zip(arguments, inputs, strict=True))
        exponent = typed[-1]
        is_negative = isinstance(exponent, Literal) and exponent.value.real < 0
        if operator is algebra.POWER and result.is_integer and is_negative:
            if not all(t.is_weak for t in types):
                raise NotationError(
                    pointing("an integer cannot be raised to a negative integer power", node.span)
                )
            return Apply(operator, tuple(nodes.cast(a, FLOAT64) for a in typed), DType.WEAK_FLOAT, node.span)
        if operator.symbol and all(t.is_weak for t in types):
            result = next((weak for weak, t in dtypes.WEAK.items() if t == result), result)
        return Apply(operator, typed, result, node.span)

    def _integer_comparison(self, node: Apply, arguments: list[Expr]) -> Expr:
        """NumPy compares integers by value, whatever their types."""
        big = [isinstance(a, Literal) and a.value.real >= 2**63 for a in arguments]
        types = (UINT64 if is_big else a.dtype.strong for a, is_big in zip(arguments, big, strict=True))
        arguments = list(map(self.cast, arguments, types))
        common = dtypes.promote(*(a.dtype for a in arguments))
        if common.is_integer:
            return nodes.apply(node.operator, *(nodes.cast(a, common) for a in arguments))
        signed = next(a for a in arguments if a.dtype != UINT64)
        if_negative = node.operator.evaluate([-(a is signed) for a in arguments], [INT64] * 2, BOOL)
        unsigned = nodes.apply(node.operator, *(nodes.cast(a, UINT64) for a in arguments))
        positive = _fold(nodes.apply(algebra.GREATER_EQUAL, signed, nodes.literal(0, signed.dtype)))
        return nodes.apply(algebra.SELECT, unsigned, positive, Literal(bool(if_negative), BOOL))


def _signature(node: Apply, types: list[DType]) -> algebra.Signature:
    operator = node.operator
    if operator.code:
        return [operator.dtype or dtypes.promote(*types)] * (operator.arity + 1)
    try:
        return operator.signature(*types) if operator.signature else dtypes.resolve(operator.model, types)
    except TypeError:
        what, given = operator.symbol or operator.name, " and ".join(types)
        is_logic = what in "&|~"
        hint = (
            "; compare first, in parentheses, as in (x != 0)" if is_logic else "; cast first, as in int64(x)"
        )
        raise NotationError(pointing(f"{what} is not defined for {given}{hint}", node.span)) from None


def _fold(node: Expr) -> Expr:
    if not isinstance(node, Apply) or node.operator is algebra.WHERE or node.operator.model is None:
        return node
    constants = [argument for argument in node.arguments if isinstance(argument, Literal)]
    if len(constants) < len(node.arguments):
        return node
    value = node.operator.evaluate([c.value for c in constants], [c.dtype for c in constants], node.dtype)
    return node if value is None else Literal(value, node.dtype)


@frozen(slots=True)
class Typed:
    statements: list[Statement]
    loops: tuple[WhileLoop, ...]
    shapes: dict[str, tuple[Affine, ...]]
    sizes: dict[Variable, Affine]
    ranges: dict[str, set[str]]  # a scalar operand or an extent -> the types that it has to fit


def type_program(program: Program, extents: Extents, variant: Variant) -> Typed:
    constants = {symbol: Affine.of(value) for symbol, value in variant.constants}
    shapes = {
        t: tuple(Affine.of(s).substitute(constants) for s in own) for t, own in extents.of_tensor.items()
    }
    sizes = {index: Affine.of(symbol).substitute(constants) for index, symbol in extents.of_index.items()}
    typer = Typer({o.tensor: o.dtype for o in variant.operands}, shapes, sizes, variant.overruns)
    if variant.dtype is not None:
        typer.casts = dict.fromkeys(
            typer.types.keys() - program.index_tensors - program.counts, DType(variant.dtype)
        )
    return Typed(type_statements(program, typer), program.loops, shapes, sizes, typer.ranges)


def type_statements(program: Program, typer: Typer) -> list[Statement]:
    """Type each statement in turn. What feeds back into itself widens until it gives what it reads."""
    groups, widest = _feedback(program), dict[str, DType]()
    while True:
        before, typed, weak = dict(widest), [], dict[str, DType]()
        for statement in program.statements:
            name, previous = statement.target.tensor, statement.previous
            group = groups.get(name)
            others = [widest[group]] if group in widest else []
            others += [typer.casts.get(previous) or typer.types[previous]] if previous else []
            if statement.is_recurrence:
                typer.types[name] = dtypes.promote(*others or _operand_types(statement.value, name, typer))
            value = typer.expression(statement.value)
            # A literal in front of a loop does not widen what the loop computes.
            own = weak.get(value.tensor, value.dtype) if group and isinstance(value, Access) else value.dtype
            dtype = typer.types[name] = dtypes.promote(own, *others)
            weak |= {name: own} if own.is_weak else {}
            if group:
                is_open = own.is_weak and not others and not statement.is_recurrence
                widest[group] = typer.types[name] = own if is_open else dtype
            target = typer.access(statement.target)
            is_masked = statement.combiner is not None and nodes.is_call(value, algebra.WHERE)
            value = _cast_beneath_mask(value, dtype) if is_masked else typer.cast(value, dtype)
            typed.append(replace(statement, target=target, value=value))
        widest = {group: dtype.strong for group, dtype in widest.items()}
        if widest == before:
            return typed


def _cast_beneath_mask(body: Expr, dtype: DType) -> Expr:
    """Of a reduction or a scatter, whose `where` leaves points out only while it stands on top."""
    value, conditions = nodes.split_where(body)
    body, condition = nodes.cast(value, dtype), nodes.conjoin(conditions)
    return nodes.apply(algebra.WHERE, body, condition) if condition else body


def _feedback(program: Program) -> dict[str, str]:
    """For each tensor that feeds back into itself, the first of those with which it shares its type."""
    groups = {s.target.tensor: s.target.tensor for s in program.statements if s.is_slice or s.is_recurrence}
    for loop in reversed(program.loops):
        for current, _ in loop.carried:
            same = (name for name in loop.tensors if program.names[name] == program.names[current])
            groups |= dict.fromkeys([current, *same], current)
    return groups


def _operand_types(value: Expr, own: str, typer: Typer) -> list[DType]:
    """Those of the other tensors whose values reach `value`, from which a recurrence's own type starts."""

    def reaching(node: Expr) -> Iterator[DType]:
        if isinstance(node, Access):
            yield from [typer.expression(node).dtype] if node.tensor != own else []
        elif node.dtype is not UNTYPED and not (isinstance(node, Apply) and node.dtype.is_weak):
            yield node.dtype  # of a literal, a coordinate or a cast
        elif not nodes.is_call(node, *algebra.COMPARISONS):
            children, has_condition = nodes.children(node), nodes.is_call(node, *algebra.CONDITIONAL)
            yield from (t for n, c in enumerate(children) if n != 1 or not has_condition for t in reaching(c))

    return [BOOL, *reaching(value)]
