"""All that the command line takes from inside the compiler and the runtime."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

import sparsec
from sparsec.backends import cache
from sparsec.backends.c import toolchain
from sparsec.cli.interface import Interface, Tensor
from sparsec.cli.job import Job
from sparsec.interop.files.content import cast
from sparsec.runtime.options import compile_options, dtype_name
from sparsec.runtime.variants import Family

if TYPE_CHECKING:
    from sparsec.backends.artifact import Artifact
    from sparsec.pipeline import Compilation

STAGES = ("notation", "graph", "blocks", "loops", "c")

CACHE_LIMIT = cache.SIZE_LIMIT

cache_directory, cache_entries, clear_cache = cache.directory, cache.entries, cache.clear
describe_toolchain = toolchain.describe


def toolchain_shortcomings() -> str | None:
    return toolchain.current().shortcomings()


def scalar(number: complex, dtype: str, name: str) -> Any:
    """A Python number in the type that `-t` gives the operand `name`."""
    array = np.asarray(number)
    return cast(array.astype(float) if array.dtype == object else array, dtype_name(dtype), name)[()]


@dataclass(frozen=True, slots=True)
class Outline:
    """The tensors of a program, with their orders."""

    operands: dict[str, int]
    assigned: dict[str, int]
    last: str  # which is the result unless others are asked for
    subscripts: frozenset[str]  # the operands that gathers and scatters read


@dataclass(frozen=True, slots=True)
class Graph:
    """A block's loops in their plain order, and the loop that each access needs outside another."""

    block: str
    statement: str
    loops: tuple[str, ...]
    edges: tuple[tuple[str, str, str], ...]  # outer, inner, access


def outline(text: str, passed: Sequence[str]) -> Outline:
    program = Family(text, tuple(sorted(passed)), compile_options({})).program
    return Outline(
        {name: program.orders[tensor] for name, tensor in program.inputs.items()},
        {name: program.orders[tensor] for name, tensor in program.assigned.items()},
        program.names[program.statements[-1].target.tensor],
        frozenset(name for name, tensor in program.inputs.items() if tensor in program.index_tensors),
    )


def einsum_orders(subscripts: str) -> list[int | None]:
    """The order of each operand, where no `...` leaves it open."""
    terms = subscripts.partition("->")[0].split(",")
    return [None if "..." in term else len("".join(term.split())) for term in terms]


def as_notation(job: Job, operands: Sequence[Any] | None = None) -> Job:
    """The job with its einsum subscripts, if it has any, translated."""
    if not job.is_einsum:
        return job
    from sparsec.frontend.einsum import translate

    subscripts = job.text.strip()
    if operands is not None:
        # As in NumPy, all operands take one type before anything is multiplied.
        dtype = job.dtype or np.result_type(*(operand.dtype for operand in operands), np.bool_).name
        units = [[size == 1 for size in operand.shape] for operand in operands]
        return replace(job, text=translate(subscripts, units), dtype=dtype.replace("float16", "float32"))
    orders = einsum_orders(subscripts)
    if None in orders:
        raise sparsec.NotationError("without operands, nothing tells what '...' stands for; write the labels")
    return replace(job, text=translate(subscripts, [[False] * (order or 0) for order in orders]))


def _family(job: Job, passed: Sequence[str]) -> Family:
    options = {
        "formats": job.formats,
        "dtype": job.dtype,
        "schedule": job.schedule,
        "outputs": job.results or None,
        "target": job.target,
    }
    family = Family(job.text, tuple(sorted(passed)), compile_options(options))
    # TACO also takes a result's type. Here that follows from the operands, so it is only compared.
    own = {name: dtype for name, dtype in job.dtypes.items() if not _is_only_assigned(name, family)}
    return Family(job.text, family.passed, compile_options(options | {"dtypes": own}))


def _is_only_assigned(name: str, family: Family) -> bool:
    return name in family.program.assigned and name not in family.program.inputs


def _extents(job: Job, family: Family) -> tuple[dict[str, int], dict[str, tuple[int, ...]]]:
    """The sizes of indices, and the shapes of tensors."""
    indices = {variable.name for variable in family.extents.of_index}
    tensors = {*family.program.inputs, *family.program.assigned}
    sizes, shapes = {}, {}
    for name, extents in job.extents.items():
        if name in tensors and (name not in indices or len(extents) > 1):
            shapes[name] = extents
        elif len(extents) == 1:
            sizes[name] = extents[0]
        else:
            raise sparsec.ShapeError(
                f"-n gives {name} several extents, but it is not a tensor of the program"
            )
    return sizes, shapes


def kernel(job: Job, operands: Mapping[str, Any]) -> sparsec.Kernel:
    """A kernel for these operands, which are all that the program reads."""
    family = _family(job, list(operands))
    sizes, shapes = _extents(job, family)
    for name in [name for name in shapes if _is_only_read(name, family)]:
        if np.shape(operands[name]) != (shape := shapes.pop(name)):
            raise sparsec.ShapeError(
                f"-n gives {name} the shape {shape}, but it has {np.shape(operands[name])}"
            )
    found = sparsec.compile(
        job.text,
        operands,
        formats=job.formats,
        dtype=job.dtype,
        schedule=job.schedule,
        outputs=job.results or None,
        sizes=sizes,
        shapes=shapes,
        target=job.target,
    )
    if any(_is_only_assigned(name, family) for name in job.dtypes):
        compiled(job, found)
    return found


def _is_only_read(name: str, family: Family) -> bool:
    return name not in family.program.assigned


@dataclass(frozen=True, slots=True)
class Compiled:
    _family: Family
    _compilation: Compilation
    _extents: dict[str, int]

    def stage(self, name: str) -> str:
        return self._compilation.stage(name).rstrip("\n") + "\n"

    def explanation(self) -> str:
        return self._artifact().explanation + "\n"

    def _artifact(self) -> Artifact:
        from sparsec.pipeline import artifact_of

        return artifact_of(self._compilation)

    def graphs(self) -> list[Graph]:
        from sparsec.ir.notation.printer import show

        return [
            Graph(
                graph.block.name,
                str(graph.block),
                tuple(map(str, graph.order()[0])),
                tuple(
                    (str(a), str(b), show(access)) for access, edges in graph.edges.items() for a, b in edges
                ),
            )
            for graph in self._compilation.scheduled.loops.graphs
        ]

    def interface(self) -> Interface:
        from sparsec.backends.c.names import Names
        from sparsec.lower.procedure import Lowered

        if not isinstance(lowered := self._compilation.lowered, Lowered):
            raise sparsec.Error("--name and --header export C, so they do not go with --target cuda")
        artifact, names, family = self._artifact(), Names(), self._family
        spelled = map(names.declare, lowered.procedure.parameters)
        parameters = dict(zip(artifact.parameters, spelled, strict=True))
        words = {symbol: str(size) for symbol, size in self._extents.items()}
        words |= {
            p.name: name for p, name in parameters.items() if p.kind == "extent" and p.name not in words
        }
        return Interface(
            source=artifact.source,
            statements=tuple(self._compilation.stage("notation").splitlines()),
            parameters=parameters,
            tensors=tuple(self._tensors(artifact)),
            fixed=self._extents,
            meanings={symbol: _meaning(symbol, family) for symbol in family.extents.symbols},
            conditions=tuple(dict.fromkeys(_conditions(family, self._extents, words))),
            index_type=self._compilation.variant.index_type,
            allocates=artifact.allocates,
            gathers=bool(artifact.outside),
        )

    def _tensors(self, artifact: Artifact) -> Iterator[Tensor]:
        names, shapes = self._family.program.names, self._family.extents.of_tensor
        for source in (source for source in artifact.inputs.values() if source.component):
            raise sparsec.ScheduleError(
                f"this cannot be exported: slice_rows repacks {names[source.operand]}, which only Python "
                "does; leave that step out"
            )
        for operand in self._compilation.variant.operands:
            key, layout = operand.tensor, artifact.format_of(operand.tensor)
            if layout != operand.format:
                raise sparsec.FormatError(
                    f"this cannot be exported: {names[key]} is converted from {operand.format} to {layout}, "
                    "which only Python does; give it that format with -f, or another schedule with -s"
                )
            is_vetted = not operand.checked
            may_be_unsorted = is_vetted and key not in artifact.ordered
            yield Tensor(
                key,
                names[key],
                "operand",
                operand.dtype,
                layout,
                shapes[key],
                operand.index_type,
                is_vetted,
                may_be_unsorted,
            )
        index_type = self._compilation.variant.index_type
        for output in artifact.outputs:
            key = output.tensor
            if output.handed != output.layout:
                raise sparsec.FormatError(
                    f"this cannot be exported: the kernel builds {names[key]} as {output.layout}, and only "
                    f'Python repacks it as {output.handed}; ask for -f "{names[key]}={output.layout}"'
                )
            yield Tensor(
                key,
                names[key],
                "result",
                output.dtype,
                output.layout,
                shapes[key],
                index_type,
                pattern=output.pattern,
            )


def compiled(job: Job, example: sparsec.Kernel | None = None, index_type: str = "int32") -> Compiled:
    """The job as it compiles for the operands of `example`, or for none."""
    if example is not None:
        family, variant, extents = example._family, example._variant(), {}
    else:
        family = _family(job, ())
        sizes, shapes = _extents(job, family)
        described = []
        for name in family.program.inputs:
            plain = family.without_example(name)
            shape = shapes.pop(name, None) if _is_only_read(name, family) else None
            described.append(
                replace(plain, operand=replace(plain.operand, index_type=index_type), shape=shape)
            )
        extents = family.solve(described, sizes, shapes, complete=False)
        variant = family.variant(described, extents, {}, wide=index_type == "int64")
    compilation = family.compilation(variant)
    found = {statement.target.tensor: statement.target.dtype for statement in compilation.typed.statements}
    for name, dtype in job.dtypes.items():
        if _is_only_assigned(name, family) and (own := found[family.program.assigned[name]]) != dtype_name(
            dtype
        ):
            raise sparsec.OperandError(
                f"{name} is {own}, as its operands decide, not {dtype_name(dtype)}; give them that type too, "
                f"or cast with {dtype_name(dtype)}(...)"
            )
    return Compiled(family, compilation, extents)


def _meaning(symbol: str, family: Family) -> str:
    extents = family.extents
    indices = (variable.name for variable, own in extents.of_index.items() if own == symbol)
    dimensions = (
        f"dimension {dimension} of {extents.names[tensor]}"
        for tensor, symbols in extents.of_tensor.items()
        for dimension, own in enumerate(symbols)
        if own == symbol
    )
    return f"the extent of {' and '.join(dict.fromkeys(indices)) or next(dimensions)}"


def _conditions(family: Family, fixed: Mapping[str, int], words: Mapping[str, str]) -> Iterator[str]:
    """What `Extents.solve` checks before a call from Python, as C on the extents' names in `words`."""
    from sparsec.ir.affine import Affine

    extents = family.extents

    def extent(symbol: str) -> Affine:
        return Affine.of(fixed.get(symbol, words[symbol]))

    for state, steps, offset in extents.steps:
        if state not in fixed or steps not in fixed:
            yield f"{extent(state)} == {extent(steps) + offset}"
    for use in extents.uses:
        subscript, size = use.subscript, extent(extents.of_tensor[use.access.tensor][use.dimension])
        if not isinstance(subscript, Affine):
            continue
        spans = {name: extent(extents.of_index[name]) for name in subscript.variables}
        if any(span.value == 0 for span in spans.values()):
            continue
        low, high = subscript.span(spans)
        if not subscript.terms and subscript.constant < 0:
            low, high = Affine(), Affine.of(-subscript.constant - 1)
        empty = [f"{span} == 0" for span in spans.values() if span.value is None]
        tests = [f"{high} < {size}"] * bool(high.terms or size.terms)
        tests += [f"{low} >= 0"] * bool(low.terms or low.constant < 0)
        yield from (" || ".join([test, *dict.fromkeys(empty)]) for test in tests)
