"""Shares a loop among threads by the stored entries beneath it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.analysis.domains import Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.ir.blocks.axes import Axis, Part
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation import nodes
from sparsec.lower import cursors, ranges
from sparsec.lower.scope import Scope

_ROW_COST = 4  # an iteration's own overhead, in entries
_NESTED_COST = 8  # a guess at the length of a segment that an entry leads to in another tensor


@dataclass(frozen=True, slots=True)
class Workload:
    before: Callable[[ir.Expr], ir.Expr]  # the work that comes before an iteration
    is_uniform: bool
    is_rough: bool  # it is a guess, so threads should take small parts as they come free
    grain: ir.Expr  # the operations in one unit of work


def workload(
    scope: Scope, loop: Loop, axis: Axis, segment: Traversal | None = None, visits_all: bool = True
) -> Workload:
    """Of the loop over `axis`, whose iterations are the positions of `segment` if one is given."""
    analysis = scope.analysis
    paths = [
        path.trimmed()
        for path in analysis.paths(loop)
        if path.owner in scope.memory and scope.memory[path.owner].levels
    ]
    inner = [path for path in paths if any(r != path and r.extends(path) for r in paths)]
    paths = [path for path in dict.fromkeys(paths) if path not in inner]
    traversals = {
        path: traversal for path in paths if (traversal := analysis.traversal(path, axis, scope.bindings))
    }
    traversals = {
        path: traversal
        for path, traversal in traversals.items()
        if scope.unless_known(scope.position(traversal.path.parent).present) == ir.TRUE
        and segment in (None, traversal)
        and (segment is None or path != traversal.path)
    }

    def entries_before(path: AccessPath, traversal: Traversal, iteration: ir.Expr) -> ir.Expr:
        position = iteration
        if segment is None:
            start, end = cursors.segment(scope, traversal.path)
            target = cursors.lowest(scope, traversal, iteration)
            if not traversal.path.last.level.is_dense:
                position = cursors.find(scope, traversal.path, start, end, target)
            else:
                position = start + (
                    target
                    if traversal.is_plain or target == ir.ZERO
                    else ir.maximum(ir.ZERO, ir.minimum(target, end - start))
                )
        return cursors.descend(scope, path, len(traversal.path.steps) - 1, position)

    def before(iteration: ir.Expr) -> ir.Expr:
        if not traversals:
            return iteration
        stride = max(traversal.stride for traversal in traversals.values()) if segment is None else 1
        own = iteration * (_ROW_COST * stride * visits_all)
        return sum(
            (entries_before(path, traversal, iteration) for path, traversal in traversals.items()), own
        )

    nested = [
        r
        for r in paths
        if r not in traversals
        and len(r.known(scope.bindings.bind(axis)).steps) < len(r.steps)
        and not (segment and r == segment.path)
    ]
    is_nested = bool(nested) and bool(traversals or segment)
    grain = _grain(scope, loop, axis, paths, bool(traversals))
    return Workload(
        before,
        not traversals,
        is_nested or bool(inner) or (bool(nested) and not isinstance(axis, Part)),
        grain * (_NESTED_COST if nested else 1),
    )


def _grain(scope: Scope, loop: Loop, axis: Axis, paths: list[AccessPath], by_entries: bool) -> ir.Expr:
    """The most that dense loops multiply a unit of work by."""
    context, inside = scope.unit.context, scope.bindings.bind(axis)
    sparse = {
        name
        for path in paths
        for step in path.steps
        if not step.part
        for name in nodes.variables_of(step.subscript)
    }
    grains = []
    for block in blocks_in(loop):
        grain: ir.Expr = ir.ONE
        for index in (i for i in block.indices if i not in inside.known):
            size = scope.least(context.extents[index])
            if parts := inside.remaining(index):
                sizes = [context.extents[part.variable].value or 1 for part in parts]
                grain *= 1 if by_entries and index in sparse else max(sizes)
            elif any(
                step.part and index in nodes.variables_of(step.subscript)
                for path in paths
                for step in path.steps
            ):
                grain *= 4
            elif index not in sparse:
                grain = (
                    grain * size if ir.constant(size) is not None else ir.Call("sc_product", (grain, size))
                )
        grains.append(grain)
    return ir.maximum(*dict.fromkeys(grains))


def share(
    scope: Scope, work: Workload, start: ir.Expr, stop: ir.Expr, part: ir.Expr, parts: ir.Expr
) -> tuple[ir.Expr, ir.Expr]:
    """The iterations of `part`, out of `parts` that have equal work."""
    if work.is_uniform:
        first, last = (
            start + ir.Call("sc_share", (stop - start, number, parts)) for number in (part, part + 1)
        )
        return scope.let("first", first), scope.let("last", last)
    bounds, side, inner = scope.unit.var("bounds", "int64*"), scope.unit.var("side"), scope.child()
    done = work.before(start)
    goal = inner.let("goal", done + ir.Call("sc_share", (work.before(stop) - done, part + side, parts)))
    low = inner.variable("low", ir.select(ir.less(part + side, parts), start, stop))
    ranges.bisect(inner, low, stop, lambda middle: ir.less(work.before(middle), goal))
    inner.emit(ir.Assign(bounds[side], low))
    scope.emit(ir.Array(bounds, 2), ir.For(side, ir.ZERO, ir.Const(2), inner.body))
    return scope.let("first", bounds[0]), scope.let("last", bounds[1])


def thread_shares(loop: Loop) -> ranges.Share:
    """How `split(parts="threads")` divides an axis beneath `loop`."""

    def of_axis(scope: Scope, axis: Axis, part: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        whole = (
            scope.child()
        )  # in which the axis is not yet split, so that it is seen to traversal its levels
        splits = {name: split for name, split in scope.bindings.splits.items() if name != axis.variable}
        whole.bindings = replace(scope.bindings, splits=splits)
        work = workload(whole, loop, axis)
        return share(scope, work, ir.ZERO, ranges.stop(scope, axis), part, scope.unit.threads)

    return of_axis
