"""A module as C: one file that stands by itself, and the same in the pieces that compile fastest."""

import re
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

from sparsec.backends.c.expressions import function_name
from sparsec.backends.c.layout import wrapped
from sparsec.backends.c.names import Names, comment
from sparsec.backends.c.statements import Printer
from sparsec.backends.c.support import Library, Snippet, read_definitions
from sparsec.backends.c.types import c_type, declaration
from sparsec.errors import NotationError
from sparsec.frozen import frozen
from sparsec.ir import algebra, dtypes, loops as ir
from sparsec.ir.loops import visit

# A comparison that its types decide, such as bool < 0, is the user's to write.
_COMPARISON_WARNINGS = (
    "pragmas unknown-warning-option type-limits tautological-compare bool-compare int-in-bool-context"
    " bitwise-instead-of-logical"
)


# Warnings that are silenced, each with the code that could cause it.
_HARMLESS = (
    ("GCC", "unknown-pragmas", "#pragma|GCC unroll"),  # OpenMP may be off
    ("GCC", "psabi", "vector_size"),  # no vector is passed to another file
    ("clang", "pass-failed", "GCC unroll"),  # unrolling is only a wish
)

# The statements from which a kernel has one more translation unit. GCC's start takes as long as 15 of them,
# which is lost time where the unit finds no free core.
_MORE_UNITS = (60, 360, 480)

_NOT_INLINED = "static __attribute__((noinline)) "

# GCC's time grows with the fourth power of the depth of a nest, to half a minute at order 64.
_DEEP = 32
_LESS_EFFORT = """\
#ifndef __clang__
#pragma GCC optimize("O1", "wrapv", "no-strict-aliasing")
#endif
"""
# A long function may only hand out work. Optimising it takes seconds, and gains nanoseconds.
_LONG = 200  # statements
_NO_EFFORT = """\
#ifdef __clang__
__attribute__((optnone))
#else
__attribute__((optimize("O0")))
#endif
"""


@frozen(slots=True)
class Code:
    kernel: str  # what Python loads: it uses the pool of threads, and lacks the functions in `support`
    support: tuple[str, ...] = ()  # translation units: those that many kernels share, and parts of a long one


def print_c(module: ir.Module, title: Sequence[str]) -> str:
    """One translation unit that needs nothing else, and takes its threads from OpenMP."""
    (source,), _ = _units(module, _library(module), [], lambda _: False)
    return f"{lay_out(map(comment, title))}\n\n{source}"


def print_hosted(outlined: ir.Module, title: Sequence[str]) -> Code:
    """Of a module that has tasks in the place of its parallel regions."""
    library, shares = _library(outlined, "hosted.h"), _shares(outlined)
    remote = {name for share in shares for name in share}
    (kernel, *parts), linked = _units(
        outlined, library, shares, lambda d: d.group is not None or d.name in remote
    )
    groups = dict.fromkeys(definition.group for definition in linked if definition.group)
    support = (_support_unit(library, library.members(group)) for group in groups)
    return Code(f"{lay_out(map(comment, title))}\n\n{kernel}", (*parts, *support))


def _library(module: ir.Module, overrides: str = "") -> Library:
    index_type = Snippet("sc_index", f"typedef {c_type(module.index_type)} sc_index;")
    return Library([index_type, *own_definitions(module)], overrides)


def _shares(module: ir.Module) -> list[list[str]]:
    """The names of the tasks in each further unit of a kernel. All units are compiled side by side."""
    sizes = {own.name: _size(own) for own in (*module.entries, *module.tasks)}
    shares = [[entry.name for entry in module.entries]]
    shares += ([] for least in _MORE_UNITS if sum(sizes.values()) >= least)
    for task in sorted(module.tasks, key=lambda task: -sizes[task.name]):
        min(shares, key=lambda share: sum(sizes[name] for name in share)).append(task.name)
    return list(filter(None, shares[1:]))


def _units(
    module: ir.Module, library: Library, shares: list[list[str]], is_apart: Callable[[Snippet], bool]
) -> tuple[list[str], list[Snippet]]:
    """One for the kernel and one for each share of its tasks; and what they leave to the linker."""
    (entry,) = module.entries
    only_calls = _size(entry) > _LONG and _only_calls(module)
    codes = [(_NO_EFFORT if only_calls else "") + lay_out(Printer().function(entry, "", entry.parameters))]
    codes += (
        "\n\n".join(library.definitions[n].text.removeprefix("static ") for n in share) for share in shares
    )
    body = tuple(statement for procedure in (entry, *module.tasks) for statement in procedure.body)
    effort, compares_values = _LESS_EFFORT if _depth(body) > _DEEP else "", _compares_values(body)
    needs = [library.needed(code, is_apart) for code in codes]
    pieces = (_arranged(code, needed, library, is_apart) for code, needed in zip(codes, needs, strict=True))
    units = [effort + _translation_unit(own, compares_values) for own in pieces]
    return units, [definition for needed in needs for definition in needed if is_apart(definition)]


def _arranged(
    code: str, needed: list[Snippet], library: Library, is_apart: Callable[[Snippet], bool]
) -> list[str]:
    """`code` after no more than the declarations that it needs, and then the rest of what is `needed`."""
    ahead = library.needed(code, lambda definition: bool(definition.signature))
    types = lay_out(
        line for d in ahead if not d.signature for line in d.text.splitlines() if line[:2] != "//"
    )
    prototypes = lay_out(f"{'' if is_apart(d) else 'static '}{d.signature};" for d in ahead if d.signature)
    behind = ""
    for definition in needed:
        if definition not in ahead or (definition.signature and not is_apart(definition)):
            text = f"{definition.signature};" if is_apart(definition) else definition.text
            # A constant or a type stands right above the function that first uses it.
            behind += laid_out(text) + ("\n\n" if definition.signature else "\n")
    return [types, prototypes, code, behind.rstrip()]


def _size(procedure: ir.Procedure) -> int:
    return len(visit.statements(procedure.body))


def _only_calls(module: ir.Module) -> bool:
    """Whether the kernel's only loops are `while` loops around its tasks."""
    body, tasks = module.entries[0].body, {ir.Named(task.name) for task in module.tasks}
    passes = (visit.all_nodes(loop.body) for loop in visit.each(body, ir.While))
    return not visit.contains(body, ir.For) and not any(map(tasks.isdisjoint, passes))


def _depth(body: ir.Body) -> int:
    """Of its loops."""
    inner = ((s, inside) for s in body for inside in visit.bodies(s).values())
    return max((isinstance(s, ir.For | ir.While) + _depth(inside) for s, inside in inner), default=0)


def _support_unit(library: Library, members: Sequence[Snippet]) -> str:
    """Its members can be called from outside. It has copies of its own of whatever else they use."""
    needed = library.needed(" ".join(member.name for member in members))
    return _translation_unit(
        re.sub("(?m)^static ", "", d.text, count=1) if d in members else d.text for d in needed
    )


def with_support(code: str) -> str:
    """A translation unit of `code`, after all that it uses."""
    needed = Library(overrides="hosted.h").needed(code)
    return _translation_unit([*(definition.text for definition in needed), code])


def _translation_unit(pieces: Iterable[str], compares_values: bool = False) -> str:
    code = "\n\n".join(filter(None, pieces))
    headers = ["stdbool.h", "stdint.h", "math.h"] if "sc_user_" in code else ["stdbool.h", "stdint.h"]
    ignored = [(compiler, name) for compiler, name, cause in _HARMLESS if re.search(cause, code)]
    ignored += [("GCC", name) for name in _COMPARISON_WARNINGS.split() if compares_values]
    head = [f"#include <{name}>" for name in headers]
    head += (f'#pragma {compiler} diagnostic ignored "-W{name}"' for compiler, name in ignored)
    return "\n".join([*head, "", code, ""])


def lay_out(lines: Iterable[str]) -> str:
    return "\n".join(short for line in lines for short in wrapped(line))


@lru_cache(maxsize=1024)
def laid_out(definition: str) -> str:
    """A user's own C stays as it was written."""
    return definition if " sc_user_" in definition.partition("(")[0] else lay_out(definition.splitlines())


def own_definitions(module: ir.Module, printer: type[Printer] = Printer) -> Iterator[Snippet]:
    """The module's functions, and the C of the operators that it applies."""
    for function in module.functions:
        match function.body:
            case (ir.Verbatim(code),):
                yield _user_function(function.name, function.parameters, function.result, code.strip())
            case _:
                # Inlined, it would keep its arguments in registers that the loops around the call need.
                yield from read_definitions("\n".join(printer().function(function, _NOT_INLINED)))
    for task in module.tasks:
        yield from _task(task, module.entries[0].parameters)
    every = (node for own in (*module.entries, *module.tasks) for node in visit.operations(own.body))
    for node in {(node.operator, node.dtype): node for node in every}.values():
        for helper in read_definitions(node.operator.helpers):
            if not helper.name.lower().startswith("sc_"):
                raise NotationError(f"the helper {helper.name} of {node.operator.name} must be named sc_...")
            yield helper
        if code := node.operator.code.strip():
            parameters = [ir.Var(name, node.dtype) for name in node.operator.parameters]
            end = "\n  ;" if "//" in code else ";"
            yield _user_function(function_name(node), parameters, node.dtype, f"return {code}{end}")


def _task(task: ir.Task, restricted: Container[ir.Var]) -> Iterator[Snippet]:
    """The pool calls a function that unpacks the closure, since compilers heed `restrict` on parameters."""
    names, body = Names(), replace(task, name=f"{task.name}_body")
    members = {names.declare(var): var.dtype for var in task.parameters[1:]}
    fields = (f"  {declaration(dtype, name)};" for name, dtype in members.items())
    yield Snippet(task.closure.name, "\n".join(["typedef struct {", *fields, f"}} {task.closure};"]))
    yield from read_definitions("\n".join(Printer().function(body, _NOT_INLINED, restricted)))
    arguments = ", ".join(["seat", *(f"captured->{name}" for name in members)])
    yield from read_definitions(
        f"static void {task.name}(void *closure, int64_t seat) {{\n"
        f"  const {task.closure} *captured = closure;\n  {body.name}({arguments});\n}}"
    )


def _user_function(name: str, parameters: Sequence[ir.Var], result: ir.Type, code: str) -> Snippet:
    listed = ", ".join(declaration(var.dtype, var.name) for var in parameters)
    signature, unused = (
        f"{declaration(result, name)}({listed})",
        " ".join(f"(void){v.name};" for v in parameters),
    )
    head = lay_out([f"static inline {signature} {{", f"  {unused}"])
    return Snippet(name, f"{head}\n  {code}\n}}", signature)


def _compares_values(body: ir.Body) -> bool:
    """Whether the C compiler might see how a comparison comes out, or object to arithmetic on bools."""
    for node in visit.all_nodes(body):
        match node:
            case ir.Op(algebra.CAST, _, dtypes.BOOL) | ir.Load(ir.Var(_, ir.Pointer(dtypes.BOOL, True))):
                return True
            case ir.Op(operator, (a, b)) if operator in algebra.COMPARISONS:
                is_narrow = any(side.dtype is not ir.INDEX or ir.is_op(side, algebra.CAST) for side in (a, b))
                if a == b or (is_narrow and (isinstance(a, ir.Const) or isinstance(b, ir.Const))):
                    return True
    return False
