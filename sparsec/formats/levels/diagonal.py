"""Coordinates at fixed distances from the parent's, as in DIA. Slots off the edge are never read."""

from typing import Any

import numpy as np

from sparsec.ir import loops as ir
from sparsec.ir.algebra import Operator
from sparsec.ir.formats import Fields, Indices, Level, Packed, Packing, search


class Diagonal(Level):
    arrays = ("shift",)
    numbers = ("width",)
    is_packed = False
    pads = True
    fills_diagonals = True

    def objection(self, above: tuple[Level, ...]) -> str | None:
        # The parent's position then is its coordinate.
        if len(above) != 1 or not above[0].is_dense:
            return "a diagonal level must be the second, after a dense one"
        return None

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return parent * fields["width"]

    def segment(self, fields: Fields, parent: ir.Expr, parent_end: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        """Only near the corners do diagonals run off the edge, so elsewhere nothing is searched."""
        first, last = slots = self.first(fields, parent), self.first(fields, parent + 1)
        lowest, highest = (self.coordinate(fields, parent, slot) for slot in (first, last - 1))
        is_inside = ir.both(
            ir.less(first, last), ir.less(ir.Const(-1), lowest), ir.less(highest, fields.extent)
        )
        start = ir.select(is_inside, first, self.search(fields, parent, *slots, ir.ZERO, ir.SEEK))
        return start, ir.select(
            is_inside, last, self.search(fields, parent, *slots, fields.extent, ir.SEARCH)
        )

    def coordinate(self, fields: Fields, parent: ir.Expr, position: ir.Expr) -> ir.Expr:
        return parent + fields["shift"][position - self.first(fields, parent)]

    def search(
        self, fields: Fields, parent: ir.Expr, start: ir.Expr, end: ir.Expr, target: ir.Expr, how: Operator
    ) -> ir.Expr:
        first = self.first(fields, parent)
        return first + search(how, fields["shift"], start - first, end - first, target - parent)

    def pack(self, entries: Packing) -> Packed:
        shifts, slots = np.unique(entries.coordinates - entries.parents, return_inverse=True)
        width = len(shifts)
        positions = entries.parents * width + slots
        return Packed({"shift": shifts, "width": width}, positions, entries.parent_count * width)

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        parents = np.repeat(np.arange(parent_count), fields["width"])
        coordinates = parents + np.tile(fields["shift"], parent_count)
        return parents, np.where((coordinates >= 0) & (coordinates < extent), coordinates, -1)
