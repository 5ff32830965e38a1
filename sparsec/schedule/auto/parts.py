"""The parts of a block that rules propose to `precompute`."""

from collections.abc import Collection, Iterable

from sparsec.ir.affine import Variable, numbered
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Stored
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
    return part_of(block, role, sorted(indices, key=order.index), value, context)


def masks_on(indices: Collection[Variable], value: Expr, context: Context) -> tuple[Stored, ...]:
    """The patterns over `indices` outside which `value` is absent."""
    stored = (atom for atom in context.support(value).required if isinstance(atom, Stored))
    return tuple(a for a in stored if a.access.subscripts and set(nodes.free_indices(a)) <= set(indices))
