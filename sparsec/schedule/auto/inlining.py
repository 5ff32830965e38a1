"""Finds the temporaries that cost far more than their readers need, and lets those compute them."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import partial, reduce

from sparsec.ir import algebra
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.nodes import Access, Expr, Stored
from sparsec.ir.notation.products import product_of, terms_of
from sparsec.plan.expansion import is_expandable
from sparsec.plan.rewrites import summed_factor, writes_diagonal
from sparsec.schedule.auto.contraction import contract
from sparsec.schedule.auto.draft import LARGE, Draft
from sparsec.schedule.auto.expanding import expand_sums
from sparsec.schedule.auto.knots import knotted
from sparsec.schedule.auto.ordering import is_sparse_product
from sparsec.schedule.steps.blocks import compute_inline, distribute

_WORTH_INLINING = 3  # for less of a gain, the statements stay as the user wrote them
_WORTH_UNASSEMBLING = 1.25  # a sparse product has the larger risk, and a diagonal makes its readers such
_LONGEST_CHAIN = 8  # of temporaries that are inlined together; each may double an expression
_NEGLIGIBLE = 1 / 32  # of the largest temporary; what is smaller waits for its turn
_MOST_INLINED = 5  # each try plans the whole program again
_MOST_NEW = 16  # sums in place of a sparse product; to try to expand one plans the program again


def inline_large(written: Draft) -> Draft:
    """`written` contracted, and without those of its temporaries that make it far more costly."""
    best, tried = contract(written), set[str]()
    while len(tried) < _MOST_INLINED:
        # Its readers may be large once they compute it.
        exact, entries = _exact_sums(written.plan), written.plan_estimator().entries
        large = {b: entries(b.writes) for b in _large(exact, written) if b.writes not in tried}
        if not large:
            break
        block = next(block for block, size in large.items() if size >= _NEGLIGIBLE * max(large.values()))
        tried.add(block.writes)
        written, best = _inlined(block, {b.writes for b in exact}, written, best.cost()) or (written, best)
    return best


def _inlined(block: Block, exact: set[str], written: Draft, cost: float) -> tuple[Draft, Draft] | None:
    """The first plan without what `block` writes that costs far less, before and after contraction."""
    name, is_product = block.writes, is_sparse_product(block, written.plan.context)
    own = written.share(cost, [name, *(other.name for other in written.plan.blocks if other.reads_of(name))])
    is_bold = is_product or writes_diagonal(block.target, written.plan.context)
    most = cost - own * (1 - 1 / (_WORTH_UNASSEMBLING if is_bold else _WORTH_INLINING))
    is_new = partial(_is_new, written.plan)
    for inlined in filter(None, _without(block, written, exact)):
        if is_product and sum(is_new(b, inlined.plan.context) for b in inlined.plan.blocks) > _MOST_NEW:
            continue
        inlined = expand_sums(inlined, is_new) if is_product else inlined
        if (contracted := contract(inlined)).cost() < most:
            return inlined, contracted
    return None


def _is_new(plan: Plan, block: Block, context: Context) -> bool:
    return block not in plan.blocks and is_expandable(block, context)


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


def _large(among: list[Block], draft: Draft) -> Iterator[Block]:
    """The temporaries that had better not be formed: scatters, and those that dwarf what they serve."""
    plan, estimator, readers = draft.plan, draft.plan_estimator(), _readers(draft.plan)
    sources, futile = _largest_sources(among, draft), knotted(draft)

    def is_large(block: Block) -> bool:
        if writes_diagonal(block.target, plan.context):
            return any(
                estimator.points(own.value, own.indices) >= LARGE for own in readers.get(block.writes, ())
            )
        if not block.target.is_plain or _scatters_in(block, plan):  # its terms would have to be sorted
            return plan.context[block.target].has_gaps and estimator.entries(block.writes) >= LARGE
        needed = min(sources[block.writes], picked(block.writes))
        needed = 0 if is_sparse_product(block, plan.context) else needed
        return estimator.entries(block.writes) >= max(LARGE, _WORTH_INLINING * needed)

    def picked(name: str) -> float:
        reads = [(block, access) for block in readers.get(name, ()) for access in block.reads_of(name)]
        if not reads or not all(nodes.children(access) for _, access in reads):
            return math.inf
        return sum(estimator.points(block.value, nodes.free_indices(access)) for block, access in reads)

    return (block for block in among if block.writes not in futile and is_large(block))


def _largest_sources(among: list[Block], draft: Draft) -> dict[str, float]:
    """The entries of the largest tensor that each is made of, seen through masks and dense ones `among`."""
    found, entries = dict[str, float](), draft.plan_estimator().entries

    def size(read: Access, masks: list[Expr]) -> float:
        is_clear = Stored(read) in masks or not draft.plan.context[read].has_gaps
        return min(entries(read.tensor), (is_clear and found.get(read.tensor)) or math.inf)

    for block in reversed(among):
        masks = nodes.split_where(block.value)[1]
        found[block.writes] = max((size(read, masks) for read in block.reads), default=0)
    return found


def _compared_with_themselves(plan: Plan) -> set[str]:
    """The tensors of which a test may compare two reads, as with their maximum. Those must round alike."""
    tests = (node for block in plan.blocks for node in nodes.walk(block.value) if node.dtype is BOOL)
    reads = Counter(access.tensor for block in plan.blocks for access in block.reads)
    own = (test for test in tests if not nodes.is_call(test, algebra.AND, algebra.OR))
    tested = nodes.accesses(*(test for test in own if not isinstance(test, Stored)))
    return {access.tensor for access in tested if reads[access.tensor] > 1 and access.dtype.is_inexact}


def _without(writer: Block, draft: Draft, exact: set[str]) -> Iterator[Draft | None]:
    """The plans in which the readers of a temporary compute it, under their masks or among their factors.

    Little is gained as long as it comes from others that are as large, or leads to such. So those are tried
    along with it.
    """
    plan, name = draft.plan, writer.writes
    readers = [block.name for block in plan.blocks if block.reads_of(name)]
    by_terms = [compute_inline(name), *map(distribute, readers)]
    if scatters := _scatters_in(writer, plan):
        yield draft.after(*by_terms, *map(compute_inline, scatters))
    elif readers:
        yield draft.after(compute_inline(name))
        if len(terms_of(writer.value)) > 1:
            yield draft.after(*by_terms)
        if (apart := _apart(name, draft)) is not draft:
            yield apart.after(compute_inline(name))
        sources, uses = _chain(name, draft, exact)
        if 0 < len(sources) < _LONGEST_CHAIN:
            yield draft.after(*map(compute_inline, [name, *sources]))
        if 0 < len(uses) < _LONGEST_CHAIN:
            yield reduce(_dissolved, [*uses, name], draft)


def _chain(name: str, draft: Draft, among: set[str]) -> tuple[list[str], list[str]]:
    """Those `among` the temporaries that `name` is made of, and that are made of it, if they are no smaller.

    Readers come first.
    """
    entries = draft.plan_estimator().entries
    large = (b for b in draft.plan.blocks if b.writes in among and entries(b.writes) >= entries(name))
    reads, sources, uses = {b.writes: {access.tensor for access in b.reads} for b in large}, [name], [name]
    for own, other in zip(reads, reversed(reads), strict=True):
        uses += [own] if reads[own].intersection(uses) else []
        sources += [other] if any(other in reads.get(later, ()) for later in sources) else []
    return sources[1:], uses[:0:-1]


def _apart(name: str, draft: Draft) -> Draft:
    """With a reduction of its own for each term that reads `name` in a sum among factors."""
    for block in draft.plan.blocks:
        is_term = (factor := summed_factor(block)) and any(a.tensor == name for a in nodes.accesses(factor))
        if is_term and (trial := draft.after(distribute(block.name))):
            return _apart(name, trial)
    return draft


def _dissolved(draft: Draft, name: str) -> Draft:
    return _apart(name, draft).after(compute_inline(name)) or draft


def _scatters_in(block: Block, plan: Plan) -> list[str]:
    """The scatters of which a block is the sum, as after `A[s[e],d[e]] = w[e]; A[d[e],s[e]] += w[e]`."""
    is_sum = block.monoid is None and nodes.is_call(block.value, algebra.ADD)
    writers = [plan.block(term.tensor) for term in block.reads if is_sum]
    scatters = [writer.name for writer in writers if writer and not writer.target.is_plain]
    return scatters if len(scatters) == len(writers) else []
