"""What it means that a kernel has stopped at an operand: an error to report, or another variant to try."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.artifact import Result
from sparsec.backends.interface import LaunchSpec
from sparsec.errors import Error, OperandError
from sparsec.ir.abi import Status
from sparsec.ir.dtypes import DType
from sparsec.ir.target import FAR_BYTES
from sparsec.runtime.operands import Value, on_host
from sparsec.runtime.validation import out_of_range, validate
from sparsec.runtime.variants import Family

_MOST_STREAMED = 2  # sparse operands; each that turned out unsorted would take a variant of its own
_WIDE = 64  # elements of a row


def fault(family: Family, status: int, spec: LaunchSpec, values: Mapping[str, Value]) -> Error:
    """The error for a corrupt operand, or for a subscript that is out of range."""
    held = {name: on_host(value, family.backend) for name, value in values.items()}
    for name, storage in held.items():
        validate(name, storage)
    if status < Status.OUTSIDE:
        return OperandError("an operand's index arrays changed during the call")
    outside, program = spec.artifact.outside[status - Status.OUTSIDE], family.program
    source = next((held[name] for name, tensor in program.inputs.items() if tensor == outside.source), None)
    return out_of_range(outside, spec.extents, program.names, source)


def _has_wide_rows(result: Result, shape: tuple[int, ...]) -> bool:
    """Whether a list had better be sorted than fetch a row of `result` from memory for each of its entries.

    The longest dimension is taken to number the rows.
    """
    is_far = math.prod(shape) * DType(result.dtype).itemsize > FAR_BYTES
    return is_far and math.prod(sorted(shape)[:-1]) >= _WIDE


def as_raw(value: Value) -> Iterator[Value]:
    """An unsorted operand, marked as such; and then with what it takes a pass over its values to know."""
    yield (raw := replace(value, raw=True))
    if DType(value.dtype).is_integer and not value.library and _never_wraps(value.storage.values):
        yield replace(raw, never_wraps=True)


def _never_wraps(values: NDArray[Any]) -> bool:
    least, most, limit = int(values.min()), int(values.max()), np.iinfo(values.dtype).max
    is_small = max(-least, most) * values.size <= limit
    return is_small or (least >= 0 and most * values.size < 2**63 and int(values.sum()) <= limit)


def can_stream(family: Family, name: str, values: Mapping[str, Value], spec: LaunchSpec) -> bool:
    """Whether a variant can take the entries of the raw operand `name` as they come, with no copy."""
    asked = {output.tensor: output.handed for output in spec.artifact.outputs}
    layouts = [value.storage.format for value in values.values()]
    sparse, is_list = sum(layout.is_sparse for layout in layouts), values[name].storage.format.repeats(0)
    # What is assembled would have to hold each term of an entry, where sorted loops hold their sum.
    multiplies = any(layout.order > 1 and not layout.is_sparse for layout in layouts)
    multiplies |= sparse > 1 and is_list
    is_costly = multiplies and any(not layout.is_dense for layout in asked.values())
    is_wide = any(_has_wide_rows(output, spec.shapes[output.tensor]) for output in spec.artifact.outputs)
    is_costly |= multiplies and is_list and is_wide and family.backend.on_host
    if family.options.schedule is not None or sparse > _MOST_STREAMED or is_costly:
        return False
    described = [family.describe(own, values[own]) for own in family.program.inputs]
    variant = family.variant(described, spec.extents, asked)
    try:
        streaming = family.artifact(variant)
    except Error:  # a GPU cannot assemble what it would otherwise have put on the operand's pattern
        return False
    assembles_more = multiplies and streaming.assemblies > spec.artifact.assemblies
    # A kernel that sorts copies of a list for some of its reads had better get it sorted for all.
    copies = streaming.assemblies - sum(output.is_assembled for output in streaming.outputs)
    assembles_more |= is_list and copies > 1
    return family.program.inputs[name] not in streaming.ordered and not assembles_more
