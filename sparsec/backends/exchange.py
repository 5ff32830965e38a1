"""The form in which sparse arrays pass between sparsec and other libraries, on the host or on a GPU."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from sparsec.frozen import frozen

Array = Any  # NumPy's or CuPy's


@frozen(slots=True)
class SparseArrays:
    """The attributes of a SciPy sparse array, unchecked. COO has `coords`, and the others the two before."""

    format: str  # "csr", "csc", "bsr" or "coo"
    shape: tuple[int, ...]
    data: Array
    indptr: Array = None
    indices: Array = None
    coords: Any = None


def layout_of(tensor: Any) -> str:
    """Of a torch tensor: "strided", or the name of a sparse format as SciPy has it."""
    return str(tensor.layout).removeprefix("torch.").removeprefix("sparse_")


def from_torch(tensor: Any, as_array: Callable[[Any], Array]) -> SparseArrays:
    """The arrays of a sparse torch tensor. `as_array` gives the array that shares a dense one's memory."""
    kind, shape = layout_of(tensor), tuple(tensor.shape)
    if kind == "coo":  # `values` and `indices` refuse a tensor that is not coalesced
        return SparseArrays(
            kind, shape, as_array(tensor._values()), coords=tuple(as_array(tensor._indices()))
        )
    if kind == "csc":
        indptr, indices = tensor.ccol_indices(), tensor.row_indices()
    else:
        indptr, indices = tensor.crow_indices(), tensor.col_indices()
    return SparseArrays(kind, shape, as_array(tensor.values()), as_array(indptr), as_array(indices))


def to_torch(matrix: Any, as_tensor: Callable[[Array], Any]) -> Any:
    """The sparse torch tensor over `SparseArrays` or a SciPy array, which are sorted and lack duplicates."""
    torch, values = import_module("torch"), as_tensor(matrix.data)
    build = getattr(torch, f"sparse_{matrix.format}_tensor")
    options = {"size": matrix.shape, "device": values.device, "check_invariants": False}
    if matrix.format == "coo":
        coords = torch.stack([*map(as_tensor, matrix.coords)]).long()
        return build(coords, values, is_coalesced=True, **options)
    return build(as_tensor(matrix.indptr), as_tensor(matrix.indices), values, **options)
