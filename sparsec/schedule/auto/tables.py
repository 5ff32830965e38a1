"""Gives a table to what many points of a block would otherwise each compute alike."""

import math
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from sparsec.analysis.cost import Estimator
from sparsec.frontend.spelling import spelling
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Declaration
from sparsec.ir.dtypes import BOOL
from sparsec.ir.notation import nodes
from sparsec.ir.notation.functions import ABS, SQRT
from sparsec.ir.notation.nodes import Access, Apply, Expr, Stored
from sparsec.ir.notation.products import Product, product_of
from sparsec.ir.target import Target
from sparsec.plan.precompute import Subexpression, factors_of, gathers_in, table_of
from sparsec.schedule.auto.draft import Draft
from sparsec.schedule.auto.ordering import Ordering, fans_out, is_sparse_product, searches_raw
from sparsec.schedule.auto.parts import masks_on, part_in_rows
from sparsec.schedule.references import find_part
from sparsec.schedule.step import Step
from sparsec.schedule.steps.blocks import precompute

_WORTH_A_TABLE, _WORTH_A_LIGHT_TABLE = 2, 6  # uses of each value
_WORTH_VECTORS = 0.4  # uses of each value; fewer than one will do, since the table is filled in vectors
_SLOW = (algebra.DIVIDE, algebra.FLOOR_DIVIDE, algebra.MODULO, SQRT)
_LEAST_TABLE = 256  # values; a smaller one counts as this large
_MOST_TABLES = 8  # for one block
_LEAST_USES = 12_000
_MOST_GROWTH = 256  # of a table over the largest operand


def tabulate(draft: Draft) -> Draft:
    """Costly parts of each block, and factors that entries would otherwise gather one by one."""
    for block in draft.plan.blocks:
        if block.role == "compute" and not block.sequence:
            draft = draft.by_rule(_tables, block)
    return draft


def _tables(block: Block, draft: Draft) -> tuple[Step, ...]:
    steps: list[Step] = []
    while len(steps) < _MOST_TABLES and (found := _with_table(block.name, draft)):
        step, draft = found
        steps.append(step)
    return tuple(steps)


def _with_table(name: str, draft: Draft) -> tuple[Step, Draft] | None:
    block = draft.plan.named(name)
    candidates = list(_candidates(block, draft))
    if not candidates or _uses(block, draft) < _LEAST_USES:
        return None
    tables = (_table(value, block.indices, block, draft, worth) for value, worth in candidates)
    steps = map(precompute, filter(None, tables))
    return next(((step, trial) for step in steps if (trial := draft.after(step))), None)


def _uses(block: Block, draft: Draft) -> float:
    """How often its parts are computed. Of many paths, few may get past a mask."""
    points = draft.plan_estimator().points(block.value, block.indices)
    return max(points, _paths(block, draft).visits) if fans_out(block, draft.plan.context) else points


def _paths(block: Block, draft: Draft) -> Ordering:
    return draft.orderings([block.name])[0][0]


def _candidates(block: Block, draft: Draft) -> Iterator[tuple[Expr, float]]:
    """The largest first, each with the uses that would repay its table."""
    context, operations = draft.plan.context, (n for n in nodes.walk(block.value) if isinstance(n, Apply))
    parts = [n for n in operations if n.operator not in algebra.UNWRITTEN and _is_shared(n, block, context)]
    inner = set(block.summed or block.target.variables[-1:])  # what varies with no inner index is hoisted
    slow = (part for part in parts if _is_slow(part) and not inner.isdisjoint(nodes.free_indices(part)))
    together = () if context.support(block.value).always else _together(block, draft)
    yield from ((value, _WORTH_A_LIGHT_TABLE) for value in (*together, *slow))
    yield from ((_masked(part, block, context), _WORTH_A_TABLE) for part in parts if nodes.is_costly(part))
    yield from ((part, _WORTH_VECTORS) for part in _of_each_entry(block, draft))


def has_vector_function(node: Expr) -> bool:
    """Whether it applies a costly function that vectors compute several times as fast."""
    steps = (step for step in nodes.walk(node) if isinstance(step, Apply) and nodes.is_costly(step))
    return any(step.dtype in step.operator.vector_types and nodes.free_indices(step) for step in steps)


def wastes_vectors(
    block: Block, innermost: Collection[Variable], tensor: Declaration, estimator: Estimator, target: Target
) -> bool:
    """Whether it appends to `tensor`; or its sparse loop over `innermost` scatters, or sums few terms."""
    if tensor.is_assembled or not (block.summed and innermost):
        return tensor.is_assembled
    terms = estimator.points(block.value, block.indices) / estimator.points(
        block.value, block.target.variables
    )
    is_short = terms <= target.lanes(block.target.dtype) / 2
    return is_short or any(index in innermost for index in block.target.variables)


def _of_each_entry(block: Block, draft: Draft) -> Iterator[Expr]:
    """Costly functions of all of one operand's entries, where the block's own loops would have no vectors."""
    context = draft.plan.context
    if draft.variant.device or not has_vector_function(block.value):
        return
    last = _paths(block, draft).indices[-1:]
    tests = (atom for atom in context.support(block.value).atoms() if not isinstance(atom, Stored))
    skips_rows = any(set(last).isdisjoint(nodes.free_indices(test)) for test in tests)  # perhaps nearly all
    tensor, estimator = draft.with_formats[block.target], draft.plan_estimator()
    if skips_rows or not wastes_vectors(block, last, tensor, estimator, draft.variant.target):
        return
    for part in filter(has_vector_function, (*factors_of(block, context).factors, *nodes.walk(block.value))):
        whole = _masked(part, block, context)
        match list(context.support(whole).atoms()):
            case [Stored(read)] if read.is_plain and set(nodes.free_indices(part)) <= set(read.plain):
                if (operand := context.input(read.tensor)) and not operand.is_raw:
                    yield whole


def _is_shared(node: Expr, block: Block, context: Context) -> bool:
    """Whether points of the block may share the value of `node`, and no test decides its presence."""
    may_recur = len(nodes.free_indices(node)) < len(block.indices) or bool(gathers_in(node))
    return may_recur and all(isinstance(atom, Stored) for atom in context.support(node).atoms())


def _is_slow(node: Expr) -> bool:
    """Whether it is a number that takes a quotient, a root or a complex function."""
    steps = (step for step in nodes.walk(node) if isinstance(step, Apply) and nodes.free_indices(step))
    is_slow = any(
        s.operator in _SLOW or (s.operator is ABS and s.arguments[0].dtype.is_complex) for s in steps
    )
    return is_slow and node.dtype is not BOOL


def _masked(node: Expr, block: Block, context: Context) -> Expr:
    """A part such as `exp(A[i,j])` is needed only where the block asks for `A` to be stored."""
    if not context.support(node).always:
        return node
    masks = masks_on(nodes.free_indices(node), block.value, context)
    return nodes.where(node, *(mask for mask in masks if mask.access in nodes.accesses(node)))


def _together(block: Block, draft: Draft) -> Iterator[Expr]:
    """The factors that vary alike with a summed index, if they read several tensors or a test thins them."""
    context, whole = draft.plan.context, factors_of(block, draft.plan.context)
    # A product that counts paths has tests, and no factors.
    counted = whole.conditions if is_sparse_product(block, context) else ()
    for span in dict.fromkeys(frozenset(nodes.free_indices(part)) for part in (*whole.factors, *counted)):
        if span >= set(block.indices) or span.isdisjoint(block.summed):
            continue
        # A reciprocal may overflow where the quotient does not, so denominators go only with a numerator.
        factors, denominators = (
            tuple(part for part in parts if span == set(nodes.free_indices(part)))
            for parts in (whole.factors, whole.denominators)
        )
        filters = tuple(test for test in whole.conditions if _filters(test, span, block, draft))
        if counted and len(filters) == 1 and not (factors or denominators):
            factors = filters  # so that its table takes the test's place
        reads = {read for part in (*factors, *denominators) for read in _loaded(part) if read.subscripts}
        is_matrix = len(span) > 1 and any(r.tensor in context.inputs and context[r].has_gaps for r in reads)
        tests = filters if is_matrix else ()
        if factors and (tests or len(reads) > 1) and all(read.is_plain for read in reads):
            yield Product(factors, denominators, tests).expression(block.value.dtype)


def _loaded(node: Expr) -> Iterator[Access]:
    """The accesses whose values it takes, and not just their presence."""
    if isinstance(node, Access):
        yield node
    elif not isinstance(node, Stored):
        for child in nodes.children(node):
            yield from _loaded(child)


def _filters(test: Expr, span: frozenset[Variable], block: Block, draft: Draft) -> bool:
    """Whether it is on a matrix over `span`, and is made for each term, or only after a transposition."""
    own = set(nodes.free_indices(test))
    is_plain = not isinstance(test, Stored) and all(access.is_plain for access in nodes.accesses(test))
    if not (is_plain and own <= span):
        return False
    if not fans_out(block, draft.plan.context):
        return not own.isdisjoint(block.target.variables[-1:])
    paths = _paths(block, draft)
    return not own.isdisjoint(paths.indices[-1:]) or not paths.copies.keys().isdisjoint(nodes.accesses(test))


def gathered_sums(block: Block, draft: Draft) -> Iterator[Subexpression]:
    """Sums that several points gather alike, as the edges of one node do, computed for each key instead."""
    whole = product_of(block.value)
    for index in block.summed if gathers_in(block.value) and not block.sequences else ():
        inner, outer = whole.separated([index])
        value, needed = inner.expression(block.value.dtype), nodes.free_indices(block.target, *outer.parts)
        gathers, _ = table_of(value, [index])
        spares_sort = any(searches_raw(access, draft.plan.context) for access in nodes.accesses(value))
        worth = 0 if spares_sort else _WORTH_A_TABLE
        if gathers and (table := _table(value, needed, block, draft, worth, summed=[index])):
            yield table


def _table(
    value: Expr,
    needed: Iterable[Variable],
    block: Block,
    draft: Draft,
    worth: float = _WORTH_A_TABLE,
    summed: Collection[Variable] = (),
) -> Subexpression | None:
    """Of `value`, over its keys and its indices that are `needed`; if each element has `worth` uses."""
    (gathers, own), estimator = table_of(value, summed), draft.plan_estimator()
    picking, kept = nodes.variables_of(*gathers), set(own) & set(needed)
    # A step could not tell apart two keys that are spelled alike, nor a guarded `k - 1` from a shift.
    keys = {spelling(gather.index) for gather in gathers if nodes.accesses(gather.index)}
    if set(picking) & set(own) or len(keys) < len(gathers):
        return None
    if gathers:
        size, uses = (
            math.prod(estimator.size(g.extent) for g in gathers),
            estimator.points(block.value, picking),
        )
    else:
        size, uses = estimator.points(value, own), _uses(block, draft)
    if not (own or gathers) or uses < worth * max(_LEAST_TABLE, size):
        return None
    context = draft.plan.context
    # Readers may yet turn out to need few of the block's points, where a table would be made whole.
    whole = size * estimator.volume(kept) if gathers else 0
    if (
        whole
        > _MOST_GROWTH * max((estimator.entries(name) for name in context.inputs), default=0) + _LEAST_USES
    ):
        return None
    part = part_in_rows(block, "table", kept, find_part(value, block, context) or value, context)
    return replace(part, target=replace(part.target, subscripts=(*gathers, *part.target.subscripts)))
