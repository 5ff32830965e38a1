"""Reads notation into the reference's tree, so that tests can state programs as text.

Python's own parser does the work, since the notation has Python's precedence. `where` is read as
`or`, so a conditional expression on its left needs parentheses.
"""

import ast
import math
import re
from dataclasses import replace

from support.tree import (
    Affine,
    Along,
    Apply,
    Coordinate,
    Literal,
    Loop,
    Read,
    Reduce,
    Size,
    Statement,
    Stored,
    apply,
)

REDUCTIONS = ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")
OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**", ast.BitAnd: "&", ast.BitOr: "|",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!=",
    ast.USub: "neg", ast.Invert: "~", ast.FloorDiv: "//", ast.Mod: "%",
}  # fmt: skip
UPDATES = {ast.Add: "+", ast.Mult: "*", ast.BitOr: "max", ast.BitAnd: "min"}
UPDATES |= {ast.Sub: "-", ast.Div: "/", ast.MatMult: ":"}


def parse(text):
    python = text.replace(" where ", " or ").replace(" max= ", " |= ").replace(" min= ", " &= ")
    python = re.sub(r"\bfor (.*?):", r"for _ in [\1]:", python.replace(" := ", " @= "))
    return [_statement(node) for node in ast.parse(python).body]


def _indices(node):
    subscripts = [item.slice for item in ast.walk(node) if isinstance(item, ast.Subscript)]
    return {name.id for part in subscripts for name in ast.walk(part) if isinstance(name, ast.Name)}


def _statement(node):
    if isinstance(node, ast.While):
        return Loop(_expression(node.test, _indices(node.test)), tuple(map(_statement, node.body)))
    if isinstance(node, ast.For):
        order = [(i.id, False) if isinstance(i, ast.Name) else (i.args[0].id, True) for i in node.iter.elts]
        return replace(_statement(*node.body), order=tuple(order))
    indices = _indices(node)
    body = _expression(node.value, indices)
    if isinstance(node, ast.AugAssign):
        return Statement(_expression(node.target, indices), body, UPDATES[type(node.op)])
    return Statement(_expression(node.targets[0], indices), body)


def _expression(node, indices):
    def each(*nodes):
        return tuple(_expression(item, indices) for item in nodes)

    match node:
        case ast.Constant(value):
            return Literal(value)
        case ast.UnaryOp(ast.USub(), ast.Constant(value)):
            return Literal(-value)
        case ast.Name("inf"):
            return Literal(math.inf)
        case ast.Name(name):
            return Coordinate(name) if name in indices else Read(name)
        case ast.Subscript(ast.Name(name), subscripts):
            parts = subscripts.elts if isinstance(subscripts, ast.Tuple) else [subscripts]
            return Read(name, tuple(map(_subscript, parts)))
        case ast.UnaryOp(operator, operand):
            return Apply(OPERATORS[type(operator)], each(operand))
        case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
            return Apply(OPERATORS[type(operator)], each(left, right))
        case ast.BoolOp(ast.Or(), [body, condition]):
            return apply("where", *each(body, condition))
        case ast.IfExp(condition, yes, no):
            return apply("if", *each(yes, condition, no))
        case ast.Call(ast.Name("stored"), [read]):
            return Stored(*each(read))
        case ast.Call(ast.Name("size"), [ast.Name(index)]):
            return Size(index)
        case ast.Call(ast.Name("softmax" | "topk" as name), [ast.Name(index), *count, body]):
            return Along(name, index, *each(body, *count))
        case ast.Call(ast.Name(name), [*bound, body]) if name in (*REDUCTIONS, "mean", "var"):
            return Reduce(name, tuple(index.id for index in bound), *each(body))
        case ast.Call(ast.Name(name), arguments):
            return Apply(name, each(*arguments))
    raise SyntaxError(f"not notation: {ast.unparse(node)}")


def _subscript(node):
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Subscript):
        return _expression(node, set())
    terms = _terms(node, 1)
    return Affine(tuple(term for term in terms if term[1]), sum(c for c, index in terms if not index))


def _terms(node, scale):
    match node:
        case ast.Constant(value):
            return [(scale * value, None)]
        case ast.Name(index):
            return [(scale, index)]
        case ast.UnaryOp(ast.USub(), operand):
            return _terms(operand, -scale)
        case ast.BinOp(ast.Constant(value), ast.Mult(), operand):
            return _terms(operand, scale * value)
        case ast.BinOp(left, ast.Add() | ast.Sub() as operator, right):
            return _terms(left, scale) + _terms(right, scale if isinstance(operator, ast.Add) else -scale)
    raise SyntaxError(f"not affine: {ast.unparse(node)}")
