"""Statements and procedures of the loop IR as C."""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import Self

from sparsec.backends.c.expressions import Binding, Expressions, converted
from sparsec.backends.c.names import Names, comment
from sparsec.backends.c.types import declaration
from sparsec.ir import algebra, loops as ir
from sparsec.ir.dtypes import BOOL
from sparsec.ir.loops import visit

_COMPOUND = (algebra.ADD, algebra.SUBTRACT, algebra.MULTIPLY, algebra.OR)
_ONE_LINE = 90  # columns that a loop or a branch may take, with its body beside it


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (line if line.startswith("#") or line.endswith(":;") else f"  {line}" for line in lines)


class Printer:
    """Prints one block of one function."""

    UNROLL = "#pragma GCC unroll"
    # GCC 12 may store vectors to an array as if it had aligned that itself, and crash.
    ALIGNED = "_Alignas(64) "
    SCALAR: ir.Body = (ir.do("sc_keep_scalar"),)

    def __init__(self, names: Names | None = None, labels: Names | None = None) -> None:
        self.names, self.labels = names or Names(), labels or Names()
        self.expressions = Expressions(self.names)
        self.text = self.expressions.text

    def inner(self) -> Self:
        return type(self)(Names(self.names), self.labels)

    def function(
        self, procedure: ir.Procedure, qualifiers: str, restricted: Container[ir.Var] = ()
    ) -> Iterator[str]:
        def parameter(var: ir.Var) -> str:
            is_restricted = isinstance(var.dtype, ir.Pointer) and var in restricted
            return declaration(var.dtype, ("restrict " if is_restricted else "") + self.names.declare(var))

        yield from [comment(procedure.comment)] if procedure.comment else []
        parameters = ", ".join(map(parameter, procedure.parameters))
        yield f"{qualifiers}{declaration(procedure.result, procedure.name)}({parameters}) {{"
        used = set(visit.all_nodes(procedure.body))
        if unused := [self.names.given[var] for var in procedure.parameters if var not in used]:
            yield f"  {' '.join(f'(void){name};' for name in unused)}"
        yield from (*indented(self.body(procedure.body)), "}")

    def body(self, body: ir.Body) -> Iterator[str]:
        for array, group in groupby(body, _loaded_array):
            statements = list(group)
            if array is None:
                yield from (line for statement in statements for line in self.statement(statement))
                continue
            first, *others = (statement for statement in statements if isinstance(statement, ir.Let))
            yield ", ".join([self._let(first), *map(self._declarator, others)]) + ";"

    def _braced(self, head: str, body: ir.Body, inner: "Printer") -> Iterator[str]:
        lines = list(inner.body(body))
        is_simple = len(body) == 1 and isinstance(body[0], ir.Assign | ir.Do | ir.Goto | ir.Break | ir.Return)
        if is_simple and len(head) + len(lines[0]) < _ONE_LINE:
            yield f"{head} {lines[0]}"
        elif is_simple and isinstance(body[0], ir.Goto | ir.Return):
            yield from (head, *indented(lines))
        else:
            yield from (f"{head} {{", *indented(lines), "}")

    def _declarator(self, let: ir.Let) -> str:
        value = self.expressions.initialiser(let.value)
        return f"{self.names.declare(let.var)} = {value}"

    def _let(self, let: ir.Let) -> str:
        is_const = not let.mutable and not isinstance(let.var.dtype, ir.Pointer)
        return ("const " if is_const else "") + declaration(let.var.dtype, self._declarator(let))

    def _label(self, label: ir.Label) -> str:
        return self.labels.given.get(label) or self.labels.declare(label)

    def statement(self, statement: ir.Stmt) -> Iterator[str]:
        match statement:
            case ir.Let():
                yield f"{self._let(statement)};"
            case ir.Array(var, size, zeroed):
                assert isinstance(var.dtype, ir.Pointer)
                declared = declaration(var.dtype.element, f"{self.names.declare(var)}[{size}]")
                aligned = self.ALIGNED if size > 1 else ""
                yield f"{aligned}{declared}{' = {0}' if zeroed else ''};"
            case ir.Assign(target, value):
                yield self._assignment(target, value)
            case ir.Do(call):
                yield f"{self.text(call)};"
            case ir.Comment(text):
                yield comment(text)
            case ir.Break() | ir.Continue():
                yield f"{type(statement).__name__.lower()};"
            case ir.Goto(label):
                yield f"goto {self._label(label)};"
            case ir.Label():
                yield f"{self._label(statement)}:;"
            case ir.Return(value):
                yield "return;" if value is None else f"return {self.text(value)};"
            case ir.For():
                yield from self.loop(statement, statement.start, str(statement.step))
            case ir.While(condition):
                head = f"while ({self.text(condition)})"
                yield from self._braced(head, self._body_of(statement), self.inner())
            case ir.If(condition, body, ()):
                yield from self._braced(f"if ({self.text(condition)})", body, self.inner())
            case ir.If(condition, (ir.Assign(),) as body, (ir.Assign(),) as otherwise):
                yield from self._braced(f"if ({self.text(condition)})", body, self.inner())
                yield from self._braced("else", otherwise, self.inner())
            case ir.If(
                condition, body, (ir.If(_, (_, _, *_), (_, *_)) as chained,)
            ):  # its braces can be shared
                yield from (f"if ({self.text(condition)}) {{", *indented(self.inner().body(body)))
                first, *rest = self.inner().statement(chained)
                yield from (f"}} else {first}", *rest)
            case ir.If(condition, body, otherwise):
                yield from (f"if ({self.text(condition)}) {{", *indented(self.inner().body(body)), "} else {")
                yield from (*indented(self.inner().body(otherwise)), "}")
            case ir.Parallel():
                yield from self._parallel(statement)
            case _:
                raise AssertionError(f"a pass has left a {type(statement).__name__}")

    def _assignment(self, target: ir.Expr, value: ir.Expr) -> str:
        match value:
            case ir.Op(algebra.ADD, (old, ir.ONE)) if old is target:
                return f"{self.text(target)}++;"
            case ir.Op(operator, (old, change)) if (
                operator in _COMPOUND and old == target and target.dtype is not BOOL
            ):
                return f"{self.text(target)} {operator.symbol}= {self.text(converted(change))};"
        return f"{self.text(target)} = {self.text(converted(value))};"

    def _body_of(self, loop: ir.For | ir.While) -> ir.Body:
        return self.SCALAR + loop.body if loop.is_scalar else loop.body

    def loop(self, loop: ir.For, first: ir.Expr, step: str) -> Iterator[str]:
        start, stop = self.text(converted(first)), self.text(converted(loop.stop), Binding.SUM)
        inner = self.inner()
        name = inner.names.declare(loop.var)
        if loop.mode is ir.Mode.VECTOR:
            yield "// vectorize: left to the C compiler"
        if loop.copies:
            yield f"{self.UNROLL} {loop.copies}"
        advance = f"{name}++" if step == "1" else f"{name} += {step}"
        head = f"for (int64_t {name} = {start}; {name} < {stop}; {advance})"
        yield from self._braced(head, self._body_of(loop), inner)

    def _parallel(self, region: ir.Parallel) -> Iterator[str]:
        thread, team = self.inner(), f"num_threads({self.text(region.team)})"
        schedule = "schedule(dynamic)" if region.dynamic else "schedule(static)"
        setup = list(thread.body(region.setup))
        loop = list(thread.statement(ir.For(region.var, ir.ZERO, region.parts, region.body)))
        if setup:
            lines = (*setup, f"#pragma omp for {schedule} nowait", *loop, *thread.body(region.cleanup))
            yield from (f"#pragma omp parallel {team}", "{", *indented(lines), "}")
        else:
            yield from (f"#pragma omp parallel for {schedule} {team}", *loop)


def _loaded_array(statement: ir.Stmt) -> ir.Expr | None:
    """Indices that come from one array, as those of the lanes of a vector do, share a declaration."""
    if isinstance(statement, ir.Let) and not statement.mutable and statement.var.dtype is ir.INDEX:
        value = converted(statement.value)
        return value.array if isinstance(value, ir.Load) else None
    return None
