"""A loop over tiles peels off its tail, so that whole tiles have constant extents."""

from collections.abc import Callable

from sparsec.ir.blocks.axes import Entries, Part
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, loop_sites
from sparsec.ir.loops import nodes as ir
from sparsec.lower import cursors, ranges
from sparsec.lower.scope import Scope

Turn = Callable[[Scope, ir.Expr], ir.Body]  # gives one iteration
Count = Callable[[Scope, ir.Expr], None]  # emits the loop, as far as the given stop

_MOST_NESTED = 3  # each tail doubles the code inside it


def has_tail(scope: Scope, loop: Loop) -> bool:
    """Whether the loop runs over tiles that gain from a constant extent, and may end in a short one."""
    axis = loop.axis
    if not isinstance(axis, Part) or not axis.is_outer or not axis.split.factor:
        return False
    inner, bindings = axis.split.inner, scope.bindings
    if inner in bindings.known or inner in bindings.splits or len(scope.whole) >= _MOST_NESTED:
        return False
    tiled = (
        site
        for site in loop_sites(loop.body)
        if axis.sibling in site.loop.axis.lineage and site.loop.axis.entries == axis.entries
    )
    is_fixed = any(
        site.loop.mode in ("vectorize", "unroll")
        or any(outer.intrinsic for outer in (*site.loops(), site.loop))
        for site in tiled
    )
    return is_fixed and not ranges.divides(scope, axis.split, ranges.stop(scope, axis.split.parent))


def peel(scope: Scope, axis: Part, start: ir.Expr, stop: ir.Expr | None, count: Count, turn: Turn) -> None:
    """The tiles from `start` to `stop`, or with None, to the last."""
    assert axis.split.factor
    extent, tiles = ranges.stop(scope, axis.split.parent), scope.child()
    counted = ir.maximum(extent, ir.ZERO) if isinstance(axis.split.parent, Part) else extent
    whole = scope.let(f"{axis.variable}_whole", ir.quotient(counted, axis.split.factor))
    tiles.whole[axis.split] = extent
    count(tiles, whole if stop is None else ir.minimum(stop, whole))
    is_ours = ir.both(
        ir.negate(ir.less(whole, start)) if start != ir.ZERO else ir.TRUE,
        ir.less(whole * axis.split.factor, extent),
        ir.TRUE if stop is None else ir.less(whole, stop),
    )
    scope.emit(*tiles.body, *ir.when(is_ours, [ir.Section("The tail.", turn(scope, whole))]))


def can_stride(scope: Scope, site: Site) -> bool:
    """Whether the loop runs over chunks of one segment, and nothing needs to know their numbers."""
    axis = site.loop.axis
    if not isinstance(axis, Part) or not isinstance(entries := axis.split.parent, Entries):
        return False
    buffers = (b for b in scope.analysis.buffers.values() if b.scope[: len(site.address)] != site.address)
    return (
        len(entries.axes) == 1
        and not site.loop.mode
        and not any({axis.variable, entries.variable} & set(block.indices) for block in blocks_in(site.node))
        and not any(window.counter == entries.variable for buffer in buffers for window in buffer.windows)
    )


def stride(scope: Scope, loop: Loop, turn: Turn) -> None:
    """Step a position through the chunks, each of which is then the first of what is left.

    Rows are often so short that counting their chunks would cost as much as running them.
    """
    axis = loop.axis
    assert isinstance(axis, Part) and isinstance(axis.split.parent, Entries) and axis.split.factor
    entries, factor, rest = axis.split.parent, axis.split.factor, scope.child()
    start, end = ranges.span(scope, entries)
    position = scope.variable(cursors.name_of(ranges.driver(scope, entries), "p"), start)
    rest.spans[entries.variable] = position, end
    chunks = rest.child()
    chunks.whole[axis.split] = end - position
    # A masked tail takes the last chunk even if that is whole, and so needs no branch of its own.
    is_masked = all(isinstance(inner, Loop) and inner.mode == "vectorize" for inner in loop.body)
    scope.emit(
        ir.While(
            ir.less(position + (factor if is_masked else factor - 1), end),
            (*turn(chunks, ir.ZERO), ir.Assign(position, position + factor)),
        ),
        *ir.when(ir.less(position, end), [ir.Section("The tail.", turn(rest, ir.ZERO))]),
    )
