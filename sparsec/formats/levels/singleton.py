"""One coordinate for each position of the level above."""

from typing import Any

import numpy as np

from sparsec.errors import FormatError
from sparsec.ir import loops as ir
from sparsec.ir.formats import Fields, Indices, Level, Packed, Packing, Validation


class Singleton(Level):
    arrays = ("crd",)
    follows_parent = True
    takes_properties = True
    packer = "sc_pack_singleton"

    def objection(self, above: tuple[Level, ...]) -> str | None:
        if not above or not above[-1].is_packed:
            return "a singleton level must follow a dense, compressed or singleton one"
        return None

    def first(self, fields: Fields, parent: ir.Expr) -> ir.Expr:
        return parent

    def validate(self, fields: Fields, validation: Validation) -> ir.Body:
        arguments = (
            ir.CONTEXT,
            fields["crd"],
            validation.parents,
            validation.length,
            fields.extent,
            ir.THREADS,
        )
        call = ir.do("sc_validate_coordinates", *arguments, of=fields["crd"].scalar)
        return (call,) if validation.coordinates else ()

    def pack(self, entries: Packing) -> Packed:
        starts = entries.starts()
        if not np.array_equal(entries.parents[starts], np.arange(entries.parent_count)):
            raise FormatError(
                "a singleton level holds exactly one coordinate for each position above it, and these "
                "entries do not fit; put compressed(nonunique) above it, or use compressed in its place"
            )
        return Packed({"crd": entries.coordinates[starts]}, entries.parents, entries.parent_count)

    def unpack(self, fields: dict[str, Any], parent_count: int, extent: int) -> tuple[Indices, Indices]:
        return np.arange(parent_count), fields["crd"][:parent_count]
