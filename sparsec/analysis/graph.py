"""The iteration graph: which loops have to enclose which, and the loop order that follows."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.formats import Slot
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.support import Support, stored_accesses, traversable


@frozen(slots=True)
class Vertex:
    """An index, or one half of an index that a blocked format splits."""

    index: Variable
    part: str = ""  # "", "//" or "%"

    def __str__(self) -> str:
        return self.index.name + {"": "", "//": "_outer", "%": "_inner"}[self.part]


Edge = tuple[Vertex, Vertex]


@frozen
class IterationGraph:
    """An edge says that one loop must lie outside another. `vertices` are ordered for locality."""

    block: Block
    vertices: tuple[Vertex, ...]
    edges: dict[Access, tuple[Edge, ...]]
    blocking: dict[Variable, int]
    leading: tuple[Variable, ...]  # whose loops enclose the others, whatever that costs

    @cached_property
    def order(self) -> tuple[list[Vertex], list[Access]]:
        """The plain loop order, and the accesses that lost a conflict with one further left."""
        outermost = _halves(self.leading, self.blocking)
        accepted = [
            (a, b) for n, a in enumerate(outermost) for b in self.vertices if b not in outermost[: n + 1]
        ]
        losers = []
        for access, edges in self.edges.items():
            if _sorted(self.vertices, [*accepted, *edges]) is None:
                losers.append(access)
            else:
                accepted += edges
        return _sorted(self.vertices, accepted) or [], losers

    def __str__(self) -> str:
        lines = [f"{self.block.name}: loops {', '.join(map(str, self.order[0])) or 'none'}"]
        for access, edges in self.edges.items():
            lines.append(f"  {show(access)}: {', '.join(f'{a} -> {b}' for a, b in edges) or 'any order'}")
        return "\n".join(lines)


def _sorted(vertices: Sequence[Vertex], edges: Sequence[Edge]) -> list[Vertex] | None:
    order: list[Vertex] = []
    waiting: dict[Vertex, set[Vertex]] = {vertex: set() for vertex in vertices}  # for those outside it
    for outer, inner in edges:
        waiting.get(inner, set()).add(outer)
    while waiting:
        ready = next((vertex for vertex, outside in waiting.items() if not outside), None)
        if ready is None:
            return None
        order.append(ready)
        del waiting[ready]
        for outside in waiting.values():
            outside.discard(ready)
    return order


def _halves(indices: Iterable[Variable], blocking: dict[Variable, int]) -> list[Vertex]:
    return [Vertex(i, part) for i in indices for part in (("//", "%") if i in blocking else ("",))]


def _level_vertices(access: Access, slot: Slot, blocking: dict[Variable, int]) -> list[Vertex]:
    plain = access.plain[slot.dimension]
    if plain is not None and slot.part and blocking.get(plain) == slot.block:
        return [Vertex(plain, slot.part)]
    return _halves(nodes.variables_of(access.subscripts[slot.dimension]), blocking)


def iteration_graph(block: Block, context: Context) -> IterationGraph:
    subjects = block, *map(context.__getitem__, block.accesses)
    return context.recall(IterationGraph, subjects, lambda: _graph(block, context))


def _graph(block: Block, context: Context) -> IterationGraph:
    every = list(dict.fromkeys(nodes.accesses(block.value)))
    layouts = {access: context[access].layout for access in every}
    blocking: dict[Variable, int] = {}
    for access in (*every, *nodes.accesses(*nodes.children(block.target))):
        for slot in context[access].layout.slots:
            if slot.part and (plain := access.plain[slot.dimension]) and not plain.is_sequential:
                blocking.setdefault(plain, slot.block)

    preferred = _halves(context.leading(block), blocking)
    # `label[i] == c` gives `c` once `i` is known, but not the other way round.
    for test in _thin_tests(context.support(block.value)):
        given = [index for index in nodes.free_indices(test) if not bounds.band(index, test)]
        preferred += _halves(given, blocking)
    for test in (
        test for test in context.support(block.value).required if nodes.is_call(test, algebra.SELDOM)
    ):
        preferred += _halves(nodes.free_indices(test), blocking)
    edges: dict[Access, tuple[Edge, ...]] = {}
    iterated = stored_accesses(context.support(block.value))
    # Sparse tensors first. In `T[j,h] * A[i,j]`, j has to wait for i, and h would then be the outermost loop.
    for access in sorted(every, key=lambda access: layouts[access].is_dense and not context.is_literal):
        if not context[access].has_gaps and layouts[access].is_dense:
            continue
        above: list[Vertex] = []
        own: list[Edge] = []
        for slot in layouts[access].slots:
            new = [v for v in _level_vertices(access, slot, blocking) if v not in above]
            if not slot.level.is_dense and isinstance(access.subscripts[slot.dimension], Affine):
                own += ((a, b) for a in above for b in new)
            above += new
        preferred += above
        # A recurrence cannot read a transposed copy of its own state.
        if access in iterated and layouts[access].is_sparse and not context[access].recurrence:
            edges[access] = tuple(own)
    vertices = list(dict.fromkeys(preferred + _halves(block.indices, blocking)))
    vertices.sort(key=lambda vertex: block.searches(vertex.index))  # only the innermost loop can end at a hit
    return IterationGraph(block, tuple(vertices), edges, blocking, context.leading(block))


def _thin_tests(present: Support) -> list[Expr]:
    return [atom for atom in traversable(present).atoms() if not isinstance(atom, Stored)]


def sparse_indices(present: Support, context: Context) -> set[Variable]:
    """The indices of the thin tests in `present`, and those that lead to or through its sparse levels."""
    found = set(nodes.free_indices(*_thin_tests(present)))
    for access in stored_accesses(present):
        slots = list(context[access].layout.slots)
        while slots and slots[-1].level.is_dense:
            slots.pop()
        found.update(name for slot in slots for name in nodes.variables_of(access.subscripts[slot.dimension]))
    return found
