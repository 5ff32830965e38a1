"""Visits and rewrites the expressions and statements of the loop IR."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import fields, is_dataclass, replace
from functools import partial, wraps
from itertools import chain
from operator import is_
from typing import Any, TypeVar

from sparsec.ir import loops as ir
from sparsec.ir.algebra import Operator

Rewrite = Callable[[ir.Expr], ir.Expr]
_Kind = TypeVar("_Kind", bound=ir.Stmt)
_APPLIED, _LEAVES = (ir.Op, ir.Call), (ir.Var, ir.Const)
_BODIES = ("setup", "body", "otherwise", "cleanup")


def operands(node: ir.Expr) -> tuple[ir.Expr, ...]:
    if isinstance(node, _APPLIED):
        return node.arguments
    if isinstance(node, ir.Load):
        return node.array, node.offset
    return (node.owner,) if isinstance(node, ir.Member) else ()


def walk(*roots: ir.Expr) -> Iterator[ir.Expr]:
    stack = list(reversed(roots))
    while stack:
        yield (node := stack.pop())
        if not isinstance(node, _LEAVES):
            stack += operands(node)[::-1]


def variables(*roots: ir.Expr) -> Iterator[ir.Var]:
    return (node for node in walk(*roots) if isinstance(node, ir.Var))


def map_operands(node: ir.Expr, change: Rewrite) -> ir.Expr:
    if not (old := operands(node)) or all(map(is_, old, new := tuple(map(change, old)))):
        return node
    if isinstance(node, ir.Load):
        return ir.Load(new[0], new[1], node.dtype)
    if isinstance(node, ir.Member):
        return replace(node, owner=new[0])
    if isinstance(node, ir.Op):
        return ir.refold(ir.Op(node.operator, new, node.dtype))
    assert isinstance(node, ir.Call)
    return replace(node, arguments=new)


def rewrite(node: ir.Expr, change: Rewrite) -> ir.Expr:
    """Apply `change` to every node, operands first."""
    return change(
        node if isinstance(node, _LEAVES) else map_operands(node, lambda part: rewrite(part, change))
    )


def substitute(node: ir.Expr, values: Mapping[ir.Var, ir.Expr]) -> ir.Expr:
    if isinstance(node, ir.Var):
        return values.get(node, node)
    return map_operands(node, partial(substitute, values=values)) if values else node


def expressions(statement: ir.Stmt) -> list[ir.Expr]:
    """Those of the statement itself, without those of the statements inside it."""
    return [part for name, part in vars(statement).items() if isinstance(part, ir.Expr) and name != "var"]


def bodies(statement: ir.Stmt) -> dict[str, ir.Body]:
    own = vars(statement)
    return {name: own[name] for name in _BODIES if name in own} if "body" in own else {}


def declared(statement: ir.Stmt) -> ir.Var | None:
    return vars(statement).get("var")


def with_fields(statement: ir.Stmt, changes: Mapping[str, Any]) -> ir.Stmt:
    return type(statement)(**{**vars(statement), **changes}) if changes else statement


def map_expressions(statement: ir.Stmt, change: Rewrite) -> ir.Stmt:
    changes = {}
    for name, old in vars(statement).items():
        if isinstance(old, ir.Expr) and name != "var" and (new := change(old)) is not old:
            changes[name] = new
    return with_fields(statement, changes)


def map_bodies(statement: ir.Stmt, change: Callable[[ir.Body], ir.Body]) -> ir.Stmt:
    """The same statement if nothing in it changes, so that what it knows of its parts still serves."""
    if "body" not in vars(statement):
        return statement
    changes = {}
    for name, old in bodies(statement).items():
        if len(new := change(old)) != len(old) or not all(map(is_, old, new)):
            changes[name] = new
    return with_fields(statement, changes)


def statements(body: Iterable[ir.Stmt]) -> list[ir.Stmt]:
    """Every statement, at any depth."""
    found = []
    for statement in body:
        found.append(statement)
        if "body" in vars(statement):
            if not hasattr(statement, "inner_statements"):
                inner = statements(chain.from_iterable(bodies(statement).values()))
                object.__setattr__(statement, "inner_statements", tuple(inner))
            found += statement.inner_statements
    return found


def nodes(statement: ir.Stmt) -> tuple[ir.Expr, ...]:
    """Its own expressions, and all their parts."""
    if not hasattr(statement, "own_nodes"):
        object.__setattr__(statement, "own_nodes", tuple(walk(*expressions(statement))))
    return statement.own_nodes


def all_nodes(body: Iterable[ir.Stmt]) -> Iterator[ir.Expr]:
    """Every expression, at any depth."""
    return chain.from_iterable(map(nodes, statements(body)))


def each(body: Iterable[ir.Stmt], kind: type[_Kind]) -> Iterator[_Kind]:
    return (statement for statement in statements(body) if isinstance(statement, kind))


def contains(body: Iterable[ir.Stmt], kind: type[ir.Stmt]) -> bool:
    return any(each(body, kind))


def operations(body: Iterable[ir.Stmt], *operators: Operator) -> Iterator[ir.Op]:
    """Those that apply one of `operators`; or without any, all."""
    every = (node for node in all_nodes(body) if isinstance(node, ir.Op))
    return (node for node in every if not operators or node.operator in operators)


def expand(body: ir.Body, change: Callable[[ir.Stmt], Iterable[ir.Stmt] | None]) -> ir.Body:
    """Replace each statement by what `change` gives for it, inner ones first. None leaves it as it is."""
    result: list[ir.Stmt] = []
    for statement in body:
        statement = map_bodies(statement, lambda inner: expand(inner, change))
        new = change(statement)
        result += [statement] if new is None else new
    return tuple(result)


def expand_each(
    body: ir.Body, kind: type[_Kind], change: Callable[[_Kind], Iterable[ir.Stmt] | None]
) -> ir.Body:
    if not contains(body, kind):
        return body
    return expand(body, lambda statement: change(statement) if isinstance(statement, kind) else None)


def rewrite_all(body: ir.Body, change: Rewrite) -> ir.Body:
    return expand(body, lambda statement: [map_expressions(statement, partial(rewrite, change=change))])


def specialise(body: ir.Body, values: Mapping[ir.Var, ir.Expr], change: Rewrite | None = None) -> ir.Body:
    """A copy of `body` with variables of its own, with `values` put in and `change` applied to every node.

    Constants are then propagated: they decide branches, and a loop of one iteration becomes its body.
    """
    known = dict(values)

    def rewritten(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Var):
            return known.get(node, node)
        node = map_operands(node, rewritten)
        return change(node) if change else node

    def copied(body: ir.Body) -> ir.Body:
        return tuple(new for statement in body for new in copy(statement))

    def copy(statement: ir.Stmt) -> ir.Body:
        if var := declared(statement):
            known[var] = replace(var)
            statement = with_fields(statement, {"var": known[var]})
        match statement := map_expressions(statement, rewritten):
            case ir.Let(value=ir.Const() as value, mutable=False) if var:
                known[var] = value
                return ()
            case ir.If(condition=ir.Const(value=holds)):
                return copied(statement.body if holds else statement.otherwise)
            case ir.Check(failed=ir.FALSE):
                return ()
            case ir.For() if var and _runs_at_most_once(statement):
                known[var] = statement.start
                return copied(statement.body) if ir.less(statement.start, statement.stop) == ir.TRUE else ()
        return (map_bodies(statement, copied),)

    return copied(body)


def _runs_at_most_once(loop: ir.For) -> bool:
    trips = loop.trips
    is_plain = not isinstance(loop, ir.Strided) and not _breaks(loop.body)
    return trips is not None and trips <= loop.step and is_plain


def _breaks(body: ir.Body) -> bool:
    inner = (part for s in body if not isinstance(s, ir.For | ir.While) for part in bodies(s).values())
    return ir.Break() in body or any(map(_breaks, inner))


def shape_of(procedure: ir.Procedure) -> Hashable:
    """Equal for those that are the same code, but for their comments and the identity of their variables."""
    numbers: dict[object, int] = {}

    def shape(part: object) -> Hashable:
        match part:
            case ir.Var():
                return numbers.setdefault(part, len(numbers)), part.dtype
            case ir.Label():
                return numbers.setdefault(part, len(numbers))
            case tuple():
                return tuple(shape(item) for item in part if not isinstance(item, ir.Comment))
            case ir.Const():
                return repr(part)  # which tells -0.0 from 0.0
            case ir.Expr() | ir.Stmt() if is_dataclass(part):
                return type(part), *(shape(getattr(part, own.name)) for own in fields(part))
        return part

    return shape(procedure.parameters), shape(procedure.body)


def map_entries(module: ir.Module, change: Callable[[ir.Body], ir.Body]) -> ir.Module:
    return replace(module, entries=tuple(replace(entry, body=change(entry.body)) for entry in module.entries))


def on_bodies(change: Callable[[ir.Body], ir.Body]) -> Callable[[ir.Module], ir.Module]:
    """Makes a pass of a function that rewrites the body of one entry point."""
    return wraps(change)(lambda module: map_entries(module, change))
