"""Accumulates a sum in double precision. In single, 2**24 + 1 is 2**24, so a long sum would stall."""

from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.ir import algebra, dtypes
from sparsec.ir.blocks.plan import Block, Plan
from sparsec.ir.dtypes import FLOAT64, DType
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr


def is_narrow_sum(block: Block) -> bool:
    return block.monoid is algebra.SUM and block.target.dtype in (DType.FLOAT32, DType.COMPLEX64)


def widen(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if not is_narrow_sum(block):
        raise ScheduleError(f"{name} is not a block that sums in float32 or complex64")
    tensor, dtype = context[block.target], dtypes.promote(block.target.dtype, FLOAT64)
    is_scatter = not block.target.is_plain and not tensor.is_state
    result = context.whole(tensor.name, block.target) if is_scatter else block.target
    wide = context.temporary(f"{name}_wide", nodes.free_indices(result), dtype, tensor.has_gaps)

    context.update(wide.tensor, recurrence=tensor.recurrence, rows=tensor.rows)

    def cast(value: Expr) -> Expr:
        body, conditions = nodes.split_where(value)
        return nodes.where(nodes.cast(body, dtype), *conditions)

    def widened(old: Block) -> Block:
        target = replace(wide, subscripts=old.target.subscripts) if is_scatter else wide
        init, own = old.init and cast(old.init), wide.tensor + old.name.removeprefix(name)
        return replace(old, name=own, target=target, value=cast(old.value), init=init)

    starts = [other for other in plan.blocks if other.role == "init" and other.writes == tensor.name]
    rounded = Block(
        name, result, nodes.cast(wide, result.dtype), None, block.identity, block.role, block.inside
    )
    total = replace(widened(block), inside=None if is_scatter else name)
    changes = {start: [widened(start)] for start in starts}
    changes[block] = [context.fresh(total), rounded]
    return plan.replacing(changes, context)
