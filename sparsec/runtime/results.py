"""Turns the storage that a kernel wrote into the object that the user gets."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from sparsec.backends.artifact import Result
from sparsec.backends.exchange import Array
from sparsec.backends.interface import Backend
from sparsec.formats import storage as storages
from sparsec.formats.storage import Storage, pack, unpack
from sparsec.runtime.budget import room_for_copy
from sparsec.runtime.operands import Value, map_arrays, map_indices
from sparsec.runtime.tensor import as_object, dense_view, scipy_arrays


@dataclass(frozen=True, slots=True)
class ResultTypes:
    """What the types of a call's operands decide about those of its results."""

    as_matrix: bool  # `csr_matrix` and its like, in place of `csr_array`
    library: str  # on a GPU

    @staticmethod
    def of(operands: Collection[Value]) -> "ResultTypes":
        sparse = [value for value in operands if value.storage.format.is_sparse]
        library = "torch" if any(value.library == "torch" for value in operands) else "cupy"
        return ResultTypes(bool(sparse) and all(value.is_matrix for value in sparse), library)


def as_result(
    storage: Storage,
    output: Result,
    types: ResultTypes,
    copy: Callable[[Array, str], Array],
    backend: Backend,
) -> Any:
    """`output` in the format that was asked for, sharing no memory with an operand.

    It stays on a GPU if the library of the operands has a type for it.
    """
    layout, index_type = output.handed, storage.index_type
    if output.pattern is not None:
        storage = map_indices(storage, lambda array: copy(array, index_type))
    in_format = layout is storage.format or layout == storage.format
    if not backend.on_host:
        arrays = dense_view(storage) if storage.format.is_dense else scipy_arrays(storage)
        can_stay = in_format and arrays is not None
        if can_stay and (wrapped := backend.wrap(arrays, types.library, types.as_matrix)) is not None:
            return wrapped
        storage = map_arrays(storage, backend.download)
    too_many = index_type == "int32" and storage.values.size > storages.NARROW_LIMIT
    if not in_format or (too_many and layout.is_sparse):
        with room_for_copy(output.tensor, storage.shape, layout):
            storage = pack(unpack(storage), layout, index_type)
    result = as_object(storage, types.as_matrix and backend.on_host)
    return result if storage.shape else result[()]
