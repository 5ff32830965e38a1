"""Lays out the small factor of a dense product, so that its vectors are full.

The large one is read once, as it lies. Vectors run along the narrow side if that fills them, and else along
the large one's rows. The small factor and the result are transposed to suit. With three columns,

    Y[k,l] += X[i,k] * G[i,l]    ->    Y_turned[l,k] += X[i,k] * G[i,l]
                                       Y[k,l] = Y_turned[l,k]
"""

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import LEAST_LANES
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.ordering import Ordering
from sparsec.schedule.auto.parts import part_of
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import convert, precompute

_LEAST_ELEMENTS = 8 * LARGE  # of the large matrix
_WORTH_TRANSPOSING = 16  # reads of each element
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

    contiguous, lanes = context.along_rows(large[0]), draft.variant.target.lanes(block.target.dtype)
    has_long_sums = contiguous is summed and (depth >= _SHORT_SUM or depth % (2 * LEAST_LANES) == 0)
    # Sums of whole vectors beat columns that fill half of one.
    least = 2 * LEAST_LANES if has_long_sums and lanes > LEAST_LANES else LEAST_LANES
    along = narrow if width >= least else contiguous
    has_vectors = width > 1 and (along is narrow or has_long_sums)
    across = [access for access in small if has_vectors and context.along_rows(access) is not along]

    steps, reader, order = list[Step](), block.name, [narrow, long] if along is long else [long, narrow]
    if context.along_rows(block.target) is not order[-1]:
        if depth < _FAR_LONGER * width and (contiguous is long or width >= _NARROW):
            return None  # to copy the result would cost more than it gains
        part = part_of(block, "turned", order, block.value, context)
        steps, reader = [precompute(part)], part.target.tensor
    steps += [convert(Read(a.tensor, a), _ending_in(along, a, context), reader) for a in across]
    return draft.after(*steps) if steps else None


def columns_last(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout for a dense factor that many rows are multiplied by, whichever sparse loops find those.

    Vectors along the reduction would have to be folded for each element.
    """
    context, kept, estimator = draft.plan.context, block.target.plain, draft.plan_estimator()
    tensor, is_product = context[access], block.monoid is algebra.SUM and len(kept) > 1
    if tensor.has_gaps or not tensor.format or not access.is_plain or not is_product:
        return None
    if (column := kept[-1]) is None or column in ordering.indices or column not in access.plain:
        return None
    reads = estimator.points(block.value, block.indices) / estimator.entries(tensor.name)
    is_repaid = reads >= _WORTH_TRANSPOSING and estimator.volume([column]) >= 2 * LEAST_LANES
    is_alone = sum(column in read.plain for read in block.reads) == 1
    is_along_sum = context.along_rows(access) not in (*kept, *ordering.indices)
    return _ending_in(column, access, context) if is_repaid and is_alone and is_along_sum else None


def _ending_in(index: Variable | None, access: Access, context: Context) -> Format:
    dimensions = context[access].layout.dimensions
    return formats.dense(len(dimensions), sorted(dimensions, key=lambda d: access.plain[d] is index))


def _is_dense_product(block: Block, context: Context) -> bool:
    is_matrix = block.is_plain_sum and (len(block.target.plain), len(block.summed)) == (2, 1)
    if not is_matrix or block.sequences or not block.target.dtype.is_real:
        return False
    is_whole = set(block.indices) == set(nodes.free_indices(block.value))
    return is_whole and all(a.is_plain and context[a].layout.is_dense for a in block.accesses)
