"""Chooses the order of each block's sparse loops, and converts the operands that do not suit it."""

from collections.abc import Iterator
from functools import partial

from sparsec.analysis.graph import iteration_graph, sparse_indices
from sparsec.formats import format as formats
from sparsec.formats.blocks import blocked
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Input, Output
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import FAR_BYTES, LEAST_LANES
from sparsec.plan.conversions import in_loop_order, is_read_of
from sparsec.plan.layouts import block_sides
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto import panels, searches
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.narrow import columns_last, lay_out_narrow
from sparsec.schedule.auto.occupancy import compress_if_empty
from sparsec.schedule.auto.ordering import Ordering, fans_out, is_sparse_product, required_accesses
from sparsec.schedule.auto.parts import part_of
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import compute_inline, convert, precompute

Orders = dict[str, tuple[str, ...]]  # the names of the sparse loops, by block

_WORTH_COMPACTING = 8  # visits of each entry
_WORTH_APPENDING = 6  # the cost of the loops, for each entry that they find
_WIDE_BLOCK = 16  # elements
_MOST_ROOM = 2  # elements of a dense array, for each entry of what is summed in it
_CLEAR_GAIN = 0.2  # of the cost of a block


def order_loops(draft: Draft, only_bound: bool = False) -> tuple[Draft, Orders]:
    """With `only_bound`, just the conversions are made that need no block, and so cost a call nothing."""
    orders = {}
    for name in [] if only_bound or draft.variant.device else [block.name for block in draft.plan.blocks]:
        if block := draft.plan.block(name):  # as the steps for earlier ones have left it
            draft = compress_if_empty(draft, block)
            summed = _in_rows(draft, block) or _in_blocks(draft, block) or _in_array(draft, block)
            turned = summed or _in_columns(draft, block) or lay_out_narrow(draft, block)
            draft = turned or searches.rows_apart(draft, block)
    draft = draft if only_bound or draft.variant.device else panels.transpose_factors(draft)
    for name in [block.name for block in draft.plan.blocks if _has_choices(block, draft)]:
        (ordering,), _ = draft.orderings([name])
        orders[name] = tuple(index.name for index in ordering.indices)
        for conversion in _conversions(draft, name, ordering):
            trial, plan = draft.after(conversion), draft.plan
            if trial and trial.plan is not plan and (not only_bound or trial.plan.blocks == plan.blocks):
                draft = trial
    return draft, orders


def _has_choices(block: Block, draft: Draft) -> bool:
    """Whether its order is to be chosen. A copy's is only once it sums a product into an uncached array."""
    if block.role == "helper" and fans_out(block, draft.plan.context):
        return draft.plan_estimator().entries(block.writes) * block.target.dtype.itemsize > FAR_BYTES
    return block.role == "compute"


def _in_rows(draft: Draft, block: Block) -> Draft | None:
    """Sum into dense rows that the entries pick, and copy those to the result.

    It pays where each entry would update a column of a dense result, or a whole row of a sparse one.
    """
    context = draft.with_formats
    tensor, sparse = context[block.target], sparse_indices(context.support(block.value), context)
    if (
        not block.is_plain_sum
        or context.leading(block)
        or not (tensor.layout.is_dense or tensor.is_assembled)
    ):
        return None
    stored = [nodes.free_indices(block.target)[dimension] for dimension in tensor.layout.dimensions]
    picked, along = [i for i in stored if i in sparse], [i for i in stored if i not in sparse]
    estimator = draft.plan_estimator()
    if estimator.volume(along) < LEAST_LANES or (stored[-1] in along and not tensor.is_assembled):
        return None
    is_dense = estimator.points(block.value, block.indices) >= 2 * estimator.volume(stored)
    if not is_dense or not set(stored) <= set(nodes.free_indices(block.value)):
        return None
    along.sort(key=nodes.free_indices(block.value).index)  # as the rows that they sum lie
    return draft.after(precompute(part_of(block, "rows", [*picked, *along], block.value, context)))


def _in_blocks(draft: Draft, block: Block) -> Draft | None:
    """A product of blocks is summed in blocks, and then copied to the rows that it is wanted in."""
    context = draft.with_formats
    tensor = context[block.target]
    if not (block.is_plain_sum and block.summed and tensor.is_assembled) or tensor.layout.is_blocked:
        return None
    if not block_sides(block, context):
        return None
    turned = _turned(block, draft)
    block = turned.plan.block(block.name) or block
    part = part_of(block, "blocks", block.target.variables, block.value, turned.with_formats)
    trial = turned.after(precompute(part))
    return trial if trial and trial.with_formats[part.target].is_assembled_in_blocks else None


def _turned(block: Block, draft: Draft) -> Draft:
    layouts = {access: _blocks_transposed(access, block, draft) for access in block.reads}
    turns = (convert(Read(a.tensor, a), layout, block.name) for a, layout in layouts.items() if layout)
    return draft.after(*turns) or draft


def turn_blocks(draft: Draft) -> Draft:
    """Transpose the blocks that lie across a sparse product, before the ways to factor it are priced."""
    if draft.variant.device or not any(t.layout.is_blocked for t in draft.plan.context.inputs.values()):
        return draft
    for name in [block.name for block in draft.plan.blocks]:
        block = draft.plan.block(name)
        if block and is_sparse_product(block, draft.plan.context) and block_sides(block, draft.with_formats):
            draft = _turned(block, draft)
    return draft


def _in_array(draft: Draft, block: Block) -> Draft | None:
    """A sparse sum with no more elements than terms is taken in a dense array, if that spares it a sort."""
    context, estimator = draft.with_formats, draft.plan_estimator()
    if not (block.is_plain_sum and block.summed and context[block.target].is_assembled) or block.sequences:
        return None
    if estimator.passes(block.writes) > 1:  # no estimate knows how few terms a pass of a loop has
        return None
    elements, terms = estimator.volume(block.target.variables), estimator.points(block.value, block.indices)
    largest = max((estimator.entries(read.tensor) for read in block.reads), default=0)
    if terms < LARGE or elements > min(terms, _MOST_ROOM * largest):
        return None
    name, first = block.writes, list[Step]()
    if isinstance(context[block.target], Output):
        part = part_of(block, "all", block.target.variables, block.value, context)
        name, first = part.target.tensor, [precompute(part)]
    layout = formats.dense(len(block.target.subscripts))
    trial = draft.after(*first, convert(Read(name), layout), compute_inline(name))
    if trial is None:
        return None
    # With the sum on the outside, no operand is transposed either.
    array = next(own for own in reversed(trial.plan.blocks) if draft.plan.block(own.name) is None)
    order, losers = iteration_graph(array, trial.with_formats).order
    is_direct = order[0].index in array.summed and not losers
    gain = draft.cost() - trial.cost()
    return trial if is_direct and gain > _CLEAR_GAIN * draft.cost([block.name]) else None


def _in_columns(draft: Draft, block: Block) -> Draft | None:
    """What is intersected or summed by columns is stored by columns, and then copied to a result's rows.

    To deal its entries straight into those, the costly merge would have to run twice, or each term be sorted.
    """
    context = draft.with_formats
    tensor, kept = context[block.target], block.target.plain
    is_matrix = block.target.is_plain and len(kept) == 2 and not block.sequences
    if not (is_matrix and isinstance(tensor, Output) and tensor.is_assembled) or tensor.layout.is_blocked:
        return None
    (ordering,), estimator = draft.orderings([block.name])
    columns, rows = (kept[dimension] for dimension in reversed(tensor.layout.dimensions))
    is_across = ordering.indices[:1] == (columns,) and rows in ordering.indices
    least = LARGE if block.summed else _WORTH_APPENDING * max(LARGE, estimator.entries(block.writes))
    is_raw = any(context[access].is_raw for access in block.reads)
    if not is_across or ordering.visits < least or is_raw or any(map(context.is_huge, tensor.shape)):
        return None
    part = part_of(block, "columns", block.target.variables, block.value, context)
    if block.summed:  # its temporary takes the order of the loops
        return draft.after(precompute(part))
    name, layout = part.target.tensor, formats.compressed(tensor.layout.dimensions[::-1], dense_rows=True)
    return draft.after(precompute(part), convert(Read(name), layout), compute_inline(name))


def _conversions(draft: Draft, name: str, ordering: Ordering) -> Iterator[Step]:
    """The copies that `ordering` needs. A bound operand also trades a list of coordinates for a tree."""
    plan, block, copies = draft.plan, draft.plan.named(name), dict(ordering.copies)
    rules = (
        *(_rows_contiguous, columns_last),
        *(searches.merged_anew, searches.searched, searches.followed, searches.rows_located),
        *(_along_dense, lambda access, block, _, draft: _blocks_transposed(access, block, draft), _compacted),
    )
    for access in (access for access in nodes.accesses(block.value) if access not in copies):
        if tree := _as_tree(access.tensor, draft):
            yield convert(Read(access.tensor), tree)
        elif layout := next(filter(None, (rule(access, block, ordering, draft) for rule in rules)), None):
            copies[access] = layout
    for access, layout in copies.items():
        reads = (read for other in plan.blocks for read in other.reads if read.tensor == access.tensor)
        is_only = all(is_read_of(access.tensor, access, read) or _is_diagonal(read) for read in reads)
        reader = name if _suits_others(access, name, draft) else None
        yield convert(Read(access.tensor, None if is_only else access), layout, reader)


def _suits_others(access: Access, name: str, draft: Draft) -> bool:
    """Whether another block reads a sparse tensor alike, and would have to copy a copy back."""
    tensor, alike = draft.with_formats[access], partial(is_read_of, access.tensor, access)
    others = [
        b.name
        for b in draft.plan.blocks
        if b.name != name and b.role == "compute" and any(map(alike, b.reads))
    ]
    is_bound = isinstance(tensor, Input) and tensor.traits.prepared
    if not (others and tensor.layout.is_sparse) or is_bound or tensor.is_raw:
        return False
    return not all(any(map(alike, ordering.copies)) for ordering in draft.orderings(others)[0])


def _is_diagonal(access: Access) -> bool:
    """It then suits any order of levels."""
    return len(access.plain) > 1 and len(set(access.plain)) == 1 and None not in access.plain


def _as_tree(name: str, draft: Draft) -> Format | None:
    """A layout for a bound list of coordinates, unless a result has its pattern and would be assembled."""
    tensor = draft.plan.context.input(name)
    if not tensor or not tensor.traits.prepared or not tensor.layout.is_sparse or tensor.layout.is_blocked:
        return None
    borrowers = (t for t in draft.with_formats.tensors.values() if t.pattern and t.pattern.owner == name)
    if not tensor.layout.repeats(0) or any(isinstance(borrower, Output) for borrower in borrowers):
        return None
    dimensions = tensor.layout.dimensions
    return formats.compressed(dimensions, not draft.plan.context.is_huge(tensor.shape[dimensions[0]]))


def _rows_contiguous(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout for a dense tensor whose rows are fetched entry by entry, if they lie scattered in memory."""
    tensor = draft.with_formats[access]
    is_whole = isinstance(tensor, Input) or not (tensor.is_pinned or block.sequence)
    if not (is_whole and tensor.layout.is_dense and access.is_plain and tensor.shape and ordering.indices):
        return None
    dimensions = tensor.layout.dimensions
    inner = [d for d in dimensions if access.plain[d] not in ordering.indices]
    if not inner or dimensions[-1] in inner:
        return None
    # Transposing takes one pass, so it pays only if each element is then read several times.
    # Rows that come in no order take a cache line for each element, where the cost counts vectors.
    # A sum along the rows would have no vectors at all.
    estimator = draft.plan_estimator()
    is_in_order = draft.with_formats.along_rows(access) is ordering.indices[0]
    has_vectors = is_in_order and all(access.plain[d] not in block.summed for d in inner)
    reads = ordering.cost if has_vectors else estimator.points(block.value, block.indices)
    is_bound = isinstance(tensor, Input) and tensor.traits.prepared
    if not is_bound and reads < 2 * estimator.entries(tensor.name):
        return None
    return formats.dense(len(dimensions), sorted(dimensions, key=inner.__contains__))


def _compacted(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout for a temporary that skips entries of its pattern, if its rows are read over and over.

    Dense loops do not count, since they run beneath the test of an entry.
    """
    tensor = draft.with_formats[access]
    if not (tensor.pattern and tensor.skips_entries) or tensor.is_pinned or block.sequence:
        return None
    _, estimator = draft.orderings([])
    layout, entries = tensor.layout, estimator.entries(tensor.pattern.owner)
    is_iterated = ordering.indices[-1:] == (draft.with_formats.along_rows(access),)
    is_repeated = not set(ordering.indices) <= set(access.plain)
    is_whole = tensor.pattern.levels == len(layout.slots) and layout.assembles and not layout.is_blocked
    is_repaid = ordering.visits >= _WORTH_COMPACTING * max(LARGE, entries)
    return layout if is_whole and is_iterated and is_repeated and is_repaid else None


def _along_dense(access: Access, block: Block, ordering: Ordering, draft: Draft) -> Format | None:
    """A layout for a sparse term beside dense ones, whose own would take the loops across their rows.

    Narrow blocks would too, and leave no run for vectors.
    """
    context, tensor = draft.with_formats, draft.plan.context.input(access.tensor)
    whole = [a for a in block.accesses if a.is_plain and set(a.plain) == set(block.indices)]
    dense = next((other for other in whole if context[other].layout.is_dense), None)
    if not (tensor and tensor.layout.is_sparse and dense and access in whole) or ordering.indices:
        return None
    if draft.plan_estimator().volume(block.indices) < LARGE:
        return None
    order = [dense.variables[dimension] for dimension in context[dense].layout.dimensions]
    layout = in_loop_order(access, order, context)
    if tensor.layout.is_blocked:
        return layout if tensor.layout.slots[-1].block < _WIDE_BLOCK else None
    return layout if layout.dimensions != tensor.layout.dimensions else None


def _blocks_transposed(access: Access, block: Block, draft: Draft) -> Format | None:
    """A layout for a matrix of blocks that runs across another one with the same blocks.

    In a product it should lead from the rows of the result to its columns. Otherwise each pair of rows
    would be merged, as in `A[i,j] * B[k,j]`, or all terms sorted, as in `A[j,i] * B[j,k]`.
    """
    tensor, context = draft.plan.context.input(access.tensor), draft.with_formats
    if not tensor or not tensor.layout.is_blocked or not access.is_plain or tensor.is_raw:
        return None
    if any(map(context.is_huge, tensor.shape)):  # its columns could not be a dense level
        return None
    graph, dimensions = iteration_graph(block, context), tensor.layout.dimensions
    sides = tuple(graph.blocking.get(index, 1) for index in access.variables)
    is_alike = len(sides) == 2 and tensor.layout == blocked(dimensions, sides)
    rows, columns = (access.plain[dimension] for dimension in (dimensions[0], dimensions[-1]))
    path = _path(block, context)
    leads_back = rows in path and columns in path and path.index(rows) > path.index(columns)
    is_needed = leads_back and (columns is not path[0] or context[block.target].is_assembled)
    is_across = access in graph.order[1] or is_needed
    return blocked(dimensions[::-1], sides) if is_alike and is_across else None


def _path(block: Block, context: Context) -> list[Variable | None]:
    """The indices from the rows of a product of matrices to its columns. Any other block has none."""
    links = [access.plain for access in required_accesses(block, context) if len(access.plain) == 2]
    if len(block.target.plain) != 2 or len(links) != len(block.summed) + 1 or not fans_out(block, context):
        return []
    path = [block.target.plain[0]]
    while onward := [index for link in links if path[-1] in link for index in link if index not in path]:
        path.append(onward[0])
    return path if path[-1] is block.target.plain[1] else []
