"""Makes the inputs of an artifact from an operand: in the formats that it reads, with its index widths."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from functools import cache
from typing import Any

from sparsec.backends.artifact import Artifact
from sparsec.backends.c.sweeps import sweeps_for
from sparsec.formats.blocks import blocked, in_blocks
from sparsec.formats.diagonals import DIAGONALS, Diagonals
from sparsec.formats.format import compressed
from sparsec.formats.storage import Storage
from sparsec.ir.abi import Parameter, Source
from sparsec.ir.formats import Composite, Format
from sparsec.runtime.operands import Value
from sparsec.runtime.readers import diagonals_in_place
from sparsec.runtime.signature import probes_diagonals

_Convert = Callable[[Value, Format], Value]


def _sources(tensor: str, artifact: Artifact) -> dict[str, Source]:
    return artifact.sources.get(tensor, {})


def _index_arrays(tensor: str, artifact: Artifact) -> list[Parameter]:
    return [p for p in artifact.parameters if p.kind == "array" and p.name == tensor]


def packing_key(tensor: str, artifact: Artifact) -> Hashable:
    """Equal for two artifacts if `repacked` gives both the same inputs."""
    return tuple(p.dtype for p in _index_arrays(tensor, artifact)), tuple(_sources(tensor, artifact).items())


def needs_repacking(tensor: str, storage: Storage, artifact: Artifact) -> bool:
    return any(source.format != storage.format for source in _sources(tensor, artifact).values())


def in_place(tensor: str, operand: Any, artifact: Artifact) -> dict[str, Storage]:
    """The input that comes from SciPy's DIA, if `artifact` reads nothing but its diagonals as they lie."""
    sources = _sources(tensor, artifact)
    held = _as_it_lies(operand, next(iter(sources.values())).format) if len(sources) == 1 else None
    return dict.fromkeys(sources, held) if held else {}


def _as_it_lies(operand: Any, layout: Format | Composite) -> Storage | None:
    is_wanted = probes_diagonals(operand) and layout == Diagonals(marks_gaps=False)
    return diagonals_in_place(operand) if is_wanted else None


def repacked(
    tensor: str, value: Value, artifact: Artifact, convert: _Convert, operand: Any = None
) -> dict[str, Storage]:
    """The inputs that come from `tensor`. `convert` gives a canonical copy of its `operand`'s `value`."""
    storage = value.storage
    if not value.prepared and not needs_repacking(tensor, storage, artifact):
        return dict.fromkeys(_sources(tensor, artifact), storage)

    def held_as(layout: Format) -> Storage:
        return storage if storage.checked and layout == storage.format else convert(value, layout).storage

    @cache
    def components(layout: Format | Composite) -> Mapping[str, Storage]:
        if layout == storage.format:
            return {"": storage}
        if isinstance(layout, Format):
            if value.blocks and layout == blocked(
                layout.dimensions, value.blocks
            ):  # nothing has to be sorted
                return {"": in_blocks(held_as(compressed(layout.dimensions, dense_rows=True)), value.blocks)}
            return {"": convert(value, layout).storage}
        if held := _as_it_lies(operand, layout):
            return {DIAGONALS: held}
        staged = held_as(layout.staging(storage.format))
        return layout.pack(staged, sweeps_for(staged, has_compiler=artifact.host is None))

    inputs = {}
    for name, source in _sources(tensor, artifact).items():
        made = components(source.format)[source.component]
        levels = tuple(map(dict, made.levels))
        for array in _index_arrays(name, artifact):
            fields = levels[array.level]
            fields[array.field] = fields[array.field].astype(array.dtype, copy=False)
        inputs[name] = replace(made, levels=levels)
    return inputs
