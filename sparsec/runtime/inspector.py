"""Puts an operand into the form that a variant reads: repacked, sliced, and with narrow indices."""

from collections.abc import Hashable
from dataclasses import replace

from sparsec.backends.artifact import Artifact
from sparsec.formats.slicing import slice_rows
from sparsec.formats.storage import Storage
from sparsec.runtime.operands import Value, converted, entries_of


def form_of(tensor: str, artifact: Artifact) -> Hashable:
    """Equal for the artifacts that want `tensor` alike."""
    types = tuple(p.dtype for p in artifact.parameters if p.kind == "array" and p.name == tensor)
    return tensor, artifact.formats[tensor], types, tuple(s for s in artifact.slicings if s.source == tensor)


def needs_fitting(tensor: str, value: Value, artifact: Artifact) -> bool:
    return value.storage.format != artifact.formats[tensor] or any(
        s.source == tensor for s in artifact.slicings
    )


def fitted(name: str, tensor: str, value: Value, artifact: Artifact) -> dict[str, Value]:
    """The inputs of `artifact` that are made from the operand `name`."""
    if value.storage.format != artifact.formats[tensor]:
        value = converted(name, value, artifact.formats[tensor])
    inputs = {tensor: value.storage}
    for slicing in (s for s in artifact.slicings if s.source == tensor):
        held = (
            value.storage if value.storage.checked else converted(name, value, value.storage.format).storage
        )
        inputs |= slice_rows(entries_of(name, held), slicing, held.index_type)
    return {
        made: replace(value, storage=_with_index_types(made, storage, artifact))
        for made, storage in inputs.items()
    }


def _with_index_types(tensor: str, storage: Storage, artifact: Artifact) -> Storage:
    levels = tuple(dict(fields) for fields in storage.levels)
    for parameter in artifact.parameters:
        if parameter.kind == "array" and parameter.name == tensor:
            fields = levels[parameter.level]
            fields[parameter.field] = fields[parameter.field].astype(parameter.dtype, copy=False)
    return replace(storage, levels=levels)
