"""A call with Dask operands becomes a lazy Dask array. No chunk is touched here."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import dask.array as da
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from sparsec import dtypes
from sparsec.blockwise import refusals, tasks
from sparsec.blockwise.graph import Graph
from sparsec.blockwise.programs import programs_of
from sparsec.blockwise.results import Kind
from sparsec.blockwise.stages import Staging, stage, usual_format
from sparsec.blockwise.tiling import Tiling, edges_of
from sparsec.errors import FormatError, OperandError, ScheduleError, ShapeError
from sparsec.formats import format as formats
from sparsec.notation.nodes import Reduce
from sparsec.runtime import threads
from sparsec.runtime.dispatch import differs
from sparsec.runtime.operands import Value, adapt, is_lazy
from sparsec.runtime.options import shapes_of, sizes_of
from sparsec.runtime.signature import of_value
from sparsec.runtime.variants import Description, Family
from sparsec.variant import Operand


@dataclass(frozen=True, slots=True)
class _Source:
    name: str
    given: Any
    example: Value  # the operand itself, or a Dask array's empty stand-in for its chunks
    tiling: Tiling  # once `dtype=` and `formats=` are applied
    description: Description


def lazy_result(family: Family, operands: Mapping[str, Any], options: Mapping[str, Any]) -> Any:
    """`options` are those of a call."""
    program, statement = family.program, refusals.only_statement(family.program)
    if options.get("out") is not None:
        raise OperandError("out= cannot be used with Dask arrays, since the result is lazy; use its store()")
    # Dask runs a task on each core already.
    count = 1 if options.get("threads") is None else options["threads"]
    threads.resolve(count)
    sources = {tensor: _source(family, name, operands[name]) for name, tensor in program.inputs.items()}
    described = [source.description for source in sources.values()]
    values = family.solve(described, sizes_of(options.get("sizes")), shapes_of(options.get("shapes")), True)
    tilings = {tensor: source.tiling for tensor, source in sources.items()}
    refusals.check_subscripts(statement, tilings, program.names)

    extents = {variable: values[symbol] for variable, symbol in family.extents.of_index.items()}
    staging = stage(statement, tilings, extents, _whole_result(family, described, values))
    result = _array(family, sources, staging, count)
    return (result,) * len(family.outputs) if isinstance(family.options.outputs, tuple) else result


def _source(family: Family, name: str, given: Any) -> _Source:
    tensor, asked = family.program.inputs[name], family.input_formats.get(name)
    example = adapt(name, given._meta if is_lazy(given) else given)
    chunks = given.chunks if is_lazy(given) else [[size] for size in example.storage.shape]
    if any(math.isnan(length) for lengths in chunks for length in lengths):
        raise ShapeError(f"{name} has unknown chunk sizes; call {name}.compute_chunk_sizes() first")
    edges = tuple(edges_of(map(int, lengths)) for lengths in chunks)
    converts = asked is not None and differs(example, asked)
    layout = asked if asked and converts else example.storage.format
    cast = None if tensor in family.program.index_tensors else family.options.dtype
    tiling = Tiling(cast or example.dtype, layout, edges)
    operand = Operand(tensor, example.dtype, layout, checked=True, heritable=example.heritable or converts)
    return _Source(name, given, example, tiling, Description(operand, tiling.shape))


def _whole_result(family: Family, described: list[Description], values: Mapping[str, int]) -> Tiling:
    """What the call would give in memory, but in a format whose chunks Dask can join."""
    (output,) = family.artifact(family.variant(described, values, {})).outputs
    layout, order = output.handed, output.handed.order
    if not layout.is_dense and layout not in (formats.CSR, formats.CSC, formats.coo(order)):
        if output.tensor in family.result_formats:
            raise FormatError(
                f"Dask cannot join chunks in the format {layout}; ask for csr, csc, coo or dense"
            )
        layout = usual_format(order)
    return Tiling(
        output.dtype, layout, tuple((0, values[s]) for s in family.extents.of_tensor[output.tensor])
    )


def _kind(result: Tiling, sources: Mapping[str, _Source]) -> Kind:
    sparse = [source for source in sources.values() if source.tiling.format.is_sparse]
    return Kind(
        None
        if result.format.is_dense
        else {formats.CSR: "csr", formats.CSC: "csc"}.get(result.format, "coo"),
        bool(sparse) and all(source.example.is_matrix for source in sparse),
        tuple(s.name for s in sources.values() if is_lazy(s.given) and not s.tiling.format.is_sparse),
    )


def _array(family: Family, sources: Mapping[str, _Source], staging: Staging, count: int) -> Any:
    *earlier, last = staging.stages
    target, value = last.statement.target.tensor, last.statement.value
    locates = isinstance(value, Reduce) and value.locates and last.reduced
    if family.options.schedule is not None and (earlier or locates):
        raise ScheduleError(
            "schedule= is for one kernel, but a reduction over several chunks splits this statement into "
            "more; leave the schedule out, or rechunk the reduced dimension to one chunk"
        )
    graph = Graph(staging, family.program.names, count)
    for tensor, source in sources.items():
        _add_operand(graph, tensor, source, family, is_strict=bool(earlier))
    for step in earlier:
        graph.add_stage(step, programs_of(step, staging, family.options, fix_format=True))
    # Many Dask arrays do not declare that their chunks are sparse. A lone kernel whose dense result is not
    # forced shows whether that matters, where a forced one would densify.
    result = staging.tilings[target]
    is_forced = bool(earlier) or result.format.is_sparse or target in family.result_formats
    kind = _kind(result, sources)
    graph.add_stage(last, programs_of(last, staging, family.options, fix_format=is_forced), kind)

    name, meta = graph.names[target], kind.meta(len(result.edges), result.dtype)
    arrays = [source.given for source in sources.values() if is_lazy(source.given)]
    chunks = tuple(tuple(stop - start for start, stop in pairwise(edges)) for edges in result.edges)
    layers = HighLevelGraph.from_collections(name, graph.tasks, arrays)
    array = da.Array(layers, name, chunks, meta=meta)  # type: ignore[no-untyped-call]
    array._meta = meta  # Dask takes an example that it cannot slice for a NumPy array
    return array


def _add_operand(graph: Graph, tensor: str, source: _Source, family: Family, *, is_strict: bool) -> None:
    """`is_strict` is whether the stages rely on which operands are sparse."""
    asked, dtype, example = family.input_formats.get(source.name), source.tiling.dtype, source.example
    if is_lazy(source.given):
        is_sparse = example.storage.format.is_sparse if is_strict and asked is None else None
        graph.add_array(
            tensor, source.given, tasks.Intake(source.name, example.dtype, is_sparse, dtype, asked)
        )
    elif dtype in dtypes.WEAK:
        graph.add_value(tensor, source.given, tokenize(dtype, repr(source.given)))
    else:
        # Later changes to the caller's array must not reach a result that is named by its contents.
        copy = tasks.private_copy(source.name, example, dtype, asked)
        signature, arrays = of_value(adapt(source.name, copy))
        graph.add_value(tensor, copy, tokenize(repr(signature), arrays))
