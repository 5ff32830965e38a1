"""Places the implicit sums of a statement.

In a product, a sum covers the factors that use its index. That leaves open whether the other factors
take part in its type: a bool matrix times a float vector may be summed by `or` or by counting. So
there are two readings, `tight` and not, and the reference demands only what they agree on.
"""

from dataclasses import replace
from functools import reduce

from support.tree import Along, Apply, Coordinate, Reduce, apply, free_indices, is_apply
from support.values import UnspecifiedError


def with_explicit_sums(statement, tight=True):
    body = statement.body
    kept = free_indices(statement.target)
    for index in free_indices(body):
        if index not in kept:
            if statement.update not in ("", "+", "-", ":"):
                raise UnspecifiedError(f"an implicit sum under {statement.update}=")
            body = _place(body, index, tight)
    return body


def _uses(node, index):
    return index in free_indices(node)


def _sum(index, node):
    return Reduce("sum", (index,), node, implicit=True)


def _sole_user(node, index):
    """The one child that a sum over `index` moves into, or None if it stays at this node."""
    if isinstance(node, Coordinate):
        raise UnspecifiedError("a sum over a coordinate alone")
    if isinstance(node, Reduce | Along):
        if node.operation != "sum":
            raise UnspecifiedError(f"an implicit sum inside {node.operation}")
        return node.body
    if not isinstance(node, Apply):
        return None
    users = [argument for argument in node.arguments if _uses(argument, index)]
    if len(users) > 1:
        return None
    if node.operation in ("*", "neg") or (is_apply(node, "/", "where") and users[0] is node.arguments[0]):
        return users[0]
    raise UnspecifiedError(f"an implicit sum inside one argument of {node.operation}")


def _reaches_terms(node, index):
    while node is not None and not is_apply(node, "+", "-"):
        node = _sole_user(node, index)
    return node is not None


def _factors(node):
    return [f for side in node.arguments for f in _factors(side)] if is_apply(node, "*") else [node]


def _multiply(factors):
    return reduce(lambda left, right: apply("*", left, right), factors)


def _place(node, index, tight):
    if not _uses(node, index):
        return node
    if not is_apply(node, "+", "-"):
        if not tight and not _reaches_terms(node, index):
            return _sum(index, node)
        if _sole_user(node, index) is None:
            factors = _factors(node)
            others = [factor for factor in factors if not _uses(factor, index)]
            users = [factor for factor in factors if _uses(factor, index)]
            return _multiply([_sum(index, _multiply(users)), *others]) if others else _sum(index, node)
    if isinstance(node, Reduce):
        return replace(node, body=_place(node.body, index, tight))
    return replace(node, arguments=tuple(_place(argument, index, tight) for argument in node.arguments))
