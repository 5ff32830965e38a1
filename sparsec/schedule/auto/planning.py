"""The planner: which temporaries there are, in what order they contract, and the formats to go with that."""

from collections.abc import Iterator

from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Plan
from sparsec.ir.blocks.tensors import Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Stored
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inspection import slice_matrices, tile_rows
from sparsec.schedule.auto.layouts import Orders, order_loops
from sparsec.schedule.steps.blocks import compute_inline, distribute

_WORTH_INLINING = 3  # for less of a gain, the statements stay as the user wrote them
_LARGE = 4096  # elements
_MOST_INLINED = 4  # each try plans the whole program again


def plan_blocks(written: Draft) -> tuple[Draft, Orders]:
    written = slice_matrices(tile_rows(written))
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if any(operand.prepared for operand in written.variant.operands):
        written, _ = order_loops(written, only_bound=True)
    return order_loops(slice_matrices(_cheapest(written)))


def _cheapest(written: Draft) -> Draft:
    """`written` contracted, and without those of its temporaries that make it far more costly."""
    best, large = contract(written), _large_products(written)
    cost = _cost(best) if large else 0
    for name in large:
        for inlined in _without(name, written):
            trial = contract(inlined)
            if _WORTH_INLINING * (lower := _cost(trial)) < cost:
                written, best, cost = inlined, trial, lower
                break
    return best


def _cost(draft: Draft) -> float:
    orderings, _ = draft.orderings([block.name for block in draft.plan.blocks])
    return sum(ordering.cost for ordering in orderings)


def _large_products(draft: Draft) -> list[str]:
    """The temporaries that are far larger than what they are made from, so had better not be formed."""
    plan, estimator, tensors = draft.plan, draft.plan_estimator(), draft.plan.context.tensors
    return [
        block.writes
        for block in reversed(plan.blocks)
        if block.role == "compute"
        and block.monoid in (None, algebra.SUM)
        and isinstance(tensors[block.writes], Temporary)
        # A dense one stores zeros where its value is absent, and those still meet a NaN.
        and (tensors[block.writes].partial or plan.context.support(block.value).always)
        and not _meets_itself(block.writes, plan)
        and estimator.entries(block.writes)
        >= max(_LARGE, _WORTH_INLINING * max((estimator.entries(a.tensor) for a in block.reads), default=0))
    ][:_MOST_INLINED]


def _meets_itself(name: str, plan: Plan) -> bool:
    """Whether a test may compare two reads of `name`, as with its own maximum. They must round alike."""
    tests = (node for block in plan.blocks for node in nodes.walk(block.value) if node.dtype is BOOL)
    reads = sum(access.tensor == name for block in plan.blocks for access in block.reads)
    return reads > 1 and any(
        access.tensor == name
        for test in tests
        if not isinstance(test, Stored)
        for access in nodes.accesses(test)
    )


def _without(name: str, draft: Draft) -> Iterator[Draft]:
    """The plans in which the readers of `name` compute it, under their masks or among their factors."""
    readers = [block.name for block in draft.plan.blocks if block.reads_of(name)]
    for first in ([], [distribute(readers[0])]) if readers else ():
        if inlined := draft.after(*first, compute_inline(name)):
            yield inlined
