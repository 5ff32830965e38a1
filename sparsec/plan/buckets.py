"""Rewrites a sum along the rows of a matrix as one sum for each bucket of rows, and one for the rest.

With buckets of width 1 and 4, `y[i] += A[i,j] * x[j]` becomes

    y_ell1[i] += A_ell1[i,k] * x[A_ell1_columns[i,k]]
    y_ell4[i] += A_ell4[i,k] * x[A_ell4_columns[i,k]] where A_ell4_columns[i,k] >= 0
    y_rest[i] += A_rest[i,j] * x[j]
    y[i] = y_ell1[i] + y_ell4[i] + y_rest[i]

The loops over `k` have constant extents, so they can be unrolled or tensorized.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.formats.buckets import BUCKET_FORMAT, REST, Buckets, components_of
from sparsec.formats.format import csf
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Input
from sparsec.ir.dtypes import INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Gather, Stored
from sparsec.plan.components import Components


def bucketable(block: Block, context: Context) -> tuple[Access, int] | None:
    """The first matrix along whose rows `block` sums, and the dimension that numbers those."""
    if block.monoid is not algebra.SUM or context[block.target].rows or context[block.target].recurrence:
        return None
    required, kept = context.support(block.value).required, nodes.free_indices(block.target)
    for access in (atom.access for atom in required if isinstance(atom, Stored)):
        tensor, indices = context[access], nodes.free_indices(access)
        is_operand = isinstance(tensor, Input) and not tensor.source.component and access.is_plain
        rows = [dimension for dimension, index in enumerate(indices) if index in kept]
        if not is_operand or len(access.plain) != 2 or len(rows) != 1 or not context.spans(access):
            continue
        column = indices[1 - rows[0]]
        others = (read for read in block.reads if read != access and column in nodes.free_indices(read))
        is_own = set(indices) <= set(block.own_indices) and nodes.takes_gather(block.value, column)
        if is_own and not any(context[read].has_gaps for read in others):
            return access, rows[0]
    return None


def bucket_rows(plan: Plan, name: str, widths: Sequence[int]) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (found := bucketable(block, context)) is None:
        raise ScheduleError(
            f"{name} is not a block that sums the rows of a sparse matrix operand with dense tensors, and "
            "uses its column only as a whole subscript, with no window"
        )
    kept, parts = [index for index in block.indices if index not in block.summed], list[Block]()
    for component, value in _parts(block.value, *found, tuple(sorted(set(widths))), context):
        target = context.temporary(f"{name}_{component}", kept, block.target.dtype, True)
        part = Block(target.tensor, target, value, algebra.SUM, block.identity, inside=name)
        parts.append(context.fresh(part))
    total = nodes.fold(algebra.ADD, *(nodes.access_of(p.name, kept, p.target.dtype) for p in parts))
    combined = replace(block, value=total, monoid=None if block.is_plain_sum else block.monoid)
    inner = {other: [replace(other, inside=None)] for other in plan.blocks if other.inside == name}
    return plan.replacing(inner | {block: [*parts, combined]}, context)


def _parts(
    value: Expr, matrix: Access, dimension: int, widths: tuple[int, ...], context: Context
) -> Iterator[tuple[str, Expr]]:
    """`value` with each part of `matrix` in its place."""
    operand = context.inputs[matrix.tensor]
    row, column = (nodes.free_indices(matrix)[d] for d in (dimension, 1 - dimension))
    index_type, height, breadth = operand.index_type, operand.shape[dimension], operand.shape[1 - dimension]
    declare = Components(operand, Buckets(dimension, widths, index_type), index_type, context).declare
    context.note(f"{operand.name} is divided into buckets of rows ahead of the kernel")

    def read(tensor: Input, index: Variable) -> Access:
        return nodes.access_of(tensor.name, (row, index), tensor.dtype)

    for narrower, width in zip((0, *widths), widths, strict=False):
        (own, beside), shape = components_of(width), (height, Affine.of(width))
        values, slot = (
            declare(own, operand.dtype, shape, BUCKET_FORMAT),
            context.variable(column.name, shape[1]),
        )
        place = nodes.cast(read(declare(beside, index_type, shape, BUCKET_FORMAT, values), slot), INT64)
        masks = [nodes.apply(algebra.GREATER_EQUAL, place, nodes.literal(0, INT64))] * (width > narrower + 1)
        gather = Gather(place, context.extents[column], "checked" if masks else "in range")
        part = nodes.substitute(nodes.replaced(value, matrix, read(values, slot)), {column: gather})
        yield own, nodes.where(part, *masks)
    rest = declare(REST, operand.dtype, (height, breadth), csf(2))
    yield REST, nodes.replaced(value, matrix, read(rest, column))
