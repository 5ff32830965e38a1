"""A sorted vector of keys, as the blocks of a plan read it."""

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Context
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Reduce
from sparsec.plan.extraction import BlockBuilder, mentioning

ZERO, ONE = (nodes.literal(number, INT64) for number in (0, 1))


@frozen(slots=True)
class Order:
    """The points that count, by rising key and then by coordinate. A *run* is those with one key.

    The keys that are NaN form one more run, which comes last and may be empty.
    """

    keys: Access  # by coordinate
    coordinates: Access  # by place
    numbers: Expr  # how many places hold a key that is not NaN
    runs: Expr  # how many runs those form
    bounds: Access  # the place at which each run begins, and the one at which the last ends
    context: Context

    @property
    def extent(self) -> Affine:
        return self.context[self.keys].shape[0]

    def coordinate(self, place: Expr) -> Gather:
        return _pick(read(self.coordinates, place, self.context), self.keys, self.context)

    def key(self, place: Expr) -> Access:
        return self.keys.at_row(self.coordinate(place))

    def start(self, run: Expr) -> Access:
        return read(self.bounds, run, self.context)


def _pick(place: Expr, vector: Access, context: Context) -> Gather:
    return Gather(place, context[vector].shape[0], "checked")


def read(vector: Access, place: Expr, context: Context) -> Access:
    """Its first element stands in for those that are out of range."""
    return vector.at_row(_pick(place, vector, context))


def count(index: Variable, tests: list[Expr], builder: BlockBuilder) -> Expr:
    """At how many values of `index` all of `tests` hold."""
    if not tests:
        return Coordinate(builder.context.extents[index])
    ones = Reduce(algebra.SUM, (index,), nodes.where(ONE, *tests), INT64)
    return builder.reduced(nodes.substitute(ones, builder.context.twins([index])))


def is_number(key: Expr) -> list[Expr]:
    """The test that it is not NaN, if it needs one."""
    return [nodes.apply(algebra.EQUAL, key, key)] if key.dtype.is_float else []


def rank(key: Expr) -> Expr:
    """An int64 that compares as `key` does, and is greatest for NaN."""
    tests, last = is_number(key), nodes.identity(algebra.MIN, INT64)
    return nodes.apply(algebra.SELECT, nodes.ordinal(key), *tests, last) if tests else nodes.ordinal(key)


def in_order(key: Expr, index: Variable, tests: list[Expr], builder: BlockBuilder) -> Order:
    """Of the points along `index` that pass `tests`."""
    context, here = builder.context, Coordinate(Affine.of(index))
    keys = builder.held("keys", mentioning([index], key))
    numeric = is_number(keys)
    order = builder.sorted("order", rank(keys))
    if tests:  # an int64 key may be as large as any rank for those that fail, so they take a second sort
        fails = builder.held("fails", nodes.apply(algebra.INVERT, nodes.fold(algebra.AND, *tests)))
        order = builder.held(
            "order", read(order, builder.sorted("order", read(fails, order, context)), context)
        )
    numbers, points = count(index, tests + numeric, builder), count(index, tests, builder)

    own, before = (
        read(keys, read(order, Coordinate(Affine.of(index) - n), context), context) for n in (0, 1)
    )
    is_new = nodes.apply(
        algebra.OR, nodes.apply(algebra.EQUAL, here, ZERO), Apply(algebra.NOT_EQUAL, (own, before), BOOL)
    )
    begins = builder.held(
        "begins", nodes.apply(algebra.AND, is_new, nodes.apply(algebra.LESS, here, numbers))
    )
    starts, runs = (
        builder.sorted("starts", nodes.apply(algebra.INVERT, begins)),
        count(index, [begins], builder),
    )
    run = Coordinate(Affine.of(context.variable("run", context.extents[index] + 2)))
    end = nodes.apply(algebra.SELECT, numbers, nodes.apply(algebra.EQUAL, run, runs), points)
    bound = nodes.apply(algebra.SELECT, read(starts, run, context), nodes.apply(algebra.LESS, run, runs), end)
    return Order(keys, order, numbers, runs, builder.held("bounds", bound), context)
