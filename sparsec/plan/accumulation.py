"""Keeps a running total, where a reduction up to a bound would start anew for each bound.

    y[i] += w[i] * x[j] where j <= i    ->    for j: T[j] = (T[j - 1] if j != 0 else 0) + x[j]
                                              y[i] += w[i] * T[i]

If the bound is the terms' own, as in `x[j] where start[j] <= i`, each is first added at its bound.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.dtypes import BOOL, FLOAT64, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.bounds import Band
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Gather
from sparsec.ir.notation.products import Product
from sparsec.plan.extraction import mentioning
from sparsec.plan.halves import Halves, halves
from sparsec.plan.precompute import factors_of
from sparsec.plan.rewrites import without_unread
from sparsec.plan.widening import is_narrow_sum


@frozen(slots=True)
class Prefix:
    """A block holds `index` to a `band` that is open at one end."""

    index: Variable
    band: Band
    halves: Halves

    @property
    def bounds_terms(self) -> bool:
        """Whether the terms run along `index`. If not, each counts throughout a band of its own."""
        return self.index in self.halves.reduced


def find_prefix(block: Block, context: Context) -> Prefix | None:
    if block.sequences or not block.summed or context[block.target].has_sparse_format:
        return None
    tests = [test for test in required_tests(block, context) if len(nodes.free_indices(test)) > 1]
    found = _prefixes(block, tests)
    return max(found, key=lambda prefix: (-len(prefix.halves.kept), prefix.bounds_terms), default=None)


def required_tests(block: Block, context: Context) -> list[Expr]:
    """Its conditions, and the bools among its factors."""
    factors = (
        nodes.split_where(block.value)[:1]
        if block.monoid is algebra.ANY
        else factors_of(block, context).factors
    )
    flags = (flag for flag in map(_uncast, factors) if flag.dtype is BOOL)
    return [*context.support(block.value).required, *(t for flag in flags for t in nodes.conjuncts(flag))]


def _uncast(node: Expr) -> Expr:
    return _uncast(nodes.children(node)[0]) if nodes.is_call(node, algebra.CAST) else node


def _prefixes(block: Block, every: list[Expr]) -> Iterator[Prefix]:
    for index in block.indices:
        tests = [test for test in every if bounds.is_exact(index, test)]
        band, others = bounds.band(index, *tests), [i for i in nodes.free_indices(*tests) if i is not index]
        for reduced in ([index], others) if band and not band.is_thin else ():
            if found := halves(block, reduced, tests):
                yield Prefix(index, band, found)


def accumulate(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (prefix := find_prefix(block, context)) is None:
        raise ScheduleError(f"{name} is not a dense reduction up to a bound, as of x[j] where j <= i")
    dtype, extent, term = block.value.dtype, context.extents[prefix.index], prefix.halves.term
    start, stop = prefix.band.ends(extent)
    last = nodes.apply(algebra.SUBTRACT, stop, nodes.literal(1, INT64))
    edge = Gather(start if prefix.band.starts else last, extent, "checked")
    is_reached, helpers = nodes.apply(algebra.LESS, start, stop), []
    terms = context.temporary(f"{name}_terms", [prefix.index, *prefix.halves.kept], dtype, has_gaps=False)
    if not prefix.bounds_terms:
        helpers = [Block(terms.tensor, terms.at_row(edge), nodes.where(term, is_reached))]
    elif not context.support(term).always or set(nodes.free_indices(term)) - set(terms.variables):
        helpers = [Block(terms.tensor, terms, mentioning([prefix.index], term))]
    running, update = _running(block, prefix, terms if helpers else term, context)
    total = Product((nodes.cast(running, dtype),))
    if prefix.bounds_terms:
        total = Product((nodes.cast(running.at_row(edge), dtype),), conditions=(is_reached,))
    helpers = [context.fresh(replace(helper, monoid=block.monoid, init=block.identity)) for helper in helpers]
    rest = replace(block, value=(prefix.halves.outer * total).expression(dtype))
    return without_unread(plan.replacing({block: [*helpers, update, rest]}, context))


def _running(block: Block, prefix: Prefix, term: Expr, context: Context) -> tuple[Access, Block]:
    """The total at each coordinate, and the block of their recurrence."""
    assert block.monoid is not None
    index, extent = prefix.index, context.extents[prefix.index]
    is_reversed = bool(prefix.band.starts) == prefix.bounds_terms
    dtype = dtypes.promote(term.dtype, FLOAT64) if is_narrow_sum(block) else term.dtype
    step = Variable(index.name, is_sequential=True, is_reversed=is_reversed, depth=1)
    context.extents[step] = extent
    running = context.temporary(f"{block.name}_running", [index, *prefix.halves.kept], dtype, has_gaps=False)
    context.update(running.tensor, is_state=True, recurrence=(step,))
    before = Gather(Coordinate(Affine.of(step) + (1 if is_reversed else -1)), extent, "checked")
    start = Coordinate(extent - 1) if is_reversed else nodes.literal(0, INT64)
    is_begun = nodes.apply(algebra.NOT_EQUAL, Coordinate(Affine.of(step)), start)
    so_far = nodes.apply(
        algebra.SELECT, running.at_row(before), is_begun, nodes.identity(block.monoid, dtype)
    )
    update = Block(
        running.tensor, running, nodes.apply(block.monoid.operator, so_far, nodes.cast(term, dtype))
    )
    return running, context.fresh(update.substitute({index: Affine.of(step)}))
