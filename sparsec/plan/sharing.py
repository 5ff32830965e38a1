"""Lets the readers of a temporary read another one that holds the same.

d[i] += A[i,j]                       d[i] += A[i,j]
e[k] += A[k,l]                 ->    y[i] = x[i] / d[i] + d[i]
y[i] = x[i] / d[i] + e[i]
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from sparsec.analysis.repetition import places
from sparsec.errors import ScheduleError
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Copy, Members, Temporary
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.conversions import redirect
from sparsec.plan.rewrites import without_unread


def reuse(plan: Plan, name: str, earlier: str) -> Plan:
    if (name, earlier) not in repeated(plan, (b for b in plan.blocks if b.writes in (name, earlier))):
        raise ScheduleError(
            f"{earlier} is not an earlier temporary that is computed as {name} is, outside scans and loops"
        )

    def changed(block: Block) -> Block:
        block = redirect(block, lambda read: read.tensor == name, earlier) if block.reads_of(name) else block
        return replace(block, inside=None) if block.writes == earlier else block

    return without_unread(Plan(plan.context, tuple(map(changed, plan.blocks))))


def with_reuse(plan: Plan, names: Iterable[str]) -> Plan:
    """Without those of these blocks that repeat an earlier one, or do so once those before them have gone."""
    for name in names:
        earlier = dict(repeated(plan, (block for block in plan.blocks if block.role == "helper"))).get(name)
        plan = reuse(plan, name, earlier) if earlier else plan
    return plan


def repeated(plan: Plan, among: Iterable[Block]) -> Iterator[tuple[str, str]]:
    """Each temporary that repeats an earlier one `among` these blocks, with the first of those."""
    context, writers = plan.context, Counter(block.writes for block in plan.blocks)
    overwritten = context.overwritten
    fixed = context.flags | context.frontiers | {n for n, at in places(plan.blocks, context).items() if at}
    fixed |= {name for loop in context.loops for name in loop.tensors}
    first, variables = dict[Hashable, str](), list[Variable]()
    for block in among:
        is_free = type(context[block.target]) in (Temporary, Copy, Members) and block.writes not in fixed
        is_steady = not block.sequences and overwritten.isdisjoint(read.tensor for read in block.reads)
        if is_free and is_steady and writers[block.writes] == 1:
            earlier = first.setdefault(_meaning(block, context, variables), block.writes)
            if earlier != block.writes:
                yield block.writes, earlier


def _meaning(block: Block, context: Context, variables: list[Variable]) -> Hashable:
    """Equal for blocks that differ only in names, and in the order of their factors."""

    def by_tensors(parts: tuple[Expr, ...]) -> tuple[Expr, ...]:
        return tuple(sorted(parts, key=lambda part: [access.tensor for access in nodes.accesses(part)]))

    value = block.value
    if block.is_plain_sum:
        whole = product_of(value)
        groups = whole.factors, whole.denominators, whole.conditions
        value = Product(*map(by_tensors, groups)).expression(value.dtype)
    own = nodes.free_indices(block.target, value)
    variables += (Variable("v") for _ in own[len(variables) :])
    common = replace(block, value=value).substitute(nodes.renaming(own, variables[: len(own)]))
    declared = replace(context[block.target], name="", label="")
    extents = tuple(context.extents[index] for index in own)
    return declared, extents, common.target.subscripts, common.value, common.monoid, common.init
