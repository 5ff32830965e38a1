"""Chooses the order of each block's sparse loops, and converts the operands that do not suit it."""

from collections.abc import Iterator

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import label, numbered
from sparsec.ir.blocks.plan import Block
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Stored
from sparsec.ir.notation.printer import show
from sparsec.plan.layouts import sparse_indices
from sparsec.plan.nests import ordered_graphs
from sparsec.schedule.auto.contraction import can_be_written
from sparsec.schedule.auto.draft import STEPS
from sparsec.schedule.auto.ordering import Ordering
from sparsec.schedule.auto.proposal import Proposal
from sparsec.schedule.language import Schedule

Orders = dict[str, tuple[str, ...]]  # of the sparse loops, by block

_WORTH_TRANSPOSING = 16  # reads of each element
_GALLOP = 8  # look-ups that cost as much as one search
_LEAST_ROW = 4  # elements; fewer fill no vector


def order_loops(proposal: Proposal, only_bound: bool = False) -> tuple[Proposal, Orders]:
    """With `only_bound`, just the conversions are made that need no block, and so cost a call nothing."""
    orders = {}
    if not only_bound and not proposal.variant.device:
        for block in proposal.plan.blocks:
            proposal = _in_rows(proposal, block) or proposal
    for name in [block.name for block in proposal.plan.blocks if block.role == "compute"]:
        (ordering,), _ = proposal.orderings([name])
        orders[name] = tuple(map(label, ordering.indices))
        for conversion in _conversions(proposal, name, ordering):
            trial, plan = proposal.attempt(conversion), proposal.plan
            if trial and trial.plan is not plan and (not only_bound or trial.plan.blocks == plan.blocks):
                proposal = trial
    return proposal, orders


def _in_rows(proposal: Proposal, block: Block) -> Proposal | None:
    """Where each entry would update a column of a dense result, sum into its transpose and copy that."""
    context, target = ordered_graphs(proposal.plan)[0], block.target
    tensor, sparse = context.tensors[target.tensor], sparse_indices(context.support(block.value), context)
    is_product = block.monoid == algebra.SUM and block.init == block.identity and not block.scan
    if not (is_product and target.is_plain and tensor.layout.is_dense and can_be_written(block.value)):
        return None
    stored = [nodes.free_indices(target)[dimension] for dimension in tensor.layout.dimensions]
    picked, along = ([i for i in stored if (i in sparse) == wanted] for wanted in (True, False))
    estimator = proposal.estimator()
    if not along or stored[-1] in along or estimator.volume(along) < _LEAST_ROW:
        return None
    if estimator.points(block.value, block.indices) < 2 * estimator.volume(stored):
        return None
    rows = nodes.access_of(numbered(f"{block.name}_rows", context.tensors), [*picked, *along], "")
    return proposal.attempt(STEPS.precompute(f"{show(rows)} = {show(block.value, casts=False)}"))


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
            and not _lends_to_result(tensor.name, proposal)
        ):
            is_huge = plan.context.is_huge(tensor.shape[tensor.layout.dimensions[0]])
            yield STEPS.convert(tensor.name, str(formats.compressed(tensor.layout.dimensions, not is_huge)))
        elif access not in copies and (
            layout := _rows_contiguous(access, block, ordering, proposal)
            or _columns_last(access, block, ordering, proposal)
            or _looked_up(access, block, ordering, proposal)
        ):
            copies[access] = layout
    for access, layout in copies.items():
        spellings = {show(read) for read in reads if read.tensor == access.tensor}
        yield STEPS.convert(show(access) if len(spellings) > 1 else access.tensor, str(layout))


def _lends_to_result(name: str, proposal: Proposal) -> bool:
    """Whether a result has the pattern of `name`, which it would have to assemble from another format."""
    tensors = ordered_graphs(proposal.plan)[0].tensors.values()
    return any(t.role == "output" and t.pattern and t.pattern.owner == name for t in tensors)


def _rows_contiguous(access: Access, block: Block, ordering: Ordering, proposal: Proposal) -> Format | None:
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
    if not inner or last in inner or access.plain[last] not in ordering.indices:
        return None
    # Transposing takes one pass, so it pays only if each element is then read several times.
    # Rows that come in no order take a cache line for each element, where the cost counts vectors.
    estimator, is_in_order = proposal.estimator(), access.plain[last] == ordering.indices[0]
    reads = ordering.cost if is_in_order else estimator.points(block.value, block.indices)
    if not tensor.prepared and reads < 2 * estimator.entries(tensor.name):
        return None
    return formats.dense(
        len(tensor.shape), [*(d for d in tensor.layout.dimensions if d not in inner), *inner]
    )


def _looked_up(access: Access, block: Block, ordering: Ordering, proposal: Proposal) -> Format | None:
    """A dense layout for a sparse vector that each segment of another operand would be merged with."""
    context, estimator, outer = proposal.plan.context, proposal.estimator(), ordering.indices[:-1]
    tensor, required = context.tensors[access.tensor], context.support(block.value).required
    is_vector = tensor.role == "input" and tensor.layout.is_sparse and access.plain == ordering.indices[-1:]
    if not is_vector or not outer or Stored(access) not in required or context.is_huge(tensor.shape[0]):
        return None
    others = (atom.access for atom in required if isinstance(atom, Stored) and atom.access != access)
    lengths = [
        estimator.points(other, ordering.indices) / estimator.points(other, outer)
        for other in others
        if ordering.indices[-1] in other.plain
    ]
    return formats.dense(1) if lengths and min(lengths) < _GALLOP * estimator.entries(tensor.name) else None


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
