"""Chooses the order of each block's sparse loops, and converts the operands that do not suit it."""

from collections.abc import Iterator

from sparsec import algebra
from sparsec.formats import format as formats
from sparsec.formats.format import Format
from sparsec.notation import nodes
from sparsec.notation.affine import label
from sparsec.notation.nodes import Access
from sparsec.notation.printer import show
from sparsec.plan.nodes import Block
from sparsec.plan.ordering import Ordering
from sparsec.schedule.auto.draft import STEPS
from sparsec.schedule.auto.proposal import Proposal
from sparsec.schedule.language import Schedule

Orders = dict[str, tuple[str, ...]]  # of the sparse loops, by block

_WORTH_TRANSPOSING = 16  # reads of each element


def order_loops(proposal: Proposal, only_bound: bool = False) -> tuple[Proposal, Orders]:
    """With `only_bound`, just the conversions are made that need no block, and so cost a call nothing."""
    orders = {}
    for name in [block.name for block in proposal.plan.blocks if block.role == "compute"]:
        (ordering,), _ = proposal.orderings([name])
        orders[name] = tuple(map(label, ordering.indices))
        for conversion in _conversions(proposal, name, ordering):
            trial, plan = proposal.attempt(conversion), proposal.plan
            if trial and trial.plan is not plan and (not only_bound or trial.plan.blocks == plan.blocks):
                proposal = trial
    return proposal, orders


def _conversions(proposal: Proposal, name: str, ordering: Ordering) -> Iterator[Schedule]:
    """The copies that `ordering` needs.

    A bound operand also trades a list of coordinates for a tree of them.
    """
    plan, block, copies = proposal.plan, proposal.block(name), dict(ordering.copies)
    reads = [access for other in plan.blocks for access in other.reads]
    for access in nodes.accesses(block.value):
        tensor = plan.context.tensors[access.tensor]
        if (
            tensor.prepared
            and access not in copies
            and tensor.layout.is_sparse
            and tensor.layout.repeats(0)
            and not tensor.layout.is_blocked
        ):
            is_huge = plan.context.is_huge(tensor.shape[tensor.layout.dimensions[0]])
            yield STEPS.convert(tensor.name, str(formats.compressed(tensor.layout.dimensions, not is_huge)))
        elif access not in copies and (
            layout := _rows_contiguous(access, ordering, proposal)
            or _columns_last(access, block, ordering, proposal)
        ):
            copies[access] = layout
    for access, layout in copies.items():
        spellings = {show(read) for read in reads if read.tensor == access.tensor}
        yield STEPS.convert(show(access) if len(spellings) > 1 else access.tensor, str(layout))


def _rows_contiguous(access: Access, ordering: Ordering, proposal: Proposal) -> Format | None:
    """A layout for a dense operand whose rows are fetched entry by entry, if they lie scattered in memory."""
    tensor = proposal.plan.context.tensors[access.tensor]
    if (
        tensor.role != "input"
        or not tensor.layout.is_dense
        or not access.is_plain
        or not tensor.shape
        or not ordering.indices
    ):
        return None
    inner = [d for d in tensor.layout.dimensions if access.plain[d] not in ordering.indices]
    last = tensor.layout.dimensions[-1]
    if not inner or last in inner or access.plain[last] != ordering.indices[-1]:
        return None
    # Transposing takes one pass, so it pays only if each element is then read several times.
    if not tensor.prepared and ordering.cost < 2 * proposal.estimator().entries(tensor.name):
        return None
    return formats.dense(
        len(tensor.shape), [*(d for d in tensor.layout.dimensions if d not in inner), *inner]
    )


def _columns_last(access: Access, block: Block, ordering: Ordering, proposal: Proposal) -> Format | None:
    """A layout for a dense factor that many rows are multiplied by, which lets vectors run along the result.

    Vectors along the reduction would have to be folded for each element.
    """
    tensor, kept = proposal.plan.context.tensors[access.tensor], block.target.plain
    if (
        tensor.partial
        or tensor.format is None
        or not (access.is_plain and block.monoid == algebra.SUM and len(kept) > 1)
    ):
        return None
    dimensions, column = tensor.layout.dimensions, kept[-1]
    if column is None or column in ordering.indices or column not in access.plain:
        return None
    last, estimator = access.plain[dimensions[-1]], proposal.estimator()
    is_shared = estimator.points(block.value, block.indices) >= _WORTH_TRANSPOSING * estimator.entries(
        tensor.name
    )
    is_alone = sum(column in read.plain for read in block.reads) == 1
    if (
        last in kept
        or last in ordering.indices
        or not is_shared
        or not is_alone
        or estimator.volume([column]) < 8
    ):
        return None
    return formats.dense(len(dimensions), sorted(dimensions, key=lambda d: access.plain[d] == column))
