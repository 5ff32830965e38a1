"""The parts of a block that rules propose to `precompute`."""

from collections.abc import Collection, Iterable

from sparsec.ir.affine import Variable, numbered
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Stored
from sparsec.ir.target import LEAST_LANES
from sparsec.plan.precompute import Subexpression


def part_of(
    block: Block, role: str, indices: Iterable[Variable], value: Expr, context: Context
) -> Subexpression:
    """`value` for a temporary that is named after `block`, which is how the printed step finds it again."""
    name = numbered(f"{block.name}_{role}", context.tensors)
    return Subexpression(block.name, nodes.access_of(name, indices), value)


def part_in_rows(
    block: Block, role: str, indices: Iterable[Variable], value: Expr, context: Context
) -> Subexpression:
    """Sparse indices pick its rows, and the last ones of the block's target run along those."""
    sparse = (access for access in nodes.accesses(value, block.value) if access.tensor in context.sparse)
    summed = (index for index in nodes.free_indices(value) if index not in block.target.variables)
    long = (index for index in block.indices if context.extents[index].value is None)
    order = *nodes.free_indices(*sparse), *long, *summed, *block.target.variables
    ordered = sorted(indices, key=order.index)
    if ordered[1:] and _is_better_row(ordered[-2], ordered[-1], value, context):
        ordered[-2:] = ordered[-1], ordered[-2]
    return part_of(block, role, ordered, value, context)


def _is_better_row(index: Variable, last: Variable, value: Expr, context: Context) -> bool:
    """Whether `last` would leave vectors empty, and picks rows of a factor along which `index` runs."""
    length, short = (context.extents[own].value or 0 for own in (index, last))
    picks_rows = any(last in read.plain and read.plain[-1] is index for read in nodes.accesses(value))
    return 0 < short < min(length, 2 * LEAST_LANES) and picks_rows


def masks_on(indices: Collection[Variable], value: Expr, context: Context) -> tuple[Stored, ...]:
    """The patterns over `indices` outside which `value` is absent."""
    stored = (atom for atom in context.support(value).required if isinstance(atom, Stored))
    return tuple(a for a in stored if a.access.subscripts and set(nodes.free_indices(a)) <= set(indices))
