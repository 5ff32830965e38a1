"""Puts each sum of products in its cheapest order, by eliminating one summed index after another."""

import math
from collections.abc import Container, Iterator
from itertools import chain

from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import assuming
from sparsec.ir.notation.nodes import Access
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.accumulation import find_prefix
from sparsec.plan.aggregation import aggregable
from sparsec.plan.grouping import Join, joins
from sparsec.plan.precompute import Subexpression
from sparsec.plan.presorting import comparisons
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.layouts import turn_blocks
from sparsec.schedule.auto.parts import masks_on, part_in_rows, part_of
from sparsec.schedule.auto.tables import gathered_sums, tabulate
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import accumulate, aggregate, group, precompute, presort

_EXHAUSTIVE = 4  # with more indices to sum over, they are eliminated greedily
_WORTH_GROUPING, _WORTH_SORTING = 100, 128  # pairs for each key
_WORTH_ACCUMULATING, _MANY_TERMS = 32, 2**16
_WORTH_AGGREGATING = 2  # times; groups never have more terms than their members, so the risk is small
_STORE = 0.3  # the cost of one element of a temporary


@frozen(slots=True)
class _Factoring:
    draft: Draft
    steps: tuple[Step, ...]  # that led to it
    parts: float  # the cost of the temporaries that have been factored out
    rest: float  # and of what is left of the block

    @property
    def cost(self) -> float:
        return self.parts + self.rest


def contract(draft: Draft) -> Draft:
    draft = turn_blocks(draft)
    for block in [block for block in draft.plan.blocks if _tests_all_pairs(block, draft)]:
        draft = draft.after(group(block.name)) or draft
    for block in [block for block in draft.plan.blocks if _compares_all_pairs(block, draft)]:
        draft = _presorted(block.name, draft) or draft
    for block in [block for block in draft.plan.blocks if _starts_anew(block, draft)]:
        draft = draft.after(accumulate(block.name)) or draft
    for block in [] if draft.variant.device else [block for block in draft.plan.blocks if aggregable(block)]:
        draft = draft.by_rule(_aggregation, block)
    return tabulate(_in_cheapest_order(draft))


def _in_cheapest_order(draft: Draft, others: Container[str] = ()) -> Draft:
    """Of all blocks but the `others`."""
    for block in [block for block in draft.plan.blocks if block.name not in others]:
        draft = _summed_first(block, draft) or draft
    for block in [block for block in draft.plan.blocks if block.name not in others]:
        if block.monoid is algebra.SUM and next(_parts(block, draft), None):
            draft = draft.by_rule(_factoring, block)
    return draft


def _aggregation(block: Block, draft: Draft) -> tuple[Step, ...]:
    """The steps that sum the groups of a scatter first, if that beats every other order."""
    others = {other.name for other in draft.plan.blocks if other.name != block.name}

    def cost(steps: tuple[Step, ...]) -> float:
        if (trial := draft.after(*steps) if steps else draft) is None:
            return math.inf
        trial = _in_cheapest_order(trial, others)
        return trial.cost({own.name for own in trial.plan.blocks} - others)

    if draft.cost([block.name]) < _MANY_TERMS:
        return ()
    each = [aggregate(block.name, dimension) for dimension in aggregable(block)]
    choices = dict.fromkeys([*((step,) for step in each), tuple(each)])
    costs = {steps: cost(steps) for steps in choices}
    best = min(costs, key=costs.__getitem__)
    return best if _WORTH_AGGREGATING * costs[best] < cost(()) else ()


def _factoring(block: Block, draft: Draft) -> tuple[Step, ...]:
    whole = _Factoring(draft, (), 0, draft.cost([block.name]))
    return _factored(whole, block.name, is_greedy=len(block.summed) > _EXHAUSTIVE).steps


def _tests_all_pairs(block: Block, draft: Draft) -> bool:
    """Whether a join on equal keys would test far more pairs than a table of the keys costs."""

    def is_costly(join: Join) -> bool:
        estimator, sides = draft.plan_estimator(), [nodes.free_indices(*k) for k in (join.outer, join.inner)]
        pairs = estimator.points(assuming(block.value, join.tests), [*sides[0], *sides[1]])
        return pairs > _WORTH_GROUPING * sum(map(estimator.volume, sides))

    return any(map(is_costly, joins(block, draft.plan.context)))


def _compares_all_pairs(block: Block, draft: Draft) -> bool:
    """Whether it makes far more comparisons than a sort of its keys and a search for each bound would."""
    context = draft.plan.context
    if draft.variant.device or not (found := comparisons(block, context)) or context.is_covered(block.value):
        return False
    estimator = draft.plan_estimator()
    sides = sum(estimator.volume(nodes.free_indices(side)) for side in (found[0].key, found[0].bound))
    return estimator.points(block.value, block.indices) > max(_MANY_TERMS, _WORTH_SORTING * sides)


def _presorted(name: str, draft: Draft) -> Draft | None:
    """Only a band or a running total makes up for the gathers."""
    trial = draft.after(presort(name))
    if trial is None or (block := trial.plan.block(name)) is None:
        return None
    is_band = bounds.confined(*trial.plan.context.support(block.value).required)
    return trial if is_band or _starts_anew(block, trial) else None


def _starts_anew(block: Block, draft: Draft) -> bool:
    """Whether a reduction up to a bound has far more terms than its running totals would have elements."""
    if draft.variant.device or (prefix := find_prefix(block, draft.plan.context)) is None:
        return False
    estimator, halves = draft.plan_estimator(), prefix.halves
    inner = {*halves.reduced, *nodes.free_indices(halves.term)}
    outer = [index for index in block.indices if index in halves.kept or index not in inner]
    totals = estimator.volume([prefix.index, *halves.kept])
    totals += estimator.points(halves.term, inner) + estimator.points(block.value, outer)
    return estimator.points(block.value, block.indices) > max(_MANY_TERMS, _WORTH_ACCUMULATING * totals)


def _summed_first(block: Block, draft: Draft) -> Draft | None:
    """Sum before scattering into a sparse tensor, which would otherwise collect and sort every term."""
    context = draft.plan.context
    kept, used = nodes.free_indices(block.target), nodes.free_indices(block.value)
    is_scatter = not block.target.is_plain and context.tensors[block.writes].has_gaps
    if not is_scatter or block.monoid is not algebra.SUM or set(used) <= set(kept):
        return None
    indices = [index for index in kept if index in used]
    value = product_of(block.value).expression(block.value.dtype)  # grouped as the step's text will be
    return draft.after(precompute(part_of(block, "part", indices, value, context)))


def _factored(current: _Factoring, name: str, is_greedy: bool) -> _Factoring:
    """The cheapest way to go on eliminating the summed indices of the block `name`."""
    block = current.draft.plan.named(name)
    parts = dict.fromkeys(_parts(block, current.draft))
    candidates = list(filter(None, (_priced(precompute(part), current, name) for part in parts)))
    if is_greedy and len(block.summed) > 2:
        candidates = sorted(candidates, key=lambda candidate: candidate.cost)[:1]
    best = min((_factored(c, name, is_greedy) for c in candidates), key=lambda c: c.cost, default=current)
    return best if best.cost < 0.97 * current.cost else current


def _priced(step: Step, before: _Factoring, name: str) -> _Factoring | None:
    """`step` factors one more part out of the block `name`. The earlier ones cost what they did."""
    if (trial := before.draft.after(step)) is None:
        return None
    new = [block for block in trial.plan.blocks if before.draft.plan.block(block.name) is None]
    (rest, *parts), estimator = trial.orderings([name, *(block.name for block in new)])
    # A dense one is cleared and read whole, however little of it is present.
    dense = [block for block in new if estimator.context[block.target].layout.is_dense]
    sizes = (estimator.volume(b.target.variables) if b in dense else estimator.entries(b.writes) for b in new)
    cost = _STORE * sum(sizes) + sum(part.cost for part in parts)
    return _Factoring(trial, (*before.steps, step), before.parts + cost, rest.net_cost)


def _parts(block: Block, draft: Draft) -> Iterator[Subexpression]:
    context = draft.plan.context
    return chain(_eliminations(block, context), gathered_sums(block, draft), _picked_rows(block, context))


def _picked_rows(block: Block, context: Context) -> Iterator[Subexpression]:
    """The rows that a factor gathers from a sparse matrix. Once they are a matrix, it can be transposed."""
    sparse = [f for f in product_of(block.value).factors if isinstance(f, Access) and context[f].has_gaps]
    for factor in sparse if len(sparse) > 1 and not block.sequences else ():
        indices = nodes.free_indices(factor)
        if nodes.children(factor) and 1 < len(indices) < len(block.indices):
            yield part_of(block, "picked", indices, factor, context)


def _eliminations(block: Block, context: Context) -> Iterator[Subexpression]:
    """For each summed index, its sum over just the factors that use it, under the masks of the others."""
    whole, kept = product_of(block.value), nodes.free_indices(block.target)
    for index in block.summed:
        inner, outer = whole.separated([index])
        used, needed = nodes.free_indices(*inner.parts), {*kept, *nodes.free_indices(*outer.parts)}
        if not (inner.factors or inner.denominators) or not (
            outer.factors or outer.denominators or set(kept) - set(used)
        ):
            continue
        indices = [i for i in used if i in needed]
        masks = masks_on(indices, outer.expression(block.value.dtype), context)
        value = (inner * Product(conditions=masks)).expression(block.value.dtype)
        yield part_in_rows(block, "part", indices, value, context)
