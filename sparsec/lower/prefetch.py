"""Requests what a later iteration of a loop will read."""

from sparsec.analysis.paths import AccessPath
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.nodes import Loop, blocks_in
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.dtypes import itemsize
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, ranges, values
from sparsec.lower.scope import Scope

_LINE_BYTES = 64
_MOST_LINES = 8
_FAR = 16  # iterations; who looks so far ahead waits for memory, and can spare one more request


def prefetch(scope: Scope, loop: Loop, tensor: str, distance: int) -> None:
    """`scope` is inside `loop`. A sparse loop looks past the end of its segment, into the next rows."""
    name = [a.variable for a in loop.axis.lineage if a.variable in scope.bindings.known][-1]
    ahead = scope.child()
    walked = [
        r
        for r in scope.positions
        if not r.last.level.is_dense
        and name in (r.last.half(scope.bindings), getattr(r.last.subscript, "plain", None))
    ]
    if path := next((r for r in walked if scope.unless_known(scope.positions[r].present) == ir.TRUE), None):
        position = scope.positions[path].start + distance
        counts = scope.memory[path.owner].counts if path.last.level.is_packed else ()
        end = counts[len(path.steps) - 1] if counts else cursors.segment(scope, path)[1]
        ahead.guard(ir.less(position, end))
        ahead.values[path.last.half(scope.bindings) or name] = cursors.coordinate_at(scope, path, position)
    else:
        ahead.guard(
            ir.less(
                scope.values[name] + distance,
                ranges.natural(scope, next(a for a in loop.axis.lineage if a.variable == name)),
            )
        )
        ahead.values[name] = scope.values[name] + distance
    every = (access for block in blocks_in(loop) for access in nodes.accesses(*block.expressions))
    for access in dict.fromkeys(access for access in every if access.tensor == tensor):
        for element in _lines(ahead, access, name, distance):
            ahead.emit(
                ir.Do(
                    ir.Call("sc_prefetch", (element.array, element.offset * itemsize(element.dtype)), "void")
                )
            )
    scope.emit(*ahead.body)


def _segment_ahead(scope: Scope, path: AccessPath, index: Variable) -> list[ir.Load]:
    """The start of the segment that `index` picks out of an operand, from a dense first level."""
    first, memory = path.steps[0], scope.memory[path.owner]
    is_row = first.level.is_dense and not first.part and first.subscript == Affine.of(index)
    if not is_row or len(path.steps) != 2 or not memory.counts or "pos" not in path.last.level.arrays:
        return []
    row = scope.values[index]
    scope.guard(ir.negate(ir.Call("sc_is_outside", (row, memory.levels[0].extent), "bool")))
    start = scope.let("ahead", path.last.level.first(memory.levels[1], row))
    return [memory.levels[1]["crd"][start], memory.values[start]]


def _lines(scope: Scope, access: Access, name: str, distance: int) -> list[ir.Load]:
    """One element in each cache line of the stretch that inner loops will read."""
    memory, buffer = scope.memory.get(access.tensor), scope.analysis.buffers[access.tensor]
    sources = nodes.accesses(*nodes.children(access))
    if memory is None or not memory.values.dtype.endswith("*") or access.tensor in scope.streams:
        return []
    if any(
        not isinstance(scope.unit.context.tensors[s.tensor], Input)
        or not s.is_plain
        or scope.analysis.path(s)
        for s in sources
    ):
        return []  # only a dense operand can safely be read ahead for a subscript
    if path := scope.analysis.path(access):
        if led := _segment_ahead(scope, path, name):
            return led
        known = path.known(scope.bindings)
        if known not in scope.positions or known.trimmed() != path.trimmed() or buffer.windows:
            return []
        return [
            memory.values[
                cursors.descend(scope, path, len(known.steps) - 1, scope.positions[known].start + distance)
            ]
        ]
    length = 1
    for window in reversed(buffer.windows):
        subscript = access.subscripts[window.dimension]
        free = scope.bindings.separate(subscript)[1] if isinstance(subscript, Affine) else Affine()
        size = (free.span(scope.unit.context.extents)[1] + 1).value
        length *= size or 1
        if size is None or size != window.size.value:
            break
    start = values.offset(scope, access, values.windows_of(scope, access.tensor))
    step = _LINE_BYTES // itemsize(access.dtype)
    offsets = list(range(0, length, step))
    # A row that starts within a line may end in one more. Most do, as NumPy aligns arrays to 16 bytes.
    drifts, is_wide = length > step and length % step > 1, length > step // 4
    if drifts or (is_wide and distance >= _FAR):
        offsets.append(length - 1)
    return [memory.values[start + offset] for offset in offsets[:_MOST_LINES]]
