"""How far an axis runs, and recovering indices and positions from the axes that loops bind."""

from collections.abc import Callable
from functools import partial

from sparsec.analysis.paths import AccessPath
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Fused, Index, Part, Split
from sparsec.ir.loops import nodes as ir
from sparsec.lower import cursors
from sparsec.lower.scope import Position, Scope


def driver(scope: Scope, entries: Entries) -> AccessPath:
    path = scope.analysis.path(entries.access)
    assert path is not None
    return path.prefix(entries.level + 1)


def _levels(scope: Scope, entries: Entries) -> list[tuple[AccessPath, ir.Expr, ir.Expr]]:
    """For each level that `entries` spans, its route and its range of positions."""
    path = driver(scope, entries)
    top = len(path.steps) - len(entries.axes)
    start, end = cursors.segment(scope, path.prefix(top + 1))
    there = scope.unless_known(scope.position(path.prefix(top)).present)
    return [
        (
            prefix,
            *(
                ir.select(there, cursors.descend(scope, prefix, top, bound), ir.ZERO)
                for bound in (start, end)
            ),
        )  # type: ignore[misc]
        for prefix in map(path.prefix, range(top + 1, len(path.steps) + 1))
    ]


def span(scope: Scope, entries: Entries) -> tuple[ir.Expr, ir.Expr]:
    if entries.variable not in scope.spans:
        path, start, end = _levels(scope, entries)[-1]
        scope.spans[entries.variable] = (
            scope.let(cursors.name_of(path, "p", "_start"), start),
            scope.let(cursors.name_of(path, "p", "_end"), end),
        )
    return scope.spans[entries.variable]


def natural(scope: Scope, axis: Axis, count: Callable[[Entries], ir.Expr] | None = None) -> ir.Expr:
    """The extent of `axis`, tails aside. `count` can replace the number of entries by a bound."""
    match axis:
        case Index():
            return scope.least(scope.unit.context.extents[axis.variable])
        case Fused():
            return natural(scope, axis.outer, count) * natural(scope, axis.inner, count)
        case Entries():
            return count(axis) if count else span(scope, axis)[1] - span(scope, axis)[0]
    if axis.split.factor is None:
        return scope.unit.threads if axis.is_outer else natural(scope, axis.split.parent, count)
    return (
        ir.ceiling(natural(scope, axis.split.parent, count), axis.split.factor)
        if axis.is_outer
        else ir.Const(axis.split.factor)
    )


def divides(scope: Scope, split: Split, extent: ir.Expr) -> bool:
    multiples = {
        scope.values[name]: factor
        for name, factor in scope.unit.context.multiples.items()
        if name in scope.values
    }
    even = all(
        scale * multiples.get(atom, 1) % (split.factor or 1) == 0 for atom, scale in ir.terms(extent).items()
    )
    return even or scope.whole.get(split) == extent


def stop(scope: Scope, axis: Axis) -> ir.Expr:
    """Where a loop over `axis` has to stop, given the loops outside it. No tail needs a guard of its own."""
    if not isinstance(axis, Part):
        return natural(scope, axis)
    split = axis.split
    if split.factor is None:
        return (
            scope.unit.threads if axis.is_outer else scope.spans[split.outer][1] - scope.spans[split.outer][0]
        )
    whole, other = stop(scope, split.parent), scope.least(Affine.of(axis.sibling.variable))
    if axis.is_outer:
        return ir.ceiling(whole if divides(scope, split, whole) else whole - other, split.factor)
    if (
        divides(scope, split, whole)
        and (split.outer in scope.bindings.known or ir.constant(whole) not in (None, 0))
        and _is_final(scope, split)
    ):
        return ir.Const(split.factor)
    return ir.minimum(ir.Const(split.factor), whole - other * split.factor)


def _is_final(scope: Scope, split: Split) -> bool:
    """Whether the outer part was bounded by the extent that the parent has now."""
    return split.outer not in scope.bindings.known or scope.bounded.get(split) == stop(scope, split.parent)


Share = Callable[[Scope, Axis, ir.Expr], tuple[ir.Expr, ir.Expr]]


def bind(scope: Scope, axis: Axis, value: ir.Expr, share: Share) -> None:
    """Give `axis` a value, and recover all that this completes. `share` gives a thread's part of an axis."""
    scope.bindings = scope.bindings.opening(axis)
    if isinstance(axis, Part) and axis.is_outer:
        scope.bounded[axis.split] = stop(scope, axis.split.parent)
        if axis.split.factor is None:
            scope.spans[axis.variable] = share(scope, axis.split.parent, value)
            _know(scope, axis.split.begin, scope.spans[axis.variable][0])
    _know(scope, axis.variable, value)
    if isinstance(axis, Part) and axis.sibling.variable in scope.bindings.known:
        bind(scope, axis.split.parent, scope.least(axis.split.formula), share)
    elif isinstance(axis, Fused):
        size = natural(scope, axis.inner)
        for part, found in ((axis.outer, ir.quotient(value, size)), (axis.inner, ir.remainder(value, size))):
            found = scope.let(part.variable, found)
            if isinstance(part, Part):
                scope.guard(ir.less(found, stop(scope, part)))
            bind(scope, part, found, share)
    elif isinstance(axis, Entries):
        _bind_entry(scope, axis, value, share)


def _know(scope: Scope, name: str, value: ir.Expr) -> None:
    scope.values[name] = value
    scope.bindings = Bindings(scope.bindings.known | {name}, scope.bindings.splits)


def _parents(scope: Scope, entries: Entries, number: ir.Expr) -> list[ir.Expr]:
    """The position of entry `number` in each level that `entries` spans."""
    levels, positions = _levels(scope, entries), [span(scope, entries)[0] + number]
    for depth in reversed(range(len(levels) - 1)):
        (above, start, end), path = levels[depth], levels[depth + 1][0]
        child = positions[0]
        if path.last.level.follows_parent:
            positions.insert(0, child)
        elif row := scope.trackers.get((entries.variable, depth)):
            scope.emit(ir.While(_ends_before(scope, path, child, row), (ir.Assign(row, row + 1),)))
            positions.insert(0, row)
        else:
            row = scope.variable(cursors.name_of(above, "p"), start)
            bisect(scope, row, end - 1, partial(_ends_before, scope, path, child))
            positions.insert(0, row)
    return positions


def _ends_before(scope: Scope, path: AccessPath, child: ir.Expr, parent: ir.Expr) -> ir.Expr:
    return ir.negate(ir.less(child, path.last.level.first(scope.fields(path), parent + 1)))


def bisect(scope: Scope, low: ir.Var, end: ir.Expr, is_before: Callable[[ir.Expr], ir.Expr]) -> None:
    """Raise `low` to the first number up to `end` that is not `is_before`."""
    high, inner = scope.variable("high", end), scope.child()
    middle = inner.let("middle", low + ir.quotient(high - low, 2))
    inner.emit(*ir.when(is_before(middle), [ir.Assign(low, middle + 1)], [ir.Assign(high, middle)]))
    scope.emit(ir.While(ir.less(low, high), inner.body))


def _bind_entry(scope: Scope, entries: Entries, number: ir.Expr, share: Share) -> None:
    for axis, (path, _, _), position in zip(
        entries.axes, _levels(scope, entries), _parents(scope, entries, number), strict=True
    ):
        found = scope.let(axis.variable, cursors.coordinate_at(scope, path, position))
        scope.positions[path] = Position(position, position + 1)
        if path.last.repeats:  # others that share this row need its whole run
            start, end = cursors.segment(scope, path)
            run = (
                scope.let(
                    cursors.name_of(path, "p", suffix), cursors.find(scope, path, start, end, found + n)
                )
                for n, suffix in enumerate(("", "_next"))
            )
            scope.positions[path] = Position(next(run), next(run))
        bind(scope, axis, found, share)


def track_rows(scope: Scope, axis: Axis, start: ir.Expr) -> None:
    """Before a loop through fused entries: search for the first row once, and only step from there."""
    entries = axis
    while isinstance(entries, Part):
        entries = entries.split.parent
    if (
        not isinstance(entries, Entries)
        or len(entries.axes) < 2
        or entries.variable not in scope.bindings.bind(axis).known
    ):
        return
    known, free = scope.bindings.opening(axis).separate(Affine.of(entries.variable))
    number = sum(
        (scope.values[name] * scale for name, scale in known.terms), start * free.coefficient(axis.variable)
    )
    for depth, position in enumerate(_parents(scope, entries, number)[:-1]):
        below = driver(scope, entries).steps[depth + 1 - len(entries.axes)]
        if isinstance(position, ir.Var) and not below.level.follows_parent:
            scope.trackers[entries.variable, depth] = position
