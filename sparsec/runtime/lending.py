"""Lets calls whose sizes keep changing, as sampled batches do, share what was prepared for an earlier one.

A variant's sizes are only estimates. Where a signature serves a call or two, one that fits better would never
repay its compilation, nor even the sampling that chooses it.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparsec.backends.interface import Backend, LaunchSpec
from sparsec.formats.storage import NARROW_LIMIT, Storage
from sparsec.ir.expenses import entries_symbol
from sparsec.runtime.calls import PreparedCall
from sparsec.runtime.operands import adapt
from sparsec.runtime.options import Shapes, Sizes
from sparsec.runtime.signature import kind_of

FLEETING = 4  # calls
MOST_LENDERS = 8
_FAR = 10  # times larger or smaller, from where on another schedule may be far better
_UNEVEN = 6  # between the growths of two sizes


@dataclass(slots=True)  # not frozen, which would make each call slower
class Survey:
    """Of the operands of one call, by their tensors."""

    kinds: list[Hashable]  # all that matters of them but their sizes
    shapes: dict[str, tuple[int, ...]]
    sparse: dict[str, Storage]

    @staticmethod
    def of(operands: Mapping[str, Any], backend: Backend) -> "Survey":
        found = Survey([], {}, {})
        for tensor, operand in operands.items():
            if type(operand) is np.ndarray and operand.ndim:
                found.kinds.append((operand.dtype, operand.ndim))
                found.shapes[tensor] = operand.shape
                continue
            value = adapt(tensor, operand, backend)
            found.kinds.append(kind_of(value))
            found.shapes[tensor] = value.storage.shape
            if not value.storage.format.is_dense:
                found.sparse[tensor] = value.storage
        return found

    def sizes(self, extents: Sizes) -> Sizes:
        """`extents`, and the number of entries of each sparse operand."""
        return {**extents} | {
            entries_symbol(tensor): held.values.size for tensor, held in self.sparse.items()
        }


@dataclass(frozen=True)
class Lender:
    call: PreparedCall
    kinds: list[Hashable]
    sizes: Sizes  # that it was prepared for

    def suits(self, survey: Survey, extents: Sizes) -> bool:
        """`survey` is of operands of its kinds."""
        variant, own = self.call.variant, self.sizes
        is_right = (
            all(extents[symbol] == value for symbol, value in variant.constants)
            and all(extents[symbol] % block == 0 for symbol, block in variant.multiples)
            and max(extents.values(), default=0) <= NARROW_LIMIT
        )
        if not is_right:
            return False
        growths = [new / (own[s] or 1) for s, new in survey.sizes(extents).items() if new != own[s]] or [1]
        return min(growths) >= 1 / _FAR and max(growths) <= min(_FAR, _UNEVEN * min(growths))

    @cached_property
    def lends_launch(self) -> bool:
        """Whether any call that it suits differs from its own in nothing but the numbers that it passes."""
        call, artifact = self.call, self.call.launch.artifact
        fixed = dict(call.variant.constants)
        largest = {symbol: max(size, 1) * _FAR for symbol, size in self.sizes.items() if symbol not in fixed}
        is_plain = not (call.reads_values or call.fixes_patterns or artifact.ranges or artifact.host)
        return is_plain and not call.budget.resized(largest).may_warn()

    def resized(self, survey: Survey, extents: Sizes, shapes: Shapes) -> PreparedCall:
        """`shapes` are those of the outputs."""
        call, old = self.call, self.call.launch.spec
        inputs = {n: held for t, held in survey.sparse.items() for n in old.artifact.sources.get(t, ())}
        launch = call.launch.resized(
            LaunchSpec(old.artifact, old.fixed, extents, shapes, old.index_type), inputs
        )
        return replace(call, launch=launch, budget=call.budget.resized(survey.sizes(extents)), streams={})
