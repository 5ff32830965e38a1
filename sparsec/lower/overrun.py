"""How far a vector loop over entries may run past its end.

The entries that follow a segment are as valid as its own. So a short last vector can be computed
whole and masked, which spares the branches of a scalar remainder.
"""

from sparsec.analysis.domains import Traversal
from sparsec.analysis.paths import AccessPath
from sparsec.analysis.storage import Buffer
from sparsec.ir import loops as ir
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.axes import Axis, Entries, Part
from sparsec.ir.blocks.nodes import Loop, Node, Site, blocks_in
from sparsec.ir.blocks.plan import Block
from sparsec.ir.blocks.tensors import Scratch, Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Apply
from sparsec.lower import ranges
from sparsec.lower.scope import Scope


def reach(scope: Scope, site: Site, sole: Traversal | None) -> ir.Expr | None:
    """The counter of the loop at `site` may safely take any value below this."""
    axis, origin = site.loop.axis, ir.index(0)
    if scope.unit.grid:
        return None
    if isinstance(axis, Part) and not axis.is_outer and isinstance(entries := axis.split.parent, Entries):
        if len(entries.axes) > 1 or not axis.split.factor or axis.split.outer not in scope.bindings.known:
            return None
        path = ranges.driver(scope, entries)
        origin = ranges.span(scope, entries)[0] + scope.least(Affine.of(entries.variable))
    elif sole is not None and sole.is_plain:
        path = sole.path
    else:
        return None
    counts = scope.memory[path.owner].counts
    is_plain = isinstance(path.last.subscript, Affine) and path.last.subscript.plain and not path.last.part
    if not counts or not is_plain or not path.last.level.is_packed:
        return None
    if not all(map(_is_flat, site.loop.body)):
        return None
    if not all(_is_harmless(scope, site, block, path) for block in blocks_in(site.node)):
        return None
    return scope.count(path) - origin


def _is_flat(node: Node) -> bool:
    """A block, or a plain loop around one, like that which adds up an entry's partial sums."""
    if isinstance(node, Loop):
        is_plain = node == Loop(node.axis, node.body[:1], node.mode) and not node.axis.entries
        return is_plain and all(isinstance(inner, Block) for inner in node.body)
    return isinstance(node, Block)


def _holds_chunk(buffer: Buffer, access: Access, index: Variable, axis: Axis) -> bool:
    """Whether the buffer has room for a whole chunk of the entries that `axis` runs over, even a short one.

    Only a power of two is sure to be a whole number of vectors.
    """
    if not isinstance(axis, Part) or not (factor := axis.split.factor) or factor & (factor - 1):
        return False
    varying = [w for w in buffer.windows if index in nodes.variables_of(access.subscripts[w.dimension])]
    chunk = (axis.split.parent.variable, factor)
    return [(w.counter, w.size.value) for w in varying] == [chunk] and buffer.flags is None


def _is_harmless(scope: Scope, site: Site, block: Block, path: AccessPath) -> bool:
    """Whether the block stays in bounds on another segment's entry, and stores where no thread else does."""
    analysis, target = scope.analysis, scope.analysis.target(block)
    is_shared = any(loop.mode == "parallel" for loop in site.loops(len(target.scope)))
    if not isinstance(target.tensor, Temporary) or target.is_assembled or is_shared:
        return False
    index = nodes.variables_of(path.last.subscript)[0]
    if index in nodes.free_indices(block.target) and analysis.path(block.target) != path:
        return False  # another segment can repeat a coordinate of this one

    def is_safe(access: Access) -> bool:
        buffer, own = analysis.buffers[access.tensor], analysis.path(access)
        if index not in nodes.free_indices(access):
            return True
        if own in (None, path) and _holds_chunk(buffer, access, index, site.loop.axis):
            return access.dtype is not BOOL
        is_whole = all(w.size == buffer.tensor.shape[w.dimension] and not w.counter for w in buffer.windows)
        by_position = own == path and not buffer.windows and access.dtype is not BOOL and buffer.flags is None
        is_everywhere = own is None and is_whole and (not buffer.scope or isinstance(buffer.tensor, Scratch))
        return by_position or is_everywhere

    every = list(nodes.walk(*block.expressions))
    calls_user = any(isinstance(node, Apply) and node.operator.code for node in every)
    return all(map(is_safe, block.accesses)) and not calls_user
