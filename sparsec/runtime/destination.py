"""The `out=` option: checked before anything is written."""

import mmap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from sparsec.backends.artifact import Result
from sparsec.errors import OperandError
from sparsec.formats.storage import Storage
from sparsec.ir.formats import Format
from sparsec.runtime.launch import Launch
from sparsec.runtime.operands import adapt
from sparsec.runtime.tensor import dense_view


def destinations(out: Any, count: int) -> tuple[Any, ...]:
    """One destination or None for each output."""
    given = tuple(out) if isinstance(out, tuple | list) else (out,)
    if len(given) != count:
        raise OperandError(f"out= needs one array for each of the {count} outputs, not {len(given)}")
    for number, item in enumerate(given):
        is_sparse = sp.issparse(item) and getattr(item, "format", None) in ("csr", "csc", "coo", "bsr")
        if (
            item is not None
            and not is_sparse
            and (not isinstance(item, np.ndarray) or isinstance(item, np.ma.MaskedArray))
        ):
            raise OperandError(
                f"out= takes a NumPy array or an earlier sparse result, not a {type(item).__name__}"
            )
        if is_sparse and not isinstance(item.data, np.ndarray):
            raise OperandError(f"out= is corrupt: its data is a {type(item.data).__name__}, not an array")
        if number and item is not None and any(_overlap(item, earlier) for earlier in given[:number]):
            raise OperandError("two arrays of out= share memory, so one result would overwrite another")
    return given


def _written(out: Any) -> NDArray[Any]:
    array: NDArray[Any] = out if isinstance(out, np.ndarray) else out.data
    return array


def _overlap(out: Any, other: Any) -> bool:
    return other is not None and np.shares_memory(_written(out), _written(other))


def format_of(out: Any) -> Format | None:
    """The format of a sparse destination."""
    return None if isinstance(out, np.ndarray) else adapt("out", out).storage.format


def lend(launch: Launch, arrays: list[Any], outs: Mapping[str, Any]) -> None:
    """Add to `arrays` the one that the kernel is to write for each output."""
    for number, (output, blank) in enumerate(zip(launch.artifact.outputs, launch.blanks, strict=True)):
        out = outs[output.tensor]
        if out is not None:
            _check(out, output)
        # A call that finds an operand corrupt leaves `out` as it was.
        is_direct = not launch.artifact.checks_late and _writes_directly(out, blank, output, arrays)
        arrays.append(out if is_direct else launch.blank(number))


def deliver(
    launch: Launch, stored: Mapping[str, Storage], tensors: Sequence[str], outs: Sequence[Any]
) -> tuple[Any, ...]:
    """The results `tensors`, each in its destination if it has one. All are checked before any is written."""
    outputs = {output.tensor: output for output in launch.artifact.outputs}
    pairs = list(zip(tensors, outs or [None] * len(tensors), strict=True))
    for tensor, out in pairs:
        if sp.issparse(out):
            _check_pattern(out, stored[tensor])
    for tensor, out in pairs:
        if isinstance(out, np.ndarray):
            if stored[tensor].values is not out:
                np.copyto(out, dense_view(stored[tensor]))
        elif out is not None:
            np.copyto(out.data, stored[tensor].values.reshape(out.data.shape))
    return tuple(launch.handed(outputs[t], stored[t]) if out is None else out for t, out in pairs)


def _check(out: Any, output: Result) -> None:
    array = _written(out)
    if not array.flags.writeable:
        raise OperandError("out= is read-only")
    if _overlaps_itself(array):
        raise OperandError("out= is a broadcast or windowed view, whose elements share memory")
    if array.dtype.kind not in "biufc" or not np.can_cast(output.dtype, array.dtype):
        raise OperandError(
            f"{output.tensor} is {output.dtype}, which cannot safely be cast to the {array.dtype} of out="
        )
    if isinstance(out, np.ndarray) != output.handed.is_dense:
        raise OperandError(f"{output.tensor} is asked for as {output.handed}, which out= is not")


def _overlaps_itself(array: NDArray[Any]) -> bool:
    """Whether a stride is less than the smaller ones span, which no slice of an array has."""
    span = array.itemsize
    for stride, size in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if size > 1 and stride < span and array.size:
            return True
        span += stride * (size - 1)
    return False


def _writes_directly(
    out: Any, blank: tuple[tuple[int, ...], np.dtype[Any]], output: Result, others: Sequence[NDArray[Any]]
) -> bool:
    """Whether the kernel can write straight into `out`."""
    if type(out) is not np.ndarray or str(output.layout) != "dense" or (out.shape, out.dtype) != blank:
        return False
    return (
        out.flags.c_contiguous
        and out.flags.aligned
        and not any(np.may_share_memory(out, other) for other in others)
        and not _is_mapped(out)
    )


def _is_mapped(array: Any) -> bool:
    """Whether `array` lies in a file or in shared memory, which an operand may map at another address."""
    while isinstance(array, np.ndarray | memoryview):
        array = array.base if isinstance(array, np.ndarray) else array.obj
    return isinstance(array, mmap.mmap)


def _check_pattern(out: Any, result: Storage) -> None:
    held = adapt("out", out).storage
    same = held.format == result.format and all(
        np.array_equal(ours[field], theirs[field])
        for ours, theirs in zip(result.levels, held.levels, strict=True)
        for field in ours
    )
    if not same:
        raise OperandError(
            "out= is sparse, so it must have the result's pattern, as an earlier result on the "
            "same patterns has"
        )
