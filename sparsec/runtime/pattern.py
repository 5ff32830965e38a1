"""`sparsec.pattern`: where a sparse operand has entries, without their values."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.errors import OperandError
from sparsec.formats.storage import Entries, pack
from sparsec.runtime.operands import Value, adapt, entries_of
from sparsec.runtime.tensor import Tensor, dense_view


class Pattern:
    """Bind it in place of an operand. Calls then pass that operand's values, ordered as its `data` is."""

    __slots__ = ("_count", "_shape", "_slots", "_value")

    def __init__(self, matrix: Any, name: str = "the pattern") -> None:
        if not sp.issparse(matrix) or getattr(matrix, "format", None) not in ("csr", "csc", "coo", "bsr"):
            raise OperandError("pattern takes a SciPy sparse array in CSR, CSC, COO or BSR format")
        value = adapt(name, matrix)
        held = value.storage
        # Numbering the entries, and packing them once, tells where each value goes.
        entries = entries_of(name, replace(held, values=np.arange(held.values.size)))
        storage = pack(
            Entries(held.shape, entries.coordinates, np.ones(len(entries.values), np.int64)),
            held.format,
            held.index_type,
        )
        keys = [slot.coordinate(entries.coordinates[slot.dimension]) for slot in held.format.slots]
        slots = np.empty(len(entries.values), np.int64)
        slots[np.lexsort(keys[::-1])] = np.repeat(np.arange(storage.values.size), storage.values)
        is_canonical = np.array_equal(slots, np.arange(held.values.size))
        self._slots, self._count, self._shape = (
            None if is_canonical else slots,
            storage.values.size,
            held.values.shape,
        )
        self._value = replace(value, storage=replace(storage, values=np.empty(0, held.values.dtype)))

    @staticmethod
    def _of(value: Value, slots: Any, shape: tuple[int, ...]) -> "Pattern":
        """The pattern of the canonical `value`, for data of `shape` whose elements go to `slots`."""
        pattern, held = Pattern.__new__(Pattern), value.storage
        pattern._slots, pattern._count, pattern._shape = slots, held.values.size, shape
        pattern._value = replace(value, storage=replace(held, values=np.empty(0, held.values.dtype)))
        return pattern

    def _blank(self) -> Value:
        """An operand with this pattern."""
        return self._filled("the pattern", np.zeros(self._shape, self._value.dtype))

    def _filled(self, name: str, values: Any) -> Value:
        """The operand that has this pattern and `values`, or the values of a matrix with this pattern."""
        if hasattr(type(values), "nnz") and not isinstance(values, Tensor):
            self._check_same(name, Pattern(values, name))
            values = values.data
        given = adapt(name, values).storage
        if given.shape not in (self._shape, (math.prod(self._shape),)):
            raise OperandError(
                f"the pattern of {name} is bound, so pass its values, an array of shape {self._shape}"
            )
        data = np.ascontiguousarray(dense_view(given)).reshape(-1)
        if self._slots is not None:
            data, listed = np.full(self._count, -0.0).astype(data.dtype), data  # which keeps a zero's sign
            np.add.at(data, self._slots, listed[: len(self._slots)])
        return replace(self._value, storage=replace(self._value.storage, values=data), dtype=data.dtype.name)

    def _check_same(self, name: str, other: "Pattern") -> None:
        ours, theirs = self._value.storage, other._value.storage
        pairs: list[tuple[Any, Any]] = [(self._slots, other._slots)]
        pairs += ((a[f], b[f]) for a, b in zip(ours.levels, theirs.levels, strict=False) for f in a if f in b)
        if (ours.format, ours.shape) != (theirs.format, theirs.shape) or not all(
            np.array_equal(*pair) for pair in pairs
        ):
            raise OperandError(f"{name} does not have the pattern that is bound")

    def __repr__(self) -> str:
        return (
            f"<sparsec pattern of shape {self._value.storage.shape}, {self._count} entries, format "
            f"{str(self._value.storage.format)!r}>"
        )
