"""What a call asks for, and what has been prepared for the calls of one signature."""

from collections.abc import Hashable, Mapping
from dataclasses import field
from typing import Any

from sparsec.backends.interface import Launch
from sparsec.errors import ShapeError
from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.ir.variant import Variant
from sparsec.runtime.budget import Budget
from sparsec.runtime.destination import Destination
from sparsec.runtime.operands import Values
from sparsec.runtime.options import Formats, Shapes, Sizes
from sparsec.runtime.results import ResultTypes, Shortcut
from sparsec.runtime.variants import Family, shift_of


@frozen(slots=True)
class Request:
    """The options of a call that its launch depends on."""

    sizes: Sizes = field(default_factory=dict)
    shapes: Shapes = field(default_factory=dict)
    outs: tuple[Destination | None, ...] = ()
    device: int = 0
    wide: bool = False  # assembled results need 64-bit indices
    variant: Variant | None = None  # of a try on unsorted operands, which serves their sorted copies too
    shifts: tuple[int | None, ...] = ()  # the values of the operands that extents may follow
    key: Hashable = field(init=False)  # its part of the signature

    def __post_init__(self) -> None:
        outs = tuple([out and out.kind for out in self.outs])
        extents = tuple(self.sizes.items()), tuple(self.shapes.items())
        # Any such variant suits the signature: they differ only in estimates.
        key = *extents, outs, self.device, self.wide, self.variant is not None, self.shifts
        object.__setattr__(self, "key", key if any(key) else None)


def solve(family: Family, values: Values, request: Request) -> tuple[Sizes, Formats]:
    """The extents that all the operands give, and the formats that `out=` asks of results."""
    program, shapes, asked = family.program, dict(request.shapes), {}
    for tensor, out in zip(family.outputs, request.outs, strict=False):
        if out is not None:
            asked[tensor] = out.sparse.format if out.sparse else formats.dense(program.orders[tensor])
            if (shape := shapes.setdefault(program.names[tensor], out.shape)) != out.shape:
                raise ShapeError(f"out= has shape {out.shape}, but shapes= asks for {shape}")
    inputs, shifted = program.inputs.items(), family.extents.shifts
    known = {tensor: values[name].storage.shape for name, tensor in inputs}
    shifts = {tensor: shift_of(name, values[name]) for name, tensor in inputs if tensor in shifted}
    return family.extents_of(known, request.sizes, shapes, shifts), asked


Attempt = tuple[Mapping[str, Any], Request]  # with the operands, by name


@frozen
class PreparedCall:
    """The launch for one signature, and what its calls must do besides."""

    variant: Variant
    launch: Launch
    types: ResultTypes
    reads_values: bool  # each call has to repack an operand, or check a Python integer beyond its signature
    returns_array: bool  # the one array that the kernel writes is the result
    fills_array: bool  # or it is just like the array of `out=`, which has passed its checks
    shortcut: Shortcut | None  # to a result that is as SciPy holds it
    fixes_patterns: bool  # nothing that a call passes can move an entry of an assembled result
    patterns_key: Hashable  # under which to keep the patterns of the results, if later calls can refill them
    budget: Budget
    warning: str | None  # of dense work, which each call gives
    # Whether an unsorted operand needs no copy, by its name and by what is known of the values.
    streams: dict[Hashable, bool] = field(default_factory=dict)

    def resized(self, launch: Launch, budget: Budget) -> "PreparedCall":
        """As `dataclasses.replace`, in a fifth of the time. Sampled batches ask for one in every step."""
        other = object.__new__(PreparedCall)
        vars(other).update(vars(self), launch=launch, budget=budget, streams={})
        return other
