"""A kernel as a C function of its own name, with a header that documents it.

The kernel itself stays as Python would call it, but static. A wrapper derives what a caller should
not have to pass, checks the extents as Python would, and hands a sparse result over as a struct.
"""

import ctypes
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

import sparsec
from sparsec.backends.c.expressions import c_type, declaration
from sparsec.backends.c.names import comment, identifier
from sparsec.cli.arrays import Field, fields
from sparsec.cli.interface import Interface, Tensor
from sparsec.ir.abi import ENTRY_POINT, Parameter, Status

_WIDTH = 100
_THREADS = Parameter("threads")
_BAD_EXTENT = 4
_STATUSES = {
    "SPARSEC_OK": (Status.OK, "the results are complete"),
    "SPARSEC_NO_MEMORY": (Status.NO_MEMORY, "an allocation failed"),
    "SPARSEC_CORRUPT": (Status.CORRUPT, "a position or a coordinate of a checked operand is out of range"),
    "SPARSEC_TOO_MANY": (Status.TOO_MANY, "too many entries for int32_t; export with --index-type int64"),
    "SPARSEC_BAD_EXTENT": (_BAD_EXTENT, "an extent is negative, too large, or at odds with another"),
    "SPARSEC_OUTSIDE": (Status.OUTSIDE, "the subscript of a gather or a scatter is out of range"),
    "SPARSEC_UNSORTED": (Status.UNSORTED, "an operand that must be sorted and free of duplicates is not"),
}


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        problem = "must be a letter and then up to 47 letters, digits and underscores"
    elif identifier(name) != name or name in ("main", "I") or name.startswith("SC_"):
        problem = "is a keyword of C or C++, or could be a macro or a helper of the kernel"
    elif hasattr(ctypes.CDLL(None), name) or name in ("assert", "isfinite", "signbit", "offsetof", "alloca"):
        problem = "belongs to the C library"
    else:
        return
    raise sparsec.Error(
        f"the function cannot be called {name!r}: that name {problem}; pass another with --name"
    )


@dataclass(frozen=True, slots=True)
class _Argument:
    declaration: str
    name: str
    length: str | None
    meaning: str


@dataclass(frozen=True, slots=True)
class Export:
    name: str
    kernel: Interface

    def header(self) -> str:
        guard = f"SPARSEC_{self.name}_H"
        return "\n".join(
            [
                *self._banner(),
                f"#ifndef {guard}",
                f"#define {guard}",
                "",
                *self._declarations(),
                "",
                "#endif",
                "",
            ]
        )

    def source(self) -> str:
        """It repeats the header, so that it compiles by itself."""
        kernel = re.sub(
            rf"^(?=int {ENTRY_POINT}\()", "static ", self.kernel.source, count=1, flags=re.MULTILINE
        )
        return "\n".join([self.header(), kernel, *self._definitions(), ""])

    def _spelled(self, parameter: Parameter) -> str:
        """A caller may have included <complex.h>, whose `I` is a macro, before the header."""
        name = self.kernel.parameters[parameter]
        return "sparsec_I" if name == "I" else name

    def _sizes(self) -> dict[str, str]:
        free = {p.name: self._spelled(p) for p in self.kernel.parameters if p.kind == "extent"}
        return free | {symbol: str(size) for symbol, size in self.kernel.fixed.items()}

    def _free_extents(self) -> list[Parameter]:
        """In the order of the operands' dimensions."""
        symbols = dict.fromkeys([*(s for t in self.kernel.tensors for s in t.shape), *self.kernel.meanings])
        return [Parameter("extent", symbol) for symbol in symbols if symbol not in self.kernel.fixed]

    def _tensor(self, key: str) -> Tensor:
        return next(tensor for tensor in self.kernel.tensors if tensor.key == key)

    def _assembled(self) -> list[Tensor]:
        return [self._tensor(p.name) for p in self.kernel.parameters if p.kind == "result"]

    def _struct(self, tensor: Tensor) -> str:
        """A tag, so that it cannot clash with a function or a parameter."""
        return f"struct {self._stem(tensor)}"

    def _stem(self, tensor: Tensor) -> str:
        return f"{self.name}_{self.kernel.parameters[Parameter('result', tensor.key)]}"

    def _parameter(self, key: str, level: int | None, field: str) -> Parameter:
        if level is None:
            return Parameter("values", key)
        array = Parameter("array", key, level, field)
        return array if array in self.kernel.parameters else Parameter("number", key, level, field)

    def _fields(self, tensor: Tensor) -> list[Field]:
        if tensor in self._assembled():
            return list(fields(tensor, self._sizes(), lambda level, field: f"{field}{level}"))
        owner = tensor.pattern or tensor.key
        return list(
            fields(tensor, self._sizes(), lambda *field: self._spelled(self._parameter(owner, *field)))
        )

    def _arguments(self, tensor: Tensor) -> Iterator[_Argument]:
        if tensor in self._assembled():
            name = self._spelled(Parameter("result", tensor.key))
            meaning = f"receives new arrays, which you release with {self._stem(tensor)}_free"
            yield _Argument(f"{self._struct(tensor)} *{name}", name, None, meaning)
            return
        for field in self._fields(tensor)[-1 if tensor.pattern else 0 :]:
            name = self._spelled(self._parameter(tensor.key, field.level, field.name))
            dtype = tensor.dtype if field.level is None else tensor.index_type
            if field.length is None or _is_scalar_operand(tensor):
                yield _Argument(
                    declaration(dtype if field.length else "int64", name), name, None, field.meaning
                )
            else:
                pointer = f"{'const ' * (tensor.role == 'operand')}{dtype}*"
                yield _Argument(declaration(pointer, name), name, field.length, field.meaning)

    def _signature(self) -> list[str]:
        groups = [[f"int64_t {self._spelled(p)}" for p in self._free_extents()]]
        groups += [[argument.declaration for argument in self._arguments(t)] for t in self.kernel.tensors]
        return _call(f"int {self.name}(", [*filter(None, groups), [f"int {self._spelled(_THREADS)}"]])

    def _banner(self) -> list[str]:
        return [
            *map(_comment, [f"{self.name}, generated by sparsec {sparsec.__version__}.", ""]),
            *_paragraph(
                "Compile with GCC or Clang and -O3 -fwrapv -fno-strict-aliasing, and link with -lm. Add "
                "-march=native for speed, and -fopenmp to both steps for threads. Do not use -ffast-math."
            ),
            "",
        ]

    def _declarations(self) -> Iterator[str]:
        yield from ("#include <stdbool.h>", "#include <stdint.h>", "")
        yield from ("#ifndef SPARSEC_STATUSES", "#define SPARSEC_STATUSES", "enum {")
        yield from (f"  {name} = {int(value)}," for name, (value, _) in _STATUSES.items())
        yield from ("};", "#endif", "", "#ifdef __cplusplus", 'extern "C" {', "#endif", "")
        for tensor in self._assembled():
            yield from self._result_type(tensor)
        yield from self._documentation()
        *lines, last = self._signature()
        yield from (*lines, f"{last};", "", "#ifdef __cplusplus", "}", "#endif")

    def _title(self, tensor: Tensor) -> str:
        shape = " x ".join(self._sizes()[symbol] for symbol in tensor.shape)
        kind = f"{shape}, {tensor.layout}" if tensor.shape else "a scalar"
        return f"{tensor.name} ({kind})"

    def _result_type(self, tensor: Tensor) -> Iterator[str]:
        yield from _paragraph(
            f"The result {self._title(tensor)}. It is sorted, free of duplicates, and may store zeros."
        )
        yield f"{self._struct(tensor)} {{"
        for field in self._fields(tensor):
            dtype = tensor.dtype if field.level is None else tensor.index_type
            yield f"  {_comment(f'[{field.length}] {field.meaning}')}"
            yield f"  {declaration(f'{dtype}*', _member(field))};"
        yield from ("  // the length of vals", "  int64_t nnz;", "};", "")
        yield from _paragraph(
            "Frees the arrays, which came from malloc, and zeroes the struct. A zeroed one is fine too."
        )
        yield from (f"void {self._stem(tensor)}_free({self._struct(tensor)} *result);", "")

    def _terms(self, tensor: Tensor) -> str:
        if tensor.pattern:
            return (
                f"It has the entries of {self._tensor(tensor.pattern).name} and shares those index arrays, "
                "so you provide room for just the values."
            )
        if tensor.role == "result":
            return (
                "" if tensor in self._assembled() else "You provide the room, which need not be initialised."
            )
        if not tensor.layout.is_sparse:
            return ""
        order = (
            "Entries may come in any order, and duplicates add up."
            if tensor.may_be_unsorted
            else "Entries must be sorted level by level, and free of duplicates."
        )
        edges = " Blocks that cross an edge are filled with zeros." * tensor.layout.is_blocked
        return f"{order}{edges} The index arrays are {'checked' if tensor.is_vetted else 'NOT checked'}."

    def _documentation(self) -> Iterator[str]:
        kernel = self.kernel
        yield from map(_comment, ["Computes", "", *(f"  {statement}" for statement in kernel.statements), ""])
        extents = [(self._spelled(p), kernel.meanings[p.name]) for p in self._free_extents()]
        yield from _table(
            [*extents, (self._spelled(_THREADS), "the most threads to use; 0 leaves that to OpenMP")]
        )
        for symbol, size in kernel.fixed.items():
            yield from _paragraph(f"{kernel.meanings[symbol].replace('the', 'The', 1)} is fixed at {size}.")
        if kernel.conditions:
            yield from map(_comment, ["", "The extents must satisfy", *(f"  {c}" for c in kernel.conditions)])
        for tensor in kernel.tensors:
            yield "//"
            yield from _paragraph(f"The {tensor.role} {self._title(tensor)}. {self._terms(tensor)}")
            yield from _table(
                [(a.name + (f"[{a.length}]" if a.length else ""), a.meaning) for a in self._arguments(tensor)]
            )
        yield from map(_comment, ["", "Returns"])
        yield from _table([(name, _STATUSES[name][1]) for name in self._statuses()])
        yield "//"
        yield from _paragraph(
            "Indices count from 0. A result must not overlap an operand or another result. After a failure, "
            "the values of the results are undefined and there is nothing to free. The function keeps no "
            "state, so several threads may call it at once."
        )

    def _statuses(self) -> list[str]:
        kernel = self.kernel
        vetted = [tensor for tensor in kernel.tensors if tensor.is_vetted]
        occurs = {
            "SPARSEC_NO_MEMORY": kernel.allocates,
            "SPARSEC_CORRUPT": bool(vetted),
            "SPARSEC_TOO_MANY": kernel.allocates and kernel.index_type == "int32",
            "SPARSEC_OUTSIDE": kernel.gathers,
            "SPARSEC_UNSORTED": not all(tensor.may_be_unsorted for tensor in vetted),
        }
        return [name for name in _STATUSES if occurs.get(name, True)]

    def _passed(self, parameter: Parameter) -> str:
        """What the wrapper passes to the kernel."""
        match parameter.kind:
            case "extent":
                return self._sizes()[parameter.name]
            case "allocator":
                return "0"
            case "threads":
                return self._spelled(parameter)
            case "result":
                return f"sparsec_arrays_{self.kernel.parameters[parameter]}"
            case "length":
                found = self._fields(self._tensor(parameter.name))
                return next(str(f.length) for f in found if (f.level, f.name) == (parameter.level, "crd"))
        return "&" * _is_scalar_operand(self._tensor(parameter.name)) + self._spelled(parameter)

    def _definitions(self) -> Iterator[str]:
        *lines, last = self._signature()
        yield from (*lines, f"{last} {{")
        results = {Parameter("result", tensor.key): tensor for tensor in self._assembled()}
        for parameter in results:
            yield f"  __builtin_memset({self._spelled(parameter)}, 0, sizeof *{self._spelled(parameter)});"
        # Coordinates of a sparse tensor are stored in the index type, and the rest need only not overflow.
        stored = {symbol for t in self.kernel.tensors if t.layout.is_sparse for symbol in t.shape}
        for parameter in self._free_extents():
            is_narrow = self.kernel.index_type == "int32" and (
                parameter.name in stored or self.kernel.allocates
            )
            name, most = self._spelled(parameter), "INT32_MAX" if is_narrow else "INT64_MAX / 2"
            yield f"  if ({name} < 0 || {name} > {most}) return SPARSEC_BAD_EXTENT;"
        yield from (
            f"  if (!({condition})) return SPARSEC_BAD_EXTENT;" for condition in self.kernel.conditions
        )
        for parameter, tensor in results.items():
            yield f"  sc_array {self._passed(parameter)}[{2 * len(tensor.layout.slots) + 1}] = {{{{0, 0}}}};"
        *lines, last = _call(
            f"  int sparsec_status = {ENTRY_POINT}(", [list(map(self._passed, self.kernel.parameters))]
        )
        yield from (*lines, f"{last};")
        for parameter, tensor in results.items():
            yield from self._handing_over(parameter, tensor)
        for name in ("SPARSEC_UNSORTED", "SPARSEC_OUTSIDE"):  # The kernel adds a number to these.
            if name in self._statuses():
                yield f"  if (sparsec_status >= {name}) return {name};"
        yield from ("  return sparsec_status;", "}")
        for tensor in results.values():
            yield from (
                "",
                f"void {self._stem(tensor)}_free({self._struct(tensor)} *result) {{",
                "  if (!result) return;",
            )
            yield from (f"  __builtin_free(result->{_member(field)});" for field in self._fields(tensor))
            yield from ("  __builtin_memset(result, 0, sizeof *result);", "}")

    def _handing_over(self, parameter: Parameter, tensor: Tensor) -> Iterator[str]:
        """The kernel gives `pos` and `crd` for every level, and then the values."""
        arrays, result, last = self._passed(parameter), self._spelled(parameter), 2 * len(tensor.layout.slots)
        members = {
            last if field.level is None else 2 * field.level + (field.name == "crd"): field
            for field in self._fields(tensor)
        }
        for place in range(last + 1):
            if place in members:
                dtype = c_type(tensor.dtype if place == last else tensor.index_type)
                yield f"  {result}->{_member(members[place])} = ({dtype} *){arrays}[{place}].data;"
            else:
                yield f"  __builtin_free({arrays}[{place}].data);"
        yield f"  {result}->nnz = {arrays}[{last}].count;"
        yield f"  if (sparsec_status != SPARSEC_OK) {self._stem(tensor)}_free({result});"


def _is_scalar_operand(tensor: Tensor) -> bool:
    return tensor.role == "operand" and not tensor.shape


def _member(field: Field) -> str:
    return field.name if field.level is None else f"{field.name}{field.level}"


def _call(head: str, groups: list[list[str]]) -> list[str]:
    """`head` and its arguments. Each group starts a line."""
    lines, indent = [head], " " * (len(head) - len(head.lstrip()) + 4)
    for group in groups:
        lines.append(indent)
        for item in group:
            if len(lines[-1]) + len(item) > _WIDTH and lines[-1] != indent:
                lines.append(indent)
            lines[-1] += f"{item}, "
    return [*(line.rstrip() for line in lines[:-1]), f"{lines[-1][:-2]})"]


def _comment(text: str) -> str:
    return comment(text).rstrip()


def _paragraph(text: str) -> list[str]:
    return list(map(_comment, textwrap.wrap(text, _WIDTH - 3, break_on_hyphens=False)))


def _table(rows: list[tuple[str, str]]) -> Iterator[str]:
    width = max(len(term) for term, _ in rows)
    for term, meaning in rows:
        if width + max(len(meaning) for _, meaning in rows) + 7 <= _WIDTH:
            yield _comment(f"  {term:{width}}  {meaning}")
        else:
            yield from map(_comment, (f"  {term}", f"      {meaning}"))
