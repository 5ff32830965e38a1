"""How far an axis runs, and recovering indices and positions from the axes that loops bind."""

from collections.abc import Callable, Iterator
from functools import partial

from sparsec.analysis.paths import AccessPath
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Fused, Index, Part, Split, numbers_threads
from sparsec.lower import cursors
from sparsec.lower.scope import Position, Scope


def driver(scope: Scope, entries: Entries) -> AccessPath:
    path = scope.analysis.path(entries.access)
    assert path is not None
    return path.prefix(entries.level + 1)


def _levels(scope: Scope, entries: Entries) -> Iterator[tuple[AccessPath, ir.Expr, ir.Expr]]:
    """For each level that `entries` spans, its path and its range of positions."""
    path = driver(scope, entries)
    top = len(path.steps) - len(entries.axes)
    bounds, there = cursors.segment(scope, path.prefix(top + 1)), scope.has(path.prefix(top))
    for prefix in map(path.prefix, range(top + 1, len(path.steps) + 1)):
        start, end = (ir.select(there, cursors.descend(scope, prefix, top, b), ir.ZERO) for b in bounds)
        yield prefix, start, end


def span(scope: Scope, entries: Entries) -> tuple[ir.Expr, ir.Expr]:
    if entries.variable not in scope.spans:
        *_, (path, start, end) = _levels(scope, entries)
        name = cursors.name_of(path, "p")
        scope.spans[entries.variable] = scope.let(f"{name}_start", start), scope.let(f"{name}_end", end)
    return scope.spans[entries.variable]


def full_extent(scope: Scope, axis: Axis, count: Callable[[Entries], ir.Expr] | None = None) -> ir.Expr:
    """The extent of `axis`, tails aside. `count` can replace the number of entries by a bound."""
    match axis:
        case Index():
            return scope.least(scope.context.extents[axis.variable])
        case Fused():
            return full_extent(scope, axis.outer, count) * full_extent(scope, axis.inner, count)
        case Entries():
            return count(axis) if count else span(scope, axis)[1] - span(scope, axis)[0]
    assert isinstance(axis, Part)
    if axis.split.factor is None:
        return (
            scope.least(axis.split.count) if axis.is_outer else full_extent(scope, axis.split.parent, count)
        )
    if axis.is_outer:
        return ir.ceiling(full_extent(scope, axis.split.parent, count), axis.split.factor)
    return ir.Const(axis.split.factor)


def divides(scope: Scope, split: Split, extent: ir.Expr) -> bool:
    """Whether `extent` is known to be a whole number of tiles."""
    multiples = {scope.values[name]: n for name, n in scope.context.multiples.items() if name in scope.values}
    factors = (scale * multiples.get(atom, 1) for atom, scale in ir.terms(extent).items())
    return all(factor % (split.factor or 1) == 0 for factor in factors)


def stop(scope: Scope, axis: Axis) -> ir.Expr:
    """Where a loop over `axis` has to stop, given the loops outside it. No tail needs a guard of its own."""
    if not isinstance(axis, Part) or numbers_threads(axis):
        return full_extent(scope, axis)
    split = axis.split
    if split.factor is None:
        first, last = scope.spans[split.outer]
        # A loop that has been opened since the parts were cut may have reached a tail.
        return (
            ir.minimum(last, stop(scope, split.parent)) if isinstance(split.parent, Part) else last
        ) - first
    whole, other = stop(scope, split.parent), scope.least(Affine.of(axis.sibling.variable))
    is_even = divides(scope, split, whole)
    if axis.is_outer:
        return ir.ceiling(whole if is_even else whole - other, split.factor)
    # An outer loop may have run further than `whole`, if that has been cut short since.
    is_opened = split.outer in scope.bindings.known
    is_inside = whole == full_extent(scope, split.parent) if is_opened else ir.constant(whole)
    if is_even and is_inside:
        return ir.Const(split.factor)
    return ir.minimum(ir.Const(split.factor), whole - other * split.factor)


ThreadRange = Callable[[Scope, Split, ir.Expr], tuple[ir.Expr, ir.Expr]]


def bind(scope: Scope, axis: Axis, value: ir.Expr, divide: ThreadRange) -> None:
    """Give `axis` a value, and recover all that this completes. `divide` gives a balanced part."""
    scope.bindings = scope.bindings.opening(axis)
    if isinstance(axis, Part) and numbers_threads(axis):
        scope.spans[axis.variable] = divide(scope, axis.split, value)
        _know(scope, axis.split.begin, scope.spans[axis.variable][0])
    _know(scope, axis.variable, value)
    if isinstance(axis, Part) and axis.sibling.variable in scope.bindings.known:
        bind(scope, axis.split.parent, scope.least(axis.split.formula), divide)
    elif isinstance(axis, Fused):
        size = full_extent(scope, axis.inner)
        for part, found in ((axis.outer, ir.quotient(value, size)), (axis.inner, ir.remainder(value, size))):
            found = scope.let(part.name, found)
            if isinstance(part, Part):
                scope.guard(ir.less(found, stop(scope, part)))
            bind(scope, part, found, divide)
    elif isinstance(axis, Entries):
        _bind_entry(scope, axis, value, divide)


def _know(scope: Scope, variable: Variable, value: ir.Expr) -> None:
    scope.values[variable] = value
    scope.bindings = Bindings(scope.bindings.known | {variable}, scope.bindings.splits)


def _ignores_rows(scope: Scope, entries: Entries) -> bool:
    analysis, rows = scope.analysis, [root for axis in entries.axes[:-1] for root in axis.roots]
    inside = (s.block for s in analysis.sites if any(entries in loop.axis.entries for loop in s.loops()))
    return bool(rows) and analysis.ignores_rows(rows, driver(scope, entries), inside)


def _parents(scope: Scope, entries: Entries, number: ir.Expr) -> list[ir.Expr]:
    """The position of entry `number` in each level that `entries` spans. For an unused row, any will do."""
    levels, positions = list(_levels(scope, entries)), [span(scope, entries)[0] + number]
    if _ignores_rows(scope, entries):
        return [*(start for _, start, _ in levels[:-1]), *positions]
    for depth in reversed(range(len(levels) - 1)):
        (above, start, end), path = levels[depth], levels[depth + 1][0]
        child = positions[0]
        if path.last.level.follows_parent:
            positions.insert(0, child)
        elif row := scope.rows.get((entries.variable, depth)):
            scope.emit(ir.While(_ends_before(scope, path, child, row), (ir.Assign(row, row + 1),)))
            positions.insert(0, row)
        else:
            row = scope.variable(cursors.name_of(above, "p"), start)
            scope.emit(*ir.bisect(row, end - 1, partial(_ends_before, scope, path, child)))
            positions.insert(0, row)
    return positions


def _ends_before(scope: Scope, path: AccessPath, child: ir.Expr, parent: ir.Expr) -> ir.Expr:
    return ir.negate(ir.less(child, path.last.level.first(scope.fields(path), parent + 1)))


def _bind_entry(scope: Scope, entries: Entries, number: ir.Expr, divide: ThreadRange) -> None:
    paths = [path for path, _, _ in _levels(scope, entries)]
    for axis, path, position in zip(entries.axes, paths, _parents(scope, entries, number), strict=True):
        found = scope.let(axis.name, cursors.coordinate_at(scope, path, position))
        scope.positions[path] = Position(position, position + 1)
        if path.last.repeats:  # others that divide this row need its whole run
            name, bounds = cursors.name_of(path, "p"), cursors.segment(scope, path)
            start = scope.let(name, cursors.find(scope, path, *bounds, found))
            end = scope.let(f"{name}_next", cursors.find(scope, path, *bounds, found + 1))
            scope.positions[path] = Position(start, end)
        bind(scope, axis, found, divide)


def track_rows(scope: Scope, axis: Axis, start: ir.Expr) -> None:
    """Before a loop through fused entries: search for the first row once, and only step from there."""
    entries = axis
    while isinstance(entries, Part):
        entries = entries.split.parent
    is_completed = entries.variable in scope.bindings.bind(axis).known
    if (
        not isinstance(entries, Entries)
        or len(entries.axes) < 2
        or not is_completed
        or _ignores_rows(scope, entries)
    ):
        return
    known, free = scope.bindings.opening(axis).separate(Affine.of(entries.variable))
    number = scope.least(known) + start * free.coefficient(axis.variable)
    for depth, position in enumerate(_parents(scope, entries, number)[:-1]):
        below = driver(scope, entries).steps[depth + 1 - len(entries.axes)]
        if isinstance(position, ir.Var) and not below.level.follows_parent:
            scope.rows[entries.variable, depth] = position
