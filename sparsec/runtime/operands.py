"""Whatever a user passes becomes a `Value`: storage in some format, with what its type means for results."""

import copyreg
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.backends.c import threads
from sparsec.backends.c.sweeps import copy_if_canonical, sweeps_for
from sparsec.backends.exchange import Array, SparseArrays
from sparsec.backends.interface import Backend
from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.locality import localities
from sparsec.formats.parser import AnySparse, Choice, parse_choice, parse_format
from sparsec.formats.stacking import stacked
from sparsec.formats.statistics import statistics
from sparsec.formats.storage import Entries, Storage, in_order, pack, unpack
from sparsec.formats.sweeps import Sweeps
from sparsec.frozen import frozen
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.ir.variant import Locality
from sparsec.runtime.budget import room_for_copy
from sparsec.runtime.pydata import is_pydata, scipy_fields
from sparsec.runtime.readers import diagonals_in_place, read_dense, read_sparse
from sparsec.runtime.tensor import Tensor, dense_view, storage_of
from sparsec.runtime.validation import check_range, check_version, validate


@frozen(slots=True)
class Value:
    """An operand. Patterns that release 0.1.0 pickled list these fields, so their order is fixed."""

    storage: Storage
    dtype: str  # weak for a Python scalar
    heritable: bool = True  # a result subscripted like it may take its format
    is_matrix: bool = False  # one of SciPy's `*_matrix` types
    prepared: bool = False  # it is bound
    longest: tuple[int, ...] = ()  # of a prepared matrix, the most entries in a row and in a column
    full: tuple[int, ...] = ()  # and the dimensions in which no coordinate lacks an entry
    raw: bool = False  # its entries are known to be unsorted or repeated
    library: str = ""  # that it came from, if it came on a GPU
    diagonals: int = 0  # of SciPy's DIA that can be read in place, and of a prepared matrix that fills few
    localities: tuple[Locality, ...] = ()  # of a prepared operand, which is described several times
    blocks: tuple[int, ...] = ()  # of a prepared matrix that is made of full ones, their sides
    are_counts: bool = False  # of raw integers: they are positive, and their total fits their type
    is_symmetric: bool = False  # of a prepared matrix: by a sample, and where its halves would gain

    @property
    def is_diagonal(self) -> bool:
        """Whether it is a square DIA with no diagonal but the main one."""
        held = self.storage
        shifts = held.levels[1].get("shift") if len(held.levels) == 2 else None
        return shifts is not None and held.shape[0] == held.shape[1] and shifts.tolist() == [0]


Equal = Callable[[Array, Array], bool]  # of index arrays
Values = Mapping[str, Value]  # by the operand's name


class LazyOperandError(OperandError):
    """An operand is a Dask array. `einsum` and `evaluate` catch this, so other calls pay for no test."""


def is_lazy(operand: Any) -> bool:
    return isinstance(operand, getattr(sys.modules.get("dask.array"), "Array", ()))


def is_sparse_as_stored(operand: Any) -> bool:
    """Whether `operand` is a SciPy sparse array whose `data` a kernel uses as it lies."""
    return sp.issparse(operand) and getattr(operand, "format", None) in ("csr", "csc", "coo", "bsr")


def adapt(name: str, operand: Any, backend: Backend | None = None) -> Value:
    """`operand` as a `Value`. It lies on the host, or on the device of `backend`, where it then stays."""
    if isinstance(operand, Value):
        return operand
    if backend is not None and (library := backend.library_of(operand)):
        arrays = backend.unwrap(name, operand)
        storage = (read_sparse if isinstance(arrays, SparseArrays) else read_dense)(name, arrays, True)
        is_matrix = type(operand).__name__.endswith("_matrix")
        return Value(storage, dtypes.name_of(storage.values.dtype), is_matrix=is_matrix, library=library)
    if isinstance(operand, Tensor):
        return Value(storage_of(operand), dtypes.name_of(operand.dtype))
    if sp.issparse(operand) or isinstance(operand, SparseArrays):
        return _sparse(name, operand)
    if isinstance(operand, bool | int | float | complex) and not isinstance(operand, np.generic):
        dtype = dtypes.of_number(operand)
        if isinstance(operand, int) and not -(2**63) <= operand < 2**63:
            raise OperandError(
                f"{name} is {operand}, which does not fit in int64; pass a float or a NumPy scalar"
            )
        return Value(read_dense(name, np.array(operand, dtypes.strong(dtype))), str(dtype))
    if isinstance(operand, list | tuple) and _holds_matrices(operand):
        return _stacked(name, operand, has_compiler=backend is not None and backend.on_host)
    if is_pydata(operand):
        return _sparse(name, scipy_fields(name, operand)) if operand.ndim else adapt(name, operand.todense())
    if is_lazy(operand):
        raise LazyOperandError(
            f"{name} is a Dask array, which only einsum and evaluate take, and only as a whole operand; "
            "use one of those, or compute() it first"
        )
    if type(operand).__module__.startswith("cupy") or getattr(operand, "is_cuda", False):
        raise OperandError(f'{name} is on a GPU, where only operands for target="cuda" may be; copy it first')
    if not (isinstance(operand, list | tuple | range | memoryview) or hasattr(operand, "__array__")):
        advice = "pass a NumPy array, a SciPy sparse array, a Tensor or a scalar"
        raise OperandError(f"{name} is a {type(operand).__name__}; {advice}")
    storage = read_dense(name, operand)
    return Value(storage, dtypes.name_of(storage.values.dtype))


def _holds_matrices(items: Sequence[Any]) -> bool:
    """Whether any is sparse or lazy. One of each type tells, which spares a long list of numbers."""
    samples = dict(zip(map(type, items), items, strict=True)).values()
    return any(
        sp.issparse(item) or isinstance(item, Tensor) or is_pydata(item) or is_lazy(item) for item in samples
    )


def _sparse(name: str, matrix: Any) -> Value:
    storage = read_sparse(name, matrix)
    if matrix.format in ("lil", "dok"):
        storage = canonical(name, storage, formats.compressed(range(len(storage.shape)), True))
    heritable = matrix.format not in ("lil", "dok", "dia")
    value = Value(storage, dtypes.name_of(storage.values.dtype), heritable, isinstance(matrix, sp.spmatrix))
    is_in_place = matrix.format == "dia" and diagonals_in_place(matrix)
    return replace(value, diagonals=len(matrix.offsets)) if is_in_place else value


def _stacked(name: str, matrices: Any, has_compiler: bool) -> Value:
    """A list of matrices as one tensor of order 3."""
    parts = [adapt(f"{name}[{number}]", matrix) for number, matrix in enumerate(matrices)]
    shapes = list(dict.fromkeys(part.storage.shape for part in parts))
    if len(shapes) > 1 or len(shapes[0]) != 2:
        raise ShapeError(f"the matrices of {name} must have one shape, not {shapes}")
    sweeps = sweeps_for(*(part.storage for part in parts), has_compiler=has_compiler)
    held = [_with_entries(f"{name}[{number}]", part.storage, sweeps) for number, part in enumerate(parts)]
    storage = stacked(held, sweeps)
    return Value(storage, dtypes.name_of(storage.values.dtype), heritable=False)


def _with_entries(name: str, matrix: Storage, sweeps: Sweeps) -> Storage:
    """A matrix whose indices are in range, and which stores no zeros just for being dense."""
    if matrix.format == formats.CSR and sweeps.finds_canonical(matrix):
        return replace(matrix, checked=True)
    validate(name, matrix)
    return canonical(name, matrix, formats.csf(2)) if matrix.format.is_dense else matrix


def map_indices(storage: Storage, function: Callable[[Array], Array]) -> Storage:
    """`storage` with `function` applied to each of its index arrays."""
    levels = [{f: a if isinstance(a, int) else function(a) for f, a in v.items()} for v in storage.levels]
    return replace(storage, levels=tuple(levels))


def map_arrays(storage: Storage, function: Callable[[Array], Array]) -> Storage:
    """`storage` with `function` applied to each of its arrays."""
    return replace(map_indices(storage, function), values=function(storage.values))


def on_host(value: Value, backend: Backend) -> Storage:
    """The storage of `value`, downloaded if it lies on the device."""
    return map_arrays(value.storage, backend.download) if value.library else value.storage


def same_pattern(first: Storage, second: Storage, equal: Equal = np.array_equal) -> bool:
    return (first.format, first.shape) == (second.format, second.shape) and all(
        equal(ours[field], theirs[field])
        for ours, theirs in zip(first.levels, second.levels, strict=True)
        for field in ours
    )


def entries_of(name: str, storage: Storage) -> Entries:
    """What a tensor stores. Of a dense array, that is taken to be its nonzeros."""
    if storage.format.is_dense:
        array = dense_view(storage)
        return Entries(storage.shape, np.nonzero(array), array[array != 0])
    validate(name, storage)
    return unpack(storage)


def canonical(name: str, storage: Storage, layout: Format) -> Storage:
    """A private, checked copy in `layout`, sorted and free of duplicates. `storage` lies on the host."""
    with room_for_copy(name, storage.shape, layout):
        if storage.format.is_dense and layout.is_dense:
            values = dense_view(storage).transpose(layout.dimensions).copy(order="C")
            return Storage(layout, storage.shape, storage.levels, values)
        if layout != storage.format:
            return pack(entries_of(name, storage), layout, storage.index_type)
        if storage.checked:
            return map_arrays(storage, np.copy)
        validate(name, storage)
        return in_order(storage)


def packed(name: str, value: Value, layout: Format, backend: Backend) -> Value:
    """A private, canonical copy that needs no kernel of its own, and so no wait for one."""
    storage = on_host(value, backend)
    copy = copy_if_canonical(storage) if backend.on_host and layout == storage.format else None
    return replace(value, storage=copy or canonical(name, storage, layout), raw=False)


def conversion(value: Value, asked: Choice | None) -> Format | None:
    """The format to convert `value` to, unless it is as `asked`. Dense arrays suit in any order of axes."""
    held = value.storage.format
    if isinstance(asked, AnySparse):
        return None if held.is_sparse else asked.resolved()
    return None if asked is None or held == asked or (held.is_dense and asked.is_dense) else asked


def prepared(value: Value, has_compiler: bool = False) -> Value:
    """A canonical private copy as a bound operand, with the statistics that the scheduler wants of it."""
    held = value.storage
    if not held.format.is_sparse or len(held.shape) != 2:
        return replace(value, prepared=True, localities=localities(held))
    found = statistics(held, sweeps_for(held, has_compiler=has_compiler), threads.resolve(None))
    return replace(value, prepared=True, **vars(found))


def make_tensor(operand: Any, format: str | None) -> Tensor:
    storage = (value := adapt("the tensor", operand)).storage
    layout = storage.format if format is None else parse_choice(format, len(storage.shape), "the tensor")
    if isinstance(layout, AnySparse):
        layout = conversion(value, layout) or storage.format
    if isinstance(operand, Tensor) and layout == storage.format:
        return operand
    if format is None and layout.is_dense:
        layout = formats.dense(layout.order)
    return Tensor(canonical("the tensor", storage, layout))


def unpickled(name: str, format: str, entries: Entries, index_type: str = "int32") -> Storage:
    """Storage for the entries that a pickle held, which are checked first."""
    for dimension, size in enumerate(entries.shape):
        check_range(f"the pickled {name}", f"coords[{dimension}]", entries.coordinates[dimension], size)
    return pack(entries, parse_format(format, len(entries.shape), f"the pickled {name}"), index_type)


def restore_tensor(
    version: int, format: str, shape: tuple[int, ...], coordinates: list[Array], values: Array
) -> Tensor:
    """Pickles name this function, so its place and its arguments are fixed. They hold entries, not levels."""
    check_version("Tensor", version)
    if not shape:
        return make_tensor(values, None)
    return Tensor(unpickled("Tensor", format, Entries(shape, coordinates, values)))


def _reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    storage = storage_of(tensor)
    entries = unpack(storage) if tensor.shape else Entries((), [], storage.values)
    return restore_tensor, (1, tensor.format, tensor.shape, list(entries.coordinates), entries.values)


# Not `Tensor.__reduce__`, which would have to import this module.
copyreg.pickle(Tensor, _reduce_tensor)
