"""Chooses the order of a block's sparse loops, weighing it against the copies that it would need."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import permutations, takewhile

from sparsec.analysis.cost import SKEW, Estimator, forks
from sparsec.analysis.graph import IterationGraph, sparse_indices
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Declaration, Input, Output, Pinned
from sparsec.ir.formats import Format
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Expr, Gather, Stored, Subscript
from sparsec.ir.notation.products import product_of
from sparsec.ir.notation.support import stored_accesses
from sparsec.ir.target import CACHE_BYTES, FAR_BYTES
from sparsec.plan.conversions import in_loop_order
from sparsec.plan.layouts import place_of

# Costs, in units of one multiply-add on a stored entry.
SORT = 25
_LONE_SORT = 3 * SORT  # of the terms of a reduction on the outside, which one thread deals and then combines
_DEAL = 12  # of a matrix into the other order, which takes no comparisons
_REORDER = 3  # of diagonals, which are in order along both rows and columns
_MERGE = 4
_ENTER = 8  # the least that an intersection costs, however short its segments
_DIVISION = 4
_MARK, _DRAIN = 1, 2  # of each term in a row workspace, and of each entry that comes of those
_VECTOR = 0.15
_SERIAL = 1.4  # a reduction on the outside keeps threads from simply sharing the loop
TERMS_PER_PARTIAL = 2  # with fewer, to combine the threads' partial results costs what they gain
# Of clearing and adding up an element of the threads' partial results: in the shared cache, and beyond it.
_PARTIAL, _FAR_PARTIAL = 1.25, 8
_MISS, _NEAR_MISS = 4, 1  # of fetching a row that no cache holds, and one element from the shared cache
_SEARCH = 16  # until the first hit
_FIND = _SEARCH + 3 * _MISS  # an entry of any row: its positions, coordinates and value
_MOST_PERMUTED = 5


_Order = tuple[Variable, ...]


@frozen(slots=True)
class Ordering:
    indices: tuple[Variable, ...]  # the sparse loops, outermost first
    copies: dict[Access, Format]
    cost: float
    visits: float  # the iterations of those loops
    spared: float = 0  # of the cost of the temporaries that it reads, in the rows that those loops pass over

    @property
    def net_cost(self) -> float:
        return self.cost - self.spared


def best_ordering(graph: IterationGraph, estimator: Estimator) -> Ordering:
    """The plain order wins unless another is clearly cheaper."""
    block, context = graph.block, estimator.context
    present = context.support(block.value)
    sparse, iterated = sparse_indices(present, context) - set(graph.leading), list(graph.edges)
    plain = tuple(dict.fromkeys(v.index for v in graph.order[0] if v.index in sparse))
    # The halves of a blocked index stand apart, so the order of whole indices says nothing about copies.
    best = _priced(block, plain, [] if graph.blocking else iterated, estimator)
    is_fixed = graph.blocking or not all(_is_separable(access, graph.leading) for access in iterated)
    if is_fixed or len(plain) > _MOST_PERMUTED:
        return replace(best, copies={})
    orders = (order for order in permutations(plain) if len(plain) < 4 or _is_connected(order, iterated))
    # No estimate knows how many passes a loop takes, so none may cost more than its frontier.
    held = (atom.access for atom in present.required if isinstance(atom, Stored))
    starts = {access.plain[0] for access in held if access.tensor in context.frontiers} & set(plain) or set(
        plain
    )
    every = (_priced(block, order, iterated, estimator) for order in orders if starts.issuperset(order[:1]))
    other = min(every, key=lambda ordering: ordering.net_cost, default=best)
    return (
        other
        if best.net_cost - other.net_cost > 0.2 * best.cost or not starts.issuperset(plain[:1])
        else best
    )


def _is_connected(order: _Order, iterated: Sequence[Access]) -> bool:
    """Whether each loop goes on from an earlier one, if any can. Among many orders, few do."""
    each = [set(nodes.free_indices(access)) for access in iterated]
    for depth in range(1, len(order)):
        reached = {index for own in each if not own.isdisjoint(order[:depth]) for index in own}
        if order[depth] not in reached and not reached.isdisjoint(order[depth:]):
            return False
    return True


def fans_out(block: Block, context: Context) -> bool:
    """Whether it follows paths through two matrices, which costs the products of their degrees."""
    return bool(forks(required_accesses(block, context), context, block.indices))


def is_sparse_product(block: Block, context: Context) -> bool:
    """Its rows would be assembled whole, and one hub fills them all."""
    return bool(block.summed) and context[block.target].has_gaps and fans_out(block, context)


def searches_raw(access: Access, context: Context) -> bool:
    """Whether subscripts from data pick among unsorted entries, which would then have to be sorted."""
    tensor = context[access]
    if not tensor.is_raw or (first := tensor.layout.slots[0]).level.is_dense:
        return False
    picked = access.subscripts[first.dimension]
    return isinstance(picked, Gather) and bool(nodes.variables_of(picked))


def skips_rows(block: Block, access: Access, context: Context) -> bool:
    """Whether a slice or a test of data passes over rows of a sparse tensor as it lies, maybe nearly all."""
    layout = context[access].format
    if layout is None or not layout.is_sparse or layout.fills_diagonals:
        return False
    rows = set(nodes.variables_of(access.subscripts[layout.dimensions[0]]))
    tests = (atom for atom in context.support(block.value).required if not isinstance(atom, Stored))
    is_tested = any(set(nodes.free_indices(test)) == rows and nodes.accesses(test) for test in tests)
    return bool(rows) and (is_tested or not context.spans(access, layout.dimensions[0]))


def required_accesses(block: Block, context: Context) -> list[Access]:
    """The accesses that must all store an entry for `block` to have a term."""
    return [atom.access for atom in context.support(block.value).required if isinstance(atom, Stored)]


def _is_separable(access: Access, leading: _Order) -> bool:
    """Whether each subscript has an index of its own, or none, so that loops can follow any format."""
    each = [set(nodes.variables_of(subscript)).difference(leading) for subscript in access.subscripts]
    return all(len(own) < 2 for own in each) and sum(map(len, each)) == len(set().union(*each))


def follows(access: Access, layout: Format, order: Sequence[Variable]) -> bool:
    """Whether loops in `order` reach each sparse level after the levels above it."""
    depth = -1
    for slot in layout.slots:
        variables = nodes.variables_of(access.subscripts[slot.dimension])
        own = max((order.index(variable) for variable in variables if variable in order), default=depth)
        if own < depth and not slot.level.is_dense:
            return False
        depth = max(depth, own)
    return True


def _priced(block: Block, order: _Order, iterated: Sequence[Access], estimator: Estimator) -> Ordering:
    context, value = estimator.context, block.value
    first = context.leading(block)
    every, cost, copies = list(dict.fromkeys([*first, *order, *block.indices])), 0.0, {}
    for access in iterated:
        tensor = context[access]
        cost += SORT * estimator.entries(tensor.name) if searches_raw(access, context) else 0
        if not follows(access, tensor.layout, [*first, *order]):
            copies[access] = in_loop_order(access, every, context)
            is_bound = isinstance(tensor, Input) and tensor.traits.prepared
            # A bound operand is kept in one format, which its first reader chooses.
            readers = (other.writes for other in estimator.writers.values() if other.reads_of(access.tensor))
            is_first = next(readers, block.writes) == block.writes
            is_once = sum(a.tensor == access.tensor for a in iterated) == 1
            is_free = is_bound and is_first and is_once and not skips_rows(block, access, context)
            share = estimator.passes(access.tensor) / estimator.passes(
                block.writes
            )  # one copy serves them all
            cost += 0 if is_free else _copying(tensor, estimator) * share + _finding(access, block, estimator)
    rows = tuple(index for index in first if not index.is_sequential or index.is_recurrent)
    visits = sum(_loop_steps(block, (*rows, *order[: n + 1]), copies, estimator) for n in range(len(order)))
    points = estimator.points(value, block.indices)
    steps = visits + points * _operations(block, order, context)
    steps += _misses(block, order, estimator) * estimator.points(value, order)
    if order and block.searches(order[-1]):
        steps = min(steps, _SEARCH * estimator.points(value, block.target.variables))
    if _reduces_outermost(block, order):
        elements = estimator.volume(block.target.variables)
        partials = _partial_results(block, order, estimator)
        if TERMS_PER_PARTIAL * elements >= points:  # one thread then clears the result, and takes all steps
            partials = min(partials, _PARTIAL / 2 * elements + steps)
        steps = steps * _SERIAL + partials
    target = context.tensors[block.writes]
    if _writes_across(block, order, context):  # the absent points too, unless they are cleared beforehand
        is_filled = block.init is not None and not block.monoid
        steps += estimator.volume(block.target.variables) if is_filled else _NEAR_MISS * points
    # A pattern that it borrows from an operand may not survive the copy.
    if target.is_assembled or (target.pattern and any(a.tensor == target.pattern.owner for a in copies)):
        levels = [block.target.plain[dimension] for dimension in target.layout.dimensions]
        is_set = isinstance(target, Output | Pinned) or target.name in estimator.given_formats
        if not is_set and target.step is None:  # it takes the order of its loops
            levels.sort(key=lambda name: every.index(name) if name else len(every))
            wanted = context.recall(_rows_wanted, (estimator,), partial(_rows_wanted, estimator))
            if block.writes in wanted and block.target.plain[wanted[block.writes]] is not levels[0]:
                steps += _copying(target, estimator)
        lists = (context[access] for access in iterated if context[access].layout.repeats(0))
        if any(tensor.is_raw for tensor in lists):  # no loop order puts their entries in order
            steps += points * SORT
        elif every[: len(levels) - 1] != levels[:-1]:
            steps += points * _reordering(block, order)
        elif every[: len(levels)] != levels:
            steps += points * _MARK + min(points, estimator.entries(block.writes)) * _DRAIN
    # Even where the degrees are too low to make a hub likely, there may be one.
    risky = required_accesses(block, context) if fans_out(block, context) else []
    steps += SKEW * sum(estimator.entries(access.tensor) for access in risky)
    return Ordering(order, copies, cost + steps, visits, _spared(block, order, estimator))


def _reordering(block: Block, order: _Order) -> float:
    """The cost of putting one term in its place, where the loops do not follow the rows of the target."""
    if order and order[0] in block.summed:
        return _LONE_SORT
    is_transposition = not block.summed and len(block.target.plain) == 2
    return _DEAL if is_transposition else SORT


def _rows_wanted(estimator: Estimator) -> dict[str, int]:
    """For each tensor whose entries end up in a sparse result, the dimension that gives the rows of that."""
    found: dict[str, int] = {}
    for name, block in reversed(estimator.writers.items()):
        if isinstance(tensor := estimator.context[block.target], Output) and tensor.is_assembled:
            found[name] = tensor.layout.dimensions[0]
        if name in found and not block.summed and (rows := block.target.plain[found[name]]):
            found |= {read.tensor: read.plain.index(rows) for read in block.reads if rows in read.plain}
    return found


def _writes_across(block: Block, order: _Order, context: Context) -> bool:
    """Whether the inner loops go down the columns of a dense result, whose rows then evict each other."""
    if not context[block.target].layout.is_dense or not (order[1:] and block.target.subscripts[1:]):
        return False
    is_kept = not block.monoid or order[-1] in nodes.free_indices(block.target)
    return is_kept and context.along_rows(block.target) is order[0]


def _reduces_outermost(block: Block, order: _Order) -> bool:
    return bool(order and block.target.subscripts) and order[0] not in block.target.plain


def _spared(block: Block, order: _Order, estimator: Estimator) -> float:
    """A dense product that is computed beneath the outer loops of its one reader skips what those do.

    What is left of it is shared among threads no better than they are.
    """
    context, spared = estimator.context, 0.0
    slowing = _SERIAL if _reduces_outermost(block, order) else 1
    for read in set(block.reads) if order and not block.sequences else ():
        writer, outer = estimator.writers.get(read.tensor), list(takewhile(read.plain.__contains__, order))
        if not (writer and writer.summed and outer and context.support(writer.value).always):
            continue
        is_private = not isinstance(context[read], Output) and all(
            other.writes == block.writes or not other.reads_of(read.tensor)
            for other in estimator.writers.values()
        )
        if is_private and len(set(block.reads_of(read.tensor))) == 1:
            left = slowing * estimator.density(context.support(block.value), outer)
            spared += max(0, 1 - left) * _VECTOR * estimator.volume(writer.indices)
    return spared


def _operations(block: Block, order: _Order, context: Context) -> float:
    """The cost of one term. In vectors, as of dense rows or look-ups, a factor in a register is free."""
    product, dense = product_of(block.value), set(block.own_indices).difference(order)
    is_intersected = (
        order and sum(order[-1] in access.plain for access in required_accesses(block, context)) > 1
    )
    looks_up = is_intersected and fans_out(block, context) and block.target.dtype.is_real
    inner = dense or set(order[-1:] if looks_up else ())
    loaded = [f for f in product.factors if not (inner and order and inner.isdisjoint(nodes.free_indices(f)))]
    return max(1, len(loaded) - 1 + _DIVISION * len(product.denominators)) * (_VECTOR if dense else 1)


def _copying(tensor: Declaration, estimator: Estimator) -> float:
    """The cost of putting its entries in another order.

    A matrix is counted and dealt, which both go through its rows. A higher order is sorted level by level.
    """
    outer, order = tensor.layout.slots[0], len(tensor.shape)
    rows = estimator.size(tensor.shape[outer.dimension]) / outer.block if outer.level.is_dense else 0
    each = _REORDER if tensor.layout.fills_diagonals else SORT * order if order > 2 else _DEAL
    return each * estimator.entries(tensor.name) + 2 * rows


def _finding(copied: Access, block: Block, estimator: Estimator) -> float:
    """The temporaries on a pattern stay where they are, so each entry of its copy has to be searched for."""
    context = estimator.context
    borrowers = (read for read in block.reads if context[read].pattern)
    is_lent = any(place_of(read, context)[0].owner == copied.tensor for read in borrowers)
    return _FIND * estimator.entries(copied.tensor) if is_lent else 0


def _partial_results(block: Block, order: _Order, estimator: Estimator) -> float:
    """Of the threads that share a reduction into dense rows."""
    tensor, elements = estimator.context[block.target], estimator.volume(block.target.variables)
    has_rows = tensor.layout.is_dense and not set(block.target.variables) <= set(order)
    if not has_rows or not block.target.is_plain or block.sequences:
        return 0
    size = elements * tensor.dtype.itemsize
    return elements * (_FAR_PARTIAL if size > FAR_BYTES else _PARTIAL if size > CACHE_BYTES else 0)


def _misses(block: Block, order: _Order, estimator: Estimator) -> float:
    """The cost, for each entry, of the large dense tensors that it picks a row or an element of."""

    def miss(access: Access) -> float:
        size = estimator.entries(access.tensor) * access.dtype.itemsize
        return _MISS if size > FAR_BYTES else _NEAR_MISS * (size > CACHE_BYTES and len(access.plain) == 1)

    def is_picked(access: Access, layout: Format) -> bool:
        """Whether the innermost loop jumps about all of it: the outermost fixes no row of it."""
        if not layout.is_dense or order[-1] not in access.plain:
            return False
        return order[0] not in access.plain or estimator.context.along_rows(access) is order[0]

    return sum(
        miss(a) for a in set(block.accesses) if order[1:] and is_picked(a, estimator.context[a].layout)
    )


def _loop_steps(block: Block, bound: _Order, copies: dict[Access, Format], estimator: Estimator) -> float:
    """The iterations of the innermost of the loops `bound`. An intersection pays for all that it skips."""
    context, last = estimator.context, bound[-1]

    def sparse_subscripts(access: Access) -> list[Subscript]:
        slots = copies.get(access, context[access].layout).slots
        return [access.subscripts[slot.dimension] for slot in slots if not slot.level.is_dense]

    def is_usable(atom: Expr) -> bool:
        """Whether the loop can skip by it. It has to try each value that goes through a gather.

        And a dense level does not tell that a row is empty, until a loop comes to its entries.
        """
        if isinstance(atom, Stored):
            each = [set(nodes.variables_of(subscript)) for subscript in sparse_subscripts(atom.access)]
            is_reached = not each or any(own <= set(bound) or last in own for own in each)
            return is_reached and last not in nodes.free_indices(*nodes.children(atom.access))
        return last not in nodes.free_indices(atom) or bool(bounds.band(last, atom))

    present = context.support(block.value).keep(is_usable)

    def is_driver(access: Access) -> bool:
        return last in nodes.variables_of(*(s for s in sparse_subscripts(access) if isinstance(s, Affine)))

    # Those on one pattern share a cursor.
    each = (access for access in stored_accesses(present) if is_driver(access))
    drivers = list({a if a in copies else place_of(a, context): a for a in each}.values())
    known = (a for a in present.atoms() if not isinstance(a, Stored) and {*nodes.free_indices(a)} <= {*bound})
    if last in bounds.confined(*(tests := list(known))) and estimator.is_narrow(last, tests):
        entered = estimator.volume(bound[:-1]) * estimator.density(present, bound[:-1])
        points = max(entered, estimator.volume(bound) * estimator.density(present, bound))
        return points * _MERGE if drivers else points
    if not drivers:
        return estimator.volume(bound) * estimator.density(present, bound[:-1])
    if len(drivers) == 1 or not all(Stored(access) in present.required for access in drivers):
        points = estimator.volume(bound) * estimator.density(present, bound)
        return points * _MERGE if len(drivers) > 1 else points
    # A segment that the next loop out leaves unchanged is scattered once, and then only looked up.
    # That would not tell the positions which a temporary on its pattern needs.
    held = [access for access in drivers if _may_hold_target(access, block, context)]
    moving = [a for a in drivers if a in held or set(bound[-2:-1]) & set(nodes.free_indices(a))] or drivers
    outer = estimator.volume(bound) * estimator.density(present, bound[:-1])
    shares = (estimator.fraction(access, bound) / estimator.fraction(access, bound[:-1]) for access in moving)
    joined = required_accesses(block, context)
    hubs = estimator.skew(joined, bound) / estimator.skew(joined, bound[:-1])
    steps = outer * hubs * sum(shares) * (_MERGE if len(moving) > 1 else 1)
    return max(steps, _ENTER * outer / estimator.volume([last]))


def _may_hold_target(access: Access, block: Block, context: Context) -> bool:
    target = context[block.target]
    is_free = target.layout.is_sparse and not isinstance(target, Output | Pinned)
    return is_free and block.target.is_plain and set(access.plain) <= set(block.target.plain)
