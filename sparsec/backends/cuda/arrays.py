"""Operands and results on a GPU: CuPy's types as they are, and PyTorch's without a copy."""

from functools import cache, lru_cache
from importlib import import_module
from types import SimpleNamespace
from typing import Any

import numpy as np

from sparsec.backends.cuda import pytorch
from sparsec.backends.cuda.driver import cupy
from sparsec.backends.exchange import Array, SparseArrays, from_torch, layout_of, to_torch
from sparsec.errors import OperandError
from sparsec.formats.storage import NARROW_LIMIT
from sparsec.ir import dtypes

_TORCH_TYPES = frozenset(f"torch.{name}" for name in (*dtypes.SUPPORTED, "float16"))


@lru_cache(maxsize=64)
def _packages(kind: type) -> frozenset[str]:
    return frozenset(base.__module__.partition(".")[0] for base in kind.__mro__)


def library_of(operand: Any) -> str:
    kind: type = type(operand)
    if "torch" in (packages := _packages(kind)):
        return "torch" if getattr(operand, "is_cuda", False) else ""
    return "cupy" if "cupy" in packages or "cupyx" in packages else ""


def unwrap(name: str, operand: Any) -> Array | SparseArrays:
    return _from_torch(name, operand) if library_of(operand) == "torch" else _from_cupy(name, operand)


def _check_device(name: str, number: int) -> None:
    if number != (current := cupy().cuda.runtime.getDevice()):
        raise OperandError(
            f"{name} is on GPU {number}, but the call runs on the current device, GPU {current}; "
            f"move it, or call inside `with cupy.cuda.Device({number})`"
        )


def _from_cupy(name: str, operand: Any) -> Array | SparseArrays:
    if isinstance(operand, cupy().ndarray):
        _check_device(name, operand.device.id)
        return operand
    kind = getattr(operand, "format", None) if len(getattr(operand, "shape", ())) == 2 else None
    if kind not in ("coo", "csr", "csc"):
        advice = "pass a CuPy array, or a CSR, CSC or COO matrix"
        raise OperandError(f"{name} is a {type(operand).__name__}; {advice}")
    indices = [operand.row, operand.col] if kind == "coo" else [operand.indptr, operand.indices]
    for array in (operand.data, *indices):
        if not isinstance(array, cupy().ndarray):
            raise OperandError(f"{name} is corrupt: it holds a {type(array).__name__}, not a CuPy array")
        _check_device(name, array.device.id)
    if kind == "coo":
        return SparseArrays(kind, operand.shape, operand.data, coords=indices)
    return SparseArrays(kind, operand.shape, operand.data, *indices)


def _from_torch(name: str, tensor: Any) -> Array | SparseArrays:
    kind = layout_of(tensor)
    _check_device(name, tensor.device.index or 0)
    if str(tensor.dtype) not in _TORCH_TYPES:
        raise OperandError(f"{name} holds {tensor.dtype} values; cast it to float32")
    if kind == "strided":
        return pytorch.as_array(tensor)
    if kind == "coo" or (kind in ("csr", "csc", "bsr") and tensor.ndim == 2):
        return from_torch(tensor.detach(), pytorch.as_array)
    raise OperandError(f"{name} must be dense, COO, or one CSR, CSC or BSR matrix")


def wrap(result: Array | SparseArrays, library: str, as_matrix: bool) -> Any:
    if not isinstance(result, SparseArrays):
        return pytorch.as_tensor(result) if library == "torch" else result
    return to_torch(result, pytorch.as_tensor) if library == "torch" else _as_matrix(result, as_matrix)


def _as_matrix(result: SparseArrays, as_matrix: bool) -> Any:
    kind, data, sparse = result.format, result.data, import_module("cupyx.scipy.sparse")
    if kind == "bsr" or len(result.shape) != 2 or data.dtype.kind not in "bf":
        return None
    indices = result.coords if kind == "coo" else (result.indptr, result.indices)
    if indices[0].dtype != np.int32 and not _holds_wide_indices(sparse):
        if max(*result.shape, data.size) > NARROW_LIMIT:
            return None
        indices = [array.astype(np.int32) for array in indices]
    is_array = not as_matrix and hasattr(sparse, f"{kind}_array")  # which older versions of CuPy lack
    # Given the arrays, the constructors would wait for the GPU, to check and narrow the indices.
    matrix = getattr(sparse, f"{kind}_array" if is_array else f"{kind}_matrix")(
        result.shape, dtype=data.dtype
    )
    vars(matrix).update(zip(("row", "col") if kind == "coo" else ("indptr", "indices"), indices, strict=True))
    matrix.data = data
    return matrix


@cache
def _holds_wide_indices(sparse: Any) -> bool:
    """Older versions of CuPy take all indices for int32."""
    return bool(sparse.coo_matrix((1, 2**32), dtype=np.float32).col.dtype == np.int64)


def overlaps(first: Array, second: Array) -> bool:
    """Of contiguous arrays. CuPy's own test compares allocations, and a DLPack view counts as one."""
    start, other = first.data.ptr, second.data.ptr
    return bool(max(start, other) < min(start + first.nbytes, other + second.nbytes))


def shares_memory(first: Array, second: Array) -> bool:
    """Of arrays with any strides. NumPy works that out from the addresses, and reads nothing."""

    def outline(array: Array) -> Any:
        fields = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
        return np.asarray(SimpleNamespace(__array_interface__={**fields, "data": (array.data.ptr, True)}))

    return bool(first.size and second.size and np.shares_memory(outline(first), outline(second)))
