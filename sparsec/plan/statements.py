"""The blocks of one typed statement: a dense assignment, a sparse one, or a scatter."""

from dataclasses import replace
from itertools import product

from sparsec.formats import format as formats
from sparsec.ir import algebra
from sparsec.ir.affine import Variable
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.plan import Block, Context
from sparsec.ir.blocks.tensors import Update
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import nodes
from sparsec.ir.notation.background import background, constant_background, every_atom, unnarrowed, widest
from sparsec.ir.notation.intervals import Interval, interval
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Gather, Literal, Reduce, Stored, Subscript
from sparsec.ir.notation.products import gather_sums
from sparsec.ir.notation.program import Statement
from sparsec.ir.notation.support import (
    EVERYWHERE,
    Support,
    any_of,
    literal_background,
    masked,
    pattern,
    structure,
)
from sparsec.plan import reductions
from sparsec.plan.extraction import BlockBuilder
from sparsec.plan.gathers import in_range, unread
from sparsec.plan.layouts import ties
from sparsec.plan.results import Storing
from sparsec.plan.selection import column_dimensions, with_selections, with_sweeps


class StatementBuilder(BlockBuilder):
    def __init__(
        self, context: Context, statement: Statement, storing: Storing, may_fill: bool, old: str | None
    ) -> None:
        """The target may overwrite the tensor `old`, which no later statement reads."""
        super().__init__(context, statement.target.tensor, statement.sequences)
        self.storing, self.may_fill, self.old = storing, may_fill, old
        self.fill: Expr | None = None  # what the target's absent entries stand for, if that is not zero

    def statement(self, statement: Statement) -> list[Block]:
        context = self.context
        value = reductions.without_idle_indices(reductions.without_empty(statement.value, context), context)
        if statement.is_derived:  # no schedule names its blocks
            value = reductions.with_joined_sums(value, context)
        swept = with_sweeps(value, context)
        self._check_each(unread(value, swept))
        if context[statement.target].format is None:
            context.update(self.name, columns=column_dimensions(statement.target, swept, context))
        value = with_selections(swept, context, self._fill_selection)
        self.assign(replace(statement, value=value))
        return self.blocks

    def assign(self, statement: Statement) -> None:
        context, target, value = self.context, statement.target, self.context.narrowed(statement.value)
        if statement.combiner is not None:
            return self._scatter(replace(statement, value=value))
        fill = reductions.over_no_point(value) if self.may_fill else None
        is_thin = context.follows_frontier(reductions.mask_of(value) if fill else value)
        if self.storing is Storing.CHEAPEST and len(target.subscripts) == 1 and is_thin:
            context.update(self.name, has_gaps=True)
            context.frontiers |= {self.name}
            if fill and isinstance(value, Reduce):
                (body, conditions), self.fill = nodes.split_where(value.body), fill
                every = nodes.where(reductions.filled(body, context), *conditions)
                return self._reduce(target, value, reductions.Reduction(every, fill))
        top = self._normalised(_as_sum(value) if self.name in context.frontiers else value)
        if not isinstance(top, Reduce):
            top = self.extract(top, EVERYWHERE, self.name)
        if self._may_update(top, target):
            self._overwrite()
            block = Block(
                self.name, target, masked(reductions.filled(top, context), self._changes(top, target))
            )
            self._check_all(block)
            return self.blocks.append(block)
        if self.storing is Storing.CHEAPEST and _spans_two(pattern(context.support(top)), target, context):
            context.update(self.name, has_gaps=True)
        elif (
            self.may_fill
            and (found := constant_background(top, context.facts))
            and _spans_two(found.varying, target, context)
        ):
            self.fill, top = found.value, masked(reductions.filled(top, context), found.varying)
            context.update(self.name, has_gaps=True)
        if context[target].has_gaps:
            return self._sparse_assignment(target, top)
        if isinstance(top, Reduce):
            return self._reduce(target, top, self._skip_absent(top))
        return self._emit(Block(self.name, target, top))

    def _changes(self, value: Expr, target: Access) -> Support:
        """A pattern outside which `value` is the old value of `target`."""
        found = background(value, self.context.facts, every_atom)
        return found.varying if found.value == replace(target, tensor=str(self.old)) else EVERYWHERE

    def _may_update(self, value: Expr, target: Access) -> bool:
        """Whether `value` is dense or changes the old one on a pattern, and no element needs another's."""
        if self.old is None or self.context[target].has_gaps or isinstance(value, Reduce):
            return False
        own = (access for access in nodes.accesses(value) if access.tensor == self.old)
        changes = self._changes(value, target)
        is_worth = self._is_dense(value) if changes.always else not changes.never
        return is_worth and all(access.subscripts == target.subscripts for access in own)

    def _overwrite(self) -> None:
        """The reductions inside its expression may read the old value, so they are finished first."""
        self.blocks = [replace(b, inside=None) if b.inside == self.name else b for b in self.blocks]
        self.context.redeclare(
            self.name, Update, format=self.context.tensors[str(self.old)].format, of=self.old
        )

    def _fill_selection(self, target: Access, source: str, guards: tuple[Expr, ...]) -> None:
        """A subscript that is out of range is so for the tensor that the user wrote."""
        gather = target.subscripts[0]
        assert isinstance(gather, Gather)
        if not gather.known:
            self._check(gather, source, guards)
        value = nodes.where(nodes.literal(True, BOOL), *[in_range(gather)] if guards else [])
        self._emit(
            Block(target.tensor, target.checked, value, algebra.ANY, nodes.literal(False, BOOL), "helper")
        )
        self._detach()

    def _sparse_assignment(self, target: Access, value: Expr) -> None:
        if isinstance(value, Reduce) and value.monoid is algebra.SUM and not self._is_dense(value):
            reduction = self._skip_absent(value)
            if not reduction.has_background:
                return self._reduce(target, value, replace(reduction, value=self._term(reduction.value)))
            value = reductions.with_mask_outside(value)  # which its absent points have to pass too
        value = self.extract(value, EVERYWHERE, target.tensor)
        if self._is_dense(value):
            value = masked(value, self._may_be_nonzero(target, value))
        is_dense = self._is_dense(value) and self.storing is not Storing.CHEAPEST
        if (
            self.storing is Storing.TRUES
            or is_dense
            or (self.storing is Storing.NONZEROS and _prunes(value, self.context))
        ):
            value = _nonzero(value)
        return self._emit(Block(target.tensor, target, value))

    def _is_dense(self, value: Expr) -> bool:
        return (structure if self.context.is_literal else pattern)(self.context.support(value)).always

    def _term(self, value: Expr) -> Expr:
        """A sum of bools is true if any term is, so it is enough to leave out the false ones."""
        return _nonzero(value) if self.storing is Storing.TRUES else value

    def _may_be_nonzero(self, target: Access, value: Expr) -> Support:
        """Only the call can tell whether `A[i,j] > t[j]` keeps zero. Where not, every point is visited."""
        context, indices = self.context, nodes.free_indices(target)
        if context.is_literal:
            constant = literal_background(value, context.sparse)
            return structure(constant[1]) if constant and constant[0] == 0 else EVERYWHERE
        found, layout = (
            background(value, context.facts, widest(value, context.sparse)),
            context[target].format,
        )
        used = nodes.free_indices(found.value)
        if found.varying.never or isinstance(found.value, Literal) or set(used) >= set(indices) or not layout:
            return EVERYWHERE
        test: Expr = nodes.apply(algebra.SELDOM, nodes.cast(found.value, BOOL))
        last = context.along_rows(target)
        if used == (last,):  # the columns that are full become a pattern
            test = Stored(columns := self.stored("columns", nodes.where(nodes.literal(True, BOOL), test)))
            context.update(columns.tensor, format=formats.compressed([0], False))
        elif last is not None and last in used:
            anywhere = nodes.substitute(Reduce(algebra.ANY, (last,), test, BOOL), context.twins([last]))
            test = nodes.apply(algebra.SELDOM, self.reduced(anywhere))
        return any_of([found.varying, test])

    def _scatter(self, statement: Statement) -> None:
        context, combiner, target = self.context, statement.combiner, statement.target
        assert combiner is not None
        if self.storing is Storing.CHEAPEST and _scatters_thinly(statement, context):
            context.update(self.name, has_gaps=True)
        whole, old = context.whole(self.name, target), None
        if (previous := statement.previous) is not None:
            old = nodes.cast(
                Access(previous, whole.subscripts, context.tensors[previous].dtype), target.dtype
            )
        skips = _skips_absent(statement, context)
        is_apart = all(access.tensor != previous for access in nodes.accesses(target, statement.value))
        if old is not None and previous == self.old and is_apart and not (context[target].has_gaps or skips):
            self._overwrite()
            return self._update(statement, None)
        if old is None or not (context[target].has_gaps or skips):
            start = None if old is None else Block(f"{self.name}_init", whole, old, role="init")
            return self._update(statement, start)
        has_gaps = context[target].has_gaps and (combiner is algebra.SUM or not context.is_literal)
        apart = context.temporary(f"{self.name}_scatter", nodes.free_indices(whole), target.dtype, has_gaps)
        context.update(apart.tensor, label=context[target].label)
        redirected = replace(statement, target=replace(target, tensor=apart.tensor))
        total: Expr = apart
        if context.is_literal and not has_gaps:
            self._update(redirected, Block(f"{apart.tensor}_init", apart, old, role="init"))
        else:
            self._update(redirected, None, skips)
            if has_gaps and not combiner.ignores_zero(target.dtype):
                total = nodes.apply(
                    algebra.SELECT, apart, Stored(apart), nodes.identity(combiner, apart.dtype)
                )
            total = nodes.apply(combiner.operator, old, total)
        if skips:
            total = nodes.apply(combiner.operator, total, self._absent_terms(statement, whole, combiner))
        if context[target].has_gaps:
            return self._sparse_assignment(whole, context.narrowed(total))
        return self._emit(Block(self.name, whole, total))

    def _update(self, statement: Statement, start: Block | None, skips: bool = False) -> None:
        """A scatter, into the target as `start` leaves it. With `skips`, absent points are left out."""
        context, combiner, target, value = self.context, statement.combiner, statement.target, statement.value
        assert combiner is not None
        if start is not None:
            self._emit(start)
        if combiner is not algebra.SUM:
            body, conditions = nodes.split_where(value)
            if combiner.zero_annihilates and statement.previous in context.sparse:  # what is absent stays so
                conditions.append(Stored(replace(target, tensor=str(statement.previous))))
            value = nodes.where(reductions.filled(body, context), *conditions)
            value = masked(value, pattern(context.support(body))) if skips else value
        elif isinstance(top := gather_sums(value), Reduce) and top.monoid is algebra.SUM:
            value = self._spanning(top, top.body)
        value = self.extract(value, EVERYWHERE, target.tensor)
        is_or = combiner.ignores_zero(target.dtype) and context[target].has_gaps
        block = Block(target.tensor, target, self._term(value) if is_or else value, combiner)
        is_begun = start is not None or isinstance(context[target], Update)
        self._emit(block if is_begun else replace(block, init=block.identity))

    def _absent_terms(self, statement: Statement, whole: Access, combiner: Monoid) -> Expr:
        """Zero at the elements that an absent point is scattered to, and elsewhere the identity."""
        context, target, indices = self.context, statement.target, nodes.free_indices(whole)
        visited = masked(nodes.literal(1, INT64), pattern(context.support(statement.value)))
        if statement.previous in context.sparse:  # elsewhere the old value is a zero already
            visited = nodes.where(visited, Stored(replace(target, tensor=str(statement.previous))))
        found = self._tally(target.subscripts, indices, visited, context[target].has_gaps)
        others = (i for i in nodes.free_indices(statement.value) if i not in nodes.free_indices(target))
        sent: list[Expr] = [nodes.literal(1, INT64), *(Coordinate(context.extents[i]) for i in others)]
        for subscript, plain, index in zip(target.subscripts, target.plain, indices, strict=True):
            sent += [] if plain else [self._tally((subscript,), (index,), nodes.literal(1, INT64), False)]
        is_short = nodes.apply(algebra.LESS, found, nodes.fold(algebra.MULTIPLY, *sent))
        zero, identity = nodes.literal(0, target.dtype), nodes.identity(combiner, target.dtype)
        return nodes.apply(algebra.SELECT, zero, is_short, identity)

    def _tally(
        self, subscripts: tuple[Subscript, ...], indices: tuple[Variable, ...], ones: Expr, has_gaps: bool
    ) -> Access:
        """How many of `ones` the `subscripts` send to each element."""
        count = self.context.temporary(f"{self.name}_count", indices, INT64, has_gaps)
        target, zero = replace(count, subscripts=subscripts).checked, nodes.literal(0, INT64)
        self._emit(
            Block(count.tensor, target, self.extract(ones, EVERYWHERE, None), algebra.SUM, zero, "helper")
        )
        self._detach()
        return count


def _as_sum(value: Expr) -> Expr:
    """A sum of bools is their `any`, and can take in the masks around it."""
    if isinstance(value, Reduce) and value.monoid is algebra.ANY:
        return replace(value, monoid=algebra.SUM, implicit=True)
    body, conditions = nodes.split_where(value)
    return nodes.where(_as_sum(body), *conditions) if conditions and isinstance(body, Reduce) else value


def _nonzero(value: Expr) -> Expr:
    return nodes.where(value, nodes.cast(nodes.split_where(value)[0], BOOL))


def _prunes(value: Expr, context: Context) -> bool:
    """Whether `value` may turn entries into zeros, as a threshold does. If not, it can share their pattern.

    That decides only which zeros are stored, so a few samples are enough.
    """
    match list(context.support(value).atoms()):
        case [Stored(access)] if not (context.is_literal or context.observes_storage):
            for entry, end in product((1, -1), (min, max)):
                ends = {name: end(known.low, known.high) for name, known in context.intervals.items()}
                samples = {name: Interval(n, n) for name, n in (ends | {access.tensor: entry}).items()}
                if 0 in interval(unnarrowed(value), samples):
                    return True
            return False
    return True


def _spans_two(present: Support, target: Access, context: Context) -> bool:
    """Whether a dense form of `target` could dwarf what is `present`. A vector's can only if it is huge."""
    used = set(nodes.free_indices(*present.atoms()))
    pairs = zip(target.subscripts, context[target].shape, strict=True)
    extents = [extent for subscript, extent in pairs if used.intersection(nodes.variables_of(subscript))]
    is_huge = any(map(context.is_huge, context[target].shape))
    return len(extents) > 1 or (is_huge and bool(extents))


def _scatters_thinly(statement: Statement, context: Context) -> bool:
    """Whether a scatter fills only a sliver of its target, and leaves the rest zero."""
    target, previous = statement.target, statement.previous
    starts_at_zero = statement.combiner is not None and statement.combiner.ignores_zero(target.dtype)
    if previous not in context.sparse and (previous is not None or not starts_at_zero):
        return False
    pairs = zip(target.subscripts, context[target].shape, strict=True)
    gathered = [extent for subscript, extent in pairs if isinstance(subscript, Gather)]
    is_spread = len(gathered) > 1 or any(map(context.is_huge, gathered)) or bool(ties(target))
    return is_spread or _spans_two(pattern(context.support(statement.value)), target, context)


def _skips_absent(statement: Statement, context: Context) -> bool:
    """Whether a scatter that minds zeros can leave out the absent points of a matrix, and count them."""
    combiner, value = statement.combiner, statement.value
    if context.is_literal or not combiner or not combiner.idempotent or nodes.is_call(value, algebra.WHERE):
        return False
    each = [index for subscript in statement.target.subscripts for index in nodes.variables_of(subscript)]
    spanned = nodes.free_indices(*pattern(context.support(value)).atoms())
    is_whole = set(spanned) == set(nodes.free_indices(statement.target, value)) and len(spanned) > 1
    return is_whole and len(set(each)) == len(each) and not nodes.has_reduction(value)
