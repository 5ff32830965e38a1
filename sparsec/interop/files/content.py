"""What a file holds, a dense array or a list of entries, and the changes that keep its values."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.errors import OperandError
from sparsec.formats.storage import Entries, index_type_for
from sparsec.ir import dtypes
from sparsec.runtime.tensor import densified

Content = NDArray[Any] | Entries


def reshaped(content: Content, shape: tuple[int, ...]) -> Content:
    """`content` in `shape`, which differs from its own only in extents of 1, unless both are empty."""
    if content.shape == shape:
        return content
    if not isinstance(content, Entries):
        return content.reshape(shape)
    if not shape:
        return np.asarray(content.values.sum(dtype=content.values.dtype))
    kept = (indices for indices, size in zip(content.coordinates, content.shape, strict=True) if size != 1)
    zeros = np.zeros(len(content.values), np.int64)
    return Entries(shape, [zeros if size == 1 else next(kept, zeros) for size in shape], content.values)


def cast(values: NDArray[Any], dtype: str, place: str) -> NDArray[Any]:
    """`values` as `dtype`. Raises if that would change one, other than by rounding it to a float."""
    if values.dtype == dtype or dtype in dtypes.COMPLEX:
        return values.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        result = values.real.astype(dtype)
    changed = values.imag != 0 if dtype in dtypes.FLOATS else result != values
    if changed.any():
        raise OperandError(f"{place}: the value {values[changed][0]} cannot be read as {dtype}")
    return result


def retyped(content: Content, dtype: str, place: str) -> Content:
    if isinstance(content, Entries):
        return replace(content, values=cast(content.values, dtype, place))
    return cast(content, dtype, place)


def is_triangle(rows: NDArray[Any], columns: NDArray[Any]) -> bool:
    return bool((rows >= columns).all() or (rows <= columns).all())


def mirrored(values: NDArray[Any], symmetry: str, place: str) -> NDArray[Any]:
    """The values on the other side of the diagonal."""
    if symmetry != "skew-symmetric":
        return values.conj() if symmetry == "hermitian" else values
    if values.dtype.kind == "u" or (values.dtype.kind == "i" and (values == -(2**63)).any()):
        raise OperandError(f"{place}: the matrix is skew-symmetric, but int64 cannot negate all its values")
    return -values


def unfolded(triangle: Entries, symmetry: str, place: str) -> Entries:
    rows, columns = triangle.coordinates
    off = rows != columns
    values = np.concatenate([triangle.values, mirrored(triangle.values[off], symmetry, place)])
    return Entries(triangle.shape, [np.r_[rows, columns[off]], np.r_[columns, rows[off]]], values)


def as_coo(entries: Entries) -> Any:
    index_type = index_type_for(len(entries.values), entries.shape)
    coordinates: Any = tuple(indices.astype(index_type, copy=False) for indices in entries.coordinates)
    return sp.coo_array((entries.values, coordinates), entries.shape)


def as_dense(content: Content) -> NDArray[Any]:
    """`content` as an array. Its entries must be free of duplicates."""
    return densified(content) if isinstance(content, Entries) else content
