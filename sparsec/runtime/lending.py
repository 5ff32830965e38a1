"""Lets calls whose sizes keep changing, as sampled batches do, share what was prepared for an earlier one.

A variant's sizes are only estimates. Where a signature serves a call or two, one that fits better would never
repay its compilation, nor even the sampling that chooses it.
"""

import math
from collections import deque
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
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
    entries: dict[str, int]  # of those, by their symbols
    are_as_stored: bool = True  # a call passes the arrays of each one's storage

    @staticmethod
    def of(operands: Mapping[str, Any], family: Family) -> "_Survey":
        found, index_tensors = _Survey([], {}, {}, {}), family.program.index_tensors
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
            found.shapes[tensor] = (held := value.storage).shape
            if not held.format.is_dense:
                found.sparse[tensor], found.entries[entries_symbol(tensor)] = held, held.values.size
        return found

    def sizes(self, extents: Sizes) -> Sizes:
        return {**extents, **self.entries}


@frozen
class _Lender:
    call: PreparedCall
    kinds: list[Hashable]
    sizes: Sizes  # that it was prepared for

    def growths(self, sizes: Sizes) -> list[float] | None:
        """By how much each size has changed that has; or None, if its variant does not suit them."""
        variant, own, growths = self.call.variant, self.sizes, []
        for symbol, block in variant.multiples:
            if sizes[symbol] % block:
                return None
        if not sizes.items() >= self._constants.items():
            return None
        for symbol, size in sizes.items() - own.items():
            if size > NARROW_LIMIT >= own[symbol]:
                return None
            growths.append(size / (own[symbol] or 1))
        least, most = min(growths, default=1), max(growths, default=1)
        return growths if least >= 1 / _FAR and most <= _FAR and most <= _UNEVEN * least else None

    @cached_property
    def _constants(self) -> Sizes:
        return dict(self.call.variant.constants)

    @cached_property
    def lends_launch(self) -> bool:
        """Whether any call that it suits differs from its own in nothing but the numbers that it passes."""
        call, artifact = self.call, self.call.launch.artifact
        largest = {s: max(size, 1) * _FAR for s, size in self.sizes.items() if s not in self._constants}
        is_plain = not (call.reads_values or call.fixes_patterns or artifact.ranges or artifact.host)
        return is_plain and call.launch.is_resizable and not call.budget.resized(largest).may_warn()

    def resized(self, survey: _Survey, extents: Sizes, shapes: Shapes) -> PreparedCall:
        """`shapes` are those of the outputs."""
        call, inputs = self.call, {}
        old = call.launch.spec
        for tensor, held in survey.sparse.items():
            inputs.update(dict.fromkeys(old.artifact.sources.get(tensor, ()), held))
        spec = LaunchSpec(old.artifact, old.fixed, extents, shapes, old.index_type)
        return call.resized(call.launch.resized(spec, inputs), call.budget.resized(survey.sizes(extents)))


class Lenders:
    """The latest calls of one kernel that were prepared from scratch."""

    def __init__(self, family: Family, bound: Mapping[str, Value]) -> None:
        self._family, self._latest = family, list[_Lender]()
        self._borrowers: deque[int] = deque(maxlen=_MOST_BORROWERS)
        # Sizes also choose the format that "sparse" stands for, which must not depend on earlier calls.
        chooses = any(isinstance(layout, AnySparse) for layout in family.result_formats.values())
        self._are_estimates = not chooses and not family.extents.depends_on_values
        self._bound = {family.program.inputs[name]: value.storage for name, value in bound.items()}
        self._shapes = {tensor: held.shape for tensor, held in self._bound.items()}

    def has_met(self, mark: int) -> bool:
        """Whether the signature with this hash was lent a call not long ago."""
        return mark in self._borrowers

    def meet(self, mark: int) -> None:
        self._borrowers.append(mark)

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
        extents = None
        for lender in self._latest:
            if lender.kinds != survey.kinds:
                continue
            extents = extents or family.extents_of(
                survey.shapes | self._shapes, request.sizes, request.shapes
            )
            if (growths := lender.growths(survey.sizes(extents))) is None:
                continue
            if self._needs_interrupts(lender, survey, extents, growths):
                return None
            if survey.are_as_stored and lender.lends_launch:
                return lender.resized(survey, extents, family.shapes_of_outputs(extents))
            return lender.call.variant
        return None

    def _needs_interrupts(
        self, lender: _Lender, survey: _Survey, extents: Sizes, growths: list[float]
    ) -> bool:
        growth = math.prod([growth for growth in growths if growth > 1])
        if lender.call.variant.is_long or growth < _LONGER or not self._family.backend.on_host:
            return False
        entries = {tensor: held.values.size for tensor, held in (survey.sparse | self._bound).items()}
        return self._family.most_steps(entries, extents) >= _LONGER * LONG

    def _may_share(self, request: Request) -> bool:
        return self._are_estimates and not (request.outs or request.wide or request.variant)
