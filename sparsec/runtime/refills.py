"""What the call that assembles a result leaves for those that only refill it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsec.backends.artifact import Artifact
from sparsec.formats.storage import Storage
from sparsec.ir.abi import hint_parameters, pattern_input
from sparsec.runtime.operands import Value

# Room for hints: so many for each entry, and so many more. What goes unused is never touched.
_HINTS, _MORE_HINTS = 16, 2**20


def patterns_of(stored: Mapping[str, Storage], artifact: Artifact) -> dict[str, Value]:
    """Copies of the index arrays of the assembled results, as inputs of the variant that refills them."""
    found = {}
    for name in (output.tensor for output in artifact.outputs if output.is_assembled):
        held = stored[name]
        levels = tuple({role: array.copy() for role, array in fields.items()} for fields in held.levels)
        hollow = replace(held, levels=levels, values=np.broadcast_to(np.False_, held.values.shape))
        found[pattern_input(name)] = Value(hollow, "bool", is_matrix=True)
    return found


def with_hints(patterns: Mapping[str, Value], artifact: Artifact) -> dict[str, Value]:
    """With room for `artifact` to note where it finds entries."""
    inputs = dict(patterns)
    for output in artifact.outputs:
        array, room = hint_parameters(output.tensor)
        if array in artifact.parameters:
            held = patterns[array.name].storage
            try:
                hints = np.zeros(_HINTS * held.values.size + _MORE_HINTS, held.index_type)
            except MemoryError:
                hints = np.zeros(1, held.index_type)
            first = {**held.levels[0], array.field: hints, room.field: len(hints)}
            inputs[array.name] = replace(
                patterns[array.name], storage=replace(held, levels=(first, *held.levels[1:]))
            )
    return inputs
