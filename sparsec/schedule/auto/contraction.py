"""Puts each sum of products in its cheapest order, by eliminating one summed index after another."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from sparsec.frontend.spelling import spelling
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Variable, numbered
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Stored
from sparsec.ir.notation.products import Product, product_of
from sparsec.plan.grouping import find_join
from sparsec.plan.precompute import Subexpression, factors_of, gathers_in, table_of
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.steps.blocks import group, precompute

_EXHAUSTIVE = 4  # with more indices to sum over, they are eliminated greedily
_WORTH_GROUPING = 200  # pairs for each key
_WORTH_TABULATING = 3  # uses of each value
_LEAST_TABLE = 4096
_WORTH_A_TABLE = 2  # gathers for each key
_LEAST_KEYS = 256
_STORE = 0.3  # the cost of one element of a temporary


@frozen(slots=True)
class _Factoring:
    draft: Draft
    parts: float  # the cost of the temporaries that have been factored out
    rest: float  # and of what is left of the block

    @property
    def cost(self) -> float:
        return self.parts + self.rest


def contract(draft: Draft) -> Draft:
    for block in [block for block in draft.plan.blocks if _tests_all_pairs(block, draft)]:
        draft = draft.after(group(block.name)) or draft
    for block in draft.plan.blocks:
        draft = _summed_first(block, draft) or draft
    for block in draft.plan.blocks:
        if block.monoid is algebra.SUM and next(_parts(block, draft), None):
            (whole,), _ = draft.orderings([block.name])
            is_greedy = len(block.summed) > _EXHAUSTIVE
            draft = _factored(_Factoring(draft, 0, whole.cost), block.name, is_greedy).draft
    return tabulate(draft)


def tabulate(draft: Draft) -> Draft:
    for name in [block.name for block in draft.plan.blocks if block.role == "compute"]:
        draft = _tabulated(name, draft)
    return draft


def _tabulated(name: str, draft: Draft) -> Draft:
    """Compute what depends on dense operands alone once, where entries would gather it again and again."""
    block, context = draft.plan.block(name), draft.plan.context
    assert block is not None
    costly = (node for node in nodes.walk(block.value) if nodes.is_costly(node))
    parts = [node for node in (*costly, *_gathered_together(block, draft)) if _is_dense(node, draft)]
    if block.sequence or not parts:
        return draft
    estimator = draft.plan_estimator()
    for node in parts:
        indices, points = nodes.free_indices(node), estimator.points(block.value, block.indices)
        is_reused = points >= _WORTH_TABULATING * max(_LEAST_TABLE, estimator.volume(indices))
        if is_reused and set(indices) & set(block.summed):
            return draft.after(precompute(part_of(block, "table", indices, node, context))) or draft
    return draft


def _gathered_together(block: Block, draft: Draft) -> Iterator[Expr]:
    """The parts of a sparse product that have just one summed index, if they read several vectors."""
    context = draft.plan.context
    whole = Product() if context.support(block.value).always else factors_of(block, context)
    for index in block.summed:
        factors, denominators = (
            tuple(part for part in parts if nodes.free_indices(part) == (index,) and _is_dense(part, draft))
            for parts in (whole.factors, whole.denominators)
        )
        # A reciprocal may overflow where the quotient does not, so denominators need a numerator.
        if factors and len({a for a in nodes.accesses(*factors, *denominators) if a.subscripts}) > 1:
            yield Product(factors, denominators).expression(block.value.dtype)


def _is_dense(node: Expr, draft: Draft) -> bool:
    """Whether it reads plain arrays alone, though a temporary may have gaps."""
    context, reads = draft.plan.context, nodes.accesses(node)
    gappy = [access for access in reads if context[access].has_gaps]
    are_arrays = all(draft.with_formats[access].layout.is_dense for access in gappy)
    is_tested = any(not isinstance(atom, Stored) for atom in context.support(node).atoms())
    return are_arrays and not is_tested and all(access.is_plain for access in reads)


def part_of(
    block: Block, role: str, indices: Iterable[Variable], value: Expr, context: Context
) -> Subexpression:
    """`value` for a temporary that is named after `block`, which is how the printed step finds it again."""
    name = numbered(f"{block.name}_{role}", context.tensors)
    return Subexpression(block.name, nodes.access_of(name, indices), value)


def _tests_all_pairs(block: Block, draft: Draft) -> bool:
    """Whether a join on equal keys would test far more pairs than sorting the keys costs."""
    if (join := find_join(block)) is None:
        return False
    estimator, indices = draft.plan_estimator(), nodes.free_indices(join.outer, join.inner)
    keys = sum(estimator.volume([index]) for index in indices)
    return estimator.points(block.value, indices) > _WORTH_GROUPING * keys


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
    block = current.draft.plan.block(name)
    assert block is not None
    parts = dict.fromkeys(_parts(block, current.draft))
    trials = filter(None, (current.draft.after(precompute(part)) for part in parts))
    candidates = [_priced(trial, current, name) for trial in trials]
    if is_greedy and len(block.summed) > 2:
        candidates = sorted(candidates, key=lambda candidate: candidate.cost)[:1]
    best = min((_factored(c, name, is_greedy) for c in candidates), key=lambda c: c.cost, default=current)
    return best if best.cost < 0.97 * current.cost else current


def _priced(trial: Draft, before: _Factoring, name: str) -> _Factoring:
    """`trial` has factored one more part out of the block `name`. The earlier ones cost what they did."""
    new = [block for block in trial.plan.blocks if before.draft.plan.block(block.name) is None]
    (rest, *parts), estimator = trial.orderings([name, *(block.name for block in new)])
    # A dense one is cleared and read whole, however little of it is present.
    dense = [block for block in new if estimator.context[block.target].layout.is_dense]
    sizes = (estimator.volume(b.target.variables) if b in dense else estimator.entries(b.writes) for b in new)
    stores = _STORE * sum(sizes)
    return _Factoring(trial, before.parts + stores + sum(part.cost for part in parts), rest.cost)


def _parts(block: Block, draft: Draft) -> Iterator[Subexpression]:
    yield from _eliminations(block, draft.plan.context)
    if gathers_in(block.value) and not block.sequences:
        yield from _tables(block, draft)


def _tables(block: Block, draft: Draft) -> Iterator[Subexpression]:
    """Sums that several points gather alike, as the edges of one node do, computed for each key instead."""
    whole, context, estimator = product_of(block.value), draft.plan.context, draft.plan_estimator()
    for index in block.summed:
        inner, outer = whole.separated([index])
        value, needed = inner.expression(block.value.dtype), nodes.free_indices(block.target, *outer.parts)
        gathers, own = table_of(value)
        picking = nodes.variables_of(*gathers)
        # A step could not tell apart two that are spelled alike.
        are_distinct = len({spelling(gather.index) for gather in gathers}) == len(gathers)
        if not inner.factors or index not in own or set(picking) & set(own) or not are_distinct:
            continue
        keys = math.prod(estimator.size(gather.extent) for gather in gathers)
        if gathers and _WORTH_A_TABLE * max(_LEAST_KEYS, keys) <= estimator.points(block.value, picking):
            indices = _in_rows(set(own) & set(needed), value, block, context)
            part = part_of(block, "table", indices, value, context)
            yield replace(part, target=replace(part.target, subscripts=(*gathers, *part.target.subscripts)))


def _eliminations(block: Block, context: Context) -> Iterator[Subexpression]:
    """For each summed index, its sum over just the factors that use it, under the masks of the others."""
    whole, kept = product_of(block.value), nodes.free_indices(block.target)
    for index in block.summed:
        inner, outer = whole.separated([index])
        used, needed = nodes.free_indices(*inner.parts), {*kept, *nodes.free_indices(*outer.parts)}
        if not inner.factors or not (outer.factors or outer.denominators or set(kept) - set(used)):
            continue
        indices = [i for i in used if i in needed]
        required = context.support(outer.expression(block.value.dtype)).required
        stored = (atom for atom in required if isinstance(atom, Stored))
        masks = tuple(a for a in stored if a.access.subscripts and set(nodes.free_indices(a)) <= set(indices))
        value = (inner * Product(conditions=masks)).expression(block.value.dtype)
        yield part_of(block, "part", _in_rows(indices, value, block, context), value, context)


def _in_rows(indices: Iterable[Variable], value: Expr, block: Block, context: Context) -> list[Variable]:
    """Sparse indices pick the rows of a part of `block`, and the last ones of its target run along those."""
    sparse = (access for access in nodes.accesses(value, block.value) if access.tensor in context.sparse)
    summed = (index for index in nodes.free_indices(value) if index not in block.target.variables)
    long = (index for index in block.indices if context.extents[index].value is None)
    order = *nodes.free_indices(*sparse), *long, *summed, *block.target.variables
    return sorted(indices, key=order.index)
