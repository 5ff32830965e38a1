"""A tensorized nest becomes one call, with a pointer and strides for each operand."""

from collections.abc import Callable

from sparsec.analysis.tiles import BUILT_IN, Tile, match_tile, pattern_of
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.nodes import Site
from sparsec.ir.loops import nodes as ir
from sparsec.ir.notation.nodes import Access
from sparsec.lower import cursors, partition, ranges, values
from sparsec.lower.scope import Scope


def _at(scope: Scope, site: Site, tile: Tile, moved: str | None = None) -> Scope:
    """The scope at the tile's first element, or one step along the loop `moved` from there."""
    inner = scope.child()
    for loop in tile.loops:
        ranges.bind(
            inner, loop.axis, ir.Const(int(loop.axis.variable == moved)), partition.thread_shares(site.loop)
        )
    cursors.resolve(inner, scope.analysis.paths(tile.block))
    return inner


def _is_whole(scope: Scope, site: Site, tile: Tile) -> ir.Expr:
    corner, conditions = scope.child(), []
    for loop in tile.loops:
        size = scope.least(scope.unit.context.extents[loop.axis.variable])
        conditions.append(ir.less(size - 1, ranges.stop(corner, loop.axis)))
        ranges.bind(corner, loop.axis, size - 1, partition.thread_shares(site.loop))
    return ir.both(*conditions)


def lower_tile(scope: Scope, site: Site, remainder: Callable[[Scope], None]) -> None:
    intrinsic, phase, tile = site.loop.intrinsic, site.loop.phase, match_tile(site, scope.analysis)
    assert intrinsic is not None
    origin, dtype, extents = _at(scope, site, tile), tile.block.target.dtype, scope.unit.context.extents
    origin.guard(values.present(origin, scope.unit.context.support(tile.block.value)))

    def stride(access: Access, index: Variable) -> ir.Expr:
        here = values.element(origin, access)
        if index not in tile.axes or not isinstance(here, ir.Load):
            return ir.ONE
        there = values.element(_at(scope, site, tile, tile.axes[index].variable), access)
        assert isinstance(there, ir.Load)
        return there.offset - here.offset

    arguments: dict[ir.Var, ir.Expr] = {}
    for index in dict.fromkeys(name for ours in tile.operands for name in ours.plain if name):
        arguments[ir.Var(index.name)] = (
            scope.least(extents[tile.axes[index].variable]) if index in tile.axes else ir.ONE
        )
    for ours, theirs in tile.operands.items():
        qualifier = "" if ours == pattern_of(intrinsic).target else "const "
        arguments[ir.Var(ours.tensor, f"{qualifier}{theirs.dtype}*")] = ir.address(
            values.element(origin, theirs)
        )
        arguments |= {
            ir.Var(f"{ours.tensor}_{index.name}"): stride(theirs, index) for index in ours.plain if index
        }
    if intrinsic in BUILT_IN.values():
        function = f"sc_{intrinsic.name}_{dtype}x{scope.unit.target.lanes(dtype)}"
    else:
        function = f"sc_user_{intrinsic.name}_{phase}_{dtype}"
        scope.unit.routines[function] = ir.Routine(
            function, tuple(arguments), "void", getattr(intrinsic, phase)
        )
    origin.emit(ir.Do(ir.Call(function, tuple(arguments.values()), "void")))
    if (flag := values.flag(origin, tile.block.target)) is not None:
        origin.emit(ir.Assign(flag, ir.Const(phase != "init", "bool")))
    whole, rest = _is_whole(scope, site, tile), scope.child()
    if whole != ir.TRUE:
        remainder(rest)
    scope.emit(*ir.when(whole, origin.body, rest.body))
