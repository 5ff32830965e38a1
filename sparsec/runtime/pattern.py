"""`sparsec.pattern`: where a sparse operand has entries, without their values."""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from sparsec.backends.exchange import Array
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries, Storage, pack
from sparsec.frozen import frozen
from sparsec.ir import dtypes
from sparsec.runtime.calls import Request
from sparsec.runtime.dispatch import Dispatcher
from sparsec.runtime.operands import Value, adapt, entries_of, is_sparse_as_stored, same_pattern
from sparsec.runtime.options import Options
from sparsec.runtime.tensor import Tensor, dense_view
from sparsec.runtime.unsorted import WORTH_COMPILING
from sparsec.runtime.validation import validate
from sparsec.runtime.variants import Family


@frozen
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

    @property
    def has_duplicates(self) -> bool:
        return self.slots is not None and len(self.slots) > self.operand.storage.values.size

    @cached_property
    def listed(self) -> Storage:
        """With the user's own index arrays: in their order, and with their duplicates."""
        held = self.operand.storage
        if self.slots is None:
            return held
        block = math.prod(slot.block for slot in held.format.slots if slot.part == "%")
        places = self.slots[::block] // block

        def moved(role: str, array: Array) -> Array:
            """The places of a segment lie below those of the next, so they can be bisected for its start."""
            return array[places] if role == "crd" else np.searchsorted(places, array).astype(array.dtype)

        levels = tuple({role: moved(role, array) for role, array in own.items()} for own in held.levels)
        return replace(held, levels=levels, checked=False)

    def data(self, name: str, values: Any) -> Array:
        """What a call passes, or the values of a matrix that has this pattern, as a flat array."""
        if hasattr(type(values), "nnz") and not isinstance(values, Tensor):
            if not same_pattern(self.listed, _without_room(given := _as_stored(name, values).storage)):
                validate(name, given)
                raise OperandError(f"{name} does not have the pattern that is bound")
            values = values.data
        is_ready = type(values) is np.ndarray and values.dtype == self.operand.dtype and values.flags.carray
        array = values if is_ready else np.ascontiguousarray(dense_view(adapt(name, values).storage))
        if array.shape not in (self.shape, (math.prod(self.shape),)):
            raise OperandError(
                f"the pattern of {name} is bound, so pass its values, an array of shape {self.shape}"
            )
        return array.reshape(-1)[: None if self.slots is None else len(self.slots)]

    def as_listed(self, data: Array) -> Value:
        """The operand as the user holds it."""
        return self._holding(self.listed, data)

    def in_order(self, data: Array, may_compile: bool) -> Value:
        held = self.operand.storage
        sums = data if self.slots is None else _added_up(data, self.slots, held.values.size, may_compile)
        return self._holding(held, sums)

    def _holding(self, held: Storage, values: Array) -> Value:
        storage = Storage(held.format, held.shape, held.levels, values, held.index_type, held.checked)
        return Value(storage, dtypes.name_of(values.dtype), self.operand.heritable, self.operand.is_matrix)


def _without_room(matrix: Storage) -> Storage:
    """Without the coordinates that lie unused past its last segment."""
    levels = ({**own, "crd": own["crd"][: own["pos"][-1]]} if "pos" in own else own for own in matrix.levels)
    return replace(matrix, levels=tuple(levels))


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
    return Dispatcher(family, bound={}, patterns={}, required={})


def _as_stored(name: str, matrix: Any) -> Value:
    if not is_sparse_as_stored(matrix):
        raise OperandError("pattern takes a SciPy sparse array in CSR, CSC, COO or BSR format")
    return adapt(name, matrix)


def structure_of_matrix(name: str, matrix: Any) -> Structure:
    held = (value := _as_stored(name, matrix)).storage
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
