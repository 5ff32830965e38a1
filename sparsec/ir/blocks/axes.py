"""What a loop runs over. An axis carries its whole derivation, by splits and fusions, from indices."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from sparsec.frozen import frozen
from sparsec.ir.affine import Affine, Variable
from sparsec.ir.notation.nodes import Access, Expr, Subscript, free_indices, substitute_access, variables_of


class Axis:
    if TYPE_CHECKING:

        @property
        def variable(self) -> Variable: ...

    @property
    def name(self) -> str:
        return self.variable.name

    @property
    def parents(self) -> tuple[Axis, ...]:
        return ()

    @cached_property
    def lineage(self) -> tuple[Axis, ...]:
        """The axis and all that it derives from."""
        return self, *(ancestor for parent in self.parents for ancestor in parent.lineage)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        """Of the whole lineage."""
        return frozenset(ancestor.variable for ancestor in self.lineage)

    @cached_property
    def roots(self) -> list[Variable]:
        return list(dict.fromkeys(a.variable for a in self.lineage if isinstance(a, Index)))

    @cached_property
    def entries(self) -> list[Entries]:
        """The counts of stored entries that it derives from."""
        return [ancestor for ancestor in self.lineage if isinstance(ancestor, Entries)]

    @property
    def is_sequential(self) -> bool:
        return any(root.is_sequential for root in self.roots)

    @property
    def is_reversed(self) -> bool:
        return any(root.is_reversed for root in self.roots)

    def is_determined(self, variables: Container[Variable | None]) -> bool:
        """Whether the values of `variables` decide the value of this axis."""
        by_parents = bool(self.parents) and all(parent.is_determined(variables) for parent in self.parents)
        return self.variable in variables or by_parents

    def moves(self, *expressions: Expr) -> bool:
        """Whether a step along this axis changes one of `expressions`."""
        return not self.variables.isdisjoint(free_indices(*expressions))


@frozen
class Index(Axis):
    """All the coordinates of one index."""

    variable: Variable = field()


@frozen
class Entries(Axis):
    """Counts the stored entries of `access` in `level`. `axes` are the coordinates that lead there."""

    variable: Variable = field()
    axes: tuple[Axis, ...]
    access: Access
    level: int

    @property
    def parents(self) -> tuple[Axis, ...]:
        return self.axes


@frozen
class Fused(Axis):
    """Counts the pairs of iterations of two axes."""

    variable: Variable = field()
    outer: Axis
    inner: Axis

    @property
    def parents(self) -> tuple[Axis, ...]:
        return self.outer, self.inner


@frozen(repr=False)
class _Begin(Variable):
    """Where the part with the number `outer` begins."""

    outer: Variable | None = None


@frozen
class Split:
    """`parent = outer * factor + inner`; or with no factor, balanced `parts`, or one for each thread."""

    parent: Axis
    outer: Variable
    inner: Variable
    factor: int | None
    parts: int | None = None

    @property
    def count(self) -> Affine:
        """Of its balanced parts."""
        return Affine.of(self.parts) if self.parts else THREADS

    @property
    def begin(self) -> Variable:
        return _Begin(f"{self.outer}_begin", outer=self.outer)

    @property
    def formula(self) -> Affine:
        start = Affine.of(self.begin) if self.factor is None else Affine.of(self.outer) * self.factor
        return start + Affine.of(self.inner)


@frozen
class Part(Axis):
    """The outer or the inner half of a split."""

    split: Split
    is_outer: bool

    @property
    def variable(self) -> Variable:
        return self.split.outer if self.is_outer else self.split.inner

    @property
    def parents(self) -> tuple[Axis, ...]:
        return (self.split.parent,)

    @property
    def sibling(self) -> Part:
        return Part(self.split, not self.is_outer)


THREADS = Affine.of("threads")  # the extent of the outer half of a split among threads


def numbers_threads(axis: Axis) -> bool:
    return isinstance(axis, Part) and axis.is_outer and axis.split.factor is None


def unfused(axis: Axis) -> tuple[Axis, ...]:
    return (*unfused(axis.outer), *unfused(axis.inner)) if isinstance(axis, Fused) else (axis,)


def substitute(axis: Axis, values: Mapping[Variable, Subscript]) -> Axis:
    """Rename the variables of an axis, and replace those in the subscripts of its drivers."""

    def renamed(old: Variable) -> Variable:
        return variables_of(values[old])[0] if old in values else old

    own, parents = renamed(axis.variable), tuple(substitute(parent, values) for parent in axis.parents)
    match axis:
        case Fused():
            return Fused(own, *parents)
        case Entries():
            return Entries(own, parents, substitute_access(axis.access, values), axis.level)
        case Part(split):
            halves = renamed(split.outer), renamed(split.inner)
            return Part(Split(parents[0], *halves, split.factor, split.parts), axis.is_outer)
    return Index(own)


@frozen(slots=True)
class Bindings:
    """What the loops around some point have fixed: variables, and splits with a part in use."""

    known: frozenset[Variable] = frozenset()
    splits: Mapping[Variable, Split] = field(default_factory=dict)  # by the variable that is split

    def opening(self, axis: Axis) -> Bindings:
        """These bindings with the splits that `axis` comes from, as they are just before its loop."""
        found = {a.split.parent.variable: a.split for a in axis.lineage if isinstance(a, Part)}
        return Bindings(self.known, {**self.splits, **found})

    def bind(self, *axes: Axis) -> Bindings:
        """Inside loops over `axes`. The second half of a split completes the axis that was split."""
        known, result = set(self.known), self
        for axis in axes:
            result, pending = result.opening(axis), [axis]
            while pending:
                current = pending.pop()
                known.add(current.variable)
                if isinstance(current, Part) and numbers_threads(current):
                    known.add(current.split.begin)
                if not isinstance(current, Part) or current.sibling.variable in known:
                    pending += current.parents
        return Bindings(frozenset(known), result.splits)

    def knows(self, *variables: Variable) -> bool:
        return self.known.issuperset(variables)

    def counter(self, index: Variable) -> Variable:
        """The variable that numbers the entries of `index` if they are split here, else `index` itself."""
        halves = self.splits.get(index)
        stored = halves.inner if halves and halves.outer in self.known else index  # as a blocked level has it
        for parent in (split.parent for split in self.splits.values()):
            if isinstance(parent, Entries) and [a.variable for a in parent.axes] in ([index], [stored]):
                return index if index in self.known else parent.variable
        return index

    def separate(self, value: Affine) -> tuple[Affine, Affine]:
        """`value` as a known term plus an unknown one. Inside `io`, a split `i` is `4*io` and `ii`."""
        while split := [v for v in value.variables if v in self.splits and v not in self.known]:
            value = value.substitute({v: self.splits[v].formula for v in split})
        free = Affine.total((v, value.coefficient(v)) for v in value.variables if v not in self.known)
        return value - free, free

    def stretch(self, values: list[Affine], extents: Mapping[Variable, Affine]) -> tuple[Affine, int] | None:
        """The least of `values` as inner loops run, and how many there are, if that number is fixed."""
        parts = [self.separate(value) for value in values]
        base, *others = {known - known.constant for known, _ in parts}
        spans = [(free + known.constant).span(extents) for known, free in parts]
        if others or not base.variables or any(end.value is None for span in spans for end in span):
            return None
        low, high = min(low.constant for low, _ in spans), max(high.constant for _, high in spans)
        return base + low, high - low + 1

    def remaining(self, index: Variable) -> list[Axis]:
        """The axes that still have to run for `index`, if a split of it is under way."""
        split = self.splits.get(self.counter(index))
        if split is None or index in self.known:
            return []
        parts = [part for part in (Part(split, True), Part(split, False)) if part.variable not in self.known]
        return [axis for part in parts for axis in self.remaining(part.variable) or [part]]


@lru_cache(maxsize=1024)
def inside_of(*axes: Axis) -> Bindings:
    """The bindings beneath loops over `axes`. Each step of a schedule asks for those of every site."""
    return Bindings().bind(*axes)
