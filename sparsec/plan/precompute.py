"""Gives a part of a block's expression a temporary of its own.

With `T[j] = B[j,k] * x[k]`, the block `y[i] += A[i,j] * B[j,k] * x[k]` becomes

    T[j] += B[j,k] * x[k]
    y[i] += A[i,j] * T[j]

A subscript from data makes the temporary a table over all its values. With `T[s[e]] = X[s[e],f] * w[f]`,

    T[g] += X[g,f] * w[f]
    y[e] = T[s[e]]
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, in_sequence
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Gather, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.extraction import detached


@frozen(slots=True)
class Subexpression:
    """`value` is some factors of `block`; or a node, perhaps under masks that the block implies.

    It is summed over what `target` leaves out.
    """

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
    context, block = plan.context.copy(), plan.named(part.block)
    keys = _keys(part, block, context)
    value, indices = keyed(part.value, keys), nodes.free_indices(keyed(part.target, keys))
    if loose := [i for i in nodes.variables_of(*keys) if i in nodes.free_indices(value) and i not in indices]:
        raise ScheduleError(
            f"the right side may use {loose[0]} only in the left side's subscripts, "
            "and each of those for dimensions of one length"
        )
    recurrence = context.recurrence_in(value, block.sequences)
    steps = [i for i in in_sequence({*recurrence, *nodes.free_indices(value)}) if i not in indices]
    has_gaps = _can_be_absent(value, [*steps, *indices], context)
    temporary = context.temporary(part.target.tensor, [*steps, *indices], value.dtype, has_gaps)
    context.update(temporary.tensor, recurrence=recurrence)
    summed = [i for i in nodes.free_indices(value) if i not in temporary.plain]
    rest = factors_of(block, context).without(product_of(part.value))
    there = context.guard(temporary, value)
    whole = nodes.apply(algebra.WITHIN, temporary, there) if there else temporary
    read = nodes.substitute(whole, {key: gather for gather, key in keys.items()})
    if rest is not None:
        consumer = _with_factor(block, read, rest, product_of(part.value), summed)
    elif summed:
        raise ScheduleError(f"this is not a factor of a sum, so {temporary.tensor} must keep all its indices")
    else:
        node = part.value if part.value in nodes.walk(block.value) else nodes.split_where(part.value)[0]
        consumer = replace(block, value=nodes.replaced(block.value, node, read))
    producer = Block(temporary.tensor, temporary, value, algebra.SUM if summed else None)
    producer = replace(detached(producer, block.sequences, context), init=producer.identity)
    return plan.replacing({block: [producer, consumer]}, context)


def _keys(part: Subexpression, block: Block, context: Context) -> dict[Gather, Variable]:
    """An index over all the values of each subscript from data that the target of `part` has."""
    taken = [index.name for index in block.indices]
    keys = {gather: context.distinct("g", gather.extent, taken) for gather in gathers_in(part.target)}
    if keys and block.sequences:
        raise ScheduleError("inside a scan or a recurrence, the left side takes no subscript from data")
    return keys


def keyed(node: Expr, keys: Mapping[Gather, Variable]) -> Expr:
    """`node` with an index in the place of each of these subscripts."""
    if not isinstance(node, Access):
        return nodes.map_children(node, partial(keyed, keys=keys)) if keys else node
    own = (Affine.of(keys[s]) if isinstance(s, Gather) and s in keys else s for s in node.subscripts)
    return replace(node, subscripts=tuple(own))


def gathers_in(node: Expr) -> list[Gather]:
    """The subscripts from data, less those that only serve to read others."""
    if isinstance(node, Access):
        return [subscript for subscript in node.subscripts if isinstance(subscript, Gather)]
    return list(dict.fromkeys(gather for child in nodes.children(node) for gather in gathers_in(child)))


def table_of(value: Expr, summed: Collection[Variable] = ()) -> tuple[list[Gather], list[Variable]]:
    """The subscripts from data in `value` that no `summed` index moves, and its indices outside of those."""
    gathers = [
        gather for gather in gathers_in(value) if not any(i in summed for i in nodes.variables_of(gather))
    ]
    keys = {gather: Variable("g") for gather in gathers}
    return gathers, [index for index in nodes.free_indices(keyed(value, keys)) if index not in keys.values()]


def _can_be_absent(value: Expr, kept: Sequence[Variable], context: Context) -> bool:
    """Whether `value`, summed over all but the indices `kept`, can be. A matrix may have no empty row."""
    present = context.support(value)
    match list(present.atoms()):
        case [Stored(access)] if access.is_plain and {*access.plain, *kept} >= set(nodes.free_indices(value)):
            source = context.input(access.tensor) if context.spans(access) else None
            own = [index for index in kept if index in access.plain]
            return not source or not any(own == [access.plain[d]] for d in source.traits.full)
    return not present.always


def _with_factor(
    block: Block, temporary: Expr, rest: Product, taken: Product, summed: list[Variable]
) -> Block:
    """`block`, with `temporary` in place of the factors `taken`. Masks stay wherever they still can."""
    lost = [mask for mask in taken.conditions if not set(summed).isdisjoint(nodes.free_indices(mask))]
    # A temporary that sums nothing is absent where its tests fail. So a sum need not repeat one that reads a
    # matrix, which it would have to merge with the temporary.
    tests = (
        mask for mask in taken.conditions if block.summed and not summed and not isinstance(mask, Stored)
    )
    lost += (test for test in tests if any(len(read.subscripts) > 1 for read in nodes.accesses(test)))
    masks = tuple(mask for mask in product_of(block.value).conditions if mask not in lost)
    outer = Product((*rest.factors, temporary), rest.denominators, masks)
    if stuck := [index for index in summed if index in nodes.free_indices(block.target, *outer.parts)]:
        raise ScheduleError(f"{stuck[0]} is used outside this product, so the temporary must keep it")
    consumer = replace(block, value=outer.expression(block.value.dtype))
    is_done = block.init == block.identity and block.target.is_plain
    reduces = set(consumer.indices) != set(block.target.plain)
    return replace(consumer, monoid=None) if is_done and not reduces else consumer
