"""Reads the arguments of `evaluate` and `einsum`, for NumPy's arrays and torch's tensors alike."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import scipy.sparse as sp

from sparsec.cache import remembered
from sparsec.errors import NotationError, OperandError
from sparsec.ir import dtypes
from sparsec.ir.definitions import checked
from sparsec.runtime.budget import warn
from sparsec.runtime.operands import Value, adapt
from sparsec.runtime.options import CALL_OPTIONS, COMPILE_OPTIONS, Options, compile_options, split_keywords
from sparsec.runtime.signature import PROBES
from sparsec.runtime.state import KernelState, cached_state
from sparsec.runtime.variants import front_end

ShapeAndType = tuple[tuple[int, ...], np.dtype[Any]]

_OPTIONS = COMPILE_OPTIONS + CALL_OPTIONS
_SHAPED = frozenset(PROBES) - {
    bool,
    int,
    float,
    complex,
    Value,
}  # the types that have a `shape` and a `dtype`


def read_arguments(
    program: str, operands: Mapping[str, Any] | None, keywords: Mapping[str, Any]
) -> tuple[tuple[str, ...], dict[str, Any], dict[str, Any]]:
    """Of `evaluate(program, operands, **keywords)`: the names to parse with, the operands, the options."""
    if not isinstance(program, str):
        raise NotationError(f"the program must be a string, not {type(program).__name__}")
    names = [name for name in keywords if name not in _OPTIONS]
    names += operands if isinstance(operands, Mapping) else ()
    names += typed if isinstance(typed := keywords.get("dtypes"), Mapping) else ()
    passed = tuple(sorted({name for name in names if isinstance(name, str)}))
    definitions = keywords.get("definitions")
    # An operand that happens to be called "definitions" is an array, never a list of them.
    is_operand = hasattr(definitions, "shape") or isinstance(definitions, int | float | complex)
    parsed, _ = front_end(program, passed, checked(None if is_operand else definitions))
    for message in parsed.warnings:
        warn(message, UserWarning)
    return passed, *split_keywords(operands, keywords, parsed.inputs, _OPTIONS)


@lru_cache(maxsize=256)
def plain_state(program: str, *names: str) -> KernelState | None:
    """The kernel of `evaluate`, if `names` are just the operands of `program`, with no option among them."""
    if not set(names).isdisjoint(_OPTIONS):
        return None
    state = cached_state(program, tuple(sorted(name for name in names if isinstance(name, str))), Options())
    return (
        state
        if set(names) == set(state.names) and state.plain_count >= 0 and not state.family.program.warnings
        else None
    )


def read_einsum(
    subscripts: Any,
    operands: Sequence[Any],
    dtype: Any,
    format: str | None,
    schedule: Any,
    inspect: Callable[[str, Any], ShapeAndType | None],
    out: Any = None,
) -> tuple[KernelState, dict[str, Any]]:
    """The kernel for a call of `einsum`, and its operands by name.

    `inspect` is asked about the operands of other libraries. Those that it knows are left as they are.
    """
    if not isinstance(subscripts, str):
        from sparsec.frontend.einsum import from_sublists

        subscripts, operands = from_sublists((subscripts, *operands))
    if not operands:
        raise OperandError("einsum needs at least one operand")
    named, kinds = {}, []
    for number, operand in enumerate(operands):
        name = f"in{number}"
        # A SciPy matrix has no dtype if its data was replaced by something other than an array.
        own = getattr(operand, "dtype", None) if type(operand) in _SHAPED else None
        if own is not None and own.kind in "biufc":
            kind = operand.shape, own
        elif (known := inspect(name, operand)) is not None:
            kind = known
        else:
            value = adapt(name, operand)
            kind = value.storage.shape, value.storage.values.dtype
            operand = replace(value, dtype=kind[1].name)  # to `numpy.einsum`, a Python scalar is not weak
        named[name] = operand
        kinds.append(kind)
    options = None
    if dtype is None and out is not None:
        dtype = _widened_by(getattr(out, "dtype", None), {own for _, own in kinds})
    if dtype is not None or format is not None or schedule is not None:
        options = compile_options({"formats": {"out": format}, "schedule": schedule, "dtype": dtype})
    if schedule is not None or len(set(map(id, operands))) == len(operands):
        return _einsum_state(subscripts, tuple(kinds), options), named
    state = _einsum_state(subscripts, tuple(kinds), options, _firsts(operands))
    return state, {name: named[name] for name in state.names}


def _firsts(operands: Sequence[Any]) -> tuple[int, ...]:
    """Where each was first passed, if it is sparse. Under two names, a matrix would be merged with itself."""
    ids = list(map(id, operands))
    return tuple(ids.index(id(own)) if sp.issparse(own) else n for n, own in enumerate(operands))


def _widened_by(out: Any, operands: set[Any]) -> str | None:
    """The type `out`, if it is wider than the operands'. As in NumPy, the sums are then made in it."""
    is_other = isinstance(out, np.dtype) and operands != {out} and out.name in dtypes.SUPPORTED
    return out.name if is_other and all(np.can_cast(own, out) for own in operands) else None


@lru_cache(maxsize=256)
def _einsum_state(
    subscripts: str, kinds: tuple[ShapeAndType, ...], given: Options | None, firsts: tuple[int, ...] = ()
) -> KernelState:
    units = tuple(tuple(size == 1 for size in shape) for shape, _ in kinds)

    def translated() -> str:
        from sparsec.frontend.einsum import translate

        return translate(subscripts, units, firsts)

    # As in NumPy, all operands take one type before anything is multiplied.
    types = (np.float32 if own == np.float16 else own for _, own in kinds)
    options = given or Options()
    options = replace(options, dtype=options.dtype or np.result_type(*types).name)
    return cached_state(remembered(("einsum", subscripts, units, firsts), translated), (), options)
