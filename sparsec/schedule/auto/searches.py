"""Spares a sparse operand from being searched, or merged anew, for each entry or row of another."""

from sparsec.formats import format as formats
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Current, Input
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Gather, Stored
from sparsec.ir.notation.support import stored_accesses
from sparsec.plan.conversions import in_loop_order
from sparsec.plan.precompute import factors_of
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.ordering import Ordering, follows, required_accesses
from sparsec.schedule.auto.parts import part_of
from sparsec.schedule.references import find_part
from sparsec.schedule.steps.blocks import precompute

_GALLOP = 8  # look-ups, or entries copied in their order, that cost as much as one search
_LOCATE = 32  # the same for a search through a whole list, from no known place
_COPIED = 2  # entries that are copied in the time of one search


def rows_apart(draft: Draft, block: Block) -> Draft:
    """One row, column or diagonal of a matrix becomes a vector, where another operand's entries meet it."""
    for row in [access for access in dict.fromkeys(block.reads) if _is_met_often(access, block, draft)]:
        now = draft.plan.named(block.name)
        context = draft.plan.context
        part = part_of(now, "row", row.variables, find_part(row, now, context) or row, context)
        draft = draft.after(precompute(part)) or draft
    return draft


def _is_met_often(row: Access, block: Block, draft: Draft) -> bool:
    context, estimator = draft.plan.context, draft.plan_estimator()
    is_line = len(row.variables) == 1 < len(row.subscripts) and row.variables[0] in row.plain
    if not is_line or block.sequence or not (tensor := draft.with_formats[row]).layout.is_sparse:
        return False
    if tensor.source.component if isinstance(tensor, Input) else tensor.is_pinned:
        return False
    is_partial = block.reads.count(row) > 1 and row in factors_of(block, context).parts  # others would stay
    is_observed = context.observes_storage and Stored(row) in nodes.walk(block.value)
    if is_partial or is_observed or row not in nodes.accesses(block.value):
        return False
    (index,), required = row.variables, required_accesses(block, context)
    others = [access for access in required if index in access.plain and len(access.variables) > 1]
    if row not in required or row.plain.count(index) > 1:  # then one search for each row costs no more
        others = [access for access in others if not _is_by_rows(access, row, draft.with_formats)]
    return any(estimator.entries(other.tensor) >= max(LARGE, estimator.volume([index])) for other in others)


def _is_by_rows(matrix: Access, line: Access, context: Context) -> bool:
    """Whether `matrix` is known to store each coordinate of `line` once, in its outermost level."""
    layout = context[matrix].format
    return bool(layout and matrix.plain[layout.dimensions[0]] in line.variables and not layout.repeats(0))


def merged_anew(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A dense layout for a sparse vector that each segment of another operand would be merged with."""
    context, estimator, outer = draft.plan.context, draft.plan_estimator(), ordering.indices[:-1]
    tensor, required = context[access], required_accesses(block, context)
    is_sparse = isinstance(tensor, Input | Current) and tensor.layout.is_sparse
    is_vector = is_sparse and access.plain == ordering.indices[-1:]
    if not is_vector or not outer or access not in required or context.is_huge(tensor.shape[0]):
        return None
    along = (other for other in required if other != access and ordering.indices[-1] in other.plain)
    lengths = [estimator.points(other, ordering.indices) / estimator.points(other, outer) for other in along]
    return formats.dense(1) if lengths and min(lengths) < _GALLOP * estimator.entries(tensor.name) else None


def searched(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A dense layout for a small sparse tensor in which each entry of another operand would search.

    So they do in one that is gathered from; and in a vector that drives no loop, or if they come as a list.
    """
    context, estimator = draft.with_formats, draft.plan_estimator()
    tensor, required = context.input(access.tensor), required_accesses(block, context)
    if not (tensor and tensor.layout.is_sparse) or tensor.source.component:
        return None
    along = [other for other in required if other != access and set(access.variables) <= set(other.plain)]
    is_listed = any(len(other.plain) > 1 and context[other].layout.repeats(0) for other in along)
    is_idle = access not in required and access.plain == ordering.indices[1:][-1:]
    is_vector = len(tensor.shape) == 1
    if not ((access.gathers or is_listed or is_idle) if is_vector else (access.gathers and along)):
        return None
    searches = min((estimator.entries(a.tensor) for a in along), default=estimator.volume(access.variables))
    is_repaid = _GALLOP * searches >= max(LARGE, estimator.elements(tensor))
    is_huge = any(map(context.is_huge, tensor.shape))
    return formats.dense(len(tensor.shape)) if is_repaid and not is_huge else None


def rows_located(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout with dense rows for a matrix that lists its rows, if subscripts or entries pick those."""
    context, estimator = draft.plan.context, draft.plan_estimator()
    tensor = context.input(access.tensor)
    if not tensor or len(tensor.layout.slots) != 2 or tensor.layout.slots[0].level.is_dense:
        return None
    dimensions = tensor.layout.dimensions
    row, rows = access.plain[dimensions[0]], tensor.shape[dimensions[0]]
    if context.is_huge(rows) or tensor.layout.pads:
        return None
    others = [a for a in stored_accesses(context.support(block.value)) if a != access and row in a.plain]
    picked = access.subscripts[dimensions[0]]
    if isinstance(picked, Gather) and estimator.entries(tensor.name) >= LARGE:
        saved = _LOCATE * estimator.volume(nodes.variables_of(picked))
    elif row in ordering.indices[1:] and others:
        saved = _GALLOP * min(estimator.entries(other.tensor) for other in others)
    else:
        return None
    is_repaid = saved >= estimator.entries(tensor.name) + estimator.size(rows)
    return formats.compressed(dimensions, dense_rows=True) if is_repaid else None


def followed(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout in the loops' order for an operand that drives none, as `B` in `A[i,j] * exp(B[j,i])`."""
    context, estimator = draft.plan.context, draft.plan_estimator()
    tensor, is_reached = context.input(access.tensor), set(access.plain) <= set(ordering.indices)
    if not tensor or not (access.is_plain and is_reached) or block.sequences:
        return None
    layout, is_driver = tensor.layout, access in stored_accesses(context.support(block.value))
    if is_driver or not layout.is_sparse or layout.is_blocked or follows(access, layout, ordering.indices):
        return None
    is_repaid = _COPIED * estimator.points(block.value, ordering.indices) >= estimator.entries(tensor.name)
    is_large = estimator.entries(tensor.name) >= LARGE
    return in_loop_order(access, ordering.indices, context) if is_repaid and is_large else None
