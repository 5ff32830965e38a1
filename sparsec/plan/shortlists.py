"""Lets a maximum, a minimum or a topk pass over all but a few absent points, where those differ in value.

In `max(j, A[i,j] + b[i] * x[j])` they give `b[i] * x[j]`, which rises or falls with `x[j]`. That is sorted
once. Each row then takes in its entries and a *shortlist* from its better end of the order: as many points as
it wants, and one more for each entry that may stand in their way.

Of equal values the lowest coordinates win, and rounding can make those of different keys equal. So a row
takes that many from each run of keys that ties with the last. If those are too many, or a NaN or an
overflow may break the order, it takes all points up to some coordinate.
"""

from collections.abc import Iterator
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.algebra import ADD, AND, EQUAL, GREATER, LESS, MINIMUM, NOT_EQUAL, SELECT, SUBTRACT
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Ranked
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import assuming, background, unnarrowed
from sparsec.ir.notation.monotony import Monotone, monotone
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Reduce, Stored, apply
from sparsec.ir.notation.support import Support, all_of, any_of, as_condition, masked, traversable
from sparsec.plan.extraction import BlockBuilder
from sparsec.plan.orders import ONE, ZERO, Order, count, in_order
from sparsec.plan.reductions import filled, meets
from sparsec.plan.rewrites import without_unread
from sparsec.plan.unfolding import Unfolding, is_dense

_TRUE = nodes.literal(True, BOOL)
_MOST_TIES = nodes.literal(256, INT64)  # runs


@frozen(slots=True)
class Contest:
    """A block that keeps the best along `index`, and what it meets outside the pattern `varying`."""

    block: Block  # written out
    index: Variable
    varying: Support
    rest: Monotone
    tests: list[Expr]  # of `index` alone, which those points have to pass
    opened: set[str]  # the temporaries that it no longer reads
    locators: list[Block]  # that find where its extremum lies

    @property
    def rows(self) -> list[Variable]:
        return [index for index in self.block.indices if index is not self.index]


def find_contest(block: Block, plan: Plan) -> Contest | None:
    context = plan.context
    if block.sequences or context.is_literal or not (indices := _ranked_along(block, context)):
        return None
    unfolding = Unfolding(plan, context, [], lambda writer: not writer.monoid and is_dense(writer, context))
    try:
        body, conditions = nodes.split_where(nodes.checked(unfolding.of(block.value)))
    except ScheduleError:
        return None
    body = assuming(body, conditions)
    written = replace(block, value=nodes.where(body, *conditions))
    parts = [unnarrowed(part) for part in (body, *conditions)]
    for index in indices:
        rest, *met = (background(part, context.facts, context.across(index)) for part in parts)
        varying: Support = any_of(part.varying for part in (rest, *met))
        tests = [part.value for part in met if index in nodes.free_indices(part.value)]
        is_apart = all(nodes.free_indices(test) == (index,) for test in tests)
        is_short = not context.is_huge(context.extents[index])
        is_fit = is_apart and is_short and varying == traversable(varying)
        if is_fit and (found := monotone(rest.value, index)):
            return Contest(written, index, varying, found, tests, unfolding.opened, [*_locators(block, plan)])
    return None


def _ranked_along(block: Block, context: Context) -> list[Variable]:
    """An extremum over two indices is one of the extrema along either."""
    if len(context.long_indices(block.value) | context.long_indices(block.target)) > 2:
        return []
    if isinstance(context[block.target], Ranked):
        return [] if block.monoid else list(block.target.variables[-1:])
    is_extremum = block.monoid in (algebra.MAX, algebra.MIN) and not any(map(block.searches, block.summed))
    counts_zeros = context.support(nodes.split_where(block.value)[0]).always
    return block.summed[::-1] if is_extremum and counts_zeros else []


def _locators(block: Block, plan: Plan) -> Iterator[Block]:
    """Each with the indices of `block`."""
    body, conditions = nodes.split_where(block.value)
    while nodes.is_call(body, algebra.FILLED):
        (body,) = nodes.children(body)
    for reader in plan.blocks if block.target.is_plain and block.init == block.identity else ():
        match reader.reads_of(block.writes), reader.summed, block.summed:
            case [read], [theirs], [ours] if read.is_plain and reader.searches(theirs):
                twin = reader.substitute(
                    nodes.renaming([*read.variables, theirs], [*block.target.variables, ours])
                )
                if set(nodes.split_where(twin.value)[1]) == {*conditions, meets(body, block.target)}:
                    yield twin


def shortlist(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if (contest := find_contest(block, replace(plan, context=context))) is None:
        raise ScheduleError(
            f"{name} is not a maximum, a minimum or a topk whose absent points have one order"
        )
    builder, tensor = BlockBuilder.beside(block, context), context[block.target]
    wanted = nodes.cast(tensor.count, INT64) if isinstance(tensor, Ranked) else ONE
    shortlisted = _shortlisted(contest, wanted, builder)
    body, conditions = nodes.split_where(contest.block.value)
    if isinstance(tensor, Ranked) and tensor.counts_zeros:  # now they are on the list, if they matter
        body = filled(body, context)
        context.update(tensor.name, counts_zeros=False, points=None, along=())
    value = masked(nodes.where(body, *conditions), any_of([contest.varying, shortlisted]))
    changes: dict[Block, list[Block]] = {}
    if contest.locators:  # they compare it with its own extremum, so it must be rounded only once
        value = builder.stored("value", value, "compute")
        for twin in contest.locators:
            found = nodes.where(
                Coordinate(Affine.of(contest.index)), Stored(value), meets(value, block.target)
            )
            changes |= {
                old: [context.fresh(replace(twin, value=found))]
                for old in plan.blocks
                if old.name == twin.name
            }
    changes[block] = [*builder.blocks, replace(block, value=value)]
    return without_unread(plan.replacing(changes, context))


@frozen(slots=True)
class _Walk:
    """The way of each row through the order, from the end at which its values are better."""

    order: Order
    falls: Expr
    ties: Monotone | None  # the value, if it matters which of equal points wins

    def nth(self, number: Expr, among: Expr) -> Expr:
        """Of the places or the runs, counted from 0."""
        return apply(SELECT, apply(SUBTRACT, apply(SUBTRACT, among, ONE), number), self.falls, number)

    def last_key(self, depth: Expr) -> Expr:
        """Among the first `depth` points."""
        numbers = self.order.numbers
        return self.order.key(self.nth(apply(SUBTRACT, apply(MINIMUM, depth, numbers), ONE), numbers))

    def is_worse(self, key: Expr, than: Expr) -> Expr:
        """The keys tell which comes later. Two values might not, if only one were a fused multiply-add."""
        is_later = apply(SELECT, apply(LESS, key, than), self.falls, apply(GREATER, key, than))
        differs = [apply(NOT_EQUAL, self.ties.at(key), self.ties.at(than))] if self.ties else []
        return nodes.fold(AND, is_later, *differs)


def _shortlisted(contest: Contest, wanted: Expr, builder: BlockBuilder) -> Support:
    """A pattern that holds each row's `wanted` best points outside `varying`."""
    index, rest, monoid = contest.index, contest.rest, contest.block.monoid
    order = in_order(rest.key or ZERO, index, contest.tests, builder)
    low, high = (order.key(place) for place in (ZERO, apply(SUBTRACT, order.numbers, ONE)))
    falls = builder.held(
        "falls", apply(LESS if monoid is algebra.MIN else GREATER, rest.at(high), rest.at(low))
    )
    may_tie = (contest.locators or not monoid) and rest.value != rest.key
    walk, every = _Walk(order, falls, rest if may_tie else None), Coordinate(builder.context.extents[index])
    depth = _depth(contest, walk, apply(MINIMUM, wanted, every), builder)
    edge = builder.held("edge", walk.last_key(depth))

    # Where all the rest tie, the first points by coordinate are the best of those.
    is_level = bounds.negation(walk.is_worse(walk.last_key(every), edge))
    most = apply(SELECT, depth, is_level, apply(ADD, depth, _MOST_TIES)) if may_tie else depth
    runs = _runs_up_to(edge, apply(MINIMUM, most, order.runs), walk, builder)
    listed: Support = all_of([Stored(_listed(contest, walk, runs, depth, builder))])
    if rest.value == rest.key:
        return listed
    reach: Expr = ZERO
    if may_tie:
        first = apply(SELECT, apply(ADD, depth, apply(SUBTRACT, every, order.numbers)), is_level, every)
        reach = apply(SELECT, first, apply(EQUAL, runs, most), ZERO)
    is_sound = nodes.fold(AND, *dict.fromkeys([*rest.is_sound_at(low), *rest.is_sound_at(high)]))
    reach = builder.held("reach", apply(SELECT, reach, is_sound, every))
    return any_of([listed, all_of(_below(Coordinate(Affine.of(index)), reach))])


def _depth(contest: Contest, walk: _Walk, wanted: Expr, builder: BlockBuilder) -> Access:
    """Any entry may stand in the way. But then those cannot that are worse than so many points."""
    if contest.varying.never:
        return builder.held("depth", wanted)
    is_entry = as_condition(contest.varying)
    edge = builder.held("edge", walk.last_key(apply(ADD, wanted, count(contest.index, [is_entry], builder))))
    is_near = bounds.negation(walk.is_worse(walk.order.keys, edge))
    return builder.held("depth", apply(ADD, wanted, count(contest.index, [is_entry, is_near], builder)))


def _runs_up_to(edge: Expr, most: Expr, walk: _Walk, builder: BlockBuilder) -> Expr:
    """How many are not worse than the key `edge`."""
    order = walk.order
    run = Coordinate(Affine.of(index := builder.context.variable("run", order.extent + 1)))
    is_worse = walk.is_worse(order.key(order.start(walk.nth(run, order.runs))), edge)
    ends = apply(algebra.OR, apply(algebra.GREATER_EQUAL, run, builder.held("most", most)), is_worse)
    return builder.reduced(Reduce(algebra.FIRST, (index,), nodes.where(run, ends), INT64))


def _listed(contest: Contest, walk: _Walk, runs: Expr, depth: Expr, builder: BlockBuilder) -> Access:
    """The first `depth` points of so many runs, and of the NaNs, which win against all."""
    context, order, taken = builder.context, walk.order, [index.name for index in contest.rows]
    step, offset = (
        Coordinate(Affine.of(context.distinct(name, order.extent + 1, taken))) for name in ("run", "member")
    )
    run = apply(SELECT, walk.nth(step, order.runs), apply(LESS, step, runs), order.runs)
    length = apply(MINIMUM, depth, apply(SUBTRACT, order.start(apply(ADD, run, ONE)), order.start(run)))
    value = nodes.where(_TRUE, *_below(step, apply(ADD, runs, ONE)), *_below(offset, length))
    listed = context.temporary(f"{builder.name}_listed", [*contest.rows, contest.index], BOOL, has_gaps=True)
    context.update(listed.tensor, rows=len(builder.rows))
    point = order.coordinate(apply(ADD, order.start(run), offset))
    target, none = replace(listed, subscripts=(*listed.subscripts[:-1], point)), nodes.literal(False, BOOL)
    builder.blocks.append(context.fresh(Block(listed.tensor, target, value, algebra.ANY, none, "helper")))
    return listed


def _below(number: Expr, stop: Expr) -> tuple[Expr, Expr]:
    """From both sides, so that it counts as a thin band."""
    return apply(algebra.GREATER_EQUAL, number, ZERO), apply(LESS, number, stop)
