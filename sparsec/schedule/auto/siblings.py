"""Makes one pass of the nests that go through the same data, so that threads meet once and it is read once.

Nests over the rows of one sparse operand share the loop over those. Vectors and flat runs of entries go a
strip at a time, so that each inner loop still gets its vectors:

    for i: q[i] = ...                    for io:
    for i: s += p[i] * q[i]        ->      for ii: q[i] = ...
                                           for ii: s_rf[io] += p[i] * q[i]
"""

from itertools import combinations

from sparsec.analysis.graph import sparse_indices
from sparsec.analysis.work import axis_length
from sparsec.ir.affine import numbered
from sparsec.ir.blocks.axes import Entries, Index, Part
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, read, used, written
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import is_movable
from sparsec.ir.notation import nodes
from sparsec.ir.target import CACHE_BYTES
from sparsec.schedule.arguments import LoopName
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.inner import SMALL_BLOCK, Nest
from sparsec.schedule.step import Step
from sparsec.schedule.steps.reductions import rfactor
from sparsec.schedule.steps.stages import compute_with

_LEAST_STRIPS = 32  # so that threads can share them evenly
_LONGEST_STRIP = 512
_OUTGROWS = 3  # times what a temporary is made from


def share_rows(draft: Draft) -> None:
    """Nests that compute only vectors are left to `share_strips`, unless they can join a wider one."""
    first = None  # a block of the pass that is being gathered
    for name in [blocks_in(site.node)[-1].name for site in _candidates(draft) if _is_by_rows(site, draft)]:
        tops, is_joined = [_top(block, draft) for block in (first or name, name)], False
        is_wide = any(block.target.subscripts[1:] for top in tops for block in _shared(top, draft))
        if first and is_wide and _are_related(tops[0], tops[1], draft):
            ours, theirs = (LoopName(t.loop.axis.name, b) for t, b in zip(tops, (first, name), strict=True))
            is_joined = draft.attempt(compute_with(ours, theirs))
        first = first if is_joined else name


def share_strips(draft: Draft) -> None:
    first, is_split = None, False
    for name in [blocks_in(site.node)[-1].name for site in _candidates(draft) if _is_thin(site, draft)]:
        if first and _are_related(_top(first, draft), _top(name, draft), draft):
            ours = Nest.of(draft, first)
            steps, strips, first = (
                ([], ours.ref(ours.site.loops()[0]), first) if is_split else _in_strips(ours)
            )
            more, others, _ = _in_strips(Nest.of(draft, name))
            if is_split := draft.attempt(*steps, *more, compute_with(strips, others)):
                continue
        first, is_split = name, False


def share_tiles(draft: Draft) -> None:
    """A large temporary that comes a tile of rows at a time is read so too, and need never be whole."""
    for name in [block.name for block in draft.blocks if block.monoid and block.target.variables[1:]]:
        top, target = _top(name, draft), draft.state.block(name).block.target
        axis, readers = top.loop.axis, draft.analysis.readers(target.tensor)
        if not isinstance(axis, Part) or not axis.is_outer or axis.roots != [target.plain[0]]:
            continue
        is_large = draft.estimator.entries(target.tensor) * target.dtype.itemsize >= CACHE_BYTES
        if not is_large or len(readers) != 1 or readers[0].is_within(top.address):
            continue
        reader = Nest(draft, readers[0])
        rows = {access.plain[0] for access in reader.block.reads_of(target.tensor)}
        for loop in reader.site.loops()[:1]:
            # A reader that reduces along the rows would keep the producer from its threads.
            is_free = reader.kind(loop) == "range" and reader.is_spatial(loop)
            if rows == {loop.axis.variable} and is_free and (size := axis.split.factor):
                in_tiles, tiles, _ = reader.split(loop, size)
                draft.attempt(in_tiles, compute_with(LoopName(axis.name, name), tiles))


def join_readers(draft: Draft, producer: Block) -> None:
    """Let the nests that read a large temporary share its first loop, so that it need never be whole."""
    name, readers = producer.writes, draft.analysis.readers(producer.writes)
    if len({site.address[0] for site in readers}) < 2 or not _is_large(producer, draft):
        return
    if not all(_reads_by_rows(site, name) for site in readers):
        return
    nests = _following(name, draft.state.function.outermost[: readers[-1].address[0] + 1])
    if all(isinstance(nest.node, Loop) for nest in nests):
        first, *others = (LoopName(nest.loop.axis.name, blocks_in(nest.node)[-1].name) for nest in nests)
        draft.attempt(*(compute_with(first, other) for other in others))


def _reads_by_rows(site: Site, name: str) -> bool:
    rows = {access.plain[0] for access in site.block.reads_of(name)}
    return rows == {loop.axis.variable for loop in site.loops()[:1]}


def _is_large(producer: Block, draft: Draft) -> bool:
    name, entries, buffers = producer.writes, draft.estimator.entries, draft.analysis.buffers
    if entries(name) * producer.target.dtype.itemsize < CACHE_BYTES:
        return False
    if buffers[name].is_assembled:  # one hub makes a sparse product far larger than its estimate
        readers = draft.analysis.readers(name)
        keep_rows = (
            set(site.block.target.plain) >= {a.plain[0] for a in site.block.reads_of(name)}
            for site in readers
        )
        return bool(producer.summed) and all(keep_rows)
    return entries(name) >= _OUTGROWS * _largest_source(name, draft, depth=1)


def _largest_source(name: str, draft: Draft, depth: int) -> float:
    """Through `depth` temporaries that are large themselves, and may yet go into the same loop."""
    entries, analysis = draft.estimator.entries, draft.analysis

    def size(source: str) -> float:
        is_open = depth and source in analysis.writers and is_movable(draft.tensors[source])
        behind = _largest_source(source, draft, depth - 1) if is_open else entries(source)
        return behind if entries(source) >= _OUTGROWS * behind else entries(source)

    sources = read(analysis.writers[name].ancestor(0).node) - {name}
    return max((size(source) for source in sources if not analysis.buffers[source].scope), default=0)


def _following(name: str, nests: list[Site]) -> list[Site]:
    """Those that read the tensor `name`, and those through which one of them reads what another writes."""
    after, tensors = [], {name}
    for nest in nests:
        if not tensors.isdisjoint(read(nest.node)):
            after.append(nest)
            tensors |= written(nest.node)
    found, needed = list[Site](), set[str]()
    for nest in reversed(after):
        if name in read(nest.node) or not needed.isdisjoint(written(nest.node)):
            found.insert(0, nest)
            needed |= read(nest.node)
    return found


def _top(block: str, draft: Draft) -> Site:
    return draft.state.block(block).ancestor(0)


def _shared(site: Site, draft: Draft) -> list[Block]:
    """The blocks of a nest whose targets outlast it."""
    return [block for block in blocks_in(site.node) if not draft.analysis.target(block).scope]


def _candidates(draft: Draft) -> list[Site]:
    """The outermost loops that run through all of a long axis, and assemble nothing."""

    def suits(site: Site) -> bool:
        loop, domain, blocks = site.loop, draft.analysis.domain(site), blocks_in(site.node)
        is_whole = isinstance(loop.axis, Index | Entries) and domain.is_whole
        is_long = axis_length(loop.axis, draft.estimator) >= _LEAST_STRIPS * SMALL_BLOCK
        is_free = not any(draft.analysis.target(b).is_assembled or b.name in draft.spared for b in blocks)
        return is_whole and is_long and is_free and not loop.is_sequential

    return [site for site in draft.state.function.outermost if isinstance(site.node, Loop) and suits(site)]


def _is_thin(site: Site, draft: Draft) -> bool:
    """Whether the nest computes one dense vector or one scalar."""
    last = blocks_in(site.node)[-1]
    is_dense = not draft.analysis.target(last).layout
    return is_dense and _shared(site, draft) == [last] and len(last.target.subscripts) < 2


def _is_by_rows(site: Site, draft: Draft) -> bool:
    """Whether it runs through sparse rows, multiplies no dense matrices, and reduces into no thin result."""
    context, row, blocks = draft.state.context, site.loop.axis.variable, blocks_in(site.node)
    is_by_row = any(
        row in nodes.variables_of(path.steps[0].subscript) for path in draft.analysis.paths(site.node)
    )
    keeps_threads = all(
        block.target.subscripts[1:] or row in block.target.plain for block in _shared(site, draft)
    )
    return is_by_row and keeps_threads and not any(_has_tiles(block, context) for block in blocks)


def _has_tiles(block: Block, context: Context) -> bool:
    """Whether two factors each have a dense index that the other lacks, and so gain from tiles of rows."""
    sparse = sparse_indices(context.support(block.value), context)
    dense = [set(nodes.free_indices(access)) - sparse for access in block.accesses]
    return any(a - b and b - a for a, b in combinations(dense, 2))


def _are_related(a: Site, b: Site, draft: Draft) -> bool:
    extents, places = draft.state.context.extents, draft.analysis.places_in
    ours, theirs = ([extents[root] for root in site.loop.axis.roots] for site in (a, b))
    shares = any(draft.tensors[name].shape for name in used(a.node) & used(b.node))
    return ours == theirs and places(a) == places(b) and (shares or places(a) != {()})


def _in_strips(nest: Nest) -> tuple[list[Step], LoopName, str]:
    """The steps that cut a nest into strips, the loop over those, and the block inside it."""
    loop, name = nest.site.loops()[0], nest.block.name
    size = min(_LONGEST_STRIP, int(axis_length(loop.axis, nest.draft.estimator)) // _LEAST_STRIPS)
    in_strips, strips, _ = nest.split(loop, size)
    if nest.block.target.subscripts:
        return [in_strips], strips, name
    partials = numbered(f"{name}_rf", nest.draft.tensors)
    return [in_strips, rfactor(strips)], LoopName(strips.name, partials), partials
