"""The planner: the order of contraction, and the formats to go with it, as steps on the statements."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from sparsec import algebra, dtypes
from sparsec.blocks.build import ordered_graphs
from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.formats.format import Format
from sparsec.notation import nodes
from sparsec.notation.affine import label, numbered
from sparsec.notation.nodes import Access, Expr, Literal, Stored
from sparsec.notation.printer import show
from sparsec.plan.cost import Estimator
from sparsec.plan.graph import iteration_graph
from sparsec.plan.nodes import Block, Context, Plan
from sparsec.plan.ordering import Ordering, best_ordering
from sparsec.plan.products import Product, product_of
from sparsec.schedule.apply import rewrite
from sparsec.schedule.auto import inspection
from sparsec.schedule.auto.draft import STEPS
from sparsec.schedule.language import Step
from sparsec.variant import Variant

_EXHAUSTIVE = 4  # with more indices to sum over, they are eliminated greedily
_WORTH_DISTRIBUTING = 8
_WORTH_INLINING = 3  # for less of a gain, the statements stay as the user wrote them
_LARGE = 4096  # elements
_MOST_INLINED = 4  # each try plans the whole program again
_WORTH_TRANSPOSING = 16  # reads of each element
_STORE = 0.3  # the cost of one element of a temporary


@dataclass(frozen=True, slots=True)
class _Candidate:
    plan: Plan
    steps: tuple[Step, ...]
    cost: float


def plan_blocks(plan: Plan, variant: Variant) -> tuple[Plan, tuple[Step, ...], dict[str, tuple[str, ...]]]:
    """The rewritten plan, the steps that led to it, and the order of each block's sparse loops."""
    steps: tuple[Step, ...] = ()
    plan, steps = inspection.slice_matrices(*inspection.tile_rows(plan, steps, variant), variant)
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if any(operand.prepared for operand in variant.operands):
        plan, steps, _ = _ordered(plan, steps, variant, only_bound=True)
    best = _contracted(plan, steps, variant)
    for name in _large_products(plan, variant):
        for other, more in _without(name, plan, variant):
            trial = _contracted(other, (*steps, *more), variant)
            if _WORTH_INLINING * _total_cost(trial[0], variant) < _total_cost(best[0], variant):
                plan, steps, best = other, (*steps, *more), trial
                break
    return _ordered(*inspection.slice_matrices(*best, variant), variant, only_bound=False)


def _contracted(plan: Plan, steps: tuple[Step, ...], variant: Variant) -> tuple[Plan, tuple[Step, ...]]:
    """With each sum of products in its cheapest order."""
    for name in [block.name for block in plan.blocks if _hides_sparsity(block, plan, variant)]:
        (step,) = STEPS.distribute(name)._steps
        plan, steps = rewrite(plan, step, variant.definitions), (*steps, step)
    for block in plan.blocks:
        if block.monoid == algebra.SUM and next(_eliminations(block, plan.context), None):
            best = _factored(_Candidate(plan, steps, _cost(plan, block.name, variant)), block.name, variant)
            plan, steps = best.plan, best.steps
    return plan, steps


def _large_products(plan: Plan, variant: Variant) -> list[str]:
    """The temporaries that are far larger than what they are made from, so had better not be formed."""
    estimator, tensors = Estimator(plan.context, variant, plan.blocks), plan.context.tensors
    return [
        block.target.tensor
        for block in reversed(plan.blocks)
        if block.role == "compute"
        and block.monoid in (None, algebra.SUM)
        and tensors[block.target.tensor].role == "temporary"
        # A dense one stores zeros where its value is absent, and those still meet a NaN.
        and (tensors[block.target.tensor].partial or plan.context.support(block.value).always)
        and not _meets_itself(block.target.tensor, plan)
        and estimator.entries(block.target.tensor)
        >= max(_LARGE, _WORTH_INLINING * max((estimator.entries(a.tensor) for a in block.reads), default=0))
    ][:_MOST_INLINED]


def _meets_itself(name: str, plan: Plan) -> bool:
    """Whether a test may compare two reads of `name`, as with its own maximum. They must round alike."""
    tests = (node for block in plan.blocks for node in nodes.walk(block.value) if node.dtype == "bool")
    reads = sum(access.tensor == name for block in plan.blocks for access in block.reads)
    return reads > 1 and any(
        access.tensor == name
        for test in tests
        if not isinstance(test, Stored)
        for access in nodes.accesses(test)
    )


def _without(name: str, plan: Plan, variant: Variant) -> Iterator[tuple[Plan, tuple[Step, ...]]]:
    """The plans in which the readers of `name` compute it, under their masks or among their factors."""
    readers = [block.name for block in plan.blocks if any(a.tensor == name for a in block.reads)]
    for schedule in (STEPS, *map(STEPS.distribute, readers[:1])) if readers else ():
        steps, other = schedule.compute_inline(name)._steps, plan
        try:
            for step in steps:
                other = rewrite(other, step, variant.definitions)
        except ScheduleError:
            continue
        if _is_buildable(other, variant):
            yield other, steps


def _total_cost(plan: Plan, variant: Variant) -> float:
    context = ordered_graphs(plan)[0]
    estimator = Estimator(context, variant, plan.blocks)
    return sum(best_ordering(iteration_graph(block, context), estimator).cost for block in plan.blocks)


def _hides_sparsity(block: Block, plan: Plan, variant: Variant) -> bool:
    """Whether a sum of a sparse term and a smaller dense one makes a large product dense."""
    context = plan.context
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
    estimator, indices = Estimator(context, variant, plan.blocks), nodes.free_indices(factor)
    apart = sum(estimator.points(term, nodes.free_indices(term)) for term in nodes.children(factor))
    return _WORTH_DISTRIBUTING * apart < estimator.volume(indices)


def _ordered(
    plan: Plan, steps: tuple[Step, ...], variant: Variant, only_bound: bool
) -> tuple[Plan, tuple[Step, ...], dict[str, tuple[str, ...]]]:
    orders = {}
    for name in [block.name for block in plan.blocks if block.role == "compute"]:
        ordering = _orderings(plan, variant, name)[0]
        orders[name] = tuple(map(label, ordering.indices))
        for step in _conversions(plan, name, ordering, variant):
            try:
                converted = rewrite(plan, step, variant.definitions)
            except ScheduleError:
                continue
            if (
                converted is not plan
                and (not only_bound or converted.blocks == plan.blocks)
                and _is_buildable(converted, variant)
            ):
                plan, steps = converted, (*steps, step)
    return plan, steps, orders


def _orderings(plan: Plan, variant: Variant, name: str, with_parts: bool = False) -> list[Ordering]:
    """Of the block `name`, and if asked, of the temporaries that were factored out of it."""
    context = ordered_graphs(plan)[0]
    estimator = Estimator(context, variant, plan.blocks)
    chosen = [b for b in plan.blocks if b.name == name or (with_parts and b.name.startswith(f"{name}_part"))]
    found = [best_ordering(iteration_graph(block, context), estimator) for block in chosen]
    sizes = [estimator.entries(block.target.tensor) * (block.name != name) for block in chosen]
    return [
        replace(ordering, cost=ordering.cost + size * _STORE)
        for ordering, size in zip(found, sizes, strict=True)
    ]


def _cost(plan: Plan, name: str, variant: Variant) -> float:
    return sum(ordering.cost for ordering in _orderings(plan, variant, name, with_parts=True))


def _factored(current: _Candidate, name: str, variant: Variant) -> _Candidate:
    """The cheapest way to go on eliminating the summed indices of the block `name`."""
    block, candidates = next(b for b in current.plan.blocks if b.name == name), []
    for statement in dict.fromkeys(_eliminations(block, current.plan.context)):
        (step,) = STEPS.precompute(statement)._steps
        try:
            plan = rewrite(current.plan, step, variant.definitions)
        except ScheduleError:
            continue
        if _is_buildable(plan, variant):
            candidates.append(_Candidate(plan, (*current.steps, step), _cost(plan, name, variant)))
    if len(set(block.indices) - set(nodes.free_indices(block.target))) > _EXHAUSTIVE:
        candidates = sorted(candidates, key=lambda candidate: candidate.cost)[:1]
    best = min(
        (_factored(candidate, name, variant) for candidate in candidates),
        key=lambda c: c.cost,
        default=current,
    )
    return best if best.cost < 0.97 * current.cost else current


def _is_buildable(plan: Plan, variant: Variant) -> bool:
    """A GPU assembles nothing, and its threads cannot count off the distinct rows of a coordinate list."""
    tensors = ordered_graphs(plan)[0].tensors if variant.device else {}
    borrowed = (tensor.pattern for tensor in tensors.values() if tensor.pattern)
    return not any(tensor.format and tensor.is_assembled for tensor in tensors.values()) and not any(
        tensors[pattern.owner].layout.repeats(pattern.levels - 1) for pattern in borrowed
    )


def _can_be_written(node: Expr) -> bool:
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
            or not all(map(_can_be_written, inner.parts))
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


def _conversions(plan: Plan, name: str, ordering: Ordering, variant: Variant) -> Iterator[Step]:
    """The copies that `ordering` needs.

    A bound operand also trades a list of coordinates for a tree of them.
    """
    block, copies = next(b for b in plan.blocks if b.name == name), dict(ordering.copies)
    reads = [access for other in plan.blocks for access in other.reads]
    for access in nodes.accesses(block.value):
        tensor = plan.context.tensors[access.tensor]
        if (
            tensor.prepared
            and access not in copies
            and tensor.layout.is_sparse
            and tensor.layout.repeats(0)
            and not tensor.layout.is_blocked
        ):
            is_huge = plan.context.is_huge(tensor.shape[tensor.layout.dimensions[0]])
            yield from STEPS.convert(
                tensor.name, str(formats.compressed(tensor.layout.dimensions, not is_huge))
            )._steps
        elif access not in copies and (
            layout := _rows_contiguous(access, ordering, plan, variant)
            or _columns_last(access, block, ordering, plan, variant)
        ):
            copies[access] = layout
    for access, layout in copies.items():
        spellings = {show(read) for read in reads if read.tensor == access.tensor}
        yield from STEPS.convert(show(access) if len(spellings) > 1 else access.tensor, str(layout))._steps


def _rows_contiguous(access: Access, ordering: Ordering, plan: Plan, variant: Variant) -> Format | None:
    """A layout for a dense operand whose rows are fetched entry by entry, if they lie scattered in memory."""
    tensor = plan.context.tensors[access.tensor]
    if (
        tensor.role != "input"
        or not tensor.layout.is_dense
        or not access.is_plain
        or not tensor.shape
        or not ordering.indices
    ):
        return None
    inner = [d for d in tensor.layout.dimensions if access.plain[d] not in ordering.indices]
    last = tensor.layout.dimensions[-1]
    if not inner or last in inner or access.plain[last] != ordering.indices[-1]:
        return None
    # Transposing takes one pass, so it pays only if each element is then read several times.
    if not tensor.prepared and ordering.cost < 2 * Estimator(plan.context, variant, ()).entries(tensor.name):
        return None
    return formats.dense(
        len(tensor.shape), [*(d for d in tensor.layout.dimensions if d not in inner), *inner]
    )


def _columns_last(
    access: Access, block: Block, ordering: Ordering, plan: Plan, variant: Variant
) -> Format | None:
    """A layout for a dense factor that many rows are multiplied by, which lets vectors run along the result.

    Vectors along the reduction would have to be folded for each element.
    """
    tensor, kept = plan.context.tensors[access.tensor], block.target.plain
    if (
        tensor.partial
        or tensor.format is None
        or not (access.is_plain and block.monoid == algebra.SUM and len(kept) > 1)
    ):
        return None
    dimensions, column = tensor.layout.dimensions, kept[-1]
    if column is None or column in ordering.indices or column not in access.plain:
        return None
    last, estimator = access.plain[dimensions[-1]], Estimator(plan.context, variant, plan.blocks)
    is_shared = estimator.points(block.value, block.indices) >= _WORTH_TRANSPOSING * estimator.entries(
        tensor.name
    )
    is_alone = sum(column in read.plain for read in block.reads) == 1
    if (
        last in kept
        or last in ordering.indices
        or not is_shared
        or not is_alone
        or estimator.volume([column]) < 8
    ):
        return None
    return formats.dense(len(dimensions), sorted(dimensions, key=lambda d: access.plain[d] == column))
