"""Operands and results on a GPU: CuPy's types as they are, and PyTorch's through DLPack."""

from importlib import import_module
from typing import Any

from sparsec.backends.cuda.driver import cupy
from sparsec.backends.exchange import Array, SparseArrays, from_torch, to_torch
from sparsec.errors import OperandError
from sparsec.ir import dtypes


def library_of(operand: Any) -> str:
    packages = {kind.__module__.partition(".")[0] for kind in type(operand).__mro__}
    if "torch" in packages:
        return "torch" if getattr(operand, "is_cuda", False) else ""
    return "cupy" if packages & {"cupy", "cupyx"} else ""


def unwrap(name: str, operand: Any) -> Array | SparseArrays:
    return _from_torch(name, operand) if library_of(operand) == "torch" else _from_cupy(name, operand)


def _from_cupy(name: str, operand: Any) -> Array | SparseArrays:
    if isinstance(operand, cupy().ndarray):
        return operand
    kind = getattr(operand, "format", None) if len(getattr(operand, "shape", ())) == 2 else None
    if kind == "coo":
        return SparseArrays(kind, operand.shape, operand.data, coords=[operand.row, operand.col])
    if kind in ("csr", "csc"):
        return SparseArrays(kind, operand.shape, operand.data, operand.indptr, operand.indices)
    advice = "pass a CuPy array, or a CSR, CSC or COO matrix"
    raise OperandError(f"{name} is a {type(operand).__name__}; {advice}")


def _from_torch(name: str, tensor: Any) -> Array | SparseArrays:
    kind = str(tensor.layout).rpartition("_")[2]
    if str(tensor.dtype).removeprefix("torch.") not in (*dtypes.SUPPORTED, "float16"):
        raise OperandError(f"{name} holds {tensor.dtype} values; cast it to float32")
    if kind.endswith("strided"):
        return _as_array(tensor)
    if kind == "coo" or (kind in ("csr", "csc", "bsr") and tensor.ndim == 2):
        return from_torch(tensor, _as_array)
    raise OperandError(f"{name} must be dense, COO, or one CSR, CSC or BSR matrix")


def _as_array(tensor: Any) -> Array:
    return cupy().from_dlpack(tensor.detach().resolve_neg())


def wrap(result: Array | SparseArrays, library: str, as_matrix: bool) -> Any:
    if library == "torch":
        as_tensor = import_module("torch").from_dlpack
        return to_torch(result, as_tensor) if isinstance(result, SparseArrays) else as_tensor(result)
    if not isinstance(result, SparseArrays):
        return result
    kind, data = result.format, result.data
    index_type = (result.coords[0] if kind == "coo" else result.indices).dtype
    if kind == "bsr" or len(result.shape) != 2 or index_type != "int32" or data.dtype.kind not in "bf":
        return None
    parts = (data, tuple(result.coords)) if kind == "coo" else (data, result.indices, result.indptr)
    types = vars(import_module("cupyx.scipy.sparse"))
    is_array = not as_matrix and f"{kind}_array" in types  # which older versions of CuPy lack
    return types[f"{kind}_array" if is_array else f"{kind}_matrix"](parts, shape=result.shape)
