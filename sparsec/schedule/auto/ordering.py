"""Chooses the order of a block's sparse loops, weighing it against the copies that it would need."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations

from sparsec.analysis.cost import Estimator
from sparsec.analysis.graph import IterationGraph, sparse_indices
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input, Output
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Stored
from sparsec.ir.notation.products import product_of
from sparsec.ir.notation.support import stored_accesses
from sparsec.plan.conversions import in_loop_order

# Costs, in units of one multiply-add on a stored entry.
_SORT = 25
_MERGE = 4
_DIVISION = 4
_WORKSPACE = 3
_VECTOR = 0.15
_SERIAL = 1.4  # a reduction on the outside keeps threads from simply sharing the loop
_MOST_PERMUTED = 5


_Order = tuple[Variable, ...]


@dataclass(frozen=True, slots=True)
class Ordering:
    indices: tuple[Variable, ...]  # the sparse loops, outermost first
    copies: dict[Access, Format]
    cost: float


def best_ordering(graph: IterationGraph, estimator: Estimator) -> Ordering:
    """The plain order wins unless another is clearly cheaper."""
    block, context = graph.block, estimator.context
    present = context.support(block.value)
    sparse, iterated = sparse_indices(present, context), list(graph.edges)
    plain = tuple(dict.fromkeys(v.index for v in graph.order()[0] if v.index in sparse))
    # The halves of a blocked index stand apart, so the order of whole indices says nothing about copies.
    best = _priced(block, plain, [] if graph.blocking else iterated, estimator)
    is_fixed = graph.blocking or block.sequence in sparse or not all(a.is_plain for a in iterated)
    if is_fixed or len(plain) > _MOST_PERMUTED:
        return Ordering(plain, {}, best.cost)
    every = (_priced(block, order, iterated, estimator) for order in permutations(plain))
    other = min(every, key=lambda ordering: ordering.cost)
    return other if other.cost < 0.8 * best.cost else best


def _follows(access: Access, layout: Format, order: Sequence[Variable]) -> bool:
    """Whether loops in `order` reach each sparse level after the levels above it."""
    depth = -1
    for slot in layout.slots:
        variables = nodes.variables_of(access.subscripts[slot.dimension])
        own = max((order.index(variable) for variable in variables if variable in order), default=depth)
        if own < depth and not slot.level.is_dense:
            return False
        depth = max(depth, own)
    return True


def _priced(block: Block, order: _Order, iterated: Sequence[Access], estimator: Estimator) -> Ordering:
    context, value = estimator.context, block.value
    every, cost, copies = [*order, *(i for i in block.indices if i not in order)], 0.0, {}
    for access in iterated:
        tensor = context[access]
        if not _follows(access, tensor.layout, order):
            copies[access] = in_loop_order(access, every, context)
            is_bound = isinstance(tensor, Input) and tensor.traits.prepared
            is_free = is_bound and sum(a.tensor == access.tensor for a in iterated) == 1
            cost += 0 if is_free else _SORT * estimator.entries(access.tensor)
    steps = sum(_loop_steps(block, order[: depth + 1], copies, estimator) for depth in range(len(order)))
    points, product = estimator.points(value, block.indices), product_of(value)
    operations = max(1, len(product.factors) - 1 + _DIVISION * len(product.denominators))
    steps += points * operations * (_VECTOR if len(every) > len(order) else 1)
    if order and order[0] not in block.target.plain and block.target.subscripts:
        steps *= _SERIAL
    target = context.tensors[block.writes]
    if target.is_assembled:
        rows = [block.target.plain[dimension] for dimension in target.layout.dimensions]
        if not isinstance(target, Output):  # a temporary takes the order of its loops
            rows.sort(key=lambda name: every.index(name) if name else len(every))
        if every[: len(rows)] != rows:
            steps += points * (_WORKSPACE if every[: len(rows) - 1] == rows[:-1] else _SORT)
    return Ordering(order, copies, cost + steps)


def _loop_steps(block: Block, bound: _Order, copies: dict[Access, Format], estimator: Estimator) -> float:
    """The iterations of the innermost of the loops `bound`. An intersection pays for all that it skips."""
    context, present = estimator.context, estimator.context.support(block.value)

    def is_driver(access: Access) -> bool:
        slots = copies.get(access, context[access].layout).slots
        sparse = (access.subscripts[slot.dimension] for slot in slots if not slot.level.is_dense)
        return bound[-1] in nodes.variables_of(*sparse)

    drivers = [access for access in stored_accesses(present) if is_driver(access)]
    if not drivers:
        return estimator.volume(bound) * estimator.density(present, bound[:-1])
    if len(drivers) == 1 or not all(Stored(access) in present.required for access in drivers):
        points = estimator.volume(bound) * estimator.density(present, bound)
        return points * _MERGE if len(drivers) > 1 else points
    # A segment that the next loop out leaves unchanged is scattered once, and then only looked up.
    moving = [access for access in drivers if set(bound[-2:-1]) & set(nodes.free_indices(access))] or drivers
    outer = estimator.volume(bound) * estimator.density(present, bound[:-1])
    shares = (estimator.fraction(access, bound) / estimator.fraction(access, bound[:-1]) for access in moving)
    return outer * sum(shares) * (_MERGE if len(moving) > 1 else 1)
