"""Co-iteration with one body: the next coordinate is the loop's formula over the cursors' heads."""

from collections.abc import Callable, Sequence

from sparsec.analysis.domains import Below, Driver, Walk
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
    followers: Sequence[Walk],
    start: ir.Expr,
    stop: ir.Expr,
    enter: Enter,
) -> ir.While:
    """The loop over the iterations in `[start, stop)` that `drivers` allows."""
    walks = [driver for driver in dict.fromkeys(drivers.atoms()) if isinstance(driver, Walk)]
    opened = {walk: Cursor.open(scope, walk, start) for walk in dict.fromkeys([*walks, *followers])}
    # With exact cursors, each steps past its entry. Otherwise an entry can serve several iterations.
    stepping = all(isinstance(driver, Walk) and driver.is_exact for driver in drivers.atoms())
    upcoming = None if stepping else scope.variable(f"{name.partition('#')[0]}_next", start)
    settled = {d: scope.let("open", _is_open(scope, d)) for d in drivers.atoms() if not isinstance(d, Walk)}

    turn = scope.child()
    heads: dict[Driver, ir.Expr] = {}
    for driver in dict.fromkeys(drivers.atoms()):
        if isinstance(driver, Walk):
            if upcoming is not None:
                opened[driver].seek(turn, upcoming)
            heads[driver] = turn.let(
                cursors.name_of(driver.route, "head_"), opened[driver].head(turn, upcoming)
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
    is_regular = drivers.is_union and all(scope.analysis.locality(walk.route) == "regular" for walk in walks)
    present: dict[Walk, ir.Expr] = {}
    for walk, cursor in opened.items():
        if walk not in leading or not walk.is_exact:
            cursor.seek(turn, iteration)
        if stepping and walk in walks:
            head = heads[walk] if walk in leading else cursor.head(turn)
            has = ir.TRUE if drivers == all_of([walk]) else ir.equal(head, iteration)
            has = ir.Call("sc_foreseen", (has,), "bool") if is_regular else has
            present[walk] = turn.let(cursors.name_of(walk.route, "has_"), has)

    advances: list[ir.Stmt] = [ir.Assign(upcoming, iteration + 1)] if upcoming else []
    runs: dict[Walk, ir.Expr] = {}
    for walk, has in present.items():
        cursor = opened[walk]
        after = cursor.position + has if has != ir.TRUE else cursor.position + 1
        if walk.route.last.repeats:
            following = cursors.find(
                turn,
                walk.route,
                cursor.position,
                cursor.end,
                cursors.lowest(turn, walk, iteration + 1),
                "seek",
            )
            after = runs[walk] = turn.let(cursors.name_of(walk.route, "p", "_next"), following)
        advances.append(ir.Assign(cursor.position, after))

    def arrive(inner: Scope) -> None:
        for walk, cursor in opened.items():
            if walk in present:
                inner.positions[walk.route] = Position(
                    cursor.position, runs.get(walk, cursor.position + 1), present[walk]
                )
            else:
                cursor.arrive(inner)
        if stepping and len(leading) == len(present):
            inner.assume(ir.either(*present.values()))

    enter(turn, iteration, arrive)
    turn.emit(*advances)
    return ir.While(ir.TRUE, turn.body)


def _is_open(scope: Scope, driver: Driver) -> ir.Expr:
    assert not isinstance(driver, Walk)
    if isinstance(driver, Below):
        return values.value(scope, driver.limit)
    return values.condition(scope.child(), all_of([driver.condition]))
