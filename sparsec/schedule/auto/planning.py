"""The planner: which temporaries there are, in what order they contract, and the formats to go with that."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator

from sparsec.analysis.work import iterations
from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.blocks.axes import Part
from sparsec.ir.blocks.nodes import loop_sites
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Copy, Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import unnarrowed
from sparsec.ir.notation.nodes import Access, Stored
from sparsec.ir.notation.products import product_of, terms_of
from sparsec.ir.notation.support import masked, pattern
from sparsec.plan.demand import demand
from sparsec.plan.expansion import is_expandable, scatters_densely
from sparsec.plan.sharing import repeated
from sparsec.schedule.arguments import Read
from sparsec.schedule.auto.accuracy import widen_long_sums
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.layouts import Orders, order_loops
from sparsec.schedule.auto.ordering import SORT, fans_out
from sparsec.schedule.auto.repacking import (
    follow_diagonals,
    read_main_diagonals,
    slice_matrices,
    tile_rows,
    use_blocks,
)
from sparsec.schedule.auto.shortlisting import shortlisted
from sparsec.schedule.auto.tables import tabulate
from sparsec.schedule.steps.blocks import compute_inline, convert, distribute, expand, restrict, reuse

_WORTH_INLINING = 3  # for less of a gain, the statements stay as the user wrote them
_WORTH_UNASSEMBLING = 1.25  # a sparse product has the larger risk
_WORTH_RESTRICTING = 16  # an entry costs several times what an element of a dense row does
_WORTH_EXPANDING = 2**16  # steps
_WITHIN_BLOCKS = 16  # the cost of a step of a merge that has to start anew in each row of a block
_VAST = 100  # entries of a product, for each of its largest factor
_LARGE = 4096  # elements
_LONGEST_CHAIN = 8  # of temporaries that are inlined together; each may double an expression
_MOST_INLINED = 4  # each try plans the whole program again


def plan_blocks(written: Draft) -> tuple[Draft, Orders]:
    has_bound = any(operand.prepared for operand in written.variant.operands)
    written = read_main_diagonals(written)
    written = tabulate(written) if has_bound else written  # while its subscripts are still plain
    written = slice_matrices(follow_diagonals(use_blocks(tile_rows(written))))
    # Repacking a bound operand is free, and temporaries inherit its order, so that comes first.
    if has_bound:
        written, _ = order_loops(written, only_bound=True)
    planned = _cheapest(shortlisted(_expanded(_restricted(_unblocked(written), is_early=True))))
    # Inlining and contraction make new sums, and leave the dense ones a larger share of the cost.
    if (expanded := _expanded(planned, _visits_all_pairs)) is not planned:
        planned = contract(expanded)
    # Paths can be far more than their estimate, so a sum that can be multiplied out had better be.
    planned = widen_long_sums(_once_each(_restricted(planned)))
    planned, orders = order_loops(slice_matrices(follow_diagonals(planned)))
    planned = follow_diagonals(_once_each(planned))  # for the copies that the orders need
    return planned, {name: order for name, order in orders.items() if planned.plan.block(name)}


def _unblocked(draft: Draft) -> Draft:
    """Blocks fix the order of their loops. Where that suits another pattern ill, they are copied to rows."""
    context = draft.plan.context
    patterns = (list(context.support(block.value).atoms()) for block in draft.plan.blocks)
    for name, tensor in context.inputs.items() if any(len(atoms) > 1 for atoms in patterns) else ():
        if not tensor.layout.is_blocked or tensor.source.component:
            continue
        rows = formats.compressed(tensor.layout.dimensions, not context.is_huge(tensor.shape[0]))
        trial, (blocked, _) = draft.after(convert(Read(name), rows)), order_loops(contract(_expanded(draft)))
        step = _WITHIN_BLOCKS if _merges_within_blocks(blocked) else 1
        work = step * iterations(blocked.analysis, blocked.estimator) + _sorting(blocked)
        if trial and _WORTH_INLINING * _cost(contract(_expanded(trial))) < work:
            draft = trial
    return draft


def _merges_within_blocks(draft: Draft) -> bool:
    inner = (
        s for s in loop_sites(draft.state.body) if isinstance(s.loop.axis, Part) and not s.loop.axis.is_outer
    )
    return any(draft.analysis.domain(site).kind == "merge" for site in inner)


def _sorting(draft: Draft) -> float:
    """The cost of putting in order the terms of sparse sums whose loops do not follow their rows."""
    sites = (
        s for s in draft.analysis.sites if s.block.summed and draft.analysis.target(s.block).is_assembled
    )
    unordered = (s.block for s in sites if s.loops()[0].axis.roots[0] in s.block.summed)
    return SORT * sum(draft.estimator.points(block.value, block.indices) for block in unordered)


def _restricted(draft: Draft, is_early: bool = False) -> Draft:
    """With temporaries computed only where they are read, and those that they are made of too."""
    sources, context = set[str](), draft.plan.context
    for name in [b.writes for b in reversed(draft.plan.blocks) if len(context.long_indices(b.target)) > 1]:
        block = draft.plan.block(name)
        if block is None or (is_early and name not in sources and _can_wait(block, draft.plan)):
            continue
        if _is_mostly_unread(block, draft) and (restricted := draft.after(restrict(name))):
            draft, sources = restricted, sources | {read.tensor for read in block.reads}
    return draft


def _can_wait(block: Block, plan: Plan) -> bool:
    """Whether its one reader may yet inline it, and it would not first be multiplied out for all points."""
    is_shared = sum(bool(other.reads_of(block.writes)) for other in plan.blocks) > 1
    return not is_shared and not (is_expandable(block, plan.context) and _may_expand(plan, block.name))


def _is_sparse_product(block: Block, plan: Plan) -> bool:
    """Its rows would be assembled whole, and one hub fills them all."""
    return bool(block.summed) and plan.context[block.target].has_gaps and fans_out(block, plan.context)


def _is_mostly_unread(block: Block, draft: Draft) -> bool:
    if (wanted := demand(block, draft.plan)).always:
        return False
    # A test that is no pattern spares no visit.
    visited = masked(nodes.literal(True, BOOL), pattern(draft.plan.context.support(block.value)))
    points, needed = draft.plan_estimator().points, masked(visited, wanted)
    least = _WORTH_RESTRICTING * points(needed, {*block.indices, *nodes.free_indices(needed)})
    return points(visited, block.indices) >= max(_LARGE, least)


def _expanded(draft: Draft, is_chosen: Callable[[Block, Context], bool] = is_expandable) -> Draft:
    """Multiply out the sums that then cost far less. Small ones keep their form, and so their rounding."""
    cost = None
    for name in [b.name for b in reversed(draft.plan.blocks) if is_chosen(b, draft.plan.context)]:
        own = draft.orderings([name])[0][0].cost if _may_expand(draft.plan, name) else 0
        if own < _WORTH_EXPANDING or (trial := draft.after(expand(name, *_meeting(name, draft)))) is None:
            continue
        cost, lower = cost or _cost(contract(draft)), _cost(contract(trial))
        if cost - lower > _part_of(cost, [name], draft) / 2:
            draft, cost = trial, lower
    return draft


def _visits_all_pairs(block: Block, context: Context) -> bool:
    is_dense = pattern(context.support(block.value)).always and not context.is_covered(block.value)
    return is_dense and is_expandable(block, context)


def _meeting(name: str, draft: Draft) -> list[str]:
    """The vast sparse products of which a block multiplies several, as in `(U[i,k] * U[j,k]) ** 2`.

    Their factors may meet in a far smaller one. Since a hub may also make that larger, they must be vast.
    """
    block, entries, bases = draft.plan.block(name), draft.plan_estimator().entries, []
    assert block is not None
    for factor in product_of(unnarrowed(block.value)).factors:
        bases += [nodes.children(factor)[0]] * 2 if nodes.is_call(factor, algebra.POWER) else [factor]
    sums = (b for b in draft.plan.blocks if b.summed and b.reads and draft.plan.context[b.target].has_gaps)
    vast = {b.writes for b in sums if entries(b.writes) > _VAST * max(entries(a.tensor) for a in b.reads)}
    each = [vast & {term.tensor for term in terms_of(base) if isinstance(term, Access)} for base in bases]
    return sorted(set[str]().union(*each)) if sum(map(bool, each)) > 1 else []


def _may_expand(plan: Plan, name: str) -> bool:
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


def _cheapest(written: Draft) -> Draft:
    """`written` contracted, and without those of its temporaries that make it far more costly."""
    best, exact = contract(written), _exact_sums(written.plan)
    large = _large_products(exact, written)[:_MOST_INLINED]
    cost = _cost(best) if large else 0
    products = {block.writes for block in exact if _is_sparse_product(block, written.plan)}
    for name in large:
        users = (block.name for block in written.plan.blocks if block.reads_of(name))
        own = _part_of(cost, [name, *users], written)
        gain = _WORTH_UNASSEMBLING if name in products else _WORTH_INLINING
        for inlined in _without(name, written, {block.writes for block in exact}):
            lower = _cost(trial := contract(inlined))
            if cost - lower > own * (1 - 1 / gain):
                written, best, cost = inlined, trial, lower
                break
    return best


def _once_each(draft: Draft) -> Draft:
    """Of repeated copies, and of repeated reductions whose results are small enough to be held whole."""
    while True:  # the readers of two equal temporaries may turn out to be equal too
        plan = draft.plan
        among = (b for b in plan.blocks if b.summed or isinstance(plan.context[b.target], Copy))
        for pair in [pair for pair in repeated(plan, among) if _is_worth_keeping(pair[0], draft)]:
            draft = draft.after(reuse(*pair)) or draft
        if draft.plan is plan:
            return draft


def _is_worth_keeping(name: str, draft: Draft) -> bool:
    block, context, estimator = draft.plan.block(name), draft.plan.context, draft.plan_estimator()
    assert block is not None
    is_small = block.summed and len(context.long_indices(block.target)) < 2
    least = max(_LARGE, _WORTH_INLINING * estimator.volume(block.target.variables))
    is_costly = is_small and estimator.points(block.value, block.indices) >= least
    return bool(is_costly) or isinstance(context[block.target], Copy)


def _cost(draft: Draft) -> float:
    orderings, _ = draft.orderings([block.name for block in draft.plan.blocks])
    return sum(ordering.cost for ordering in orderings)


def _part_of(cost: float, names: Collection[str], draft: Draft) -> float:
    """How much of the `cost` of the contracted plan is due to these blocks of `draft`.

    Contraction may gain more on others, so their share is taken to be at least a quarter.
    """
    own = sum(ordering.cost for ordering in draft.orderings(filter(draft.plan.block, names))[0])
    return min(own, cost * max(own / _cost(draft), 1 / 4))


def _readers(plan: Plan) -> dict[str, list[Block]]:
    found: dict[str, list[Block]] = {}
    for block in plan.blocks:
        for name in {access.tensor for access in block.reads}:
            found.setdefault(name, []).append(block)
    return found


def _exact_sums(plan: Plan) -> list[Block]:
    """The blocks of temporaries that their readers could compute to the same effect, the last first."""
    readers, tensors = _readers(plan), plan.context.tensors

    def is_exact(block: Block) -> bool:
        """A dense one stores zeros where its value is absent, and as factors those still meet a NaN."""
        values = (reader.value for reader in readers.get(block.writes, ()))
        is_factor = any(len(product_of(value).parts) > 1 for value in values)
        return tensors[block.writes].has_gaps or plan.context.support(block.value).always or not is_factor

    sums = (b for b in reversed(plan.blocks) if b.role == "compute" and b.monoid in (None, algebra.SUM))
    own = (block for block in sums if isinstance(tensors[block.writes], Temporary) and is_exact(block))
    compared = _compared_with_themselves(plan)
    return [block for block in own if block.writes not in compared]


def _large_products(among: list[Block], draft: Draft) -> list[str]:
    """The temporaries that had better not be formed: scatters, and those that dwarf what they serve."""
    plan, estimator, readers = draft.plan, draft.plan_estimator(), _readers(draft.plan)
    sources = _largest_sources(among, draft)

    def is_large(block: Block) -> bool:
        if not block.target.is_plain or _scatters_in(block, plan):  # its terms would have to be sorted
            return plan.context[block.target].has_gaps and estimator.entries(block.writes) >= _LARGE
        needed = 0 if _is_sparse_product(block, plan) else min(sources[block.writes], picked(block.writes))
        return estimator.entries(block.writes) >= max(_LARGE, _WORTH_INLINING * needed)

    def picked(name: str) -> float:
        reads = [(block, access) for block in readers.get(name, ()) for access in block.reads_of(name)]
        if not reads or not all(nodes.children(access) for _, access in reads):
            return math.inf
        return sum(estimator.points(block.value, nodes.free_indices(access)) for block, access in reads)

    return [block.writes for block in among if is_large(block)]


def _largest_sources(among: list[Block], draft: Draft) -> dict[str, float]:
    """The entries of the largest tensor that each is made of, seen through the dense ones `among` them."""
    found, entries = dict[str, float](), draft.plan_estimator().entries

    def size(read: Access) -> float:
        behind = None if draft.plan.context[read].has_gaps else found.get(read.tensor)
        return min(entries(read.tensor), behind or math.inf)

    for block in reversed(among):
        found[block.writes] = max(map(size, block.reads), default=0)
    return found


def _compared_with_themselves(plan: Plan) -> set[str]:
    """The tensors of which a test may compare two reads, as with their maximum. Those must round alike."""
    tests = (node for block in plan.blocks for node in nodes.walk(block.value) if node.dtype is BOOL)
    reads = Counter(access.tensor for block in plan.blocks for access in block.reads)
    tested = nodes.accesses(*(test for test in tests if not isinstance(test, Stored)))
    return {access.tensor for access in tested if reads[access.tensor] > 1 and access.dtype.is_inexact}


def _without(name: str, draft: Draft, exact: set[str]) -> Iterator[Draft]:
    """The plans in which the readers of `name` compute it, under their masks or among their factors.

    Little is gained as long as it comes from others that are as large, so those are tried along with it.
    """
    plan, writer = draft.plan, draft.plan.block(name)
    readers = [block.name for block in plan.blocks if block.reads_of(name)]
    tries = [[compute_inline(name)], [distribute(readers[0]), compute_inline(name)]] if readers else []
    if readers and 1 < len(chain := _with_sources(name, draft, exact)) <= _LONGEST_CHAIN:
        tries.append(list(map(compute_inline, chain)))
    if writer and (scatters := _scatters_in(writer, plan)):
        tries = [[compute_inline(name), *map(distribute, readers), *map(compute_inline, scatters)]]
    return filter(None, (draft.after(*steps) for steps in tries))


def _with_sources(name: str, draft: Draft, among: set[str]) -> list[str]:
    """`name` and those `among` the temporaries that it is made of and that are no smaller, readers first."""
    found, wanted, entries = [], {name}, draft.plan_estimator().entries
    for block in reversed(draft.plan.blocks):
        if block.writes in wanted and block.writes in among and entries(block.writes) >= entries(name):
            found.append(block.writes)
            wanted.update(access.tensor for access in block.reads)
    return found


def _scatters_in(block: Block, plan: Plan) -> list[str]:
    """The scatters of which a block is the sum, as after `A[s[e],d[e]] = w[e]; A[d[e],s[e]] += w[e]`."""
    is_sum = block.monoid is None and nodes.is_call(block.value, algebra.ADD)
    writers = [plan.block(term.tensor) for term in block.reads if is_sum]
    scatters = [writer.name for writer in writers if writer and not writer.target.is_plain]
    return scatters if len(scatters) == len(writers) else []
