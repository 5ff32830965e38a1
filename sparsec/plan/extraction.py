"""Splits expressions into blocks that have at most one reduction, at their top."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, count
from typing import Literal

from sparsec.ir import algebra
from sparsec.ir.affine import Affine, Variable, in_sequence, numbered
from sparsec.ir.blocks.plan import Block, Context, Fault
from sparsec.ir.blocks.tensors import Sorted
from sparsec.ir.dtypes import BOOL, INT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.background import narrowed_at_top
from sparsec.ir.notation.nodes import Access, Apply, Coordinate, Expr, Gather, Reduce, Stored
from sparsec.ir.notation.products import gather_sums
from sparsec.ir.notation.support import (
    EVERYWHERE,
    Support,
    all_of,
    as_condition,
    masked,
    pattern,
    truth,
)
from sparsec.plan import reductions
from sparsec.plan.gathers import Guarded, gathers, has_gather, is_outside
from sparsec.plan.reductions import Reduction, filled

_Role = Literal["compute", "helper"]
_Inside = str | Reduce | None  # the block, or the reduction, whose expression is being taken apart


class BlockBuilder:
    """Collects the blocks that the tensor `name` needs. Inner reductions come first, as temporaries."""

    def __init__(self, context: Context, name: str, steps: tuple[Variable, ...] = ()) -> None:
        """`steps` are the sequential loops that the tensor is computed in."""
        self.context, self.name, self.steps = context, name, steps
        self.rows: tuple[Variable, ...] = ()  # for each of which a temporary is to be made anew
        self.blocks: list[Block] = []
        self.extracted: dict[tuple[Reduce, Support], Expr] = {}
        # The blocks inside a reduction that has no block yet, under the indices of that reduction.
        self.awaiting: dict[tuple[Variable, ...], list[str]] = {}

    @staticmethod
    def beside(block: Block, context: Context) -> "BlockBuilder":
        """For the helpers of a block that is being rewritten."""
        builder = BlockBuilder(context, block.name, block.sequences)
        builder.rows = tuple(filter(None, block.target.plain[: context[block.target].rows]))
        return builder

    def _normalised(self, value: Expr) -> Expr:
        value = gather_sums(value)
        if not isinstance(value, Reduce):
            return value
        if not value.locates:
            return reductions.nested(value, self.context)
        body, _ = nodes.split_where(value.body)
        is_nested = nodes.has_reduction(body)
        # The temporary from which some rows are picked may never be formed.
        is_picked = nodes.children(body) and not self.context.is_literal
        is_held = isinstance(body, Access) and not (is_picked and self.context.input(body.tensor) is None)
        if is_nested or (body.dtype.is_inexact and not is_held):
            # It is compared with its own extremum, so it must not be computed twice with two roundings.
            body = self._computed_once(value)
        return reductions.locate(value, body, self.context)

    def _computed_once(self, node: Reduce) -> Expr:
        """The body of `node`, read from temporaries."""
        body, conditions = nodes.split_where(self.extract(node.body, EVERYWHERE, None))
        whole = replace(node, body=nodes.where(body, *conditions))
        absent = reductions.absent_points(whole, self.context)
        if absent is None or not pattern(self.context.support(body)).always or self.context.is_literal:
            return self.stored("value", nodes.where(body, *conditions))
        stored = self.stored("value", masked(nodes.where(body, *conditions), absent.varying))
        rest = self.stored("value", absent.value) if isinstance(absent.value, Apply) else absent.value
        return nodes.apply(algebra.SELECT, stored, Stored(stored), rest)

    def _skip_absent(self, node: Reduce, mask: Support = EVERYWHERE) -> Reduction:
        # Points are counted by what is stored, which for an inner reduction only its temporary can tell.
        if not reductions.skips_by_itself(node, self.context):
            body = self.extract(node.body, mask, node)
            masks = nodes.is_call(body, algebra.WHERE) and not nodes.is_call(node.body, algebra.WHERE)
            node = replace(node, body=nodes.apply(algebra.CAST, body) if masks else body)
        return reductions.skip_absent(node, self.context, self.reduced)

    def held(self, kind: str, value: Expr) -> Access:
        """`value` from a helper, which holds zeros where it is absent."""
        return self.stored(kind, filled(value, self.context))

    def reduced(self, value: Expr) -> Expr:
        return self.extract(value, EVERYWHERE, None, "helper")

    def sorted(self, kind: str, keys: Expr) -> Access:
        """The coordinates of a vector of keys in their rising order, and of equal keys in their own."""
        order = self.held(kind, nodes.ordinal(keys))
        self.context.redeclare(order.tensor, Sorted)
        return order

    def skipping(self, block: Block) -> Block:
        """`block`, with its absent points left to its init, if a rewrite has brought some to light."""
        is_plain = (
            block.target.is_plain and block.init == block.identity and block.monoid is not algebra.FIRST
        )
        if block.monoid is None or not block.summed or not is_plain or self.context[block.target].has_gaps:
            return block
        node = Reduce(block.monoid, tuple(block.summed), block.value, block.target.dtype)
        is_dense = pattern(self.context.support(block.value)).always
        if not is_dense or not self.context.support(nodes.split_where(block.value)[0]).always:
            return block
        reduction = self._skip_absent(node)
        return replace(block, value=self._spanning(node, reduction.value), init=reduction.init)

    def _spanning(self, node: Reduce, value: Expr) -> Expr:
        """`value`, made to mention every index of `node`, since a block loops over what it mentions."""
        return mentioning(node.indices, value)

    def _reduce(
        self,
        target: Access,
        node: Reduce,
        reduction: Reduction,
        role: _Role = "compute",
        inside: _Inside = None,
    ) -> None:
        inner = self.awaiting.pop(node.indices, [])
        self.blocks = [replace(b, inside=target.tensor) if b.name in inner else b for b in self.blocks]
        if isinstance(inside, Reduce):
            self.awaiting.setdefault(inside.indices, []).append(target.tensor)
            inside = None
        value = self.extract(self._spanning(node, reduction.value), EVERYWHERE, target.tensor)
        self._emit(Block(target.tensor, target, value, node.monoid, reduction.init, role, inside=inside))

    def extract(self, node: Expr, needed: Support, inside: _Inside, role: _Role = "compute") -> Expr:
        """`node` with its reductions in temporaries, each computed only where it is `needed`."""
        if isinstance(node, Reduce):
            mask = _mask_for(node, needed)
            alike = (
                value for (old, own), value in self.extracted.items() if own == mask and self._same(old, node)
            )
            if (value := next(alike, None)) is None:
                value = self.extracted[node, mask] = self._extract_reduction(node, mask, inside, role)
            return value
        if not isinstance(node, Apply) or not nodes.has_reduction(node):
            return node
        needs: list[Support] = [all_of([needed, need]) for need in self._needs(node)]
        arguments = (self.extract(a, need, inside) for a, need in zip(node.arguments, needs, strict=True))
        node = replace(node, arguments=tuple(arguments))
        return node if self.context.is_literal else narrowed_at_top(node, self.context.facts)

    def _same(self, a: Reduce, b: Reduce) -> bool:
        """Whether they differ at most in the names of their indices."""
        ours, theirs = ([self.context.extents[index] for index in node.indices] for node in (a, b))
        return a == b or (ours == theirs and a == nodes.substitute(b, nodes.renaming(b.indices, a.indices)))

    def _needs(self, node: Apply) -> Iterator[Support]:
        """For each argument, where the others let it matter."""
        for number in range(len(node.arguments)):
            if number != 1 and node.operator in algebra.CONDITIONAL:
                condition = node.arguments[1]
                condition = nodes.apply(algebra.INVERT, condition) if number else condition
                yield truth(condition, self.context.sparse)
            else:
                others = (node.arguments[n] for n in node.operator.annihilators if n != number)
                yield all_of(map(self.context.support, others))

    def _extract_reduction(self, node: Reduce, mask: Support, inside: _Inside, role: _Role) -> Expr:
        top = self._normalised(node)
        if not isinstance(top, Reduce):
            return top
        reduction = self._skip_absent(top, mask)
        value, identity = masked(reduction.value, mask), nodes.identity(top.monoid, top.dtype)
        vanishes = not self.context.support(top).always and not reduction.has_background
        has_gaps = not self.context.support(value).always and (vanishes or not mask.always)
        has_gaps = has_gaps and not _is_never_empty(replace(top, body=value), self.context)
        is_count = role == "helper" and node.monoid is algebra.SUM
        kind = "count" if is_count else f"arg{node.monoid.name}" if node.locates else node.monoid.name
        target = self._declare(kind, replace(top, body=value), has_gaps)
        self._reduce(target, top, Reduction(value, identity if has_gaps else reduction.init), role, inside)
        self._detach()
        if not has_gaps or (reduction.init == identity and identity.value == 0):
            there = self.context.guard(target, value)
            return nodes.apply(algebra.WITHIN, target, there) if there else target
        # A partial tensor holds nothing where no point was visited, so the init is folded in afterwards.
        if vanishes:
            return nodes.where(nodes.apply(top.monoid.operator, target, reduction.init), Stored(target))
        visited = nodes.apply(algebra.SELECT, target, Stored(target), identity)
        return filled(nodes.apply(top.monoid.operator, visited, reduction.init), self.context)

    def stored(self, kind: str, value: Expr, role: _Role = "helper") -> Access:
        value = self.extract(value, EVERYWHERE, None)
        target = self._declare(kind, value, not self.context.support(value).always)
        self._emit(Block(target.tensor, target, value, role=role))
        self._detach()
        return target

    def _declare(self, kind: str, value: Expr, has_gaps: bool) -> Access:
        """A temporary for `value`, with its dimensions in the order that its loops will have."""
        context, recurrence = self.context, self.context.recurrence_in(value, self.steps)
        free = dict.fromkeys([*recurrence, *nodes.free_indices(value)])
        rows = self.rows if set(self.rows) < set(free) else ()
        stored = (_storage_order(a, context) for a in nodes.accesses(value) if a.tensor in context.sparse)
        order = [*in_sequence(free), *rows, *chain.from_iterable(stored)]
        indices = dict.fromkeys(index for index in (*order, *free) if index in free)
        name = next(name for n in count(1) if (name := f"{self.name}_{kind}{n}") not in context.tensors)
        target = context.temporary(name, indices, value.dtype, has_gaps)
        context.update(name, recurrence=recurrence, rows=len(rows))
        if has_gaps and len(indices) == 1 and context.follows_frontier(value):
            context.frontiers |= {name}
        return target

    def _detach(self) -> None:
        self.blocks.append(
            _distinct_labels(detached(self.blocks.pop(), self.steps, self.context), self.context)
        )

    def _emit(self, block: Block) -> None:
        self._check_all(block)
        if self.context[block.target].has_gaps and self.context.is_broad(block):
            self.context.update(block.writes, is_broad=True)
        self.blocks.append(block if block.init or block.monoid else replace(block, init=block.identity))

    def _check_all(self, block: Block) -> None:
        """The subscripts of its target matter only where its value is not masked."""
        masks = tuple(nodes.split_where(block.value)[1])
        written = self._at_entries(gathers(block.target, masks), block.value)
        read = (self._at_entries(gathers(expression), expression) for expression in block.expressions[1:])
        self._check_each(chain(written, *read))

    def _at_entries(self, found: Iterable[Guarded], value: Expr) -> Iterator[Guarded]:
        """A subscript such as `g[i] + g[j]` has more values than any operand, so it is checked where used."""
        for gather, tensor, conditions in found:
            if not self.context.is_literal and not self.context.is_covered(gather.index):
                entries = pattern(self.context.support(value)).keep(lambda atom: not has_gather(atom))
                conditions += () if entries.always else (as_condition(entries),)
            yield gather, tensor, conditions

    def _check_each(self, found: Iterable[Guarded]) -> None:
        for gather, tensor, conditions in dict.fromkeys(found):
            if not gather.known:
                self._check(gather, tensor, conditions)

    def _check(self, gather: Gather, tensor: str, conditions: tuple[Expr, ...]) -> None:
        """Add a block that raises a flag if the subscript is out of range where it is used."""
        outside = is_outside(gather, conditions, self.context)
        outside = mentioning(self.context.recurrence_in(outside, self.steps), outside)
        source = next((access.tensor for access in nodes.accesses(gather.index)), tensor)
        flag = self.context.temporary(f"{source}_outside", (), BOOL, False)
        label = self.context.tensors[tensor].label or tensor
        self.context.faults += (Fault(flag.tensor, gather.index, label, gather.extent),)

        self.blocks.append(Block(flag.tensor, flag, outside, algebra.ANY, nodes.literal(0, BOOL), "helper"))
        self._detach()


def detached(block: Block, steps: tuple[Variable, ...], context: Context) -> Block:
    """`block` with variables of its own. It leaves a recurrence in `steps` if that changes nothing in it."""
    stays = any(context.recurrence_in(part, steps) for part in block.expressions[1:])
    own = (i for i in block.indices if not i.is_sequential or (i.is_recurrent and not stays))
    return block.substitute(context.twins(own))


def mentioning(indices: Iterable[Variable], value: Expr) -> Expr:
    unused, zero = [i for i in indices if i not in nodes.free_indices(value)], nodes.literal(0, INT64)
    always = (nodes.apply(algebra.GREATER_EQUAL, Coordinate(Affine.of(index)), zero) for index in unused)
    return nodes.where(value, *always) if unused else value


def _storage_order(access: Access, context: Context) -> list[Variable]:
    layout = context[access].format
    dimensions = layout.dimensions if layout else range(len(access.subscripts))
    return [name for dimension in dimensions for name in nodes.variables_of(access.subscripts[dimension])]


def _distinct_labels(block: Block, context: Context) -> Block:
    seen: list[str] = []
    for index in block.indices:
        if index.name in seen:
            name = numbered(index.name, [*seen, *map(str, block.indices)])
            renamed = context.variable(name, context.extents[index])
            block, index = block.substitute(nodes.renaming([index], [renamed])), renamed
        seen.append(index.name)
    return block


def _mask_for(node: Reduce, needed: Support) -> Support:
    """The part of `needed` that speaks only of the indices that `node` leaves free.

    Tests of values save little unless they seldom hold. Others are taken along only to keep a gather from
    being checked where it is not used.
    """
    free, is_gathered = set(nodes.free_indices(node)), has_gather(node)
    own = needed.keep(lambda atom: set(nodes.free_indices(atom)) <= free and not nodes.has_reduction(atom))
    rare = (test for test in own.required if nodes.is_call(test, algebra.SELDOM))
    return own if is_gathered else all_of([pattern(own), *rare])


def _is_never_empty(node: Reduce, context: Context) -> bool:
    """Whether `node` reduces over a window that always holds its own centre, as `abs(i - j) <= 2` does."""
    present, (index, *others) = context.support(node.body), node.indices
    tests = present.required
    if others or context.is_literal or len(tests) < len(present.parts):
        return False
    if not all(bounds.is_exact(index, test) for test in tests):
        return False
    alike = (i for i in nodes.free_indices(node) if context.extents[i] == context.extents[index])
    return any(bounds.band(index, *tests).holds(Affine.of(centre)) for centre in alike)
