"""The functions that users call."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from sparsec.errors import NotationError, OperandError
from sparsec.runtime.dispatch import conformed
from sparsec.runtime.kernel import Kernel, dispatcher_of, merged
from sparsec.runtime.operands import LazyOperandError, Value, adapt, is_lazy, make_tensor
from sparsec.runtime.options import CALL_OPTIONS, COMPILE_OPTIONS, Options, compile_options, dtype_name
from sparsec.runtime.pattern import Pattern
from sparsec.runtime.signature import PROBES
from sparsec.runtime.tensor import Tensor
from sparsec.runtime.variants import Family, describe, front_end, remembered

_OPTIONS = COMPILE_OPTIONS + CALL_OPTIONS


def tensor(obj: Any, format: str | None = None) -> Tensor:
    """An immutable, checked copy of a NumPy or SciPy object, in `format` or else in its own."""
    return make_tensor(obj, format)


def pattern(matrix: Any) -> Pattern:
    """Where a SciPy sparse array has entries. After `kernel.bind(A=pattern(A))`, calls pass `A.data`."""
    return Pattern(matrix)


def _arguments(
    program: str, operands: Mapping[str, Any] | None, keywords: dict[str, Any]
) -> tuple[tuple[str, ...], dict[str, Any], dict[str, Any]]:
    """The names that the program is read with, the operands, and the options."""
    if not isinstance(program, str):
        raise NotationError(f"the program must be a string, not {type(program).__name__}")
    names = [
        *(operands if isinstance(operands, Mapping) else ()),
        *(name for name in keywords if name not in _OPTIONS),
    ]
    passed = tuple(sorted({name for name in names if isinstance(name, str)}))
    definitions = keywords.get("definitions")
    # An operand that happens to be called "definitions" is an array, never a list of them.
    is_option = not hasattr(definitions, "shape") and not isinstance(definitions, int | float | complex)
    options = compile_options({"definitions": definitions if is_option else None})
    return passed, *merged(
        operands, keywords, front_end(program, passed, options.definitions)[0].inputs, _OPTIONS
    )


def compile(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
    """Compile index notation, for example operands or for none.

    The options are `formats`, `dtype`, `dtypes`, `definitions`, `schedule`, `outputs` and `target`,
    and the `sizes`, `shapes` and `threads` that calls get by default. The C compiler runs at the
    first call.
    """
    passed, given, options = _arguments(program, operands, keywords)
    family = Family(program, passed, compile_options(options))
    examples = {name: family.without_example(name) for name in family.program.inputs}
    dispatcher = dispatcher_of(family)
    for name, operand in given.items():
        value, name_in_program = dispatcher.adapt(name, operand), family.program.inputs[name]
        value = dispatcher.on_host(value) if name in family.input_formats else value
        family.solve([describe(name_in_program, value)], {}, {}, complete=False)
        examples[name] = describe(name_in_program, conformed(name, value, family.input_formats.get(name)))
    defaults: dict[str, Any] = {
        name: options[name] for name in ("sizes", "shapes", "threads") if name in options
    }
    if hasattr(options.get("out"), "shape") and len(family.outputs) == 1:
        defaults["shapes"] = {
            family.program.names[family.outputs[0]]: options["out"].shape,
            **(defaults.get("shapes") or {}),
        }
    kernel = Kernel(family, examples, {}, defaults)
    kernel._artifact()
    return kernel


@lru_cache(maxsize=256)
def _cached(program: str, passed: tuple[str, ...], options: Options) -> Kernel:
    return Kernel(Family(program, passed, options), {}, {}, {})


def evaluate(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
    """Compile index notation, cache the kernel, and call it. It takes the options of `compile`, and `out`."""
    passed, given, options = _arguments(program, operands, keywords)
    kernel = _cached(program, passed, compile_options(options))
    try:
        return kernel._run(given, options)
    except LazyOperandError:
        pass
    return _by_blocks(kernel, given, options)


def _by_blocks(kernel: Kernel, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    from sparsec.interop.dask.lazy import lazy_result

    kernel._check_on_cpu("Dask")
    return lazy_result(kernel._family, operands, options)


@lru_cache(maxsize=256)
def _einsum_kernel(
    subscripts: str,
    kinds: tuple[tuple[tuple[int, ...], Any], ...],
    dtype: Any,
    format: str | None,
    schedule: str | None,
) -> Kernel:
    units = tuple(tuple(size == 1 for size in shape) for shape, _ in kinds)

    def translated() -> str:
        from sparsec.frontend.einsum import translate

        return translate(subscripts, units)

    # As in NumPy, all operands take one type before anything is multiplied.
    common = (
        dtype
        or np.result_type(*(np.promote_types(t, "float32") if t == np.float16 else t for _, t in kinds)).name
    )
    options = compile_options({"dtype": common, "formats": {"out": format}, "schedule": schedule})
    return _cached(remembered(("einsum", subscripts, units), translated), (), options)


def einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    format: str | None = None,
    schedule: Any = None,
    threads: int | None = None,
    optimize: Any = None,
) -> Any:
    """`numpy.einsum` on sparse and dense operands.

    `format` is the result's. `optimize` is accepted, and always on.
    """
    if not isinstance(subscripts, str):
        from sparsec.frontend.einsum import from_sublists

        subscripts, operands = from_sublists((subscripts, *operands))
    values, kinds = list(operands), []
    for number, operand in enumerate(operands):
        # A SciPy matrix has none if its data was replaced by something other than an array.
        own = getattr(operand, "dtype", None) if type(operand) in _SHAPED or is_lazy(operand) else None
        if own is not None and own.kind in "biufc":
            kinds.append((operand.shape, own))
        else:
            # Of a Dask array that gets here, the empty example shows what is wrong with its type.
            given = operand._meta if is_lazy(operand) else operand
            value = values[number] = _strong(adapt(f"in{number}", given))
            kinds.append((value.storage.shape, value.storage.values.dtype))
    if not operands:
        raise OperandError("einsum needs at least one operand")
    if dtype is not None or format is not None or schedule is not None:
        options = compile_options({"formats": {"out": format}, "schedule": schedule})
        dtype, schedule = None if dtype is None else dtype_name(dtype), options.schedule
    kernel = _einsum_kernel(subscripts, tuple(kinds), dtype, format, schedule)
    try:
        if out is None:
            return kernel._dispatch(values, kernel._request, kernel._key, threads)
        return kernel._run(dict(zip(kernel._names, values, strict=True)), {"out": out, "threads": threads})
    except LazyOperandError:
        pass
    return _by_blocks(kernel, dict(zip(kernel._names, values, strict=True)), {"out": out, "threads": threads})


def _strong(value: Value) -> Value:
    """`numpy.einsum` takes a Python scalar as an array, so it is not weak there."""
    return Value(value.storage, value.storage.values.dtype.name, value.heritable, value.is_matrix)


_SHAPED = frozenset(PROBES) - {float, Value}
