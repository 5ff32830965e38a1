"""Turns the storage that a kernel wrote into the object that the user gets."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from sparsec.backends.artifact import Result
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend, Launch
from sparsec.formats import storage as storages
from sparsec.formats.storage import Storage, pack, unpack
from sparsec.frozen import frozen
from sparsec.runtime.budget import room_for_copy
from sparsec.runtime.operands import Value, map_arrays, map_indices
from sparsec.runtime.tensor import ScipyMaker, as_object, dense_view, scipy_arrays, scipy_maker

Copy = Callable[[Array, str], Array]  # of an index array, in some type


@frozen(slots=True)
class ResultTypes:
    """What the types of a call's operands decide about those of its results."""

    as_matrix: bool  # `csr_matrix` and its like, in place of `csr_array`
    library: str  # on a GPU

    @staticmethod
    def of(operands: Collection[Value]) -> "ResultTypes":
        sparse = [value for value in operands if value.storage.format.is_sparse]
        library = "torch" if any(value.library == "torch" for value in operands) else "cupy"
        return ResultTypes(bool(sparse) and all(value.is_matrix for value in sparse), library)


@frozen(slots=True)
class Shortcut:
    """From the arrays of a call to its one result, where a kernel on the host writes that as SciPy holds it.

    It gives what `as_result` would, with all that is the same in each call worked out beforehand.
    """

    output: Result
    make: ScipyMaker
    fields: tuple[tuple[int, str], ...]  # the level and the role of each index array
    places: tuple[int, ...]  # of those, among the arrays that are passed or assembled; none if they are bound
    ends: int | None  # the place of the positions of the last level, if it is passed and has any

    @staticmethod
    def of(launch: Launch, types: ResultTypes) -> "Shortcut | None":
        output, *others = launch.artifact.outputs
        name, order, owner = output.layout.scipy_name, output.layout.order, output.pattern
        if others or name not in ("csr", "csc", "coo") or output.layout != output.handed:
            return None
        make = scipy_maker(name, types.as_matrix and order == 2)
        fields = tuple((n, "crd") for n in range(order)) if name == "coo" else ((1, "pos"), (1, "crd"))
        if owner is None:
            return Shortcut(output, make, fields, tuple(2 * n + (role == "crd") for n, role in fields), None)
        if bound := launch.spec.fixed.get(owner):
            return Shortcut(output, make, fields, (), None) if bound.checked else None
        passed = {(p.level, p.field): place for place, p in enumerate(launch.passed) if p.name == owner}
        if not passed.keys() >= set(fields):
            return None
        places = tuple(passed[field] for field in fields)
        return Shortcut(output, make, fields, places, passed.get((order - 1, "pos")))

    def result(self, launch: Launch, arrays: Sequence[Array], threads: int | None) -> Any:
        """None if the operand whose pattern it has holds unused room."""
        shape = launch.spec.shapes[self.output.tensor]
        if self.output.pattern is None:
            written = launch.taken(self.output, arrays[-1])
            return self.make(shape, [written[place] for place in self.places], written[-1])
        if not self.places:
            bound = launch.spec.fixed[self.output.pattern]
            copies = [
                launch.copy(bound.levels[n][role], bound.index_type, threads) for n, role in self.fields
            ]
            return self.make(shape, copies, arrays[-1])
        indices = [arrays[place] for place in self.places]
        if self.ends is not None and arrays[self.ends][-1] < len(indices[-1]):
            return None
        return self.make(shape, [launch.copy(array, array.dtype, threads) for array in indices], arrays[-1])


def as_result(storage: Storage, output: Result, types: ResultTypes, copy: Copy, backend: Backend) -> Any:
    """`output` as the user gets it. It stays on a GPU if the library of the operands has a type for it."""
    storage = unshared(storage, output, copy)
    if not backend.on_host:
        arrays = dense_view(storage) if storage.format.is_dense else scipy_arrays(storage)
        can_stay = output.handed == storage.format and arrays is not None
        if can_stay and (wrapped := backend.wrap(arrays, types.library, types.as_matrix)) is not None:
            return wrapped
        storage = map_arrays(storage, backend.download)
    result = as_object(as_asked(storage, output), types.as_matrix and backend.on_host)
    return result if storage.shape else result[()]


def unshared(storage: Storage, output: Result, copy: Copy) -> Storage:
    """With index arrays of its own, in place of those of the operand whose pattern it has."""
    if output.pattern is None:
        return storage
    return map_indices(storage, lambda array: copy(array, storage.index_type))


def as_asked(storage: Storage, output: Result) -> Storage:
    """In the format that the caller is to get."""
    layout = output.handed
    too_many = storage.index_type == "int32" and storage.values.size > storages.NARROW_LIMIT
    if (layout is storage.format or layout == storage.format) and not (too_many and layout.is_sparse):
        return storage
    with room_for_copy(output.tensor, storage.shape, layout):
        return pack(unpack(storage), layout, storage.index_type)
