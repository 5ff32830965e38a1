"""How a tensor is written follows from the final order of its loops."""

from collections.abc import Container, Sequence
from dataclasses import replace
from enum import Enum

from sparsec.analysis import regions
from sparsec.analysis.domains import Analysis
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Buffer
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Bindings, Entries, Index, Part
from sparsec.ir.blocks.nodes import Loop, Site, blocks_in, written
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Ranked
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply, Expr, Stored, Subscript

_NO_ARITHMETIC = (
    *algebra.CONDITIONAL,
    *algebra.UNWRITTEN,
    algebra.MAXIMUM,
    algebra.MINIMUM,
    algebra.NEGATIVE,
)


class Assembly(Enum):
    """The ways to write a tensor, in the words of `explain`."""

    DENSE = "dense"
    PATTERN = "on an operand's pattern"
    APPEND = "appended in order"
    COUNT = "counted, and filled in place"
    WORKSPACE = "through a row workspace"
    SORT = "appended, and sorted row by row"
    BLOCK_APPEND = "appended in order, block by block"
    BLOCK_DEAL = "counted, and dealt into rows of blocks"
    BLOCK_WORKSPACE = "through a workspace for a row of blocks"
    DEAL = "counted, and dealt into rows"
    DEAL_AND_MERGE = "counted, dealt into rows, and sorted row by row"
    COLLECT = "collected and sorted"


@frozen(slots=True)
class Strategy:
    """Depths count the nodes above the block that writes the tensor.

    The node at `row_depth` produces one row, that is, everything under one position of the last
    level but one. The node at `element_depth` produces one entry.
    """

    kind: Assembly
    row_depth: int | None = None
    element_depth: int | None = None
    counts_rows: bool = False  # rows are dense, so their lengths give the positions and no more is stored

    @property
    def takes_any_order(self) -> bool:
        return self.kind in (Assembly.DEAL, Assembly.BLOCK_DEAL, Assembly.DEAL_AND_MERGE, Assembly.COLLECT)

    @property
    def sorts_entries(self) -> bool:
        """Whether it puts single entries in order, which a known pattern would spare."""
        return self.kind in (Assembly.WORKSPACE, Assembly.SORT, Assembly.DEAL_AND_MERGE, Assembly.COLLECT)

    def __str__(self) -> str:
        return self.kind.value


def strategy(tensor: str, analysis: Analysis) -> Strategy:
    buffer = analysis.buffers[tensor]
    if not buffer.is_assembled or buffer.layout is None:
        return Strategy(Assembly.PATTERN if buffer.layout else Assembly.DENSE)
    site, slots, start = analysis.writers[tensor], buffer.layout.slots, len(buffer.scope)
    parallel = [len(outer.above) for outer in site.loop_sites(start) if outer.loop.mode == "parallel"]
    if any(site.loops(start, depth) for depth in parallel):
        return Strategy(Assembly.COLLECT)
    # The coordinates of a raw operand come in no order, so they are no better than ones that are gathered.
    reads = (access for block in blocks_in(site.ancestor(start).node) for access in block.reads)
    unordered = analysis.unordered(reads)
    if buffer.layout.is_blocked:
        return _of_blocks(site, unordered, analysis)
    indices: list[Variable | None] = []
    for slot in slots:
        indices.append(_rises_with(site.block.target.subscripts[slot.dimension], indices))
    indices = [None if index in unordered else index for index in indices]
    depths = _in_order(site, start, indices, buffer.bindings)
    row = depths[len(slots) - 1] if len(depths) >= len(slots) else None
    if row is not None and indices[-1] not in indices[:-1] and indices[-1] in site.bindings(row).known:
        row = None  # a fused loop runs across rows, so no node produces just one
    whole_rows = row is not None and all(depth < row for depth in parallel)
    regular = buffer.layout.has_dense_rows
    if len(depths) > len(slots) and all(depth < depths[-1] for depth in parallel):
        is_counted = parallel == [start] and start not in (row, depths[-1]) and not buffer.tensor.rows
        is_counted = is_counted and _copies_segments(site, analysis)
        kind = Assembly.COUNT if is_counted and _can_rehearse(site, analysis) else Assembly.APPEND
        return Strategy(kind, row if whole_rows else None, depths[-1], regular and whole_rows)
    if whole_rows and not unordered and _columns_ascend(site, analysis):
        return Strategy(Assembly.APPEND, row, len(site.above), regular)
    has_workspace = not analysis.context.is_huge(buffer.tensor.shape[slots[-1].dimension])
    if whole_rows and has_workspace:
        is_shortlisted = isinstance(buffer.tensor, Ranked)  # so most of a row is never put in order
        if row == len(site.above) - 1 and _ends_in_segment(site, analysis) and not is_shortlisted:
            return Strategy(Assembly.SORT, row, len(site.above), regular)
        return Strategy(Assembly.WORKSPACE, row, None, regular)
    is_matrix = len(slots) == 2 and not analysis.context.is_huge(buffer.tensor.shape[slots[0].dimension])
    # Dealing takes a tally for every row, which a temporary that holds a few at a time would not repay.
    is_whole = all(loop.is_sequential for loop in site.loops(0, start))
    if ((is_matrix and is_whole) or (regular and len(slots) > 1)) and _can_rehearse(site, analysis):
        if not unordered and _columns_ascend(site, analysis):
            return Strategy(Assembly.DEAL, counts_rows=regular)
        if has_workspace:
            return Strategy(Assembly.DEAL_AND_MERGE, counts_rows=regular)
    return Strategy(Assembly.COLLECT)


def _rises_with(subscript: Subscript, fixed: Container[Variable | None]) -> Variable | None:
    """The index whose order is that of the subscript, as `j` is for `i + 2*j + 5` once `i` is `fixed`."""
    if not isinstance(subscript, Affine):
        return None
    moving = [index for index in subscript.variables if index not in fixed] or subscript.variables
    return moving[0] if len(moving) == 1 and subscript.coefficient(moving[0]) > 0 else None


def _of_blocks(site: Site, unordered: set[Variable], analysis: Analysis) -> Strategy:
    """For a blocked target. Blocks are assembled whole if the outermost loops run over them."""
    buffer = analysis.target(site.block)
    path, start = buffer.path(site.block.target), len(buffer.scope)
    if path is None or not _has_whole_blocks(site.block, buffer, analysis):
        return Strategy(Assembly.COLLECT)
    axes = (node.axis if isinstance(node, Loop) else None for node in site.above[start : start + 2])
    loops = [axis.variable if axis and unordered.isdisjoint(axis.roots) else False for axis in axes]
    row, column = (step.half(site.bindings()) for step in path.steps[:2])
    depth = _depth_of_blocks(site, analysis)
    is_once = depth == start + 2
    if loops == [row, column] and is_once:
        return Strategy(Assembly.BLOCK_APPEND, start + 1, depth, True)
    if loops[:1] == [row]:
        return Strategy(Assembly.BLOCK_WORKSPACE, start + 1, depth, True)
    is_whole = all(loop.is_sequential for loop in site.loops(0, start))
    if loops == [column, row] and is_once and is_whole and _can_rehearse(site, analysis):
        return Strategy(Assembly.BLOCK_DEAL, None, depth, True)
    return Strategy(Assembly.COLLECT)


def _has_whole_blocks(block: Block, buffer: Buffer, analysis: Analysis) -> bool:
    """Whether the target is compressed rows of dense blocks, each of which can start as zeros."""
    assert buffer.layout is not None
    outer, inner = Format(buffer.layout.slots[:2]), buffer.layout.slots[2:]
    fits = outer.has_dense_rows and all(slot.level.is_dense and slot.part == "%" for slot in inner)
    is_huge = analysis.context.is_huge(buffer.tensor.shape[outer.slots[-1].dimension])
    is_sum = block.monoid and block.monoid.ignores_zero(block.target.dtype)
    # Added to +0.0, a copied -0.0 would lose its sign. Only a block without padding can start as -0.0.
    is_sum = is_sum and (not isinstance(block.value, Access) or copies_blocks(block, analysis))
    return fits and (block.monoid is None or bool(is_sum)) and not is_huge


def copies_blocks(block: Block, analysis: Analysis) -> bool:
    """Whether it copies a tensor that has the blocks of its target, and so fills each one that it touches."""
    source, context = block.value, analysis.context
    is_alike = isinstance(source, Access) and source.subscripts == block.target.subscripts
    return is_alike and all(context[read].layout == context[block.target].layout for read in block.reads)


def _depth_of_blocks(site: Site, analysis: Analysis) -> int | None:
    """Of the loops that fill one block of the target, if outer loops and patterns decide that it exists."""
    target = analysis.path(site.block.target)
    paths = [
        target and target.prefix(2),
        *analysis.presence(analysis.context.support(site.block.value)).atoms(),
    ]
    for depth in range(analysis.depth(site.block) + 1, len(site.above)):
        if all(isinstance(path, AccessPath) and path.known(site.bindings(depth)) == path for path in paths):
            return depth
    return None


def _ends_in_segment(site: Site, analysis: Analysis) -> bool:
    """Whether the innermost loop runs through stored entries, so that a list of its terms is no longer."""
    last = site.ancestor(len(site.above) - 1)
    return isinstance(last.node, Loop) and analysis.domain(last).kind == "segment"


def _copies_segments(site: Site, analysis: Analysis) -> bool:
    """Whether each entry of the innermost loop's segment gives one, so that its bounds count them.

    A segment that is assembled on the way has no bounds until all the work is done.
    """
    match list(analysis.presence(analysis.context.support(site.block.value)).atoms()):
        case [AccessPath(owner)] if not site.block.summed and _ends_in_segment(site, analysis):
            return owner not in written(site.ancestor(analysis.depth(site.block)).node)
    return False


def _can_rehearse(site: Site, analysis: Analysis) -> bool:
    """Whether the nest around `site` can run twice, and is sure to produce the same entries both times."""
    top = site.ancestor(analysis.depth(site.block))
    changing, blocks = written(top.node), blocks_in(top.node)
    tests = [atom for block in blocks for atom in analysis.context.support(block.value).atoms()]
    subscripts = (index for block in blocks for access in block.accesses for index in nodes.children(access))

    def is_rounded(node: Expr) -> bool:
        if isinstance(node, Apply):
            return _may_round_two_ways(node)
        return isinstance(node, Access) and node.dtype.is_inexact and node.tensor in changing

    deciding = nodes.walk(*(test for test in tests if not isinstance(test, Stored)), *subscripts)
    is_alone = all(analysis.is_private(name, top.address) for name in changing - {site.block.writes})
    is_once = not any(loop.is_sequential for loop in site.loops(len(top.above)))
    return is_alone and is_once and isinstance(top.node, Loop) and not any(map(is_rounded, deciding))


def _may_round_two_ways(node: Apply) -> bool:
    """Whether two copies of it may differ. The C compiler is free to contract a product with a sum."""
    operator, sums = node.operator, (algebra.ADD, algebra.SUBTRACT)
    if operator.code or not node.dtype.is_inexact or operator in _NO_ARITHMETIC:
        return bool(operator.code)
    if operator in sums:
        parts = (part for part in nodes.walk(node) if isinstance(part, Apply) and part.dtype.is_inexact)
        return any(part.operator not in (*sums, *_NO_ARITHMETIC) for part in parts)
    is_one_instruction = operator in (algebra.MULTIPLY, algebra.DIVIDE) and node.dtype.is_real
    return not is_one_instruction and (operator.arity > 1 or operator.is_costly)


def _columns_ascend(site: Site, analysis: Analysis) -> bool:
    """Whether the entries that go to any one row come in order, each once, as those of a transpose do.

    For `R[2*i + p, 2*j + q]` in the loops i, j, p, q, the row fixes i and p. The others, j and q,
    are the digits of the column, with the most significant outermost.
    """
    buffer, target = analysis.target(site.block), site.block.target
    assert buffer.layout is not None
    *rows, column = (target.subscripts[dimension] for dimension in buffer.layout.dimensions)
    fixed = regions.distinguishing(replace(target, subscripts=tuple(rows)), analysis.context)
    told = regions.distinguishing(replace(target, subscripts=(column,)), analysis.context)
    digits = [_digits(loop.axis) for loop in site.loops(len(buffer.scope))]
    moving = [(name, part) for names, part in digits for name in names if name not in fixed]
    if not isinstance(column, Affine) or not all(name in told for name, _ in moving):
        return False
    places = [(-column.coefficient(name), part) for name, part in moving if name]
    return places == sorted(places) and all(place < 0 for place, _ in places)


def _in_order(site: Site, depth: int, indices: Sequence[Variable | None], bindings: Bindings) -> list[int]:
    """For each prefix of `indices` that the outer loops run through in ascending order, the depth
    beneath it.
    """
    depths = [depth]
    for number, index in enumerate(indices):
        last: tuple[bool, ...] | None = None
        while index is not None and index not in bindings.known and depth < len(site.above):
            node = site.above[depth]
            if isinstance(node, Loop):
                names, digits = _digits(node.axis)
                is_next = names == list(indices[number : number + len(names)])
                if not is_next or (last is not None and digits <= last):
                    return depths
                bindings, last = bindings.bind(node.axis), digits
            depth += 1
        is_single = number > 0 and depth == len(site.above)  # no loop is left, so its parent has one entry
        if index not in bindings.known and not is_single:
            break
        depths.append(depth)
    return depths


def _digits(axis: Axis) -> tuple[list[Variable | None], tuple[bool, ...]]:
    """The indices that an axis enumerates, and for each split that led to it, whether it is the inner half.

    Loops run through an index in order if these tuples ascend, as the digits of a number do.
    """
    if isinstance(axis, Part):
        names, digits = _digits(axis.split.parent)
        return names, (*digits, not axis.is_outer)
    if isinstance(axis, Index):
        return [axis.variable], ()
    inner = [_digits(parent) for parent in axis.parents]
    return [None if digits else name for names, digits in inner for name in names], ()


def border_index(site: Site, block: Block, analysis: Analysis) -> Variable | None:
    """The row index, if the loop shares out chunks of fused entries, which meet only in the rows they cut."""
    axis, bindings = site.loop.axis, site.bindings()
    begun = {*bindings.known, *bindings.splits}
    while isinstance(axis, Part) and axis.is_outer and axis.split.inner not in begun:
        axis = axis.split.parent
    if site.loop.mode != "parallel" or not block.monoid or not isinstance(axis, Entries) or not axis.axes[1:]:
        return None
    if regions.is_spatial(site.loop.axis, block.target, analysis.context):  # as with partial results
        return None
    row, buffer = axis.axes[0].variable, analysis.target(block)
    is_by_row = row in block.target.plain and block.target.is_plain
    is_sorted = not analysis.context[axis.access].is_raw
    return row if is_by_row and is_sorted and (buffer.layout is None or buffer.is_assembled) else None
