"""Works out what a later iteration of a loop will read."""

from collections.abc import Sequence

from sparsec.analysis.paths import AccessPath
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, ranges, values
from sparsec.lower.scope import Scope
from sparsec.lower.writers.base import Writer


def prefetch(scope: Scope, loop: Loop, tensor: str, distance: int, writers: Sequence[Writer]) -> None:
    """`scope` is inside `loop`. A sparse loop looks past the end of its segment, into the next rows."""
    axis = [axis for axis in loop.axis.lineage if axis.variable in scope.bindings.known][-1]
    index, ahead = axis.variable, scope.child()
    if path := next((path for path in scope.positions if _is_driver(scope, path, index)), None):
        position = scope.positions[path].start + distance
        is_counted = scope.memory[path.owner].counts and path.last.level.is_packed
        ahead.guard(ir.less(position, scope.count(path) if is_counted else cursors.segment(scope, path)[1]))
        ahead.values[path.last.half(scope.bindings) or index] = cursors.coordinate_at(scope, path, position)
    else:
        ahead.values[index] = scope.values[index] + distance
        ahead.guard(ir.less(ahead.values[index], ranges.full_extent(scope, axis)))
    every = (access for block in blocks_in(loop) for access in block.accesses)
    for access in dict.fromkeys(access for access in every if access.tensor == tensor):
        if not _can_look_ahead(scope, access):
            continue
        if tensor not in scope.memory:  # it is being assembled
            places = (place for writer in writers if writer.name == tensor for place in writer.places(ahead))
            ahead.emit(*[ir.Prefetch(place, 1, distance) for place in places])
        elif path := scope.analysis.path(access):
            firsts = _segment_ahead(ahead, path, index) or _entry_ahead(ahead, access, path, distance)
            ahead.emit(*(ir.Prefetch(first, 1, distance) for first in firsts))
        else:
            memory = scope.memory[tensor]
            first = memory.values[values.offset(ahead, access, memory.windows)]
            ahead.emit(ir.Prefetch(first, _stretch(ahead, access), distance))
    scope.emit(*ahead.body)


def _is_driver(scope: Scope, path: AccessPath, index: Variable) -> bool:
    """Whether the coordinates in the last level of `path` are the values of `index`."""
    is_its = path.last.subscript == Affine.of(index) or path.last.half(scope.bindings) is index
    return is_its and not path.last.level.is_dense and scope.has(path) == ir.TRUE


def _can_look_ahead(scope: Scope, access: Access) -> bool:
    """Only a dense operand can safely be read ahead for a subscript."""
    memory, sources = scope.memory.get(access.tensor), nodes.accesses(*nodes.children(access))
    inputs = scope.context.inputs
    are_dense = all(s.tensor in inputs and s.is_plain and not scope.analysis.path(s) for s in sources)
    return (memory is None or isinstance(memory.values.dtype, ir.Pointer)) and are_dense


def _segment_ahead(scope: Scope, path: AccessPath, index: Variable) -> list[ir.Load]:
    """The start of the segment that `index` picks out of an operand, from a dense first level."""
    first, memory = path.steps[0], scope.memory[path.owner]
    is_row = first.level.is_dense and not first.part and first.subscript == Affine.of(index)
    if not is_row or len(path.steps) != 2 or not memory.counts or "pos" not in path.last.level.arrays:
        return []
    row = scope.values[index]
    scope.guard(ir.negate(ir.is_outside(row, memory.levels[0].extent)))
    start = scope.let("ahead", path.last.level.first(memory.levels[1], row))
    return [memory.levels[1]["crd"][start], memory.values[start]]


def _entry_ahead(scope: Scope, access: Access, path: AccessPath, distance: int) -> list[ir.Load]:
    """The value that lies `distance` positions on, in the level that the loop has reached."""
    known, memory = path.known(scope.bindings), scope.memory[access.tensor]
    if known not in scope.positions or known.trimmed() != path.trimmed() or memory.windows:
        return []
    position = scope.positions[known].start + distance
    return [memory.values[cursors.descend(scope, path, len(known.steps) - 1, position)]]


def _stretch(scope: Scope, access: Access) -> int:
    """How many elements that lie side by side the inner loops will read."""
    length = 1
    for window in reversed(scope.memory[access.tensor].windows):
        subscript = access.subscripts[window.dimension]
        free = scope.bindings.separate(subscript)[1] if isinstance(subscript, Affine) else Affine()
        size = (free.span(scope.context.extents)[1] + 1).value
        length *= size or 1
        if size is None or size != window.size.value:
            break
    return length
