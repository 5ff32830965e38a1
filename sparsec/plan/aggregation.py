"""Scatters the factors of a product before they are multiplied, where groups are fewer than their members.

The block `C[g[i],k] += A[i,j] * B[j,k]` becomes

    C_grouped[g[i],j] += A[i,j]
    C[c,k] += C_grouped[c,j] * B[j,k]
"""

from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.blocks.plan import Block, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Gather
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.extraction import detached


def _sides(block: Block, dimension: int) -> tuple[Gather, Product, Product] | None:
    """The target's subscript from data in this dimension, the parts that use its indices, and the rest."""
    subscripts = block.target.subscripts
    groups = subscripts[dimension] if dimension < len(subscripts) else None
    if not isinstance(groups, Gather) or block.monoid is not algebra.SUM or block.sequences:
        return None
    members = nodes.variables_of(groups)
    inner, outer = product_of(block.value).separated(members)
    elsewhere = nodes.variables_of(*subscripts[:dimension], *subscripts[dimension + 1 :])
    # A condition that stayed outside might be what keeps the subscript in range.
    is_apart = set(members).isdisjoint(elsewhere) and not outer.conditions
    return (groups, inner, outer) if is_apart and inner.factors and outer.factors else None


def aggregable(block: Block) -> list[int]:
    """The dimensions of its target that `aggregate` takes."""
    return [dimension for dimension in range(len(block.target.subscripts)) if _sides(block, dimension)]


def aggregate(plan: Plan, name: str, dimension: int) -> Plan:
    block, context = plan.block(name), plan.context.copy()
    if block is None or (sides := _sides(block, dimension)) is None:
        raise ScheduleError(
            f"{name} is not a sum of products that is scattered along dimension {dimension}, outside scans, "
            "by indices that all its conditions use, and that some factor and its other subscripts do not"
        )
    (groups, inner, outer), dtype = sides, block.value.dtype
    group = context.distinct("c", groups.extent, [index.name for index in block.indices])
    subscripts = list(block.target.subscripts)
    subscripts[dimension] = Affine.of(group)
    target = replace(block.target, subscripts=tuple(subscripts))
    needed = nodes.free_indices(target, *outer.parts)
    kept = [index for index in nodes.free_indices(*inner.parts) if index in needed]
    # A group without members is absent, so that it meets no infinite factor.
    read = context.temporary(f"{name}_grouped", [group, *kept], dtype, has_gaps=True)
    written = replace(read, subscripts=(groups, *read.subscripts[1:]))
    producer = detached(Block(read.tensor, written, inner.expression(dtype), algebra.SUM), (), context)
    consumer = replace(block, target=target, value=(Product((read,)) * outer).expression(dtype))
    if consumer.is_plain_sum and not consumer.summed:
        consumer = replace(consumer, monoid=None)
    return plan.replacing({block: [replace(producer, init=producer.identity), consumer]}, context)
