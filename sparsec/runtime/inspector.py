"""Makes the inputs of a kernel from an operand: in the formats that it reads, with its index widths."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache

from sparsec.backends.artifact import Artifact
from sparsec.formats.storage import Storage
from sparsec.ir.abi import Source
from sparsec.ir.formats import Composite, Format
from sparsec.runtime.operands import Value, canonical, entries_of


def _sources(tensor: str, artifact: Artifact) -> dict[str, Source]:
    return {name: source for name, source in artifact.inputs.items() if source.operand == tensor}


def form_of(tensor: str, artifact: Artifact) -> Hashable:
    """Equal for the artifacts that want `tensor` alike."""
    types = tuple(p.dtype for p in artifact.parameters if p.kind == "array" and p.name == tensor)
    return types, tuple(_sources(tensor, artifact).items())


def needs_fitting(tensor: str, value: Value, artifact: Artifact) -> bool:
    return any(source.format != value.storage.format for source in _sources(tensor, artifact).values())


def fitted(name: str, tensor: str, value: Value, artifact: Artifact) -> dict[str, Value]:
    """The inputs of `artifact` that are made from the operand `name`."""

    @cache
    def components(layout: Format | Composite) -> Mapping[str, Storage]:
        held = value.storage
        if isinstance(layout, Format):
            return {"": held if layout == held.format else canonical(name, held, layout)}
        held = held if held.checked else canonical(name, held, held.format)
        return layout.pack(entries_of(name, held), held.index_type)

    return {
        made: replace(value, storage=_with_index_types(made, components(s.format)[s.component], artifact))
        for made, s in _sources(tensor, artifact).items()
    }


def _with_index_types(tensor: str, storage: Storage, artifact: Artifact) -> Storage:
    levels = tuple(dict(fields) for fields in storage.levels)
    for parameter in artifact.parameters:
        if parameter.kind == "array" and parameter.name == tensor:
            fields = levels[parameter.level]
            fields[parameter.field] = fields[parameter.field].astype(parameter.dtype, copy=False)
    return replace(storage, levels=levels)
