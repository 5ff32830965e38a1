"""Lays out the product of a large dense matrix and a narrow one, so that its vectors are full.

The large one is read once, as it lies. Vectors run along the narrow side if that fills them, and else along
the large one's rows. The narrow factor and the result are transposed to suit. With three columns,

    Y[k,l] += X[i,k] * G[i,l]    ->    Y_turned[l,k] += X[i,k] * G[i,l]
                                       Y[k,l] = Y_turned[l,k]
"""

from sparsec.formats import format as formats
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import LEAST_LANES
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.parts import part_of
from sparsec.schedule.steps.blocks import convert, precompute

_NARROW = 32  # columns; more repay a transposition of the large matrix
_FAR_LONGER = 8  # times


def lay_out_narrow(draft: Draft, block: Block) -> Draft | None:
    context = draft.with_formats
    if not _is_dense_product(block, context):
        return None
    estimator, (summed,) = draft.plan_estimator(), block.summed
    narrow, long = sorted(block.target.variables, key=lambda index: estimator.volume([index]))
    width, length, depth = (estimator.volume([index]) for index in (narrow, long, summed))
    large, small = ([a for a in block.reads if set(a.plain) == {index, summed}] for index in (long, narrow))
    is_narrow = width < LEAST_LANES or length >= _FAR_LONGER * width
    if not (large and small and is_narrow) or length * depth < _FAR_LONGER * LARGE:
        return None
    rows, lanes = _last(large[0], context), draft.variant.target.lanes(block.target.dtype)
    # Sums of whole vectors beat columns that fill half of one.
    least = 2 * LEAST_LANES if rows is summed and lanes > LEAST_LANES else LEAST_LANES
    along = narrow if width >= least else rows
    across = (access for access in small if along in access.plain and _last(access, context) is not along)
    layouts = {a: formats.dense(2, context[a].layout.dimensions[::-1]) for a in across if width > 1}
    turns = [convert(Read(a.tensor, a), layout, block.name) for a, layout in layouts.items()]
    order = [narrow, long] if along is long else [long, narrow]
    if _last(block.target, context) is order[-1]:
        return draft.after(*turns) if turns else None
    if depth < _FAR_LONGER * width and (rows is long or width >= _NARROW):
        return None  # to copy the result would cost more than it gains
    part = part_of(block, "turned", order, block.value, context)
    turns = [convert(Read(a.tensor, a), layout, part.target.tensor) for a, layout in layouts.items()]
    return draft.after(precompute(part), *turns)


def _is_dense_product(block: Block, context: Context) -> bool:
    is_matrix = block.is_plain_sum and (len(block.target.plain), len(block.summed)) == (2, 1)
    if not is_matrix or block.sequences or not block.target.dtype.is_real:
        return False
    is_whole = set(block.indices) == set(nodes.free_indices(block.value))
    return is_whole and all(a.is_plain and context[a].layout.is_dense for a in block.accesses)


def _last(access: Access, context: Context) -> Variable | None:
    """The index along the rows, as they lie in memory."""
    return access.plain[context[access].layout.dimensions[-1]]
