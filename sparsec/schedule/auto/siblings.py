"""Makes one pass of the nests that go through the same vectors, a strip at a time.

    for i: q[i] = ...                    for io:
    for i: s += p[i] * q[i]        ->      for ii: q[i] = ...
                                           for ii: s_rf[io] += p[i] * q[i]

Threads then meet once, a strip is read again while it is cached, and each inner loop still gets its vectors.
"""

from sparsec.ir.affine import numbered
from sparsec.ir.blocks.axes import Index
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, used
from sparsec.ir.blocks.plan import Block
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.step import Step
from sparsec.schedule.steps.reductions import rfactor
from sparsec.schedule.steps.stages import compute_with

_LEAST_STRIPS = 32  # so that threads can share them evenly
_LONGEST_STRIP = 512


def fuse_siblings(draft: Draft) -> None:
    sites = (site for site in draft.state.function.outermost if _suits(site, draft))
    first, is_split = None, False  # a block of the pass that is being gathered
    for name in [blocks_in(site.node)[-1].name for site in sites]:
        theirs = Nest.of(draft, name)
        if first and _are_related(
            (ours := Nest.of(draft, first)).site.ancestor(0), theirs.site.ancestor(0), draft
        ):
            steps, strips, first = (
                ([], ours.ref(ours.site.loops()[0]), first) if is_split else _in_strips(ours)
            )
            more, others, _ = _in_strips(theirs)
            if is_split := draft.attempt(*steps, *more, compute_with(strips, others)):
                continue
        first, is_split = name, False


def _shared(site: Site, draft: Draft) -> list[Block]:
    """The blocks of a nest whose targets outlast it."""
    return [block for block in blocks_in(site.node) if not draft.analysis.target(block).scope]


def _suits(site: Site, draft: Draft) -> bool:
    """Whether the nest runs through a long index, for one dense vector along that or for one scalar."""
    loop, blocks = site.node, _shared(site, draft)
    if (
        not isinstance(loop, Loop)
        or not isinstance(loop.axis, Index)
        or loop.is_sequential
        or len(blocks) != 1
    ):
        return False
    target, domain = blocks[0].target, draft.analysis.domain(site)
    is_along, is_dense = target.plain == (loop.axis.variable,), not draft.analysis.target(blocks[0]).layout
    is_plain = is_dense and blocks[0] is blocks_in(loop)[-1] and blocks[0].name not in draft.spared
    is_long = draft.estimator.volume(loop.axis.roots) >= _LEAST_STRIPS * SMALL_BLOCK
    return (
        is_plain
        and is_long
        and domain.kind == "range"
        and not domain.limits
        and (is_along or not target.subscripts)
    )


def _are_related(a: Site, b: Site, draft: Draft) -> bool:
    extents, places = draft.state.context.extents, draft.analysis.places_in
    is_alike = extents[a.loop.axis.roots[0]] == extents[b.loop.axis.roots[0]] and places(a) == places(b)
    shares = any(draft.tensors[name].shape for name in used(a.node) & used(b.node))
    return is_alike and (shares or places(a) != {()})


def _in_strips(nest: Nest) -> tuple[list[Step], LoopName, str]:
    """The steps that cut a nest into independent strips, the loop over those, and the block inside it."""
    loop, name = nest.site.loops()[0], nest.block.name
    size = min(_LONGEST_STRIP, int(nest.draft.estimator.volume(loop.axis.roots)) // _LEAST_STRIPS)
    in_strips, strips, _ = nest.split(loop, size)
    if nest.block.target.subscripts:
        return [in_strips], strips, name
    partials = numbered(f"{name}_rf", nest.draft.tensors)
    return [in_strips, rfactor(strips)], LoopName(strips.name, partials), partials
