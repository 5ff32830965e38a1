"""Makes one tensor of order 3 out of a list of matrices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from sparsec.formats.format import CSR, compressed, csf
from sparsec.formats.storage import Storage, in_order, index_type_for, pack, unpack
from sparsec.formats.sweeps import Sweeps
from sparsec.ir.formats import Indices, positions_of


def stacked(matrices: Sequence[Storage], sweeps: Sweeps) -> Storage:
    """With DCSR beneath its first level. The indices must be in range."""
    rows, ends, columns, values = zip(*map(_filled_rows, matrices), strict=True)
    shape, least = (len(matrices), *matrices[0].shape), max(matrix.index_type for matrix in matrices)
    kind = index_type_for(sum(map(len, values)), shape, least)

    def joined(arrays: Sequence[NDArray[Any]], dtype: DTypeLike = kind) -> NDArray[Any]:
        return np.concatenate(arrays, out=sweeps.empty(sum(map(len, arrays)), dtype))

    firsts, starts = (positions_of([*map(len, arrays)], kind) for arrays in (rows, values))
    positions = joined([starts[:1], *map(np.add, ends, starts)])
    levels = {"pos": firsts, "crd": joined(rows)}, {"pos": positions, "crd": joined(columns)}
    dtype = np.result_type(*{own.dtype for own in values})
    return Storage(compressed(range(3), dense_rows=True), shape, ({}, *levels), joined(values, dtype), kind)


def _filled_rows(matrix: Storage) -> tuple[Indices, Indices, Indices, NDArray[Any]]:
    """The rows that have entries, and where those end; and the columns and values in order, maybe shared."""
    if matrix.format != CSR:
        listed = pack(unpack(matrix), csf(2))
        return listed.levels[0]["crd"], listed.levels[1]["pos"][1:], listed.levels[1]["crd"], listed.values
    matrix = matrix if matrix.checked else in_order(matrix)
    pos = matrix.levels[1]["pos"]
    rows = np.flatnonzero(pos[1:] != pos[:-1])
    return rows, pos[1:].take(rows), matrix.levels[1]["crd"], matrix.values
