"""Segments of coordinates, bounded by an array of positions."""

from typing import Any

import numpy as np

from sparsec.ir.formats import Check, Fields, Indices, Level, Packed, Packing, Validation, running_total
from sparsec.ir.loops import nodes as ir


class Compressed(Level):
    arrays = ("pos", "crd")
    takes_properties = True
    packer = "sc_pack_compressed"

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return ir.index(fields["pos"][parent])

    def validate(self, fields: Fields, validation: Validation) -> list[Check]:
        crd = fields["crd"] if validation.coordinates else ir.ZERO
        sizes = (validation.parents, validation.length, fields.extent)
        arguments = (fields["pos"], crd, *sizes, ir.Const(validation.unsorted), validation.threads)
        return [(f"sc_vet_segments_{fields['crd'][0].dtype}", arguments)]

    def pack(self, entries: Packing) -> Packed:
        starts = entries.starts()
        pos = running_total(entries.parents[starts], entries.parent_count)
        return Packed({"pos": pos, "crd": entries.coordinates[starts]}, np.cumsum(starts) - 1, int(pos[-1]))

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        pos = fields["pos"]
        return np.repeat(np.arange(parent_count), np.diff(pos)), fields["crd"][: pos[-1]]
