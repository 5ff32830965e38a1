"""Gives each init a place: once for each element of the target, before any update."""

from dataclasses import replace
from functools import partial
from itertools import islice

from sparsec.analysis import regions
from sparsec.analysis.domains import Analysis
from sparsec.analysis.paths import AccessPath
from sparsec.ir.affine import Affine, Variable, numbered
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Address, Body, Function, Group, Loop, Node, Site, nest, written
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Scratch
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import is_zero
from sparsec.plan.reductions import filled


def init_nest(site: Site, depth: int, context: Context, name: str) -> Body:
    """Loops that initialise all that the block at `site` writes beneath its ancestor at `depth`."""
    block, bindings = site.block, site.bindings(depth)
    assert block.init is not None
    target = regions.opened(block.target, bindings, context)
    loops = regions.cover(target, site.loops(depth), bindings)
    tile = next((loop for loop in site.loops(depth) if loop.intrinsic and loop.intrinsic.init), None)
    if tile is not None and is_zero(block.init):
        inside = [loop.axis for loop in site.loops(site.above.index(tile))]
        top = next((n for n, loop in enumerate(loops) if loop.axis in inside), None)
        if top is not None and all(loop.axis in inside for loop in loops[top:]):
            loops[top] = replace(loops[top], intrinsic=tile.intrinsic, phase="init")
    return nest(loops, Block(name, target, filled(block.init, context), role="init"))


def latest_depth(site: Site, analysis: Analysis) -> int:
    """The deepest ancestor in front of which the init may stand."""
    scope = analysis.depth(site.block)
    if regions.scatters(site.block.target, analysis.context):
        return scope
    latest = regions.first_reduction(site, scope, analysis.context)
    if not site.block.atomic:
        return latest
    # Outside the threads, but within a scan, whose slices may take turns in one buffer.
    return min(latest, max(scope, sum(loop.is_sequential for loop in site.loops())))


def earliest_depth(site: Site, analysis: Analysis) -> int:
    """The outermost one: beneath the target's allocation, and beneath what the init reads."""
    block = site.block
    sources = {access.tensor for access in nodes.accesses(block.init)} if block.init else set()
    inside = [depth + 1 for depth, node in enumerate(site.above) if sources & written(node)]
    return max(analysis.depth(block), *inside, 0)


def misses(site: Site, depth: int, analysis: Analysis) -> bool:
    """Whether the loop at `depth` can never be made to visit every element of the block's target."""
    loop, target = site.above[depth], site.block.target
    if not isinstance(loop, Loop):
        return False
    # Each thread has an iteration, in which it can reach all its partial results unless it divides those.
    is_own = axes.numbers_threads(loop.axis) and loop.axis.variable in target.plain
    if is_own and not set(loop.axis.roots) <= set(nodes.free_indices(target)):
        return False
    own, scope = analysis.path(target), analysis.buffers[target.tensor].bindings
    for entries in loop.axis.entries:
        path = analysis.path(entries.access)
        is_along = own and path and own.extends(path.prefix(entries.level + 1))
        if entries.variable not in scope.splits and not is_along:
            return True

    derived = (axis for axis in loop.axis.lineage if not isinstance(axis, axes.Index))
    numbers_parts = any(axis.variable in target.plain for axis in derived)
    return numbers_parts and not axes.numbers_threads(loop.axis)


def _depth(site: Site, analysis: Analysis) -> int:
    """The deepest place for the init that makes no sparse loop dense, and is outside any outer block."""
    earliest, latest = earliest_depth(site, analysis), latest_depth(site, analysis)
    for depth in range(earliest, latest):
        node = site.above[depth]
        if isinstance(node, Group):
            if not node.inner_init and site.block.monoid is not None:
                return depth
        elif (
            node.intrinsic
            or misses(site, depth, analysis)
            or analysis.skips(site.ancestor(depth), site.block)
        ):
            return depth
    return max(earliest, latest)


def place_inits(analysis: Analysis) -> Function:
    """Afterwards, a block that still has an init stores it wherever its value is absent."""
    function, context, body = analysis.function, analysis.context.copy(), list[Node]()
    for outer in function.outermost:
        placed, extents = analysis.about(outer, _placed, partial(_placed, outer, analysis))
        body += placed
        context.extents |= extents
    return replace(function, context=context, body=tuple(body), inits_placed=True)


def _placed(outer: Site, analysis: Analysis) -> tuple[Body, dict[Variable, Affine]]:
    """What becomes of an outermost nest, and the extents of the variables that its inits bring."""
    context, names = analysis.context.copy(), [site.block.name for site in analysis.sites]
    before: dict[Address, Body] = {}
    instead: dict[Address, Body] = {}
    for site in analysis.function.contents(outer).blocks:
        block, buffer = site.block, analysis.target(site.block)
        if block.init is None:
            continue
        instead[site.address] = (block.without_init,)
        if buffer.is_assembled or isinstance(buffer.tensor, Scratch):
            continue
        depth = _depth(site, analysis)
        if block.monoid is None and depth == len(site.above):
            instead[site.address] = (block,)
            continue
        names.append(numbered(f"{block.name}_init", names))
        top = site.ancestor(depth)
        if _can_overwrite(site, depth, analysis):
            instead[top.address] = _overwriting(site, depth, analysis, context, names[-1])
        else:
            before[top.address] = before.get(top.address, ()) + _known_nest(site, depth, context, names[-1])
    return _rebuilt(outer, before, instead, context), _newest(context, len(analysis.context.extents))


def _rebuilt(site: Site, before: dict[Address, Body], instead: dict[Address, Body], context: Context) -> Body:
    node, ahead = site.node, before.get(site.address, ())
    if site.address in instead or isinstance(node, Block):
        return *ahead, *instead.get(site.address, [node])
    body = tuple(new for child in site.children() for new in _rebuilt(child, before, instead, context))
    return *ahead, context.recall(_rebuilt, (node, *body), lambda: replace(node, body=body))


def _known_nest(site: Site, depth: int, context: Context, name: str) -> Body:
    """`init_nest`, as the very nodes that an earlier step got, so what is known of them still serves."""

    def made() -> tuple[Body, dict[Variable, Affine]]:
        return init_nest(site, depth, own := context.copy(), name), _newest(own, len(context.extents))

    marks = tuple((loop.mode, loop.intrinsic) for loop in site.loops())
    subjects = site.block, context[site.block.target], *(loop.axis for loop in site.loops())
    body, extents = context.recall((init_nest, len(site.loops(0, depth)), name, marks), subjects, made)
    context.extents |= extents
    return body


def _newest(context: Context, known: int) -> dict[Variable, Affine]:
    """The extents that have been added to the first `known`."""
    return dict(islice(context.extents.items(), known, None))


def _can_overwrite(site: Site, depth: int, analysis: Analysis) -> bool:
    """Whether an intrinsic's `compute` can overwrite each tile on its first visit, which no test may skip."""
    block = site.block
    can_compute = any(loop.intrinsic and loop.intrinsic.compute for loop in site.loops(depth))
    if not can_compute or not block.init or not is_zero(block.init):
        return False
    if any(len(node.body) > 1 for node in site.above[depth:]) or analysis.target(block).flags is not None:
        return False
    atoms = list(analysis.presence(analysis.context.support(block.value)).atoms())
    paths = [atom for atom in atoms if isinstance(atom, AccessPath)]
    sparse_steps = sum(not step.level.is_dense for path in paths for step in path.steps)
    segments = sum(analysis.domain(outer).kind == "segment" for outer in site.loop_sites())
    return len(paths) == len(atoms) <= 1 and sparse_steps == segments and block.target.is_plain


def _overwriting(site: Site, depth: int, analysis: Analysis, context: Context, name: str) -> Body:
    """The nest at `depth`, arranged so that the first visit of each tile overwrites it."""
    node = site.above[depth]
    updating = site.block.without_init
    for above in reversed(site.above[depth + 1 :]):
        updating = replace(above, body=(updating,))  # type: ignore[assignment]
    node = replace(node, body=(updating,))
    if isinstance(node, Group):
        return (replace(node, body=_overwriting(site, depth + 1, analysis, context, name)),)
    init = init_nest(site, depth, context, name)
    if node.intrinsic:
        return (replace(node, phase="compute", otherwise=init),)
    kind, axis = analysis.domain(site.ancestor(depth)).kind, node.axis
    only_reduces = set(axis.roots).isdisjoint(site.block.target.plain) and not isinstance(axis, axes.Fused)
    if regions.is_spatial(axis, site.block.target, context):
        if kind == "range" and not misses(site, depth, analysis):
            return (replace(node, body=_overwriting(site, depth + 1, analysis, context, name)),)
    elif kind != "merge" and not node.mode and only_reduces:
        return (replace(node, first=_overwriting(site, depth + 1, analysis, context, name), otherwise=init),)
    return (*init, node)
