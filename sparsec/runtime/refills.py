"""If no call can change the pattern of a sparse result, the first assembles it and the others refill it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from sparsec.backends.artifact import Artifact
from sparsec.formats.storage import Storage
from sparsec.ir.abi import hint_parameters, pattern_input

# Room for hints: so many for each entry, and so many more. What goes unused is never touched.
_HINTS, _MORE_HINTS = 16, 2**20


def patterns_of(results: Mapping[str, Storage], artifact: Artifact) -> dict[str, Storage]:
    """Copies of the index arrays of the assembled results, as inputs of the variant that refills them."""
    found = {}
    for name in (output.tensor for output in artifact.outputs if output.is_assembled):
        held = results[name]
        levels = tuple({role: array.copy() for role, array in fields.items()} for fields in held.levels)
        no_values = np.broadcast_to(np.False_, held.values.shape)
        found[pattern_input(name)] = replace(held, levels=levels, values=no_values)
    return found


def with_hints(patterns: Mapping[str, Storage], artifact: Artifact) -> dict[str, Storage]:
    """`patterns`, each with an array in which `artifact` notes for its next call where it found entries."""
    inputs = dict(patterns)
    for array, room in (hint_parameters(output.tensor) for output in artifact.outputs):
        if array in artifact.parameters:
            held = patterns[array.name]
            try:
                hints = np.zeros(_HINTS * held.values.size + _MORE_HINTS, held.index_type)
            except MemoryError:
                hints = np.zeros(1, held.index_type)
            first = {**held.levels[0], array.field: hints, room.field: len(hints)}
            inputs[array.name] = replace(held, levels=(first, *held.levels[1:]))
    return inputs
