"""Shares a loop among threads by the stored entries beneath it."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from sparsec.analysis.domains import Analysis, Domain, Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.axes import Axis, Part, Split
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.loops import visit
from sparsec.ir.notation import nodes
from sparsec.lower import cursors, ranges
from sparsec.lower.scope import Scope

ROW_COST = ir.Named("SC_ROW_COST")
_BLOCK_SIDE = 4  # a guess
_ENTRY_COST = 8  # operations, as in sc_work
_GATHER_COST = 4


@frozen(slots=True)
class Workload:
    """Of the iterations from `start` to `stop`."""

    start: ir.Expr
    stop: ir.Expr
    total: ir.Expr
    iteration: ir.Var
    before: ir.Expr  # how much of the total comes before that iteration
    is_rough: bool  # it is a guess, so threads should take small parts as they come free
    grain: ir.Expr  # the operations in one unit of work

    @property
    def searches(self) -> bool:
        """Whether each step of finding a part's bounds is itself a search."""
        return any(ir.is_op(node, ir.SEARCH) for node in visit.walk(self.before))

    def share(self, scope: Scope, part: ir.Expr, parts: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The iterations of `part`, out of `parts` that have equal work."""
        loop = self.start, self.stop, self.total, self.iteration, self.before
        first, last = (ir.Op(ir.BOUNDARY, (number, parts, *loop), ir.INDEX) for number in (part, part + 1))
        return scope.let("first", first), scope.let("last", last)

    def chunk(self, scope: Scope, part: ir.Expr, size: int) -> tuple[ir.Expr, ir.Expr]:
        """The iterations of `part`, where each has `size` of them."""
        first = scope.let("first", self.start + part * size)
        return first, scope.let("last", ir.minimum(first + size, self.stop))


def workload(
    scope: Scope, loop: Loop, axis: Axis, start: ir.Expr, stop: ir.Expr, domain: Domain | None = None
) -> Workload:
    """The work of a loop over `axis` around the body of `loop`. Over a segment, it counts positions."""
    segment, visits_all = domain and domain.sole, domain is None or domain.kind != "merge"
    held = (path for path in scope.analysis.paths(loop) if path.owner in scope.memory)
    stored = (path.trimmed() for path in held if scope.memory[path.owner].levels)
    every = list(dict.fromkeys(stored))
    paths = [path for path in every if not any(other != path and other.extends(path) for other in every)]
    moving = {path: t for path in paths if (t := scope.analysis.traversal(path, axis, scope.bindings))}
    # In a fused loop, the parts are cut before the levels above them have been entered.
    entered = {path: t for path, t in moving.items() if scope.can_enter(t.path)}
    sure = {path: t for path, t in entered.items() if scope.has(t.path.parent) == ir.TRUE}
    counted = {path: t for path, t in sure.items() if segment is None or (segment == t and path != t.path)}

    def before(iteration: ir.Expr) -> ir.Expr:
        if not counted:
            return iteration
        stride = 1 if segment else max(traversal.stride for traversal in counted.values())
        work = ROW_COST * iteration * stride if visits_all else ir.ZERO
        for path, traversal in counted.items():
            position = iteration if segment else _position(scope, traversal, iteration)
            work += cursors.descend(scope, path, len(traversal.path.steps) - 1, position)
        return work

    inside, iteration = scope.bindings.bind(axis), ir.Var(axis.name)
    # Entries lead to segments of other tensors, whose lengths are not counted.
    others = (path for path in paths if path not in counted and not (segment and path == segment.path))
    nested = [path for path in others if path.known(inside) != path]
    is_rough = paths != every or (bool(nested) and bool(counted or segment or not isinstance(axis, Part)))
    grain = _grain(scope, loop, axis, paths, counted)
    if nested:
        chunked = {scope.analysis.path(entries.access) for entries in axis.entries}  # `grain` has those
        rows = (ir.ONE if path in chunked else _mean_row(scope, path) for path in nested)
        grain *= ir.maximum(*dict.fromkeys(rows)) * _ENTRY_COST
    total, done = before(stop) - before(start), before(iteration) - before(start)
    return Workload(start, stop, total, iteration, done, is_rough, grain)


def _mean_row(scope: Scope, path: AccessPath) -> ir.Expr:
    """The entries beneath one coordinate of the first level of an operand, if that is dense; and else 1."""
    owner = scope.context.tensors[path.owner]
    if not isinstance(owner, Input) or not path.steps[0].level.is_dense:
        return ir.ONE
    rows = cursors.segment(scope, path.prefix(1))[1]
    return ir.quotient(cursors.descend(scope, path, 0, rows), ir.maximum(rows, ir.ONE)) + 1


def _position(scope: Scope, traversal: Traversal, iteration: ir.Expr) -> ir.Expr:
    """The first position of the traversed level that belongs to `iteration` or a later one."""
    start, end = cursors.segment(scope, traversal.path)
    target = cursors.lowest(scope, traversal, iteration)
    if not traversal.path.last.level.is_dense:
        return cursors.find(scope, traversal.path, start, end, target)
    return start + (target if traversal.is_plain else ir.maximum(ir.ZERO, ir.minimum(target, end - start)))


def _grain(
    scope: Scope, loop: Loop, axis: Axis, paths: list[AccessPath], counted: Collection[AccessPath]
) -> ir.Expr:
    """How many operations the dense loops inside make of one entry or iteration, at most."""
    extents, inside = scope.context.extents, scope.bindings.bind(axis)
    steps = [step for path in paths for step in path.steps]
    sparse = nodes.variables_of(*(step.subscript for step in steps if not step.part))
    covered = nodes.variables_of(*(step.subscript for path in counted for step in path.steps))
    blocked = nodes.variables_of(*(step.subscript for step in steps if step.part))

    def factor(index: Variable, block: Block) -> ir.Expr:
        fused = (entries.variable for entries in axis.entries if entries.roots[-1] is index)
        if parts := inside.remaining(next(fused, index)):
            is_counted = bool(counted) and index in sparse
            return ir.Const(1 if is_counted else max(extents[part.variable].value or 1 for part in parts))
        if index in blocked:
            return ir.Const(_BLOCK_SIDE)
        is_dense = index not in sparse or _is_range(block, index, scope.analysis, index in covered)
        return scope.least(extents[index]) if is_dense else ir.ONE

    def points(indices: Iterable[Variable], block: Block) -> ir.Expr:
        return ir.product(factor(index, block) for index in indices if index not in inside.known)

    def operations(block: Block) -> ir.Expr:
        gathers = (points(nodes.free_indices(index), block) for read in block.reads for index in read.gathers)
        repeated = (count for count in gathers if count != ir.ONE)  # a single one comes with the entry
        return points(block.indices, block) + next(repeated, ir.ZERO) * _GATHER_COST  # the others overlap it

    return ir.maximum(*dict.fromkeys(map(operations, blocks_in(loop))))


def _is_range(block: Block, index: Variable, analysis: Analysis, is_counted: bool) -> bool:
    """Whether a loop around `block` visits all of `index`, whatever is stored along that.

    If the entries along it are counted, only the innermost loop can add to those.
    """
    around = next((site.loop_sites() for site in analysis.writes(block.writes) if site.block is block), [])
    sites = around[-1:] if is_counted else around
    domains = (analysis.domain(site) for site in sites if site.loop.axis.variable is index)
    return any(domain.is_whole for domain in domains)


def thread_ranges(loop: Loop) -> ranges.ThreadRange:
    """How `split(parts=...)` divides an axis beneath `loop`."""

    def of_split(scope: Scope, split: Split, part: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        axis, parts = split.parent, scope.least(split.count)
        whole = scope.child()  # in which the axis is not yet split, so that it is seen to traverse its levels
        splits = {v: other for v, other in scope.bindings.splits.items() if v is not axis.variable}
        whole.bindings = replace(scope.bindings, splits=splits)
        return workload(whole, loop, axis, ir.ZERO, ranges.stop(scope, axis)).share(scope, part, parts)

    return of_split
