"""Rules that request ahead of time what the coordinates of later entries lead to."""

from sparsec.ir import dtypes
from sparsec.ir.affine import Affine
from sparsec.ir.blocks import axes
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.notation import nodes
from sparsec.schedule.auto.draft import STEPS, Draft, ref
from sparsec.schedule.auto.inner import Nest

_CACHED_BYTES = 2**19  # an operand that is smaller stays in the cache by itself
_STREAMED_BYTES = 2**23  # one that is larger comes from memory, in part, and so takes longer


def _bytes(draft: Draft, tensor: str) -> float:
    return draft.estimator.entries(tensor) * dtypes.itemsize(draft.state.context.tensors[tensor].dtype)


def _is_local(nest: Nest, segment: Loop) -> bool:
    """Whether the loop's coordinates stay close to earlier ones, which the processor foresees by itself."""
    analysis, indices = nest.draft.state.analysis, set(axes.roots(segment.axis))
    return any(
        analysis.locality(route.prefix(length)) != "scattered"
        and not indices.isdisjoint(nodes.variables_of(step.subscript))
        for route in analysis.routes(nest.site.node)
        for length, step in enumerate(route.steps, 1)
    )


def prefetch_rows(nest: Nest) -> None:
    """Request the dense rows that later entries of the innermost sparse loop will lead to.

    Such rows push even a small vector out of the cache, so its elements are requested with them.
    """
    site, draft, tensors = nest.site, nest.draft, nest.draft.state.context.tensors
    segments = [loop for loop in site.loops() if nest.kind(loop) == "segment" or axes.entries_of(loop.axis)]
    if not segments or not draft.style.prefetch_distance or _is_local(nest, segments[-1]):
        return
    picked = dict.fromkeys(
        access.tensor
        for access in nodes.accesses(site.block.value)
        if access.subscripts
        and (layout := tensors[access.tensor].layout).is_dense
        and access.plain[layout.dimensions[0]] in axes.roots(segments[-1].axis)
    )
    rows = [name for name in picked if len(tensors[name].shape) > 1 and _bytes(draft, name) >= _CACHED_BYTES]
    if not rows:
        return
    vectors = [n for n in picked if len(tensors[n].shape) == 1 and _bytes(draft, n) >= _CACHED_BYTES / 4]
    for name in (*rows, *vectors):
        distance = draft.style.prefetch_distance * (2 if _bytes(draft, name) >= _STREAMED_BYTES else 1)
        draft.attempt(STEPS.prefetch(name, ref(site, segments[-1]), distance))


def prefetch_segments(nest: Nest) -> None:
    """Request the segments of another level that later entries lead to. Each is too short to be streamed."""
    site, draft, analysis = nest.site, nest.draft, nest.draft.state.analysis
    *_, outer, inner = None, None, *site.loops()
    if outer is None or inner is None or nest.kind(outer) != "segment" or not draft.style.prefetch_distance:
        return
    for access in dict.fromkeys(nodes.accesses(site.block.value)):
        route = analysis.route(access)
        is_led = (
            route and route.steps[0].subscript == Affine.of(outer.axis.name) and nest.moves(inner, access)
        )
        if is_led and draft.estimator.entries(access.tensor) * 12 >= _CACHED_BYTES:
            draft.attempt(STEPS.prefetch(access.tensor, ref(site, outer), draft.style.prefetch_distance // 2))
            return


def prefetch_values(nest: Nest) -> None:
    """Request the values of an operand that each step of a segment takes a cache line of.

    The processor does that too, but not as far ahead as such a rate needs.
    """
    site, draft, analysis = nest.site, nest.draft, nest.draft.state.analysis
    *_, segment, lanes = None, None, *site.loops()
    if (
        segment is None
        or lanes is None
        or nest.kind(segment) != "segment"
        or not draft.style.prefetch_distance
    ):
        return
    walk = analysis.domain(site.ancestor(site.above.index(segment))).sole
    tensor = analysis.context.tensors[walk.route.owner] if walk else None
    if tensor and tensor.layout.is_blocked and _bytes(draft, tensor.name) >= _STREAMED_BYTES:
        draft.attempt(STEPS.prefetch(tensor.name, ref(site, segment), 8 * draft.style.prefetch_distance))
