"""The planner: which temporaries there are, in what order they contract, and the formats to go with that."""

from collections.abc import Iterator

from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Stored
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import STEPS
from sparsec.schedule.auto.inspection import slice_matrices, tile_rows
from sparsec.schedule.auto.layouts import Orders, order_loops
from sparsec.schedule.auto.proposal import Proposal

_WORTH_INLINING = 3  # for less of a gain, the statements stay as the user wrote them
_LARGE = 4096  # elements
_MOST_INLINED = 4  # each try plans the whole program again


def plan_blocks(written: Proposal) -> tuple[Proposal, Orders]:
    written = slice_matrices(tile_rows(written))
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if any(operand.prepared for operand in written.variant.operands):
        written, _ = order_loops(written, only_bound=True)
    return order_loops(slice_matrices(_cheapest(written)))


def _cheapest(written: Proposal) -> Proposal:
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


def _cost(proposal: Proposal) -> float:
    orderings, _ = proposal.orderings([block.name for block in proposal.plan.blocks])
    return sum(ordering.cost for ordering in orderings)


def _large_products(proposal: Proposal) -> list[str]:
    """The temporaries that are far larger than what they are made from, so had better not be formed."""
    plan, estimator, tensors = proposal.plan, proposal.estimator(), proposal.plan.context.tensors
    return [
        block.target.tensor
        for block in reversed(plan.blocks)
        if block.role == "compute"
        and block.monoid in (None, algebra.SUM)
        and tensors[block.target.tensor].role == "temporary"
        # A dense one stores zeros where its value is absent, and those still meet a NaN.
        and (tensors[block.target.tensor].partial or plan.context.support(block.value).always)
        and not _meets_itself(block.target.tensor, plan)
        and estimator.entries(block.target.tensor)
        >= max(_LARGE, _WORTH_INLINING * max((estimator.entries(a.tensor) for a in block.reads), default=0))
    ][:_MOST_INLINED]


def _meets_itself(name: str, plan: Plan) -> bool:
    """Whether a test may compare two reads of `name`, as with its own maximum. They must round alike."""
    tests = (node for block in plan.blocks for node in nodes.walk(block.value) if node.dtype == "bool")
    reads = sum(access.tensor == name for block in plan.blocks for access in block.reads)
    return reads > 1 and any(
        access.tensor == name
        for test in tests
        if not isinstance(test, Stored)
        for access in nodes.accesses(test)
    )


def _without(name: str, proposal: Proposal) -> Iterator[Proposal]:
    """The plans in which the readers of `name` compute it, under their masks or among their factors."""
    readers = [block.name for block in proposal.plan.blocks if any(a.tensor == name for a in block.reads)]
    for schedule in (STEPS, STEPS.distribute(readers[0])) if readers else ():
        if inlined := proposal.attempt(schedule.compute_inline(name)):
            yield inlined
