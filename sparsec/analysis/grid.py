"""How one nest lies on a GPU's grid: the shape of a thread block, who holds each temporary, and barriers.

Threads along an axis that no loop around a block is bound to all reach that block. They all compute
what is private to them, and only the first of them writes anything else.
"""

from dataclasses import replace
from math import prod

from sparsec.analysis import regions
from sparsec.analysis.domains import Analysis
from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir.blocks.nodes import (
    GRID_AXES,
    Address,
    GridAxis,
    Loop,
    Site,
    blocks_in,
    loop_sites,
    read,
    sites,
    written,
)
from sparsec.ir.blocks.tensors import Shared

WARP = 32
LANES: GridAxis = "threadIdx.x"
_MOST_THREADS = 1024
_MOST_DEEP = 64  # along threadIdx.z


def is_thread(axis: str) -> bool:
    return axis.startswith("threadIdx")


@frozen
class Grid:
    """Of the nest at `top`, which is one stage."""

    top: Site
    analysis: Analysis
    bound: dict[Address, str]  # the axis of each loop that is spread over one
    sizes: dict[str, int]  # of the thread axes
    lanes: dict[str, int]  # partial results, of which each lane holds one -> the dimension that numbers them

    @property
    def inside(self) -> list[Site]:
        return [site for site in sites(self.analysis.function.body) if site.is_within(self.top.address)]

    def taken(self, address: Address, start: int = 0) -> list[str]:
        """The axes of the loops from depth `start` down to the node at `address`, and its own."""
        enclosing = (address[:n] for n in range(start + 1, len(address) + 1))
        return [self.bound[outer] for outer in enclosing if outer in self.bound]

    def free(self, address: Address) -> list[str]:
        """The axes along which all threads run the body of the node at `address` together."""
        return [axis for axis in GRID_AXES if axis in self.bound.values() and axis not in self.taken(address)]

    def is_global(self, tensor: str) -> bool:
        return self.analysis.buffers[tensor].scope[: len(self.top.address)] != self.top.address

    def is_shared(self, tensor: str) -> bool:
        """Whether the threads of a block fill this temporary together."""
        if self.is_global(tensor) or tensor in self.lanes:
            return False
        depth = len(self.analysis.buffers[tensor].scope)
        writers = (s for s in self.analysis.sites if s.block.writes == tensor)
        return any(self.taken(writer.address, depth) for writer in writers)

    def idle(self, site: Site) -> list[str]:
        """The axes along which only the first thread may run the block at `site`."""
        tensor = site.block.writes
        if self.is_global(tensor):
            return self.free(site.address)
        if not self.is_shared(tensor):
            return []
        return [axis for axis in self.free(site.address) if is_thread(axis)]

    def folded(self, site: Site) -> str | None:
        """The partial results that the loop at `site` combines, if those lie in the lanes of a warp."""
        blocks = blocks_in(site.node)
        found = [a for a in blocks[0].reads if a.tensor in self.lanes] if blocks[0].reassociates else []
        is_theirs = found and found[0].plain[self.lanes[found[0].tensor]] == site.loop.axis.variable
        return found[0].tensor if is_theirs else None

    def meets(self, address: Address, number: int) -> bool:
        """Whether threads have to meet after child `number` of the node at `address`."""
        children = [site for site in self.inside if site.address[:-1] == address]
        if len(address) < len(self.top.address) or not children:
            return False
        node = children[number].node
        others = [child.node for child in children if child.node is not node]
        clashes = written(node) & (read(*others) | written(*others)) | read(node) & written(*others)
        common = {tensor for tensor in clashes if self.is_global(tensor) or self.is_shared(tensor)}
        # Even after the last child: the next turn of the loop may write what that one read.
        if any(map(self.is_shared, common)) or (common and number < len(children) - 1):
            return self._needs_barrier(address, common)
        return self._revisits(children[number])

    def _revisits(self, site: Site) -> bool:
        """Whether a later turn of an outer loop can give another thread the elements that `site` wrote."""
        if site.address not in self.bound:
            return False
        context, loop = self.analysis.context, site.loop
        is_steady = self.analysis.domain(site).kind == "range" and not loop.axis.entries
        for block in (block for block in blocks_in(loop) if not block.atomic):
            tensor, scope = block.writes, self.analysis.depth(block)
            outer = site.loops(max(scope, len(self.top.above)))
            repeats = any(not regions.is_spatial(o.axis, block.target, context) for o in outer)
            is_by_element = set(loop.axis.roots) <= set(block.target.plain)
            is_own = is_steady and is_by_element and not self.analysis.path(block.target)
            if repeats and not is_own and scope < len(site.address) and tensor not in self.lanes:
                return self._needs_barrier(site.address[:-1], {tensor})
        return False

    def _needs_barrier(self, address: Address, tensors: set[str]) -> bool:
        free = self.free(address)
        below = {axis for at, axis in self.bound.items() if at[: len(address)] == address and at != address}
        threads, outside = [a for a in free if is_thread(a)], [a for a in self.taken(address) if is_thread(a)]
        spans_blocks = not all(map(is_thread, free if any(map(self.is_global, tensors)) else below))
        is_warp = threads == [LANES] and WARP % self.sizes[LANES] == 0
        if spans_blocks or (threads and outside and not is_warp):
            raise ScheduleError(
                f"threads that cannot wait for each other would pass {min(tensors)} between them; bind the "
                "outer loops to blocks, or move an init or a temporary out with "
                "decompose_reduction or compute_root"
            )
        return bool(threads)


def grid_of(top: Site, analysis: Analysis) -> Grid:
    context = analysis.context
    inside = (site for site in loop_sites(analysis.function.body) if site.is_within(top.address))
    marked = [site for site in inside if site.loop.mode in GRID_AXES]
    # The loops of a shared copy take whichever threads the others have, and go without the rest.
    copies = [s for s in marked if all(isinstance(context.tensors[name], Shared) for name in written(s.node))]
    own = {site.address: site.loop.mode for site in marked if site not in copies}
    loops = (site.loop for site in marked if site.address in own)
    extents: dict[str, int | None] = {loop.mode: context.extents[loop.axis.variable].value for loop in loops}
    grid = Grid(top, analysis, dict(own), _block_shape(extents), {})
    for site in copies:
        if site.loop.mode in grid.free(site.address):
            grid.bound[site.address] = site.loop.mode
    lanes = {name: d for name in written(top.node) if (d := _lane_dimension(name, grid)) is not None}
    grid = replace(grid, lanes=lanes)
    for site in [site for site in marked if grid.folded(site)]:
        del grid.bound[site.address]
    _check(grid)
    return grid


def _block_shape(extents: dict[str, int | None]) -> dict[str, int]:
    """As many threads as a loop has iterations, where that is known and fits. The loops stride otherwise."""
    sizes: dict[str, int] = {}
    for axis in sorted(filter(is_thread, extents)):
        room = min(_MOST_THREADS // prod(sizes.values()), _MOST_DEEP if axis.endswith("z") else _MOST_THREADS)
        extent = extents[axis]
        sizes[axis] = extent if extent and extent <= room else min(room, WARP if axis == LANES else 4)
    return sizes


def _lane_dimension(tensor: str, grid: Grid) -> int | None:
    """The dimension of the partial results `tensor` that the lanes of a warp number, one each."""
    analysis, width = grid.analysis, grid.sizes.get(LANES, 0)
    readers = [s for s in analysis.sites if s.block.reads_of(tensor)]
    buffer = analysis.buffers[tensor]
    is_folded = len(readers) == 1 and readers[0].block.reassociates
    if grid.is_global(tensor) or not is_folded or not width or WARP % width:
        return None
    fold, source = readers[0].above[-1], readers[0].block.reads[0]
    is_alone = isinstance(fold, Loop) and len(fold.body) == 1 and source.tensor == tensor
    if not isinstance(fold, Loop) or not is_alone or fold.axis.variable not in source.plain:
        return None
    dimension = source.plain.index(fold.axis.variable)

    def is_by_lane(writer: Site) -> bool:
        loops = (site.loop for site in writer.loop_sites(len(buffer.scope)) if site.address in grid.bound)
        wanted = (LANES, writer.block.target.plain[dimension])
        return [(loop.mode, loop.axis.variable) for loop in loops] == [wanted]

    is_whole = any((w.dimension, w.size.value, w.counter) == (dimension, width, None) for w in buffer.windows)
    writers = [s for s in analysis.sites if s.block.writes == tensor]
    is_together = LANES not in grid.taken(readers[0].address[:-2])
    return dimension if is_whole and is_together and all(map(is_by_lane, writers)) else None


def _check(grid: Grid) -> None:
    for site in (s for s in grid.analysis.sites if s.is_within(grid.top.address)):
        tensor = site.block.writes
        depth = len(grid.analysis.buffers[tensor].scope)
        if not grid.is_global(tensor) and not all(map(is_thread, grid.taken(site.address, depth))):
            raise ScheduleError(
                f"several thread blocks would fill one copy of {tensor}; move it with compute_at or "
                "compute_root"
            )
        fold = site.above[-1] if site.address[:-1] in grid.bound else None
        if not isinstance(fold, Loop) or not site.block.reassociates or site.block.atomic:
            continue
        if not regions.is_spatial(fold.axis, site.block.target, grid.analysis.context):
            raise ScheduleError(
                f"iterations of {fold.axis.name} would race on {tensor}: partial results are shuffled "
                f"only where 2, 4, 8, 16 or 32 of them are computed along {LANES}"
            )
