"""What runs on a worker. A task holds text and options, never a kernel, so each worker builds its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise, product
from typing import Any

import numpy as np

from sparsec.errors import OperandError, ShapeError
from sparsec.formats import format as formats
from sparsec.formats.parser import Choice
from sparsec.formats.storage import Entries, pack
from sparsec.frozen import frozen
from sparsec.runtime.operands import Value, adapt, canonical, conversion, entries_of
from sparsec.runtime.options import Options
from sparsec.runtime.state import cached_state
from sparsec.runtime.tensor import as_object, dense_view


@frozen(slots=True)
class Recipe:
    """A program whose outputs are a tuple."""

    text: str
    options: Options
    operands: tuple[str, ...]
    origin: str | None = None  # a further operand: where the block starts along each cut
    scattered: str | None = None  # the output that has to be told its shape
    numbers: tuple[str, ...] = ()  # the operands that stand in subscripts where an index could

    def call(self, operands: Mapping[str, Any], **options: Any) -> Any:
        return cached_state(self.text, self.numbers, self.options).call(operands, options)


@frozen(slots=True)
class Window:
    """The part of the work that one task does."""

    starts: Mapping[str, int]  # of the indices that are cut
    sizes: Mapping[str, int]  # of all indices
    shape: tuple[int, ...]  # of the result

    def __str__(self) -> str:
        return ", ".join(f"{i} in [{start}, {start + self.sizes[i]})" for i, start in self.starts.items())


@frozen(slots=True)
class ChunkType:
    """The type that an operand's chunks must have, and the `dtype` and `format` to convert them to."""

    name: str
    declared: str  # the dtype
    is_sparse: bool | None  # None if either will do
    dtype: str
    format: Choice | None


def run_block(recipe: Recipe, threads: int, window: Window, *blocks: Any) -> Any:
    operands = dict(zip(recipe.operands, blocks, strict=True))
    if recipe.origin is not None:
        operands[recipe.origin] = np.array(list(window.starts.values()), np.int64)
    shapes = {recipe.scattered: window.shape} if recipe.scattered else {}
    try:
        return recipe.call(operands, sizes=window.sizes, shapes=shapes, threads=threads)
    except OperandError as error:
        if not window.starts:
            raise
        raise OperandError(f"{error} (positions count from the start of the block with {window})") from None


def combine(recipe: Recipe, threads: int, left: Sequence[Any], right: Sequence[Any]) -> Any:
    return recipe.call(dict(zip(recipe.operands, (*left, *right), strict=True)), threads=threads)


def private_copy(name: str, value: Value, dtype: str, asked: Choice | None) -> Any:
    # Duplicates are added up before the cast, as a kernel would.
    held = canonical(name, value.storage, conversion(value, asked) or value.storage.format)
    with np.errstate(all="ignore"):
        return as_object(replace(held, values=held.values.astype(dtype, copy=False)))


def checked_chunk(expected: ChunkType, position: tuple[int, ...], shape: tuple[int, ...], chunk: Any) -> Any:
    """A chunk as the kernels take it. Dask does not hold chunks to what their array declares."""
    name = f"chunk {position} of {expected.name}"
    value = adapt(name, chunk)
    held, dtype = value.storage, value.storage.values.dtype.name
    if held.shape != shape:
        raise ShapeError(f"{name} has shape {held.shape}, but the Dask array's chunks say {shape}")
    if not np.can_cast(dtype, expected.declared):
        raise OperandError(f"{name} holds {dtype}, but the Dask array's dtype is {expected.declared}")
    if expected.is_sparse not in (None, held.format.is_sparse):
        kind, meta = ("dense", "numpy.empty(0)") if expected.is_sparse else ("sparse", "csr_array((0, 0))")
        raise OperandError(
            f"{name} is {kind}, which the Dask array does not declare; build that with a meta= of the same "
            f"kind, such as {meta}"
        )
    if value.dtype != expected.dtype or conversion(value, expected.format):
        return private_copy(name, value, expected.dtype, expected.format)
    return as_object(held) if held.checked else chunk


def split(name: str, edges: Sequence[Sequence[int]], block: Any) -> dict[tuple[int, ...], Any]:
    """The pieces of a block by position, from one pass over its entries. Explicit zeros stay stored."""
    held = adapt(name, block).storage
    positions = list(product(*(range(len(along) - 1) for along in edges)))
    bounds = list(product(*map(pairwise, edges)))
    if held.format.is_dense:
        array = dense_view(held)
        pieces = [np.ascontiguousarray(array[tuple(slice(*ends) for ends in box)]) for box in bounds]
        return dict(zip(positions, pieces, strict=True))
    entries = entries_of(name, held)
    owner = np.zeros(len(entries.values), np.int64)
    for along, coordinates in zip(edges, entries.coordinates, strict=True):
        owner = owner * (len(along) - 1) + np.searchsorted(along, coordinates, "right") - 1
    ends = np.cumsum(np.bincount(owner, minlength=len(positions)))
    # A format with padding would pad each piece anew, and so store other entries.
    layout = formats.compressed(range(len(edges)), True) if held.format.pads else held.format
    pieces = []
    for box, own in zip(bounds, np.split(np.argsort(owner, kind="stable"), ends[:-1]), strict=True):
        inside = [all_[own] - start for all_, (start, _) in zip(entries.coordinates, box, strict=True)]
        piece = Entries(tuple(stop - start for start, stop in box), inside, entries.values[own])
        pieces.append(as_object(pack(piece, layout, held.index_type)))
    return dict(zip(positions, pieces, strict=True))
