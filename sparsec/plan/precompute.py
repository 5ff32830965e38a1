"""Gives a part of a block's expression a temporary of its own.

With `T[j] = B[j,k] * x[k]`, the block `y[i] += A[i,j] * B[j,k] * x[k]` becomes

    T[j] += B[j,k] * x[k]
    y[i] += A[i,j] * T[j]
"""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable, in_sequence
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.extraction import detached


@frozen(slots=True)
class Subexpression:
    """`value` is a node of `block`, or some of its factors. It is summed over what `target` leaves out."""

    block: str
    target: Access
    value: Expr

    def __str__(self) -> str:
        return f"{show(self.target)} = {show(self.value, casts=False)}"


def factors_of(block: Block, context: Context) -> Product:
    """What can be taken out of the block's sum. Besides its own conditions, those that it implies can."""
    if block.monoid not in (None, algebra.SUM):
        return Product()
    whole = product_of(block.value)
    implied = context.support(block.value).required
    return replace(whole, conditions=tuple(dict.fromkeys([*whole.conditions, *implied])))


def precompute(plan: Plan, part: Subexpression) -> Plan:
    context, block = plan.context.copy(), plan.block(part.block)
    assert block is not None
    indices = nodes.free_indices(part.target)
    recurrence = context.recurrence_in(part.value, block.sequences)
    steps = [i for i in in_sequence({*recurrence, *nodes.free_indices(part.value)}) if i not in indices]
    has_gaps = _can_be_absent(part.value, [*steps, *indices], context)
    temporary = context.temporary(part.target.tensor, [*steps, *indices], part.value.dtype, has_gaps)
    context.update(temporary.tensor, recurrence=recurrence)
    summed = [i for i in nodes.free_indices(part.value) if i not in temporary.plain]
    rest = factors_of(block, context).without(product_of(part.value))
    there = context.guard(temporary, part.value)
    read = nodes.apply(algebra.WITHIN, temporary, there) if there else temporary
    if rest is not None:
        consumer = _with_factor(block, read, rest, product_of(part.value), summed)
    elif summed:
        raise ScheduleError(f"this is not a factor of a sum, so {temporary.tensor} must keep all its indices")
    else:
        consumer = replace(block, value=nodes.replaced(block.value, part.value, read))
    producer = Block(temporary.tensor, temporary, part.value, algebra.SUM if summed else None)
    producer = replace(detached(producer, block.sequences, context), init=producer.identity)
    return plan.replacing({block: [producer, consumer]}, context)


def _can_be_absent(value: Expr, kept: Sequence[Variable], context: Context) -> bool:
    """Whether `value`, summed over all but the indices `kept`, can be. A matrix may have no empty row."""
    present = context.support(value)
    match list(present.atoms()):
        case [Stored(access)] if access.is_plain and {*access.plain, *kept} >= set(nodes.free_indices(value)):
            source = context.inputs.get(access.tensor)
            own = [index for index in kept if index in access.plain]
            return not source or not any(own == [access.plain[d]] for d in source.traits.full)
    return not present.always


def _with_factor(
    block: Block, temporary: Expr, rest: Product, taken: Product, summed: list[Variable]
) -> Block:
    """`block`, with `temporary` in place of the factors `taken`. Masks stay wherever they still can."""
    lost = [mask for mask in taken.conditions if not set(summed).isdisjoint(nodes.free_indices(mask))]
    masks = tuple(mask for mask in product_of(block.value).conditions if mask not in lost)
    outer = Product((*rest.factors, temporary), rest.denominators, masks)
    if stuck := [index for index in summed if index in nodes.free_indices(block.target, *outer.parts)]:
        raise ScheduleError(f"{stuck[0]} is used outside this product, so the temporary must keep it")
    consumer = replace(block, value=outer.expression(block.value.dtype))
    is_done = block.init == block.identity and block.target.is_plain
    reduces = set(consumer.indices) != set(block.target.plain)
    return replace(consumer, monoid=None) if is_done and not reduces else consumer
