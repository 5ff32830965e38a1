"""Everyday lines, each in index notation and as a practised SciPy user would write it.

The parameters of a spelling name its operands, which `everyday` makes. Where the fastest spelling depends
on the input or its format, several are given.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

ROW, COLUMN = 0, 1
GROUPS = 64
SAME = "same"


@dataclass(frozen=True)
class Line:
    program: str
    spellings: tuple[Callable[..., Any], ...]
    result: str | None = None  # the format asked of C, where SAME is that of A
    shapes: Callable[[int, int], dict[str, tuple[int, ...]]] | None = None  # of a scatter, from that of A
    square: bool = False
    cancels: bool = False


def _line(program: str, *spellings: Callable[..., Any], **traits: Any) -> Line:
    return Line(program, spellings, **traits)


def _holding(A: Any, data: NDArray[Any]) -> Any:
    """Other values on the index arrays of `A`, which are not copied."""
    return type(A)((data, A.indices, A.indptr), A.shape)


def _at_entries(A: Any, vector: NDArray[Any], axis: int) -> NDArray[Any]:
    """The element of `vector` for the row, or the column, of each entry."""
    is_outer = axis == (ROW if A.format == "csr" else COLUMN)
    return vector.repeat(np.diff(A.indptr)) if is_outer else vector.take(A.indices)


def _row_sums(A: Any) -> Any:
    return A @ np.ones(A.shape[1], A.dtype)


def _column_sums(A: Any) -> Any:
    return np.ones(A.shape[0], A.dtype) @ A


def _rows_over(A: Any, divisors: NDArray[Any]) -> Any:
    return _holding(A, A.data / _at_entries(A, divisors, ROW))


def _pruned(A: Any, is_kept: NDArray[Any]) -> Any:
    C = type(A)((A.data * is_kept, A.indices.copy(), A.indptr.copy()), A.shape)
    C.eliminate_zeros()
    return C


def _row_counts(A: Any) -> Any:
    return np.diff(A.indptr) if A.format == "csr" else np.bincount(A.indices, minlength=A.shape[0])


def _row_maxima(A: Any) -> Any:
    """Of values that are not negative."""
    maxima = np.zeros(A.shape[0], A.dtype)
    if A.format == "csr":
        filled = np.flatnonzero(np.diff(A.indptr))
        maxima[filled] = np.maximum.reduceat(A.data, A.indptr[filled])
    else:
        np.maximum.at(maxima, A.indices, A.data)
    return maxima


def _indicator(g: NDArray[Any], A: Any) -> Any:
    """A row for each group, with a one for each of its members."""
    starts = np.arange(len(g) + 1, dtype=g.dtype)
    return sp.csc_array((np.ones(len(g), A.dtype), g, starts), (GROUPS, len(g))).asformat(A.format)


def _triangle(A: Any) -> Any:
    rows, columns = (np.arange(size, dtype=A.indices.dtype) for size in A.shape)
    return _pruned(A, _at_entries(A, columns, COLUMN) <= _at_entries(A, rows, ROW))


_COPY, _SPMV = "C[i,j] = {}[i,j]", "y[i] = {}[i,j] * x[j]"

LINES = {
    "times a scalar": _line("C[i,j] = 2.5 * A[i,j]", lambda A: _holding(A, 2.5 * A.data)),
    "scale rows": _line("C[i,j] = b[i] * A[i,j]", lambda A, b: _holding(A, A.data * _at_entries(A, b, ROW))),
    "scale columns": _line(
        "C[i,j] = A[i,j] * x[j]", lambda A, x: _holding(A, A.data * _at_entries(A, x, COLUMN))
    ),
    "scale both sides": _line(
        "C[i,j] = b[i] * A[i,j] * x[j]",
        lambda A, b, x: _holding(A, _at_entries(A, b, ROW) * A.data * _at_entries(A, x, COLUMN)),
    ),
    "abs": _line("C[i,j] = abs(A[i,j])", lambda A: _holding(A, abs(A.data))),
    "square": _line("C[i,j] = A[i,j] ** 2", lambda A: _holding(A, A.data**2)),
    "sqrt": _line("C[i,j] = sqrt(A[i,j])", lambda A: _holding(A, np.sqrt(A.data))),
    "log1p": _line("C[i,j] = log1p(A[i,j])", lambda A: _holding(A, np.log1p(A.data))),
    "exp of entries": _line(
        "C[i,j] = exp(-A[i,j]) where stored(A[i,j])", lambda A: _holding(A, np.exp(-A.data))
    ),
    "clip": _line("C[i,j] = minimum(A[i,j], 1)", lambda A: _holding(A, np.minimum(A.data, 1))),
    "rows to sum 1": _line(
        "t[i] = sum(j, A[i,j]); C[i,j] = A[i,j] / t[i]", lambda A: _rows_over(A, _row_sums(A))
    ),
    "rows to length 1": _line(
        "t[i] = sqrt(sum(j, A[i,j] ** 2)); C[i,j] = A[i,j] / t[i]",
        lambda A: _rows_over(A, np.sqrt(_row_sums(_holding(A, A.data**2)))),
    ),
    "compare": _line("C[i,j] = A[i,j] > 1", lambda A: A > 1),
    "drop small entries": _line("C[i,j] = A[i,j] where A[i,j] > 1", lambda A: _pruned(A, A.data > 1)),
    "lower triangle": _line("C[i,j] = A[i,j] where j <= i", lambda A: sp.tril(A, format=A.format), _triangle),
    "A + B": _line("C[i,j] = A[i,j] + B[i,j]", lambda A, B: A + B),
    "2 A - 3 B": _line(
        "C[i,j] = 2 * A[i,j] - 3 * B[i,j]",
        lambda A, B: _holding(A, 2 * A.data) - _holding(B, 3 * B.data),
        cancels=True,
    ),
    "A + A.T": _line("C[i,j] = A[i,j] + A[j,i]", lambda A: A + A.T, square=True),
    "elementwise product": _line("C[i,j] = A[i,j] * B[i,j]", lambda A, B: A.multiply(B)),
    "elementwise maximum": _line("C[i,j] = maximum(A[i,j], B[i,j])", lambda A, B: A.maximum(B)),
    "sparse @ sparse": _line("C[i,k] = A[i,j] * P[j,k]", lambda A, P: A @ P),
    "sparse @ dense": _line("Y[i,k] = A[i,j] * X[j,k]", lambda A, X: A @ X),
    "row sums": _line("y[i] = sum(j, A[i,j])", lambda A: A.sum(axis=1), _row_sums),
    "column sums": _line("y[j] = sum(i, A[i,j])", lambda A: A.sum(axis=0), _column_sums),
    "row maxima": _line("y[i] = max(j, A[i,j])", _row_maxima),
    "entries in each row": _line("y[i] = sum(j, stored(A[i,j]))", _row_counts),
    "total": _line("s = sum(i, j, A[i,j])", lambda A: A.data.sum()),
    "Frobenius norm": _line("s = sqrt(sum(i, j, A[i,j] ** 2))", lambda A: np.linalg.norm(A.data)),
    "diagonal": _line("y[i] = A[i,i]", lambda A: A.diagonal(), square=True),
    "transpose": _line("C[j,i] = A[i,j]", lambda A: A.T.asformat(A.format), result=SAME),
    "to COO": _line(_COPY.format("A"), lambda A: A.tocoo(copy=False), result="coo"),
    "COO to CSR": _line(_COPY.format("Coo"), lambda Coo: Coo.tocsr(), result="csr"),
    "shuffled COO to CSR": _line(_COPY.format("Shuffled"), lambda Shuffled: Shuffled.tocsr(), result="csr"),
    "select rows": _line("C[e,j] = A[rows[e],j]", lambda A, rows: A[rows]),
    "select columns": _line("C[i,e] = A[i,columns[e]]", lambda A, columns: A[:, columns]),
    "sum rows by group": _line(
        "C[g[i],j] = A[i,j]",
        lambda A, g: _indicator(g, A) @ A,
        shapes=lambda _, n: {"C": (GROUPS, n)},
        result=SAME,
    ),
    "total by group": _line(
        "z[g[i]] = A[i,j]",
        lambda A, g: np.bincount(g, _row_sums(A), GROUPS),
        shapes=lambda *_: {"z": (GROUPS,)},
    ),
    "Kronecker product": _line(
        "C[2*i + k, 2*j + l] = A[i,j] * S[k,l]",
        lambda A, S: sp.kron(A, S, format=A.format),
        shapes=lambda m, n: {"C": (2 * m, 2 * n)},
        result=SAME,
    ),
    "CSR @ x": _line(_SPMV.format("Csr"), lambda Csr, x: Csr @ x),
    "CSC @ x": _line(_SPMV.format("Csc"), lambda Csc, x: Csc @ x),
    "COO @ x": _line(_SPMV.format("Coo"), lambda Coo, x: Coo @ x),
    "shuffled COO @ x": _line(_SPMV.format("Shuffled"), lambda Shuffled, x: Shuffled @ x),
    "DIA @ x": _line(_SPMV.format("Dia"), lambda Dia, x: Dia @ x),
    "residual": _line("r[i] = b[i] - A[i,j] * x[j]", lambda A, b, x: b - A @ x, cancels=True),
    "norm of the residual": _line(
        "s = sqrt(sum(i, (b[i] - sum(j, A[i,j] * x[j])) ** 2))", lambda A, b, x: np.linalg.norm(b - A @ x)
    ),
    "b @ A @ x": _line("s = b[i] * A[i,j] * x[j]", lambda A, b, x: b @ (A @ x)),
    "A.T @ A @ x": _line("y[k] = A[i,k] * A[i,j] * x[j]", lambda A, x: (A @ x) @ A),
    "R @ A @ P": _line(
        "C[k,l] = R[k,i] * A[i,j] * P[j,l]", lambda A, P, R: R @ (A @ P), lambda A, P, R: (R @ A) @ P
    ),
}
