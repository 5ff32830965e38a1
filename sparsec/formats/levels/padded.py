"""Segments of one width, as in ELL. Each knows its length, so the padding is never read."""

from typing import Any

import numpy as np

from sparsec.ir import loops as ir
from sparsec.ir.formats import Fields, Indices, Level, Packed, Packing, running_total


class Padded(Level):
    arrays = ("len", "crd")
    numbers = ("width",)
    is_packed = False

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return parent * fields["width"]

    def segment(self, fields: Fields, parent: ir.Expr, parent_end: ir.Expr) -> tuple[ir.Expr, ir.Expr]:
        start = self.first(fields, parent)
        return start, start + fields["len"][parent]

    def pack(self, entries: Packing) -> Packed:
        starts = entries.starts()
        before = running_total(entries.parents[starts], entries.parent_count)
        lengths = np.diff(before)
        width = int(lengths.max(initial=0))
        positions = entries.parents * width + np.cumsum(starts) - 1 - before[entries.parents]
        crd = np.full(entries.parent_count * width, -1)
        crd[positions] = entries.coordinates
        return Packed({"len": lengths, "crd": crd, "width": width}, positions, len(crd))

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        return np.repeat(np.arange(parent_count), fields["width"]), fields["crd"]
