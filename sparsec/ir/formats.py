"""A format is data: levels, each of which stores one dimension or one half of a blocked dimension."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from sparsec import resources
from sparsec.frozen import frozen
from sparsec.ir import loops as ir
from sparsec.ir.algebra import Operator

Indices = NDArray[Any]


@frozen(slots=True)
class Fields:
    """A level's arrays and numbers as the generated code sees them."""

    named: dict[str, ir.Expr]
    extent: ir.Expr

    def __getitem__(self, name: str) -> ir.Expr:
        return self.named[name]


@frozen(slots=True)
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


@frozen(slots=True)
class Packed:
    fields: dict[str, Any]
    positions: Indices  # of each entry
    count: int  # of positions


@frozen(slots=True)
class Validation:
    """What to demand of one level of an operand that is not trusted."""

    parents: ir.Expr  # the number of positions in the level above
    length: ir.Expr  # how many coordinates the arrays really hold
    coordinates: bool  # whether to look at them; if not, the loops do
    unsorted: ir.Expr  # the status for segments that do not ascend, or none if they need not


@frozen
class Level:
    """Storage for one coordinate. Each position of the level above owns a segment of positions here.

    Within a segment, coordinates ascend. An operand in which they do not is sorted, or read entry by entry.
    """

    unique: bool = True
    ordered: bool = True

    arrays: ClassVar[tuple[str, ...]] = ()
    numbers: ClassVar[tuple[str, ...]] = ()
    is_dense: ClassVar[bool] = False  # every coordinate is present, at a position found by arithmetic
    follows_parent: ClassVar[bool] = False  # its positions are its parent's
    is_packed: ClassVar[bool] = True  # no unused positions lie between segments
    pads: ClassVar[bool] = False  # packing stores zeros that were not among the entries
    fills_diagonals: ClassVar[bool] = False  # with an entry, it stores all of the diagonal that it lies on
    takes_properties: ClassVar[bool] = False
    # The runtime function that builds this level inside a kernel. Without one, `pack` builds it afterwards.
    packer: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        resources.note_definition()
        LEVELS[cls.__name__.lower()] = cls

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def __str__(self) -> str:
        properties = [
            name for name, has in (("nonunique", self.unique), ("unordered", self.ordered)) if not has
        ]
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
        self, fields: Fields, parent: ir.Expr, start: ir.Expr, end: ir.Expr, target: ir.Expr, how: Operator
    ) -> ir.Expr:
        """The first position in `[start, end)` whose coordinate is at least `target`, else `end`."""
        return search(how, fields["crd"], start, end, target)

    def validate(self, fields: Fields, validation: Validation) -> ir.Body:
        """The statements that validate this level in an operand that is not trusted."""
        return ()

    def pack(self, entries: Packing) -> Packed:
        raise NotImplementedError

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        """The parent and the coordinate of every position. An unused position has the coordinate -1."""
        raise NotImplementedError


LEVELS: dict[str, type[Level]] = {}  # every subclass, under the name by which format text asks for it


def search(how: Operator, array: ir.Expr, start: ir.Expr, end: ir.Expr, target: ir.Expr) -> ir.Expr:
    """`how` is `ir.SEARCH`, or `ir.SEEK` if the target is probably near."""
    return ir.Op(how, (array, start, end, target), ir.INDEX)


def running_total(parents: Indices, parent_count: int) -> Indices:
    return positions_of(np.bincount(parents, minlength=parent_count), "int64")


def positions_of(lengths: Indices | list[int], index_type: str) -> Indices:
    """Of segments that have these `lengths`."""
    positions = np.zeros(len(lengths) + 1, index_type)
    np.add.accumulate(lengths, dtype=index_type, out=positions[1:])
    return positions


_Coordinate = TypeVar("_Coordinate", int, Indices)


@frozen(slots=True)
class Slot:
    """A level, and what it stores: `dimension`, `dimension // block` or `dimension % block`."""

    level: Level
    dimension: int
    part: str = ""  # "", "//" or "%"
    block: int = 1

    def extent(self, size: int) -> int:
        return self.block if self.part == "%" else -(-size // self.block)

    def coordinate(self, value: _Coordinate) -> _Coordinate:
        return value % self.block if self.part == "%" else value // self.block if self.part else value


@frozen
class Format:
    """A tensor's levels, outermost first. Some properties are cached, because every call reads them."""

    slots: tuple[Slot, ...]

    @staticmethod
    def of(levels: Sequence[Level], dimensions: Iterable[int] | None = None) -> Format:
        order = range(len(levels)) if dimensions is None else dimensions
        return Format(tuple(Slot(level, dimension) for level, dimension in zip(levels, order, strict=True)))

    @property
    def order(self) -> int:
        return sum(slot.part != "%" for slot in self.slots)

    @cached_property
    def is_dense(self) -> bool:
        """Whether this is a plain array, with its dimensions in any order."""
        return all(slot.level.is_dense and not slot.part for slot in self.slots)

    @cached_property
    def is_sparse(self) -> bool:
        return not all(slot.level.is_dense for slot in self.slots)

    @property
    def is_blocked(self) -> bool:
        return any(slot.part for slot in self.slots)

    @property
    def has_dense_rows(self) -> bool:
        """Whether only the last level is sparse, so that the lengths of its segments tell all positions."""
        return all(slot.level.is_dense for slot in self.slots[:-1]) and "pos" in self.slots[-1].level.arrays

    @property
    def fills_diagonals(self) -> bool:
        return any(slot.level.fills_diagonals for slot in self.slots)

    @cached_property
    def dimensions(self) -> tuple[int, ...]:
        """The dimensions in storage order."""
        return tuple(dict.fromkeys(slot.dimension for slot in self.slots))

    @cached_property
    def scipy_name(self) -> str | None:
        """Of the SciPy type that has the same arrays."""
        name = str(self).partition("(")[0]
        if name == "csf" and self.order == 1:
            return "coo"
        return name if name in ("csr", "csc", "coo", "bsr") else None

    @property
    def pads(self) -> bool:
        """Whether packing entries into this format can store more zeros."""
        padding = (slot for slot in self.slots if slot.level.pads)
        return any(slot is self.slots[-1] or not slot.level.is_dense for slot in padding)

    @property
    def assembles(self) -> bool:
        """Whether a kernel can build a tensor in this format, whatever its entries."""
        following = (number for number, slot in enumerate(self.slots) if slot.level.follows_parent)
        return all(slot.level.packer for slot in self.slots) and all(self.repeats(n - 1) for n in following)

    def repeats(self, number: int) -> bool:
        """Whether a coordinate can fill a run of positions in level `number`, as a row does in COO."""
        below = self.slots[number + 1 :]
        own = self.slots[number].level
        shares = not own.unique or (own.follows_parent and self.repeats(number - 1))
        return shares and bool(below) and below[0].level.follows_parent

    def tied(self, number: int) -> int:
        """How many of the levels beneath level `number` tell its repeated coordinates apart."""
        return 1 + self.tied(number + 1) if self.repeats(number) else 0

    def __str__(self) -> str:
        """The abbreviation where there is one, else the general form."""
        names = [*_LETTERS[: self.order], *(f"i{d}" for d in range(len(_LETTERS), self.order))]
        kinds = [str(slot.level) for slot in self.slots]
        stored = [names[s.dimension] + (f" {s.part} {s.block}" if s.part else "") for s in self.slots]
        general = f"({', '.join(names)}) -> ({', '.join(map('{}: {}'.format, stored, kinds))})"
        blocks = [slot.block for slot in self.slots[2:]]
        if len(blocks) == 2 and general == _BSR.format(*blocks):
            return "bsr({},{})".format(*blocks)
        listed = ["compressed(nonunique)", *["singleton(nonunique)"] * (self.order - 2), "singleton"]
        families = {"dense": ["dense"] * self.order, "coo": listed, "csf": ["compressed"] * self.order}
        family = next((name for name, own in families.items() if own == kinds and stored == names), None)
        return next((name for name, text in MATRICES.items() if text == general), family or general)


class Composite(Hashable, Protocol):
    """A format that stores one operand as several tensors, each in a format of its own."""

    def staging(self, held: Format) -> Format:
        """The format from which it is packed, for an operand that is in `held`."""

    def pack(self, storage: Any, sweeps: Any = ...) -> Mapping[str, Any]:
        """The storage of each component, which `sweeps` make of the operand's checked one in that format."""


MATRICES = {
    "csr": "(i, j) -> (i: dense, j: compressed)",
    "csc": "(i, j) -> (j: dense, i: compressed)",
    "dcsr": "(i, j) -> (i: compressed, j: compressed)",
    "ell": "(i, j) -> (i: dense, j: padded)",
    "dia": "(i, j) -> (j: dense, i: diagonal)",
}
_LETTERS = "ijklmnopqrstuvwxyz"
_BSR = "(i, j) -> (i // {0}: dense, j // {1}: compressed, i % {0}: dense, j % {1}: dense)"
