"""Keeps dense work away from what is mostly empty: the rows of a sampled graph, or a narrow temporary."""

from collections.abc import Sequence

from sparsec.analysis.graph import sparse_indices
from sparsec.formats import format as formats
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.nodes import blocks_in
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Declaration, Input, Output
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Stored
from sparsec.plan.layouts import ties
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.ordering import required_accesses
from sparsec.schedule.steps.blocks import compress, convert

# In dense operations: to enter a row, and to be spared for each entry that is copied.
_ROW, _WORTH_LISTING = 1024, 4096
_FEW_ENTRIES = 4096  # which take less time than it takes to begin a copy
_WORTH_COMPRESSING = 4  # elements for each entry
_WORTH_A_ROW = 8  # entries
_SWEPT_AT_ONCE = 8  # elements, in the time that one entry is assembled
_SEARCH = 4  # entries that are assembled in the time that a gather then takes to find one


def compress_if_empty(draft: Draft, block: Block) -> Draft:
    """A temporary with a small extent is dense by default, and its readers sweep it however empty it is."""
    context, estimator, target = draft.with_formats, draft.plan_estimator(), block.target
    tensor = context[target]
    is_repeated = block.sequences or estimator.passes(tensor.name) > 1  # no estimate knows how it fills up
    if not (tensor.has_gaps and tensor.layout.is_dense and tensor.shape[1:]) or is_repeated:
        return draft
    driven = sparse_indices(context.support(block.value), context)
    driven.update(nodes.free_indices(*nodes.children(target)))
    if not driven.issuperset(filter(None, target.plain)):  # it has dense rows, which take vectors
        return draft
    gathering = (b for b in draft.plan.blocks if any(map(nodes.children, b.reads_of(tensor.name))))
    searches = sum(estimator.points(reader.value, reader.indices) for reader in gathering)
    work = estimator.entries(tensor.name) + _SEARCH * searches
    if estimator.elements(tensor) < max(LARGE, _WORTH_COMPRESSING * work):
        return draft
    return draft.after(compress(tensor.name)) or draft


def best_held_whole(draft: Draft) -> set[str]:
    """The sparse temporaries with so few entries in a row that to begin each row anew would cost more.

    But one hub can fill a product, and what is made of it. Only a result that is as large is as great a risk.
    """
    context, blocks = draft.state.context, blocks_in(*draft.state.body)
    unbounded = _made_of_products(blocks, context)

    def is_safe(name: str) -> bool:
        readers = (site.block for site in draft.analysis.readers(name))
        return name not in unbounded or any(_returns_all(reader, name, context) for reader in readers)

    return {b.writes for b in blocks if _has_few_in_a_row(context[b.target], draft) and is_safe(b.writes)}


def _made_of_products(blocks: Sequence[Block], context: Context) -> set[str]:
    """Unlike `fans_out`, it counts a factor with a constant extent, but none with one entry in a row."""
    selections, found = {block.writes for block in blocks if ties(block.target)}, set[str]()
    for block in blocks:
        factors = {a for a in required_accesses(block, context) if a.tensor not in selections}
        is_product = len({frozenset(a.variables) for a in factors if a.variables[1:]}) > 1
        if is_product or found.intersection(read.tensor for read in block.reads):
            found.add(block.writes)
    return found


def _has_few_in_a_row(tensor: Declaration, draft: Draft) -> bool:
    """A row of constant length would be dense, and be swept."""
    if not tensor.is_assembled or len(tensor.shape) != 2:
        return False
    rows, columns = (tensor.shape[dimension] for dimension in tensor.layout.dimensions)
    least = _WORTH_A_ROW if columns.value is None else columns.value / _SWEPT_AT_ONCE
    return draft.estimator.entries(tensor.name) < least * draft.estimator.size(rows)


def _returns_all(reader: Block, name: str, context: Context) -> bool:
    """Whether it writes a result that has an entry for each of the temporary's."""
    atoms = context.support(reader.value).atoms()
    is_alone = all(isinstance(atom, Stored) and atom.access.tensor == name for atom in atoms)
    return (
        is_alone and type(context[reader.target]) is Output and reader.target.is_plain and not reader.summed
    )


def list_rows(draft: Draft) -> Draft:
    """Such a matrix is copied to a format that lists its rows, so that loops and tiles meet only those."""
    for tensor in () if draft.variant.device else list(draft.plan.context.inputs.values()):
        layout, counts = tensor.layout, tensor.traits.counts
        if not (counts and layout.has_dense_rows) or layout.is_blocked or tensor.is_raw:
            continue
        rows = draft.plan_estimator().size(tensor.shape[layout.dimensions[0]])
        if 2 * counts[0] > rows:
            continue
        idle = (rows - counts[0]) * sum(_work_per_row(block, tensor, draft) for block in draft.plan.blocks)
        if idle >= _WORTH_LISTING * max(_FEW_ENTRIES, counts[-1]):
            listed = formats.compressed(layout.dimensions, dense_rows=False)
            draft = draft.after(convert(Read(tensor.name), listed)) or draft
    return draft


def _work_per_row(block: Block, matrix: Input, draft: Draft) -> float:
    """What `block` would do for a row of `matrix` in which it can have no term."""
    required = draft.plan.context.support(block.value).required
    reads = (a.access for a in required if isinstance(a, Stored) and a.access.tensor == matrix.name)
    read = next(reads, None)
    if read is None or block.sequences or (row := read.plain[matrix.layout.dimensions[0]]) is None:
        return 0
    is_by_entry = set(read.plain) <= set(block.target.plain)
    return (0 if is_by_entry else _dense_loops(block, row, draft)) + _products(block, row, draft)


def _dense_loops(block: Block, row: Variable, draft: Draft) -> float:
    """Unless they only write a row of the result, which has to be written anyway."""
    context = draft.with_formats
    dense = set(block.indices) - sparse_indices(context.support(block.value), context)
    only_writes = {row, *dense} <= set(block.target.plain)
    return _ROW + draft.plan_estimator().volume(dense) if dense and not only_writes else 0


def _products(block: Block, row: Variable, draft: Draft) -> float:
    """The dense temporaries that `block` reads a row of."""
    estimator, context = draft.plan_estimator(), draft.plan.context
    writers = (estimator.writers.get(read.tensor) for read in set(block.reads) if row in read.plain)
    work = sum(estimator.volume(b.indices) for b in writers if b and context.support(b.value).always)
    return work / estimator.volume([row])
