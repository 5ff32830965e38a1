"""The `out=` option: checked before anything is written."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from sparsec.backends.artifact import Result
from sparsec.backends.exchange import Array, SparseArrays
from sparsec.backends.interface import Backend, Launch
from sparsec.errors import OperandError
from sparsec.formats.storage import Entries, Storage, pack, unpack
from sparsec.frozen import frozen
from sparsec.runtime.operands import Equal, adapt, entries_of, is_sparse_as_stored, same_pattern
from sparsec.runtime.tensor import as_scipy, dense_view


@frozen(slots=True)
class Destination:
    """Where one result is to go."""

    given: Any
    shape: tuple[int, ...]
    array: Array  # that takes the values
    sparse: Storage | None = None  # all of `given`, if it is sparse

    @property
    def kind(self) -> Hashable:
        """Its part of a signature. A plain array's covers all of `_check`, which later calls can so skip."""
        return self.shape, self.sparse and self.sparse.format, self.is_plain and self.array.dtype

    @property
    def is_plain(self) -> bool:
        """Whether it is a NumPy array that is writeable, aligned and C-contiguous."""
        return self.given is self.array and type(self.array) is np.ndarray and self.array.flags.carray


def destinations(out: Any, count: int, backend: Backend) -> tuple[Destination | None, ...]:
    """What `out=` gives for each of `count` outputs."""
    if type(out) is np.ndarray and count == 1 and backend.on_host:  # as a solver passes in every step
        return (Destination(out, out.shape, out),)
    given = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(given) != count:
        raise OperandError(f"out= needs one array for each of the {count} outputs, not {len(given)}")
    found = tuple(None if item is None else _destination(item, backend) for item in given)
    for first, second in combinations(filter(None, found), 2):
        if backend.shares_memory(first.array, second.array):
            raise OperandError("two arrays of out= share memory, so one result would overwrite another")
    return found


def _destination(out: Any, backend: Backend) -> Destination:
    if not backend.on_host:
        if not backend.library_of(out) or isinstance(array := backend.unwrap("out=", out), SparseArrays):
            raise OperandError("on a GPU, out= takes one dense CuPy array or CUDA tensor for each output")
        return Destination(out, array.shape, array)
    if isinstance(out, np.ndarray) and not isinstance(out, np.ma.MaskedArray):
        return Destination(out, out.shape, np.asarray(out))
    if not is_sparse_as_stored(out):
        raise OperandError(
            f"out= takes a NumPy array or an earlier sparse result, not a {type(out).__name__}"
        )
    if not isinstance(out.data, np.ndarray):
        raise OperandError(f"out= is corrupt: its data is a {type(out.data).__name__}, not an array")
    return Destination(out, out.shape, out.data, adapt("out", out).storage)


def add_outputs(
    launch: Launch, arrays: list[Array], outs: Mapping[str, Destination | None], equal: Equal
) -> None:
    """Append to `arrays` what the kernel is to write: each destination itself where that is safe.

    None is, if a sparse one may yet be refused for its pattern.
    """
    given = [(out, output) for output in launch.artifact.outputs if (out := outs[output.tensor])]
    for out, output in given:
        _check(out, output)
    fitting = {output.tensor for out, output in given if _fits(out, output, launch, arrays, equal)}
    is_sure = all(output.tensor in fitting for out, output in given if out.sparse)
    for output, allocate in zip(launch.artifact.outputs, launch.allocators, strict=True):
        own = outs[output.tensor] if is_sure and output.tensor in fitting else None
        arrays.append(own.array if own and is_safe(own.array, launch, arrays) else allocate())


def _fits(out: Destination, output: Result, launch: Launch, arrays: Sequence[Array], equal: Equal) -> bool:
    """Whether the kernel writes `output` as `out` holds it. A sparse one needs a pattern that is known."""
    if out.sparse is None:
        return is_like_result(out.array, output, launch)
    known, values = launch.known_pattern(output, arrays), out.array
    if known is None or (values.size, values.dtype) != (known.values.size, np.dtype(output.dtype)):
        return False
    return values.flags.c_contiguous and same_pattern(out.sparse, known, equal)


def _check(out: Destination, output: Result) -> None:
    array = out.array
    if not getattr(array.flags, "writeable", True):  # CuPy's always are
        raise OperandError("out= is read-only")
    if _overlaps_itself(array):
        raise OperandError("out= is a broadcast or windowed view, whose elements share memory")
    if array.dtype.kind not in "biufc" or not np.can_cast(output.dtype, array.dtype):
        raise OperandError(
            f"{output.tensor} is {output.dtype}, which cannot safely be cast to the {array.dtype} of out="
        )
    if (out.sparse is None) != output.handed.is_dense:
        raise OperandError(f"{output.tensor} is asked for as {output.handed}, which out= is not")


def _overlaps_itself(array: Array) -> bool:
    """Whether a stride is less than the smaller ones span, which no slice of an array has."""
    span = array.dtype.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span and array.size:
            return True
        span += stride * (size - 1)
    return False


def is_like_result(array: Array, output: Result, launch: Launch) -> bool:
    """Whether the kernel writes `output` as just such an array."""
    is_alike = (array.shape, array.dtype) == (launch.spec.shapes[output.tensor], np.dtype(output.dtype))
    return is_alike and is_plain_array(output) and array.flags.c_contiguous


def is_safe(array: Array, launch: Launch, others: Sequence[Array]) -> bool:
    """Whether the kernel may write to it. A call that finds an operand corrupt leaves `out` as it was."""
    return not launch.artifact.checks_late and launch.can_write(array, others)


def is_plain_array(output: Result) -> bool:
    """Whether the kernel writes `output` as the C-contiguous array that the user gets."""
    layout, order = output.layout, output.layout.dimensions
    return layout.is_dense and output.handed == layout and order == tuple(range(len(order)))


def fill(pairs: Sequence[tuple[Destination, Storage]], backend: Backend, equal: Equal) -> None:
    """Copy results to their destinations, unless they lie there. All are checked before any is written."""
    apart = [(o, own) for o, own in pairs if not backend.shares_memory(o.array, own.values)]
    for out, result, grows in [(out, *_fitted(result, out.sparse, equal)) for out, result in apart]:
        if grows:  # into new arrays, since other matrices may share the old ones
            grown = as_scipy(replace(result, values=result.values.astype(out.array.dtype)))
            vars(out.given).update(vars(grown))
        else:
            out.array[...] = result.values.reshape(out.array.shape) if out.sparse else dense_view(result)
    for out, _ in pairs:
        if library := backend.library_of(out.given):
            backend.wrap(out.array, library, False)  # makes the library's stream wait for the kernel's


def _fitted(result: Storage, held: Storage | None, equal: Equal) -> tuple[Storage, bool]:
    """`result` with all the entries of the sparse destination `held`, and whether it has more.

    A bool result stores only True, so an earlier one on the same patterns may have other entries.
    """
    if held is None or same_pattern(held, result, equal):
        return result, False
    if result.values.dtype != bool or result.format != held.format:
        hint = "as an earlier result on the same patterns has"
        raise OperandError(f"out= is sparse, so it must have the result's pattern, {hint}")
    old, new = entries_of("out", held), unpack(result)
    coordinates = [np.concatenate(pair) for pair in zip(old.coordinates, new.coordinates, strict=True)]
    values = np.concatenate([np.zeros(len(old.values), bool), new.values])
    both = pack(Entries(held.shape, coordinates, values), held.format, held.index_type)
    return both, not same_pattern(both, held)
