"""A tensorized nest becomes one call, with a pointer and strides for each operand."""

from collections.abc import Callable, Mapping

from sparsec.analysis.tiles import BUILT_IN, Tile, match_tile, pattern_of
from sparsec.ir import loops as ir
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.axes import Axis
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.definitions import Intrinsic
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access
from sparsec.ir.target import LEAST_LANES
from sparsec.lower import cursors, partition, ranges, values
from sparsec.lower.scope import Scope


def _at(scope: Scope, site: Site, tile: Tile, moved: Axis | None = None) -> Scope:
    """The scope at the tile's first element, or one step along the loop `moved` from there."""
    inner = scope.child()
    for loop in tile.loops:
        ranges.bind(inner, loop.axis, ir.Const(int(loop.axis == moved)), partition.thread_ranges(site.loop))
    cursors.resolve(inner, scope.analysis.paths(tile.block))
    return inner


def _lanes(
    scope: Scope, tile: Tile, intrinsic: Intrinsic, stride: Callable[[Access, Variable], ir.Expr]
) -> int:
    """Of a built-in's vectors. Rows whose columns lie side by side take the widest that they fill."""
    lanes = scope.unit.target.lanes(tile.block.target.dtype)
    for column in (index for index in pattern_of(intrinsic).target.variables[-1:] if index in tile.axes):
        width = scope.context.extents[tile.axes[column].variable].value or 0
        steps = {stride(theirs, column) for ours, theirs in tile.operands.items() if column in ours.plain}
        while lanes > width >= LEAST_LANES and steps == {ir.ONE}:
            lanes //= 2
    return lanes


def _elastic(scope: Scope, tile: Tile, intrinsic: Intrinsic, lanes: int) -> dict[Axis, ir.Expr]:
    """The loops that may be short in a call, with the least that they must run.

    A built-in sums any number of terms in the same registers, and takes any columns that fill a vector.
    """
    every = [loop.axis for loop in tile.loops] if intrinsic in BUILT_IN.values() else []
    alone = [axis for axis in every if sum(other.roots == axis.roots for other in every) == 1]
    least: dict[Axis, ir.Expr] = {axis: ir.ONE for axis in alone if not axis.moves(tile.block.target)}
    for axis in (tile.axes.get(index) for index in pattern_of(intrinsic).target.variables[-1:]):
        if axis in alone and (scope.context.extents[axis.variable].value or 0) > lanes:
            least[axis] = ir.Const(lanes)
    return least


def _is_whole(scope: Scope, site: Site, tile: Tile, elastic: Mapping[Axis, ir.Expr]) -> ir.Expr:
    corner, conditions = scope.child(), []
    for loop in tile.loops:
        size = elastic.get(loop.axis) or scope.least(scope.context.extents[loop.axis.variable])
        conditions.append(ir.less(size - 1, ranges.stop(corner, loop.axis)))
        ranges.bind(corner, loop.axis, size - 1, partition.thread_ranges(site.loop))
    return ir.both(*conditions)


def lower_tile(scope: Scope, site: Site, remainder: Callable[[Scope], None]) -> ir.Procedure | None:
    """Returns the function that is called, if it is a user's."""
    intrinsic, phase, tile = site.loop.intrinsic, site.loop.phase, match_tile(site, scope.analysis)
    assert intrinsic is not None
    origin, dtype, extents = _at(scope, site, tile), tile.block.target.dtype, scope.context.extents
    origin.guard(values.present(origin, scope.context.support(tile.block.value)))

    def stride(access: Access, index: Variable) -> ir.Expr:
        here = values.element(origin, access)
        if index not in tile.axes or not isinstance(here, ir.Load):
            return ir.ONE
        there = values.element(_at(scope, site, tile, tile.axes[index]), access)
        assert isinstance(there, ir.Load)
        return there.offset - here.offset

    def extent(axis: Axis | None) -> ir.Expr:
        if axis is None:
            return ir.ONE
        return ranges.stop(scope, axis) if axis in elastic else scope.least(extents[axis.variable])

    lanes = _lanes(scope, tile, intrinsic, stride)
    elastic = _elastic(scope, tile, intrinsic, lanes)
    arguments = {
        ir.Var(index.name): extent(tile.axes.get(index)) for index in nodes.free_indices(*tile.operands)
    }
    for ours, theirs in tile.operands.items():
        pointer = ir.Pointer(theirs.dtype, is_const=ours != pattern_of(intrinsic).target)
        arguments[ir.Var(ours.tensor, pointer)] = ir.address(values.element(origin, theirs))
        arguments |= {ir.Var(f"{ours.tensor}_{i.name}"): stride(theirs, i) for i in nodes.free_indices(ours)}
    function = None
    if intrinsic in BUILT_IN.values():
        origin.emit(ir.do(f"sc_{intrinsic.name}", *arguments.values(), of=ir.Vector(dtype, lanes)))
    else:
        code = ir.Verbatim(getattr(intrinsic, phase))
        name = f"sc_user_{intrinsic.name}_{phase}_{dtype}"
        function = ir.Procedure(name, tuple(arguments), ir.VOID, (code,))
        origin.emit(ir.do(function.name, *arguments.values()))
    origin.emit(*values.cell(origin, tile.block.target).record(ir.Const(phase != "init", BOOL)))
    whole, rest = _is_whole(scope, site, tile, elastic), scope.child()
    if whole != ir.TRUE:
        remainder(rest)
    scope.emit(*ir.when(whole, origin.body, rest.body))
    return function
