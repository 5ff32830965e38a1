"""Matches a dense nest against the index expression of an intrinsic."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache

from sparsec.analysis.domains import Analysis
from sparsec.errors import NotationError, ScheduleError
from sparsec.frontend.resolve import Vocabulary, read_assignment
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.axes import Axis
from sparsec.ir.blocks.nodes import Loop, Site
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.definitions import Intrinsic
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal
from sparsec.ir.notation.printer import show

_Pairing = dict[Access, Access]  # the intrinsic's access -> the block's
_Extents = Mapping[Variable, Affine]
# Their C is in csrc_runtime/tiles.h.
_EXPRESSIONS = {
    "gemm": "C[m,n] += A[m,k] * B[k,n]",
    "gemv": "y[m] += A[m,k] * x[k]",
    "dot": "s += x[k] * y[k]",
    "axpy": "y[n] += a * x[n]",
}
BUILT_IN = {
    name: Intrinsic(name, text, update="built in", init="built in") for name, text in _EXPRESSIONS.items()
}


@frozen(slots=True)
class TilePattern:
    target: Access
    value: Expr
    monoid: algebra.Monoid

    @property
    def operands(self) -> list[Access]:
        return list(dict.fromkeys([self.target, *nodes.accesses(self.value)]))

    @property
    def indices(self) -> tuple[Variable, ...]:
        return nodes.free_indices(self.target, self.value)


@frozen(slots=True)
class Tile:
    block: Block
    loops: list[Loop]
    operands: _Pairing
    axes: dict[Variable, Axis]  # the intrinsic's index -> its loop; an index without one has extent 1


@lru_cache(maxsize=64)
def pattern_of(intrinsic: Intrinsic) -> TilePattern:
    try:
        statement = read_assignment(intrinsic.expression, Vocabulary.of([], []))
    except NotationError as error:
        raise ScheduleError(f"in the intrinsic {intrinsic.name}: {error}") from None
    if statement is not None:
        pattern = TilePattern(statement.target, statement.value, statement.combiner or algebra.SUM)
        names = [access.tensor for access in pattern.operands] + [index.name for index in pattern.indices]
        are_distinct = len(set(names)) == len(names)
        if all(access.is_plain for access in pattern.operands) and are_distinct and "".join(names).isascii():
            return pattern
    raise ScheduleError(
        f"the intrinsic {intrinsic.name} needs one statement, with plain subscripts and each tensor once"
    )


def _pairings(pattern: Expr, node: Expr) -> Iterator[dict[Access, Access]]:
    if isinstance(pattern, Access) and isinstance(node, Access):
        yield {pattern: node}
    elif isinstance(pattern, Literal) and isinstance(node, Literal) and pattern.value == node.value:
        yield {}
    elif isinstance(pattern, Apply) and isinstance(node, Apply) and pattern.operator == node.operator:
        commutes = node.operator in (algebra.ADD, algebra.MULTIPLY, algebra.MAXIMUM, algebra.MINIMUM)
        for arguments in (node.arguments, node.arguments[::-1])[: 1 + commutes]:
            found: list[dict[Access, Access]] = [{}]
            for ours, theirs in zip(pattern.arguments, arguments, strict=True):
                found = [a | b for a in found for b in _pairings(ours, theirs) if a | b == b | a]
            yield from found


def match_tile(site: Site, analysis: Analysis) -> Tile:
    """The tile at `site`, whose loop names an intrinsic."""
    intrinsic, context = site.loop.intrinsic, analysis.context
    assert intrinsic is not None
    pattern, loops, here = pattern_of(intrinsic), list[Site](), site
    while not isinstance(here.node, Block):
        if len(here.node.body) > 1:
            raise ScheduleError("a tile must be a perfect nest around one block")
        loops += [here] if isinstance(here.node, Loop) else []
        here = Site(here.node.body[0], (*here.address, 0), (*here.above, here.node))
    block, inner = here.block, [s.loop.axis for s in loops]
    value, conditions = nodes.split_where(block.value)
    for loop in loops:
        _check_dense(loop, block, conditions, site, analysis)
    if site.loop.phase == "init":
        ours = {pattern.target: block.target}
        assigned = _assign(pattern, ours, inner, intrinsic, context.extents)
        return Tile(block, [s.loop for s in loops], ours, assigned or {})
    dtype = block.target.dtype
    is_built_in = intrinsic in BUILT_IN.values()
    if intrinsic.dtype not in (None, dtype) or (is_built_in and not dtype.is_real):
        raise ScheduleError(f"{intrinsic.name} does not work on {dtype}")
    tiles = []
    for pairing in _pairings(pattern.value, value) if (block.monoid or algebra.SUM) == pattern.monoid else ():
        operands = {pattern.target: block.target} | pairing
        if (assigned := _assign(pattern, operands, inner, intrinsic, context.extents)) is not None:
            tiles.append(Tile(block, [s.loop for s in loops], operands, assigned))
    if tiles:  # the factors of a product match in either order, but a built-in has vectors only along rows
        return max(tiles, key=lambda tile: is_built_in and _has_rows_alike(tile, pattern, context))
    extents = ", ".join(f"{axis.name} < {context.extents[axis.variable]}" for axis in inner)
    raise ScheduleError(
        f"{block} over {extents} does not match {intrinsic.name}, which is {intrinsic.expression}"
    )


def _has_rows_alike(tile: Tile, pattern: TilePattern, context: Context) -> bool:
    """Whether the last index of the intrinsic's target runs along the last level of the block's."""
    target, along = tile.block.target, [tile.axes.get(index) for index in pattern.target.variables[-1:]]
    last = tuple(target.subscripts[dimension] for dimension in context[target].layout.dimensions[-1:])
    return any(axis and axis.moves(replace(target, subscripts=last)) for axis in along)


def _check_dense(loop: Site, block: Block, conditions: list[Expr], top: Site, analysis: Analysis) -> None:
    axis, name = loop.loop.axis, loop.loop.axis.name
    if analysis.context.extents[axis.variable].value is None:
        raise ScheduleError(
            f"a tile's loops must be dense and of constant extent, and {name} is not; split it first"
        )
    if loop.loop.mode == "parallel" or not all(isinstance(a, axes.Index | axes.Part) for a in axis.lineage):
        raise ScheduleError(
            f"a tile's loops must be dense and serial, and {name} is parallel, fused or runs over entries"
        )
    if axis.moves(*conditions):
        raise ScheduleError(f"a tile must be dense, and a condition varies along {name}")
    for access in nodes.accesses(block.target, block.value):
        buffer, path = analysis.buffers[access.tensor], analysis.path(access)
        pending = path.steps[len(path.known(top.bindings()).steps) :] if path else ()
        gathers = (subscript for subscript in access.subscripts if not isinstance(subscript, Affine))
        gathered = not top.bindings().knows(*nodes.variables_of(*gathers))
        inside = top.bindings().opening(axis).bind(*(outer.axis for outer in loop.loops()))
        unsplit = tuple(step.subscript for step in pending if step.part and not step.half(inside))
        irregular = not all(step.level.is_dense for step in pending) or axis.moves(Access("", unsplit))
        flagged = any(axis.moves(Access("", (access.subscripts[d],))) for d in buffer.flags or ())
        if irregular or gathered or flagged or (buffer.is_assembled and access is block.target):
            raise ScheduleError(
                f"a tile's loops must be dense and of constant extent, and {show(access)} is not "
                f"dense along {name}"
            )


def _assign(
    pattern: TilePattern, operands: _Pairing, loops: list[Axis], intrinsic: Intrinsic, extents: _Extents
) -> dict[Variable, Axis] | None:
    """Pair each loop with an index that moves the same operands."""
    assigned, wanted = dict[Variable, Axis](), dict(intrinsic.extents)
    for axis in loops:
        size = extents[axis.variable].value
        free = (i for i in pattern.indices if i not in assigned and wanted.get(i.name, size) == size)
        moved = [axis.moves(theirs) for theirs in operands.values()]
        fitting = (index for index in free if [index in ours.plain for ours in operands] == moved)
        if index := next(fitting, None):
            assigned[index] = axis
        elif size != 1:
            return None
    relevant = nodes.free_indices(*operands)
    is_complete = all(index in assigned or wanted.get(index.name, 1) == 1 for index in relevant)
    return assigned if is_complete else None
