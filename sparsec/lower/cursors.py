"""Finding positions: by arithmetic or search at any time, or with a cursor that only moves forward."""

from collections.abc import Iterable

from sparsec.analysis.domains import Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine
from sparsec.ir.algebra import Operator
from sparsec.lower import values
from sparsec.lower.scope import Position, Scope


def name_of(path: AccessPath, prefix: str, suffix: str = "") -> str:
    return f"{prefix}{path.owner}{len(path.steps) - 1}{suffix}"


def segment(scope: Scope, path: AccessPath) -> tuple[ir.Expr, ir.Expr]:
    """The positions of the last level of `path` under its parent. An absent parent has none."""
    parent = scope.position(path.parent)
    start, end = path.last.level.segment(scope.fields(path), parent.start, parent.end)
    there = scope.has(path.parent)
    return ir.select(there, start, ir.ZERO), ir.select(there, end, ir.ZERO)


def coordinate_at(scope: Scope, path: AccessPath, position: ir.Expr) -> ir.Expr:
    parent = scope.position(path.parent).start
    return ir.index(path.last.level.coordinate(scope.fields(path), parent, position))


def find(
    scope: Scope, path: AccessPath, start: ir.Expr, end: ir.Expr, target: ir.Expr, how: Operator = ir.SEARCH
) -> ir.Expr:
    parent = scope.position(path.parent).start
    return path.last.level.search(scope.fields(path), parent, start, end, target, how)


def wanted(scope: Scope, path: AccessPath) -> ir.Expr:
    """The coordinate that the subscript of the last step asks for."""
    step = path.last
    if (half := step.half(scope.bindings)) and half in scope.bindings.known:
        return scope.values[half]
    whole = values.coordinate(scope, step.subscript)
    return ir.remainder(whole, step.block) if step.part == "%" else ir.quotient(whole, step.block)


def _record(scope: Scope, path: AccessPath, start: ir.Expr, end: ir.Expr, target: ir.Expr) -> None:
    """Record what a search for `target` found at `start`."""
    present = ir.both(ir.less(start, end), ir.equal(coordinate_at(scope, path, start), target))
    present = scope.let(name_of(path, "has_"), present)
    run_end = start + 1
    if path.last.repeats:
        run_end = scope.let(name_of(path, "p", "_next"), find(scope, path, start, end, target + 1, ir.SEEK))
    scope.positions[path] = Position(start, run_end, present)


def resolve(scope: Scope, paths: Iterable[AccessPath]) -> None:
    """Locate every level whose coordinate is now known. What goes unused is dropped later."""
    # A subscript that is read from a sparse tensor needs that tensor's position first.
    for path in sorted(paths, key=lambda r: sum(not isinstance(step.subscript, Affine) for step in r.steps)):
        if path.owner not in scope.memory or not scope.memory[path.owner].levels:
            continue
        for length in range(1, len(path.known(scope.bindings).steps) + 1):
            prefix = path.prefix(length)
            if prefix not in scope.positions and scope.can_enter(prefix):
                _locate(scope, prefix)


def _locate(scope: Scope, path: AccessPath) -> None:
    parent, target = scope.position(path.parent), wanted(scope, path)
    if path.last.level.is_dense:
        start = path.last.level.first(scope.fields(path), parent.start) + target
        scope.positions[path] = Position(start, start + 1, parent.present)
        return
    start, end = segment(scope, path)
    end = scope.let(name_of(path, "p", "_end"), end)
    _record(scope, path, scope.let(name_of(path, "p"), find(scope, path, start, end, target)), end, target)


def descend(scope: Scope, path: AccessPath, level: int, position: ir.Expr) -> ir.Expr:
    """The first position in the last level of `path` that lies beneath `position` of `level`."""
    for length in range(level + 2, len(path.steps) + 1):
        position = path.steps[length - 1].level.first(scope.fields(path.prefix(length)), position)
    return position


def lowest(scope: Scope, traversal: Traversal, iteration: ir.Expr) -> ir.Expr:
    """The lowest coordinate that `iteration` concerns."""
    least = scope.least(traversal.offset + traversal.low) + iteration * traversal.stride
    return ir.quotient(least, traversal.block)


@frozen(slots=True)
class Cursor:
    traversal: Traversal
    position: ir.Var
    end: ir.Expr

    @staticmethod
    def open(scope: Scope, traversal: Traversal, iteration: ir.Expr) -> "Cursor":
        path = traversal.path
        start, end = segment(scope, path)
        end = scope.let(name_of(path, "p", "_end"), end)
        if lowest(scope, traversal, iteration) != ir.ZERO:
            start = find(scope, path, start, end, lowest(scope, traversal, iteration))
        scope.unit.merged.add(path.owner)
        return Cursor(traversal, scope.variable(name_of(path, "p"), start), end)

    def until(self, scope: Scope, iteration: ir.Expr) -> "Cursor":
        """With an end before the entries of `iteration`."""
        traversal, path = self.traversal, self.traversal.path
        if traversal.is_plain and iteration == scope.fields(path).extent:
            return self
        end = find(scope, path, self.position, self.end, lowest(scope, traversal, iteration))
        return Cursor(traversal, self.position, scope.let(name_of(path, "p", "_stop"), end))

    @property
    def has_more(self) -> ir.Expr:
        return ir.less(self.position, self.end)

    def head(self, scope: Scope, iteration: ir.Expr | None = None) -> ir.Expr:
        """The first iteration, from `iteration` on, that concerns the entry under the cursor."""
        traversal, found = self.traversal, coordinate_at(scope, self.traversal.path, self.position)
        distance = found * traversal.block - scope.least(traversal.offset + traversal.high)
        found = ir.ceiling(distance, traversal.stride)
        if iteration is not None and not traversal.is_exact:
            found = ir.maximum(found, iteration)
        return ir.select(self.has_more, found, ir.END)

    def seek(self, scope: Scope, iteration: ir.Expr) -> None:
        target = lowest(scope, self.traversal, iteration)
        found = find(scope, self.traversal.path, self.position, self.end, target, ir.SEEK)
        scope.emit(ir.Assign(self.position, found))

    def skip(self, scope: Scope, iteration: ir.Expr) -> None:
        """As `seek`, from an entry that is known to lie before `iteration`."""
        scope.emit(ir.Assign(self.position, self.position + 1))
        self.seek(scope, iteration)

    def arrive(self, scope: Scope) -> None:
        """After the loop's variable is bound: take the position, if the coordinate is now known."""
        path = self.traversal.path
        if path.last.is_known(scope.bindings):
            _record(scope, path, self.position, self.end, wanted(scope, path))
