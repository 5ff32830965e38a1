"""Packs a list of edges in one sort, cheaply enough for a new graph in every step of training."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from sparsec.formats import format as formats
from sparsec.formats.storage import Entries, Storage, index_type_for, pack


def counted(shape: tuple[int, int], rows: NDArray[Any], columns: NDArray[Any], dtype: str) -> Storage:
    """The CSR matrix that holds how often each (row, column) occurs. The coordinates must be in range."""
    index_type, bits = index_type_for(len(rows), shape), shape[1].bit_length()
    if index_type != "int32":
        return pack(Entries(shape, [rows, columns], np.ones(len(rows), dtype)), formats.CSR, index_type)
    keys = sorted_keys([rows, columns], shape)
    keys, counts = _distinct(keys, dtype)
    pos = np.zeros(shape[0] + 1, np.int32)
    pos[1:] = np.bincount(rows if len(keys) == len(rows) else keys >> bits, minlength=shape[0]).cumsum()
    keys &= (1 << bits) - 1
    return Storage(formats.CSR, shape, ({}, {"pos": pos, "crd": keys.astype(np.int32, copy=False)}), counts)


def sorted_keys(coordinates: list[NDArray[Any]], shape: tuple[int, ...]) -> NDArray[Any]:
    """Each entry's coordinates as the bits of one number. NumPy sorts those with vector instructions."""
    widths = [extent.bit_length() for extent in shape]
    kind = np.int32 if sum(widths) < 32 else np.int64
    keys = coordinates[0].astype(kind)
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
