"""Lets calls whose sizes keep changing, as sampled batches do, share what was prepared for an earlier one.

A variant's sizes are only estimates. Where a signature serves a call or two, one that fits better would never
repay its compilation, nor even the sampling that chooses it.
"""

import math
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sparsec.backends.interface import LaunchSpec
from sparsec.formats.parser import AnySparse
from sparsec.formats.storage import NARROW_LIMIT, Storage
from sparsec.frozen import frozen
from sparsec.ir.expenses import entries_symbol
from sparsec.ir.variant import Variant
from sparsec.runtime.calls import PreparedCall, Request
from sparsec.runtime.operands import Value, adapt
from sparsec.runtime.options import Shapes, Sizes
from sparsec.runtime.signature import kind_of, probes_diagonals
from sparsec.runtime.variants import LONG, Family

FLEETING = 4  # calls
_MOST_LENDERS, _MOST_BORROWERS = 8, 128
_FAR = 10  # times larger or smaller, from where on another schedule may be far better
_LONGER = 3  # times the steps from which a kernel heeds Ctrl-C, up to which one that does not is still lent
_UNEVEN = 6  # between the growths of two sizes


@dataclass(slots=True)  # not frozen, which would make each call slower
class _Survey:
    """Of the operands of one call, by their tensors."""

    kinds: list[Hashable]  # all that matters of them but their sizes
    shapes: dict[str, tuple[int, ...]]
    sparse: dict[str, Storage]
    are_as_stored: bool = True  # a call passes the arrays of each one's storage

    @staticmethod
    def of(operands: Mapping[str, Any], family: Family) -> "_Survey":
        found, index_tensors = _Survey([], {}, {}), family.program.index_tensors
        for tensor, operand in operands.items():
            is_plain = type(operand) is np.ndarray and operand.ndim and operand.flags.c_contiguous
            if is_plain and tensor not in index_tensors:
                found.kinds.append((operand.dtype, operand.ndim))
                found.shapes[tensor] = operand.shape
                continue
            value = adapt(tensor, operand, family.backend)
            is_composite = probes_diagonals(operand)
            found.kinds.append((kind_of(value), is_composite, family.crowding(tensor, value)))
            found.are_as_stored &= not is_composite
            found.shapes[tensor] = value.storage.shape
            if not value.storage.format.is_dense:
                found.sparse[tensor] = value.storage
        return found

    def sizes(self, extents: Sizes) -> Sizes:
        """`extents`, and the number of entries of each sparse operand."""
        return {**extents} | {
            entries_symbol(tensor): held.values.size for tensor, held in self.sparse.items()
        }


@frozen
class _Lender:
    call: PreparedCall
    kinds: list[Hashable]
    sizes: Sizes  # that it was prepared for

    def suits(self, survey: _Survey, extents: Sizes) -> bool:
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

    def resized(self, survey: _Survey, extents: Sizes, shapes: Shapes) -> PreparedCall:
        """`shapes` are those of the outputs."""
        call, old = self.call, self.call.launch.spec
        inputs = {n: held for t, held in survey.sparse.items() for n in old.artifact.sources.get(t, ())}
        launch = call.launch.resized(
            LaunchSpec(old.artifact, old.fixed, extents, shapes, old.index_type), inputs
        )
        return replace(call, launch=launch, budget=call.budget.resized(survey.sizes(extents)), streams={})


class Lenders:
    """The latest calls of one kernel that were prepared from scratch."""

    def __init__(self, family: Family, bound: Mapping[str, Value]) -> None:
        self._family, self._latest = family, list[_Lender]()
        self._borrowers: deque[int] = deque(maxlen=_MOST_BORROWERS)
        # Sizes also choose the format that "sparse" stands for, which must not depend on earlier calls.
        chooses = any(isinstance(layout, AnySparse) for layout in family.result_formats.values())
        self._are_estimates = not chooses and not family.extents.depends_on_values
        self._bound = {family.program.inputs[name]: value.storage for name, value in bound.items()}

    def has_met(self, signature: Hashable) -> bool:
        """Whether it was lent a call not long ago."""
        return hash(signature) in self._borrowers

    def meet(self, signature: Hashable) -> None:
        self._borrowers.append(hash(signature))

    def note(self, call: PreparedCall, operands: Mapping[str, Any], request: Request) -> None:
        """`operands` are by their tensors."""
        if self._may_share(request):
            survey = _Survey.of(operands, self._family)
            lender = _Lender(call, survey.kinds, survey.sizes(call.launch.spec.extents))
            self._latest = [lender, *self._latest][:_MOST_LENDERS]

    def lend(self, operands: Mapping[str, Any], request: Request) -> PreparedCall | Variant | None:
        """A whole call, or else the variant to prepare one for, if any suits."""
        if not self._latest or not self._may_share(request):
            return None
        family, survey = self._family, _Survey.of(operands, self._family)
        if not (alike := [lender for lender in self._latest if lender.kinds == survey.kinds]):
            return None
        shapes = survey.shapes | {tensor: held.shape for tensor, held in self._bound.items()}
        extents = family.extents_of(shapes, request.sizes, request.shapes)
        lender = next((lender for lender in alike if lender.suits(survey, extents)), None)
        if lender and self._needs_interrupts(lender, survey, extents):
            return None
        if lender and survey.are_as_stored and lender.lends_launch:
            return lender.resized(survey, extents, family.shapes_of_outputs(extents))
        return lender.call.variant if lender else None

    def _needs_interrupts(self, lender: _Lender, survey: _Survey, extents: Sizes) -> bool:
        growth = math.prod(max(1, size / (lender.sizes[s] or 1)) for s, size in survey.sizes(extents).items())
        if lender.call.variant.is_long or growth < _LONGER or not self._family.backend.on_host:
            return False
        entries = {tensor: held.values.size for tensor, held in (survey.sparse | self._bound).items()}
        return self._family.most_steps(entries, extents) >= _LONGER * LONG

    def _may_share(self, request: Request) -> bool:
        return self._are_estimates and not (request.outs or request.wide or request.variant)
