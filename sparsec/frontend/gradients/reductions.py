"""How an adjoint passes into the body of a reduction, or of a scatter that keeps the extreme."""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.errors import NotationError, pointing
from sparsec.frontend.gradients.tape import Tape
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.dtypes import BOOL, FLOAT32, WEAK_INT
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal, Reduce, Stored
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.untyped import call, cast, scaled, unmasked, where, whole_body

_ONE = Literal(1, WEAK_INT)


def into_body(node: Reduce, adjoint: Expr, around: Sequence[Variable], name: str, tape: Tape) -> Expr:
    """The adjoint of the body of `node`, which lies under the indices `around` in the statement of `name`."""
    if node.monoid is algebra.SUM:
        value, conditions = unmasked(adjoint)
        # Factors are the planner's to move. Anything else would be computed again for each point.
        if all(isinstance(factor, Access | Literal | Reduce) for factor in _factors(value)):
            return adjoint
        return where(tape.store(f"d{name}_sum", adjoint, around), *conditions)
    if node.monoid in (algebra.MAX, algebra.MIN):
        return _into_extremum(node, adjoint, around, name, tape)
    if node.monoid is algebra.PROD:
        return _into_product(node, adjoint, around, name, tape)
    message = f"{node.monoid.name} is defined in C, so it cannot be differentiated"
    raise NotationError(pointing(message, node.span))


def _factors(value: Expr) -> list[Expr]:
    if isinstance(value, Apply) and value.operator in (algebra.MULTIPLY, algebra.WHERE):
        arguments = value.arguments[:1] if value.operator is algebra.WHERE else value.arguments
        return [factor for argument in arguments for factor in _factors(argument)]
    return [value]


def _masks(adjoint: Expr, node: Expr) -> list[Expr]:
    """Where `adjoint` can be nonzero, as far as that depends on the free indices of `node` alone."""
    value, conditions = unmasked(adjoint)
    stored = (
        Stored(factor) for factor in _factors(value) if isinstance(factor, Access) and factor.subscripts
    )
    free = set(nodes.free_indices(node))
    return [mask for mask in (*conditions, *stored) if set(nodes.free_indices(mask)) <= free]


def _kept(value: Expr, masks: Sequence[Expr], order: Sequence[Variable], name: str, tape: Tape) -> Access:
    """`value` is compared with its own extremum, so it must not be computed twice with two roundings."""
    return value if isinstance(value, Access) else tape.store(f"{name}_value", where(value, *masks), order)


def _count(node: Reduce, *conditions: Expr) -> Expr:
    return Reduce(algebra.SUM, node.indices, where(_ONE, *conditions))


def _into_extremum(node: Reduce, adjoint: Expr, around: Sequence[Variable], name: str, tape: Tape) -> Expr:
    """The points that reach the extremum share the adjoint, the entries that are not stored among them."""
    masks, (body, conditions) = _masks(adjoint, node), whole_body(node.body)
    value = _kept(body, [*conditions, *masks], [*around, *node.indices], name, tape)
    masked = where(replace(node, body=where(value, *conditions)), *masks)
    extremum = tape.store(f"{name}_{node.monoid.name}", masked, around)
    met, there = call("==", value, extremum), Stored(value)
    absent = call("-", _count(node, *conditions), _count(node, *conditions, there))
    ties = call("+", _count(node, *conditions, there, met), where(absent, call("==", extremum, 0)))
    share = tape.store(f"d{name}_share", scaled(adjoint, "/", cast(ties, FLOAT32)), around)
    return where(share, *unmasked(adjoint)[1], *conditions, there, met)


def _into_product(node: Reduce, adjoint: Expr, around: Sequence[Variable], name: str, tape: Tape) -> Expr:
    """The product of the other factors. Dividing the whole by each would fail on a zero."""
    masks, (body, conditions) = _masks(adjoint, node), whole_body(node.body)
    value = _kept(body, [*conditions, *masks], [*around, *node.indices], name, tape)
    is_zero = call("==", value, 0)
    counted = cast(where(value, *conditions), BOOL)
    rest = tape.store(f"{name}_nonzeros", where(replace(node, body=where(value, counted)), *masks), around)
    zeros = call("-", _count(node, *conditions), _count(node, counted))
    zeros = tape.store(f"{name}_zeros", where(zeros, *masks), around)
    others = scaled(scaled(adjoint, "*", rest), "/", call(algebra.SELECT, 1, is_zero, value))
    return where(others, *conditions, Stored(value), call("==", zeros, is_zero))


def through_scatter(statement: Statement, adjoint: str, tape: Tape) -> tuple[Expr, Access, Expr]:
    """For `max=` and `min=`: the adjoint of the value, and all of the old tensor with its adjoint."""
    target, name = statement.target, statement.target.tensor
    if statement.combiner not in (algebra.MAX, algebra.MIN):
        raise NotationError(
            pointing("a scatter with *= cannot be differentiated; sum logarithms", target.span)
        )
    assert statement.combiner is not None and statement.previous is not None
    body, conditions = whole_body(statement.value)
    value = _kept(body, conditions, nodes.free_indices(target), name, tape)
    whole, symbols = tape.whole(statement.previous), tape.of_tensor[name]
    best, hits = (tape.tensor(f"{name}_{role}", symbols) for role in (statement.combiner.name, "ties"))
    tape.assign(replace(target, tensor=best), where(value, *conditions))
    latest = tape.statements.pop()
    tape.statements.append(replace(latest, combiner=statement.combiner, previous=statement.previous))
    met = call("==", value, replace(target, tensor=best))
    kept = call("==", whole, replace(whole, tensor=best))
    tape.assign(replace(target, tensor=hits), where(_ONE, *conditions, met))
    ties = cast(call("+", replace(whole, tensor=hits), kept), FLOAT32)
    divided = call("/", replace(whole, tensor=adjoint), ties)
    share = tape.store(f"d{name}_share", divided, nodes.free_indices(whole))
    return where(replace(target, tensor=share.tensor), *conditions, met), whole, where(share, kept)
