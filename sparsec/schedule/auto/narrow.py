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
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import convert, precompute

_LEAST_ELEMENTS = 8 * LARGE  # of the large matrix
_FAR_LONGER = 8  # times
_NARROW = 32  # columns; more repay a transposition of the large matrix
_SHORT_SUM = 16  # terms; the C compiler writes out fewer, and finds vectors across the rows


def lay_out_narrow(draft: Draft, block: Block) -> Draft | None:
    context = draft.with_formats
    if not _is_dense_product(block, context):
        return None
    estimator, (summed,) = draft.plan_estimator(), block.summed
    narrow, long = sorted(block.target.variables, key=lambda index: estimator.volume([index]))
    width, length, depth = (estimator.volume([index]) for index in (narrow, long, summed))
    large, small = ([a for a in block.reads if set(a.plain) == {index, summed}] for index in (long, narrow))
    is_narrow = width < LEAST_LANES or length >= _FAR_LONGER * width
    if not (large and small and is_narrow) or length * depth < _LEAST_ELEMENTS:
        return None

    contiguous, lanes = _last(large[0], context), draft.variant.target.lanes(block.target.dtype)
    has_long_sums = contiguous is summed and (depth >= _SHORT_SUM or depth % (2 * LEAST_LANES) == 0)
    # Sums of whole vectors beat columns that fill half of one.
    least = 2 * LEAST_LANES if has_long_sums and lanes > LEAST_LANES else LEAST_LANES
    along = narrow if width >= least else contiguous
    has_vectors = width > 1 and (along is narrow or has_long_sums)
    across = [access for access in small if has_vectors and _last(access, context) is not along]

    steps, reader, order = list[Step](), block.name, [narrow, long] if along is long else [long, narrow]
    if _last(block.target, context) is not order[-1]:
        if depth < _FAR_LONGER * width and (contiguous is long or width >= _NARROW):
            return None  # to copy the result would cost more than it gains
        part = part_of(block, "turned", order, block.value, context)
        steps, reader = [precompute(part)], part.target.tensor
    for access in across:
        transposed = formats.dense(2, context[access].layout.dimensions[::-1])
        steps.append(convert(Read(access.tensor, access), transposed, reader))
    return draft.after(*steps) if steps else None


def _is_dense_product(block: Block, context: Context) -> bool:
    is_matrix = block.is_plain_sum and (len(block.target.plain), len(block.summed)) == (2, 1)
    if not is_matrix or block.sequences or not block.target.dtype.is_real:
        return False
    is_whole = set(block.indices) == set(nodes.free_indices(block.value))
    return is_whole and all(a.is_plain and context[a].layout.is_dense for a in block.accesses)


def _last(access: Access, context: Context) -> Variable | None:
    """The index along the rows, as they lie in memory."""
    return access.plain[context[access].layout.dimensions[-1]]
