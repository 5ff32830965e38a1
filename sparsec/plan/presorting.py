"""Runs a reduction through its points in the order of a key, so that comparisons with that become bounds.

    y[i] += w[j] where x[j] < t[i]    ->    below[i] = bisect(x[order], t[i])
                                            y[i] += w[order[j]] where j < below[i]

With two bounds it then visits only the points between them, and with one it can keep a running total.
"""

import cmath
from collections.abc import Iterator
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.algebra import GREATER, GREATER_EQUAL, LESS, LESS_EQUAL, SELECT, Operator
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Pinned
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Literal, apply
from sparsec.plan.accumulation import required_tests
from sparsec.plan.extraction import BlockBuilder
from sparsec.plan.margins import Margin, margins
from sparsec.plan.orders import ONE, ZERO, is_number, rank, read

_MIRRORED = {LESS: GREATER, LESS_EQUAL: GREATER_EQUAL, GREATER: LESS, GREATER_EQUAL: LESS_EQUAL}


@frozen(slots=True)
class Comparison:
    """`test` says `key operator bound`. The key depends on `index` alone, and the bound on other indices."""

    test: Expr
    index: Variable
    key: Expr
    operator: Operator
    bound: Expr
    margin: Margin | None = None  # if `test` only keeps the key near the bound

    @property
    def is_stop(self) -> bool:
        return self.operator in (LESS, LESS_EQUAL)


def comparisons(block: Block, context: Context) -> list[Comparison]:
    """Those of the key that has the most, and of a reduced one if that has as many."""
    if block.sequences or context.is_literal or block.monoid is None:
        return []
    by_key: dict[Expr, list[Comparison]] = {}
    for test in _deciding(block, context):
        for found in _readings(test):
            if _is_free(found.index, block, context) and not bounds.band(found.index, test):
                by_key.setdefault(found.key, []).append(found)
    return max(by_key.values(), key=lambda own: (len(own), own[0].index in block.summed), default=[])


def _readings(test: Apply) -> Iterator[Comparison]:
    left, right = test.arguments
    for key, operator, bound in ((left, test.operator, right), (right, _MIRRORED[test.operator], left)):
        if index := _own_index(key, bound):
            yield Comparison(test, index, key, operator, bound)
    for margin in margins(*((left, right) if test.operator in (LESS, LESS_EQUAL) else (right, left))):
        if index := _own_index(margin.key, margin.centre, margin.radius):
            operator = LESS_EQUAL if margin.is_stop else GREATER_EQUAL
            yield Comparison(test, index, margin.key, operator, margin.centre, margin)


def _own_index(key: Expr, *others: Expr) -> Variable | None:
    """The one index of `key`, if `others` have only different ones."""
    own, theirs = nodes.free_indices(key), nodes.free_indices(*others)
    return own[0] if len(own) == 1 and theirs and own[0] not in theirs else None


def _deciding(block: Block, context: Context) -> Iterator[Apply]:
    """A comparison that is a factor counts only if there is no NaN for it to meet where it fails."""
    inexact = (number for number in _numbers_in(block.value) if number.dtype.is_inexact)
    is_finite = all(isinstance(number, Literal) and cmath.isfinite(number.value) for number in inexact)
    for test in required_tests(block, context) if is_finite else context.support(block.value).required:
        if isinstance(test, Apply) and test.operator in _MIRRORED:
            left, right = test.arguments
            yield from [test] if left.dtype == right.dtype and left.dtype.is_real else []


def _numbers_in(value: Expr) -> list[Expr]:
    """Its factors, as they were before any cast."""
    if nodes.is_call(value, algebra.CAST, algebra.MULTIPLY):
        return [number for part in nodes.children(value) for number in _numbers_in(part)]
    body, conditions = nodes.split_where(value)
    return _numbers_in(body) if conditions else [value]


def _is_free(index: Variable, block: Block, context: Context) -> bool:
    """Whether the block may take its points along `index` in any order."""
    is_picked = all(nodes.takes_gather(access, index) for access in block.accesses)
    may_scatter = isinstance(block.init, Literal) and not context[block.target].has_sparse_format
    return (
        is_picked and (index in block.summed or may_scatter) and not context.is_huge(context.extents[index])
    )


def presort(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if not (found := comparisons(block, context)):
        raise ScheduleError(f"{name} is not a reduction under a comparison such as x[j] < t[i]")
    builder, index = BlockBuilder.beside(block, context), found[0].index
    keys = builder.held("keys", nodes.checked(found[0].key))
    point = Gather(builder.sorted("order", rank(keys)), context.extents[index], "in range")
    ranks = builder.held("ranks", rank(keys.at_row(point)))
    context.redeclare(ranks.tensor, Pinned)
    moved, here = block.substitute({index: point}), Coordinate(Affine.of(index))
    value, has_stop = moved.value, any(comparison.is_stop for comparison in found)
    for comparison in found:
        end = builder.held("stop" if comparison.is_stop else "start", _end(comparison, ranks, context))
        bound = apply(LESS if comparison.is_stop else GREATER_EQUAL, here, end)
        numeric = [] if has_stop else is_number(keys.at_row(point))  # the NaNs come last
        old = nodes.substitute(comparison.test, {index: point})
        value = nodes.replaced(
            value, old, nodes.fold(algebra.AND, bound, *([old] if comparison.margin else numeric))
        )
    # A band may be long, so it should not have to gather.
    for access in dict.fromkeys(nodes.accesses(value)) if len(found) > 1 else ():
        if (
            point in access.subscripts
            and context.long_indices(access) == {index}
            and not context[access].has_gaps
        ):
            value = nodes.replaced(value, access, builder.held("sorted", nodes.checked(access)))
    return plan.replacing({block: [*builder.blocks, replace(moved, value=context.narrowed(value))]}, context)


def _end(comparison: Comparison, ranks: Access, context: Context) -> Expr:
    """The first place at which it has another outcome than at the least key there could be."""
    bound = nodes.checked(comparison.margin.bound(context) if comparison.margin else comparison.bound)
    every = Coordinate(context[ranks].shape[0])
    target, whole = nodes.ordinal(bound), read(ranks, ZERO, context)
    end: Expr = apply(algebra.BISECT, whole, target)
    if comparison.operator in (LESS_EQUAL, GREATER):
        is_below_all = apply(LESS, target, nodes.identity(algebra.MIN, INT64))
        end = apply(
            SELECT, apply(algebra.BISECT, whole, apply(algebra.ADD, target, ONE)), is_below_all, every
        )
    nowhere = ZERO if comparison.is_stop else every
    return apply(SELECT, end, *tests, nowhere) if (tests := is_number(bound)) else end
