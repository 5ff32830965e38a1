"""Visits and rewrites the expressions and statements of the loop IR."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any

from sparsec.ir.loops.nodes import (
    Assign,
    Body,
    Call,
    Do,
    Expr,
    For,
    If,
    Let,
    Load,
    Member,
    Op,
    Parallel,
    Section,
    Stmt,
    Var,
    While,
)


def operands(node: Expr) -> tuple[Expr, ...]:
    match node:
        case Op() | Call():
            return node.arguments
        case Load():
            return node.array, node.offset
        case Member():
            return (node.owner,)
    return ()


def walk(*roots: Expr) -> Iterator[Expr]:
    stack = list(roots)
    while stack:
        node = stack.pop()
        yield node
        stack.extend(operands(node))


def map_operands(node: Expr, change: Callable[[Expr], Expr]) -> Expr:
    match node:
        case Op() | Call():
            return replace(node, arguments=tuple(map(change, node.arguments)))
        case Load():
            return Load(change(node.array), change(node.offset) + 0, node.dtype)
        case Member():
            return replace(node, owner=change(node.owner))
    return node


def substitute(node: Expr, values: Mapping[Var, Expr]) -> Expr:
    if isinstance(node, Var):
        return values.get(node, node)
    return map_operands(node, lambda operand: substitute(operand, values))


def expressions(statement: Stmt) -> tuple[Expr, ...]:
    """The expressions of a statement itself, without those of the statements inside it."""
    match statement:
        case Let():
            return () if statement.value is None else (statement.value,)
        case Assign():
            return statement.target, statement.value
        case Do():
            return (statement.call,)
        case For():
            return statement.start, statement.stop, *filter(None, [statement.reach])
        case While() | If():
            return (statement.condition,)
        case Parallel():
            return statement.parts, statement.threads
    return ()


def map_bodies(statement: Stmt, change: Callable[[Body], Body]) -> Stmt:
    match statement:
        case For() | While() | Section() | Parallel():
            return replace(statement, body=change(statement.body))
        case If():
            return If(statement.condition, change(statement.body), change(statement.otherwise))
    return statement


def substitute_body(body: Body, values: Mapping[Var, Expr]) -> Body:
    def changed(statement: Stmt) -> Stmt:
        own = {f.name: getattr(statement, f.name) for f in fields(statement) if f.name != "var"}
        parts: dict[str, Any] = {
            name: substitute(part, values) for name, part in own.items() if isinstance(part, Expr)
        }
        return map_bodies(replace(statement, **parts), lambda inner: substitute_body(inner, values))

    return tuple(map(changed, body))


def statements(body: Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, at any depth."""
    for statement in body:
        yield statement
        for field in ("setup", "body", "otherwise", "cleanup"):
            yield from statements(getattr(statement, field, ()))
