"""What the runtime asks of a back end: to move arrays, and to launch an artifact on them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from sparsec.backends.artifact import Artifact, Result
from sparsec.backends.exchange import Array, SparseArrays
from sparsec.formats.storage import Storage
from sparsec.frozen import frozen
from sparsec.ir.abi import Parameter
from sparsec.ir.target import Target
from sparsec.ir.variant import Variant

Run = Callable[[Sequence[Array], int | None], int]  # from a call's arrays and `threads=` to a `Status`


@frozen(slots=True)
class LaunchSpec:
    """What the calls of one signature have in common."""

    artifact: Artifact
    fixed: Mapping[str, Storage]  # the inputs that calls do not pass, already uploaded
    extents: Mapping[str, int]
    shapes: Mapping[str, tuple[int, ...]]  # of the outputs
    index_type: str  # of those that are assembled


def arguments_of(inputs: Mapping[str, Storage]) -> Iterator[tuple[Parameter, Any]]:
    """Each array and number of `inputs`, with the parameter that takes it."""
    for name, storage in inputs.items():
        for level, fields in enumerate(storage.levels):
            for field, content in fields.items():
                yield (
                    Parameter("number" if isinstance(content, int) else "array", name, level, field),
                    content,
                )
            yield Parameter("length", name, level), len(fields.get("crd", ()))
        yield Parameter("values", name), storage.values


def _sizes(inputs: Mapping[str, Storage]) -> list[int]:
    return [content if isinstance(content, int) else content.size for _, content in arguments_of(inputs)]


class Launch(ABC):
    """An artifact, ready to run on inputs of given sizes. No call changes it, so threads can share it.

    The `arrays` of a call are those of its inputs, in order, and then one for each output.
    """

    run: Run  # which each back end defines

    def __init__(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> None:
        """`inputs` are an example of those that calls pass. They are not kept."""
        self.spec, self.artifact, self._example = spec, spec.artifact, _sizes(inputs)
        outputs, every = spec.artifact.outputs, {**inputs, **spec.fixed}
        given = list(arguments_of(inputs))
        # The arguments that no call passes, but for its `size_arguments`.
        self.constants: dict[Parameter, Any] = dict(arguments_of(spec.fixed))
        self.constants.update(pair for pair in given if pair[0].kind == "number")
        # The parameter of each of the `arrays`.
        self.passed = [parameter for parameter, _ in given if parameter.is_pointer]
        self.passed += (Parameter("result" if o.is_assembled else "values", o.tensor) for o in outputs)
        self._index_types = {name: storage.index_type for name, storage in every.items()}
        self._checked = {name for name, storage in every.items() if storage.checked}
        self._size_parameters = [
            (place, parameter)
            for place, parameter in enumerate(spec.artifact.parameters)
            if parameter.kind == "extent" or (parameter.kind == "length" and parameter.name in inputs)
        ]
        self.is_resizable = not any(parameter.kind == "number" for parameter, _ in given)
        # For each output, a function that gives a new array for the kernel to write.
        self.allocators = [self._allocator(o, self.values_shape(o, inputs)) for o in outputs]

    def size_arguments(self, inputs: Mapping[str, Storage]) -> dict[int, int]:
        """The extents and the lengths of index arrays, by their places among the parameters."""
        extents = self.spec.extents
        return {
            place: extents[p.name]
            if p.kind == "extent"
            else len(inputs[p.name].levels[p.level].get("crd", ()))
            for place, p in self._size_parameters
        }

    def resized(self, spec: LaunchSpec, sparse: Mapping[str, Storage]) -> Self:
        """For calls that differ from its own only in their extents and in the sizes of `sparse` inputs."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), spec=spec)
        other.allocators = [self._allocator(o, other.values_shape(o, sparse)) for o in spec.artifact.outputs]
        return other

    @abstractmethod
    def can_write(self, out: Array, others: Sequence[Array]) -> bool:
        """Whether the kernel may write the user's contiguous array `out` while it uses `others`."""

    @abstractmethod
    def copy(self, array: Array, dtype: str, threads: int | None) -> Array:
        """A copy of an input's array, in the memory in which results lie."""

    def are_equal(self, given: Array, own: Array, threads: int | None) -> bool:
        """Whether a user's index array holds what one of the launch's does."""
        return np.array_equal(given, own)

    @abstractmethod
    def _allocator(self, output: Result, shape: tuple[int, ...]) -> Callable[[], Array]:
        """`shape` is that of the values of `output`, unless it is assembled."""

    def taken(self, output: Result, written: Array) -> list[Array]:
        """The arrays of an assembled output: `pos` and `crd` for each level, and then the values."""
        raise NotImplementedError("the compiler refuses to assemble results for this back end")

    def _assembled(self, output: Result, written: Array) -> Storage:
        *indices, values = self.taken(output, written)
        pairs = [{"pos": pos, "crd": crd} for pos, crd in zip(indices[::2], indices[1::2], strict=True)]
        layout, shape = output.layout, self.spec.shapes[output.tensor]
        levels = tuple({f: pairs[n][f] for f in slot.level.arrays} for n, slot in enumerate(layout.slots))
        return Storage(layout, shape, levels, values, self.spec.index_type)

    def fits(self, inputs: Mapping[str, Storage]) -> bool:
        """Whether `inputs` have the sizes of the example."""
        return _sizes(inputs) == self._example

    def values_shape(self, output: Result, inputs: Mapping[str, Storage]) -> tuple[int, ...]:
        shape, layout = self.spec.shapes[output.tensor], output.layout
        if output.pattern is not None:
            owner = self.spec.fixed.get(output.pattern) or inputs[output.pattern]
            return owner.values.size, *(shape[slot.dimension] for slot in layout.slots[len(owner.levels) :])
        # NumPy refuses such a shape even if it is empty.
        if layout.is_dense and math.prod(filter(None, shape)) * np.dtype(output.dtype).itemsize >= 2**62:
            raise MemoryError(f"{output.tensor} would be a dense array of shape {shape}")
        return tuple(map(shape.__getitem__, layout.dimensions))

    def results(self, arrays: Sequence[Array]) -> dict[str, Storage]:
        """The outputs after a run. One that has an input's pattern still shares its index arrays."""
        found, outputs = {}, self.artifact.outputs
        for output, written in zip(outputs, arrays[-len(outputs) :], strict=True):
            shape = self.spec.shapes[output.tensor]
            if output.pattern is not None:
                arguments = self.constants | dict(zip(self.passed, arrays, strict=True))
                found[output.tensor] = self._on_pattern(output, output.pattern, written, arguments)
            elif output.layout.is_dense:
                found[output.tensor] = Storage(output.layout, shape, ({},) * len(shape), written)
            else:
                found[output.tensor] = self._assembled(output, written)
        return found

    def known_pattern(self, output: Result, arrays: Sequence[Array]) -> Storage | None:
        """The checked input on whose pattern `output` will lie, given the `arrays` of the inputs alone."""
        if output.pattern is None or output.pattern not in self._checked:
            return None
        inputs = self.passed[: -len(self.artifact.outputs)]
        arguments = self.constants | dict(zip(inputs, arrays, strict=True))
        values = arguments[Parameter("values", output.pattern)]
        return self._on_pattern(output, output.pattern, values, arguments)

    def _on_pattern(
        self, output: Result, owner: str, values: Array, arguments: Mapping[Parameter, Any]
    ) -> Storage:
        levels = []
        for number, slot in enumerate(output.layout.slots):
            fields = {f: arguments[Parameter("number", owner, number, f)] for f in slot.level.numbers}
            fields |= {f: arguments[Parameter("array", owner, number, f)] for f in slot.level.arrays}
            # SciPy allows unused room past the last entry. Looking for it makes the host wait for a GPU.
            may_have_room = "pos" in fields and owner not in self._checked
            if may_have_room and (count := int(fields["pos"][-1])) < len(fields["crd"]):
                values = values.reshape(len(fields["crd"]), -1)[:count].copy()
                fields["crd"] = fields["crd"][:count]
            levels.append(fields)
        shape = self.spec.shapes[output.tensor]
        return Storage(output.layout, shape, tuple(levels), values.reshape(-1), self._index_types[owner])


class Backend(ABC):
    """Where kernels run. The methods that are not abstract suit a back end that uses the host's memory."""

    on_host = True

    @abstractmethod
    def target(self) -> Target:
        """The processor to compile for."""

    @abstractmethod
    def launch(self, spec: LaunchSpec, inputs: Mapping[str, Storage]) -> Launch:
        """Load the artifact of `spec`, for calls that pass the like of `inputs`."""

    def device(self) -> int:
        """The number of the device on which a call would now run."""
        return 0

    def warm_up(self, variant: Variant) -> None:  # noqa: B027 (a back end need not have any)
        """Begin to load what a launch of `variant` is likely to need, while the compiler is at work on it."""

    def begin_build(self, artifact: Artifact) -> bool:
        """Begin to build `artifact` in the background, and say whether a launch would have to wait for it."""
        return False

    def release_memory(self) -> None:  # noqa: B027 (a back end need not keep any)
        """Free what is kept for reuse, after a kernel has run out of memory."""

    def upload(self, array: Array) -> Array:
        return array

    def download(self, array: Array) -> Array:
        return array

    def shares_memory(self, first: Array, second: Array) -> bool:
        return np.shares_memory(first, second)

    def library_of(self, operand: Any) -> str:
        """The name of the package whose type `operand` has, if it lies on the device; else ""."""
        return ""

    def unwrap(self, name: str, operand: Any) -> Array | SparseArrays:
        """The memory of an operand that lies on the device, without a copy."""
        return operand

    def wrap(self, result: Array | SparseArrays, library: str, as_matrix: bool) -> Any:
        """The inverse of `unwrap`, or None if `library` has no type for `result`."""
        return None
