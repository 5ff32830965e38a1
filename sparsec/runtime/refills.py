"""What the call that assembles a result leaves for those that only refill it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsec.abi import hint_parameters, pattern_input
from sparsec.artifact import Artifact
from sparsec.formats.storage import Storage
from sparsec.runtime.operands import Value

_HINTS = 8  # for each element of the largest tensor; those that go unused are never touched


def patterns_of(stored: Mapping[str, Storage], artifact: Artifact) -> dict[str, Value]:
    """Copies of the index arrays of the assembled results, as inputs of the variant that refills them."""
    found = {}
    for name in (output.tensor for output in artifact.outputs if output.is_assembled):
        held = stored[name]
        levels = tuple({role: array.copy() for role, array in fields.items()} for fields in held.levels)
        hollow = replace(held, levels=levels, values=np.broadcast_to(np.False_, held.values.shape))
        found[pattern_input(name)] = Value(hollow, "bool", is_matrix=True)
    return found


def with_hints(patterns: Mapping[str, Value], artifact: Artifact, largest: int) -> dict[str, Value]:
    """With room for `artifact` to note where it finds entries. An operand has up to `largest` elements."""
    inputs = dict(patterns)
    for output in artifact.outputs:
        array, room = hint_parameters(output.tensor)
        if array in artifact.parameters:
            held = patterns[array.name].storage
            count = _HINTS * max(largest, held.values.size)
            first = {**held.levels[0], array.field: np.zeros(count, held.index_type), room.field: count}
            inputs[array.name] = replace(
                patterns[array.name], storage=replace(held, levels=(first, *held.levels[1:]))
            )
    return inputs
