"""Puts a call's numbers to the expenses of its kernel: to warn of dense work, and to say what did not fit."""

import inspect
import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from sparsec.backends.exchange import Array
from sparsec.errors import AllocationError, DenseWarning
from sparsec.formats.storage import Storage
from sparsec.frozen import frozen
from sparsec.ir.affine import Affine
from sparsec.ir.expenses import Expense, entries_symbol
from sparsec.ir.formats import Format

_MANY_POINTS = 10**9
_VASTLY = 100  # times what the operands hold
_LARGE_BYTES = 2**26  # a smaller array is not what a kernel ran out of memory for


@frozen(slots=True)
class Budget:
    expenses: Sequence[Expense]
    values: Mapping[str, int]  # of the symbols in their extents
    held: int  # the numbers in the caller's arrays, indices included
    spanned: int  # the same, if a dense array counts only along its longest dimension

    @staticmethod
    def of(
        expenses: Sequence[Expense],
        extents: Mapping[str, int],
        operands: Mapping[str, Storage],
        outs: Sequence[Array],
    ) -> "Budget":
        entries = {entries_symbol(tensor): storage.values.size for tensor, storage in operands.items()}
        written = sum(out.size for out in outs)
        sparse = sum(_numbers(storage) for storage in operands.values() if not storage.format.is_dense)
        dense = [storage.shape for storage in operands.values() if storage.format.is_dense]
        held, spanned = sum(map(math.prod, dense)), sum(max(shape, default=1) for shape in dense)
        return Budget(expenses, {**extents, **entries}, written + sparse + held, written + sparse + spanned)

    def resized(self, sizes: Mapping[str, int]) -> "Budget":
        return Budget(self.expenses, {**self.values, **sizes}, self.held, self.spanned)

    def may_warn(self) -> bool:
        """Whatever the operands hold."""
        return any(self._count(expense.extents) > _MANY_POINTS for expense in self.expenses)

    def warning(self) -> str | None:
        """What to say of the worst expense, if any is vastly more than the operands hold."""
        # A product of dense matrices is far more than they hold too, but not along sparse dimensions.
        vast = [
            expense
            for expense in self.expenses
            if self._count(expense.extents) > max(_MANY_POINTS, _VASTLY * self.held)
            and self._count(expense.suspects) > max(1, _VASTLY * self.spanned)
        ]
        if not vast:
            return None
        worst = max(vast, key=lambda expense: self._count(expense.suspects))
        if worst.kind == "work":
            spends = f"visits {' x '.join(f'{size:,}' for size in self._shape(worst.extents))} points"
        else:
            spends = f"allocates {self._array(worst)}"
        message = f"{worst.statement} {spends}, but its operands hold {self.held:,} numbers"
        return f"{message}: {worst.cause}; {worst.remedy}"

    def no_room_for_results(self) -> AllocationError:
        results = [expense for expense in self.expenses if expense.kind in ("result", "entries")]
        return self._no_room(max(results, key=self._bytes))

    def no_room_in_kernel(self) -> AllocationError:
        """A kernel does not tell which allocation failed, so this names the likeliest."""
        arrays = [expense for expense in self.expenses if expense.kind in ("temporary", "rows")]
        assembled = [expense for expense in self.expenses if expense.kind == "entries"]
        largest = max(arrays, key=self._bytes, default=None)
        is_large = largest is not None and self._bytes(largest) >= _LARGE_BYTES
        if largest and is_large and (not assembled or self._count(largest.extents) > self.held):
            return self._no_room(largest)
        if assembled:
            return self._no_room(assembled[-1])
        last = [expense for expense in self.expenses if expense.kind == "result"][-1]
        return AllocationError(
            f"there is not enough memory for the temporaries that {last.statement} needs; compute it in parts"
        )

    def _no_room(self, expense: Expense) -> AllocationError:
        what = f"{self._array(expense)}, in {expense.statement}"
        return AllocationError(f"there is not enough memory for {what}: {expense.cause}; {expense.remedy}")

    def _array(self, expense: Expense) -> str:
        shape = self._shape(expense.extents)
        if expense.kind == "entries":
            return f"the sparse result {expense.subject}, of shape {shape}"
        size = f"{self._bytes(expense):,} bytes"
        if expense.kind == "rows":
            return f"the {math.prod(shape):,} rows of {expense.subject}, which take {size}"
        return f"{expense.subject}, of shape {shape} and {size}"

    def _shape(self, extents: Iterable[Affine]) -> tuple[int, ...]:
        """What only the kernel knows, such as the number of its threads, counts as 1."""
        sums = (e.constant + sum(k * self.values.get(str(term), 1) for term, k in e.terms) for e in extents)
        return tuple(max(0, size) for size in sums)

    def _count(self, extents: Iterable[Affine]) -> int:
        return math.prod(self._shape(extents))

    def _bytes(self, expense: Expense) -> int:
        return self._count(expense.extents) * expense.itemsize


def _numbers(storage: Storage) -> int:
    indices = (field for level in storage.levels for field in level.values() if not isinstance(field, int))
    return int(storage.values.size + sum(array.size for array in indices))


def warn(message: str, category: type[Warning] = DenseWarning) -> None:
    """Give a warning at the line of the user's call. PyTorch may stand between that and sparsec."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("sparsec", "torch"):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, level)


@contextmanager
def room_for_copy(name: str, shape: tuple[int, ...], layout: Format) -> Iterator[None]:
    """Names the tensor whose conversion runs out of memory."""
    try:
        yield
    except MemoryError:
        raise AllocationError(
            f"there is not enough memory for {name}, of shape {shape}, in the format {layout}; "
            'the format "coo" takes memory only for its entries'
        ) from None
