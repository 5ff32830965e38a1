"""Every coordinate has a position."""

from typing import Any

import numpy as np

from sparsec.ir import loops as ir
from sparsec.ir.formats import Fields, Indices, Level, Packed, Packing


class Dense(Level):
    is_dense = True
    pads = True
    packer = "sc_pack_dense"

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return parent * fields.extent

    def coordinate(self, fields: Fields, parent: ir.Expr, position: ir.Expr) -> ir.Expr:
        return position - self.first(fields, parent)

    def pack(self, entries: Packing) -> Packed:
        count = entries.parent_count * entries.extent
        if count >= 2**60:
            raise MemoryError(f"a dense level would need {count:,} positions")
        return Packed({}, entries.parents * entries.extent + entries.coordinates, count)

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        return np.divmod(np.arange(parent_count * extent), max(1, extent))
