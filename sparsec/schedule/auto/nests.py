"""Rules for whole nests: their order, what is computed inside them, and their threads."""

from sparsec import limits
from sparsec.analysis import regions
from sparsec.analysis.outputs import Assembly, strategy
from sparsec.analysis.streaming import can_stream
from sparsec.analysis.work import axis_length, iterations
from sparsec.ir.blocks.nodes import Loop, Node, Site, blocks_in, loop_sites, read
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import is_movable
from sparsec.ir.notation.nodes import Stored
from sparsec.plan.nests import shared_loop
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.crossing import crossed_loop
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest, is_tiled
from sparsec.schedule.auto.layouts import Orders
from sparsec.schedule.auto.lookups import look_up_rows_of
from sparsec.schedule.auto.occupancy import best_held_whole
from sparsec.schedule.auto.ordering import TERMS_PER_PARTIAL
from sparsec.schedule.auto.siblings import join_readers
from sparsec.schedule.auto.strips import STRIP
from sparsec.schedule.auto.tables import has_vector_function, wastes_vectors
from sparsec.schedule.auto.tiles import transposes
from sparsec.schedule.steps.loops import fuse, parallel, reorder, split, vectorize
from sparsec.schedule.steps.reductions import rfactor
from sparsec.schedule.steps.stages import compute_at, compute_root, double_buffer

_SERIAL_SHARE = 4
WORTH_THREADS = 12_000  # steps; the kernel still counts its entries before it wakes any
_LEAST_CHUNK, _LEAST_ENTRIES = 32, 1024
_FEW_ROWS = 16
_CACHED_LINES = 256
_FILLED_AT_ONCE = 8  # elements that an init stores in the time of an update


def follow_orders(draft: Draft, orders: Orders) -> None:
    for name, order in orders.items():
        site = draft.state.block(name)
        names = [loop.axis.name for loop in site.loops()]
        if set(order) <= set(names) and [n for n in names if n in order] != list(order):
            fused = [b for b in draft.blocks if b.inside == name or (b is site.block and b.inside)]
            if not draft.attempt(draft.in_order(site, order)):
                draft.attempt(*(compute_root(block.writes) for block in fused), draft.in_order(site, order))


def fuse_producers(draft: Draft) -> None:
    """Compute each temporary under the innermost loop in which it runs in step with all its readers."""
    whole = best_held_whole(draft)
    for block in reversed(draft.blocks):
        name, buffer = block.writes, draft.analysis.target(block)
        depth = len(buffer.scope) - 1
        nest = Nest.of(draft, block.name)
        if not is_movable(buffer.tensor) or is_tiled(nest.site) or crossed_loop(nest):
            continue
        if buffer.tensor.pattern and not buffer.scope and _would_lose_vectors(block, draft):
            continue
        if name in whole and (not buffer.scope or draft.attempt(compute_root(name))):
            continue
        if buffer.scope and _leave_row_loop(draft, block.name, depth):
            continue
        if buffer.tensor.is_assembled_in_blocks or _leave_idle_loops(draft, block.name, depth + 1):
            continue
        readers = [Nest(draft, reader) for reader in draft.analysis.readers(name)]
        if any(_writes_long_columns(own) or (buffer.is_assembled and _deals_all(own)) for own in readers):
            continue
        if block.summed and buffer.is_assembled and draft.style.looks_up:
            look_up_rows_of(name, draft)
        join_readers(draft, block)
        site, deepest = shared_loop(draft.state.function, name), _depth_of_parts(draft, block)
        if site and draft.analysis.places_in(site.ancestor(0)) != {draft.analysis.places.get(name, ())}:
            continue  # each pass of a loop would compute it again
        if site is not None and len(site.address) > deepest:
            site = site.ancestor(deepest - 1)
        while site is not None and len(site.address) > len(buffer.scope) and not site.loop.is_sequential:
            # Beneath the last loop over a dense row, the producer could no longer work on vectors.
            if not _is_row_loop(draft, site, block.name) and _attach(draft, name, site.loop, site.loop):
                break
            site = site.ancestor(len(site.above) - 1) if site.above else None


def _depth_of_parts(draft: Draft, block: Block) -> int:
    """Of the reductions that `block` reads a row at a time. Further in, they would run for each element."""
    buffers = (draft.analysis.buffers[access.tensor] for access in block.reads)
    rows = (
        b
        for b in buffers
        if b.scope and b.windows and draft.analysis.writers[b.tensor.name].block.inside == block.name
    )
    return min((len(buffer.scope) for buffer in rows), default=limits.LOOP_DEPTH)


def _attach(draft: Draft, tensor: str, readers: Node, loop: Loop) -> bool:
    reader = next(block for block in blocks_in(readers) if tensor in read(block))
    return draft.attempt(compute_at(tensor, LoopName(loop.axis.name, reader.name)))


def _would_lose_vectors(block: Block, draft: Draft) -> bool:
    """Whether it maps entries through a costly function, for readers that fill no vectors with those."""

    def is_scalar(reader: Nest) -> bool:
        sparse = [loop for loop in reader.site.loops()[-1:] if not reader.is_dense(loop)]
        innermost, target = sparse[0].axis.roots if sparse else (), draft.variant.target
        return wastes_vectors(reader.block, innermost, reader.buffer.tensor, draft.estimator, target)

    readers = (Nest(draft, site) for site in draft.analysis.readers(block.writes))
    return not block.summed and has_vector_function(block.value) and all(map(is_scalar, readers))


def _leave_row_loop(draft: Draft, name: str, depth: int) -> bool:
    """The plain nest computes an inner reduction element by element, where a whole row could take vectors."""
    site = draft.state.block(name)
    if (
        not depth
        or not isinstance(site.above[depth], Loop)
        or not _is_row_loop(draft, site.ancestor(depth), name)
    ):
        return False
    return _attach(draft, site.block.writes, site.above[depth], site.ancestor(depth - 1).loop)


def _leave_idle_loops(draft: Draft, name: str, depth: int) -> bool:
    """A reduction that has followed its reader inward must not be repeated in loops that it does not use."""
    site = draft.state.block(name)
    around = [outer for outer in site.loop_sites() if len(outer.address) <= depth]
    used = [outer for outer in around if outer.loop.is_sequential or outer.loop.axis.moves(site.block.target)]
    last = used[-1] if used else None
    if not site.block.summed or not around or last is around[-1]:
        return False
    if last is None or last.loop.is_sequential:
        return draft.attempt(compute_root(site.block.writes))
    return _attach(draft, site.block.writes, last.loop, last.loop)


def _writes_long_columns(nest: Nest) -> bool:
    """Whether the block is a transposition that needs squares, and so more than one row at a time."""
    return transposes(nest) and nest.length(nest.own[-1]) >= _CACHED_LINES


def _deals_all(nest: Nest) -> bool:
    """Whether the block keeps every entry that it reads, and runs its loops twice to put them in order.

    A vector that the program has computed, such as the sums of the rows, is taken to drop none.
    """
    context = nest.draft.state.context
    present = context.support(nest.block.value)
    read = [part.access for part in present.parts if isinstance(part, Stored)]
    sifting = [a for a in read if len(a.subscripts) > 1 or context.input(a.tensor)]
    is_whole = len(read) == len(present.parts) and (present.is_union or len(sifting) <= 1)
    return is_whole and strategy(nest.block.writes, nest.draft.analysis).kind is Assembly.DEAL


def _is_row_loop(draft: Draft, site: Site, producer: str) -> bool:
    """Whether the loop runs along the last, dense dimension of what `producer` could compute in vectors."""
    block, analysis = draft.state.block(producer).block, draft.analysis
    if analysis.domain(site).kind != "range" or not len(site.above) + 1 == len(block.target.subscripts) > 1:
        return False
    buffer = analysis.target(block)
    is_beneath_entries = buffer.tensor.pattern is not None and buffer.levels < len(block.target.subscripts)
    readers = (Nest(draft, reader) for reader in analysis.readers(block.writes))
    is_reduced = block.monoid is not None or any(
        not nest.is_spatial(site.loop) or nest.site.loops()[-1].axis != site.loop.axis for nest in readers
    )
    return is_beneath_entries or (not analysis.paths(block) and is_reduced)


def run_through_entries(draft: Draft) -> None:
    """Where rows play no part, one loop over all entries spares a mispredicted branch at the end of each.

    So it does for a list of coordinates, which then need not be in order, if each entry updates an array.
    """
    for name in [block.name for block in draft.blocks if block.computes and block.target.dtype.is_real]:
        nest = Nest.of(draft, name)
        loops = [loop for loop in nest.site.loops() if not loop.is_sequential]
        sole = nest.domain(loops[-1]).sole if len(loops) > 1 and loops == nest.own else None
        if sole is None or len(loops) != len(sole.path.steps):
            continue
        rows, owner = [root for loop in loops[:-1] for root in loop.axis.roots], sole.path.owner
        names = [loops[0].axis.name, *(f"p{n}" for n in range(len(loops) - 2)), "p"]
        steps = [
            fuse(nest.ref(a), nest.ref(b), c) for a, b, c in zip(names, loops[1:], names[1:], strict=False)
        ]
        is_list = owner in draft.plan.context.inputs and draft.tensors[owner].layout.repeats(0)
        # Each entry would have to find its row in any other list.
        others = (path for path in draft.analysis.paths(nest.block) if not sole.path.extends(path))
        is_list = is_list and not any(path.steps[0].repeats for path in others)
        if len(loops) == 2 and draft.analysis.ignores_rows(rows, sole.path, [nest.block]):
            if not _has_row_sibling(nest, owner):
                draft.attempt(*steps)
        elif is_list and nest.buffer.layout is None and not draft.plan.context.inputs[owner].traits.checked:
            trial = draft.after(*steps)
            if trial and can_stream(owner, trial.analysis):
                draft.scheduled = trial.scheduled


def _has_row_sibling(nest: Nest, owner: str) -> bool:
    """Whether a reduction had better keep its rows, to share the pass of another one that needs them."""
    draft, block, layout = nest.draft, nest.block, nest.draft.tensors[owner].layout
    if (
        not block.monoid
        or layout.repeats(0)
        or not draft.estimator.is_memory_bound(owner, layout.dimensions[0])
    ):
        return False
    others = (site for site in draft.analysis.readers(owner) if site.block is not block and site.block.monoid)
    return any(
        site.block.target.plain == (loop.axis.variable,) for site in others for loop in site.loops()[:1]
    )


def outer_loops(draft: Draft) -> list[Site]:
    """Those that no loop encloses but that of a scan."""
    sites = (s for s in loop_sites(draft.state.body) if all(loop.is_sequential for loop in s.loops()))
    return [site for site in sites if not site.loop.is_sequential]


def loop_work(site: Site, draft: Draft) -> float:
    """The updates of a loop, or its iterations, since searches and merges may find little."""
    blocks, context = blocks_in(site.node), draft.state.context
    updates = sum(draft.estimator.points(block.value, block.indices) for block in blocks)
    stores = (b for b in blocks if b.init and not b.monoid and context[b.target].layout.is_dense)
    filled = (b for b in stores if regions.is_spatial(site.loop.axis, b.target, context))
    updates += sum(draft.estimator.volume(block.target.variables) for block in filled) / _FILLED_AT_ONCE
    runs = draft.estimator.volume(r for loop in site.loops() for r in loop.axis.roots if r.is_recurrent)
    return max(updates / runs, iterations(draft.analysis, draft.estimator, site))


def _work_of_all_passes(site: Site, draft: Draft) -> float:
    """One step from a frontier is short, but all of them together go through what they read."""
    return max(loop_work(site, draft), sum(map(draft.estimator.entries, read(site.node))))


def share_among_threads(draft: Draft) -> None:
    """Make each outermost loop parallel. One that reduces gets a partial result for each thread first."""
    # Threads that wait for one of them slow it by more than they save on small nests.
    alone = (site for site in draft.state.function.outermost if draft.analysis.runs_alone(site))
    least = max(WORTH_THREADS, sum(_work_of_all_passes(site, draft) for site in alone) / _SERIAL_SHARE)
    for loop in [site.loop for site in outer_loops(draft)]:
        name = next((block.name for block in reversed(blocks_in(loop)) if block.role != "clear"), None)
        if name is None or name in draft.spared:
            continue
        nest = Nest.of(draft, name)
        site = nest.site.ancestor(nest.site.depth_of(loop.axis))
        work = loop_work(site, draft)
        if work < least or _share_entries(nest, loop, work) or _share_each_row(nest, loop, work):
            continue
        needs_order = nest.is_list(loop) and nest.block.monoid  # to be shared by rows
        if not needs_order and draft.attempt(parallel(nest.ref(loop))):
            continue
        shared = (
            Nest.of(draft, b.name)
            for b in blocks_in(loop)
            if not draft.analysis.is_private(b.writes, site.address)
        )
        reducing = [other for other in shared if other.block.monoid and not other.is_spatial(loop)] or [nest]
        room = sum(draft.estimator.entries(other.block.writes) for other in reducing)
        if all(other.buffer.layout is None for other in reducing) and TERMS_PER_PARTIAL * room < work:
            _reduce_in_parts(reducing, loop)


def _share_entries(nest: Nest, loop: Loop, work: float) -> bool:
    """Share the entries rather than the rows, where there are too few rows to go round."""
    draft, inner = nest.draft, loop.body[0]
    if loop.axis.entries:
        return False
    has_few_rows = draft.estimator.volume([loop.axis.variable]) <= _FEW_ROWS and work >= 16 * WORTH_THREADS
    is_matrix_by_row = len(nest.block.target.subscripts) > 2  # which gains more from register tiles
    if not has_few_rows or is_matrix_by_row or not isinstance(inner, Loop):
        return False
    if nest.is_spatial(inner) or not draft.analysis.paths(loop):
        return False
    if inner is nest.site.loops()[-1] and inner in nest.own:  # one number for each row, from partial sums
        _reduce_in_parts([nest], inner)
        return True
    chunk, entry = draft.halves(nest.site, inner)
    fused = fuse(nest.ref(loop), nest.ref(inner), "entries")
    return draft.attempt(fused, split(nest.ref("entries"), chunk, entry, 4096), parallel(nest.ref(chunk)))


def _share_each_row(nest: Nest, loop: Loop, work: float) -> bool:
    """Of a dense nest with too few rows to go round, each of which is work for all threads."""
    if len(nest.own) < 2 or nest.own[0] is not loop or nest.draft.analysis.paths(nest.block):
        return False
    inner, rows = nest.own[1], nest.length(loop)
    is_long = nest.length(inner) >= _FEW_ROWS * _LEAST_CHUNK and work >= rows * _FEW_ROWS * WORTH_THREADS
    are_spatial = all(nest.is_dense(own) and nest.is_spatial(own) for own in (loop, inner))
    is_free = are_spatial and not nest.is_contiguous(inner, nest.block.target)  # or vectors need it
    return rows <= _FEW_ROWS and is_long and is_free and nest.draft.attempt(parallel(nest.ref(inner)))


def _reduce_in_parts(nests: list[Nest], loop: Loop) -> None:
    """Many short chunks balance best. A result larger than a scalar gets one per thread, to save memory."""
    nest, draft = nests[0], nests[0].draft
    rows, least = (
        axis_length(loop.axis, draft.estimator),
        _LEAST_ENTRIES if loop.axis.entries else _LEAST_CHUNK,
    )
    chunk, (outer, inner) = max(least, int(rows) // 1024), draft.halves(nest.site, loop)
    has_array = any(other.block.target.subscripts for other in nests)
    is_chunked = nest.kind(loop) == "range" and rows >= 16 * chunk and not has_array
    factor, parts = (chunk, None) if is_chunked else (None, "threads")
    in_parts = split(nest.ref(loop), outer, inner, factor, parts=parts)
    trial = draft.after(in_parts, *(rfactor(other.ref(outer)) for other in nests))
    if trial is None or not trial.attempt(parallel(LoopName(outer, trial.newest))):
        return
    for other in nests:
        _combine_in_vectors(Nest.of(trial, other.block.name), nest.site.depth_of(loop.axis))
    draft.scheduled = trial.scheduled


def _combine_in_vectors(combine: Nest, depth: int) -> None:
    """In strips, so that each partial result is added as a run of vectors."""
    if len(loops := combine.site.loops(depth)) < 2:
        return
    *own, parts = loops
    steps, strips, within = [], combine.ref(own[0]), combine.ref(own[-1])
    if len(own) == 1 or (combine.extent(own[-1]) or STRIP) >= STRIP:
        in_strips, strips, within = combine.split(own[-1], STRIP)
        steps = [in_strips]
    shared = combine.ref(own[0]) if len(own) > 1 else strips
    combine.draft.attempt(*steps, reorder(combine.ref(parts), within), parallel(shared), vectorize(within))


def drop_old_slices(draft: Draft) -> None:
    for name in [name for name, tensor in draft.tensors.items() if tensor.is_state and tensor.step is None]:
        draft.attempt(double_buffer(name))
