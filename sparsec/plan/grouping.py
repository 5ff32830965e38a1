"""Joins indices on equal keys through a hash table, where a test of every pair would be quadratic.

    y[i] += f(x[i], x[j]) where label[i] == label[j]

gets the sparse table `M[bucket(label[j]), j]`, and the mask `stored(M[bucket(label[i]), j])` for its loops to
follow. If the value falls apart into a side for each key, no pair is visited. Each group then has one total,
which lies at its first member: `T[first[j]] += x[j]` and `y[i] = w[i] * T[first[i]]`.
"""

from collections.abc import Sequence
from dataclasses import replace

from sparsec.errors import ScheduleError
from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.ir import algebra
from sparsec.ir.affine import Affine
from sparsec.ir.algebra import Monoid
from sparsec.ir.blocks.plan import Block, Context, Plan
from sparsec.ir.blocks.tensors import Members
from sparsec.ir.dtypes import BOOL, INT64, UINT64
from sparsec.ir.notation import bounds, nodes
from sparsec.ir.notation.nodes import Access, Coordinate, Expr, Gather, Stored
from sparsec.ir.notation.products import Product
from sparsec.ir.notation.support import Formula, Support, all_of, any_of, masked, stored_accesses, traversable
from sparsec.plan.gathers import in_range
from sparsec.plan.halves import halves
from sparsec.plan.reductions import filled
from sparsec.plan.rewrites import without_unread
from sparsec.plan.sharing import with_reuse

_MIXER = 0x100000001B3  # odd, and wide enough to keep small keys apart


@frozen(slots=True)
class Join:
    """The `tests` equate the keys `outer` with the keys `inner`, whose points the table lists."""

    tests: tuple[Expr, ...]
    outer: tuple[Expr, ...]
    inner: tuple[Expr, ...]


def joins(block: Block, context: Context) -> list[Join]:
    return [] if block.sequences else _joins(context.support(block.value), block)


def _joins(present: Support, block: Block) -> list[Join]:
    """Tests that hold together on the same indices are one join. Pairs that a tensor stores need none."""
    order = [*nodes.free_indices(block.target), *block.indices]
    stored = [{*atom.access.variables} for atom in present.required if isinstance(atom, Stored)]
    found: dict[object, list[tuple[Expr, ...]]] = {}
    for test in (
        part for part in present.parts if not isinstance(part, Formula) and _needs_table(present, part)
    ):
        keys = sorted(nodes.children(test), key=lambda key: min(map(order.index, nodes.free_indices(key))))
        sides = tuple(frozenset(nodes.free_indices(key)) for key in keys)
        if not any(own >= sides[0] | sides[1] for own in stored):
            found.setdefault(test if present.is_union else sides, []).append((test, *keys))
    inner = (join for part in present.parts if isinstance(part, Formula) for join in _joins(part, block))
    return list(dict.fromkeys([*(Join(*zip(*each, strict=True)) for each in found.values()), *inner]))


def _needs_table(present: Support, test: Expr) -> bool:
    """Loops would solve `label[j] == c` for `c`. They cannot in a union whose other parts leave `c` free."""
    others = (part if isinstance(part, Formula) else all_of([part]) for part in present.parts if part != test)
    solved = bounds.confined(test) if present.is_union and bounds.equates_keys(test) else []
    rivals = [bounds.confined(*part.required) for part in others] if len(solved) == 1 else []
    return bounds.is_join(test) or any(own and solved[0] not in own for own in rivals)


def group(plan: Plan, name: str) -> Plan:
    block, context = plan.named(name), plan.context.copy()
    if not (found := joins(block, context)):
        raise ScheduleError(f"{name} is not a block that only equal keys reach, as in label[i] == label[j]")
    tables = _Tables(context, name)
    value = (None if found[1:] else _by_totals(block, found[0], tables)) or _by_members(block, found, tables)
    grouped = plan.replacing({block: [*tables.blocks, replace(block, value=value)]}, context)
    return without_unread(with_reuse(grouped, [helper.name for helper in tables.blocks]))


def _by_members(block: Block, found: Sequence[Join], tables: "_Tables") -> Expr:
    """The tests stay, since other keys share a bucket."""
    buckets = {join: tables.bucket_of(join.outer, tables.members(join.inner)) for join in found}

    def mask(present: Support) -> Support:
        own = [Stored(buckets[join]) for join in found if set(join.tests) <= set(present.parts)]
        rest = (p for p in present.parts if all(p not in join.tests for join in found))
        parts = (mask(part) if isinstance(part, Formula) else part for part in rest)
        return (any_of if present.is_union else all_of)([*own, *parts])

    present = tables.context.support(block.value)
    followed = traversable(mask(present)).keep(lambda atom: atom not in present.required)
    if set(buckets.values()).isdisjoint(stored_accesses(followed)):
        raise ScheduleError(f"{block.name} also reaches points whose keys differ")
    return masked(block.value, followed)


def _by_totals(block: Block, join: Join, tables: "_Tables") -> Expr | None:
    """The value of `block` in terms of each group's total, if it has no use for the members."""
    context, dtype, (own, *others) = tables.context, block.value.dtype, nodes.free_indices(*join.inner)
    if others or not set(join.tests) <= set(context.support(block.value).required):
        return None
    if (found := halves(block, [own], join.tests)) is None:
        return None
    members, term = tables.members(join.inner), found.term
    ours, theirs = (tables.first(keys, join.inner, members) for keys in (join.inner, join.outer))
    has_gaps = not (context.support(term).always and context.is_covered(term))
    totals = context.temporary(f"{block.name}_groups", [own, *found.kept], dtype, has_gaps)
    has_nan = any(key.dtype.is_float for key in join.inner)  # which is in no group
    tables.add(totals.at_row(ours), nodes.where(term, *[in_range(ours)] * has_nan), block.monoid)
    return (found.outer * Product((totals.at_row(theirs),), conditions=(in_range(theirs),))).expression(dtype)


class _Tables:
    """Collects the blocks that the joins of the block `name` need."""

    def __init__(self, context: Context, name: str) -> None:
        self.context, self.name, self.blocks = context, name, list[Block]()

    def add(self, target: Access, value: Expr, monoid: Monoid | None = None) -> None:
        block = Block(target.tensor, target, value, monoid, role="helper")
        self.blocks.append(self.context.fresh(replace(block, init=block.identity)))

    def members(self, keys: Sequence[Expr]) -> Access:
        context, indices = self.context, nodes.free_indices(*keys)
        bucket = context.variable("bucket", _buckets([context.extents[index] for index in indices]))
        table = context.temporary(f"{self.name}_members", [bucket, *indices], BOOL, has_gaps=True)
        layout = formats.compressed(range(len(table.subscripts)), True)
        context.redeclare(table.tensor, Members, format=layout)
        numbers = (nodes.apply(algebra.EQUAL, key, key) for key in keys if key.dtype.is_float)  # unlike NaN
        self.add(self.bucket_of(keys, table), nodes.where(nodes.literal(True, BOOL), *numbers), algebra.ANY)
        return table

    def bucket_of(self, keys: Sequence[Expr], members: Access) -> Access:
        """The row of `members` in which those with these `keys` lie."""
        context, count = self.context, self.context[members].shape[0]
        mixed, *others = (_bits(filled(key, context)) for key in keys)
        for other in others:
            scaled = nodes.apply(algebra.MULTIPLY, mixed, nodes.literal(_MIXER, UINT64))
            mixed = nodes.apply(algebra.ADD, scaled, other)
        bucket = context.temporary(f"{self.name}_bucket", nodes.free_indices(*keys), INT64, has_gaps=False)
        place = nodes.apply(algebra.BUCKET, mixed, nodes.cast(Coordinate(count), UINT64))
        self.add(bucket, nodes.cast(place, INT64))
        return members.at_row(Gather(bucket, count, "in range"))

    def first(self, keys: Sequence[Expr], among: Sequence[Expr], members: Access) -> Gather:
        """The first point of `members` whose keys, `among`, equal `keys`; or -1."""
        context, (own,) = self.context, nodes.free_indices(*among)
        member = context.distinct("member", context.extents[own], [*map(str, nodes.free_indices(*keys))])
        theirs = (nodes.substitute(key, nodes.renaming([own], [member])) for key in among)
        tests = (nodes.apply(algebra.EQUAL, *pair) for pair in zip(keys, theirs, strict=True))
        row = self.bucket_of(keys, replace(members, subscripts=(members.subscripts[0], Affine.of(member))))
        first = context.temporary(f"{self.name}_first", nodes.free_indices(*keys), INT64, has_gaps=False)
        self.add(first, nodes.where(Coordinate(Affine.of(member)), Stored(row), *tests), algebra.FIRST)
        return Gather(first, context.extents[own], "checked")


def _bits(key: Expr) -> Expr:
    return nodes.cast(nodes.ordinal(key) if key.dtype.is_float else key, UINT64)


def _buckets(extents: Sequence[Affine]) -> Affine:
    """One for each point, as far as that is affine, and never none."""
    count = Affine.of(1)
    for extent in extents:
        if (scale := count.value) is not None:
            count = extent * scale
        else:
            count = count + extent if extent.value is None else count * extent.value
    return count + 1
