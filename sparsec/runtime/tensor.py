"""`Tensor`: an immutable, checked tensor in any format. Also turns storage into SciPy's and NumPy's types."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.backends.exchange import SparseArrays
from sparsec.errors import FormatError
from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage, pack, unpack

# From a shape, the canonical index arrays in SciPy's order, and the values.
ScipyMaker = Callable[[tuple[int, ...], Sequence[Any], Any], Any]


class Tensor:
    """Made by `sparsec.tensor`, and returned for results in formats that SciPy lacks."""

    __slots__ = ("__weakref__", "_storage")  # a GPU keeps its copy for as long as this lives

    def __init__(self, storage: Storage) -> None:
        if not isinstance(storage, Storage):
            raise FormatError("make a Tensor with sparsec.tensor(obj, format)")
        for array in (storage.values, *(field for level in storage.levels for field in level.values())):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False
        self._storage = storage

    @property
    def shape(self) -> tuple[int, ...]:
        return self._storage.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._storage.values.dtype

    @property
    def nnz(self) -> int:
        """The number of stored entries. Explicit zeros count, and padding that is never read does not."""
        storage = self._storage
        return storage.values.size if storage.format.is_dense else len(unpack(storage).values)

    @property
    def format(self) -> str:
        return str(self._storage.format)

    def toarray(self) -> NDArray[Any]:
        """A new dense array."""
        if self._storage.format.is_dense:
            return dense_view(self._storage).copy()
        return densified(unpack(self._storage))

    def to_scipy(self) -> Any:
        """A new SciPy array: in this format if SciPy has it, else CSR, or COO at orders other than 2."""
        storage = self._storage
        if not self.shape:
            raise FormatError("SciPy has no sparse array of order 0; use toarray()")
        layout = storage.format if scipy_format(storage) else formats.usual(self.ndim)
        return as_scipy(pack(unpack(storage), layout, storage.index_type))

    def __storage__(self) -> Storage:
        """The inside, for the rest of sparsec."""
        return self._storage

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        raise TypeError("a Tensor is not densified implicitly; call toarray()")

    def __repr__(self) -> str:
        stored = f"{self.nnz} stored entries, format {self.format!r}"
        return f"<sparsec.Tensor of shape {self.shape}, {self.dtype}, {stored}>"


storage_of = Tensor.__storage__


def dense_view(storage: Storage) -> NDArray[Any]:
    """The values of dense storage, with the dimensions in the user's order."""
    order = storage.format.dimensions
    stored = storage.values.reshape([storage.shape[d] for d in order])
    return stored.transpose([order.index(dimension) for dimension in range(len(order))])


def densified(entries: Entries) -> NDArray[Any]:
    """A dense array of `entries`, which must be free of duplicates."""
    array = np.zeros(entries.shape, entries.values.dtype)
    # By their places, since NumPy takes one index array fewer than an array can have dimensions.
    places = sum(
        c * np.intp(s // array.itemsize) for c, s in zip(entries.coordinates, array.strides, strict=True)
    )
    array.reshape(-1)[places] = entries.values
    return array


def scipy_format(storage: Storage) -> str | None:
    """SciPy's name for the format of `storage`, if it can hold it as it is."""
    name, slots = storage.format.scipy_name, storage.format.slots
    if name == "bsr" and any(size % slot.block for size, slot in zip(storage.shape, slots[2:], strict=True)):
        return None
    return name


def scipy_arrays(storage: Storage) -> SparseArrays | None:
    """The arrays of `storage` under SciPy's names, if SciPy has its format."""
    name, shape, levels = scipy_format(storage), storage.shape, storage.levels
    if name is None:
        return None
    if name == "coo":
        return SparseArrays(name, shape, storage.values.reshape(-1), coords=tuple(f["crd"] for f in levels))
    data = storage.values.reshape(-1, *(slot.block for slot in storage.format.slots[2:]))
    return SparseArrays(name, shape, data, levels[1]["pos"], levels[1]["crd"])


def as_scipy(storage: Storage, as_matrix: bool = False) -> Any:
    """Wrap canonical storage without copying it, or checking it again."""
    arrays = scipy_arrays(storage)
    assert arrays is not None
    indices = arrays.coords if arrays.format == "coo" else (arrays.indptr, arrays.indices)
    return scipy_maker(arrays.format, as_matrix and len(storage.shape) == 2)(
        storage.shape, indices, arrays.data
    )


@cache
def scipy_maker(name: str, as_matrix: bool) -> ScipyMaker:
    """SciPy's constructors scan the indices to narrow them, which would cost as much as some kernels."""
    kind = getattr(sp, f"{name}_{'matrix' if as_matrix else 'array'}")
    empty = kind((1, 1))
    empty.has_canonical_format = True
    attributes = vars(empty)

    def make(shape: tuple[int, ...], indices: Sequence[Any], data: Any) -> Any:
        result = kind.__new__(kind)
        vars(result).update(attributes, _shape=shape, data=data)
        if name == "coo":
            result.coords = tuple(indices)
        else:
            result.indptr, result.indices = indices
        return result

    return make


def as_object(storage: Storage, as_matrix: bool = False) -> Any:
    """Canonical storage as an `ndarray`, else as a SciPy array, else as a `Tensor`. Nothing is copied."""
    if storage.format.is_dense:
        return dense_view(storage)
    return as_scipy(storage, as_matrix) if scipy_format(storage) else Tensor(storage)
