"""Shares a loop among threads by the stored entries beneath it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from sparsec.analysis.domains import Walk
from sparsec.analysis.paths import Route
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
    scope: Scope, loop: Loop, axis: Axis, segment: Walk | None = None, visits_all: bool = True
) -> Workload:
    """Of the loop over `axis`, whose iterations are the positions of `segment` if one is given."""
    analysis = scope.analysis
    routes = [
        route.trimmed()
        for route in analysis.routes(loop)
        if route.owner in scope.memory and scope.memory[route.owner].levels
    ]
    inner = [route for route in routes if any(r != route and r.extends(route) for r in routes)]
    routes = [route for route in dict.fromkeys(routes) if route not in inner]
    walks = {route: walk for route in routes if (walk := analysis.walk(route, axis, scope.bindings))}
    walks = {
        route: walk
        for route, walk in walks.items()
        if scope.unless_known(scope.position(walk.route.parent).present) == ir.TRUE
        and segment in (None, walk)
        and (segment is None or route != walk.route)
    }

    def entries_before(route: Route, walk: Walk, iteration: ir.Expr) -> ir.Expr:
        position = iteration
        if segment is None:
            start, end = cursors.segment(scope, walk.route)
            target = cursors.lowest(scope, walk, iteration)
            if not walk.route.last.level.is_dense:
                position = cursors.find(scope, walk.route, start, end, target)
            else:
                position = start + (
                    target
                    if walk.is_plain or target == ir.ZERO
                    else ir.maximum(ir.ZERO, ir.minimum(target, end - start))
                )
        return cursors.descend(scope, route, len(walk.route.steps) - 1, position)

    def before(iteration: ir.Expr) -> ir.Expr:
        if not walks:
            return iteration
        stride = max(walk.stride for walk in walks.values()) if segment is None else 1
        own = iteration * (_ROW_COST * stride * visits_all)
        return sum((entries_before(route, walk, iteration) for route, walk in walks.items()), own)

    nested = [
        r
        for r in routes
        if r not in walks
        and len(r.known(scope.bindings.bind(axis)).steps) < len(r.steps)
        and not (segment and r == segment.route)
    ]
    is_nested = bool(nested) and bool(walks or segment)
    grain = _grain(scope, loop, axis, routes, bool(walks))
    return Workload(
        before,
        not walks,
        is_nested or bool(inner) or (bool(nested) and not isinstance(axis, Part)),
        grain * (_NESTED_COST if nested else 1),
    )


def _grain(scope: Scope, loop: Loop, axis: Axis, routes: list[Route], by_entries: bool) -> ir.Expr:
    """The most that dense loops multiply a unit of work by."""
    context, inside = scope.unit.context, scope.bindings.bind(axis)
    sparse = {
        name
        for route in routes
        for step in route.steps
        if not step.part
        for name in nodes.variables_of(step.subscript)
    }
    grains = []
    for block in blocks_in(loop):
        grain: ir.Expr = ir.ONE
        for index in (i for i in block.indices if i not in inside.known):
            size = scope.least(context.extents[index])
            if parts := inside.remaining(index):
                sizes = [context.extents[part.name].value or 1 for part in parts]
                grain *= 1 if by_entries and index in sparse else max(sizes)
            elif any(
                step.part and index in nodes.variables_of(step.subscript)
                for route in routes
                for step in route.steps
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
        whole = scope.child()  # in which the axis is not yet split, so that it is seen to walk its levels
        splits = {name: split for name, split in scope.bindings.splits.items() if name != axis.name}
        whole.bindings = replace(scope.bindings, splits=splits)
        work = workload(whole, loop, axis)
        return share(scope, work, ir.ZERO, ranges.stop(scope, axis), part, scope.unit.threads)

    return of_axis
