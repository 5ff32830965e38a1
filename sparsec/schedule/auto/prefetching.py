"""Rules that request ahead of time what the coordinates of later entries lead to."""

from sparsec.analysis.outputs import Assembly, strategy
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.nodes import Loop
from sparsec.ir.notation import nodes
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import Nest
from sparsec.schedule.steps.loops import prefetch

_CACHED_BYTES = CACHE_BYTES // 2  # an operand that is smaller stays in the cache by itself
_STREAMED_BYTES = 8 * CACHE_BYTES  # one that is larger comes from memory, in part, and so takes longer


def _bytes(draft: Draft, tensor: str) -> float:
    return draft.estimator.entries(tensor) * draft.tensors[tensor].dtype.itemsize


def _is_local(nest: Nest, segment: Loop) -> bool:
    """Whether the loop's coordinates stay close to earlier ones, which the processor foresees by itself."""
    analysis, indices = nest.draft.analysis, set(segment.axis.roots)
    levels = (p.prefix(n + 1) for p in analysis.paths(nest.block) for n in range(len(p.steps)))
    moved = (path for path in levels if indices & set(nodes.variables_of(path.last.subscript)))
    return any(analysis.locality(path) != "scattered" for path in moved)


def prefetch_rows(nest: Nest) -> None:
    """Request the dense rows that later entries of the innermost sparse loop will lead to.

    Such rows push even a small vector out of the cache, so its elements are requested with them.
    """
    draft, tensors = nest.draft, nest.draft.tensors
    segments = [loop for loop in nest.site.loops() if nest.kind(loop) == "segment" or loop.axis.entries]
    if not segments or not draft.style.prefetch_distance or _is_local(nest, segments[-1]):
        return
    dense = (
        a for a in nodes.accesses(nest.block.value) if a.subscripts and tensors[a.tensor].layout.is_dense
    )
    leading = ((a.tensor, a.plain[tensors[a.tensor].layout.dimensions[0]]) for a in dense)
    picked = dict.fromkeys(name for name, row in leading if row in segments[-1].axis.roots)
    rows = [name for name in picked if len(tensors[name].shape) > 1 and _bytes(draft, name) >= _CACHED_BYTES]
    vectors = [n for n in picked if len(tensors[n].shape) == 1 and _bytes(draft, n) >= _CACHED_BYTES / 4]
    for name in (*rows, *vectors) if rows else ():
        distance = draft.style.prefetch_distance * (2 if _bytes(draft, name) >= _STREAMED_BYTES else 1)
        draft.attempt(prefetch(name, nest.ref(segments[-1]), distance))


def _outer_segment(nest: Nest) -> Loop | None:
    """The last loop but one, if it runs over a segment and prefetching is on."""
    outer = nest.site.loops()[-2:-1]
    is_wanted = outer and nest.kind(outer[0]) == "segment" and nest.draft.style.prefetch_distance
    return outer[0] if is_wanted else None


def prefetch_segments(nest: Nest) -> None:
    """Request the segments of another level that later entries lead to. Each is too short to be streamed."""
    draft, outer = nest.draft, _outer_segment(nest)
    for access in filter(nest.own[-1].axis.moves, nodes.accesses(nest.block.value)):
        path = draft.analysis.path(access)
        is_led = outer and path and path.steps[0].subscript == Affine.of(outer.axis.variable)
        if outer and is_led and draft.estimator.entries(access.tensor) * 12 >= _CACHED_BYTES:
            draft.attempt(prefetch(access.tensor, nest.ref(outer), draft.style.prefetch_distance // 2))
            return


def prefetch_values(nest: Nest) -> None:
    """Request the values of an operand that each step of a segment takes a cache line of.

    The processor does that too, but not as far ahead as such a rate needs.
    """
    draft, outer = nest.draft, _outer_segment(nest)
    if outer and (sole := nest.domain(outer).sole):
        tensor = draft.tensors[sole.path.owner]
        if tensor.layout.is_blocked and _bytes(draft, tensor.name) >= _STREAMED_BYTES:
            draft.attempt(prefetch(tensor.name, nest.ref(outer), 8 * draft.style.prefetch_distance))


def prefetch_places(nest: Nest) -> None:
    """Request the places to which later entries are dealt. A store that misses holds up the next."""
    draft, last, name = nest.draft, nest.own[-1], nest.block.writes
    if strategy(name, draft.analysis).kind not in (Assembly.DEAL, Assembly.DEAL_AND_MERGE):
        return
    row = nest.block.target.subscripts[draft.tensors[name].layout.dimensions[0]]
    is_scattered = set(nodes.variables_of(row)) & set(last.axis.roots) and not _is_local(nest, last)
    if is_scattered and draft.style.prefetch_distance and _bytes(draft, name) >= _CACHED_BYTES / 2:
        draft.attempt(prefetch(name, nest.ref(last), 2 * draft.style.prefetch_distance))
