"""The sparse inputs: generated patterns and files. Values are replaced, so that nothing cancels."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse as sp
from numpy.typing import DTypeLike, NDArray

ROW_LENGTH = 10
RELATIONS = 16


def values(*shape: int, dtype: DTypeLike = np.float32, seed: int = 0) -> NDArray[Any]:
    return np.random.default_rng(seed).uniform(0.5, 1.5, shape).astype(dtype)


def canonical(matrix: Any) -> sp.csr_array:
    """Sorted CSR without duplicates and with int32 indices, which every contender takes."""
    A = sp.csr_array(matrix)
    A.sum_duplicates()
    A.indices, A.indptr = sp.safely_cast_index_arrays(A, np.int32)
    return A


def _with_row_lengths(lengths: NDArray[Any], columns: int) -> sp.coo_array:
    i = np.repeat(np.arange(len(lengths)), lengths)
    j = np.random.default_rng(0).integers(columns, size=len(i))
    return sp.coo_array((np.ones(len(i)), (i, j)), (len(lengths), columns))


def _stencil(rows: int) -> sp.coo_array:
    """Nine points on a square grid."""
    side = max(2, isqrt(rows))
    line = sp.diags_array([1.0, 1.0, 1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kron(line, line, format="coo")


def _power_law(rows: int) -> sp.coo_array:
    weights = np.random.default_rng(1).permutation(np.arange(1, rows + 1) ** -0.75)
    return _with_row_lengths(np.rint(ROW_LENGTH * rows * weights / weights.sum()).astype(int), rows)


def _tall(rows: int) -> sp.coo_array:
    return _with_row_lengths(np.full(4 * rows, 3), max(1, rows // 100))


def _huge_row(rows: int) -> sp.coo_array:
    """One nearly full row among rows of a single entry."""
    lengths = np.ones(rows, int)
    lengths[rows // 2] = 4 * rows
    return _with_row_lengths(lengths, rows)


GENERATORS: dict[str, Callable[[int], sp.coo_array]] = {
    "stencil": _stencil,
    "power-law": _power_law,
    "tall": _tall,
    "huge-row": _huge_row,
}


@dataclass(frozen=True)
class Storage:
    format: str
    dtype: str
    index_type: str

    def holding(self, matrix: Any, format: str | None = None) -> Any:
        """A copy in these types, as CSR, CSC or COO."""
        A = matrix.asformat(format or self.format, copy=True)
        A.data = A.data.astype(self.dtype)  # the matrix's own `astype` would sort it
        if A.format == "coo":
            A.coords = tuple(indices.astype(self.index_type) for indices in A.coords)
        else:
            A.indices, A.indptr = A.indices.astype(self.index_type), A.indptr.astype(self.index_type)
        return A


@dataclass(frozen=True)
class Input:
    """A recipe, from which each process builds the same arrays."""

    name: str
    rows: int = 0
    file: Path | None = None
    copies: int = 1  # along the diagonal

    def tenfold(self) -> tuple["Input", "Input"]:
        """Two inputs like this one, of which the second has about ten times the entries."""
        if self.file is None:
            return replace(self, rows=max(1, self.rows // 10)), self
        return self, replace(self, copies=10)

    def _pattern(self) -> sp.coo_array:
        one = self._one_copy()
        if self.copies == 1:
            return one
        *relation, i, j = (np.tile(c, self.copies) for c in one.coords)
        *relations, rows, columns = one.shape
        copy = np.arange(self.copies).repeat(one.nnz)
        shape = *relations, self.copies * rows, self.copies * columns
        return sp.coo_array((np.ones(len(i)), (*relation, i + copy * rows, j + copy * columns)), shape)

    def _one_copy(self) -> sp.coo_array:
        """Of order 2, or of order 3 for a file of typed edges: [relation, target, source]."""
        if self.file is None:
            return GENERATORS[self.name](self.rows)
        if self.file.suffix != ".npz":
            return sp.coo_array(scipy.io.mmread(self.file))
        with np.load(self.file) as file:
            if "rel" not in file:
                return sp.coo_array(sp.load_npz(self.file))
            nodes, edges = int(file["num_nodes"]), (file["rel"], file["dst"], file["src"])
            return sp.coo_array((np.ones(len(edges[0])), edges), (int(file["num_relations"]), nodes, nodes))

    def matrix(self, dtype: DTypeLike = np.float64) -> sp.csr_array:
        pattern = self._pattern()
        A = canonical(sp.coo_array((np.ones(pattern.nnz), pattern.coords[-2:]), pattern.shape[-2:]))
        A.data = values(A.nnz, dtype=dtype)
        return A

    def typed_pattern(self) -> sp.coo_array:
        """Of order 3, with parallel edges kept. A matrix's entries get relations at random."""
        pattern = self._pattern()
        if pattern.ndim == 3:
            return pattern
        relation = np.random.default_rng(2).integers(RELATIONS, size=pattern.nnz)
        return sp.coo_array((pattern.data, (relation, *pattern.coords)), (RELATIONS, *pattern.shape))

    def relations(self) -> sp.coo_array:
        """A float32 tensor of order 3."""
        pattern = self.typed_pattern()
        coordinates = tuple(c.astype(np.int32) for c in pattern.coords)
        T = sp.coo_array((values(pattern.nnz), coordinates), pattern.shape)
        T.sum_duplicates()
        return T
