"""Finding positions: by arithmetic or search at any time, or with a cursor that only moves forward."""

from collections.abc import Iterable
from dataclasses import dataclass

from sparsec.analysis.domains import Walk
from sparsec.analysis.paths import Route
from sparsec.ir.affine import Affine
from sparsec.ir.loops import nodes as ir
from sparsec.lower import values
from sparsec.lower.scope import Position, Scope


def name_of(route: Route, prefix: str, suffix: str = "") -> str:
    return f"{prefix}{route.owner}{len(route.steps) - 1}{suffix}"


def segment(scope: Scope, route: Route) -> tuple[ir.Expr, ir.Expr]:
    """The positions of the last level of `route` under its parent. An absent parent has none."""
    parent = scope.position(route.parent)
    start, end = route.last.level.segment(scope.fields(route), parent.start, parent.end)
    there = scope.unless_known(parent.present)
    return ir.select(there, start, ir.ZERO), ir.select(there, end, ir.ZERO)


def coordinate_at(scope: Scope, route: Route, position: ir.Expr) -> ir.Expr:
    return ir.index(
        route.last.level.coordinate(scope.fields(route), scope.position(route.parent).start, position)
    )


def find(
    scope: Scope, route: Route, start: ir.Expr, end: ir.Expr, target: ir.Expr, how: str = "search"
) -> ir.Expr:
    return route.last.level.search(
        scope.fields(route), scope.position(route.parent).start, start, end, target, how
    )


def wanted(scope: Scope, route: Route) -> ir.Expr:
    """The coordinate that the subscript of the last step asks for."""
    step = route.last
    if (half := step.half(scope.bindings)) in scope.bindings.known:
        return scope.values[str(half)]
    whole = values.coordinate(scope, step.subscript)
    return ir.remainder(whole, step.block) if step.part == "%" else ir.quotient(whole, step.block)


def settle(
    scope: Scope, route: Route, start: ir.Expr, end: ir.Expr, target: ir.Expr, present: ir.Expr | None = None
) -> None:
    """Record what a search for `target` found at `start`."""
    if present is None:
        present = ir.both(ir.less(start, end), ir.equal(coordinate_at(scope, route, start), target))
    present = scope.let(name_of(route, "has_"), present)
    run_end = start + 1
    if route.last.repeats:
        run_end = scope.let(name_of(route, "p", "_next"), find(scope, route, start, end, target + 1, "seek"))
    scope.positions[route] = Position(start, run_end, present)


def resolve(scope: Scope, routes: Iterable[Route]) -> None:
    """Locate every level whose coordinate is now known. What goes unused is dropped later."""
    # A subscript that is read from a sparse tensor needs that tensor's position first.
    for route in sorted(
        routes, key=lambda r: sum(not isinstance(step.subscript, Affine) for step in r.steps)
    ):
        if route.owner not in scope.memory or not scope.memory[route.owner].levels:
            continue
        for length in range(1, len(route.known(scope.bindings).steps) + 1):
            prefix = route.prefix(length)
            if prefix not in scope.positions and _can_evaluate(scope, prefix):
                _locate(scope, prefix)


def _can_evaluate(scope: Scope, route: Route) -> bool:
    return not route.parent.steps or route.parent in scope.positions


def _locate(scope: Scope, route: Route) -> None:
    parent, target = scope.position(route.parent), wanted(scope, route)
    if route.last.level.is_dense:
        start = route.last.level.first(scope.fields(route), parent.start) + target
        scope.positions[route] = Position(start, start + 1, parent.present)
        return
    start, end = segment(scope, route)
    end = scope.let(name_of(route, "p", "_end"), end)
    found, hints = find(scope, route, start, end, target), scope.memory[route.owner].hints
    if hints is not None and not route.last.repeats:  # a hint could point into the middle of a run
        crd = scope.fields(route)["crd"]
        found = ir.Call(f"sc_recall_{crd[0].dtype}", (crd, start, end, target, hints))
    settle(scope, route, scope.let(name_of(route, "p"), found), end, target)


def descend(scope: Scope, route: Route, level: int, position: ir.Expr) -> ir.Expr:
    """The first position in the last level of `route` that lies beneath `position` of `level`."""
    for length in range(level + 2, len(route.steps) + 1):
        position = route.steps[length - 1].level.first(scope.fields(route.prefix(length)), position)
    return position


def lowest(scope: Scope, walk: Walk, iteration: ir.Expr) -> ir.Expr:
    """The lowest coordinate that `iteration` concerns."""
    return ir.quotient(scope.least(walk.offset + walk.low) + iteration * walk.stride, walk.block)


@dataclass(frozen=True, slots=True)
class Cursor:
    walk: Walk
    position: ir.Var
    end: ir.Expr

    @staticmethod
    def open(scope: Scope, walk: Walk, iteration: ir.Expr) -> "Cursor":
        route = walk.route
        start, end = segment(scope, route)
        end = scope.let(name_of(route, "p", "_end"), end)
        if lowest(scope, walk, iteration) != ir.ZERO:
            start = find(scope, route, start, end, lowest(scope, walk, iteration))
        scope.unit.merged.add(route.owner)
        return Cursor(walk, scope.variable(name_of(route, "p"), start), end)

    def head(self, scope: Scope, iteration: ir.Expr | None = None) -> ir.Expr:
        """The first iteration, from `iteration` on, that concerns the entry under the cursor."""
        walk, found = self.walk, coordinate_at(scope, self.walk.route, self.position)
        found = ir.ceiling(found * walk.block - scope.least(walk.offset + walk.high), walk.stride)
        if iteration is not None and not walk.is_exact:
            found = ir.maximum(found, iteration)
        return ir.select(ir.less(self.position, self.end), found, ir.END)

    def seek(self, scope: Scope, iteration: ir.Expr) -> None:
        target = lowest(scope, self.walk, iteration)
        scope.emit(
            ir.Assign(self.position, find(scope, self.walk.route, self.position, self.end, target, "seek"))
        )

    def arrive(self, scope: Scope, present: ir.Expr | None = None) -> None:
        """After the loop's variable is bound: take the position, if the coordinate is now known."""
        route = self.walk.route
        if route.last.is_known(scope.bindings):
            settle(scope, route, self.position, self.end, wanted(scope, route), present)
