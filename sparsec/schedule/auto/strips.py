"""Rules that order a nest's dense loops around its entries, so that what they sweep stays in the cache."""

from itertools import takewhile

from sparsec.analysis.cost import Estimator
from sparsec.analysis.domains import LONG_TILE
from sparsec.ir.blocks.plan import Block
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest, is_tiled
from sparsec.schedule.steps.loops import reorder, vectorize
from sparsec.schedule.steps.reductions import cache_write
from sparsec.schedule.steps.stages import cache_read, compute_root

STRIP = 1024  # elements
_CACHED_ELEMENTS = 2**16
_MANY_ROWS = 16  # more than the lines of one set of a cache
_PANEL_VECTORS, LEAST_PANELS = 4, 16
_WORTH_PANELS = 24  # entries for each row of the panel, and of the result


def order_dense_loops(draft: Draft) -> None:
    around_entries = _finish_rows, _sweep_in_strips, _gather_from_panels, _lift_unit_loop
    for rule in _stream_dense_operand, _along_rows, *around_entries:
        for name in [block.name for block in draft.blocks if block.role == "compute"]:
            if not is_tiled((nest := Nest.of(draft, name)).site):
                rule(nest)


def _stream_dense_operand(nest: Nest) -> None:
    """A dense reduction down the rows of its largest operand goes outermost, if its result stays cached."""
    draft, block, entries = nest.draft, nest.block, nest.draft.estimator.entries
    reads, kept = [access for access in block.reads if len(access.subscripts) > 1], block.target.plain
    if (
        not (block.monoid and kept and reads)
        or draft.analysis.paths(block)
        or draft.state.context.leading(block)
    ):
        return
    largest = max(reads, key=lambda access: entries(access.tensor))
    *above, last = (largest.plain[d] for d in draft.tensors[largest.tensor].layout.dimensions)
    rows = [index for index in takewhile(lambda index: index not in kept, above) if index]
    is_small = entries(block.writes) <= min(_CACHED_ELEMENTS, entries(largest.tensor) / 8)
    is_vector = len(kept) == 1 or entries(block.writes) == draft.estimator.volume(filter(None, [last]))
    if rows and last in kept and (is_vector or is_small):
        order = dict.fromkeys([*rows, *sorted(block.indices, key=lambda index: index == kept[-1])])
        apart = [compute_root(block.writes)] if block.inside else []
        draft.attempt(*apart, draft.in_order(nest.site, order))


def _along_rows(nest: Nest) -> None:
    """Where each step adds an outer product to a dense matrix, the last loop runs along the rows of that."""
    loops, target = nest.site.loops(), nest.block.target
    if len(loops) < 3 or len(nest.own) < 2 or nest.buffer.layout is not None or nest.moves_target(loops[-3]):
        return
    columns, rows = nest.own[-2:]
    is_across = nest.is_contiguous(columns, target) and nest.suits_vectors(columns) and nest.is_spatial(rows)
    if is_across and nest.is_dense(rows):
        nest.draft.attempt(nest.in_order([rows, columns]))


def _finish_rows(nest: Nest) -> None:
    """Where each entry would run down the columns of dense tensors, all entries serve one row at a time."""
    if len(nest.own) < 2 or nest.own != list(nest.site.loops()) or nest.buffer.layout is not None:
        return
    *entries, rows = nest.own
    moved = [access for access in nest.block.accesses if rows.axis.moves(access)]
    is_across = nest.block.target in moved and not any(nest.is_contiguous(rows, a) for a in moved)
    is_sparse = any(not nest.is_dense(loop) for loop in entries)
    if is_across and is_sparse and nest.is_dense(rows) and nest.length(rows) >= _MANY_ROWS:
        nest.draft.attempt(nest.in_order([rows, *entries]))


def _sweep_in_strips(nest: Nest) -> None:
    """Where each of a few entries sweeps a dense result, finish one strip of that while it is cached."""
    if not nest.block.monoid or len(nest.own) < 2 or nest.buffer.layout is not None:
        return
    entries, sweep, *inner = nest.own
    is_sweep = nest.kind(sweep) == "range" and nest.domain(sweep).limits and nest.is_spatial(sweep)
    if is_sweep and nest.kind(entries) == "segment" and not nest.moves_target(entries):
        width = nest.draft.estimator.volume(root for loop in inner for root in loop.axis.roots)
        in_strips, strips, within = nest.split(sweep, max(LONG_TILE, int(STRIP // width)))
        lanes = [vectorize(within)] if not inner and nest.block.target.dtype.is_real else []
        nest.draft.attempt(in_strips, reorder(strips, nest.ref(entries)), *lanes)


def panel_width(block: Block, draft: Draft) -> int:
    return _PANEL_VECTORS * draft.variant.target.lanes(block.target.dtype)


def _gather_from_panels(nest: Nest) -> None:
    """Where entries pick long rows that no cache holds, all entries work on a copy of a few columns."""
    draft, block, width = nest.draft, nest.block, panel_width(nest.block, nest.draft)
    matrix = _picked_matrix(nest)
    if matrix is None or not _repays_panels(block, width, draft.estimator):
        return
    trial = draft.after(*[compute_root(block.writes)] * bool(block.inside))
    if trial is None or len((nest := Nest.of(trial, block.name)).own) != len(block.indices):
        return
    rows, entries, columns = nest.own
    if nest.kind(entries) == "range" or nest.moves_target(entries) or not nest.suits_vectors(columns):
        return
    in_strips, strips, lanes = nest.split(columns, width)
    tiled = in_strips, reorder(strips, nest.ref(rows), nest.ref(entries), lanes), vectorize(lanes)
    copies = cache_write(block.name, nest.ref(rows)), cache_read(Read(matrix.tensor, matrix), strips)
    if trial.attempt(*tiled, *copies):
        draft.scheduled = trial.scheduled


def _picked_matrix(nest: Nest) -> Access | None:
    """The dense matrix whose rows the block sums into those of another."""
    block, analysis = nest.block, nest.draft.analysis
    is_product = block.is_plain_sum and (len(block.target.plain), len(block.summed)) == (2, 1)
    if not is_product or block.sequence or not block.target.dtype.is_real or nest.buffer.layout is not None:
        return None
    wanted = {*block.summed, block.target.plain[-1]}
    return next((a for a in block.reads if set(a.plain) == wanted and not analysis.path(a)), None)


def _repays_panels(block: Block, width: int, estimator: Estimator) -> bool:
    rows, columns, picked = (estimator.volume([index]) for index in (*block.target.variables, *block.summed))
    is_reused = estimator.points(block.value, block.indices) >= _WORTH_PANELS * max(rows, picked) * columns
    cached = CACHE_BYTES / (picked * block.target.dtype.itemsize)  # columns
    return is_reused and width <= cached < columns and columns >= LEAST_PANELS * width


def _lift_unit_loop(nest: Nest) -> None:
    """A matrix of one column is a vector, and its entries are then the innermost loop."""
    if len(nest.own) > 1 and nest.extent(nest.own[-1]) == 1 and nest.buffer.layout is None:
        entries, unit = nest.own[-2:]
        if nest.kind(entries) == "segment" and nest.is_dense(unit) and nest.moves_target(unit):
            nest.draft.attempt(nest.in_order([unit, entries]))
