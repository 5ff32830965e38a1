"""Rules for the innermost loops of one block: register tiles, partial sums, vectors and prefetching."""

import math
from dataclasses import dataclass

from sparsec import algebra, dtypes
from sparsec.blocks import axes, regions
from sparsec.blocks.nodes import Loop, Site, blocks_in
from sparsec.notation import nodes
from sparsec.notation.affine import Affine
from sparsec.notation.nodes import Access
from sparsec.notation.printer import show
from sparsec.schedule.auto.draft import STEPS, Draft, ref
from sparsec.schedule.language import Schedule

_PARTIAL_SUMS = 4
_SHORT_SEGMENT = 3
_LONG_SEGMENT = 12
_SMALL_BLOCK = 64  # dense iterations that are worth writing out
_CACHED_BYTES = 2**19  # an operand that is smaller stays in the cache by itself
_DEPTH_OF_TILE = 128  # steps of a dense reduction in one call of gemm


@dataclass(frozen=True)
class _Nest:
    """One block, and the loops around it that hold nothing else."""

    draft: Draft
    site: Site

    @property
    def own(self) -> list[Loop]:
        found: list[Loop] = []
        for node in reversed(self.site.above):
            if not isinstance(node, Loop) or len(blocks_in(node)) > 1 or axes.is_scan(node.axis):
                break
            found.insert(0, node)
        return found

    @property
    def lanes(self) -> int:
        return self.draft.target.vector_bytes // dtypes.itemsize(self.site.block.target.dtype)

    def kind(self, loop: Loop) -> str:
        return self.draft.state.analysis.domain(self.site.ancestor(self.site.above.index(loop))).kind

    def extent(self, loop: Loop) -> int | None:
        return self.draft.state.context.extents[loop.axis.name].value

    def is_spatial(self, loop: Loop) -> bool:
        return regions.is_spatial(loop.axis, self.site.block.target, self.draft.state.context)

    def moves(self, loop: Loop, access: Access) -> bool:
        return any(ancestor.name in nodes.free_indices(access) for ancestor in axes.lineage(loop.axis))

    def is_dense(self, loop: Loop) -> bool:
        """Whether the loop is a range that no sparse level depends on."""
        analysis, before = self.draft.state.analysis, self.site.bindings(self.site.above.index(loop))
        pending = (
            route.trimmed().steps[len(route.known(before).steps) :]
            for route in analysis.routes(self.site.node)
        )
        sparse = {name for steps in pending for step in steps for name in nodes.variables_of(step.subscript)}
        return (
            self.kind(loop) == "range"
            and not axes.entries_of(loop.axis)
            and not sparse & set(axes.roots(loop.axis))
        )

    def is_contiguous(self, loop: Loop, access: Access) -> bool:
        slots = self.draft.state.context.tensors[access.tensor].layout.slots
        last = access.subscripts[slots[-1].dimension] if slots else None
        return isinstance(last, Affine) and any(last.coefficient(root) == 1 for root in axes.roots(loop.axis))

    def suits_vectors(self, loop: Loop) -> bool:
        block = self.site.block
        moved = [access for access in nodes.accesses(block.target, block.value) if self.moves(loop, access)]
        if loop.mode == "parallel" and len(self.own) > 1:
            return False
        return (
            self.is_dense(loop)
            and all(self.is_contiguous(loop, access) for access in moved)
            and (self.extent(loop) or 4) >= 4
        )

    def length(self, loop: Loop) -> float:
        """The iterations of one run of the loop."""
        estimator, block = self.draft.estimator, self.site.block
        outside = self.site.bindings(self.site.above.index(loop))
        before, after = (
            [i for i in block.indices if i in b.known] for b in (outside, outside.bind(loop.axis))
        )
        walk = self.draft.state.analysis.domain(self.site.ancestor(self.site.above.index(loop))).sole
        routes = {self.draft.state.analysis.route(access): access for access in nodes.accesses(block.value)}
        driver = routes.get(walk.route, block.value) if walk else block.value
        before, after = ([i for i in known if i in nodes.free_indices(driver)] for known in (before, after))
        return estimator.points(driver, after) / estimator.points(driver, before)


def tune_blocks(draft: Draft) -> None:
    for name in [block.name for block in reversed(blocks_in(*draft.state.body))]:
        nest = _Nest(draft, draft.state.block(name))
        block, buffer = nest.site.block, draft.state.analysis.buffers[nest.site.block.target.tensor]
        if (
            not nest.own
            or block.reassociates
            or block.role == "clear"
            or block.target.dtype not in dtypes.FLOATS + dtypes.INTEGERS
        ):
            continue
        candidates = [loop for loop in reversed(nest.own) if nest.suits_vectors(loop)]
        spatial = next(
            (loop for loop in candidates if nest.is_spatial(loop) and not buffer.is_assembled), None
        )
        summed = next(
            (
                loop
                for loop in candidates
                if not nest.moves(loop, block.target) and (nest.extent(loop) or 64) >= nest.lanes
            ),
            None,
        )
        if spatial is not None and isinstance(spatial.axis, axes.Index):
            _prefetch(nest)
            _register_tile(draft, name, spatial.axis.name)
        elif summed is not None and isinstance(summed.axis, axes.Index):
            _prefetch(nest)
            _keep_rows(_Nest(draft, draft.state.block(name)), summed)
            _vector_sums(_Nest(draft, draft.state.block(name)), summed.axis.name)
        else:
            _prefetch_segments(nest)
            _scalar_loops(_Nest(draft, draft.state.block(name)))


def _loop(nest: _Nest, name: str) -> Loop:
    return next(loop for loop in nest.site.loops() if loop.axis.name == name)


def _prefetch(nest: _Nest) -> None:
    """Request the dense rows that later entries of the innermost sparse loop will lead to."""
    site, draft = nest.site, nest.draft
    segments = [loop for loop in site.loops() if nest.kind(loop) == "segment"]
    for access in dict.fromkeys(nodes.accesses(site.block.value)) if segments else ():
        tensor = draft.state.context.tensors[access.tensor]
        is_large = draft.estimator.entries(tensor.name) * dtypes.itemsize(tensor.dtype) >= _CACHED_BYTES
        is_row = len(tensor.shape) > 1 and access.plain[tensor.layout.dimensions[0]] == segments[-1].axis.name
        if tensor.layout.is_dense and is_large and is_row and draft.style.prefetch_distance:
            draft.attempt(STEPS.prefetch(tensor.name, ref(site, segments[-1]), draft.style.prefetch_distance))


def _prefetch_segments(nest: _Nest) -> None:
    """Request the segments of another level that later entries lead to. Each is too short to be streamed."""
    site, draft, analysis = nest.site, nest.draft, nest.draft.state.analysis
    *_, outer, inner = None, None, *site.loops()
    if outer is None or inner is None or nest.kind(outer) != "segment" or not draft.style.prefetch_distance:
        return
    for access in dict.fromkeys(nodes.accesses(site.block.value)):
        route = analysis.route(access)
        is_led = route and route.steps[0].subscript == Affine.of(outer.axis.name) and nest.moves(inner, access)
        if is_led and draft.estimator.entries(access.tensor) * 12 >= _CACHED_BYTES:
            draft.attempt(STEPS.prefetch(access.tensor, ref(site, outer), draft.style.prefetch_distance // 2))
            return


def _keep_rows(nest: _Nest, vector: Loop) -> None:
    """Hold a short row in registers if every entry of a segment reads it again."""
    site, draft, loops = nest.site, nest.draft, nest.site.loops()
    size = nest.extent(vector)
    if (
        len(loops) < 3
        or nest.kind(loops[-2]) != "segment"
        or size is None
        or size > nest.lanes * draft.target.vector_registers // 2
    ):
        return
    for access in nodes.accesses(site.block.value):
        is_input = draft.state.context.tensors[access.tensor].role == "input"
        if is_input and access.is_plain and nest.moves(vector, access) and not nest.moves(loops[-2], access):
            if draft.attempt(STEPS.cache_read(show(access), ref(site, loops[-3]))):
                local = draft.newest
                draft.attempt(
                    STEPS.vectorize(ref(draft.state.block(local), draft.state.block(local).loops()[-1]))
                )
            return


def _register_tile(draft: Draft, name: str, column: str) -> None:
    """Move a strip of the target innermost, and keep it in registers while the reduction runs."""
    nest = _Nest(draft, draft.state.block(name))
    reductions = [loop for loop in nest.own if not nest.is_spatial(loop)]
    if reductions and _share_across_rows(nest, _loop(nest, column), reductions):
        return
    site, vector, own = nest.site, _loop(nest, column), nest.own
    first = own.index(reductions[0]) if reductions else len(own)
    outside, inside = ([loop for loop in part if loop is not vector] for part in (own[:first], own[first:]))
    rows = [loop for loop in inside if nest.is_spatial(loop)]
    height = math.prod(
        nest.extent(loop) or _SMALL_BLOCK if nest.is_dense(loop) else _SMALL_BLOCK for loop in rows
    )
    if not reductions or height > 8 or regions.scatters(site.block.target, draft.state.context):
        _vectorize_innermost(nest, vector, outside + inside)
        _keep_local(_Nest(draft, draft.state.block(name)))
        return
    registers = draft.target.vector_registers * 3 // 4
    width = nest.lanes * (
        min(draft.style.tile_vectors, registers) if height == 1 else min(4, max(1, registers // height))
    )
    steps, columns, strips = STEPS, ref(site, vector), []
    if (nest.extent(vector) or math.inf) > width + (height == 1) * nest.lanes * 2:
        outer, inner = draft.halves(site, vector)
        steps, columns, strips = (
            steps.split(columns, outer, inner, width if nest.extent(vector) else min(width, 4 * nest.lanes)),
            ref(site, inner),
            [ref(site, outer)],
        )
    order = [
        *(ref(site, loop) for loop in outside),
        *strips,
        *(ref(site, loop) for loop in inside if loop not in rows),
        *(ref(site, loop) for loop in rows),
        columns,
    ]
    steps = steps.reorder(*order).vectorize(columns)
    for loop in (
        loop
        for loop in inside
        if isinstance(loop.axis, axes.Part)
        and nest.is_dense(loop)
        and (nest.extent(loop) or _SMALL_BLOCK) <= 8
    ):
        steps = steps.unroll(ref(site, loop))
    if draft.attempt(steps):
        _keep_local(_Nest(draft, draft.state.block(name)))


def _vectorize_innermost(nest: _Nest, vector: Loop, others: list[Loop]) -> None:
    site, steps = nest.site, STEPS
    if vector is not nest.own[-1]:
        steps = steps.reorder(*(ref(site, loop) for loop in (*others, vector)))
    if vector.mode == "parallel":
        outer, inner = nest.draft.halves(site, vector)
        nest.draft.attempt(steps.split(ref(site, vector), outer, inner, 1024).vectorize(ref(site, inner)))
    else:
        nest.draft.attempt(steps.vectorize(ref(site, vector)))


def _keep_local(nest: _Nest) -> None:
    """Accumulate locally beneath the last spatial loop, if what the reduction updates there is small."""
    site, state = nest.site, nest.draft.state
    buffer = state.analysis.buffers[site.block.target.tensor]
    if site.block.monoid is None or buffer.is_assembled or regions.scatters(site.block.target, state.context):
        return
    for depth in range(max(1, len(buffer.scope) + 1), len(site.above)):
        above, loop = site.above[depth - 1], site.above[depth]
        if (
            not isinstance(above, Loop)
            or not isinstance(loop, Loop)
            or nest.is_spatial(loop)
            or not nest.is_spatial(above)
        ):
            continue
        sizes = [
            nest.extent(inner) if nest.is_dense(inner) or inner.mode == "unroll" else None
            for inner in site.loops(depth)
            if nest.is_spatial(inner)
        ]
        if (
            None not in sizes
            and math.prod(filter(None, sizes)) <= nest.lanes * nest.draft.target.vector_registers
        ):
            nest.draft.attempt(STEPS.cache_write(site.block.name, ref(site, above)))
            return


def _share_across_rows(nest: _Nest, vector: Loop, reductions: list[Loop]) -> bool:
    """In a dense product, work on several rows at once, so that each vector that is loaded serves them
    all.
    """
    site, draft, block = nest.site, nest.draft, nest.site.block
    outer = [loop for loop in site.loops() if loop is not vector and loop not in reductions]
    if not outer or len(reductions) > 1 or not nest.is_dense(reductions[0]) or block.monoid != algebra.SUM:
        return False
    row, depth = outer[-1], reductions[0]
    shared = [a for a in nodes.accesses(block.value) if nest.moves(vector, a)]
    if (
        not shared
        or not nest.is_spatial(row)
        or nest.kind(row) == "merge"
        or any(nest.moves(row, a) for a in shared)
        or nest.length(row) < 8
    ):
        return False
    vectors = min(4 if row not in nest.own else 2, -(-(nest.extent(vector) or 2**20) // nest.lanes))
    height = min(6, draft.target.vector_registers * 3 // 4 // vectors)
    (ro, ri), (vo, vi), (do, di) = (draft.halves(site, loop) for loop in (row, vector, depth))
    steps = STEPS.split(ref(site, row), ro, ri, height)
    path = site.path[: site.above.index(row) + 1]
    for buffer in reversed([b for b in draft.state.analysis.buffers.values() if b.scope == path]):
        steps = steps.compute_at(buffer.tensor.name, ref(site, ro))
    steps = steps.split(ref(site, vector), vo, vi, min(vectors * nest.lanes, nest.extent(vector) or 2**20))
    tile = [ref(site, name) for name in (ri, vi)]
    if nest.kind(row) == "range":
        deep = steps.split(
            ref(site, depth), do, di, min(_DEPTH_OF_TILE, nest.extent(depth) or _DEPTH_OF_TILE)
        )
        deep = deep.reorder(ref(site, vo), ref(site, do), ref(site, di), *tile).vectorize(tile[1])
        if draft.attempt(deep.cache_write(block.name, ref(site, vo)).tensorize(ref(site, di), "gemm")):
            return True
    steps = steps.reorder(ref(site, vo), ref(site, depth), *tile).unroll(tile[0]).vectorize(tile[1])
    return draft.attempt(steps.cache_write(block.name, ref(site, vo)))


def _partial_sums(nest: _Nest, loop: Loop, count: int, steps: Schedule = STEPS) -> str | None:
    """Split a reduction into `count` interleaved ones. Returns the name of the loop over them."""
    draft, site = nest.draft, nest.site
    outer, inner = draft.halves(site, loop)
    if not draft.attempt(steps.split(ref(site, loop), outer, inner, count).rfactor(ref(site, inner))):
        return None
    partials = draft.newest
    if (size := nest.extent(loop)) and size <= 16 * count and loop.mode != "parallel":
        draft.attempt(STEPS.unroll(f"{partials}.{outer}"))
    return f"{partials}.{inner}"


def _vector_sums(nest: _Nest, name: str) -> None:
    """A dense reduction runs in the lanes of a vector or two, which are combined at the end."""
    site, loop = nest.site, _loop(nest, name)
    steps = (
        STEPS
        if loop is nest.own[-1]
        else STEPS.reorder(*(ref(site, o) for o in nest.own if o is not loop), ref(site, loop))
    )
    others = [other for other in nest.own if other is not loop]
    reduces_outside = any(
        not nest.is_spatial(other)
        for other in site.loops(len(nest.draft.state.analysis.buffers[site.block.target.tensor].scope))
        if other is not loop
    )
    if reduces_outside and any(map(nest.is_spatial, others[-1:])):  # the lanes would be kept for a whole row
        steps = steps.cache_write(site.block.name, ref(site, others[-1]))
    if lanes := _partial_sums(
        nest, loop, nest.lanes * (2 if (nest.extent(loop) or 64) >= 16 * nest.lanes else 1), steps
    ):
        nest.draft.attempt(STEPS.vectorize(lanes))


def _scalar_loops(nest: _Nest) -> None:
    site, draft, last = nest.site, nest.draft, nest.own[-1]
    buffer, small, size = draft.state.analysis.buffers[site.block.target.tensor], STEPS, 1
    for loop in reversed(nest.own[1:]):
        if not nest.is_dense(loop) or (size := size * (nest.extent(loop) or _SMALL_BLOCK + 1)) > _SMALL_BLOCK:
            break
        small = small.unroll(ref(site, loop))
    draft.attempt(small)
    nest = _Nest(draft, draft.state.block(site.block.name))
    if nest.kind(nest.own[-1]) != "segment" or buffer.is_assembled or last.mode == "parallel":
        return _keep_local(nest)
    scope = site.loops(len(buffer.scope))
    first = next(
        (
            n
            for n, loop in enumerate(scope)
            if not regions.is_spatial(loop.axis, site.block.target, draft.state.context)
        ),
        len(scope),
    )
    is_innermost_reduction = first < len(scope) and not any(
        nest.moves(loop, site.block.target) for loop in scope[first:]
    )
    length = nest.length(nest.own[-1])
    usual = 1 if length < _SHORT_SEGMENT else nest.lanes if length >= _LONG_SEGMENT else _PARTIAL_SUMS
    count = draft.style.partial_sums or usual
    if is_innermost_reduction and site.block.target.dtype in dtypes.FLOATS and count > 1:
        if sums := _partial_sums(nest, nest.own[-1], count):
            draft.attempt(STEPS.vectorize(sums))
        return None
    if site.block.monoid is not None and nest.moves(last, site.block.target) and length >= _SHORT_SEGMENT and not buffer.layout:
        outer, inner = draft.halves(site, last)
        draft.attempt(STEPS.split(ref(site, last), outer, inner, 4).unroll(ref(site, inner)))
        return None
    if buffer.tensor.pattern is not None and site.block.monoid is None:
        draft.attempt(STEPS.vectorize(ref(site, last)))
    return _keep_local(nest)
