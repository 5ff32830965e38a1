"""`sparsec.pattern`: where a sparse operand has entries, without their values."""

import math
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from sparsec.backends.exchange import Array
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries, pack
from sparsec.frozen import frozen
from sparsec.runtime.calls import Request
from sparsec.runtime.dispatch import WORTH_COMPILING, Dispatcher
from sparsec.runtime.operands import Value, adapt, entries_of, is_sparse_as_stored, same_pattern
from sparsec.runtime.options import Options
from sparsec.runtime.tensor import Tensor, dense_view
from sparsec.runtime.variants import Family


@frozen(slots=True)
class Structure:
    """The inside of a `Pattern`."""

    operand: Value  # canonical, and all zeros
    slots: Array | None  # the position of each element of the user's `data`; None if it is its own
    shape: tuple[int, ...]  # of that `data`

    @staticmethod
    def of(operand: Value, slots: Array | None, shape: tuple[int, ...]) -> "Structure":
        """Drops the values of the canonical `operand`."""
        zeros = np.broadcast_to(np.zeros((), operand.dtype), operand.storage.values.size)
        return Structure(replace(operand, storage=replace(operand.storage, values=zeros)), slots, shape)

    def filled(self, name: str, values: Any, may_compile: bool) -> Value:
        """The operand that has this pattern and `values`, or the values of a matrix with this pattern."""
        storage = self.operand.storage
        if hasattr(type(values), "nnz") and not isinstance(values, Tensor):
            other = structure_of_matrix(name, values)
            slots: tuple[Any, Any] = self.slots, other.slots
            if not (same_pattern(storage, other.operand.storage) and np.array_equal(*slots)):
                raise OperandError(f"{name} does not have the pattern that is bound")
            values = values.data
        given = adapt(name, values).storage
        if given.shape not in (self.shape, (math.prod(self.shape),)):
            raise OperandError(
                f"the pattern of {name} is bound, so pass its values, an array of shape {self.shape}"
            )
        data = np.ascontiguousarray(dense_view(given)).reshape(-1)
        if self.slots is not None:
            data = _added_up(data[: len(self.slots)], self.slots, storage.values.size, may_compile)
        return replace(self.operand, storage=replace(storage, values=data), dtype=data.dtype.name)


def _added_up(values: Array, slots: Array, size: int, may_compile: bool) -> Array:
    """Each of `values` added to its slot. Sums that start from -0.0 keep the sign of a zero."""
    sums: Array = np.full(size, -0.0).astype(values.dtype, copy=False)
    if may_compile and len(slots) >= WORTH_COMPILING:
        return _adder().run({"sums": sums, "slots": slots, "values": values}, Request(), threads=1)
    np.add.at(sums, slots, values)
    return sums


@cache
def _adder() -> Dispatcher:
    family = Family("sums[slots[e]] += values[e]", ("slots", "sums", "values"), Options())
    return Dispatcher(family, bound={}, patterns=(), required={})


def structure_of_matrix(name: str, matrix: Any) -> Structure:
    if not is_sparse_as_stored(matrix):
        raise OperandError("pattern takes a SciPy sparse array in CSR, CSC, COO or BSR format")
    value = adapt(name, matrix)
    held = value.storage
    # Packing a 1 for each entry counts the duplicates at each position, which tells where each value goes.
    coordinates = entries_of(name, held).coordinates
    ones = np.ones(len(coordinates[0]), np.int64)
    counts = pack(Entries(held.shape, coordinates, ones), held.format, held.index_type)
    keys = [slot.coordinate(coordinates[slot.dimension]) for slot in held.format.slots]
    slots = np.empty(len(ones), counts.index_type)
    slots[np.lexsort(keys[::-1])] = np.repeat(np.arange(counts.values.size), counts.values)
    is_canonical = np.array_equal(slots, np.arange(held.values.size))
    return Structure.of(replace(value, storage=counts), None if is_canonical else slots, held.values.shape)


class Pattern:
    """Bind it in place of an operand. Calls then pass that operand's values, ordered as its `data` is."""

    __slots__ = ("_structure",)

    def __init__(self, structure: Structure) -> None:
        self._structure = structure

    def __setstate__(self, state: tuple[None, dict[str, Any]]) -> None:
        """Reads the pickles of release 0.1.0, which hold the attributes that the class had there."""
        value, count, slots, shape = (state[1][name] for name in ("_value", "_count", "_slots", "_shape"))
        storage = replace(value.storage, values=np.empty(count, bool))
        operand = Value(storage, value.dtype, value.heritable, value.is_matrix)
        self._structure = Structure.of(operand, slots, shape)

    def __structure__(self) -> Structure:
        """The inside, for the rest of sparsec."""
        return self._structure

    def __repr__(self) -> str:
        held = self._structure.operand.storage
        shape, count, layout = held.shape, held.values.size, str(held.format)
        return f"<sparsec pattern of shape {shape}, {count} entries, format {layout!r}>"


structure_of = Pattern.__structure__
