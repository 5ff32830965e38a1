"""Segments of coordinates, bounded by an array of positions."""

from typing import Any

import numpy as np

from sparsec.ir import loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.formats import Fields, Indices, Level, Packed, Packing, Validation, running_total


class Compressed(Level):
    arrays = ("pos", "crd")
    takes_properties = True
    packer = "sc_pack_compressed"

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return ir.ZERO if parent == ir.ZERO else ir.index(fields["pos"][parent])

    def validate(self, fields: Fields, validation: Validation) -> ir.Body:
        pos, sizes = fields["pos"], (validation.parents, validation.length)
        if not validation.coordinates:
            is_bad = ir.call("sc_bad_positions", pos, *sizes, dtype=BOOL, of=pos.scalar)
            return (ir.Check(is_bad, ir.CORRUPT),)
        arguments = ir.CONTEXT, pos, fields["crd"], *sizes, fields.extent, validation.unsorted, ir.THREADS
        return (ir.do("sc_validate_segments", *arguments, of=pos.scalar),)

    def pack(self, entries: Packing) -> Packed:
        starts = entries.starts()
        pos = running_total(entries.parents[starts], entries.parent_count)
        return Packed({"pos": pos, "crd": entries.coordinates[starts]}, np.cumsum(starts) - 1, int(pos[-1]))

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        pos = fields["pos"]
        return np.repeat(np.arange(parent_count), np.diff(pos)), fields["crd"][: pos[-1]]
