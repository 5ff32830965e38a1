"""Joins two indices on equal keys by sorting one side, where a test of every pair would be quadratic.

    y[i] += w[i] * x[j] where label[i] == label[j]

becomes `T[label[j]] += x[j]` and `y[i] = w[i] * T[label[i]]`. If the value does not fall apart so, `T` lists
each group's members instead. Keys can be any integers, so `T` is sparse, with a dimension for each digit.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import KEY_BITS, KEY_DIGIT
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Gather, Stored
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.reductions import filled


@frozen(slots=True)
class Join:
    """A block's value is `rest` where the keys `outer` equal the keys `inner`. Each side has one index."""

    outer: tuple[Expr, ...]
    inner: tuple[Expr, ...]
    rest: Product


def find_join(block: Block) -> Join | None:
    body, conditions = nodes.split_where(block.value)
    if block.monoid in (None, algebra.SUM):
        whole = product_of(block.value)
    elif block.monoid is algebra.ANY:
        whole = Product(conditions=(*nodes.conjuncts(body), *conditions))
    else:
        whole = Product((body,), conditions=tuple(conditions))
    join = Join((), (), whole)
    while block.sequence is None and (longer := _with_key(join, block)):
        join = longer
    return join if join.outer else None


def _with_key(join: Join, block: Block) -> Join | None:
    """With one more test of its rest that compares a key of each of its two indices."""
    order = [*nodes.free_indices(block.target), *block.indices]
    for test, rest in _tests(join.rest, in_factors=block.monoid is algebra.SUM):
        is_equality = nodes.is_call(test, algebra.EQUAL) and not bounds.confined(test)
        keys = [key for key in nodes.children(test) if is_equality and not key.dtype.is_inexact]
        if list(map(len, {nodes.free_indices(key) for key in keys})) == [1, 1]:
            outer, inner = sorted(keys, key=lambda key: order.index(nodes.free_indices(key)[0]))
            if len(nodes.free_indices(*join.outer, *join.inner, test)) == 2:
                return Join((*join.outer, outer), (*join.inner, inner), rest)
    return None


def _tests(whole: Product, in_factors: bool) -> Iterator[tuple[Expr, Product]]:
    """The tests without which `whole` is zero, each with what is left where it holds."""
    for test in whole.conditions:
        yield test, whole.without(Product(conditions=(test,))) or Product()
    for factor in whole.factors if in_factors else ():
        rest, node = whole.without(Product((factor,))) or Product(), factor
        while nodes.is_call(node, algebra.CAST):
            (node,) = nodes.children(node)
        if isinstance(node, Apply) and node.operator is algebra.SELECT and nodes.is_zero(node.arguments[2]):
            yield node.arguments[1], rest * Product((nodes.replaced(factor, node, node.arguments[0]),))
        elif node.dtype is BOOL:
            yield from _tests(rest * Product(conditions=tuple(nodes.conjuncts(node))), in_factors=False)


def group(plan: Plan, name: str) -> Plan:
    block, context = plan.block(name), plan.context.copy()
    if block is None or (join := find_join(block)) is None:
        raise ScheduleError(f"{name} is not a block that compares integer keys, as label[i] == label[j] does")
    (own, other), dtype = nodes.free_indices(*join.inner, *join.outer), block.value.dtype
    ours, theirs = (list(_digits(name, keys, context)) for keys in (join.inner, join.outer))
    inner, outer = join.rest.separated([own])
    kept = [index for index in nodes.free_indices(*inner.parts) if index is not own]
    falls_apart = block.monoid is algebra.SUM or not outer.factors
    if falls_apart and own in block.summed and other not in kept:
        table = _table(name, inner.expression(dtype), block.monoid, ours, kept, context)
        rest = outer * Product((_at(table.target, theirs),))
    else:
        table = _table(name, nodes.literal(True, BOOL), algebra.ANY, ours, [own], context)
        rest = join.rest * Product(conditions=(Stored(_at(table.target, theirs)),))
    new = [helper.substitute(context.twins(helper.own_indices)) for helper in (*ours, *theirs, table)]
    return plan.replacing({block: [*new, replace(block, value=rest.expression(dtype))]}, context)


def _digits(name: str, keys: tuple[Expr, ...], context: Context) -> Iterator[Block]:
    for key, shift in ((k, s) for k in keys for s in reversed(range(0, 8 * k.dtype.itemsize, KEY_BITS))):
        shifted = nodes.apply(algebra.SHIFT, nodes.cast(key, INT64), nodes.literal(shift, INT64))
        digit = nodes.apply(algebra.AND, shifted, nodes.literal(2**KEY_BITS - 1, INT64))
        target = context.temporary(f"{name}_key", nodes.free_indices(key), INT64, has_gaps=False)
        yield Block(
            target.tensor, target, filled(digit, context), init=nodes.literal(0, INT64), role="helper"
        )


def _table(
    name: str, value: Expr, monoid: Monoid | None, digits: list[Block], kept: list[Variable], context: Context
) -> Block:
    places = [context.variable("digit", KEY_DIGIT) for _ in digits]
    table = context.temporary(f"{name}_groups", [*places, *kept], value.dtype, has_gaps=True)
    context.update(table.tensor, format=formats.compressed(range(len(table.subscripts)), False))
    block = Block(table.tensor, _at(table, digits), value, monoid, role="helper")
    return replace(block, init=block.identity)


def _at(table: Access, digits: list[Block]) -> Access:
    keys = (Gather(digit.target, KEY_DIGIT, "in range") for digit in digits)
    return replace(table, subscripts=(*keys, *table.subscripts[len(digits) :]))
