"""Rewrites that dissolve a temporary or a factor, made before any loop exists: inline and distribute."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, islice, product

from sparsec.analysis.streaming import is_linear
from sparsec.errors import ScheduleError
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Carried, Output, Pinned, Temporary
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import assuming, unnarrowed
from sparsec.ir.notation.nodes import Access, Expr, Reduce, Stored
from sparsec.ir.notation.printer import show
from sparsec.ir.notation.products import gather_sums, is_widening, product_of
from sparsec.ir.notation.support import EVERYWHERE, Support, as_condition
from sparsec.plan.extraction import BlockBuilder, mentioning
from sparsec.plan.reductions import filled, without_idle_indices

_MOST_WITNESSES = 256  # ways to match the indices of a sum with those of its reader


def inline(plan: Plan, name: str) -> Plan:
    """Compute the temporary `name` where it is read."""
    writer, context = _producer(plan, name), plan.context.copy()
    changes: dict[Block, list[Block]] = {writer: []}
    for block in (block for block in plan.blocks if block.reads_of(name)):
        if writer.target.is_plain:
            changes[block] = _inline_into(block, writer, replace(plan, context=context))
        elif writes_diagonal(writer.target, context) and _takes_diagonal(block, name, context):
            changes[block] = [_along_diagonal(block, writer, context)]
        else:
            changes[block] = _scatter_through(block, writer, context)
    del context.tensors[name]
    return plan.replacing(changes, context)


def _producer(plan: Plan, name: str) -> Block:
    """The block that alone says what a temporary holds."""
    context, writers = plan.context, [b for b in plan.blocks if b.writes == name]
    if not isinstance(context.tensors[name], Temporary) or name in context.flags:
        raise ScheduleError(f"{name} is not a temporary")
    is_scanned = context.tensors[name].is_state or isinstance(context.tensors[name], Carried)
    is_sound = len(writers) == 1 and (writers[0].target.is_plain or _is_list_of_terms(writers[0], context))
    if is_scanned or not is_sound:
        raise ScheduleError(f"{name} is scattered or scanned, so an element has no expression of its own")
    if isinstance(context.tensors[name], Pinned):
        raise ScheduleError(f"{name} belongs to a loop, a topk or a sort, which needs it whole")
    if context.tensors[name].has_sparse_format:
        raise ScheduleError(f"{name} was given a sparse format, which decides what it stores")
    return writers[0]


def without_unread(plan: Plan) -> Plan:
    """Without the blocks and the temporaries that no result depends on."""
    context = plan.context.copy()
    needed = {name for name, tensor in context.tensors.items() if isinstance(tensor, Output)} | context.flags
    sources = [(block.writes, access.tensor) for block in plan.blocks for access in block.reads]
    sources += ((t.into, t.name) for t in context.tensors.values() if isinstance(t, Carried))
    sources += ((name, other) for name, tensor in context.tensors.items() for other in tensor.needs)
    for loop in context.loops:
        sources += (*loop.carried, *((current, loop.condition) for current, _ in loop.carried))
    while more := {source for target, source in sources if target in needed} - needed:
        needed |= more
    live = (loop for loop in context.loops if loop.condition in needed)
    context.loops = tuple(
        replace(loop, carried=tuple(p for p in loop.carried if p[0] in needed)) for loop in live
    )
    for name in context.tensors.keys() - needed - context.inputs.keys():
        del context.tensors[name]
    return Plan(context, tuple(block for block in plan.blocks if block.writes in needed))


def definition(access: Access, producer: Block, context: Context, taken: list[str]) -> Expr:
    """The value that `producer` gives the element `access`. The names of new indices are added to `taken`."""
    _check_steady(producer, context)
    mapping = dict(zip(nodes.free_indices(producer.target), access.subscripts, strict=True))
    gathered = (index for index, subscript in mapping.items() if isinstance(subscript, nodes.Gather))
    if not all(nodes.takes_gather(producer.value, index) for index in gathered):
        raise ScheduleError(f"{access.tensor} is gathered from along an index that it computes with")
    indices = [context.distinct(index.name, context.extents[index], taken) for index in producer.summed]
    local = producer.substitute(mapping | nodes.renaming(producer.summed, indices))
    if local.monoid is None or local.init is None:
        return local.value
    total = Reduce(local.monoid, tuple(indices), local.value, access.dtype)
    return total if local.init == local.identity else nodes.apply(local.monoid.operator, total, local.init)


def _check_steady(producer: Block, context: Context) -> None:
    if stale := [read.tensor for read in producer.reads if read.tensor in context.overwritten]:
        raise ScheduleError(f"{producer.writes} reads {stale[0]}, which is then updated in place")


def _inline_into(block: Block, producer: Block, plan: Plan) -> list[Block]:
    context, name, has_gaps = plan.context, producer.writes, plan.context[producer.target].has_gaps
    reduced, taken = producer.summed, [index.name for index in block.indices]
    expression = partial(definition, producer=producer, context=context, taken=taken)

    def change(node: Expr, linear: bool) -> Expr:
        if isinstance(node, Stored) and node.access.tensor == name:
            indices, present = _terms(node.access, producer, context, taken)
            return (
                Reduce(algebra.ANY, indices, as_condition(present), BOOL)
                if indices
                else as_condition(present)
            )
        subscripting = nodes.accesses(*nodes.children(node)) if isinstance(node, Access) else []
        if reduced and any(access.tensor == name for access in subscripting):
            raise ScheduleError(f"{name} is a reduction that serves as a subscript")
        is_factor = linear and (nodes.is_call(node, algebra.MULTIPLY, algebra.WHERE) or is_widening(node))
        if linear and nodes.is_call(node, algebra.DIVIDE):
            above, below = nodes.children(node)
            return nodes.apply(algebra.DIVIDE, change(above, True), change(below, False))
        node = nodes.map_children(node, lambda child: change(child, is_factor))
        if isinstance(node, Access) and node.tensor == name:
            return expression(node) if has_gaps or linear else filled(expression(node), context)
        return node

    summing = block.monoid in (None, algebra.SUM) and block.init == block.identity
    target = nodes.map_children(block.target, lambda index: change(index, False))
    assert isinstance(target, Access)
    value = unnarrowed(block.value, [name])
    value = _without_foregone(value, plan) if summing else value
    value, monoid, indices = context.narrowed(change(value, summing)), block.monoid, [*block.summed]
    if summing and isinstance(top := gather_sums(value, explicit=True), Reduce) and top.monoid is algebra.SUM:
        value, monoid, indices = top.body, algebra.SUM, [*indices, *top.indices]
    value = mentioning(indices, _without_foregone(value, plan) if summing else value)
    builder = BlockBuilder(context, block.name, block.sequences)
    value = builder.extract(value, EVERYWHERE, block.name)
    init = block.init and builder.extract(change(block.init, False), EVERYWHERE, None)
    result = builder.skipping(replace(block, target=target, value=value, monoid=monoid, init=init))
    return [*builder.blocks, result]


def _terms(
    read: Access, producer: Block, context: Context, taken: list[str]
) -> tuple[tuple[Variable, ...], Support]:
    """`read` is stored if this formula holds for some value of these indices."""
    if not context[read].has_gaps:
        return (), EVERYWHERE
    value = definition(read, producer, context, taken)
    if not producer.summed:
        return (), context.support(value)
    if not isinstance(value, Reduce) or value.monoid is not algebra.SUM:
        raise ScheduleError(f"what {read.tensor} stores is asked for, and only a sum can tell that inline")
    return value.indices, context.support(value.body)


def _without_foregone(value: Expr, plan: Plan) -> Expr:
    """Without the tests of what a temporary stores that hold wherever the rest of `value` is present.

    With `P[i,k] = A[i,j] * A[j,k]`, so does `stored(P[i,k])` beside `A[i,l] * A[l,k]`, as in a gradient.
    """
    tests = (node for node in nodes.walk(value) if isinstance(node, Stored))
    own = dict.fromkeys(test for test in tests if test.access.tensor not in plan.context.inputs)
    for test in own:
        with suppress(ScheduleError):
            if test.access in product_of(value).factors or _has_witness(test.access, value, plan):
                value = assuming(value, [test])
    return value


def _has_witness(read: Access, value: Expr, plan: Plan) -> bool:
    """Whether a point at which `value` is present gives `read` a term."""
    producer, context = _producer(plan, read.tensor), plan.context.copy()
    if not producer.target.is_plain or producer.sequences:
        return False
    given = {atom for atom in context.support(value).required if read not in nodes.accesses(atom)}
    (indices, present), extents = _terms(read, producer, context, []), context.extents
    alike = ([own for own in nodes.free_indices(value) if extents[own] == extents[i]] for i in indices)
    renamings = (nodes.renaming(indices, own) for own in islice(product(*alike), _MOST_WITNESSES))
    each = (present.map(partial(nodes.substitute, values=renaming)) for renaming in renamings)
    return any(there.keep(lambda atom: atom not in given).always for there in each)


def _is_list_of_terms(scatter: Block, context: Context) -> bool:
    """Whether a scatter sums into a sparse tensor, which so stores nothing but its terms."""
    is_sum = scatter.monoid is algebra.SUM and scatter.init == scatter.identity and not scatter.sequences
    return is_sum and context[scatter.target].has_gaps


def _scatter_through(block: Block, scatter: Block, context: Context) -> list[Block]:
    """With `A[s[e],d[e]] += w[e]`, `y[i] += A[i,j] * x[j]` becomes `y[s[e]] += w[e] * x[d[e]]`."""
    _check_steady(scatter, context)
    read, *others = block.reads_of(scatter.writes)
    if others or not _takes_terms(block, read, context):
        raise ScheduleError(
            f"{scatter.writes} is scattered, and {block.name} needs the sums of its colliding terms: "
            f"it is no dense sum of {show(read)} times dense factors"
        )
    return [_with_terms(block, read, scatter, context)]


def _with_terms(block: Block, read: Access, scatter: Block, context: Context) -> Block:
    taken = [index.name for index in block.indices if index not in read.plain]
    fresh = [context.distinct(index.name, context.extents[index], taken) for index in scatter.indices]
    scatter = scatter.substitute(nodes.renaming(scatter.indices, fresh))
    local = block.substitute(dict(zip(read.variables, scatter.target.subscripts, strict=True)))
    summed = (index for index in scatter.indices if index not in nodes.free_indices(local.target))
    return replace(
        local, value=mentioning(summed, nodes.replaced(local.value, scatter.target, scatter.value))
    )


def writes_diagonal(target: Access, context: Context) -> bool:
    return len(target.plain) > len(set(target.plain)) == 1 and context.spans(target)


def _takes_diagonal(block: Block, name: str, context: Context) -> bool:
    """Whether each read of `name` is a factor that ties an index of its own to one that is summed."""
    reads = block.reads_of(name)
    indices = [index for read in reads for index in read.plain]
    are_apart = len(set(indices)) == len(indices) and all(context.spans(read) for read in reads)
    are_factors = all(is_linear(block.value, read, context) for read in reads)
    are_summed = all(sum(index not in block.summed for index in read.plain) < 2 for read in reads)
    return block.is_plain_sum and not block.sequences and are_apart and are_factors and are_summed


def _along_diagonal(block: Block, scatter: Block, context: Context) -> Block:
    """With `D[i,i] += d[i]`, `C[i,k] += D[i,j] * A[j,k]` becomes `C[i,k] = d[i] * A[i,k]`."""
    _check_steady(scatter, context)
    for read in block.reads_of(scatter.writes):
        block = _with_terms(block, read, scatter, context)
    return block if block.summed else replace(block, monoid=None)


def _takes_terms(block: Block, read: Access, context: Context) -> bool:
    if not (block.is_plain_sum and read.is_plain and context.spans(read)) or block.sequences:
        return False
    target = context[block.target]
    is_array = not target.has_sparse_format and not target.rows
    # Another pattern, or a test, would have to be searched for each term.
    is_alone = context.support(block.value) == context.support(read)
    is_picked = all(nodes.takes_gather(block.value, index) for index in read.variables)
    return is_array and is_alone and is_picked and is_linear(block.value, read, context)


def distribute(plan: Plan, name: str) -> Plan:
    """Multiply out a sum or a negation among the factors, so that each term gets a reduction of its own.

    `y[i] += (A[i,j] + z[i]) * x[j]` becomes `y[i] = sum(j, A[i,j] * x[j]) + sum(j, z[i] * x[j])`.
    """
    block, context = plan.named(name), plan.context.copy()
    if (factor := summed_factor(block)) is None:
        raise ScheduleError(f"{name} does not sum a product, one of whose factors is a sum or a negation")
    whole, dtype = product_of(block.value), block.value.dtype
    indices, place = tuple(block.summed), whole.factors.index(factor)

    def summed(term: Expr) -> Expr:
        factors = (*whole.factors[:place], term, *whole.factors[place + 1 :])
        total = Reduce(algebra.SUM, indices, replace(whole, factors=factors).expression(dtype), dtype)
        return without_idle_indices(total, context)

    builder = BlockBuilder(context, name, block.sequences)
    value = nodes.map_children(factor, summed)
    if nodes.is_call(value, algebra.NEGATIVE):  # an empty sum must not become -0.0
        value = nodes.apply(algebra.SUBTRACT, nodes.literal(0, dtype), *nodes.children(value))
    value = builder.extract(value, EVERYWHERE, name)
    return plan.replacing({block: [*builder.blocks, replace(block, value=value, monoid=None)]}, context)


def summed_factor(block: Block) -> Expr | None:
    """The factor that `distribute` multiplies out."""
    factors = product_of(block.value).factors if block.is_plain_sum else ()
    sums = (factor for factor in factors if nodes.is_call(factor, algebra.ADD, algebra.SUBTRACT))
    negations = (factor for factor in factors if nodes.is_call(factor, algebra.NEGATIVE))
    return next(chain(sums, negations), None)
