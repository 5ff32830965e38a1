"""Rules for bound operands, which can be stored in whatever way suits their loops."""

import math

from sparsec.analysis.cost import Estimator
from sparsec.formats.blocks import blocked
from sparsec.formats.format import COMPRESSED, DENSE
from sparsec.ir import algebra, dtypes
from sparsec.ir.blocks.plan import Block
from sparsec.ir.formats import Format, Slot
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.products import product_of
from sparsec.ir.target import CACHE_BYTES, LEAST_LANES
from sparsec.ir.variant import Operand
from sparsec.plan.diagonals import banded, on_main_diagonal
from sparsec.plan.slices import sliceable
from sparsec.plan.symmetry import mirrorable
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.ordering import required_accesses, skips_rows
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import by_diagonals, by_symmetry, convert, main_diagonal, slice_rows

_WORTH_REPACKING = 2048  # entries
_SLICE_HEIGHT = 8
# All entries over those of the longest row: from which its slice's padding is bearable, and is negligible.
_BEARS_HUB, _HIDES_HUB = 4 * _SLICE_HEIGHT, 16 * _SLICE_HEIGHT
_MANY_ROWS, _SOME_LENGTH = 2048, 4
_SHORT_ROW, _UNEVEN = 32, 16  # entries; the longest row over the usual
_FAR_APART = 16  # times as many columns as rows
_WORTH_SHARING = 128  # elements of a dense matrix that each entry applies
_TILE_ELEMENTS = 2**15  # of the result, which stay in the cache while a tile's entries add to them
_LEAST_TILES = 16
_THIN_BAND = 4  # diagonals, to a power of two; they are read whole sooner than rows are tested
_BEATS_SLICES, _BEATS_DIAGONALS = 4, 16  # elements of a block


def _repackable(draft: Draft) -> list[Block]:
    """The blocks whose matrices may be repacked. One whose rows are passed over has to stay in those."""
    context = draft.plan.context

    def must_stay(matrix: Access, block: Block) -> bool:
        tensor = context.input(matrix.tensor)
        is_thin = tensor is not None and 0 < tensor.traits.diagonals <= _THIN_BAND
        return skips_rows(block, matrix, context) and not is_thin

    def reads_all(block: Block) -> bool:
        return not any(must_stay(matrix, block) for matrix in required_accesses(block, context))

    is_allowed = draft.variant.style.repacks and not draft.variant.device
    return list(filter(reads_all, draft.plan.blocks)) if is_allowed else []


def _partial_reads(block: Block, draft: Draft) -> set[Access]:
    return {access for access in nodes.accesses(block.value) if draft.plan.context[access].has_gaps}


def slice_matrices(draft: Draft) -> Draft:
    """Slice each bound matrix that is reduced along its rows."""
    operands = {operand.tensor: operand for operand in draft.variant.operands}
    for block in _repackable(draft):
        found = sliceable(block, draft.plan.context) if len(block.own_indices) <= 3 else None
        operand = operands.get(found[0].tensor) if found and len(_partial_reads(block, draft)) == 1 else None
        if not found or not operand or not operand.longest or not block.target.dtype.is_float:
            continue
        if operand.format.pads or draft.plan.context[found[0]].layout.pads:
            continue
        if step := _slicing(block, *found, operand, draft):
            draft = draft.after(step) or draft
    return draft


def _slicing(block: Block, matrix: Access, along: int, operand: Operand, draft: Draft) -> Step | None:
    estimator, entries, longest = draft.plan_estimator(), operand.counts[-1], operand.longest[along]
    if entries < _WORTH_REPACKING or estimator.is_memory_bound(operand.tensor, along):  # it would only pad
        return None
    if along in operand.crowded:  # its sums have to be widened, which only its own rows show
        return None
    picked, rows = (estimator.volume([matrix.variables[d]]) for d in (1 - along, along))
    is_across = draft.plan.context[matrix].layout.dimensions[0] != along
    if is_across and rows * _FAR_APART <= picked > CACHE_BYTES / block.target.dtype.itemsize:
        return None  # each gather would miss the cache, where each scatter now hits it
    # Hubs stay in CSR, or their slices would be mostly padding. That pays beside many rows of some length.
    most = entries // _HIDES_HUB if entries < _BEARS_HUB * longest else None
    if most and (block.sequence or not _MANY_ROWS <= rows <= entries / _SOME_LENGTH):
        return None
    if len(block.own_indices) > 2:
        gains = _has_narrow_uneven_rows(block, matrix, along, operand, draft)
        return slice_rows(block.name, _SLICE_HEIGHT // 2, most) if gains else None
    # Two vectors overlap their additions, but one that is twice as wide is slower to gather.
    is_narrow = draft.variant.target.lanes(block.target.dtype) <= _SLICE_HEIGHT
    is_doubled = is_narrow and entries >= _HIDES_HUB * (most or longest)
    return slice_rows(block.name, _SLICE_HEIGHT * (1 + is_doubled), most)


def _has_narrow_uneven_rows(block: Block, matrix: Access, along: int, operand: Operand, draft: Draft) -> bool:
    """With rows of a dense operand in the vectors, slices only spare the branch that ends a short row."""
    (column,) = set(block.own_indices) - set(matrix.plain)
    width = draft.plan.context.extents[column].value or 0
    is_narrow = width == 1 or (
        width in (4, 8) and 2 * width <= draft.variant.target.lanes(block.target.dtype)
    )
    usual = operand.counts[-1] / draft.plan_estimator().volume([matrix.variables[along]])
    is_uneven = 1 <= usual <= _SHORT_ROW and operand.longest[along] >= _UNEVEN * usual
    return column in block.target.plain and is_narrow and is_uneven


def read_main_diagonals(draft: Draft) -> Draft:
    """A diagonal matrix is a vector of factors, and the planner need make no temporary for its sake."""
    for name in [block.name for block in _repackable(draft)]:
        while (block := draft.plan.block(name)) and (access := on_main_diagonal(block, draft.plan.context)):
            if not draft.plan.context.inputs[access.tensor].traits.diagonals:  # it would have to be repacked
                break
            if (trial := draft.after(main_diagonal(name))) is None:
                break
            draft = trial
    return draft


def follow_diagonals(draft: Draft) -> Draft:
    """Run along the diagonals of each matrix that has few.

    A row of a dense operand fills vectors anyway, so with those, a bound matrix is read in rows. One that
    came in diagonals leaves them only for rows that are sure to.
    """
    for block in _repackable(draft):
        matrix = banded(block, draft.plan.context)
        if not matrix or not (tensor := draft.plan.context.inputs[matrix.tensor]).traits.diagonals:
            continue
        # A count of the entries had better share the rows of the block that it serves.
        served = [block] if block.role == "compute" else draft.plan.blocks
        most = LEAST_LANES if tensor.layout.fills_diagonals else 1
        has_rows = any(_has_dense_rows(other, most, draft) for other in served if other.reads_of(tensor.name))
        if not tensor.traits.prepared or (block.monoid and not has_rows):
            draft = draft.after(by_diagonals(block.name)) or draft
    return draft


def _has_dense_rows(block: Block, most: int, draft: Draft) -> bool:
    """Whether each entry of its matrix meets more than `most` elements of a dense tensor."""
    return sum(draft.plan_estimator().volume([index]) > most for index in block.own_indices) > 2


def use_symmetry(draft: Draft) -> Draft:
    """Read half of each bound matrix that is symmetric, where the loads of a product take the time."""
    for block in _repackable(draft):
        found = mirrorable(block, draft.plan.context)
        tensor = found and draft.plan.context.input(found[0].tensor)
        if not tensor or not tensor.traits.is_symmetric or tensor.traits.crowded or tensor.layout.pads:
            continue
        if _kept_dimension(block, tensor.name, draft) is not None:
            draft = draft.after(by_symmetry(block.name)) or draft
    return draft


def use_blocks(draft: Draft) -> Draft:
    """Store each bound matrix that is made of full blocks in those, if dense operands are all that it meets.

    A block takes one coordinate, and its rows share what they load. Being full, it adds no entry.
    """
    free = _repackable(draft)
    for name, tensor in draft.plan.context.inputs.items() if free else ():
        sides, readers = tensor.traits.blocks, [block for block in draft.plan.blocks if block.reads_of(name)]
        if not sides or tensor.layout.pads or draft.plan_estimator().entries(name) < _WORTH_REPACKING:
            continue
        kept, *others = {_kept_dimension(block, name, draft) for block in readers} or [None]
        if kept is None or others:
            continue
        is_one_row = draft.plan_estimator().size(tensor.shape[kept]) <= sides[kept]
        if is_one_row and any(_has_dense_rows(block, 1, draft) for block in readers):
            continue  # each strip of those would take a pass over all the blocks, on one thread
        if all(b in free and _gains(b, tensor.traits, kept) for b in readers):
            draft = draft.after(convert(Read(name), blocked((kept, 1 - kept), sides))) or draft
    return draft


def _kept_dimension(block: Block, name: str, draft: Draft) -> int | None:
    """Of the matrix `name`, if `block` multiplies it by dense tensors along the other, into a dense one.

    Where loads are not what takes the time, as with a function or a test of each entry, slices are faster.
    """
    access, *others = _partial_reads(block, draft) or [block.target]
    if others or access.tensor != name or block.monoid is not algebra.SUM or not access.is_plain:
        return None
    kept = [dimension for dimension, index in enumerate(access.plain) if index in block.target.plain]
    if len(kept) != 1 or block.sequence or not draft.with_formats[block.target].layout.is_dense:
        return None
    varying, _ = product_of(block.value).separated(block.summed)
    factors = [nodes.children(f)[0] if nodes.is_call(f, algebra.CAST) else f for f in varying.factors]
    is_product = len(factors) == len(varying.parts) and all(isinstance(f, Access) for f in factors)
    return kept[0] if is_product and {access} < set(factors) else None


def _gains(block: Block, matrix: Operand, kept: int) -> bool:
    """Whether blocks beat what `block` would read instead: rows, or for a vector, slices or diagonals."""
    if block.target.dtype in dtypes.COMPLEX:  # their arithmetic takes longer than their loads
        return False
    if len(block.own_indices) > 2:
        return matrix.blocks[kept] > 1
    return math.prod(matrix.blocks) >= (_BEATS_DIAGONALS if matrix.diagonals else _BEATS_SLICES)


def tile_rows(draft: Draft) -> Draft:
    """Where one coordinate of each entry picks a dense matrix, group a tile of rows by that coordinate.

    Neighbouring rows then share each vector of the matrix that is loaded.
    """
    estimator, reads = draft.plan_estimator(), [a.tensor for block in draft.plan.blocks for a in block.reads]
    for block in _repackable(draft):
        access, *others = _partial_reads(block, draft) or [block.target]
        tensor = draft.plan.context.input(access.tensor)
        is_plain = access.is_plain and block.target.is_plain
        if others or not tensor or block.monoid is not algebra.SUM or not is_plain:
            continue
        is_free = tensor.traits.prepared and not tensor.layout.pads and reads.count(tensor.name) == 1
        layout = _tiled(block, access, estimator) if is_free else None
        if layout and estimator.entries(tensor.name) >= _WORTH_REPACKING:
            draft = draft.after(convert(Read(tensor.name), layout)) or draft
    return draft


def _tiled(block: Block, access: Access, estimator: Estimator) -> Format | None:
    own, kept = nodes.free_indices(access), nodes.free_indices(block.target)
    rows = [index for index in own if index in kept]
    if len(rows) != 1 or estimator.context.is_huge(estimator.context.extents[rows[0]]):
        return None
    for matrix in map(nodes.free_indices, nodes.accesses(block.value)):
        picks, dense = [i for i in matrix if i in own], [i for i in matrix if i not in own]
        is_product = set(dense) & set(kept) and set(dense) - set(kept)
        if len(picks) == 1 and picks != rows and is_product and estimator.volume(dense) >= _WORTH_SHARING:
            count = estimator.volume(rows)
            most = min(count / _LEAST_TILES, _TILE_ELEMENTS * count / estimator.volume(kept))
            size, row, pick = 2 ** max(5, int(math.log2(most))), own.index(rows[0]), own.index(picks[0])
            rest = (Slot(COMPRESSED, d) for d in range(len(own)) if d not in (row, pick))
            tile = Slot(DENSE, row, "//", size), Slot(COMPRESSED, pick), Slot(COMPRESSED, row, "%", size)
            return Format((*tile, *rest))
    return None
