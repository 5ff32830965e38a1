"""Rules that keep a tile of the target in registers while a reduction runs."""

import math
from itertools import permutations

from sparsec.analysis.tiles import BUILT_IN
from sparsec.ir import algebra
from sparsec.ir.blocks.axes import Axis, Index, Part
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.arguments import LoopName, Read
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blockize import tensorize
from sparsec.schedule.steps.loops import reorder, split, unroll, vectorize
from sparsec.schedule.steps.reductions import cache_write
from sparsec.schedule.steps.stages import cache_read, compute_at

_DEPTH_OF_TILE = 128  # steps of a dense reduction in one call of gemm
_WORTH_PANELS = CACHE_BYTES // 4
_DEPTH_OF_PANEL = 256
_STEPS_OF_CHUNK = 32
_SHORT_ROWS, _LONG_ROWS = 32, 8  # in a layer; the processor fetches only so many long ones ahead at once
_WORTH_LAYERS = 2**19  # bytes
_UNBOUNDED = 2**20
_SIDE, _WORTH_SQUARES = 16, 2**15  # elements


def register_tile(nest: Nest, column: Axis) -> None:
    """Move a strip of the target innermost, and keep it in registers while the reduction runs."""
    vector, own = nest.site.loop_over(column), nest.own
    reductions = [loop for loop in own if not nest.is_spatial(loop)]
    if _sum_outer_products(nest, vector) or (reductions and _share_across_rows(nest, vector, reductions)):
        return
    first = own.index(reductions[0]) if reductions else len(own)
    outside, inside = ([loop for loop in part if loop is not vector] for part in (own[:first], own[first:]))
    rows = [loop for loop in inside if nest.is_spatial(loop)]
    height = math.prod((nest.is_dense(loop) and nest.extent(loop)) or SMALL_BLOCK for loop in rows)
    if not reductions or height > 8 or nest.scatters:
        _vectorize_innermost(nest, vector, outside + inside)
        return keep_local(nest.now)
    registers, extent = nest.registers * 3 // 4, nest.extent(vector)
    vectors = min(nest.draft.style.tile_vectors if height == 1 else 4, max(1, registers // height))
    steps, columns, order = [], nest.ref(vector), list(map(nest.ref, outside))
    if (extent or math.inf) > (vectors + 2 * (height == 1)) * nest.lanes:
        in_strips, strips, columns = nest.split(vector, nest.lanes * (vectors if extent else min(vectors, 4)))
        steps, order = [in_strips], [*order, strips]
        if _runs_down_columns(nest, inside, vector):
            in_layers, layers, layer = nest.split(inside[0], _SHORT_ROWS if extent else _LONG_ROWS)
            within = layer, *map(nest.ref, inside[1:]), columns
            tiled = in_strips, in_layers, reorder(*order[:-1], layers, strips, *within)
            if nest.draft.attempt(*tiled, vectorize(columns), cache_write(nest.block.name, strips)):
                return None
    order += map(nest.ref, sorted(inside, key=rows.__contains__))
    parts = (loop for loop in inside if isinstance(loop.axis, Part))
    short = (loop for loop in parts if (nest.extent(loop) or SMALL_BLOCK) <= 8)
    unrolled = (unroll(nest.ref(loop)) for loop in short if nest.is_dense(loop))
    if nest.draft.attempt(*steps, reorder(*order, columns), vectorize(columns), *unrolled):
        keep_local(nest.now)
    return None


def _runs_down_columns(nest: Nest, inside: list[Loop], vector: Loop) -> bool:
    """Whether each strip of the target would take a few lines from every row of a large dense tensor."""
    (depth, *others), estimator = inside, nest.draft.estimator
    crossed = [read for read in nest.block.reads if vector.axis.moves(read) and depth.axis.moves(read)]
    if not all(map(nest.is_spatial, others)) or not crossed or not nest.is_dense(depth) or depth.mode:
        return False
    return (
        estimator.volume([*depth.axis.roots, *vector.axis.roots]) * crossed[0].dtype.itemsize >= _WORTH_LAYERS
    )


def _vectorize_innermost(nest: Nest, vector: Loop, others: list[Loop]) -> None:
    steps = [] if vector is nest.own[-1] else [nest.in_order([*others, vector])]
    lanes = nest.ref(vector)
    if vector.mode == "parallel":
        in_chunks, _, lanes = nest.split(vector, 1024)
        steps.append(in_chunks)
    nest.draft.attempt(*steps, vectorize(lanes))


def keep_local(nest: Nest) -> None:
    """Accumulate locally beneath the last spatial loop, if what the reduction updates there is small."""
    site = nest.site
    if nest.block.monoid is None or nest.buffer.is_assembled or nest.scatters:
        return
    for depth in range(len(nest.buffer.scope) + 1, len(site.above)):
        above, loop = site.above[depth - 1 : depth + 1]
        if not isinstance(above, Loop) or not isinstance(loop, Loop):
            continue
        if nest.is_spatial(above) and not nest.is_spatial(loop):
            held = filter(nest.is_spatial, site.loops(depth))
            sizes = [nest.extent(one) if nest.is_dense(one) or one.mode == "unroll" else None for one in held]
            if None not in sizes and math.prod(filter(None, sizes)) <= nest.lanes * nest.registers:
                nest.draft.attempt(cache_write(nest.block.name, nest.ref(above)))
                return


def _share_across_rows(nest: Nest, vector: Loop, reductions: list[Loop]) -> bool:
    """In a dense product, work on several rows at once, so that each loaded vector serves them all."""
    block, depth = nest.block, reductions[0]
    outer = [loop for loop in nest.site.loops() if loop is not vector and loop not in reductions]
    if not outer or len(reductions) > 1 or not nest.is_dense(depth) or block.monoid is not algebra.SUM:
        return False
    shared, heads = list(filter(vector.axis.moves, nodes.accesses(block.value))), list[LoopName]()
    while outer[1:] and _is_head(nest, outer[-1], shared):
        heads.insert(0, nest.ref(outer.pop()))
    row = outer[-1]
    is_shared = shared and not row.axis.moves(*shared)
    if not is_shared or not nest.is_spatial(row) or nest.kind(row) == "merge" or nest.length(row) < 8:
        return False
    along = nest.domain(row).sole
    if along and not along.path.last.part and isinstance(row.axis, Part) and not row.axis.entries:
        return False  # each step of the reduction would search for the entries of that stretch again
    if not heads and _in_panels(nest, row, depth, vector, shared):
        return True
    width = nest.extent(vector) or _UNBOUNDED
    vectors = min(2 if row in nest.own else nest.registers // 8, -(-width // nest.lanes))
    in_chunks, rows = _in_chunks(nest, row, min(6, nest.registers * 3 // 4 // vectors))
    if nest.kind(row) == "range":
        in_strips, strips, columns = nest.split(vector, _strip(width, vectors * nest.lanes, nest.lanes))
        in_layers, layers, steps = nest.split(depth, min(_DEPTH_OF_TILE, nest.extent(depth) or _UNBOUNDED))
        tiled = *in_chunks, in_strips, in_layers, reorder(*heads, strips, layers, steps, rows, columns)
        local = vectorize(columns), cache_write(block.name, strips)
        if nest.draft.attempt(*tiled, *local, tensorize(steps, BUILT_IN["gemm"])):
            return True
    in_strips, strips, columns = nest.split(vector, min(vectors * nest.lanes, width))
    order = reorder(*heads, strips, nest.ref(depth), rows, columns)
    local = vectorize(columns), cache_write(block.name, strips)
    return nest.draft.attempt(*in_chunks, in_strips, order, unroll(rows), *local)


def _is_head(nest: Nest, loop: Loop, shared: list[Access]) -> bool:
    """Whether it picks one of a few dense matrices, each of which a chunk of rows can meet in turn."""
    is_picking = loop in nest.own and not loop.mode and loop.axis.moves(*shared)
    return is_picking and nest.is_dense(loop) and nest.is_spatial(loop) and nest.extent(loop) is not None


def _strip(width: int, usual: int, lanes: int) -> int:
    """A multiple of the `usual` strip after which the last one fills a vector, as it must for gemm."""
    wider = (size for size in range(usual, 8 * usual, usual) if size >= width or not 0 < width % size < lanes)
    return min(next(wider, usual), width)


def _in_panels(nest: Nest, row: Loop, depth: Loop, vector: Loop, shared: list[Access]) -> bool:
    """Where the shared matrix outgrows the cache, copy a panel of it at a time for a whole band of rows.

    The band's own part of the other matrix is copied too, since its rows would compete for the same lines.
    """
    (matrix, *others), draft = shared, nest.draft
    is_large = draft.estimator.entries(matrix.tensor) * matrix.dtype.itemsize >= _WORTH_PANELS
    if others or not is_large or row not in nest.own or not nest.is_dense(row) or nest.length(row) < 64:
        return False
    vectors = nest.registers // 8
    # A panel is copied once for each band, so those are as tall as half of the cache allows.
    height = CACHE_BYTES // 2 // (_DEPTH_OF_PANEL * matrix.dtype.itemsize) // 6 * 6
    outer, share = draft.halves(nest.site, row)
    in_shares = [split(nest.ref(row), outer, share, parts="threads")] if row.mode == "parallel" else []
    whole = nest.ref(share if in_shares else row)
    bands, band = (nest.ref(f"{share}{half}") for half in "oi")
    in_strips, strips, columns = nest.split(vector, vectors * nest.lanes)
    in_layers, layers, steps = nest.split(depth, _DEPTH_OF_PANEL)
    own = (access for access in nodes.accesses(nest.block.value) if access != matrix)
    chunks, rows = (nest.ref(f"{band.name}{half}") for half in "oi")
    return draft.attempt(
        *in_shares,
        split(whole, bands.name, band.name, height),
        split(band, chunks.name, rows.name, 6),
        in_strips,
        in_layers,
        reorder(bands, layers, strips, chunks, steps, rows, columns),
        vectorize(columns),
        cache_read(Read(matrix.tensor, matrix), strips),
        *(cache_read(Read(access.tensor, access), layers) for access in own),
        tensorize(steps, BUILT_IN["gemm"]),
    )


def _in_chunks(nest: Nest, loop: Loop, size: int) -> tuple[list[Step], LoopName]:
    """Steps that split `loop` and compute its temporaries for a whole chunk; and the loop within a chunk."""
    in_chunks, chunks, within = nest.split(loop, size)
    address = nest.site.address[: nest.site.depth_of(loop.axis) + 1]
    local = [name for name, buffer in nest.draft.analysis.buffers.items() if buffer.scope == address]
    return [in_chunks, *(compute_at(name, chunks) for name in reversed(local))], within


def _sum_outer_products(nest: Nest, vector: Loop) -> bool:
    """Where each step of a reduction updates a whole dense matrix, take a chunk of steps for each tile."""
    loops = nest.site.loops()
    is_sum = nest.block.monoid is algebra.SUM
    if len(loops) < 3 or loops[-1] is not vector or loops[-2] not in nest.own or not is_sum:
        return False
    depth, row = loops[-3:-1]
    height = nest.extent(row)
    fits = nest.is_dense(row) and nest.is_spatial(row) and not nest.is_spatial(depth) and not depth.mode
    if not fits or nest.kind(depth) == "merge" or (height or math.inf) <= 8 or nest.length(depth) < 8:
        return False
    in_chunks, steps = _in_chunks(nest, depth, _STEPS_OF_CHUNK)
    # Six rows hide the latency of their sums better, which repays a tail only among many.
    in_bands, bands, rows = nest.split(row, 4 if height and height % 6 and height < 32 else 6)
    width = min(nest.registers // 8 * nest.lanes, nest.extent(vector) or _UNBOUNDED)
    in_strips, strips, columns = nest.split(vector, width)
    tiled = *in_chunks, in_bands, in_strips, reorder(bands, strips, steps, rows, columns)
    local = vectorize(columns), cache_write(nest.block.name, strips)
    # Plain loops would take a row of 7 in three pieces, and gemm takes it in two that overlap.
    is_ragged = (width % nest.lanes).bit_count() > 1
    if is_ragged and nest.draft.attempt(*tiled, *local, tensorize(steps, BUILT_IN["gemm"])):
        return True
    return nest.draft.attempt(*tiled, unroll(rows), *local)


def transposes(nest: Nest) -> bool:
    """Whether the block maps a large dense tensor to one whose rows lie across its own."""
    block, draft = nest.block, nest.draft
    if block.monoid or len(nest.own) < 2 or not block.target.is_plain or draft.analysis.paths(block):
        return False
    across, along = (
        [access for access in block.accesses if nest.is_contiguous(loop, access) and other.axis.moves(access)]
        for loop, other in permutations(nest.own[-2:])
    )
    is_large = draft.estimator.volume(root for loop in nest.own for root in loop.axis.roots) >= _WORTH_SQUARES
    are_whole = all(_is_long(nest, loop) and nest.is_dense(loop) for loop in nest.own[-2:])
    return bool(across and along) and block.target in across + along and is_large and are_whole


def _is_long(nest: Nest, loop: Loop) -> bool:
    """Whether it runs through a whole index, or a panel of several squares."""
    return isinstance(loop.axis, Index) or (nest.extent(loop) or 0) >= 2 * _SIDE


def in_squares(nest: Nest) -> None:
    """Each square uses all of the cache lines that it touches, and is written along the target's rows."""
    outer, inner = nest.own[-2:]
    (in_bands, bands, first), (in_strips, strips, second) = (
        nest.split(loop, _SIDE) for loop in (outer, inner)
    )
    rows, columns = (second, first) if nest.is_contiguous(outer, nest.block.target) else (first, second)
    nest.draft.attempt(in_bands, in_strips, reorder(bands, strips, rows, columns), vectorize(columns))
