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


def _obstacle(block: Block, dimension: int) -> str | None:
    subscripts = block.target.subscripts
    if dimension >= len(subscripts) or not isinstance(subscripts[dimension], Gather):
        return f"its target has no subscript from data in dimension {dimension}"
    if block.monoid is not algebra.SUM or block.sequences:
        return "it is no sum outside scans and recurrences"
    members = nodes.variables_of(subscripts[dimension])
    inner, outer = product_of(block.value).separated(members)
    if not set(members).isdisjoint(nodes.variables_of(*subscripts[:dimension], *subscripts[dimension + 1 :])):
        return "another subscript of its target has an index of that one"
    if outer.conditions:  # which might be what keeps the subscript in range
        return "one of its conditions has no index of that subscript"
    if not (inner.factors and outer.factors):
        return "some factors must use that subscript's indices, and some not"
    return None


def aggregable(block: Block) -> list[int]:
    """The dimensions of its target that `aggregate` takes."""
    return [dimension for dimension in range(len(block.target.subscripts)) if not _obstacle(block, dimension)]


def aggregate(plan: Plan, name: str, dimension: int) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if obstacle := _obstacle(block, dimension):
        raise ScheduleError(f"{name} cannot be summed by group: {obstacle}")
    groups, dtype = block.target.subscripts[dimension], block.value.dtype
    assert isinstance(groups, Gather)
    inner, outer = product_of(block.value).separated(nodes.variables_of(groups))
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
