"""Co-iteration with one body: the next coordinate is the loop's formula over the cursors' heads."""

from collections.abc import Callable, Mapping

from sparsec.analysis.domains import Driver, Traversal, Whenever
from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.support import Formula, all_of
from sparsec.lower import cursors, values
from sparsec.lower.cursors import Cursor
from sparsec.lower.scope import Position, Scope

Arrive = Callable[[Scope], None]  # takes the cursors' positions, once the loop's variable is bound
Enter = Callable[[Scope, ir.Expr, Arrive], None]  # emits the loop's body, given the iteration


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
        has_others = len(self.traversals) < len(atoms)
        is_led = not has_others or (drivers.is_union and set(self.traversals) <= set(drivers.parts))
        self.is_stepping = is_led and all(traversal.is_exact for traversal in self.traversals)
        # For that, and for the other drivers, a variable holds the first iteration that is still to come.
        self.upcoming = scope.variable(f"{name}_next", start) if has_others or not self.is_stepping else None
        # What holds throughout the loop for the drivers without a cursor.
        self.ends = {d: _ends(scope, name, d) for d in atoms if isinstance(d, Band)}
        self.open = {d: scope.let("open", _holds(scope, d)) for d in atoms if isinstance(d, Whenever)}
        # No head of a pure union lies before the minimum, so only the other cursors have to catch up.
        self.leading = drivers.parts if drivers.is_union or len(drivers.parts) == 1 else ()

    @property
    def most_iterations(self) -> ir.Expr | None:
        """A bound, if each iteration takes an entry from a cursor."""
        if self.upcoming is not None:
            return None
        lengths = [self.cursors[t].end - self.cursors[t].position for t in self.traversals]
        is_intersection = len(self.drivers.required) == len(lengths)
        return ir.minimum(*lengths) if lengths and is_intersection else sum(lengths, ir.index(0))

    def loop(self, scope: Scope, stop: ir.Expr, enter: Enter) -> ir.While:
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
            if self.is_stepping and traversal in self.traversals:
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
        upcoming = None if self.is_stepping and isinstance(driver, Traversal) else self.upcoming
        if isinstance(driver, Traversal):
            if upcoming is not None:
                self.cursors[driver].seek(scope, upcoming)
            head = self.cursors[driver].head(scope, upcoming)
            return scope.let(cursors.name_of(driver.path, "head_"), head)
        assert upcoming is not None
        if isinstance(driver, Whenever):
            return ir.select(self.open[driver], upcoming, ir.END)
        starts, stops = self.ends[driver]
        is_ahead = ir.both(*(ir.less(upcoming, stop) for stop in stops))
        return ir.select(is_ahead, ir.maximum(upcoming, *starts), ir.END)

    def _run(self, scope: Scope, cursor: Cursor, head: ir.Expr, iteration: ir.Expr) -> Position:
        """The positions of a stepping cursor that belong to `iteration`."""
        traversal, path = cursor.traversal, cursor.traversal.path
        has = ir.TRUE if self.drivers == all_of([traversal]) else ir.equal(head, iteration)
        # The rows of stencils interleave alike, so a predicted branch beats waiting for each comparison.
        is_regular = all(scope.analysis.locality(other.path) == "regular" for other in self.traversals)
        if self.drivers.is_union and (
            is_regular or len(self.traversals) == 1
        ):  # or it has nearly every point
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


def _ends(scope: Scope, name: str, band: Band) -> tuple[list[ir.Expr], list[ir.Expr]]:
    starts = [scope.let(f"{name}_from", values.value(scope, start)) for start in band.starts]
    return starts, [scope.let(f"{name}_to", values.value(scope, stop)) for stop in band.stops]


def _holds(scope: Scope, driver: Whenever) -> ir.Expr:
    return values.condition(scope.child(), all_of([driver.condition]))
