"""Matches a dense nest against the index expression of an intrinsic."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from sparsec.analysis.domains import Analysis
from sparsec.definitions import Intrinsic
from sparsec.errors import NotationError, ScheduleError
from sparsec.frontend.resolve import Vocabulary, read_assignment
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.axes import Axis
from sparsec.ir.blocks.nodes import Loop, Site
from sparsec.ir.blocks.plan import Block
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Literal
from sparsec.ir.notation.printer import show

# Their C is in csrc_runtime/tiles.h.
BUILT_IN = {
    name: Intrinsic(name, expression, update="built in", init="built in")
    for name, expression in {
        "gemm": "C[m,n] += A[m,k] * B[k,n]",
        "gemv": "y[m] += A[m,k] * x[k]",
        "dot": "s += x[k] * y[k]",
        "axpy": "y[n] += a * x[n]",
    }.items()
}


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True, slots=True)
class Tile:
    block: Block
    loops: list[Loop]
    operands: dict[Access, Access]  # the intrinsic's access -> the block's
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
        if (
            all(a.is_plain for a in pattern.operands)
            and len(set(names)) == len(names)
            and "".join(names).isascii()
        ):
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
                found = [
                    a | b
                    for a in found
                    for b in _pairings(ours, theirs)
                    if all(a.get(k, v) == v for k, v in b.items())
                ]
            yield from found


def match_tile(site: Site, analysis: Analysis) -> Tile:
    """The tile at `site`, whose loop names an intrinsic."""
    intrinsic, context = site.loop.intrinsic, analysis.context
    assert intrinsic is not None
    pattern, loops, here = pattern_of(intrinsic), list[Site](), site
    while not isinstance(here.node, Block):
        if len(here.node.body) > 1:
            raise ScheduleError("a tile must be a perfect nest around one block")
        loops += [here] * isinstance(here.node, Loop)
        here = Site(here.node.body[0], (*here.address, 0), (*here.above, here.node))
    block, inner = here.block, [s.loop.axis for s in loops]
    value, conditions = nodes.split_where(block.value)
    for loop in loops:
        _check_dense(loop, block, conditions, site, analysis)
    if site.loop.phase == "init":
        ours = {pattern.target: block.target}
        return Tile(
            block, [s.loop for s in loops], ours, _assign(pattern, ours, inner, intrinsic, analysis) or {}
        )
    dtype = block.target.dtype
    if intrinsic.dtype not in (None, dtype) or (
        intrinsic in BUILT_IN.values() and dtype in (BOOL, *dtypes.COMPLEX)
    ):
        raise ScheduleError(f"{intrinsic.name} does not work on {dtype}")
    for pairing in _pairings(pattern.value, value) if (block.monoid or algebra.SUM) == pattern.monoid else ():
        operands = {pattern.target: block.target} | pairing
        if (assigned := _assign(pattern, operands, inner, intrinsic, analysis)) is not None:
            return Tile(block, [s.loop for s in loops], operands, assigned)
    extents = ", ".join(f"{axis.name} < {context.extents[axis.variable]}" for axis in inner)
    raise ScheduleError(
        f"{block} over {extents} does not match {intrinsic.name}, which is {intrinsic.expression}"
    )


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
        gathered = [
            s
            for s in access.subscripts
            if not isinstance(s, Affine) and not top.bindings().knows(*nodes.variables_of(s))
        ]
        irregular = any(
            not step.level.is_dense
            or (
                (
                    step.part
                    and not step.half(top.bindings().opening(axis).bind(*(x.axis for x in loop.loops())))
                )
                and axis.moves(Access("", (step.subscript,)))
            )
            for step in pending
        )
        flagged = any(axis.moves(Access("", (access.subscripts[d],))) for d in buffer.flags or ())
        if irregular or gathered or flagged or (buffer.is_assembled and access is block.target):
            raise ScheduleError(
                f"a tile's loops must be dense and of constant extent, and {show(access)} is not "
                f"dense along {name}"
            )


def _assign(
    pattern: TilePattern,
    operands: dict[Access, Access],
    loops: list[Axis],
    intrinsic: Intrinsic,
    analysis: Analysis,
) -> dict[Variable, Axis] | None:
    """Pair each loop with an index that moves the same operands."""
    extents, assigned = analysis.context.extents, dict[Variable, Axis]()
    wanted = dict(intrinsic.extents)
    for axis in loops:
        size = extents[axis.variable].value
        fitting = (
            index
            for index in pattern.indices
            if index not in assigned
            and wanted.get(index.name, size) == size
            and all((index in ours.plain) == axis.moves(theirs) for ours, theirs in operands.items())
        )
        if index := next(fitting, None):
            assigned[index] = axis
        elif size != 1:
            return None
    relevant = nodes.free_indices(*operands)
    return (
        assigned if all(index in assigned or wanted.get(index.name, 1) == 1 for index in relevant) else None
    )
