"""What an exported function takes and returns, worked out from a compiled program."""

import ctypes
import re
import sys
import textwrap
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import chain, count

from sparsec.backends.artifact import Result
from sparsec.backends.c.names import identifier
from sparsec.backends.c.types import declaration
from sparsec.cli.compiling import Compiled
from sparsec.cli.export.arrays import Field, fields
from sparsec.errors import Error, FormatError, ScheduleError
from sparsec.frontend.extents import Extents
from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes, loops as ir
from sparsec.ir.abi import Parameter
from sparsec.ir.affine import Affine
from sparsec.ir.dtypes import DType
from sparsec.ir.formats import Format
from sparsec.ir.notation import nodes
from sparsec.ir.variant import Operand


@frozen(slots=True)
class Argument:
    """A parameter of the function, or a member of a result's struct."""

    name: str
    declaration: str
    meaning: str
    length: str | None = None  # of an array, in C


@frozen(slots=True)
class TensorArguments:
    description: str
    arguments: list[Argument]


@frozen(slots=True)
class Struct:
    """A sparse result that the kernel allocates. It hands over `pos` and `crd` of each level, then values."""

    tag: str
    name: str  # of the parameter that points to it
    title: str
    arrays: str  # the variable that receives the kernel's arrays
    members: dict[int, Argument]  # by their places among those


@frozen(slots=True)
class Interface:
    name: str
    statements: list[str]
    extents: dict[Argument, str]  # each with its greatest value
    fixed: list[str]  # a sentence on each extent that is not the caller's to choose
    conditions: list[str]  # in C, that the kernel assumes of the extents
    tensors: list[TensorArguments]
    structs: list[Struct]
    threads: Argument
    statuses: dict[str, bool]  # whether each failure that depends on the kernel can occur
    passed: list[str]  # the C for each argument of the kernel


def interface_of(name: str, compiled: Compiled) -> Interface:
    """The interface of the function `name`. Raises an error if that name or the program is unsuitable."""
    _check_name(name)
    _check_exportable(compiled)
    artifact, extents, variant = compiled.artifact, compiled.family.extents, compiled.compilation.variant
    layouts = {operand.tensor: operand.format for operand in variant.operands}
    layouts |= {result.tensor: result.layout for result in artifact.outputs}
    # Coordinates of a sparse tensor are stored in the index type, and the rest need only not overflow.
    stored = {s for tensor, layout in layouts.items() if layout.is_sparse for s in extents.of_tensor[tensor]}
    builder, free, is_narrow = _Builder(name, compiled), {}, variant.index_type == "int32"
    for symbol in dict.fromkeys(chain(*(extents.of_tensor[tensor] for tensor in layouts), extents.symbols)):
        if symbol not in (*compiled.fixed, *extents.shifts):
            size = builder.sizes[symbol]
            most = "INT32_MAX" if is_narrow and (symbol in stored or artifact.allocates) else "INT64_MAX / 2"
            free[Argument(size, f"int64_t {size}", f"the {_meaning_of(symbol, extents)}")] = most
    tensors = [*map(builder.operand, variant.operands), *map(builder.result, artifact.outputs)]
    threads = builder.declare(Parameter("threads"), "threads")
    validated = {operand.tensor for operand in variant.operands if not operand.checked}
    return Interface(
        name=name,
        statements=_statements(compiled),
        extents=free,
        fixed=[f"The {_meaning_of(s, extents)} is fixed at {size}." for s, size in compiled.fixed.items()],
        conditions=list(
            dict.fromkeys([*_conditions(extents, compiled.fixed, builder.sizes), *builder.counts])
        ),
        tensors=tensors,
        structs=builder.structs,
        threads=Argument(threads, f"int {threads}", "the most threads to use; 0 leaves that to OpenMP"),
        statuses={
            "SPARSEC_NO_MEMORY": artifact.allocates,
            "SPARSEC_CORRUPT": bool(validated),
            "SPARSEC_TOO_MANY": artifact.allocates and is_narrow,
            "SPARSEC_OUTSIDE": bool(artifact.outside),
            "SPARSEC_UNSORTED": bool(validated & artifact.ordered),
        },
        passed=[builder.derived.get(p) or builder.names[p] for p in artifact.parameters],
    )


def _statements(compiled: Compiled) -> list[str]:
    """With each sum explicit; or as they were written, where the compiler has added statements of its own."""
    family = compiled.family
    if any(family.program.sequential_forms()) or family.program.compound_forms():
        lines = (line.partition("#")[0].rstrip() for line in family.text.expandtabs().splitlines())
        return textwrap.dedent("\n".join(filter(None, lines))).splitlines()
    return compiled.stage("notation").splitlines()


def _check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        problem = "must be a letter and then up to 47 letters, digits and underscores"
    elif identifier(name) != name or name in ("main", "I") or name.startswith("SC_"):
        problem = "is a keyword of C or C++, or could be a macro or a helper of the kernel"
    elif _is_in_c_library(name):
        problem = "belongs to the C library"
    else:
        return
    raise Error(f"the function cannot be called {name!r}: that name {problem}; pass another with --name")


def _is_in_c_library(name: str) -> bool:
    # These are macros or inline functions, on some systems at least.
    if re.fullmatch("assert|is(finite|inf|nan)|signbit|offsetof|alloca|time|v?(f|s|sn)?(print|scan)f", name):
        return True
    return hasattr(ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None), name)


def _check_exportable(compiled: Compiled) -> None:
    """Refuse a program that needs Python to repack an operand or a result."""
    artifact, names = compiled.artifact, compiled.family.program.names
    for source in artifact.inputs.values():
        if source.component:
            raise ScheduleError(
                "this cannot be exported: slice_rows, bucket_rows, by_diagonals, by_symmetry or "
                f"main_diagonal repacks {names[source.operand]}, which only Python does; "
                "leave that step out"
            )
    for operand in compiled.compilation.variant.operands:
        if (layout := artifact.format_of(operand.tensor)) != operand.format:
            raise FormatError(
                f"this cannot be exported: {names[operand.tensor]} is converted from {operand.format} to "
                f"{layout}, which only Python does; give it that format with -f, or another schedule with -s"
            )
    for result in artifact.outputs:
        if result.handed != result.layout:
            name = names[result.tensor]
            raise FormatError(
                f"this cannot be exported: the kernel builds {name} as {result.layout}, and only "
                f'Python repacks it as {result.handed}; ask for -f "{name}={result.layout}"'
            )


def _meaning_of(symbol: str, extents: Extents) -> str:
    """Words for an extent, such as "extent of i and k" or "extent of dimension 0 of x"."""
    indices = (variable.name for variable, own in extents.of_index.items() if own == symbol)
    dimensions = (
        f"dimension {symbols.index(symbol)} of {extents.names[tensor]}"
        for tensor, symbols in extents.of_tensor.items()
        if symbol in symbols
    )
    return f"extent of {' and '.join(dict.fromkeys(indices)) or next(dimensions)}"


def _conditions(extents: Extents, fixed: Mapping[str, int], names: Mapping[str, str]) -> Iterator[str]:
    """What `Extents.solve` checks before a call from Python, as C on the extents' `names`."""

    def extent(symbol: str) -> Affine:
        return Affine.of(fixed.get(symbol, names[symbol]))

    for state, steps, offset in extents.steps:
        if state not in fixed or steps not in fixed:
            yield f"{extent(state)} == {extent(steps) + offset}"
    for shift in map(names.get, extents.shifts):  # so that the sums below do not overflow
        yield f"-(INT64_MAX / 2) < {shift} && {shift} < INT64_MAX / 2"
    for use in extents.uses:
        subscript, size = (
            use.access.subscripts[use.dimension],
            extent(extents.of_tensor[use.access.tensor][use.dimension]),
        )
        if not isinstance(subscript, Affine):
            continue
        spans = {name: extent(extents.of_index[name]) for name in subscript.variables}
        if any(span.value == 0 for span in spans.values()):
            continue
        low, high = subscript.substitute({s: Affine.of(names[s]) for s in subscript.symbols}).span(spans)
        if not subscript.terms and subscript.constant < 0:
            low, high = Affine(), Affine.of(-subscript.constant - 1)
        or_empty = "".join(dict.fromkeys(f" || {span} == 0" for span in spans.values() if span.value is None))
        if high.terms or size.terms:
            yield f"{high} < {size}{or_empty}"
        if low.terms or low.constant < 0:
            yield f"{low} >= 0{or_empty}"


class _Builder:
    """Makes the arguments for each tensor, and notes the C that each parameter of the kernel receives."""

    def __init__(self, function: str, compiled: Compiled) -> None:
        self.function, self.compiled, self.extents = function, compiled, compiled.family.extents
        self.structs: list[Struct] = []
        self.counts: list[str] = []  # the conditions on those of topk
        self.names: dict[Parameter, str] = {}  # of the function's own parameters
        self.derived = {Parameter("extent", symbol): str(size) for symbol, size in compiled.fixed.items()}
        self.derived |= {Parameter("allocator"): "0", Parameter("interrupt"): "&(const int){0}"}
        for shift in self.extents.shifts:
            self.derived[Parameter("extent", shift)] = self._scalar_name(shift)
        named = {symbol: Parameter("extent", symbol) for symbol in self.extents.symbols}
        self.sizes = {s: self.derived.get(extent) or self.declare(extent, s) for s, extent in named.items()}

    def declare(self, parameter: Parameter, preferred: str) -> str:
        """The C name of `parameter`, which is `preferred` if that is safe and free."""
        if parameter not in self.names:
            base = "sparsec_I" if preferred == "I" else identifier(preferred)  # `I` is a macro of <complex.h>
            choices = chain([base], (f"{base}_{number}" for number in count(2)))
            self.names[parameter] = next(name for name in choices if name not in self.names.values())
        return self.names[parameter]

    def operand(self, operand: Operand) -> TensorArguments:
        tensor, layout, arguments = operand.tensor, operand.format, []
        *levels, values = self._fields(tensor, layout)
        for field in levels:
            dtype = ir.Pointer(DType(operand.index_type), is_const=True) if field.length else ir.INDEX
            arguments.append(_argument(self._level_name(tensor, field.level, field.name), dtype, field))
            if field.name == "crd":
                self.derived[Parameter("length", tensor, field.level)] = str(field.length)
        if layout.order:
            pointer = ir.Pointer(dtypes.strong(operand.dtype), is_const=True)
            arguments.append(_argument(self._values_name(tensor, layout), pointer, values))
        else:
            name = self._scalar_name(tensor)
            self.derived[Parameter("values", tensor)] = f"&{name}"
            dtype, meaning = dtypes.strong(operand.dtype), self._role(tensor) or values.meaning
            arguments.append(Argument(name, declaration(dtype, name), meaning))
            if tensor in self.compiled.family.program.counts and not dtype.startswith("uint"):
                self.counts.append(f"{name} >= 0")
        sentences = [f"The operand {self._title(tensor, layout)}.", *self._requirements(operand)]
        return TensorArguments(" ".join(sentences), arguments)

    def result(self, result: Result) -> TensorArguments:
        tensor, layout = result.tensor, result.layout
        if result.is_assembled:
            return self._assembled(result)
        terms = "You provide the room, which need not be initialised."
        if result.pattern:
            owner = self.extents.names[result.pattern]
            terms = f"It has the entries of {owner} and shares those index arrays, "
            terms += "so you provide room for just the values."
        *_, values = self._fields(tensor, layout, owner=result.pattern)
        argument = _argument(self._values_name(tensor, layout), ir.Pointer(DType(result.dtype)), values)
        return TensorArguments(f"The result {self._title(tensor, layout)}. {terms}", [argument])

    def _assembled(self, result: Result) -> TensorArguments:
        parameter, title = Parameter("result", result.tensor), self._title(result.tensor, result.layout)
        name = self.declare(parameter, result.tensor)
        tag = f"{self.function}_{name.removeprefix('sparsec_')}"
        indices = ir.Pointer(DType(self.compiled.compilation.variant.index_type))
        *levels, values = fields(result.layout, self._shape(result.tensor), _member_name)
        members = {}
        for field in levels:
            place = 2 * field.level + (field.name == "crd")
            members[place] = _argument(_member_name(field.level, field.name), indices, field)
        members[2 * values.level] = _argument("vals", ir.Pointer(DType(result.dtype)), values)
        self.derived[parameter] = f"sparsec_arrays_{name}"
        self.structs.append(Struct(tag, name, title, self.derived[parameter], members))
        meaning = f"receives new arrays, which you release with {tag}_free"
        return TensorArguments(f"The result {title}.", [Argument(name, f"struct {tag} *{name}", meaning)])

    def _role(self, scalar: str) -> str | None:
        program = self.compiled.family.program
        every = nodes.walk(*(part for s in program.statements for part in (s.target, s.value)))
        alone = nodes.accesses(*(node for node in every if nodes.is_call(node, algebra.FROM_END)))
        if scalar in self.extents.shifts:
            return "the number that shifts a subscript"
        if any(access.tensor == scalar for access in alone):
            return "the number in a subscript; a negative subscript counts from the end"
        return "how many points topk keeps" if scalar in program.counts else None

    def _requirements(self, operand: Operand) -> Iterator[str]:
        """What the caller must know about the entries of a sparse operand, in sentences."""
        if not operand.format.is_sparse:
            return
        if operand.checked or operand.tensor in self.compiled.artifact.ordered:
            yield "Entries must be sorted level by level, and free of duplicates."
        else:
            yield "Entries may come in any order, and duplicates add up."
        if operand.format.is_blocked:
            yield "Blocks that cross an edge are filled with zeros."
        yield f"The index arrays are {'NOT checked' if operand.checked else 'checked'}."

    def _shape(self, tensor: str) -> list[str]:
        return [self.sizes[symbol] for symbol in self.extents.of_tensor[tensor]]

    def _title(self, tensor: str, layout: Format) -> str:
        kind = f"{' x '.join(self._shape(tensor))}, {layout}" if layout.order else "a scalar"
        return f"{self.extents.names[tensor]} ({kind})"

    def _fields(self, tensor: str, layout: Format, owner: str | None = None) -> Iterator[Field]:
        """`owner` is the operand whose index arrays the tensor uses, if not its own."""
        return fields(layout, self._shape(tensor), partial(self._level_name, owner or tensor))

    def _level_name(self, tensor: str, level: int, field: str) -> str:
        is_array = field in self.compiled.artifact.format_of(tensor).slots[level].level.arrays
        parameter = Parameter("array" if is_array else "number", tensor, level, field)
        return self.declare(parameter, f"{tensor}_{field}{level}")

    def _values_name(self, tensor: str, layout: Format) -> str:
        return self.declare(Parameter("values", tensor), f"{tensor}_vals" if layout.is_sparse else tensor)

    def _scalar_name(self, tensor: str) -> str:
        return self.declare(Parameter("values", tensor), f"{tensor}_value")


def _member_name(level: int, field: str) -> str:
    return f"{field}{level}"


def _argument(name: str, dtype: ir.Type, field: Field) -> Argument:
    return Argument(name, declaration(dtype, name), field.meaning, field.length)
