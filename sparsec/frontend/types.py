"""Gives every expression its NumPy type, with each conversion made an explicit cast."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from sparsec.errors import NotationError, OperandError, pointing
from sparsec.frontend.extents import Extents
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64, UINT64, WEAK_INT, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Literal, Program, Reduce, Statement, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.variant import Variant


class Typer:
    """Types expressions over the tensors in `types`, and fixes subscripts that depend on `shapes`."""

    def __init__(self, types: Mapping[str, str], shapes: Mapping[str, tuple[Affine, ...]]) -> None:
        self.types = {name: DType(dtype) for name, dtype in types.items()}
        self.shapes = shapes
        self.casts: dict[str, DType] = {}  # operands that the dtype option converts
        self.ranges: dict[str, set[str]] = {}  # Python int operand -> the types that it has to fit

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
        index = self.value(subscript.index)
        if not index.dtype.is_integer:
            raise OperandError(
                f"{show(subscript.index)} is a subscript, so it must hold integers, not {index.dtype}"
            )
        return Gather(nodes.cast(index, INT64), extent, subscript.known)

    def expression(self, node: Expr) -> Expr:
        """`node` with its type, which may be weak."""
        match node:
            case Access():
                access = self.access(node)
                if node.tensor in self.casts:
                    return nodes.cast(access, self.casts[node.tensor])
                weak = self.types[node.tensor].is_weak
                return Apply(algebra.CAST, (access,), self.types[node.tensor]) if weak else access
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
        return nodes.cast(node.arguments[0], dtype)

    def _reduction(self, node: Reduce) -> Expr:
        body = self.value(node.body)
        dtype = node.monoid.operator.dtype or body.dtype
        if node.monoid in (algebra.ANY, algebra.ALL):
            dtype = BOOL
        elif node.monoid in (algebra.SUM, algebra.PROD) and not node.implicit:
            dtype = DType(np.zeros(0, dtype).sum().dtype.name)
        value, conditions = nodes.split_where(body)
        body = nodes.cast(value, dtype)
        if condition := nodes.conjoin(conditions):
            body = nodes.apply(algebra.WHERE, body, condition)
        return replace(node, body=body, dtype=INT64 if node.locates else dtype)

    def _application(self, node: Apply, arguments: list[Expr]) -> Expr:
        operator, types = node.operator, [argument.dtype for argument in arguments]
        if operator is algebra.CAST:
            value = self.cast(arguments[0], types[0].strong)
            # Even an idle cast stays around a `where`, which would otherwise become the mask of a reduction.
            is_mask = nodes.is_call(value, algebra.WHERE)
            return Apply(operator, (value,), node.dtype) if is_mask else nodes.cast(value, node.dtype)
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
        hint = "; compare first, as in (x != 0)" if what in "&|~" else "; cast first, as in int64(x)"
        raise NotationError(pointing(f"{what} is not defined for {given}{hint}", node.span)) from None


def _fold(node: Expr) -> Expr:
    if not isinstance(node, Apply) or node.operator is algebra.WHERE or node.operator.model is None:
        return node
    constants = [argument for argument in node.arguments if isinstance(argument, Literal)]
    if len(constants) < len(node.arguments):
        return node
    value = node.operator.evaluate([c.value for c in constants], [c.dtype for c in constants], node.dtype)
    return node if value is None else Literal(value, node.dtype)


@dataclass(frozen=True, slots=True)
class Typed:
    statements: list[Statement]
    shapes: dict[str, tuple[Affine, ...]]
    ranges: dict[str, set[str]]  # Python int operand -> the types that it has to fit


def type_program(program: Program, extents: Extents, variant: Variant) -> Typed:
    constants = {symbol: Affine.of(value) for symbol, value in variant.constants}
    shapes = {
        t: tuple(Affine.of(s).substitute(constants) for s in own) for t, own in extents.of_tensor.items()
    }
    typer = Typer({operand.tensor: operand.dtype for operand in variant.operands}, shapes)
    if variant.dtype is not None:
        typer.casts = dict.fromkeys(typer.types.keys() - program.index_tensors, DType(variant.dtype))
    return Typed(type_statements(program, typer), shapes, typer.ranges)


def type_statements(program: Program, typer: Typer) -> list[Statement]:
    """Type each statement in turn. A scan's states widen until its step gives what it reads."""
    states: dict[str, DType] = {}
    while True:
        before, typed = dict(states), []
        for statement in program.statements:
            name, value = statement.target.tensor, typer.expression(statement.value)
            others = [states.get(name) or value.dtype] if statement.is_slice else []
            if statement.previous is not None:
                others = [typer.casts.get(statement.previous) or typer.types[statement.previous]]
            dtype = typer.types[name] = dtypes.promote(value.dtype, *others)
            if statement.is_slice:
                states[name] = value.dtype if value.dtype.is_weak and name not in states else dtype
                typer.types[name] = states[name]
            target = typer.access(statement.target)
            typed.append(replace(statement, target=target, value=typer.cast(value, dtype)))
        states = {name: dtype.strong for name, dtype in states.items()}
        if states == before:
            return typed
