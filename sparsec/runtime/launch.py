"""One variant, made ready for operands of one signature: its arguments laid out and its results shaped."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.abi import ENTRY_POINT, Parameter
from sparsec.artifact import Artifact, Output
from sparsec.formats import storage as storages
from sparsec.formats.storage import Storage, pack, unpack
from sparsec.runtime import pool
from sparsec.runtime.loader import NULL, load, pointer
from sparsec.runtime.operands import Value
from sparsec.runtime.tensor import Tensor, as_scipy, dense_view, scipy_format


class Launch:
    """It holds no operand data, so it can be cached and shared among threads."""

    def __init__(
        self,
        artifact: Artifact,
        values: Mapping[str, Value],
        extents: Mapping[str, int],
        shapes: Mapping[str, tuple[int, ...]],
        index_type: str,
    ) -> None:
        """`values` are the operands by tensor, in the order in which their arrays will be passed."""
        self.artifact, self.extents, self.shapes, self.index_type = artifact, extents, shapes, index_type
        self.function = load(
            artifact.source,
            ENTRY_POINT,
            ["pointer" if p.is_pointer else "int64" for p in artifact.parameters],
        )
        sparse = [value for value in values.values() if value.storage.format.is_sparse]
        self.as_matrix = bool(sparse) and all(value.is_matrix for value in sparse)
        self.repacks = False  # an operand of each call has to be converted first
        self.places: dict[Parameter, int] = {}  # of each array among those of a call
        numbers: dict[Parameter, Any] = {
            Parameter("extent", symbol): size for symbol, size in extents.items()
        }
        for name, value in values.items():
            for level, fields in enumerate(value.storage.levels):
                for field, content in fields.items():
                    if isinstance(content, np.ndarray):
                        self.places[Parameter("array", name, level, field)] = len(self.places)
                    else:
                        numbers[Parameter("number", name, level, field)] = content
                numbers[Parameter("length", name, level)] = len(fields.get("crd", ()))
            self.places[Parameter("values", name)] = len(self.places)
        self.count = len(self.places)
        self.blanks = [self._blank(output, values) for output in artifact.outputs]
        for output in artifact.outputs:
            self.places[
                Parameter("values" if output.pattern or output.layout.is_dense else "result", output.tensor)
            ] = len(self.places)
        is_large = any(math.prod(shape) * dtype.itemsize >= pool.POOLED_BYTES for shape, dtype in self.blanks)
        self.empty: Callable[..., NDArray[Any]] = pool.shared().empty if is_large else np.empty
        self.copy: Callable[[NDArray[Any]], NDArray[Any]] = pool.shared().copy if is_large else np.copy
        if artifact.allocates:
            numbers[Parameter("allocator")] = pool.shared().allocator
        self.arguments = [numbers.get(parameter, NULL) for parameter in artifact.parameters]
        self.pointers = [
            (n, self.places[parameter])
            for n, parameter in enumerate(artifact.parameters)
            if parameter in self.places
        ]
        self.owners = {name: replace(v.storage, levels=(), values=np.empty(0)) for name, v in values.items()}
        first = artifact.outputs[0]
        self.is_plain = (
            len(artifact.outputs) == 1
            and first.handed == first.layout
            and str(first.layout) == "dense"
            and bool(shapes[first.tensor])
        )

    def _blank(self, output: Output, values: Mapping[str, Value]) -> tuple[tuple[int, ...], np.dtype[Any]]:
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
            if math.prod(shape) >= 2**58:
                raise MemoryError(
                    f"{output.tensor} would be a dense array of shape {self.shapes[output.tensor]}"
                )
            return shape, np.dtype(output.dtype)
        return (2 * len(output.layout.slots) + 1, 2), np.dtype(np.int64)

    def run(self, arrays: Sequence[NDArray[Any]], threads: int) -> int:
        """`arrays` are those of the operands, and then one for each output."""
        arguments = self.arguments.copy()
        for argument, place in self.pointers:
            arguments[argument] = pointer(arrays[place])
        arguments[-1] = threads
        return self.function(*arguments)

    def results(self, arrays: Sequence[NDArray[Any]]) -> list[Storage]:
        return [
            self._storage(output, array, arrays)
            for output, array in zip(self.artifact.outputs, arrays[self.count :], strict=True)
        ]

    def _storage(self, output: Output, written: NDArray[Any], arrays: Sequence[NDArray[Any]]) -> Storage:
        layout, shape = output.layout, self.shapes[output.tensor]
        if output.pattern is not None:
            return self._on_pattern(output, output.pattern, written, arrays)
        if layout.is_dense:
            return Storage(layout, shape, ({},) * len(shape), written)
        *indices, (address, count) = written.tolist()
        adopt = pool.shared().adopt
        owned = [adopt(at, length, self.index_type) for at, length in indices]
        levels = tuple(
            {f: owned[2 * n + (f == "crd")] for f in slot.level.arrays} for n, slot in enumerate(layout.slots)
        )
        return Storage(layout, shape, levels, adopt(address, count, output.dtype), self.index_type)

    def _on_pattern(
        self, output: Output, owner: str, written: NDArray[Any], arrays: Sequence[NDArray[Any]]
    ) -> Storage:
        source, levels = self.owners[owner], list[dict[str, Any]]()
        for number, slot in enumerate(output.layout.slots):
            fields: dict[str, Any] = {
                f: self.copy(arrays[self.places[Parameter("array", owner, number, f)]])
                for f in slot.level.arrays
            }
            fields |= {
                f: self.arguments[self.artifact.parameters.index(Parameter("number", owner, number, f))]
                for f in slot.level.numbers
            }
            if "pos" in fields and (
                spare := len(fields["crd"]) - int(fields["pos"][-1])
            ):  # SciPy allows room past the end
                written = written.reshape(len(fields["crd"]), -1)[:-spare].copy()
                fields["crd"] = fields["crd"][:-spare].copy()
            levels.append(fields)
        return Storage(
            output.layout, self.shapes[output.tensor], tuple(levels), written.reshape(-1), source.index_type
        )

    def handed(self, output: Output, storage: Storage) -> Any:
        """A result as the user gets it."""
        if output.handed != storage.format or (
            storage.index_type == "int32"
            and storage.values.size > storages.NARROW_LIMIT
            and storage.format.is_sparse
        ):
            storage = pack(unpack(storage), output.handed, storage.index_type)
        if storage.format.is_dense:
            return dense_view(storage)[()] if not storage.shape else dense_view(storage)
        return as_scipy(storage, self.as_matrix) if scipy_format(storage) else Tensor(storage)
