"""The functions that users call."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from sparsec.runtime import conventions, recipes  # noqa: F401 (`recipes` makes kernels and patterns picklable)
from sparsec.runtime.arguments import ShapeAndType, plain_state, read_arguments, read_einsum
from sparsec.runtime.kernel import Kernel
from sparsec.runtime.operands import LazyOperandError, adapt, is_lazy, make_tensor
from sparsec.runtime.options import DEFAULT_OPTIONS, compile_options
from sparsec.runtime.pattern import Pattern, structure_of_matrix
from sparsec.runtime.state import KernelState, cached_state
from sparsec.runtime.tensor import Tensor
from sparsec.runtime.variants import Family


def tensor(obj: Any, format: str | None = None) -> Tensor:
    """An immutable, checked copy of a NumPy or SciPy object, in `format` or else in its own."""
    return make_tensor(obj, format)


def pattern(matrix: Any) -> Pattern:
    """Where a SciPy sparse array has entries. After `kernel.bind(A=pattern(A))`, calls pass `A.data`."""
    return Pattern(structure_of_matrix("the pattern", matrix))


def compile(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Kernel:
    """Compile index notation, for example operands or for none.

    The options are `formats`, `dtype`, `dtypes`, `definitions`, `schedule`, `outputs` and `target`,
    and the `sizes`, `shapes` and `threads` that calls get by default. The C compiler runs at the
    first call.
    """
    passed, given, options = read_arguments(program, operands, keywords)
    family = Family(program, passed, compile_options(options))
    examples = {name: family.without_example(name) for name in family.program.inputs}
    examples |= KernelState(family).described(given)
    defaults = {name: options[name] for name in DEFAULT_OPTIONS if name in options}
    if hasattr(options.get("out"), "shape") and len(family.outputs) == 1:
        result = family.program.names[family.outputs[0]]
        defaults["shapes"] = {result: options["out"].shape, **(defaults.get("shapes") or {})}
    state = KernelState(family, examples, defaults=defaults)
    state.artifact()  # so that a mistake is reported here, not at the first call
    return Kernel(state)


def evaluate(program: str, operands: Mapping[str, Any] | None = None, /, **keywords: Any) -> Any:
    """Compile index notation, cache the kernel, and call it. It takes the options of `compile`, and `out`."""
    only = keywords if operands is None else None if keywords else operands
    if type(only) is dict and type(program) is str and (state := plain_state(program, *only)):
        try:
            return state.dispatcher.run(only, state.request, None)
        except LazyOperandError:
            pass
    passed, given, options = read_arguments(program, operands, keywords)
    return _call(cached_state(program, passed, compile_options(options)), given, options)


def einsum(
    subscripts: Any,
    *operands: Any,
    out: Any = None,
    dtype: Any = None,
    order: str | None = None,
    casting: str | None = None,
    format: str | None = None,
    schedule: Any = None,
    threads: int | None = None,
    optimize: Any = None,
) -> Any:
    """`numpy.einsum` on sparse and dense operands.

    `format` is the result's. `optimize` is accepted, and always on. Without `casting`, `dtype` casts any
    operand, and warns if that changes the kind of its values.
    """
    state, given = read_einsum(subscripts, operands, dtype, format, schedule, _inspect_lazy, out)
    if casting is not None:
        conventions.check_casts(given, dtype, out, casting)
    elif dtype is not None:
        conventions.warn_of_lossy_casts(given, state.family.options.dtype)
    layout = "K" if order is None else conventions.layout_of(order, given)
    if casting is not None and conventions.narrows(out, computed := state.family.options.dtype):
        common = np.result_type(computed, out.dtype) if dtype is None else computed
        wide = np.empty(out.shape, common)
        einsum(
            subscripts,
            *operands,
            out=wide,
            dtype=common,
            casting="unsafe",
            schedule=schedule,
            threads=threads,
        )
        return conventions.cast_into(out, wide)
    result = _call(state, given, {"threads": threads} if out is None else {"out": out, "threads": threads})
    if layout != "K" and out is None and type(result) is np.ndarray:
        return np.asarray(result, order=layout)
    return result


def _inspect_lazy(name: str, operand: Any) -> ShapeAndType | None:
    if not is_lazy(operand):
        return None
    adapt(name, np.empty(0, operand.dtype))  # refuses a type that is not supported
    return operand.shape, operand.dtype


def _call(state: KernelState, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """The result of a call, which is a lazy Dask array if an operand is one."""
    try:
        return state.call(operands, options)
    except LazyOperandError:
        pass  # Outside the handler, an error below is not chained to this one.
    from sparsec.interop.dask.lazy import lazy_result

    state.check_on_cpu("Dask")
    return lazy_result(state.family, operands, options)
