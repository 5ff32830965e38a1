"""A procedure as one self-contained C translation unit."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count

from sparsec import limits
from sparsec.backends.c.expressions import Expressions, c_type, declaration
from sparsec.backends.c.names import Names, comment
from sparsec.backends.c.support import support_code
from sparsec.ir.loops import nodes as ir
from sparsec.ir.loops import visit

_COMPOUND = {"add": "+=", "subtract": "-=", "multiply": "*="}
_COMPARISON_WARNINGS = (
    "pragmas",
    "unknown-warning-option",
    "type-limits",
    "tautological-compare",
    "bool-compare",
    "int-in-bool-context",
)
_REGISTER_TILE = 64  # elements


def print_c(procedure: ir.Procedure) -> str:
    routines = [routine_text(routine) for routine in procedure.routines]
    kernel = "\n".join(_procedure(procedure))
    definitions = support_code("\n".join([*routines, kernel]))
    includes = ["stdbool.h", "stdint.h", *["math.h"] * bool(routines)]
    head = [*map(comment, procedure.title), "", *(f"#include <{name}>" for name in includes)]
    if _compares_values(
        procedure
    ):  # a comparison that its types decide, such as bool < 0, is the user's to write
        head += ["", *(f'#pragma GCC diagnostic ignored "-W{name}"' for name in _COMPARISON_WARNINGS)]
    if any("sc_index" in definition for definition in definitions):
        head += ["", f"typedef {c_type(procedure.index_type)} sc_index;"]
    return "\n\n".join(["\n".join(head), *definitions, *routines, kernel]) + "\n"


def _compares_values(procedure: ir.Procedure) -> bool:
    every = (
        node
        for statement in visit.statements(procedure.body)
        for node in visit.walk(*visit.expressions(statement))
    )
    tests = (
        node
        for node in every
        if isinstance(node, ir.Op)
        and node.dtype == "bool"
        and node.name.startswith(("less", "greater", "equal", "not_equal", "cast"))
    )
    return any(
        test.arguments[0] == test.arguments[-1] or any(isinstance(side, ir.Const) for side in test.arguments)
        for test in tests
    )


def routine_text(routine: ir.Routine) -> str:
    parameters = ", ".join(declaration(var.dtype, var.name) for var in routine.parameters)
    unused = " ".join(f"(void){var.name};" for var in routine.parameters)
    body = (
        routine.code.strip()
        if routine.result == "void"
        else f"return {routine.code.strip()}\n  ;"
        if "//" in routine.code
        else f"return {routine.code.strip()};"
    )
    return f"static inline {c_type(routine.result)} {routine.name}({parameters}) {{\n  {unused}\n  {body}\n}}"


def signature_lines(
    head: str, parameters: Sequence[ir.Var], names: Names, restricts: Callable[[ir.Var], bool]
) -> list[str]:
    declared = [declaration(v.dtype, "restrict " * restricts(v) + names.declare(v)) for v in parameters]
    lines = [f"{head}("]
    for number, parameter in enumerate(declared or [""]):
        text = parameter + (", " if number < len(declared) - 1 else ") {")
        if len(lines[-1]) + len(text) > 100:
            lines[-1:] = [lines[-1].rstrip(), "    "]
        lines[-1] += text
    return lines


def _procedure(procedure: ir.Procedure) -> Iterator[str]:
    names = Names()
    yield from signature_lines(
        f"int {procedure.name}", procedure.parameters, names, lambda v: v.dtype.endswith("*")
    )
    allocator, context = names.given[procedure.parameters[-2]], names.declare(procedure.context)
    yield f"  sc_context {context} = {{{allocator}, SC_OK}};"
    used = {
        node
        for statement in visit.statements(procedure.body)
        for node in visit.walk(*visit.expressions(statement))
    }
    if unused := [
        names.given[var] for var in procedure.parameters if var not in used and names.given[var] != allocator
    ]:
        yield f"  {' '.join(f'(void){name};' for name in unused)}"
    yield from indented(Printer(names, "done", count(1)).guarded(procedure.body, procedure.cleanup))
    yield f"  return {context}.status;"
    yield "}"


def indented(lines: Iterator[str]) -> Iterator[str]:
    return (line if line.startswith("#") or line.endswith(":;") else f"  {line}" for line in lines)


def _bails(body: ir.Body) -> bool:
    """Whether a statement jumps to this body's own cleanup. A parallel loop has one of its own."""
    return any(
        statement == ir.Jump("bail")
        or (
            not isinstance(statement, ir.Parallel)
            and any(_bails(getattr(statement, f, ())) for f in ("body", "otherwise"))
        )
        for statement in body
    )


class Printer:
    def __init__(self, names: Names, label: str, labels: Iterator[int]) -> None:
        self.names, self.label, self.labels = names, label, labels
        self.text = Expressions(names).text

    def _inner(self, label: str | None = None) -> "Printer":
        return type(self)(Names(self.names), label or self.label, self.labels)

    def body(self, body: ir.Body) -> Iterator[str]:
        for statement in body:
            yield from self.statement(statement)

    def guarded(self, body: ir.Body, cleanup: ir.Body) -> Iterator[str]:
        yield from self.body(body)
        if _bails(body):
            yield f"{self.label}:;"
        yield from self.body(cleanup)

    def _braced(self, head: str, body: ir.Body, inner: "Printer | None" = None) -> Iterator[str]:
        lines = list((inner or self._inner()).body(body))
        if (
            len(lines) == 1
            and isinstance(body[0], ir.Jump | ir.Assign | ir.Do)
            and len(head) + len(lines[0]) < 90
        ):
            yield f"{head} {lines[0]}"
        else:
            yield from (f"{head} {{".lstrip(), *indented(iter(lines)), "}")

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Let(var, value, mutable):
                text = "{0}" if value is None else self.text(_without_widening(value))
                qualifier = "" if mutable or var.dtype.endswith("*") else "const "
                yield f"{qualifier}{declaration(var.dtype, self.names.declare(var))} = {text};"
            case ir.Array(var, size):
                # GCC cannot tell that a partial tile is read only where it was set, and would warn.
                zeros = " = {0}" if size <= _REGISTER_TILE and not statement.shared else ""
                yield f"{c_type(var.dtype[:-1])} {self.names.declare(var)}[{size}]{zeros};"
            case ir.Assign():
                yield self._assignment(statement.target, statement.value)
            case ir.Do():
                yield f"{self.text(statement.call)};"
            case ir.Jump(kind):
                yield f"goto {self.label};" if kind == "bail" else f"{kind};"
            case ir.For():
                yield from self._for(statement)
            case ir.While():
                yield from [
                    f"// {statement.mode}: the C compiler's to do, as the trip count is not known"
                ] * bool(statement.mode)
                yield from self._braced(f"while ({self.text(statement.condition)})", statement.body)
            case ir.If():
                yield from self._if(statement)
            case ir.Section():
                yield comment(statement.title)
                yield from ("{", *indented(self._inner().body(statement.body)), "}")
            case ir.Parallel():
                yield from self._parallel(statement)

    def _assignment(self, target: ir.Expr, value: ir.Expr) -> str:
        if (
            isinstance(value, ir.Op)
            and value.name in _COMPOUND
            and value.arguments[0] == target
            and target.dtype != "bool"
        ):
            if value.name == "add" and value.arguments[1] == ir.ONE and isinstance(target, ir.Var):
                return f"{self.text(target)}++;"
            return f"{self.text(target)} {_COMPOUND[value.name]} {self.text(value.arguments[1])};"
        return f"{self.text(target)} = {self.text(value)};"

    def _if(self, statement: ir.If) -> Iterator[str]:
        head = f"if ({self.text(statement.condition)})"
        if not statement.otherwise:
            yield from self._braced(head, statement.body)
            return
        yield from (f"{head} {{", *indented(self._inner().body(statement.body)), "} else {")
        yield from (*indented(self._inner().body(statement.otherwise)), "}")

    def stride(self, loop: ir.For) -> tuple[ir.Expr, str] | None:
        """Where this thread starts and how far it steps, if threads share the loop by turns."""
        return None

    def _for(self, loop: ir.For) -> Iterator[str]:
        first, step = self.stride(loop) or (loop.start, str(loop.step))
        start, stop, inner = self.text(first), loop.stop, self._inner()
        name, trips = inner.names.declare(loop.var), ir.constant(loop.stop - loop.start)
        is_small = trips is not None and trips <= 16
        if loop.mode == "unroll" or (loop.mode == "fold" and is_small):
            # Nested unrolling multiplies, so the limit is shared with the loops inside.
            budget = max(1, limits.UNROLL * 2 // _unrolled(loop.body))
            yield f"SC_UNROLL({min(-(-trips // loop.step) if trips else 4, limits.UNROLL, budget)})"
        elif loop.mode == "remainder":
            yield "SC_UNROLL(1)"
        elif loop.mode == "vector":
            yield "// vectorize: left to the C compiler"
        advance = f"{name}++" if step == "1" else f"{name} += {step}"
        yield from self._braced(
            f"for (int64_t {name} = {start}; {name} < {self.text(stop, 5)}; {advance})", loop.body, inner
        )

    def _parallel(self, region: ir.Parallel) -> Iterator[str]:
        thread, team = (
            self._inner(f"part_done{'' if (n := next(self.labels)) == 1 else n}"),
            self.text(region.threads),
        )
        setup = list(thread.body(region.setup))
        inner = thread._inner()
        part = inner.names.declare(region.part)
        schedule = "schedule(dynamic)" if region.dynamic else "schedule(static)"
        loop = [
            f"for (int64_t {part} = 0; {part} < {self.text(region.parts)}; {part}++) {{",
            *indented(inner.guarded(region.body, ())),
            "}",
        ]
        if not setup:
            yield from (f"SC_OMP(parallel for {schedule} num_threads({team}))", *loop)
            return
        yield f"SC_OMP(parallel num_threads({team}))"
        yield from (
            "{",
            *indented(iter([*setup, f"SC_OMP(for {schedule} nowait)", *loop, *thread.body(region.cleanup)])),
            "}",
        )


def _unrolled(body: ir.Body) -> int:
    """The most copies of one statement that unrolling inside `body` makes."""
    copies = 1
    for statement in body:
        inner = max(_unrolled(getattr(statement, field, ())) for field in ("body", "otherwise"))
        if isinstance(statement, ir.For) and statement.mode == "unroll":
            inner *= min(
                limits.UNROLL, -(-(ir.constant(statement.stop - statement.start) or 4) // statement.step)
            )
        copies = max(copies, inner)
    return copies


def _without_widening(value: ir.Expr) -> ir.Expr:
    """An initialiser converts by itself."""
    is_cast = isinstance(value, ir.Op) and value.name == "cast" and value.dtype == ir.INDEX
    return visit.operands(value)[0] if is_cast else value
