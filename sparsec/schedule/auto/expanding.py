"""Multiplies out the sums that then cost far less."""

from collections.abc import Callable

from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import unnarrowed
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.products import product_of, terms_of
from sparsec.ir.notation.support import pattern
from sparsec.plan.expansion import is_expandable, scatters_densely
from sparsec.plan.promotion import is_promotion
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.ordering import is_sparse_product
from sparsec.schedule.steps.blocks import expand

_WORTH_EXPANDING = 2**16  # steps
_MOST_SUMMED = 4  # indices of a term; each more takes several times as long to contract
_GROWTH = 100  # entries of a product, for each of its largest factor


def expand_sums(draft: Draft, is_chosen: Callable[[Block, Context], bool] = is_expandable) -> Draft:
    """Multiply out the sums that then cost far less. Small ones keep their form, and so their rounding."""
    cost = None
    for name in [b.name for b in reversed(draft.plan.blocks) if is_chosen(b, draft.plan.context)]:
        if not may_expand(draft.plan, name) or draft.cost([name]) < _WORTH_EXPANDING:
            continue
        through = sorted(_meeting(name, draft) | (promoted := _promoted(name, draft.plan)))
        trial = draft.after(expand(name, *through))
        if trial is None or (through and _most_summed(trial) > max(_MOST_SUMMED, _most_summed(draft))):
            continue
        cost, lower = cost or contract(draft).cost(), contract(trial).cost()
        if cost - lower > draft.share(cost, [name, *promoted]) / 2:
            draft, cost = trial, lower
    return draft


def _most_summed(draft: Draft) -> int:
    return max(len(block.summed) for block in draft.plan.blocks)


def visits_all_pairs(block: Block, context: Context) -> bool:
    is_dense = pattern(context.support(block.value)).always and not context.is_covered(block.value)
    return is_dense and is_expandable(block, context)


def _promoted(name: str, plan: Plan) -> set[str]:
    """The sparse products of integers that a block takes in a wider type. Only expansion opens those."""
    block = plan.named(name)
    casts = filter(is_promotion, product_of(unnarrowed(block.value)).factors)
    wanted, products = {access.tensor for access in nodes.accesses(*casts)}, set[str]()
    for writer in plan.blocks if wanted else ():  # and what is made of them
        if is_sparse_product(writer, plan.context) or products.intersection(a.tensor for a in writer.reads):
            products.add(writer.writes)
    for writer in reversed(plan.blocks):
        if writer.writes in wanted & products:
            wanted.update(access.tensor for access in writer.reads)
    return wanted & products


def _meeting(name: str, draft: Draft) -> set[str]:
    """The vast sparse products of which a block multiplies several, as in `(U[i,k] * U[j,k]) ** 2`.

    Their factors may meet in a far smaller one. Since a hub may also make that larger, they must be vast.
    """
    block, entries, bases = draft.plan.named(name), draft.plan_estimator().entries, []
    for factor in product_of(unnarrowed(block.value)).factors:
        bases += [nodes.children(factor)[0]] * 2 if nodes.is_call(factor, algebra.POWER) else [factor]
    each = [{term.tensor for term in terms_of(base) if isinstance(term, Access)} for base in bases]
    read = (b for b in draft.plan.blocks if any(b.writes in terms for terms in each))
    sums = (b for b in read if b.summed and b.reads and draft.plan.context[b.target].has_gaps)
    vast = {b.writes for b in sums if entries(b.writes) > _GROWTH * max(entries(a.tensor) for a in b.reads)}
    each = [terms & vast for terms in each]
    return set[str]().union(*each) if sum(map(bool, each)) > 1 else set()


def may_expand(plan: Plan, name: str) -> bool:
    """Whether the block is still there, and is more than a product of operands over two long indices."""
    block = plan.block(name)
    if block and scatters_densely(block, plan.context):
        return True
    if block is None or len(plan.context.long_indices(block.value)) < 2:
        return False
    return not all(
        isinstance(p, Access) and plan.context.input(p.tensor) and not nodes.children(p)
        for p in product_of(block.value).parts
    )
