"""Packs a list of edges in one sort, cheaply enough for a new graph in every step of training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage, index_type_for, pack

BY_RELATION = formats.compressed(range(3), True)


def counted(shape: tuple[int, int], rows: NDArray[Any], columns: NDArray[Any], dtype: str) -> Storage:
    """The CSR matrix that holds how often each (row, column) occurs. The coordinates must be in range."""
    if not is_narrow(shape, len(rows)):
        return pack(Entries(shape, [rows, columns], np.ones(len(rows), dtype)), formats.CSR)
    bits = shape[1].bit_length()
    keys, counts = _distinct(_sorted_keys([rows, columns], shape), dtype)
    pos = np.zeros(shape[0] + 1, np.int32)
    pos[1:] = np.bincount(rows if len(keys) == len(rows) else keys >> bits, minlength=shape[0]).cumsum()
    return Storage(formats.CSR, shape, ({}, {"pos": pos, "crd": _lowest(keys, bits)}), counts)


def is_narrow(shape: tuple[int, ...], edges: int) -> bool:
    """Whether int32 indices do, and an entry's coordinates fit in one int64."""
    return index_type_for(edges, shape) == "int32" and sum(extent.bit_length() for extent in shape) < 64


def by_relation(
    shape: tuple[int, int, int], coordinates: list[NDArray[Any]], averages: bool, dtype: str
) -> Storage:
    """`counted` for a narrow `A[r,i,j]`. If it `averages`, the entries of each `A[r,i]` add up to one."""
    _, row_bits, bits = (extent.bit_length() for extent in shape)
    edges = _sorted_keys(coordinates, shape)
    keys, values = _distinct(edges, dtype)
    pairs = keys >> bits
    bounds = _runs(pairs)
    if averages:
        lengths = np.diff(bounds)
        degrees = lengths if len(keys) == len(edges) else np.diff(_runs(edges >> bits))
        values /= degrees.astype(dtype).repeat(lengths)
    pairs = pairs.take(bounds[:-1])
    starts = pairs.searchsorted(np.arange(shape[0] + 1, dtype=pairs.dtype) << row_bits)
    rows = {"pos": starts.astype(np.int32), "crd": _lowest(pairs, row_bits)}
    columns = {"pos": bounds.astype(np.int32), "crd": _lowest(keys, bits)}
    return Storage(BY_RELATION, shape, ({}, rows, columns), values)


def _lowest(keys: NDArray[Any], bits: int) -> NDArray[Any]:
    return np.asarray(keys & ((1 << bits) - 1), np.int32)


def _sorted_keys(coordinates: list[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
    """Each entry's coordinates as the bits of one number. NumPy sorts those with vector instructions."""
    widths = [extent.bit_length() for extent in shape]
    kind = np.int32 if sum(widths) < 32 else np.int64
    keys: NDArray[Any] = coordinates[0].astype(kind)
    for along, width in zip(coordinates[1:], widths[1:], strict=True):
        keys <<= width
        keys |= along.astype(kind, copy=False)
    keys.sort()
    return keys


def _distinct(keys: NDArray[Any], dtype: str) -> tuple[NDArray[Any], NDArray[Any]]:
    """Sorted keys once each, and how often they occur."""
    if not (keys[1:] == keys[:-1]).any():
        return keys, np.ones(len(keys), dtype)
    bounds = _runs(keys)
    return keys[bounds[:-1]], (bounds[1:] - bounds[:-1]).astype(dtype)


def _runs(keys: NDArray[Any]) -> NDArray[Any]:
    """Where each run of equal keys begins, and where the last one ends."""
    opens = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=opens[1:-1])
    return opens.nonzero()[0]
