"""A format: levels, each of which stores one dimension or one half of a blocked dimension."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from sparsec.formats.levels.base import Indices, Level
from sparsec.formats.levels.compressed import Compressed
from sparsec.formats.levels.dense import Dense
from sparsec.formats.levels.singleton import Singleton

DENSE, COMPRESSED = Dense(), Compressed()
_Coordinate = TypeVar("_Coordinate", int, Indices)


@dataclass(frozen=True, slots=True)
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


@dataclass(frozen=True)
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

    @cached_property
    def dimensions(self) -> tuple[int, ...]:
        """The dimensions in storage order."""
        return tuple(dict.fromkeys(slot.dimension for slot in self.slots))

    @cached_property
    def scipy_name(self) -> str | None:
        """Of the SciPy type that has the same arrays."""
        blocks = [slot.block for slot in self.slots[2:]]
        if self.order == len(blocks) == 2 and self == bsr(*blocks):
            return "bsr"
        return {CSR: "csr", CSC: "csc", coo(self.order): "coo"}.get(self)

    @property
    def pads(self) -> bool:
        """Whether packing entries into this format can store more zeros."""
        return any(slot.level.pads for slot in self.slots[-1:]) or any(
            slot.level.pads and not slot.level.is_dense for slot in self.slots
        )

    @property
    def assembles(self) -> bool:
        """Whether a kernel can build a tensor in this format, whatever its entries."""
        return all(
            slot.level.packer and (not slot.level.follows_parent or self.repeats(number - 1))
            for number, slot in enumerate(self.slots)
        )

    def repeats(self, number: int) -> bool:
        """Whether a coordinate can fill a run of positions in level `number`, as a row does in COO."""
        below = self.slots[number + 1 :]
        own = self.slots[number].level
        shares = not own.unique or (own.follows_parent and self.repeats(number - 1))
        return shares and bool(below) and below[0].level.follows_parent

    def tied(self, number: int) -> int:
        """How many of the levels beneath level `number` tell its repeated coordinates apart."""
        return 1 + self.tied(number + 1) if self.repeats(number) else 0

    def with_levels(self, levels: Sequence[Level]) -> Format:
        return Format(
            tuple(replace(slot, level=level) for slot, level in zip(self.slots, levels, strict=True))
        )

    def __str__(self) -> str:
        """The abbreviation where there is one, else the general form."""
        blocks = [slot.block for slot in self.slots if slot.part == "%"]
        if self == dense(self.order):
            return "dense"
        if self.order == len(blocks) == 2 and self == bsr(*blocks):
            return f"bsr({blocks[0]},{blocks[1]})"
        known = {
            CSR: "csr",
            CSC: "csc",
            coo(self.order): "coo",
            csf(self.order): "dcsr" if self.order == 2 else "csf",
        }
        if self in known:
            return known[self]
        names = "ijklmnopqrstuvwxyz"[: self.order]
        levels = [
            f"{names[s.dimension]}{f' {s.part} {s.block}' if s.part else ''}: {s.level}" for s in self.slots
        ]
        text = f"({', '.join(names)}) -> ({', '.join(levels)})"
        return next((name for name, general in SPELLED_OUT.items() if general == text), text)


def dense(order: int, dimensions: Iterable[int] | None = None) -> Format:
    return Format.of([DENSE] * order, dimensions)


def coo(order: int, dimensions: Iterable[int] | None = None) -> Format:
    if order < 2:
        return csf(order)
    return Format.of(
        [Compressed(unique=False), *[Singleton(unique=False)] * (order - 2), Singleton()], dimensions
    )


def csf(order: int, dimensions: Iterable[int] | None = None) -> Format:
    return Format.of([COMPRESSED] * order, dimensions)


def bsr(rows: int, columns: int) -> Format:
    outer = Slot(DENSE, 0, "//", rows), Slot(COMPRESSED, 1, "//", columns)
    return Format((*outer, Slot(DENSE, 0, "%", rows), Slot(DENSE, 1, "%", columns)))


def compressed(dimensions: Sequence[int], dense_rows: bool) -> Format:
    """The format that sparsec picks for a copy or temporary stored in the order of `dimensions`."""
    first = DENSE if dense_rows and len(dimensions) > 1 else COMPRESSED
    return Format.of([first, *[COMPRESSED] * (len(dimensions) - 1)], dimensions)


CSR, CSC = compressed((0, 1), True), compressed((1, 0), True)
SPELLED_OUT = {"ell": "(i, j) -> (i: dense, j: padded)", "dia": "(i, j) -> (j: dense, i: diagonal)"}
