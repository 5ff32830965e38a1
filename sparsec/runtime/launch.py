"""One variant, made ready for operands of one signature: its arguments laid out and its results shaped."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.backends.artifact import Artifact, Result
from sparsec.backends.c.loader import BYTES, NULL, from_buffer, load, pointer
from sparsec.formats import storage as storages
from sparsec.formats.storage import Storage, pack, unpack
from sparsec.ir.abi import ENTRY_POINT, Parameter
from sparsec.ir.formats import Format
from sparsec.runtime import pool
from sparsec.runtime.operands import Value
from sparsec.runtime.tensor import Tensor, as_scipy, dense_view, scipy_format


class Launch:
    """It holds only what is the same in every call, so it can be cached and shared among threads."""

    def __init__(
        self,
        artifact: Artifact,
        given: Mapping[str, Value],
        fixed: Mapping[str, Value],
        extents: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
        index_type: str,
    ) -> None:
        """Inputs are by tensor. Each call passes arrays like those of the `given` ones, in their order."""
        self.artifact, self.extents, self.shapes, self.index_type = artifact, extents, shapes, index_type
        self.function = load(
            artifact.source,
            ENTRY_POINT,
            ["pointer" if p.is_pointer else "int64" for p in artifact.parameters],
        )
        values = {**given, **fixed}
        sparse = [value for value in values.values() if value.storage.format.is_sparse]
        self.as_matrix = bool(sparse) and all(value.is_matrix for value in sparse)
        self.refits = False  # an operand of each call has to be converted or looked at first
        self.settles: Hashable = None  # the key of the results' patterns, if they will never change
        self.places: dict[Parameter, int] = {}  # of each array among those of a call
        self.constants: dict[Parameter, Any] = {Parameter("extent", s): size for s, size in extents.items()}
        for name, value in values.items():
            for parameter, content in contents(name, value.storage):
                if name in given and isinstance(content, np.ndarray):
                    self.places[parameter] = len(self.places)
                else:
                    self.constants[parameter] = content
        self.count = len(self.places)
        self.blanks = [self._blank(output, values) for output in artifact.outputs]
        for output in artifact.outputs:
            self.places[Parameter("result" if output.is_assembled else "values", output.tensor)] = len(
                self.places
            )
        is_large = any(math.prod(shape) * dtype.itemsize >= pool.POOLED_BYTES for shape, dtype in self.blanks)
        self.empty: Callable[..., NDArray[Any]] = pool.shared().empty if is_large else np.empty
        self.constants[Parameter("allocator")] = pool.shared().allocator if artifact.allocates else NULL
        # The C function's arguments, but for the arrays of a call, which go in `slots`, and its threads.
        # Those arrays are the operands', in their order, and then the outputs'.
        self.arguments: list[Any] = [
            pointer(c) if isinstance(c, np.ndarray) else c
            for c in map(self.constants.get, artifact.parameters)
        ]
        self.slots = [artifact.parameters.index(parameter) for parameter in self.places]
        self.index_types = {name: value.storage.index_type for name, value in values.items()}
        first = artifact.outputs[0]
        self.is_plain = (
            len(artifact.outputs) == 1
            and first.handed == first.layout
            and str(first.layout) == "dense"
            and bool(shapes[first.tensor])
        )

    def _blank(self, output: Result, values: Mapping[str, Value]) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and type of the array that the kernel writes for `output`."""
        if output.pattern is not None:
            source = values[output.pattern].storage
            tail = [
                self.shapes[output.tensor][slot.dimension]
                for slot in output.layout.slots[len(source.levels) :]
            ]
            return (source.values.size, *tail), np.dtype(output.dtype)
        if output.layout.is_dense:
            shape = tuple(self.shapes[output.tensor][dimension] for dimension in output.layout.dimensions)
            # NumPy refuses such a shape even if it is empty.
            if math.prod(filter(None, shape)) * np.dtype(output.dtype).itemsize >= 2**62:
                raise MemoryError(
                    f"{output.tensor} would be a dense array of shape {self.shapes[output.tensor]}"
                )
            return shape, np.dtype(output.dtype)
        return (2 * len(output.layout.slots) + 1, 2), np.dtype(np.int64)

    def blank(self, number: int) -> NDArray[Any]:
        """A new array for the kernel to write that output to."""
        shape, dtype = self.blanks[number]
        is_assembled = self.artifact.outputs[number].is_assembled
        return pool.shared().descriptors(shape[0]) if is_assembled else self.empty(shape, dtype)

    def run(self, arrays: Sequence[NDArray[Any]], threads: int) -> int:
        """`arrays` are those of the operands, and then one for each output."""
        arguments = self.arguments.copy()
        for slot, array in zip(self.slots, arrays, strict=True):
            arguments[slot] = from_buffer(BYTES, array)
        arguments[-1] = threads
        status: int = self.function(*arguments)
        return status

    def results(self, arrays: Sequence[NDArray[Any]]) -> dict[str, Storage]:
        return {
            output.tensor: self._storage(output, array, arrays)
            for output, array in zip(self.artifact.outputs, arrays[self.count :], strict=True)
        }

    def _storage(self, output: Result, written: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> Storage:
        layout, shape = output.layout, self.shapes[output.tensor]
        if output.pattern is not None:
            return self._on_pattern(output, output.pattern, written, arrays)
        if layout.is_dense:
            return Storage(layout, shape, ({},) * len(shape), written)
        assert isinstance(written, pool.Descriptors)
        *owned, values = written.taken([*[self.index_type] * (len(written) - 1), output.dtype])
        levels = tuple(
            {f: owned[2 * n + (f == "crd")] for f in slot.level.arrays} for n, slot in enumerate(layout.slots)
        )
        return Storage(layout, shape, levels, values, self.index_type)

    def _on_pattern(
        self, output: Result, owner: str, written: NDArray[Any], arrays: Sequence[NDArray[Any]]
    ) -> Storage:
        """It shares the owner's index arrays, until it is `handed` over."""
        levels = list[dict[str, Any]]()
        for number, slot in enumerate(output.layout.slots):
            fields: dict[str, Any] = {
                f: self.constants[Parameter("number", owner, number, f)] for f in slot.level.numbers
            }
            for parameter in (Parameter("array", owner, number, f) for f in slot.level.arrays):
                place = self.places.get(parameter)
                fields[parameter.field] = self.constants[parameter] if place is None else arrays[place]
            if "pos" in fields and (
                spare := len(fields["crd"]) - int(fields["pos"][-1])
            ):  # SciPy allows room past the end
                written = written.reshape(len(fields["crd"]), -1)[:-spare].copy()
                fields["crd"] = fields["crd"][:-spare]
            levels.append(fields)
        return Storage(
            output.layout,
            self.shapes[output.tensor],
            tuple(levels),
            written.reshape(-1),
            self.index_types[owner],
        )

    def handed(self, output: Result, storage: Storage) -> Any:
        """A result as the user gets it."""
        if output.pattern is not None:
            levels = (
                {f: self._owned(content, storage.index_type) for f, content in level.items()}
                for level in storage.levels
            )
            storage = replace(storage, levels=tuple(levels))
        return as_result(storage, output.handed, self.as_matrix)

    def _owned(self, field: Any, index_type: str) -> Any:
        if not isinstance(field, np.ndarray):
            return field
        copy = self.empty(field.shape, np.dtype(index_type))
        np.copyto(copy, field)
        return copy


def as_result(storage: Storage, layout: Format, as_matrix: bool) -> Any:
    """`storage` in `layout`, as the type that users get for that."""
    if (layout is not storage.format and layout != storage.format) or (
        storage.index_type == "int32"
        and storage.values.size > storages.NARROW_LIMIT
        and storage.format.is_sparse
    ):
        storage = pack(unpack(storage), layout, storage.index_type)
    if storage.format.is_dense:
        return dense_view(storage)[()] if not storage.shape else dense_view(storage)
    return as_scipy(storage, as_matrix) if scipy_format(storage) else Tensor(storage)


def contents(name: str, storage: Storage) -> Iterator[tuple[Parameter, Any]]:
    for level, fields in enumerate(storage.levels):
        for field, content in fields.items():
            yield (Parameter("number" if isinstance(content, int) else "array", name, level, field), content)
        yield Parameter("length", name, level), len(fields.get("crd", ()))
    yield Parameter("values", name), storage.values
