"""What a loop runs over. An axis carries its whole derivation, by splits and fusions, from indices."""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from sparsec.ir.affine import Affine
from sparsec.ir.notation.nodes import Access, Subscript, substitute_access, variables_of


@dataclass(frozen=True, slots=True)
class Index:
    name: str
    is_scan: bool = False


@dataclass(frozen=True, slots=True)
class Entries:
    """Counts the stored entries of `access` in `level`. `axes` are the coordinates that lead there."""

    name: str
    axes: tuple[Axis, ...]
    access: Access
    level: int


@dataclass(frozen=True, slots=True)
class Fused:
    name: str
    outer: Axis
    inner: Axis


@dataclass(frozen=True, slots=True)
class Split:
    """`parent = outer * factor + inner`; or with no factor, one balanced part for each thread."""

    parent: Axis
    outer: str
    inner: str
    factor: int | None

    @property
    def begin(self) -> str:
        """The variable that holds where a thread's part begins."""
        return self.outer.replace("#", "_begin#")

    @property
    def formula(self) -> Affine:
        start = Affine.of(self.begin) if self.factor is None else Affine.of(self.outer) * self.factor
        return start + Affine.of(self.inner)


@dataclass(frozen=True, slots=True)
class Part:
    split: Split
    is_outer: bool

    @property
    def name(self) -> str:
        return self.split.outer if self.is_outer else self.split.inner

    @property
    def sibling(self) -> Part:
        return Part(self.split, not self.is_outer)


Axis = Index | Entries | Fused | Part


def parents(axis: Axis) -> tuple[Axis, ...]:
    match axis:
        case Part():
            return (axis.split.parent,)
        case Fused():
            return axis.outer, axis.inner
        case Entries():
            return axis.axes
    return ()


def lineage(axis: Axis) -> Iterator[Axis]:
    """The axis and all that it derives from."""
    yield axis
    for parent in parents(axis):
        yield from lineage(parent)


def roots(axis: Axis) -> list[str]:
    return list(dict.fromkeys(a.name for a in lineage(axis) if isinstance(a, Index)))


def entries_of(axis: Axis) -> list[Entries]:
    return [ancestor for ancestor in lineage(axis) if isinstance(ancestor, Entries)]


def is_scan(axis: Axis) -> bool:
    return any(isinstance(a, Index) and a.is_scan for a in lineage(axis))


def is_determined(axis: Axis, names: Container[str]) -> bool:
    """Whether the values of `names` decide the value of `axis`."""
    return axis.name in names or (bool(parents(axis)) and all(is_determined(p, names) for p in parents(axis)))


def substitute(axis: Axis, values: Mapping[str, Subscript]) -> Axis:
    """Rename the variables of an axis, and replace those in the subscripts of its drivers."""

    def name(old: str) -> str:
        return variables_of(values[old])[0] if old in values else old

    match axis:
        case Index():
            return replace(axis, name=name(axis.name))
        case Fused():
            return Fused(name(axis.name), substitute(axis.outer, values), substitute(axis.inner, values))
        case Entries():
            axes = tuple(substitute(inner, values) for inner in axis.axes)
            return Entries(name(axis.name), axes, substitute_access(axis.access, values), axis.level)
    split = axis.split
    return Part(
        Split(substitute(split.parent, values), name(split.outer), name(split.inner), split.factor),
        axis.is_outer,
    )


@dataclass(frozen=True, slots=True)
class Bindings:
    """What the loops around some point have fixed: variables, and splits with a part in use."""

    known: frozenset[str] = frozenset()
    splits: Mapping[str, Split] = field(default_factory=dict)

    def opening(self, axis: Axis) -> Bindings:
        """At a loop over `axis`, before its variable has a value."""
        found = {a.split.parent.name: a.split for a in lineage(axis) if isinstance(a, Part)}
        return Bindings(self.known, {**self.splits, **found})

    def bind(self, *axes: Axis) -> Bindings:
        known, result = set(self.known), self
        for axis in axes:
            result, pending = result.opening(axis), [axis]
            while pending:
                current = pending.pop()
                known.add(current.name)
                if isinstance(current, Part) and current.is_outer and current.split.factor is None:
                    known.add(current.split.begin)
                if not isinstance(current, Part) or current.sibling.name in known:
                    pending += parents(current)
        return Bindings(frozenset(known), result.splits)

    def knows(self, *names: str) -> bool:
        return self.known.issuperset(names)

    def counter(self, name: str) -> str:
        """The variable that numbers the entries of `name` if they are split here, else `name` itself."""
        halves = self.splits.get(name)
        last = (
            halves.inner if halves and halves.outer in self.known else name
        )  # a blocked level stores a half
        for split in self.splits.values():
            if isinstance(split.parent, Entries) and [a.name for a in split.parent.axes] in ([name], [last]):
                return name if name in self.known else split.parent.name
        return name

    def expand(self, value: Affine) -> Affine:
        """`value` with each variable that is split, and not yet known, written in its parts."""
        while parts := {
            n: self.splits[n].formula for n in value.names if n in self.splits and n not in self.known
        }:
            value = value.substitute(parts)
        return value

    def separate(self, value: Affine) -> tuple[Affine, Affine]:
        """`value` as the sum of a part that is known here and a part that is not."""
        value = self.expand(value)
        free = Affine.total(term for term in value.terms if "#" in term[0] and term[0] not in self.known)
        return value - free, free

    def stretch(self, values: Sequence[Affine], extents: Mapping[str, Affine]) -> tuple[Affine, int] | None:
        """The start and length of what `values` span from here in, if that has a fixed length."""
        parts = [self.separate(value) for value in values]
        base, *others = {known - known.constant for known, _ in parts}
        spans = [(free + known.constant).span(extents) for known, free in parts]
        if others or not base.variables or any(end.value is None for span in spans for end in span):
            return None
        low, high = min(low.constant for low, _ in spans), max(high.constant for _, high in spans)
        return base + low, high - low + 1

    def remaining(self, name: str) -> list[Axis]:
        """The axes that still have to run for the index `name`, if a split of it is under way."""
        split = self.splits.get(self.counter(name))
        if split is None or name in self.known:
            return []
        parts = [Part(split, True), Part(split, False)]
        return [
            axis
            for part in parts
            if part.name not in self.known
            for axis in self.remaining(part.name) or [part]
        ]
