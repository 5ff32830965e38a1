"""Co-iteration with one body: the next coordinate is the loop's formula over the cursors' heads."""

from collections.abc import Callable, Mapping

from sparsec.analysis.domains import Below, Driver, Traversal, Whenever
from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation.support import Formula, all_of
from sparsec.lower import cursors, values
from sparsec.lower.cursors import Cursor
from sparsec.lower.scope import Position, Scope

Arrive = Callable[[Scope], None]  # takes the cursors' positions, once the loop's variable is bound


class Merge:
    """The loop over the iterations from `start` on that `drivers` allows. `followers` just move along."""

    def __init__(
        self, scope: Scope, name: str, drivers: Formula[Driver], followers: list[Traversal], start: ir.Expr
    ) -> None:
        self.name, self.drivers = name, drivers
        atoms = list(dict.fromkeys(drivers.atoms()))
        self.traversals = [driver for driver in atoms if isinstance(driver, Traversal)]
        every = dict.fromkeys([*self.traversals, *followers])
        self.cursors = {traversal: Cursor.open(scope, traversal, start) for traversal in every}
        # With exact cursors, each steps past its entry. Otherwise an entry can serve several iterations.
        is_stepping = all(isinstance(driver, Traversal) and driver.is_exact for driver in atoms)
        # So the first iteration that is still to come is then kept in a variable.
        self.upcoming = None if is_stepping else scope.variable(f"{name}_next", start)
        # The drivers without a cursor, each with the limit or the condition that holds throughout the loop.
        self.settled = {
            d: scope.let("open", _settled(scope, d)) for d in atoms if isinstance(d, Below | Whenever)
        }
        # No head of a pure union lies before the minimum, so only the other cursors have to catch up.
        self.leading = drivers.parts if drivers.is_union or len(drivers.parts) == 1 else ()

    def loop(self, scope: Scope, stop: ir.Expr, enter: Callable[[Scope, ir.Expr, Arrive], None]) -> ir.While:
        """`enter` emits the body, given the iteration."""
        inner = scope.child()
        heads = {driver: self._head(inner, driver) for driver in dict.fromkeys(self.drivers.atoms())}
        following = _next(self.drivers, heads)
        following = ir.call("sc_opaque", following) if len(heads) > 1 else following
        iteration = inner.variable(self.name, following)
        inner.emit(*ir.when(ir.negate(ir.less(iteration, stop)), [ir.Break()]))
        runs: dict[Traversal, Position] = {}
        for traversal, cursor in self.cursors.items():
            if traversal not in self.leading or not traversal.is_exact:
                cursor.seek(inner, iteration)
            if self.upcoming is None and traversal in self.traversals:
                head = heads[traversal] if traversal in self.leading else cursor.head(inner)
                runs[traversal] = self._run(inner, cursor, head, iteration)

        def arrive(at: Scope) -> None:
            for traversal, cursor in self.cursors.items():
                if traversal in runs:
                    at.positions[traversal.path] = runs[traversal]
                else:
                    cursor.arrive(at)
            if self.upcoming is None and len(self.leading) == len(runs):
                at.assume(ir.either(*(run.present for run in runs.values())))

        enter(inner, iteration, arrive)
        if self.upcoming is not None:
            inner.emit(ir.Assign(self.upcoming, iteration + 1))
        for traversal, run in runs.items():
            is_sure = traversal.path.last.repeats or run.present == ir.TRUE
            inner.emit(ir.Assign(run.start, run.end if is_sure else run.start + run.present))
        return ir.While(ir.TRUE, inner.body)

    def _head(self, scope: Scope, driver: Driver) -> ir.Expr:
        """The next iteration that `driver` allows."""
        upcoming = self.upcoming
        if isinstance(driver, Traversal):
            if upcoming is not None:
                self.cursors[driver].seek(scope, upcoming)
            head = self.cursors[driver].head(scope, upcoming)
            return scope.let(cursors.name_of(driver.path, "head_"), head)
        assert upcoming is not None
        settled = self.settled[driver]
        if isinstance(driver, Below):
            return ir.select(
                ir.less(upcoming, settled), settled - 1 if driver.only_last else upcoming, ir.END
            )
        return ir.select(settled, upcoming, ir.END)

    def _run(self, scope: Scope, cursor: Cursor, head: ir.Expr, iteration: ir.Expr) -> Position:
        """The positions of a stepping cursor that belong to `iteration`."""
        traversal, path = cursor.traversal, cursor.traversal.path
        has = ir.TRUE if self.drivers == all_of([traversal]) else ir.equal(head, iteration)
        # The rows of stencils interleave alike, so a predicted branch beats waiting for each comparison.
        is_regular = all(scope.analysis.locality(other.path) == "regular" for other in self.traversals)
        if self.drivers.is_union and is_regular:
            has = ir.call("sc_foreseen", has, dtype=BOOL)
        has, end = scope.let(cursors.name_of(path, "has_"), has), cursor.position + 1
        if path.last.repeats:
            following = cursors.lowest(scope, traversal, iteration + 1)
            end = cursors.find(scope, path, cursor.position, cursor.end, following, ir.SEEK)
            end = scope.let(cursors.name_of(path, "p", "_next"), end)
        return Position(cursor.position, end, has)


def _next(formula: Formula[Driver], heads: Mapping[Driver, ir.Expr]) -> ir.Expr:
    parts = [_next(part, heads) if isinstance(part, Formula) else heads[part] for part in formula.parts]
    return (ir.minimum if formula.is_union else ir.maximum)(*parts) if parts else ir.END


def _settled(scope: Scope, driver: Below | Whenever) -> ir.Expr:
    if isinstance(driver, Below):
        return values.value(scope, driver.limit)
    return values.condition(scope.child(), all_of([driver.condition]))
