"""What every kind of level provides."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from sparsec.loops import nodes as ir

Indices = NDArray[Any]
Check = tuple[str, tuple[ir.Expr, ...]]  # a runtime function and its arguments


@dataclass(frozen=True, slots=True)
class Fields:
    """A level's arrays and numbers as the generated code sees them."""

    named: dict[str, ir.Expr]
    extent: ir.Expr

    def __getitem__(self, name: str) -> ir.Expr:
        return self.named[name]


@dataclass(frozen=True, slots=True)
class Packing:
    """Distinct entries in sorted order, on their way into a level."""

    parents: Indices  # each entry's position in the level above
    parent_count: int
    coordinates: Indices
    extent: int
    tied: list[Indices]  # the coordinates of the singletons beneath, which need a position each as well

    def starts(self) -> Indices:
        """Whether each entry opens a new position."""
        starts = np.ones(len(self.parents), bool)
        starts[1:] = self.parents[1:] != self.parents[:-1]
        for key in (self.coordinates, *self.tied):
            starts[1:] |= key[1:] != key[:-1]
        return starts


@dataclass(frozen=True, slots=True)
class Packed:
    fields: dict[str, Any]
    positions: Indices  # of each entry
    count: int  # of positions


@dataclass(frozen=True, slots=True)
class Vetting:
    """What to demand of one level of an operand that is not trusted."""

    parents: ir.Expr  # the number of positions in the level above
    length: ir.Expr  # how many coordinates the arrays really hold
    coordinates: bool  # whether to look at them; if not, the loops do
    unsorted: int  # the status for segments that do not ascend, or 0 if they need not
    threads: ir.Expr


@dataclass(frozen=True)
class Level:
    """Storage for one coordinate. Each position of the level above owns a segment of positions here.

    Within a segment, coordinates ascend.
    """

    unique: bool = True
    ordered: bool = True

    arrays: ClassVar[tuple[str, ...]] = ()
    numbers: ClassVar[tuple[str, ...]] = ()
    is_dense: ClassVar[bool] = False  # every coordinate is present, at a position found by arithmetic
    follows_parent: ClassVar[bool] = False  # its positions are its parent's
    is_packed: ClassVar[bool] = True  # no unused positions lie between segments
    pads: ClassVar[bool] = False  # packing stores zeros that were not among the entries
    takes_properties: ClassVar[bool] = False
    # The runtime function that builds this level inside a kernel. Without one, `pack` builds it afterwards.
    packer: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __str__(self) -> str:
        properties = ["nonunique"] * (not self.unique) + ["unordered"] * (not self.ordered)
        return self.name + (f"({', '.join(properties)})" if properties else "")

    def objection(self, above: tuple[Level, ...]) -> str | None:
        """Why this level cannot stand beneath the levels `above`, if it cannot."""
        return None

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        """The number of positions that belong to the parents before `parent`."""
        raise NotImplementedError

    def segment(self, fields: Fields, parent: ir.Expr, parent_end: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """The positions beneath a run of parents. The run is longer than one only above a singleton."""
        return self.first(fields, parent), self.first(fields, parent_end)

    def coordinate(self, fields: Fields, parent: ir.Expr, position: ir.Expr) -> ir.Expr:
        return fields["crd"][position]

    def search(
        self, fields: Fields, parent: ir.Expr, start: ir.Expr, end: ir.Expr, target: ir.Expr, how: str
    ) -> ir.Expr:
        """The first position in `[start, end)` whose coordinate is at least `target`, else `end`."""
        return search(how, fields["crd"], start, end, target)

    def gate(self, fields: Fields, vetting: Vetting) -> list[Check]:
        """The calls that vet this level in an unchecked operand."""
        return []

    def pack(self, entries: Packing) -> Packed:
        raise NotImplementedError

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        """The parent and the coordinate of every position. An unused position has the coordinate -1."""
        raise NotImplementedError


def search(how: str, array: ir.Expr, start: ir.Expr, end: ir.Expr, target: ir.Expr) -> ir.Expr:
    """`how` is "search" for bisection, or "seek" for galloping when the target is likely near."""
    return ir.Call(f"sc_{how}_{array[0].dtype}", (array, start, end, target))


def running_total(parents: Indices, parent_count: int) -> Indices:
    return np.concatenate([[0], np.cumsum(np.bincount(parents, minlength=parent_count))])
