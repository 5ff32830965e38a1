"""The formats that have names. Released pickles find `Format` and `Slot` through this module."""

from collections.abc import Iterable, Sequence
from functools import cache

from sparsec.formats.levels.compressed import Compressed
from sparsec.formats.levels.dense import Dense
from sparsec.formats.levels.diagonal import Diagonal
from sparsec.formats.levels.singleton import Singleton
from sparsec.ir.formats import Format, Slot

DENSE, COMPRESSED = Dense(), Compressed()


def dense(order: int, dimensions: Iterable[int] | None = None) -> Format:
    return Format.of([DENSE] * order, dimensions)


@cache  # each call that adapts a list of coordinates asks
def coo(order: int, dimensions: tuple[int, ...] | None = None) -> Format:
    if order < 2:
        return csf(order)
    between = [Singleton(unique=False)] * (order - 2)
    return Format.of([Compressed(unique=False), *between, Singleton()], dimensions)


def csf(order: int, dimensions: Iterable[int] | None = None) -> Format:
    return Format.of([COMPRESSED] * order, dimensions)


def bsr(rows: int, columns: int) -> Format:
    outer = Slot(DENSE, 0, "//", rows), Slot(COMPRESSED, 1, "//", columns)
    return Format((*outer, Slot(DENSE, 0, "%", rows), Slot(DENSE, 1, "%", columns)))


def compressed(dimensions: Sequence[int], dense_rows: bool) -> Format:
    """The format that sparsec picks for a copy or temporary stored in the order of `dimensions`."""
    first = DENSE if dense_rows and len(dimensions) > 1 else COMPRESSED
    return Format.of([first, *[COMPRESSED] * (len(dimensions) - 1)], dimensions)


def usual(order: int) -> Format:
    """The format of a sparse result that has no reason to have another."""
    return CSR if order == 2 else coo(order)


DIA = Format.of([DENSE, Diagonal()], (1, 0))
CSR, CSC = compressed((0, 1), True), compressed((1, 0), True)
