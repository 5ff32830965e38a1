"""Whether a kernel that has stopped at an unsorted operand has a variant that takes it as it is."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from sparsec.backends.artifact import Artifact, Result
from sparsec.backends.interface import LaunchSpec
from sparsec.errors import Error
from sparsec.ir.dtypes import DType
from sparsec.ir.target import FAR_BYTES
from sparsec.ir.variant import Operand
from sparsec.runtime.operands import Value, Values
from sparsec.runtime.variants import Family

_ONE_BY_ONE = 2  # sparse operands; each that turns out to be unsorted takes a variant of its own
WORTH_COMPILING = 2**16  # entries, whose sorting repays the wait for a kernel
_WIDE = 64  # elements of a row


def suspects(name: str, operands: Mapping[str, Operand], has_sorted_one: bool) -> list[str]:
    """The operands to try as raw, now that `name` is unsorted. Among many, that is all at once or none."""
    sparse = [own for own, operand in operands.items() if operand.format.is_sparse]
    if len(sparse) <= _ONE_BY_ONE:
        return [name]
    names = [own for own in sparse if not operands[own].checked]
    entries = sum(count for own in names for count in operands[own].counts[-1:])
    return [] if has_sorted_one or entries < WORTH_COMPILING else names


def as_raw(values: Values) -> Iterator[Values]:
    """These, marked as raw; and then with what it takes a pass over their numbers to know."""
    yield (raw := {name: replace(value, raw=True) for name, value in values.items()})
    if exact := {name: replace(value, are_counts=True) for name, value in raw.items() if _are_counts(value)}:
        yield raw | exact


def _are_counts(value: Value) -> bool:
    """Whether it holds positive integers whose total fits their type. No sum of those wraps or cancels."""
    numbers = value.storage.values
    if not DType(value.dtype).is_integer or value.library or not numbers.size or numbers.min() < 1:
        return False
    most, limit = int(numbers.max()) * numbers.size, np.iinfo(numbers.dtype).max
    return most <= limit or (most < 2**63 and int(numbers.sum()) <= limit)


def can_stream(family: Family, raw: Values, values: Values, spec: LaunchSpec) -> bool:
    """Whether a variant reads the `raw` ones among `values` for less than `spec` would sorted copies."""
    layouts = [value.storage.format for value in values.values()]
    has_list = any(value.storage.format.repeats(0) for value in raw.values())
    # What is assembled would have to hold each term of an entry, where sorted loops hold their sum.
    multiplies = any(layout.order > 1 and not layout.is_sparse for layout in layouts)
    multiplies |= has_list and sum(layout.is_sparse for layout in layouts) > 1
    outputs = spec.artifact.outputs
    is_sparse = any(not output.handed.is_dense for output in outputs)
    is_wide = family.backend.on_host and any(_has_wide_rows(o, spec.shapes[o.tensor]) for o in outputs)
    if family.options.schedule is not None or (multiplies and (is_sparse or (has_list and is_wide))):
        return False
    streaming = _artifact(family, {**values, **raw}, spec)
    if streaming is None or any(family.program.inputs[name] in streaming.ordered for name in raw):
        return False
    # A kernel that sorts copies of a list for some of its reads had better get it sorted for all.
    copies = streaming.assemblies - sum(output.is_assembled for output in streaming.outputs)
    assembles_more = multiplies and streaming.assemblies > spec.artifact.assemblies
    return not (assembles_more or (has_list and copies > 1))


def _has_wide_rows(result: Result, shape: tuple[int, ...]) -> bool:
    """Whether a list had better be sorted than fetch a row of `result` from memory for each of its entries.

    The longest dimension is taken to number the rows.
    """
    is_far = math.prod(shape) * DType(result.dtype).itemsize > FAR_BYTES
    return is_far and math.prod(sorted(shape)[:-1]) >= _WIDE


def _artifact(family: Family, values: Values, spec: LaunchSpec) -> Artifact | None:
    """For these operands, with the extents and the results of `spec`."""
    described = [family.describe(name, values[name]) for name in family.program.inputs]
    asked = {output.tensor: output.handed for output in spec.artifact.outputs}
    variant = family.variant(described, spec.extents, asked)
    try:
        return family.artifact(variant)
    except Error:  # a GPU cannot assemble what it would otherwise have put on the operand's pattern
        return None
