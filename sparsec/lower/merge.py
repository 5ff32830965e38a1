"""Co-iteration with one body: the next coordinate is the loop's formula over the cursors' heads."""

from collections.abc import Callable, Sequence

from sparsec.analysis.domains import Below, Driver, Traversal
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation.support import Formula, all_of
from sparsec.lower import cursors, values
from sparsec.lower.cursors import Cursor
from sparsec.lower.scope import Position, Scope

# Given a scope, the iteration and a function that takes the cursors' positions, it emits the body.
Enter = Callable[[Scope, ir.Expr, Callable[[Scope], None]], None]


def _next(formula: Formula[Driver], head: Callable[[Driver], ir.Expr]) -> ir.Expr:
    heads = [_next(part, head) if isinstance(part, Formula) else head(part) for part in formula.parts]
    return (ir.minimum if formula.is_union else ir.maximum)(*heads) if heads else ir.END


def merge(
    scope: Scope,
    name: str,
    drivers: Formula[Driver],
    followers: Sequence[Traversal],
    start: ir.Expr,
    stop: ir.Expr,
    enter: Enter,
) -> ir.While:
    """The loop over the iterations in `[start, stop)` that `drivers` allows."""
    traversals = [driver for driver in dict.fromkeys(drivers.atoms()) if isinstance(driver, Traversal)]
    opened = {
        traversal: Cursor.open(scope, traversal, start)
        for traversal in dict.fromkeys([*traversals, *followers])
    }
    # With exact cursors, each steps past its entry. Otherwise an entry can serve several iterations.
    stepping = all(isinstance(driver, Traversal) and driver.is_exact for driver in drivers.atoms())
    upcoming = None if stepping else scope.variable(f"{name}_next", start)
    settled = {
        d: scope.let("open", _is_open(scope, d)) for d in drivers.atoms() if not isinstance(d, Traversal)
    }

    turn = scope.child()
    heads: dict[Driver, ir.Expr] = {}
    for driver in dict.fromkeys(drivers.atoms()):
        if isinstance(driver, Traversal):
            if upcoming is not None:
                opened[driver].seek(turn, upcoming)
            heads[driver] = turn.let(
                cursors.name_of(driver.path, "head_"), opened[driver].head(turn, upcoming)
            )
        else:
            assert upcoming is not None
            is_open = ir.less(upcoming, settled[driver]) if isinstance(driver, Below) else settled[driver]
            is_single = isinstance(driver, Below) and driver.only_last
            heads[driver] = ir.select(is_open, settled[driver] - 1 if is_single else upcoming, ir.END)
    following = _next(drivers, heads.__getitem__)
    iteration = turn.variable(name, ir.Call("sc_opaque", (following,)) if len(heads) > 1 else following)
    turn.emit(*ir.when(ir.negate(ir.less(iteration, stop)), [ir.Jump("break")]))

    # No head of a pure union lies before the minimum, so only the other cursors have to catch up.
    leading = [part for part in drivers.parts if drivers.is_union or len(drivers.parts) == 1]
    # The rows of stencils interleave alike, so there a predicted branch beats waiting for each comparison.
    is_regular = drivers.is_union and all(
        scope.analysis.locality(traversal.path) == "regular" for traversal in traversals
    )
    present: dict[Traversal, ir.Expr] = {}
    for traversal, cursor in opened.items():
        if traversal not in leading or not traversal.is_exact:
            cursor.seek(turn, iteration)
        if stepping and traversal in traversals:
            head = heads[traversal] if traversal in leading else cursor.head(turn)
            has = ir.TRUE if drivers == all_of([traversal]) else ir.equal(head, iteration)
            has = ir.Call("sc_foreseen", (has,), "bool") if is_regular else has
            present[traversal] = turn.let(cursors.name_of(traversal.path, "has_"), has)

    advances: list[ir.Stmt] = [ir.Assign(upcoming, iteration + 1)] if upcoming else []
    runs: dict[Traversal, ir.Expr] = {}
    for traversal, has in present.items():
        cursor = opened[traversal]
        after = cursor.position + has if has != ir.TRUE else cursor.position + 1
        if traversal.path.last.repeats:
            following = cursors.find(
                turn,
                traversal.path,
                cursor.position,
                cursor.end,
                cursors.lowest(turn, traversal, iteration + 1),
                "seek",
            )
            after = runs[traversal] = turn.let(cursors.name_of(traversal.path, "p", "_next"), following)
        advances.append(ir.Assign(cursor.position, after))

    def arrive(inner: Scope) -> None:
        for traversal, cursor in opened.items():
            if traversal in present:
                inner.positions[traversal.path] = Position(
                    cursor.position, runs.get(traversal, cursor.position + 1), present[traversal]
                )
            else:
                cursor.arrive(inner)
        if stepping and len(leading) == len(present):
            inner.assume(ir.either(*present.values()))

    enter(turn, iteration, arrive)
    turn.emit(*advances)
    return ir.While(ir.TRUE, turn.body)


def _is_open(scope: Scope, driver: Driver) -> ir.Expr:
    assert not isinstance(driver, Traversal)
    if isinstance(driver, Below):
        return values.value(scope, driver.limit)
    return values.condition(scope.child(), all_of([driver.condition]))
