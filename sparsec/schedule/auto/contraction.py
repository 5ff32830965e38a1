"""Puts each sum of products in its cheapest order, by eliminating one summed index after another."""

from collections.abc import Iterator
from dataclasses import dataclass

from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import numbered
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Expr, Literal, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import Product, product_of
from sparsec.schedule.auto.draft import STEPS
from sparsec.schedule.auto.proposal import Proposal

_EXHAUSTIVE = 4  # with more indices to sum over, they are eliminated greedily
_WORTH_DISTRIBUTING = 8
_STORE = 0.3  # the cost of one element of a temporary


@dataclass(frozen=True, slots=True)
class _Factoring:
    proposal: Proposal
    parts: float  # the cost of the temporaries that have been factored out
    rest: float  # and of what is left of the block

    @property
    def cost(self) -> float:
        return self.parts + self.rest


def contract(proposal: Proposal) -> Proposal:
    for name in [block.name for block in proposal.plan.blocks if _hides_sparsity(block, proposal)]:
        proposal = proposal.then(STEPS.distribute(name))
    for block in proposal.plan.blocks:
        proposal = _summed_first(block, proposal) or proposal
    for block in proposal.plan.blocks:
        if block.monoid == algebra.SUM and next(_eliminations(block, proposal.plan.context), None):
            (whole,), _ = proposal.orderings([block.name])
            proposal = _factored(_Factoring(proposal, 0, whole.cost), block.name).proposal
    return proposal


def _hides_sparsity(block: Block, proposal: Proposal) -> bool:
    """Whether a sum of a sparse term and a smaller dense one makes a large product dense."""
    context = proposal.plan.context
    factor = next(
        (f for f in product_of(block.value).factors if nodes.is_call(f, algebra.ADD, algebra.SUBTRACT)), None
    )
    if (
        factor is None
        or block.monoid != algebra.SUM
        or block.init != block.identity
        or not block.target.is_plain
    ):
        return False
    if not context.support(block.value).always or block.scan or set(block.indices) <= set(block.target.plain):
        return False
    estimator, indices = proposal.estimator(), nodes.free_indices(factor)
    apart = sum(estimator.points(term, nodes.free_indices(term)) for term in nodes.children(factor))
    return _WORTH_DISTRIBUTING * apart < estimator.volume(indices)


def _summed_first(block: Block, proposal: Proposal) -> Proposal | None:
    """A scatter into a sparse tensor would collect and sort every term of its sums."""
    context, kept = proposal.plan.context, nodes.free_indices(block.target)
    used = nodes.free_indices(block.value)
    is_scatter = not block.target.is_plain and context.tensors[block.target.tensor].partial
    if (
        not is_scatter
        or block.monoid != algebra.SUM
        or set(used) <= set(kept)
        or not can_be_written(block.value)
    ):
        return None
    name = numbered(f"{block.name}_part", context.tensors)
    target = nodes.access_of(name, [index for index in kept if index in used], "")
    return proposal.attempt(STEPS.precompute(f"{show(target)} = {show(block.value, casts=False)}"))


def _factored(current: _Factoring, name: str) -> _Factoring:
    """The cheapest way to go on eliminating the summed indices of the block `name`."""
    block, context = current.proposal.block(name), current.proposal.plan.context
    trials = (
        current.proposal.attempt(STEPS.precompute(s)) for s in dict.fromkeys(_eliminations(block, context))
    )
    candidates = [_priced(trial, current, name) for trial in trials if trial]
    if len(set(block.indices) - set(nodes.free_indices(block.target))) > _EXHAUSTIVE:
        candidates = sorted(candidates, key=lambda candidate: candidate.cost)[:1]
    best = min((_factored(c, name) for c in candidates), key=lambda c: c.cost, default=current)
    return best if best.cost < 0.97 * current.cost else current


def _priced(trial: Proposal, before: _Factoring, name: str) -> _Factoring:
    """`trial` has factored one more part out of the block `name`. The earlier ones cost what they did."""
    known = {block.name for block in before.proposal.plan.blocks}
    new = [block for block in trial.plan.blocks if block.name not in known]
    (rest, *parts), estimator = trial.orderings([name, *(block.name for block in new)])
    stores = _STORE * sum(estimator.entries(block.target.tensor) for block in new)
    return _Factoring(trial, before.parts + stores + sum(part.cost for part in parts), rest.cost)


def can_be_written(node: Expr) -> bool:
    return not any(
        nodes.is_call(part, algebra.FILLED) or (isinstance(part, Literal) and part.dtype in dtypes.COMPLEX)
        for part in nodes.walk(node)
    )


def _eliminations(block: Block, context: Context) -> Iterator[str]:
    """For each summed index, a statement that sums it over just the factors that use it, under their
    masks.
    """
    whole, kept = product_of(block.value), nodes.free_indices(block.target)

    def using(parts: tuple[Expr, ...], index: str, wanted: bool) -> tuple[Expr, ...]:
        return tuple(part for part in parts if (index in nodes.free_indices(part)) == wanted)

    for index in (index for index in block.indices if index not in kept and index != block.scan):
        inner, outer = (
            Product(
                *(
                    using(parts, index, wanted)
                    for parts in (whole.factors, whole.denominators, whole.conditions)
                )
            )
            for wanted in (True, False)
        )
        used, needed = nodes.free_indices(*inner.parts), {*kept, *nodes.free_indices(*outer.parts)}
        indices = [i for i in used if i in needed]
        if (
            not inner.factors
            or not (outer.factors or outer.denominators or set(kept) - set(used))
            or not all(map(can_be_written, inner.parts))
        ):
            continue
        required = context.support(outer.expression(block.value.dtype)).required
        masks = tuple(
            atom
            for atom in required
            if isinstance(atom, Stored)
            and atom.access.subscripts
            and set(nodes.free_indices(atom)) <= set(indices)
        )
        value = (inner * Product(conditions=masks)).expression(block.value.dtype)
        leading = nodes.free_indices(*(a for a in nodes.accesses(value) if context.tensors[a.tensor].partial))
        target = nodes.access_of(
            numbered(f"{block.name}_part", context.tensors),
            sorted(indices, key=lambda i: (*leading, *used).index(i)),
            "",
        )
        yield f"{show(target)} = {show(value, casts=False)}"
