"""Lets calls whose sizes keep changing, as sampled batches do, share the variant of an earlier one.

A variant's sizes are only estimates. Where a signature serves a call or two, one that fits better would never
repay its compilation, nor even the sampling that chooses it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from sparsec.formats.storage import NARROW_LIMIT
from sparsec.ir.variant import Variant
from sparsec.runtime.operands import Value
from sparsec.runtime.options import Sizes
from sparsec.runtime.signature import kind_of

FLEETING = 4  # calls
MOST_LENDERS = 8
_FAR = 10  # times larger or smaller, from where on another schedule may be far better
_UNEVEN = 6  # between the growths of two sizes


@dataclass(frozen=True, slots=True)
class Measures:
    """Of the operands of one call."""

    kinds: Hashable  # all that matters of them but their sizes
    extents: Sizes
    entries: tuple[int, ...]

    @staticmethod
    def of(values: Mapping[str, Value], extents: Sizes) -> "Measures":
        sparse = (value.storage for value in values.values() if value.storage.format.is_sparse)
        return Measures(tuple(map(kind_of, values.values())), extents, tuple(s.values.size for s in sparse))


@dataclass(frozen=True, slots=True)
class Lender:
    variant: Variant
    measures: Measures  # that it was chosen for

    def suits(self, call: Measures) -> bool:
        own, variant, extents = self.measures, self.variant, call.extents
        is_right = (
            call.kinds == own.kinds
            and all(extents[symbol] == value for symbol, value in variant.constants)
            and all(extents[symbol] % block == 0 for symbol, block in variant.multiples)
            and max(extents.values(), default=0) <= NARROW_LIMIT
        )
        if not is_right:
            return False
        pairs = [(own.extents[symbol], size) for symbol, size in extents.items()]
        pairs += zip(own.entries, call.entries, strict=True)
        growths = [new / max(1, old) for old, new in pairs if old != new] or [1]
        return min(growths) >= 1 / _FAR and max(growths) <= min(_FAR, _UNEVEN * min(growths))
