"""Rules for whole nests: their order, what is computed inside them, and their threads."""

from collections.abc import Mapping
from dataclasses import replace

from sparsec.analysis import regions
from sparsec.analysis.domains import Below, Walk
from sparsec.ir.affine import label
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, loop_sites
from sparsec.ir.notation import nodes
from sparsec.ir.notation.printer import show
from sparsec.plan.nests import shared_loop
from sparsec.schedule.auto.draft import STEPS, Draft, ref

_WORTH_THREADS = 12_000  # steps; the kernel still counts its entries before it wakes any
_LEAST_CHUNK = 32
_CACHED_ELEMENTS = 2**16


def follow_orders(draft: Draft, orders: Mapping[str, tuple[str, ...]]) -> None:
    for name, order in orders.items():
        site = draft.state.block(name)
        names = [label(loop.axis.name) for loop in site.loops()]
        if set(order) <= set(names) and [n for n in names if n in order] != list(order):
            reorder = [ref(site, index) for index in order]
            inner = [b.target.tensor for b in blocks_in(*draft.state.body) if b.inside == name]
            apart = STEPS
            for tensor in [*inner, *[site.block.target.tensor] * (site.block.inside is not None)]:
                apart = apart.compute_root(tensor)
            _ = draft.attempt(STEPS.reorder(*reorder)) or draft.attempt(apart.reorder(*reorder))


def stream_dense_operands(draft: Draft) -> None:
    """A dense reduction down the rows of its largest operand goes outermost, if its result stays in
    the cache.
    """
    for name in [
        block.name for block in blocks_in(*draft.state.body) if block.monoid and block.target.subscripts
    ]:
        site, estimator = draft.state.block(name), draft.estimator
        reads = [access for access in site.block.reads if len(access.subscripts) > 1]
        if not reads or draft.state.analysis.routes(site.node) or site.block.scan:
            continue
        largest = max(reads, key=lambda access: estimator.entries(access.tensor))
        dimensions, kept = (
            draft.state.context.tensors[largest.tensor].layout.dimensions,
            site.block.target.plain,
        )
        first, last = largest.plain[dimensions[0]], largest.plain[dimensions[-1]]
        size = estimator.entries(site.block.target.tensor)
        is_small = len(kept) == 1 or size <= min(_CACHED_ELEMENTS, estimator.entries(largest.tensor) / 8)
        if first is None or first in kept or last not in kept or not is_small:
            continue
        order = sorted(site.block.indices, key=lambda index: (index != first, index == kept[-1]))
        steps = STEPS.compute_root(site.block.target.tensor) if site.block.inside else STEPS
        draft.attempt(steps.reorder(*(ref(site, label(index)) for index in order)))


def look_up_instead_of_merging(draft: Draft) -> None:
    """In an intersection, a segment that stays the same over an outer loop is scattered once and then
    looked up.
    """
    for name in [block.name for block in blocks_in(*draft.state.body) if block.role == "compute"]:
        site, analysis = draft.state.block(name), draft.state.analysis
        for depth in (d for d, node in enumerate(site.above) if isinstance(node, Loop) and d >= 2):
            walks = [
                walk
                for walk in analysis.domain(site.ancestor(depth)).drivers.required
                if isinstance(walk, Walk)
            ]
            steady = [
                a
                for a in nodes.accesses(site.block.value)
                for walk in walks
                if analysis.route(a) == walk.route and _fixed_at(site, walk) < depth - 1
            ]
            if len(walks) > 1 and steady and len(steady) < len(walks) and (access := steady[0]).is_plain:
                tensor, walk = (
                    draft.state.context.tensors[access.tensor],
                    next(w for w in walks if w.route == analysis.route(access)),
                )
                if _fixed_at(site, walk) >= 0 and not draft.state.context.is_huge(
                    tensor.shape[tensor.layout.dimensions[-1]]
                ):
                    draft.attempt(
                        STEPS.cache_read(
                            show(access), ref(site, site.ancestor(_fixed_at(site, walk)).loop), format="dense"
                        )
                    )
                    break


def _fixed_at(site: Site, walk: Walk) -> int:
    """The depth of the loop that fixes the walk's segment."""
    parent = walk.route.parent
    return (
        next(depth for depth in range(len(site.above) + 1) if parent.known(site.bindings(depth)) == parent)
        - 1
    )


def fuse_producers(draft: Draft) -> None:
    """Compute each temporary under the innermost loop in which it runs in step with all its readers."""
    for block in reversed(blocks_in(*draft.state.body)):
        name, buffer = block.target.tensor, draft.state.analysis.buffers[block.target.tensor]
        if (
            buffer.tensor.role != "temporary"
            or buffer.tensor.lends
            or buffer.tensor.scratch
            or buffer.tensor.is_state
        ):
            continue
        if buffer.scope and _leave_row_loop(draft, block.name, len(buffer.scope) - 1):
            continue
        site = shared_loop(draft.state.function, name)
        while site is not None and len(site.path) > len(buffer.scope) and not axes.is_scan(site.loop.axis):
            reader = next(b for b in blocks_in(site.node) if any(a.tensor == name for a in b.reads))
            # Beneath the last loop over a dense row, the producer could no longer work on vectors.
            if not _is_row_loop(draft, site, block.name) and draft.attempt(
                STEPS.compute_at(name, ref(draft.state.block(reader.name), site.loop))
            ):
                break
            site = site.ancestor(len(site.above) - 1) if site.above else None


def _leave_row_loop(draft: Draft, name: str, depth: int) -> bool:
    """The plain nest computes an inner reduction element by element, where a whole row could take vectors."""
    site = draft.state.block(name)
    if (
        not depth
        or not isinstance(site.above[depth], Loop)
        or not _is_row_loop(draft, site.ancestor(depth), name)
    ):
        return False
    tensor = site.block.target.tensor
    reader = next(b for b in blocks_in(site.above[depth]) if any(a.tensor == tensor for a in b.reads))
    return draft.attempt(
        STEPS.compute_at(tensor, ref(draft.state.block(reader.name), site.ancestor(depth - 1).loop))
    )


def _is_row_loop(draft: Draft, site: Site, producer: str) -> bool:
    own = draft.state.block(producer)
    is_dense = draft.state.analysis.domain(site).kind == "range" and not draft.state.analysis.routes(own.node)
    return (
        is_dense
        and len(site.above) + 1 == len(own.block.target.subscripts) > 1
        and own.block.monoid is not None
    )


def share_among_threads(draft: Draft) -> None:
    """Make each outermost loop parallel. One that reduces gets a partial result for each thread first."""
    tops = [
        s
        for s in loop_sites(draft.state.body)
        if not axes.is_scan(s.loop.axis) and all(axes.is_scan(o.axis) for o in s.loops())
    ]
    for name, loop in [
        ([b for b in blocks_in(top.node) if b.role != "clear"][-1].name, top.loop) for top in tops
    ]:
        site = draft.state.block(name)
        work = sum(draft.work(draft.state.block(block.name)) for block in blocks_in(loop))
        if work < _WORTH_THREADS:
            continue
        if _has_few_rows(draft, site, loop, work) or draft.attempt(STEPS.parallel(ref(site, loop))):
            continue
        buffer = draft.state.analysis.buffers[site.block.target.tensor]
        top = site.ancestor(site.above.index(loop))
        # Splitting a loop hides a bound that a condition puts on its index.
        is_narrowed = any(
            isinstance(driver, Below) for driver in draft.state.analysis.domain(top).drivers.atoms()
        )
        if (
            buffer.layout is None
            and not is_narrowed
            and 3 * draft.estimator.entries(buffer.tensor.name) < work
        ):
            _reduce_in_parts(draft, site, loop)


def _has_few_rows(draft: Draft, site: Site, loop: Loop, work: float) -> bool:
    """Share the entries rather than the rows, where there are too few rows to go round."""
    inner, context = loop.body[0], draft.state.context
    if (
        draft.estimator.size(context.extents[loop.axis.name]) > 16
        or work < 16 * _WORTH_THREADS
        or not isinstance(inner, Loop)
        or len(site.block.target.subscripts) > 2  # a matrix for each row gains more from register tiles
    ):
        return False
    if regions.is_spatial(inner.axis, site.block.target, context) or not draft.state.analysis.routes(loop):
        return False
    chunk, entry = draft.halves(site, inner)
    fused = STEPS.fuse(ref(site, loop), ref(site, inner), "entries").split(
        ref(site, "entries"), chunk, entry, 4096
    )
    return draft.attempt(fused.parallel(ref(site, chunk)))


def _reduce_in_parts(draft: Draft, site: Site, loop: Loop) -> None:
    """Many short chunks balance best.

    A result larger than a scalar gets one part for each thread, to save memory.
    """
    rows = draft.estimator.volume(axes.roots(loop.axis))
    chunk = max(_LEAST_CHUNK, int(rows) // 1024)
    is_range = draft.state.analysis.domain(site.ancestor(site.above.index(loop))).kind == "range"
    is_chunked = is_range and rows >= 16 * chunk and not site.block.target.subscripts
    outer, inner = draft.halves(site, loop)
    trial = replace(draft)
    split = STEPS.split(
        ref(site, loop), outer, inner, chunk if is_chunked else None, parts=None if is_chunked else "threads"
    )
    if not trial.attempt(split.rfactor(ref(site, outer))):
        return
    partials = trial.newest
    if trial.attempt(STEPS.parallel(f"{partials}.{outer}")):
        write_back = trial.state.block(site.block.name)
        own = write_back.loops()[len(site.loops(0, site.above.index(loop))) :]
        if len(own) > 1:  # in strips, so that each partial result is added as a run of vectors
            strip, within = trial.halves(write_back, own[-2])
            steps = STEPS.split(ref(write_back, own[-2]), strip, within, 1024).reorder(
                ref(write_back, outer), ref(write_back, within)
            )
            trial.attempt(
                steps.parallel(ref(write_back, own[0] if len(own) > 2 else strip)).vectorize(
                    ref(write_back, within)
                )
            )
        draft.scheduled = trial.scheduled


def drop_old_slices(draft: Draft) -> None:
    for name in [name for name, tensor in draft.state.context.tensors.items() if tensor.is_state]:
        draft.attempt(STEPS.double_buffer(name))
