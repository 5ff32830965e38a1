"""Arrays on a GPU as operands and results: CuPy's as they are, and PyTorch's through DLPack."""

from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from sparsec import limits
from sparsec.cuda.driver import cupy
from sparsec.errors import OperandError
from sparsec.formats import format as formats
from sparsec.formats.storage import Storage
from sparsec.ir import dtypes
from sparsec.ir.formats import Format
from sparsec.runtime import operands
from sparsec.runtime.operands import Value
from sparsec.runtime.tensor import dense_view, scipy_format

_COMPRESSED = {"csr": formats.CSR, "csc": formats.CSC}


def library_of(operand: Any) -> str:
    """The package of an operand that lies on a GPU. Of any other, nothing."""
    if isinstance(operand, Value):
        return operand.library
    roots = {kind.__module__.partition(".")[0] for kind in type(operand).__mro__}
    if "torch" in roots:
        return "torch" if getattr(operand, "is_cuda", False) else ""
    return next(iter(roots & {"cupy", "cupyx"}), "")


def adapt(name: str, operand: Any) -> Value:
    """Storage whose arrays stay where they are, on the GPU or on the host."""
    library = library_of(operand)
    if isinstance(operand, Value) or not library:
        return operands.adapt(name, operand)
    storage = _from_torch(name, operand) if library == "torch" else _from_cupy(name, operand)
    is_matrix = type(operand).__name__.endswith("_matrix")
    return Value(storage, storage.values.dtype.name, is_matrix=is_matrix, library=library)


def _from_cupy(name: str, operand: Any) -> Storage:
    if isinstance(operand, cupy().ndarray):
        return _dense(name, operand)
    kind = getattr(operand, "format", None) if len(getattr(operand, "shape", ())) == 2 else None
    if kind == "coo":
        return _coordinates(name, operand.shape, [operand.row, operand.col], operand.data)
    if kind not in _COMPRESSED:
        raise OperandError(
            f"{name} is a {type(operand).__name__}; pass a CuPy array, or a CSR, CSC or COO matrix"
        )
    return _compressed(name, _COMPRESSED[kind], operand.shape, operand.indptr, operand.indices, operand.data)


def array_of(tensor: Any) -> Any:
    """The memory of a dense PyTorch tensor, as a CuPy array."""
    return cupy().from_dlpack(tensor.detach().resolve_neg())


def _from_torch(name: str, tensor: Any) -> Storage:
    kind, shape = str(tensor.layout).rpartition("_")[2], tuple(tensor.shape)
    if str(tensor.dtype).removeprefix("torch.") not in (*dtypes.SUPPORTED, "float16"):
        raise OperandError(f"{name} holds {tensor.dtype} values; cast it to float32")
    if kind.endswith("strided"):
        return _dense(name, array_of(tensor))
    if kind == "coo":
        return _coordinates(name, shape, list(array_of(tensor._indices())), array_of(tensor._values()))
    if kind not in ("csr", "csc", "bsr") or len(shape) != 2:
        raise OperandError(f"{name} must be dense, COO, or one CSR, CSC or BSR matrix")
    indices = (
        (tensor.ccol_indices(), tensor.row_indices())
        if kind == "csc"
        else (tensor.crow_indices(), tensor.col_indices())
    )
    pos, crd, values = map(array_of, (*indices, tensor.values()))
    return _compressed(
        name, _COMPRESSED.get(kind) or formats.bsr(*values.shape[1:3]), shape, pos, crd, values
    )


def _values(name: str, array: Any) -> Any:
    if array.dtype.name not in (*dtypes.SUPPORTED, "float16") or array.ndim > limits.ORDER:
        raise OperandError(
            f"{name} has the type {array.dtype} and {array.ndim} dimensions, which is not supported"
        )
    return array.astype(np.float32 if array.dtype == np.float16 else array.dtype, order="C", copy=False)


def _dense(name: str, array: Any) -> Storage:
    order = list(range(array.ndim))[:: -1 if array.flags.f_contiguous and not array.flags.c_contiguous else 1]
    values = _values(name, array.transpose(order))
    return Storage(formats.dense(array.ndim, order), array.shape, ({},) * array.ndim, values)


def _indices(name: str, arrays: list[Any]) -> list[Any]:
    if not all(array.ndim == 1 and array.dtype.kind in "iu" for array in arrays):
        raise OperandError(f"{name} is corrupt: its indices are not vectors of integers")
    width = np.int32 if all(np.can_cast(array.dtype, np.int32) for array in arrays) else np.int64
    return [array.astype(width, order="C", copy=False) for array in arrays]


def _compressed(name: str, layout: Format, shape: tuple[int, ...], pos: Any, crd: Any, data: Any) -> Storage:
    pos, crd = _indices(name, [pos, crd])
    levels = tuple({"pos": pos, "crd": crd} if slot.level.arrays else {} for slot in layout.slots)
    storage = Storage(
        layout, tuple(map(int, shape)), levels, _values(name, data), pos.dtype.name, checked=False
    )
    if len(pos) != storage.extents[0] + 1 or data.shape != (len(crd), *storage.extents[2:]):
        raise OperandError(
            f"{name} is corrupt: {len(pos)} positions, {len(crd)} indices and data of shape "
            f"{data.shape} do not "
            f"fit the shape {storage.shape}"
        )
    return storage


def _coordinates(name: str, shape: tuple[int, ...], coordinates: list[Any], data: Any) -> Storage:
    arrays = _indices(name, coordinates)
    if not shape or len(arrays) != len(shape) or any(array.shape != data.shape for array in arrays):
        raise OperandError(f"{name} is corrupt: its coordinates do not fit its data and the shape {shape}")
    levels = (
        {"pos": np.array([0, len(data)], arrays[0].dtype), "crd": arrays[0]},
        *({"crd": a} for a in arrays[1:]),
    )
    return Storage(
        formats.coo(len(shape)),
        tuple(map(int, shape)),
        levels,
        _values(name, data),
        arrays[0].dtype.name,
        checked=False,
    )


def _moved(storage: Storage, move: Any) -> Storage:
    levels = (
        {f: a if isinstance(a, int) else move(a) for f, a in fields.items()} for fields in storage.levels
    )
    return replace(storage, levels=tuple(levels), values=move(storage.values))


def on_device(value: Value) -> Value:
    return replace(value, storage=_moved(value.storage, cupy().asarray))


def on_host(value: Value) -> Value:
    return replace(value, storage=_moved(value.storage, cupy().asnumpy)) if value.library else value


def handed(storage: Storage, as_torch: bool, as_matrix: bool) -> Any:
    """A result in the library of the operands; or None, if that lacks its format."""
    kind, levels = scipy_format(storage), storage.levels
    if storage.format.is_dense:
        return import_module("torch").from_dlpack(dense_view(storage)) if as_torch else dense_view(storage)
    is_plain = kind != "bsr" and len(storage.shape) == 2 and storage.index_type == "int32"
    if kind is None or not (as_torch or (is_plain and storage.values.dtype.kind in "bf")):
        return None
    values = storage.values.reshape(-1, *storage.extents[2:] * (kind == "bsr"))
    indices = [level["crd"] for level in levels] if kind == "coo" else [levels[1]["pos"], levels[1]["crd"]]
    indices = [array.astype(storage.index_type) for array in indices]
    if not as_torch:
        parts = (values, tuple(indices)) if kind == "coo" else (values, indices[1], indices[0])
        types = vars(import_module("cupyx.scipy.sparse"))
        is_array = not as_matrix and f"{kind}_array" in types  # which older versions of CuPy lack
        return types[f"{kind}_array" if is_array else f"{kind}_matrix"](parts, shape=storage.shape)
    torch = import_module("torch")
    indices = [torch.from_dlpack(array) for array in indices]
    build = getattr(torch, f"sparse_{kind}_tensor")
    return build(
        *[torch.stack(indices)] if kind == "coo" else indices,
        torch.from_dlpack(values),
        storage.shape,
        check_invariants=False,
    )
