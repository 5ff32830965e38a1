"""A call with Dask operands becomes a lazy Dask array. No chunk is touched here."""

import math
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from dask.base import tokenize

from sparsec.backends.c import threads
from sparsec.errors import FormatError, OperandError, ScheduleError, ShapeError
from sparsec.formats import format as formats
from sparsec.frozen import frozen
from sparsec.interop.dask import forms, refusals, tasks
from sparsec.interop.dask.arrays import array_of, with_final_keys
from sparsec.interop.dask.graph import TaskGraph
from sparsec.interop.dask.programs import programs_of
from sparsec.interop.dask.results import Kind
from sparsec.interop.dask.stages import Staging, stage
from sparsec.interop.dask.tiling import Tiling, edges_of
from sparsec.ir import algebra, dtypes
from sparsec.ir.notation.nodes import Reduce
from sparsec.ir.variant import Operand
from sparsec.runtime.operands import Value, adapt, conversion, is_lazy
from sparsec.runtime.options import Sizes, shapes_of, sizes_of
from sparsec.runtime.signature import probe_value
from sparsec.runtime.variants import Description, Family, shift_of


@frozen(slots=True)
class _Source:
    name: str
    given: Any
    example: Value  # the operand itself, or a Dask array's empty stand-in for its chunks
    tiling: Tiling  # once `dtype=` and `formats=` are applied
    shift: int | None  # its value, if it is added to a subscript


_Sources = Mapping[str, _Source]  # by tensor


def lazy_result(family: Family, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """The Dask array that a call of `family` with these operands and call options gives."""
    program = family.program
    statement = forms.with_windows_marked(refusals.only_statement(program), family.extents)
    if options.get("out") is not None:
        raise OperandError("out= cannot be used with Dask arrays, since the result is lazy; use its store()")
    # Dask runs a task on each core already.
    count = 1 if options.get("threads") is None else options["threads"]
    threads.resolve(count)
    sources = {tensor: _source(family, name, operands[name]) for name, tensor in program.inputs.items()}
    sizes, shapes = sizes_of(options.get("sizes")), shapes_of(options.get("shapes"))
    values = family.solve(_described(sources), sizes, shapes, complete=True)
    refusals.check_subscripts(statement, {tensor: s.tiling for tensor, s in sources.items()}, program.names)

    staging = _staging(family, sources, values)
    if family.options.schedule is not None and not staging.is_one_kernel:
        raise ScheduleError(
            "schedule= is for one kernel, but a reduction over several chunks splits this statement into "
            "more; leave the schedule out, or rechunk the reduced dimension to one chunk"
        )
    graph = TaskGraph(staging, program.names, count)
    either = _dense_or_sparse(family, sources, values, staging)
    for tensor, source in sources.items():
        _add_operand(graph, tensor, source, family, either_kind=tensor in either)
    result = _array(graph, family, sources)
    return (result,) * len(family.outputs) if family.returns_tuple else result


def _source(family: Family, name: str, given: Any) -> _Source:
    given = with_final_keys(given) if is_lazy(given) else given
    example = adapt(name, given._meta if is_lazy(given) else given)
    chunks = given.chunks if is_lazy(given) else [[size] for size in example.storage.shape]
    if any(math.isnan(length) for lengths in chunks for length in lengths):
        # Under query planning, Dask has no way to find them.
        method = "compute_chunk_sizes" if hasattr(given, "compute_chunk_sizes") else "compute"
        raise ShapeError(f"{name} has unknown chunk sizes; call {name}.{method}() first")
    layout = conversion(example, family.input_formats.get(name)) or example.storage.format
    cast = None if family.program.inputs[name] in family.program.index_tensors else family.options.dtype
    edges = tuple(edges_of(map(int, lengths)) for lengths in chunks)
    is_shift = family.program.inputs[name] in family.extents.shifts
    if is_shift and is_lazy(given):
        raise OperandError(f"{name} shifts a subscript, so extents follow from it; pass {name}.compute()")
    shift = shift_of(name, example) if is_shift else None
    return _Source(name, given, example, Tiling(cast or example.dtype, layout, edges), shift)


def _described(sources: _Sources) -> list[Description]:
    described = []
    for tensor, source in sources.items():
        example, layout = source.example, source.tiling.format
        heritable = example.heritable or layout != example.storage.format
        operand = Operand(tensor, example.dtype, layout, checked=True, heritable=heritable)
        described.append(Description(operand, source.tiling.shape, source.shift))
    return described


def _staging(family: Family, sources: _Sources, values: Sizes) -> Staging:
    """The stages of the call. Its result is typed as it would be in memory, in a format that Dask joins."""
    (output,) = family.artifact(family.variant(_described(sources), values, {})).outputs
    layout, order = output.handed, output.handed.order
    if not layout.is_dense and layout not in (formats.CSR, formats.CSC, formats.coo(order)):
        if output.tensor in family.result_formats:
            raise FormatError(
                f"Dask cannot join chunks in the format {layout}; ask for csr, csc, coo or dense"
            )
        layout = formats.usual(order)
    whole = tuple((0, values[symbol]) for symbol in family.extents.of_tensor[output.tensor])
    tilings = {tensor: source.tiling for tensor, source in sources.items()}
    extents = {variable: values[symbol] for variable, symbol in family.extents.of_index.items()}
    statement = forms.with_windows_marked(family.program.statements[0], family.extents)
    result = Tiling(output.dtype, layout, whole)
    return stage(forms.settled(statement, tilings, extents), tilings, extents, result)


def _dense_or_sparse(family: Family, sources: _Sources, values: Sizes, staging: Staging) -> set[str]:
    """The operands whose chunks may be dense or sparse, whatever their Dask array declares.

    Many arrays with sparse chunks declare dense ones. With one stage that is harmless, since its kernel
    adapts to each block, unless it is a `prod`, in which an absent factor affects other blocks too.
    Otherwise an operand qualifies if taking it for sparse gives the same stages.
    """
    first, *others = staging.stages
    value = first.statement.value
    if not others and not (isinstance(value, Reduce) and value.monoid.zero_annihilates):
        return set(sources)
    flipped: dict[str, _Source] = {}
    for tensor, source in sources.items():
        if is_lazy(source.given) and source.tiling.format.is_dense and (order := len(source.tiling.edges)):
            sparse = replace(source.tiling, format=formats.usual(order))
            trial = flipped | {tensor: replace(source, tiling=sparse)}
            other = _staging(family, {**sources, **trial}, values)
            if (other.stages, other.computed) == (staging.stages, staging.computed):
                flipped = trial
    return set(flipped)


def _add_operand(graph: TaskGraph, tensor: str, source: _Source, family: Family, either_kind: bool) -> None:
    asked, dtype, example = family.input_formats.get(source.name), source.tiling.dtype, source.example
    if is_lazy(source.given):
        is_sparse = None if either_kind or asked else example.storage.format.is_sparse
        expected = tasks.ChunkType(source.name, example.dtype, is_sparse, dtype, asked)
        graph.add_array(tensor, source.given, expected)
    elif dtype in dtypes.WEAK:
        graph.add_value(tensor, source.given, tokenize(dtype, repr(source.given)))
    else:
        # Later changes to the caller's array must not reach a result that is named by its contents.
        copy = tasks.private_copy(source.name, example, dtype, asked)
        arrays: list[Any] = []
        signature = probe_value(adapt(source.name, copy), arrays)
        graph.add_value(tensor, copy, tokenize(repr(signature), arrays))


def _array(graph: TaskGraph, family: Family, sources: _Sources) -> Any:
    staging, (target,) = graph.staging, set(family.outputs)
    *earlier, last = staging.stages
    for step in earlier:
        graph.add_stage(step, programs_of(step, staging, family.options, fix_format=True))
    result = staging.tilings[target]
    sparse = [source.example for source in sources.values() if source.tiling.format.is_sparse]
    kind = Kind(result.format, bool(sparse) and all(example.is_matrix for example in sparse))
    # Forcing a dense format would densify chunks that turn out sparse, or the old value of a scatter.
    is_free = result.format.is_dense and (not earlier or last.statement.combiner not in (None, algebra.SUM))
    is_fixed = target in family.result_formats or not is_free or last.statement.like is not None
    graph.add_stage(last, programs_of(last, staging, family.options, fix_format=is_fixed), kind)

    name, meta = graph.names[target], kind.meta(result.dtype)
    arrays = [source.given for source in sources.values() if is_lazy(source.given)]
    chunks = tuple(tuple(stop - start for start, stop in pairwise(edges)) for edges in result.edges)
    return array_of(graph.tasks, name, chunks, meta, arrays)
