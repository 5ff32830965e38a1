"""Rules that scatter a segment into a dense row, so that a loop looks coordinates up and needs no cursor."""

import math

from sparsec.analysis.domains import LONG_TILE, Analysis, Traversal, Whenever
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.work import axis_length
from sparsec.ir.blocks.axes import Index
from sparsec.ir.blocks.nodes import Loop, Site
from sparsec.ir.notation.nodes import Access, variables_of
from sparsec.schedule.arguments import LoopName, Read
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.auto.ordering import required_accesses
from sparsec.schedule.auto.strips import STRIP
from sparsec.schedule.step import Step
from sparsec.schedule.steps.stages import cache_read

_MOST_UNREAD = 4  # elements of a row, for each that is read


def look_up_instead_of_merging(draft: Draft) -> None:
    """In an intersection, a segment that an outer loop leaves unchanged is scattered once and looked up."""
    for name in [block.name for block in draft.blocks if block.role == "compute"]:
        _look_up(draft.state.block(name), draft)


def look_up_rows_of(temporary: str, draft: Draft) -> None:
    """The same, before it is computed beneath its readers' loops, where it could no longer be copied."""
    for name in [site.block.name for site in draft.analysis.readers(temporary)]:
        _look_up(draft.state.block(name), draft, only=temporary)


def _look_up(site: Site, draft: Draft, only: str | None = None) -> None:
    depths = (d for d, node in enumerate(site.above) if isinstance(node, Loop) and d >= 2)
    if found := next(filter(None, (_steady_access(site, d, draft.analysis) for d in depths)), None):
        access, loop = found
        if only in (None, access.tensor) and _is_repaid(access, site, draft):
            draft.attempt(_scatter(access, draft.ref(site, loop)))


def _is_repaid(access: Access, site: Site, draft: Draft) -> bool:
    """Whether its entries, which all have to be scattered, are not far more than those that are looked up."""
    estimator, indices = draft.estimator, site.block.indices
    others = (other for other in required_accesses(site.block, estimator.context) if other != access)
    lookups = max((estimator.points(other, indices) for other in others), default=math.inf)
    return estimator.entries(access.tensor) <= _MOST_UNREAD * lookups


def look_up_instead_of_following(draft: Draft) -> None:
    """A loop that visits every point anyway, as for `A[i,j] + X[i,j]`, can then run in vectors."""
    for name in [block.name for block in draft.blocks if block.role == "compute"]:
        for access in _followed(Nest.of(draft, name)):
            *around, last = (nest := Nest.of(draft, name)).site.loops()
            if around:
                moving = [loop for loop in around if loop.axis.moves(access)]
                draft.attempt(_scatter(access, nest.ref(moving[-1] if moving else around[0])))
            else:
                in_strips, strips, _ = nest.split(last, STRIP)
                draft.attempt(in_strips, _scatter(access, strips))


def _scatter(access: Access, loop: LoopName) -> Step:
    return cache_read(Read(access.tensor, access), loop, format="dense")


def _followed(nest: Nest) -> list[Access]:
    """The reads whose cursors move along with the innermost loop, if that runs through a whole long index."""
    draft, sites = nest.draft, nest.site.loop_sites()
    if not sites or not isinstance((site := sites[-1]).loop.axis, Index) or site.loop.is_sequential:
        return []
    domain, points = draft.analysis.domain(site), draft.estimator.points(nest.block.value, nest.block.indices)
    if points < LARGE or domain.limits or axis_length(site.loop.axis, draft.estimator) < LONG_TILE:
        return []
    # In `A[i,j] - r[i] * c[j]`, a row whose `r[i]` is absent has only its entries.
    is_open = domain.drivers.is_union and any(isinstance(part, Whenever) for part in domain.drivers.parts)
    if domain.kind != "range" and not (is_open and 2 * points >= draft.estimator.volume(nest.block.indices)):
        return []
    following = [traversal.path for traversal in draft.analysis.followers(site, None, site.bindings())]
    paths = {access: draft.analysis.path(access) for access in nest.block.reads}
    reads = (access for access, path in paths.items() if path and any(map(path.extends, following)))
    return [access for access in reads if _fills_row(access, site.loop, draft)]


def _fills_row(access: Access, loop: Loop, draft: Draft) -> bool:
    """Whether `loop` reads much of the dense row that a copy would take, and not just a window of it."""
    pairs = zip(access.subscripts, draft.tensors[access.tensor].shape, strict=True)
    extents = [extent for subscript, extent in pairs if loop.axis.variable in variables_of(subscript)]
    most = _MOST_UNREAD * axis_length(loop.axis, draft.estimator)
    return all(
        draft.estimator.size(extent) <= most and not draft.state.context.is_huge(extent) for extent in extents
    )


def _steady_access(site: Site, depth: int, analysis: Analysis) -> tuple[Access, Loop] | None:
    """An access worth scattering in the intersection at `depth`, and the loop that fixes its segment."""
    required = analysis.domain(site.ancestor(depth)).drivers.required
    fixed = {d.path: _fixed_at(site, d.path.parent) for d in required if isinstance(d, Traversal)}
    every = [(access, analysis.path(access)) for access in dict.fromkeys(site.block.accesses)]
    # A second tensor on the same pattern would still need the positions, and so the merge.
    alone = [(a, path) for a, path in every if all(p != path or b.tensor == a.tensor for b, p in every)]
    steady = [(access, fixed[path]) for access, path in alone if path in fixed and fixed[path] < depth - 1]
    if not 0 < len(steady) < len(fixed):
        return None
    access, outer = steady[0]
    tensor = analysis.context[access]
    is_huge = analysis.context.is_huge(tensor.shape[tensor.layout.dimensions[-1]])
    return (access, site.ancestor(outer).loop) if access.is_plain and outer >= 0 and not is_huge else None


def _fixed_at(site: Site, path: AccessPath) -> int:
    """The depth of the loop after which all the coordinates of `path` are known."""
    return next(depth for depth in range(len(site.above) + 1) if path.known(site.bindings(depth)) == path) - 1
